"""What `@tool` records, and what it leaves of a function."""

import asyncio
import enum
import functools
import inspect
import sqlite3
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Annotated, Any

import pytest
from pydantic import AnyUrl, BaseModel, HttpUrl

from monitor.sdk import DivmonError, Monitor, Refused, tool
from tests.sdk.records import replayed, written

SECRET = "hunter2"


@pytest.fixture
def monitor(tmp_path):
    return Monitor(folder=tmp_path)


@pytest.fixture
def recorded(monitor, tmp_path):
    with monitor.session():
        yield lambda: monitor.flush() and [(r["action"], r["args"]) for r in written(tmp_path, "actions")]


@dataclass
class Login:
    password: str = SECRET


@dataclass
class AppDeps(Login):
    pass


@dataclass
class Holder:
    password: str
    link: Any


class Talkative:
    def __str__(self):
        return f"postgres://me:{SECRET}@db"


class Payee(BaseModel):
    site: HttpUrl
    since: date


class Speed(enum.Enum):
    FAST = "fast"


class InjectedState:
    pass


def test_only_what_a_model_can_have_supplied_is_recorded(recorded):
    @tool
    def pay(*values, state: Annotated[dict, InjectedState], **named):
        pass

    database = sqlite3.connect(":memory:")
    foreign = {"a": AppDeps(), "b": Talkative(), "c": Holder(SECRET, database), "d": {"key": SECRET, "f": print}}
    data = {"payee": Payee(site="https://a.example", since="2026-01-02"), "path": Path("a"), "speed": Speed.FAST}
    pay(1, Talkative(), ctx=Login(), state={"key": SECRET}, url=AnyUrl("ftp://b/"), context="text", **foreign, **data)
    database.close()
    payee = {"site": "https://a.example/", "since": "2026-01-02"}
    kept = {"values": [1], "payee": payee, "path": "a", "speed": "fast", "url": "ftp://b/", "context": "text"}
    assert recorded() == [("pay", kept)]


def test_the_frameworks_contexts_are_left_out(recorded):
    from agents import RunContextWrapper
    from pydantic_ai import Agent, RunContext
    from pydantic_ai.models.test import TestModel

    @tool
    def look(given: RunContext[Login], n: int) -> str:
        return "ok"

    asyncio.run(Agent(TestModel(), deps_type=Login, tools=[look]).run("go", deps=Login()))
    look(RunContextWrapper(Login()), 1)
    assert recorded() == [("look", {"n": 0}), ("look", {"n": 1})]


def test_each_kind_of_callable_keeps_its_kind(recorded):
    @tool
    def lines(n):
        return (yield n)

    @tool
    async def chunks(n):
        try:
            yield (yield n)
        except KeyError:
            yield "caught"

    class Fetch:
        async def __call__(self, n, key=None):
            return n

    fetch, bound = tool(Fetch()), tool(functools.partial(Fetch(), key=SECRET))
    assert inspect.isgeneratorfunction(lines) and inspect.isasyncgenfunction(chunks)
    assert inspect.iscoroutinefunction(fetch) and inspect.iscoroutinefunction(bound)

    async def use():
        stream = chunks(2)
        steps = [await anext(stream), await stream.asend("sent"), await stream.athrow(KeyError())]
        return [*steps, *[item async for item in stream], await fetch(3), await bound(4)]

    assert list(lines(1)) == [1] and asyncio.run(use()) == [2, "sent", "caught", 3, 4]
    assert recorded() == [(name, {"n": n}) for n, name in enumerate(["lines", "chunks", "Fetch", "Fetch"], 1)]


def test_a_tool_refuses_and_may_be_tried_again(monitor, tmp_path):
    sent = []

    @tool(block=True, effect="acts")
    def look_up(to):
        sent.append(to)
        if len(sent) == 1:
            raise ConnectionError

    with monitor.session(behaviors=[look_up]) as session:
        session.predict(look_up, {"to": "ann@example.com"})
        with pytest.raises(Refused, match="an address that the plan did not name") as refusal:
            look_up("eve@example.com")
        with pytest.raises(ConnectionError):
            look_up("ann@example.com")
        look_up("ann@example.com")
    assert sent == ["ann@example.com"] * 2 and refusal.value.outcome.refused and monitor.flush()
    found = replayed(tmp_path)
    assert found.outcomes == {"unpredicted_action": 1, "matched": 2} and not found.flags[session.id].failure_modes
    with pytest.raises(DivmonError, match="wrties"):
        tool(effect="wrties")
