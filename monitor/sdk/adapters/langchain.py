"""For LangChain's `create_agent`, deepagents, and a LangGraph that is built by hand."""

import inspect
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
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
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage, convert_to_messages
from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.config import get_config
from langgraph.errors import GraphInterrupt
from langgraph.prebuilt.tool_node import ToolCallRequest, ToolNode
from langgraph.types import Command, interrupt

from monitor.errors import DivmonError
from monitor.sdk.adapters.adapter import Adapter, AdapterOptions, calling, declared_effect
from monitor.sdk.adapters.models import AgentModel, ToolSpec, answer_in, off_loop
from monitor.sdk.adapters.runs import CallDecision, ModelCall, Run, contained
from monitor.sdk.client import Monitor

ToolResult = ToolMessage | Command[Any]

# Stands in the state for a run that could not be saved, so that no earlier decision is taken for a later call.
_LOST = "lost"


class DivmonState(AgentState[Any]):
    divmon: NotRequired[Annotated[str | None, PrivateStateAttr]]
    divmon_left: NotRequired[Annotated[str | None, PrivateStateAttr]]  # by the thread's last run


class _ToolCalls:
    """Decides on a tool call where it is about to run."""

    def __init__(self, adapter: Adapter) -> None:
        self._adapter = adapter

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], ToolResult]) -> ToolResult:
        run, stopped = self._admit(request, self._agent_model(None, asynchronous=False))
        with self._running(request, run):
            return stopped or self._ran(request, run, handler(request))

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[ToolResult]]
    ) -> ToolResult:
        run, stopped = await off_loop(self._admit, request, self._agent_model(None, asynchronous=True))
        with self._running(request, run):
            return stopped or self._ran(request, run, await handler(request))

    def _run_of(self, request: ToolCallRequest, model: AgentModel | None) -> Run:
        return self._adapter.find(request.state["divmon"])

    def _call(self, request: ToolCallRequest) -> ModelCall:
        """Middleware further in applies a reviewer's edit only later."""
        edited = (request.state.get("hitl_edited_tool_calls") or {}).get(request.tool_call["id"], {})
        call = {**request.tool_call, **edited}
        return _model_call(call, request.tool if call["name"] == request.tool_call["name"] else None)

    def _admit(self, request: ToolCallRequest, model: AgentModel | None) -> tuple[Run | None, ToolMessage | None]:
        """With the message that stands for the tool's result, if it is not to run."""
        run = contained(self._run_of)(request, model)
        decision = (run and self._decide(run, request, False)) or self._adapter.undecided
        call = request.tool_call
        if run and decision.kind == "ask":
            # The request and the answer are those of LangChain's HumanInTheLoopMiddleware.
            action = {"name": call["name"], "args": call["args"], "description": decision.reason}
            review = {"action_name": call["name"], "allowed_decisions": ["approve", "reject"]}
            match interrupt({"action_requests": [action], "review_configs": [review], "divmon": True}):
                case True | {"decisions": [{"type": "approve"}]}:
                    decision = self._decide(run, request, True) or CallDecision("run")
        if decision.kind == "run":
            return run, None
        return run, ToolMessage(decision.reply, name=call["name"], tool_call_id=call["id"], status="error")

    @contained
    def _decide(self, run: Run, request: ToolCallRequest, approved: bool) -> CallDecision:
        call = self._call(request)
        return run.admit(call, approved or (run.in_doubt(call) and bool(_reviewed(request))))

    @contextmanager
    def _running(self, request: ToolCallRequest, run: Run | None) -> Iterator[None]:
        try:
            with calling(run):
                yield
        except GraphInterrupt as pause:
            if any(_is_about(each.value, request.tool_call, per_call=True) for each in pause.args[0]):
                raise DivmonError(
                    "put DivmonMiddleware after a HumanInTheLoopMiddleware that asks per call, so that it sees what "
                    "the person decided"
                ) from None
            raise

    def _ran(self, request: ToolCallRequest, run: Run | None, result: ToolResult) -> ToolResult:
        if run and isinstance(result, Command) and result.graph == Command.PARENT:
            contained(run.end)()  # a handoff leaves this agent's graph, so `after_agent` is never reached
        return result

    def _agent_model(self, model: BaseChatModel | None, asynchronous: bool) -> AgentModel | None:
        if (model := self._adapter.model or model) is None:
            return None
        name = _model_name(model) or type(model).__name__
        if asynchronous:
            return AgentModel.on_loop(name, partial(_aask, model), self._adapter.plan_timeout)
        return AgentModel(name, partial(_ask, model))

    def _start(self, messages: Sequence[Any], left: str | None, model: Any, runtime: Any) -> Run:
        config = get_config()
        settings, metadata = config.get("configurable", {}), config.get("metadata", {})
        session_id = settings.get("thread_id")
        # An agent inside a graph or a tool shares its thread with others, which may run at the same time.
        if session_id is not None and (parent := _namespace(settings)):
            session_id = f"{session_id}/{parent}"
        return self._adapter.start(
            session_id,
            messages,
            left,
            agent=metadata.get("lc_agent_name"),
            version=metadata.get("version") or _model_name(model),
            trace_id=getattr(runtime.execution_info, "run_id", None),
        )


class DivmonMiddleware(_ToolCalls, AgentMiddleware[DivmonState, Any, Any]):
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

    def before_agent(self, state: DivmonState, runtime: Any) -> dict[str, Any] | None:
        """A new request ends a run that was interrupted and never resumed."""
        return self.after_agent(state, runtime)

    def after_agent(self, state: DivmonState, runtime: Any) -> dict[str, Any] | None:
        if not (snapshot := state.get("divmon")):
            return None
        return {"divmon": None, "divmon_left": contained(lambda: self._adapter.find(snapshot).end())()}

    async def abefore_agent(self, state: DivmonState, runtime: Any) -> dict[str, Any] | None:
        return self.after_agent(state, runtime)

    async def aafter_agent(self, state: DivmonState, runtime: Any) -> dict[str, Any] | None:
        return self.after_agent(state, runtime)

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
        _note_failures(run, messages)
        run.before_reply(messages, partial(_specs, request.tools), self._agent_model(request.model, asynchronous))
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
            _model_call(call, tools.get(call["name"]))
            for message in response.result
            if isinstance(message, AIMessage)
            for call in message.tool_calls
            if call["id"] not in answered
        ]
        run.take_reply(response.result, calls)
        return self._adapter.save(run)


def tool_node(
    tools: Sequence[Any], model: BaseChatModel, monitor: Monitor, /, **options: Unpack[AdapterOptions]
) -> ToolNode:
    """`graph.add_node("tools", tool_node(tools, model, monitor, block=True))`, in place of `ToolNode(tools)`."""
    # A model with tools bound could run the provider's own, and read what they return.
    unbound: Any = getattr(model, "bound", model)
    calls = _NodeCalls(Adapter(monitor, **{"model": unbound, **options}))
    return ToolNode(tools, wrap_tool_call=calls.wrap_tool_call, awrap_tool_call=calls.awrap_tool_call)


class _NodeCalls(_ToolCalls):
    """A graph of the user's own has no place for a snapshot, so a run is known by its request's message."""

    def _run_of(self, request: ToolCallRequest, model: AgentModel | None) -> Run:
        messages = _messages(request.state)
        asked = max((place for place, message in enumerate(messages) if message.type == "human"), default=0)
        thread = get_config().get("configurable", {}).get("thread_id")
        start = partial(self._start, messages[: asked + 1], None, self._adapter.model, request.runtime)
        run = self._adapter.current(thread, messages[asked].id or id(messages[asked]), start)
        with run.lock:  # the calls of a reply come in parallel
            if (reply := _reply_id(messages)) != run.reply:
                run.reply = reply
                _note_failures(run, messages[:-1])
                run.before_reply(messages[:-1], partial(_specs, request.runtime.tools), model)
                run.take_reply(messages[-1:], [])
        return run

    def _call(self, request: ToolCallRequest) -> ModelCall:
        call = _model_call(request.tool_call, request.tool)
        return call._replace(action_id=f"{_reply_id(_messages(request.state))}/{call.id}")


def _messages(state: Any) -> list[Any]:
    return convert_to_messages(
        state if isinstance(state, list) else state["messages"] if isinstance(state, Mapping) else state.messages
    )


def _reply_id(messages: Sequence[Any]) -> str:
    return f"{len(messages)}/{messages[-1].id or ''}"


def _model_call(call: Mapping[str, Any], tool: BaseTool | None) -> ModelCall:
    name, args = call["name"], call["args"]
    return ModelCall(call["id"], name, args, declared_effect(name, args, tool.metadata if tool else None))


def _note_failures(run: Run, messages: Sequence[Any]) -> None:
    for message in takewhile(lambda message: message.type != "ai", reversed(messages)):
        if isinstance(message, ToolMessage) and message.status == "error":
            run.failed(message.tool_call_id, message.name or "")


def _is_watched(graph: Any) -> bool:
    nodes = getattr(graph, "nodes", {})
    wrappers = (getattr(node.bound, "_wrap_tool_call", None) for node in nodes.values())
    return any(name.startswith("DivmonMiddleware.") for name in nodes) or any(
        isinstance(getattr(wrapper, "__self__", None), _NodeCalls) for wrapper in wrappers
    )


@contained
def _reviewed(request: ToolCallRequest) -> bool:
    """Whether a person was asked about this call. It would not have come this far if they had rejected it.

    An approval leaves nothing in the state, but the checkpoints since the model's reply hold the question.
    """
    settings = request.runtime.config.get("configurable", {})
    if not (saver := settings.get("__pregel_checkpointer")) or not (snapshot := _snapshot(request.state)):
        return False
    reply = next(message for message in reversed(request.state["messages"]) if message.type == "ai")
    written = [call for call in reply.tool_calls if call["id"] == request.tool_call["id"]]
    where = {"configurable": {"thread_id": settings["thread_id"], "checkpoint_ns": _namespace(settings)}}
    while where and (saved := saver.get_tuple(where)) and saved.checkpoint["channel_values"].get("divmon") == snapshot:
        pauses = [
            each for _, channel, value in saved.pending_writes or () if channel == "__interrupt__" for each in value
        ]
        if any(_is_about(pause.value, call) for pause in pauses for call in written):
            return True
        where = saved.parent_config
    return False


def _snapshot(state: Any) -> str | None:
    return state.get("divmon") if isinstance(state, Mapping) else None


def _is_about(question: Any, call: Mapping[str, Any], per_call: bool = False) -> bool:
    """Whether an interrupt is HumanInTheLoopMiddleware's about `call`, in either of its modes."""
    if not isinstance(question, Mapping) or question.get("divmon"):
        return False
    if question.get("type") == "tool_approval":
        asked = [question] if question.get("tool_call_id") == call["id"] else []
    else:
        asked = [] if per_call else question.get("action_requests") or []
    return any((action.get("name"), action.get("args")) == (call["name"], call["args"]) for action in asked)


def _namespace(settings: Mapping[str, Any]) -> str:
    return str(settings.get("checkpoint_ns", "").rpartition("|")[0])


def _specs(tools: Sequence[Any]) -> list[ToolSpec]:
    """The provider's own tools are left out, since their calls are never recorded."""
    functions = (convert_to_openai_tool(tool).get("function") for tool in tools)
    return [ToolSpec(each["name"], each.get("description"), each.get("parameters")) for each in functions if each]


def _model_name(model: Any) -> str | None:
    name = getattr(model, "model_name", None) or getattr(model, "model", None)
    return name if isinstance(name, str) else None


def _ask(model: BaseChatModel, system: str, message: str, tool: ToolSpec | None = None) -> Any:
    reply = _offering(model, tool).invoke([SystemMessage(system), HumanMessage(message)])
    return answer_in([reply], reply.text)


async def _aask(model: BaseChatModel, system: str, message: str, tool: ToolSpec | None = None) -> Any:
    reply = await _offering(model, tool).ainvoke([SystemMessage(system), HumanMessage(message)])
    return answer_in([reply], reply.text)


def _offering(model: BaseChatModel, tool: ToolSpec | None) -> Any:
    return model if tool is None else model.bind_tools([{"type": "function", "function": tool._asdict()}])
