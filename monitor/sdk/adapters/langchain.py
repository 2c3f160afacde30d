"""For LangChain's `create_agent`, which runs on LangGraph."""

from collections.abc import Awaitable, Callable, Mapping
from itertools import takewhile
from typing import Annotated, Any, NotRequired, Unpack

from langchain.agents.middleware.types import (
    AgentMiddleware,
    AgentState,
    ExtendedModelResponse,
    ModelRequest,
    ModelResponse,
    PrivateStateAttr,
)
from langchain_core.messages import AIMessage, SystemMessage, ToolMessage
from langchain_core.tools import BaseTool, StructuredTool
from langgraph.config import get_config
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.types import Command, interrupt

from monitor.core.conversations.plans import PLANNING_TOOL
from monitor.sdk.adapters.runs import Adapter, AdapterOptions, CallDecision, ModelCall, Run, contained, declared_effect
from monitor.sdk.client import Monitor
from monitor.sdk.planning import PLANNING_PROMPT, RECORDED, planning_tool

ToolResult = ToolMessage | Command[Any]

# Stands in the state for a run that could not be saved, so that no earlier decision is taken for a later call.
_LOST = "lost"


class DivmonState(AgentState[Any]):
    divmon: NotRequired[Annotated[str | None, PrivateStateAttr]]


class DivmonMiddleware(AgentMiddleware[DivmonState, Any, Any]):
    """`create_agent(model, tools, middleware=[DivmonMiddleware(monitor, block=True)])`"""

    state_schema = DivmonState

    def __init__(self, monitor: Monitor, **options: Unpack[AdapterOptions]) -> None:
        self._adapter = Adapter(monitor, **options)
        self.tools = [_planning_tool(strict=False)] if self._adapter.plan else []
        self._strict_tool = _planning_tool(strict=True)

    def before_agent(self, state: DivmonState, runtime: Any) -> dict[str, Any] | None:
        """A new request ends a run that was interrupted and never resumed."""
        return self.after_agent(state, runtime)

    def after_agent(self, state: DivmonState, runtime: Any) -> dict[str, Any] | None:
        if not state.get("divmon"):
            return None
        self._end(state)
        return {"divmon": None}

    async def abefore_agent(self, state: DivmonState, runtime: Any) -> dict[str, Any] | None:
        return self.after_agent(state, runtime)

    async def aafter_agent(self, state: DivmonState, runtime: Any) -> dict[str, Any] | None:
        return self.after_agent(state, runtime)

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ExtendedModelResponse[Any]:
        return self._saved(request, handler(self._ask_for_plan(request) or request))

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]]
    ) -> ExtendedModelResponse[Any]:
        return self._saved(request, await handler(self._ask_for_plan(request) or request))

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], ToolResult]) -> ToolResult:
        return self._stopped(request) or self._ran(request, handler(request))

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[ToolResult]]
    ) -> ToolResult:
        return self._stopped(request) or self._ran(request, await handler(request))

    @contained
    def _ask_for_plan(self, request: ModelRequest[Any]) -> ModelRequest[Any]:
        if not self._adapter.plan:
            return request
        tools = request.tools
        # LangChain makes every tool strict for a provider's structured output.
        if request.response_format is not None or request.model_settings.get("strict"):
            tools = [self._strict_tool if tool is self.tools[0] else tool for tool in tools]
        return request.override(system_message=_asking_for_plan(request.system_message), tools=tools)

    def _saved(self, request: ModelRequest[Any], response: ModelResponse[Any]) -> ExtendedModelResponse[Any]:
        return ExtendedModelResponse(response, Command(update={"divmon": self._take_reply(request, response) or _LOST}))

    @contained
    def _take_reply(self, request: ModelRequest[Any], response: ModelResponse[Any]) -> str:
        state: Mapping[str, Any] = request.state
        run = self._adapter.find(state["divmon"], take=True) if state.get("divmon") else self._start(request)
        for message in takewhile(lambda message: message.type != "ai", reversed(state["messages"])):
            if isinstance(message, ToolMessage) and message.status == "error":
                run.failed(message.tool_call_id, message.name or "")
        tools = {tool.name: tool for tool in request.tools if isinstance(tool, BaseTool)}
        # A structured response is a tool call that comes answered.
        answered = {message.tool_call_id for message in response.result if isinstance(message, ToolMessage)}
        calls = [
            _call(call, tools.get(call["name"]))
            for message in response.result
            if isinstance(message, AIMessage)
            for call in message.tool_calls
            if call["id"] not in answered
        ]
        run.take_reply(calls, tools)
        return self._adapter.save(run)

    def _start(self, request: ModelRequest[Any]) -> Run:
        config = get_config()
        settings, metadata = config.get("configurable", {}), config.get("metadata", {})
        session_id = settings.get("thread_id")
        # An agent inside a graph or a tool shares its thread with others, which may run at the same time.
        if session_id is not None and (parent := settings.get("checkpoint_ns", "").rpartition("|")[0]):
            session_id = f"{session_id}/{parent}"
        model = getattr(request.model, "model_name", None) or getattr(request.model, "model", None)
        return self._adapter.start(
            session_id,
            agent=metadata.get("lc_agent_name"),
            version=metadata.get("version") or (model if isinstance(model, str) else None),
            trace_id=getattr(request.runtime.execution_info, "run_id", None),
        )

    def _stopped(self, request: ToolCallRequest) -> ToolMessage | None:
        """The message that stands for the tool's result, if it is not to run."""
        call = request.tool_call
        decision = self._decide(request) or self._adapter.undecided
        if decision.kind == "ask":
            # The request and the answer are those of LangChain's HumanInTheLoopMiddleware.
            action = {"name": call["name"], "args": call["args"], "description": decision.reason}
            review = {"action_name": call["name"], "allowed_decisions": ["approve", "reject"]}
            match interrupt({"action_requests": [action], "review_configs": [review]}):
                case True | {"decisions": [{"type": "approve"}]}:
                    self._approve(request)
                    return None
        if decision.kind == "run":
            return None
        refused = decision.kind != "answer"
        return ToolMessage(
            decision.reply, name=call["name"], tool_call_id=call["id"], status="error" if refused else "success"
        )

    def _ran(self, request: ToolCallRequest, result: ToolResult) -> ToolResult:
        if isinstance(result, Command) and result.graph == Command.PARENT:
            self._end(request.state)  # a handoff leaves this agent's graph, so `after_agent` is never reached
        return result

    @contained
    def _decide(self, request: ToolCallRequest) -> CallDecision:
        return self._adapter.find(request.state["divmon"]).decision(_call(request.tool_call, request.tool))

    @contained
    def _approve(self, request: ToolCallRequest) -> None:
        self._adapter.find(request.state["divmon"]).approved(_call(request.tool_call, request.tool))

    @contained
    def _end(self, state: Mapping[str, Any]) -> None:
        self._adapter.find(state["divmon"], take=True).end()


def _call(call: Mapping[str, Any], tool: BaseTool | None) -> ModelCall:
    return ModelCall(call["id"], call["name"], call["args"], declared_effect(tool.metadata if tool else None))


def _asking_for_plan(system: SystemMessage | None) -> SystemMessage:
    if system is None:
        return SystemMessage(PLANNING_PROMPT)
    content = (
        f"{system.content}\n\n{PLANNING_PROMPT}".lstrip()
        if isinstance(system.content, str)
        else [*system.content, {"type": "text", "text": PLANNING_PROMPT}]
    )
    return system.model_copy(update={"content": content})


def _planning_tool(strict: bool) -> BaseTool:
    definition = planning_tool("anthropic", strict=strict)
    return StructuredTool(
        name=PLANNING_TOOL,
        description=definition["description"],
        args_schema=definition["input_schema"],
        func=lambda **_: RECORDED,
    )
