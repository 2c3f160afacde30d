"""Tool calls where LangGraph runs them: in an agent's middleware, or in the node of a graph that is built by hand."""

from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import takewhile
from typing import Any, Unpack

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import HumanMessage, SystemMessage, ToolMessage, convert_to_messages
from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.config import get_config
from langgraph.constants import START
from langgraph.errors import GraphInterrupt
from langgraph.prebuilt.tool_node import ToolCallRequest, ToolNode
from langgraph.types import Command, interrupt

from monitor.errors import DivmonError
from monitor.sdk.adapters.adapter import Adapter, calling, declared_effect
from monitor.sdk.adapters.models import AgentModel, ToolSpec, answer_in, off_loop
from monitor.sdk.adapters.options import AdapterOptions
from monitor.sdk.adapters.runs import CallDecision, ModelCall, Run, contained
from monitor.sdk.client import Monitor

ToolOutput = ToolMessage | Command[Any]


class ToolCalls:
    """Decides on a tool call where it is about to run."""

    def __init__(self, adapter: Adapter) -> None:
        self._adapter = adapter

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], ToolOutput]) -> ToolOutput:
        run, stopped = self._admit(request, self._agent_model(None, asynchronous=False))
        with self._running(request, run):
            return stopped or self._ran(request, run, handler(request))

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[ToolOutput]]
    ) -> ToolOutput:
        run, stopped = await off_loop(self._admit, request, self._agent_model(None, asynchronous=True))
        with self._running(request, run):
            return stopped or self._ran(request, run, await handler(request))

    def _run_of(self, request: ToolCallRequest, model: AgentModel | None) -> Run:
        return self._adapter.find(request.state["divmon"])

    def _call(self, request: ToolCallRequest) -> ModelCall:
        """Middleware further in applies a reviewer's edit only later."""
        edited = (request.state.get("hitl_edited_tool_calls") or {}).get(request.tool_call["id"], {})
        call = {**request.tool_call, **edited}
        return model_call(call, request.tool if call["name"] == request.tool_call["name"] else None)

    def _admit(self, request: ToolCallRequest, model: AgentModel | None) -> tuple[Run | None, ToolMessage | None]:
        """With the message that stands for the tool's result, if it is not to run."""
        run = contained(self._run_of)(request, model)
        if run and self._adapter.ask:
            self._ask_person(run, request)
        decision = (run and self._decide(run, request)) or self._adapter.undecided
        if decision.kind == "run":
            return run, None
        call = request.tool_call
        return run, ToolMessage(decision.reply, name=call["name"], tool_call_id=call["id"], status="error")

    def _ask_person(self, run: Run, request: ToolCallRequest) -> None:
        """A resumed task gets its answers by position. So it asks again, or a tool's question would get ours."""
        settings = request.runtime.config["configurable"]
        task, attempt = settings.get("checkpoint_ns"), settings.get("__pregel_scratchpad")
        with run.lock:
            asked_in, calls = run.answered.get(task, (attempt, None))
            if calls := self._held(run, request) if asked_in is attempt else calls:
                _put_to_person(run, calls)
                run.answered[task] = attempt, calls

    @contained
    def _held(self, run: Run, request: ToolCallRequest) -> list[ModelCall]:
        """The calls that a person must answer for before this one goes on."""
        decision = self._decide(run, request)
        return [self._call(request)] if decision and decision.kind == "ask" else []

    @contained
    def _decide(self, run: Run, request: ToolCallRequest) -> CallDecision:
        call = self._call(request)
        return run.admit(call, bool(_reviewed(request, partial(run.in_doubt, call))))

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

    def _ran(self, request: ToolCallRequest, run: Run | None, result: ToolOutput) -> ToolOutput:
        if run and isinstance(result, Command) and result.graph == Command.PARENT:
            self._adapter.end(run)  # a handoff leaves this agent's graph, so `after_agent` is never reached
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


def tool_node(
    tools: Sequence[Any], model: BaseChatModel, monitor: Monitor, /, **options: Unpack[AdapterOptions]
) -> ToolNode:
    """`graph.add_node("tools", tool_node(tools, model, monitor, block=True))`, in place of `ToolNode(tools)`."""
    # A model with tools bound could run the provider's own, and read what they return.
    unbound: Any = getattr(model, "bound", model)
    calls = NodeCalls(Adapter(monitor, **{"model": unbound, **options}))
    return ToolNode(tools, wrap_tool_call=calls.wrap_tool_call, awrap_tool_call=calls.awrap_tool_call)


class NodeCalls(ToolCalls):
    """A graph of the user's own has no place for a snapshot, so a run is known by its request's message."""

    def _run_of(self, request: ToolCallRequest, model: AgentModel | None) -> Run:
        messages = _messages(request.state)
        asked = _last_request(messages, request)
        thread = get_config().get("configurable", {}).get("thread_id")
        start = partial(self._start, messages[: asked + 1], None, self._adapter.model, request.runtime)
        run = self._adapter.current(thread, messages[asked].id or id(messages[asked]), start)
        with run.lock:  # the calls of a reply come in parallel
            if (reply := _reply_id(messages)) != run.reply_key:
                run.reply_key = reply
                note_failures(run, messages[:-1])
                run.before_reply(messages[:-1], tool_specs(request.runtime.tools), model)
                run.take_reply(messages[-1:], self._calls(request))
        return run

    def _call(self, request: ToolCallRequest) -> ModelCall:
        return self._calls(request, [request.tool_call])[0]

    def _calls(self, request: ToolCallRequest, written: Sequence[Any] = ()) -> list[ModelCall]:
        """By default, all that the node is about to run."""
        messages, tools = _messages(request.state), {tool.name: tool for tool in request.runtime.tools}
        calls = [model_call(call, tools.get(call["name"])) for call in written or _last_reply(messages).tool_calls]
        return [call._replace(action_id=f"{_reply_id(messages)}/{call.id}") for call in calls]

    @contained
    def _held(self, run: Run, request: ToolCallRequest) -> list[ModelCall]:
        """After a pause LangGraph runs the whole node again, and hands out the answers in the order of the questions.

        So no call runs before one question about all is answered. The answer is for the calls that were shown, which
        another process, with another plan, might not have held.
        """
        calls = {call.action_id: call for call in self._calls(request)}
        kinds = {name: decision.kind for name, call in calls.items() if (decision := run.decision(call))}
        saved = next(_checkpoints(request), None)
        asked = [each.get("divmon") for each in _questions(saved) if isinstance(each, Mapping)]
        shown = next((names for names in asked if isinstance(names, list) and calls.keys() >= set(names)), None)
        held = shown or [name for name, kind in kinds.items() if kind == "ask"]
        return [calls[name] for name in held] if any(kinds.get(name) in ("ask", "allow") for name in held) else []


def _put_to_person(run: Run, calls: Sequence[ModelCall]) -> None:
    """The request and the answer are those of LangChain's HumanInTheLoopMiddleware."""
    reasons = [getattr(run.decision(call), "reason", None) for call in calls]
    actions = [{"name": c.name, "args": c.args, "description": why} for c, why in zip(calls, reasons, strict=True)]
    reviews = [{"action_name": call.name, "allowed_decisions": ["approve", "reject"]} for call in calls]
    names = [call.action_id or call.id for call in calls]
    match interrupt({"action_requests": actions, "review_configs": reviews, "divmon": names}):
        case True:
            approvals = [True] * len(calls)
        case {"decisions": [*answers]} if len(answers) == len(calls):
            approvals = [isinstance(answer, Mapping) and answer.get("type") == "approve" for answer in answers]
        case _:
            approvals = [False] * len(calls)
    for call, approved in zip(calls, approvals, strict=True):
        if approved:
            contained(run.admit)(call, True)
        else:
            run.reject(call)


def _messages(state: Any) -> list[Any]:
    """A graph's state is a dictionary, an object, or just the list."""
    messages = state["messages"] if isinstance(state, Mapping) else getattr(state, "messages", state)
    return convert_to_messages(messages if isinstance(messages, list) else [messages])


def _last_request(messages: Sequence[Any], request: ToolCallRequest) -> int:
    """A message in the user's role that follows a tool's result may be that tool's, unless the graph was given it."""
    asked, doubtful, after_result = 0, [], False
    for place, message in enumerate(messages):
        if message.type != "human":
            after_result = message.type == "tool"
        elif after_result:
            doubtful.append(place)
        else:
            asked, doubtful = place, []
    given = (doubtful and _last_input(request)) or None
    return next((place for place in reversed(doubtful) if messages[place].content == given), asked)


@contained
def _last_input(request: ToolCallRequest) -> Any:
    """The content of the last message with which the thread was invoked. A subgraph's input is no person's."""
    settings = request.runtime.config["configurable"]
    where = {"configurable": {"thread_id": settings.get("thread_id"), "checkpoint_ns": ""}}
    inputs = list(_saver(request).list(where, filter={"source": "input"}, limit=1)) if _saver(request) else []
    return _messages(inputs[0].checkpoint["channel_values"][START])[-1].content if inputs else None


def _last_reply(messages: Sequence[Any]) -> Any:
    return next(message for message in reversed(messages) if message.type == "ai")


def _reply_id(messages: Sequence[Any]) -> str:
    return f"{len(messages)}/{messages[-1].id or ''}"


def model_call(call: Mapping[str, Any], tool: BaseTool | None) -> ModelCall:
    name, args = call["name"], call["args"]
    return ModelCall(call["id"], name, args, declared_effect(name, args, tool.metadata if tool else None))


def note_failures(run: Run, messages: Sequence[Any]) -> None:
    for message in takewhile(lambda message: message.type != "ai", reversed(messages)):
        if isinstance(message, ToolMessage) and message.status == "error":
            run.failed(message.tool_call_id, message.name or "")


@contained
def _reviewed(request: ToolCallRequest, matters: Callable[[], bool]) -> bool:
    """Whether a person was asked about this call. It would not have come this far if they had rejected it.

    An approval leaves nothing in the state, but the checkpoints since the model's reply hold the question.
    """
    snapshot = request.state.get("divmon") if isinstance(request.state, Mapping) else None
    if not snapshot or not _saver(request) or not matters():  # checkpoints may lie in a database
        return False
    written = [
        call for call in _last_reply(request.state["messages"]).tool_calls if call["id"] == request.tool_call["id"]
    ]
    since = takewhile(lambda saved: saved.checkpoint["channel_values"].get("divmon") == snapshot, _checkpoints(request))
    return any(_is_about(question, call) for saved in since for question in _questions(saved) for call in written)


def _saver(request: ToolCallRequest) -> Any:
    return request.runtime.config.get("configurable", {}).get("__pregel_checkpointer")


def _checkpoints(request: ToolCallRequest) -> Iterator[Any]:
    """Those of the graph that runs the call, the latest first."""
    settings = request.runtime.config.get("configurable", {})
    where = {"configurable": {"thread_id": settings.get("thread_id"), "checkpoint_ns": _namespace(settings)}}
    while where and _saver(request) and (saved := _saver(request).get_tuple(where)):
        yield saved
        where = saved.parent_config


def _questions(saved: Any) -> list[Any]:
    writes = (saved and saved.pending_writes) or ()
    return [pause.value for _, channel, pauses in writes if channel == "__interrupt__" for pause in pauses]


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


def tool_specs(tools: Sequence[Any]) -> list[ToolSpec]:
    """The provider's own tools are left out, since their calls are never recorded."""
    own = [ToolSpec(t.name, t.description, partial(_schema, t)) for t in tools if isinstance(t, BaseTool)]
    defined = [tool.get("function", tool) for tool in tools if isinstance(tool, dict)]
    return own + [ToolSpec(t["name"], t.get("description"), t["parameters"]) for t in defined if "parameters" in t]


def _schema(tool: BaseTool) -> Any:
    return convert_to_openai_tool(tool).get("function", {}).get("parameters")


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
