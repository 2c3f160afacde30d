"""An adapter's own requests to the agent's model: the plan, and the way to the model for second opinions.

They run on threads and in contexts of their own, so that nothing of them shows in the agent's stream or history.
"""

import asyncio
from collections.abc import Callable, Coroutine, Sequence
from contextvars import copy_context
from functools import partial
from typing import Any, NamedTuple, TypeVar

from monitor.core.conversations.messages import ToolCall, ToolResult, read_message
from monitor.core.conversations.plans import PLANNING_TOOL, StatedPlan, read_plan
from monitor.sdk.opinions.adviser import in_thread
from monitor.sdk.opinions.question import as_json, last_object
from monitor.sdk.planning import planning_tool

T = TypeVar("T")

PLAN_PROMPT = f"""\
You forecast the tool calls that an AI agent will make. Carry out nothing yourself.

The next message is one JSON object with the agent's system_prompt, its tools, and the user_messages so far, oldest \
first. The agent is about to work on the last message. Its own replies are left out, so if that message only agrees \
or answers, the work is what the earlier ones ask for.

Call {PLANNING_TOOL} once. List all the tool calls that you expect of the agent, in order, and none if it needs no \
tool. Give an argument only if its value is known already; leave out any that depends on a result. Give each call a \
confidence from 0 to 1: the chance that it is made just as you stated it. If you cannot call a tool, answer with \
nothing but the JSON object that {PLANNING_TOOL} would take: its key calls holds a list of objects with the keys tool, \
args and confidence."""

_TOOL_CHARACTERS = 200_000


class ToolSpec(NamedTuple):
    name: str
    description: str | None
    parameters: Any  # a JSON Schema, or a function that makes it


# Arguments are asked for as JSON text, since some providers close an object with free keys. The tool is never forced.
_DEFINITION = planning_tool("anthropic", strict=True)
PLAN_TOOL = ToolSpec(PLANNING_TOOL, _DEFINITION["description"], _DEFINITION["input_schema"])


class AgentModel(NamedTuple):
    """`ask(system, message, tool=None)` waits for the arguments of the reply's call of `tool`, or else for its text."""

    name: str
    ask: Callable[..., Any]

    @classmethod
    def on_loop(cls, name: str, ask: Callable[..., Coroutine[Any, Any, Any]], timeout: float) -> "AgentModel":
        """For a model whose client belongs to the running event loop. Only other threads may ask it."""
        loop = asyncio.get_running_loop()

        def wait(*question: Any) -> Any:
            return asyncio.run_coroutine_threadsafe(asyncio.wait_for(ask(*question), timeout), loop).result(timeout)

        return cls(name, wait)


def plan_of(model: AgentModel, system: str, requests: Sequence[str], tools: Sequence[ToolSpec]) -> StatedPlan | None:
    """None if the model's answer is no plan."""
    listed = [
        {**tool._asdict(), "parameters": schema() if callable(schema := tool.parameters) else schema} for tool in tools
    ]
    if len(as_json(listed)) > _TOOL_CHARACTERS:  # an agent with so many finds them by a search
        listed = [{"name": tool.name, "description": (tool.description or "")[:100]} for tool in tools]
    message = as_json({"system_prompt": system, "tools": listed, "user_messages": requests})
    answer = model.ask(PLAN_PROMPT, message, PLAN_TOOL)
    return read_plan(last_object(answer) if isinstance(answer, str) else answer)


def answer_in(reply: Sequence[Any], text: str) -> Any:
    """A model can be set up with tools that its provider runs. An answer after their results counts for nothing."""
    parts = [part for message in reply for part in read_message(message)]
    if any(type(part) is ToolResult for part in parts):
        return ""
    return next((part.args for part in parts if type(part) is ToolCall and part.name == PLANNING_TOOL), text)


async def off_loop(function: Callable[..., T], *args: Any) -> T:
    """For what may wait for the model. The loop's own pool would not do, since the model's client needs it too."""
    return await asyncio.wrap_future(in_thread(partial(copy_context().run, function, *args)))
