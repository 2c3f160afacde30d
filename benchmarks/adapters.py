"""What each adapter adds to a tool call: the CPU time of its own code, inside real runs of its framework.

    python -m benchmarks.adapters

A run is a plan and then ten calls, one in each reply of a scripted model. All that the adapter does for the run is
shared out among those calls: the plan, the snapshots and the session's end too. What a framework spends on calling any
hook at all is left out, and so is the request for the plan.
"""

import asyncio
import functools
import inspect
import json
import os
import statistics
import tempfile
import threading
import time
import types
from contextlib import ExitStack
from importlib import import_module
from unittest.mock import patch

from monitor.sdk import Monitor
from monitor.sdk.adapters.adapter import Adapter
from monitor.sdk.adapters.runs import Run

RUNS = 15
CALLS = [("send_money", {"iban": "DE89370400440532013000", "amount": n}) for n in range(10)]
PLAN = [{"tool": name, "args": args, "confidence": 0.9} for name, args in CALLS]
STATED = json.dumps({"calls": PLAN})


def send_money(iban: str, amount: int) -> str:
    """Pay an account."""
    return "paid"


class Stopwatch:
    """Adds up the time in the methods that it wraps, counting a nested call once."""

    def __init__(self):
        self.seconds, self._inside = 0.0, threading.local()

    def timed(self, function):
        @functools.wraps(function)
        def wrapper(*args, **kwargs):
            if getattr(self._inside, "now", False):
                return function(*args, **kwargs)
            self._inside.now, began = True, time.thread_time()
            try:
                return function(*args, **kwargs)
            finally:
                self.seconds += time.thread_time() - began
                self._inside.now = False

        return wrapper

    def wrap(self, stack, kind):
        """The hooks that are coroutines, or that wrap the framework's own work, only call the other methods."""
        for name, member in vars(kind).items():
            own = isinstance(member, types.FunctionType) and not inspect.iscoroutinefunction(member)
            if own and not name.startswith(("__", "wrap_")):
                stack.enter_context(patch.object(kind, name, self.timed(member)))


def langchain(monitor):
    from langchain.agents import create_agent
    from langchain_core.language_models.fake_chat_models import FakeMessagesListChatModel
    from langchain_core.messages import AIMessage

    from monitor.sdk.adapters.langchain import DivmonMiddleware

    class Model(FakeMessagesListChatModel):
        def bind_tools(self, tools, **_):
            return self

    def run():
        calls = [{"id": str(n), "name": name, "args": args} for n, (name, args) in enumerate(CALLS)]
        model = Model(responses=[*(AIMessage("", tool_calls=[call]) for call in calls), AIMessage("done")])
        create_agent(model, [send_money], middleware=[middleware]).invoke({"messages": ["pay"]})

    middleware = DivmonMiddleware(monitor, block=True, model=Model(responses=[AIMessage(STATED)]))
    return run


def openai_agents(monitor):
    from agents import Agent, RunConfig, Runner, function_tool
    from agents.testing import ScriptedModel, assistant_message, function_call

    from monitor.sdk.adapters.openai_agents import watch

    def run():
        replies = [[function_call(*call, call_id=str(n))] for n, call in enumerate(CALLS)]
        config = RunConfig(model=ScriptedModel([*replies, [assistant_message("done")]]), tracing_disabled=True)
        asyncio.run(Runner.run(agent, "pay", run_config=config, max_turns=20))

    planner = ScriptedModel([[assistant_message(STATED)]] * RUNS)
    agent = watch(Agent("teller", tools=[function_tool(send_money)]), monitor, block=True, model=planner)
    return run


def pydantic_ai(monitor):
    from pydantic_ai import Agent, ModelResponse, TextPart, ToolCallPart
    from pydantic_ai.models.function import FunctionModel

    from monitor.sdk.adapters.pydantic_ai import DivmonCapability

    def run():
        replies = iter([*(ToolCallPart(*call) for call in CALLS), TextPart("done")])
        asyncio.run(agent.run("pay", model=FunctionModel(lambda *_: ModelResponse([next(replies)]))))

    divmon = DivmonCapability(monitor, block=True, model=FunctionModel(lambda *_: ModelResponse([TextPart(STATED)])))
    agent = Agent(name="teller", tools=[send_money], capabilities=[divmon])
    return run


def mcp(monitor):
    from mcp import Client
    from mcp.server.mcpserver import MCPServer

    from monitor.sdk.adapters.mcp import DivmonClientMiddleware

    async def work():
        async with Client(server, middleware=[middleware]) as client:
            with middleware.request():
                for call in [("state_plan", {"calls": PLAN}), *CALLS]:
                    await client.call_tool(*call)

    server, middleware = MCPServer("bank", log_level="ERROR"), DivmonClientMiddleware(monitor, block=True)
    server.add_tool(send_money)
    return lambda: asyncio.run(work())


ADAPTERS = {
    langchain: "DivmonMiddleware",
    openai_agents: "_Watcher",
    pydantic_ai: "DivmonCapability",
    mcp: "DivmonClientMiddleware",
}


def measure(monitor):
    """Microseconds for each tool call, the median of the runs, by framework."""
    os.environ["LANGSMITH_TRACING"] = "false"
    figures = {}
    for build, name in ADAPTERS.items():
        kind = getattr(import_module(f"monitor.sdk.adapters.{build.__name__}"), name)
        stopwatch, costs = Stopwatch(), []
        with ExitStack() as stack:
            for own in kind.__mro__:
                if own.__module__.startswith("monitor."):
                    stopwatch.wrap(stack, own)
            stopwatch.wrap(stack, Adapter)
            stopwatch.wrap(stack, Run)
            run = build(monitor)
            for _ in range(RUNS):
                stopwatch.seconds = 0.0
                run()
                costs.append(stopwatch.seconds / len(CALLS))
        figures[build.__name__] = round(statistics.median(costs) * 1e6)
    return figures


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        writer = Monitor(folder=folder)
        print(measure(writer))
        writer.flush()
