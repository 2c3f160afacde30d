"""For LangChain's `create_agent`, and deepagents, which is built on it."""

import inspect
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Annotated, Any, NotRequired, Unpack

from langchain.agents.middleware.types import (
    AgentMiddleware,
    AgentState,
    ExtendedModelResponse,
    ModelRequest,
    ModelResponse,
    PrivateStateAttr,
)
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import BaseTool
from langgraph.types import Command

from monitor.errors import DivmonError
from monitor.sdk.adapters.adapter import Adapter
from monitor.sdk.adapters.langgraph import NodeCalls, ToolCalls, model_call, note_failures, tool_specs
from monitor.sdk.adapters.models import off_loop
from monitor.sdk.adapters.options import AdapterOptions
from monitor.sdk.adapters.runs import Run, contained
from monitor.sdk.client import Monitor

# Stands in the state for a run that could not be saved, so that no earlier decision is taken for a later call.
_LOST = "lost"


class DivmonState(AgentState[Any]):
    divmon: NotRequired[Annotated[str | None, PrivateStateAttr]]
    divmon_left: NotRequired[Annotated[str | None, PrivateStateAttr]]  # by the thread's last run


class DivmonMiddleware(ToolCalls, AgentMiddleware[DivmonState, Any, Any]):
    """`create_agent(model, tools, middleware=[DivmonMiddleware(monitor, block=True)])`"""

    state_schema = DivmonState

    def __init__(self, monitor: Monitor, **options: Unpack[AdapterOptions]) -> None:
        super().__init__(Adapter(monitor, **options))

    def subagents(self, *specs: Mapping[str, Any]) -> list[Any]:
        """For deepagents' `subagents=`: these and the built-in one, each with this middleware."""
        from deepagents.middleware.subagents import GENERAL_PURPOSE_SUBAGENT as built_in

        named = {spec["name"]: spec for spec in (built_in, *specs)}.values()
        built = {"runnable", "graph_id"}
        return [
            spec if built & spec.keys() else {**spec, "middleware": [*spec.get("middleware", ()), self]}
            for spec in named
        ]

    def after_agent(self, state: DivmonState, runtime: Any) -> dict[str, Any] | None:
        if not (snapshot := state.get("divmon")):
            return None
        run = contained(self._adapter.find)(snapshot)
        return {"divmon": None, "divmon_left": self._adapter.end(run) if run else None}

    before_agent = after_agent  # a new request ends a run that was interrupted and never resumed

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ExtendedModelResponse[Any]:
        self._require_covered(request.tools)
        run = self._before_reply(request, asynchronous=False)
        return self._saved(run, request, handler(request))

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]]
    ) -> ExtendedModelResponse[Any]:
        self._require_covered(request.tools)
        run = self._before_reply(request, asynchronous=True)
        return await off_loop(self._saved, run, request, await handler(request))

    def _require_covered(self, tools: Sequence[Any]) -> None:
        self._adapter.require_own_calls([tool for tool in tools if isinstance(tool, dict)])
        for tool in tools:
            if getattr(getattr(tool, "func", None), "__module__", None) == "deepagents.middleware.subagents":
                for name, graph in inspect.getclosurevars(tool.func).nonlocals["subagent_graphs"].items():
                    if not _is_watched(graph):
                        raise DivmonError(
                            f"divmon would not see the calls of the sub-agent {name}; give create_deep_agent "
                            "`subagents=middleware.subagents(...)`, and the middleware to any that you compile yourself"
                        )

    @contained
    def _before_reply(self, request: ModelRequest[Any], asynchronous: bool) -> Run:
        state: Mapping[str, Any] = request.state
        # The state has the messages that other middleware leaves out of the request.
        messages = [*filter(None, [request.system_message]), *state["messages"]]
        if state.get("divmon"):
            run = self._adapter.find(state["divmon"])
        else:
            run = self._start(messages, state.get("divmon_left"), request.model, request.runtime)
        note_failures(run, messages)
        run.before_reply(messages, tool_specs(request.tools), self._agent_model(request.model, asynchronous))
        return run

    def _saved(
        self, run: Run | None, request: ModelRequest[Any], response: ModelResponse[Any]
    ) -> ExtendedModelResponse[Any]:
        snapshot = run and self._take_reply(run, request, response)
        return ExtendedModelResponse(response, Command(update={"divmon": snapshot or _LOST}))

    @contained
    def _take_reply(self, run: Run, request: ModelRequest[Any], response: ModelResponse[Any]) -> str:
        tools = {tool.name: tool for tool in request.tools if isinstance(tool, BaseTool)}
        # A structured response is a tool call that comes answered.
        answered = {message.tool_call_id for message in response.result if isinstance(message, ToolMessage)}
        calls = [
            model_call(call, tools.get(call["name"]))
            for message in response.result
            if isinstance(message, AIMessage)
            for call in message.tool_calls
            if call["id"] not in answered
        ]
        run.take_reply(response.result, calls)
        return self._adapter.save(run)


def _is_watched(graph: Any) -> bool:
    nodes = getattr(graph, "nodes", {})
    wrappers = (getattr(node.bound, "_wrap_tool_call", None) for node in nodes.values())
    return any(name.startswith("DivmonMiddleware.") for name in nodes) or any(
        isinstance(getattr(wrapper, "__self__", None), NodeCalls) for wrapper in wrappers
    )
