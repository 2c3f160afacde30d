"""For the OpenAI Agents SDK.

Its hooks see every reply but can stop nothing, and its guardrails stop a function's call but see no handoff. So the
hooks decide, and a guardrail on each function, an MCP server's included, carries the decision out.
"""

import copy
import inspect
import sys
import traceback
import weakref
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple, TypeVar, Unpack

from agents import (
    Agent,
    AgentHooks,
    ApplyPatchTool,
    ComputerTool,
    CustomTool,
    FunctionTool,
    Handoff,
    HostedMCPTool,
    ItemHelpers,
    LocalShellTool,
    Model,
    ModelResponse,
    ModelSettings,
    ModelTracing,
    RunConfig,
    RunContextWrapper,
    ShellTool,
    Tool,
    ToolApprovalItem,
    ToolGuardrailFunctionOutput,
    ToolInputGuardrail,
    ToolInputGuardrailData,
    default_tool_error_function,
    get_current_trace,
)
from agents.tool import resolve_function_tool_failure_error_function, set_function_tool_failure_error_function
from agents.tool_context import ToolContext

from monitor.core.conversations.messages import Text
from monitor.core.conversations.tool_calls import opened, qualified, read_call
from monitor.errors import DivmonError
from monitor.sdk.adapters.adapter import Adapter, calling_run, declared_effect
from monitor.sdk.adapters.models import AgentModel, ToolSpec, answer_in, off_loop
from monitor.sdk.adapters.options import AdapterOptions
from monitor.sdk.adapters.runs import CallDecision, ModelCall, Run, contained
from monitor.sdk.client import Monitor
from monitor.sdk.log import warn

A = TypeVar("A", bound=Agent[Any])
Context = RunContextWrapper[Any]

# Calls that no guardrail sees, and that the framework lets a context reject.
_REJECTABLE = ("shell_call", "apply_patch_call", "custom_tool_call")
_LOCAL_CALLS = ("function_call", "computer_call", "local_shell_call", *_REJECTABLE)
_LOCAL_TOOLS = (FunctionTool, ComputerTool, LocalShellTool, ShellTool, ApplyPatchTool, CustomTool)
# A `RunState` has no field for others' data, but keeps a rejection's message. No tool has this name.
_SNAPSHOT = "divmon:snapshot"
_LOST = "lost"

_calling: ContextVar[str | None] = ContextVar("divmon_calling", default=None)  # the call that this code runs in


class _Turn(NamedTuple):
    """What the hooks are not told of a request to the model."""

    tools: list[Tool]
    config: RunConfig | None
    run: Run | None = None


def watch(
    first: A,
    monitor: Monitor,
    /,
    *,
    session_id: Callable[[Context], Any] | None = None,
    **options: Unpack[AdapterOptions],
) -> A:
    """`Runner.run(watch(agent, monitor, block=True), request)`

    It changes the `first` agent in place, and each agent that it can hand off to or call as a tool. `session_id` names
    a run's session, in place of its trace's `group_id`.
    """
    _Watcher(Adapter(monitor, **options), session_id).attach(first)
    return first


class _Watcher:
    def __init__(self, adapter: Adapter, session_id: Callable[[Context], Any] | None) -> None:
        self._adapter = adapter
        self._session_id = session_id
        self._guardrail = ToolInputGuardrail[Any](self._guard, name="divmon")
        self._turns: weakref.WeakKeyDictionary[Context, _Turn] = weakref.WeakKeyDictionary()
        self._terms = adapter.monitor, adapter.block, adapter.plan, adapter.opinions, bool(adapter.ask)

    def attach(self, agent: Agent[Any], linked: bool = False) -> None:
        """A `linked` agent may be watched by itself too, if that refuses no less."""
        if (other := getattr(agent, "divmon_watcher", None)) is not None:
            same = (other._terms, other._adapter.labels) == (self._terms, self._adapter.labels)
            if not (same or (linked and other._adapter.block >= self._adapter.block)):
                raise DivmonError(
                    f"{agent.name} is already watched with another monitor or other options; make a new agent"
                )
            return
        watcher, kind = self, type(agent)

        # As a method of its class, this also reaches the tools of MCP servers, and the agent's clones.
        async def get_all_tools(self: Agent[Any], run_context: Context) -> list[Tool]:
            return watcher.offer(run_context, await kind.get_all_tools(self, run_context))

        agent.__class__ = type(kind.__name__, (kind,), {"get_all_tools": get_all_tools, "divmon_watcher": self})
        agent.hooks = _Hooks(self, agent.hooks or AgentHooks())
        self._attach_linked([*agent.handoffs, *agent.tools])

    def _attach_linked(self, links: list[Any]) -> None:
        """Should these private names go, a handoff's agent is still attached when it takes over."""
        for link in links:
            reference = getattr(link, "_agent_ref", None)
            if isinstance(agent := reference() if reference else getattr(link, "_agent_instance", link), Agent):
                self.attach(agent, linked=True)

    def offer(self, context: Context, tools: list[Tool]) -> list[Tool]:
        self._adapter.require_own_calls([tool.tool_config for tool in tools if isinstance(tool, HostedMCPTool)])
        self._attach_linked(tools)  # a clone, or an agent that was changed since, may have new ones
        offered = [self._with_guardrail(tool) for tool in tools]
        self._turns[context] = _Turn(offered, _run_config())
        if self._adapter.ask and (run := contained(self._find)(context)):
            _require_approval(run, offered)
        return offered

    @contained
    def on_llm_start(self, context: Context, agent: Agent[Any], system_prompt: str | None, input_items: Any) -> None:
        messages, turn = [Text("system", system_prompt or ""), *input_items], self._turns[context]
        run = self._find(context) or self._start(context, agent, messages)
        run.before_reply(messages, _specs(turn.tools, agent), self._agent_model(agent, turn.config))
        self._turns[context] = turn._replace(run=run)

    async def on_llm_end(self, context: Context, agent: Agent[Any], response: ModelResponse) -> None:
        turn = self._turns.get(context, _Turn([], None))
        tools = {_name(tool): tool for tool in turn.tools}
        handoffs = {_name(handoff) for handoff in agent.handoffs}
        items = [item for item in response.output if item.type in _LOCAL_CALLS]
        calls = [_model_call(context, item, tools, handoffs) for item in items]
        run = await off_loop(self._judge, context, turn, response, calls, bool(handoffs))
        for item, call in zip(items, calls, strict=True):
            if item.type != "function_call" or call.name in handoffs:
                self._stop_unguarded(context, agent, item, _unguarded(run, call, tools.get(call.name)) if run else None)
        self._save(context, agent, run)

    @contained
    def on_tool_start(self, context: Context, agent: Agent[Any], tool: Tool) -> None:
        """A tool that no guardrail sees is about to run, perhaps after a person's approval."""
        if not isinstance(tool, FunctionTool) and (run := self._find(context)):
            for call in run.decided("allow"):
                status = call.name == tool.name and context.is_tool_approved(tool.name, call.id or "")
                if status is not False:
                    run.admit(call, approved=bool(status) and not _always_approved(context, tool.name))
            self._save(context, agent, run)

    def on_tool_end(self, context: Context, agent: Agent[Any], tool: Tool, result: object) -> None:
        if isinstance(result, str) and result == default_tool_error_function(context, Exception()):
            self._failed(context)

    def on_handoff(self, context: Context, agent: Agent[Any], source: Agent[Any]) -> None:
        self.attach(agent, linked=True)
        if run := contained(self._find)(context):
            contained(run.hand_over)(agent.name)
            self._save(context, agent, run)

    @contained
    def _failed(self, context: Context) -> None:
        if isinstance(context, ToolContext) and context.agent and (run := self._find(context)):
            run.failed(context.tool_call_id, _call(context).name)
            self._save(context, context.agent, run)

    @contained
    def on_end(self, context: Context, agent: Agent[Any], output: Any) -> None:
        if run := self._find(context):
            self._adapter.end(run)
            _store(context, agent, "")

    @contained
    def _judge(
        self, context: Context, turn: _Turn, response: ModelResponse, calls: list[ModelCall], shared: bool
    ) -> Run | None:
        if run := turn.run or self._find(context):
            run.take_reply(response.to_input_items(), calls, shared)
            _require_approval(run, turn.tools)
        return run

    def _agent_model(self, agent: Agent[Any], config: RunConfig | None) -> AgentModel | None:
        """Without the run's configuration, a model's name could lead to another provider than the agent's."""
        model = self._adapter.model or (config and config.model) or agent.model
        if not isinstance(model, Model):
            if config is None:
                warn("the agent's model could not be found, so there is no plan; give `watch` a Model as `model=`")
                return None
            model = config.model_provider.get_model(model)
        name = str(getattr(model, "model", type(model).__name__))
        return AgentModel.on_loop(name, partial(_ask, model, agent, config), self._adapter.plan_timeout)

    def _start(self, context: Context, agent: Agent[Any], messages: list[Any]) -> Run:
        trace = get_current_trace()
        session_id = self._session_id(context) if self._session_id else getattr(trace, "group_id", None)
        # An agent that runs inside a tool has its own session, since its caller's goes on.
        if session_id is not None and (call_id := _calling.get()):
            session_id = f"{session_id}/{call_id}"
        model = agent.model if isinstance(agent.model, str) else getattr(agent.model, "model", None)
        return self._adapter.start(
            session_id,
            messages,
            agent=agent.name,
            version=(getattr(trace, "metadata", None) or {}).get("version") or model,
            trace_id=None if trace is None or trace.trace_id == "no-op" else trace.trace_id,
        )

    def _find(self, context: Context) -> Run | None:
        snapshot = context.get_rejection_message(_SNAPSHOT, _SNAPSHOT)
        return self._adapter.find(snapshot) if snapshot else None

    def _save(self, context: Context, agent: Any, run: Run | None) -> None:
        _store(context, agent, (run and contained(self._adapter.save)(run)) or _LOST)

    def _with_guardrail(self, tool: Tool) -> Tool:
        if not isinstance(tool, FunctionTool):
            return tool
        guarded = copy.copy(tool)  # for this turn, which may make it need approval
        guarded.tool_input_guardrails = [self._guardrail, *(tool.tool_input_guardrails or ())]
        if (describe := resolve_function_tool_failure_error_function(tool)) not in (None, default_tool_error_function):

            def report(context: Context, error: Exception) -> Any:
                self._failed(context)
                return describe(context, error)

            set_function_tool_failure_error_function(guarded, report)
        return guarded

    async def _guard(self, data: ToolInputGuardrailData) -> ToolGuardrailFunctionOutput:
        context, decision = data.context, None
        if run := contained(self._find)(context):
            decision = await run.admit_on_loop(_call(context), bool(_approved(context)))
            self._save(context, context.agent, run)
        _calling.set(context.tool_call_id)
        calling_run.set(run)
        if (decision := decision or self._adapter.undecided).kind == "run":
            return ToolGuardrailFunctionOutput.allow()
        return ToolGuardrailFunctionOutput.reject_content(decision.reply)

    def _stop_unguarded(self, context: Context, agent: Agent[Any], item: Any, decision: CallDecision | None) -> None:
        if (decision := decision or self._adapter.undecided).kind in ("run", "allow"):
            return
        if item.type not in _REJECTABLE:
            raise DivmonError(f"the run was stopped, since this kind of call cannot be refused: {decision.reason}")
        name = read_call(item)[0]
        context.reject_tool(ToolApprovalItem(agent, item, tool_name=name), rejection_message=decision.reply)


class _Hooks(AgentHooks[Any]):
    """Each hook calls the watcher's method of its name, if there is one, and then the agent's own hook."""

    def __init__(self, watcher: _Watcher, own: AgentHooks[Any]) -> None:
        async def hook(name: str, *args: Any, **keywords: Any) -> None:
            for hooks in (watcher, own):
                if hasattr(hooks, name) and inspect.isawaitable(done := getattr(hooks, name)(*args, **keywords)):
                    await done

        vars(self).update({name: partial(hook, name) for name in dir(self) if name.startswith("on_")})


async def _ask(
    model: Model, agent: Agent[Any], config: RunConfig | None, system: str, message: str, tool: ToolSpec | None = None
) -> Any:
    # Of the agent's settings, only those that say where a request goes and whether it is kept.
    own = agent.model_settings.resolve(config.model_settings if config else None)
    settings = ModelSettings(store=own.store, extra_headers=own.extra_headers, extra_query=own.extra_query)
    tools: list[Tool] = (
        [FunctionTool(tool.name, tool.description or "", tool.parameters, _never_called, False)] if tool else []
    )
    unused: dict[str, Any] = {"previous_response_id": None, "conversation_id": None, "prompt": None}
    reply = await model.get_response(system, message, settings, tools, None, [], ModelTracing.DISABLED, **unused)
    return answer_in(
        reply.to_input_items(), "".join(ItemHelpers.extract_last_text(item) or "" for item in reply.output)
    )


async def _never_called(context: ToolContext[Any], arguments: str) -> None: ...


def _specs(tools: list[Tool], agent: Agent[Any]) -> list[ToolSpec]:
    """The provider's own tools are left out, since their calls are never recorded."""
    local = [tool for tool in tools if isinstance(tool, _LOCAL_TOOLS)]
    specs = [ToolSpec(_name(t), getattr(t, "description", None), getattr(t, "params_json_schema", None)) for t in local]
    targets = {_name(each): each.agent_name if isinstance(each, Handoff) else each.name for each in agent.handoffs}
    return specs + [ToolSpec(name, f"Hand over to {target}.", None) for name, target in targets.items()]


def _run_config() -> RunConfig | None:
    """It names the run's model and provider. The framework gives it to no hook, but a caller on the stack has it."""
    found = (frame.f_locals.get("run_config") for frame, _ in traceback.walk_stack(sys._getframe()))
    return next((config for config in found if isinstance(config, RunConfig)), None)


@contained
def _unguarded(run: Run, call: ModelCall, tool: Tool | None) -> CallDecision | None:
    """A call that a person may still reject is recorded only when its tool starts."""
    return run.decision(call) if getattr(tool, "needs_approval", False) else run.admit(call)


@contained
def _approved(context: ToolContext[Any]) -> bool:
    if not context.tool_call or not isinstance(agent := context.agent, Agent):
        return False
    item = ToolApprovalItem(agent, context.tool_call, tool_namespace=context.tool_namespace)
    return context._has_per_call_approval(item, context.tool_call_id)


def _always_approved(context: Context, name: str) -> bool:
    """Then nobody is shown the tool's calls."""
    return context.is_tool_approved(name, _SNAPSHOT) is True


@contained
def _store(context: Context, agent: Any, snapshot: str) -> None:
    context.reject_tool(ToolApprovalItem(agent, {"name": _SNAPSHOT}), always_reject=True, rejection_message=snapshot)


def _require_approval(run: Run, tools: list[Tool]) -> None:
    """Only for this turn, and not by a callback: with one, the framework also asks whenever it converts an argument."""
    asked = {call.name for call in run.decided("ask")}
    for tool in tools:
        if isinstance(tool, FunctionTool) and _name(tool) in asked:
            tool.needs_approval = True


def _model_call(context: Context, item: Any, tools: dict[str, Tool], handoffs: set[str]) -> ModelCall:
    if item.type != "function_call":
        name, args = read_call(item)
        return ModelCall(item.call_id, name or "", args, askable=False)
    # As an object, the arguments of a planned call equal its prediction's byte for byte, and need no judging.
    name, args = qualified(item.namespace, item.name), opened(item.arguments)
    if name in handoffs:
        return ModelCall(item.call_id, name, args, "reads", askable=False)
    annotations = getattr(tools.get(name), "mcp_annotations", None)
    effect = declared_effect(name, args, annotations and {"annotations": annotations.model_dump()})
    return ModelCall(item.call_id, name, args, effect, askable=not _always_approved(context, name))


def _call(context: ToolContext[Any]) -> ModelCall:
    name = qualified(context.tool_namespace, context.tool_name)
    return ModelCall(context.tool_call_id, name, opened(context.tool_arguments))


def _name(offered: Tool | Agent[Any] | Handoff[Any, Any]) -> str:
    """By which the model calls a tool or takes a handoff."""
    if isinstance(offered, Agent | Handoff):
        return offered.tool_name if isinstance(offered, Handoff) else Handoff.default_tool_name(offered)
    return offered.qualified_name if isinstance(offered, FunctionTool) else offered.name
