"""For the OpenAI Agents SDK.

Its hooks see every reply but can stop nothing, and its guardrails stop a function's call but see no handoff. So the
hooks decide, and a guardrail on each function, an MCP server's included, carries the decision out.
"""

import copy
import weakref
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, TypeVar, Unpack

from agents import (
    Agent,
    AgentHooks,
    FunctionTool,
    FunctionToolResult,
    Handoff,
    ModelResponse,
    RunContextWrapper,
    Tool,
    ToolApprovalItem,
    ToolGuardrailFunctionOutput,
    ToolInputGuardrail,
    ToolInputGuardrailData,
    ToolsToFinalOutputResult,
    default_tool_error_function,
    get_current_trace,
)
from agents.tool import resolve_function_tool_failure_error_function, set_function_tool_failure_error_function
from agents.tool_context import ToolContext

from monitor.core.conversations.plans import PLANNING_TOOL
from monitor.core.conversations.tool_calls import qualified, read_call
from monitor.errors import DivmonError
from monitor.sdk.adapters.runs import Adapter, AdapterOptions, CallDecision, ModelCall, Run, contained
from monitor.sdk.client import Monitor
from monitor.sdk.planning import PLANNING_PROMPT, RECORDED, planning_tool

A = TypeVar("A", bound=Agent[Any])
Context = RunContextWrapper[Any]

# Calls that no guardrail sees, and that the framework lets a context reject.
_REJECTABLE = ("shell_call", "apply_patch_call", "custom_tool_call")
_LOCAL_CALLS = ("function_call", "computer_call", "local_shell_call", *_REJECTABLE)
# A `RunState` has no field for others' data, but keeps a rejection's message. No tool has this name.
_SNAPSHOT = "divmon:snapshot"
_LOST = "lost"
_KEPT_TOOLS = 1024

_calling: ContextVar[str | None] = ContextVar("divmon_calling", default=None)  # the call that this code runs in
_plan_reply = ContextVar("divmon_plan_reply", default=RECORDED)  # from the guardrail to the planning tool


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
    adapter = Adapter(monitor, **options)
    if (watcher := getattr(first, "divmon_watcher", None)) is None:
        _Watcher(adapter, session_id).attach(first)
    elif not watcher.works_as(adapter):
        raise DivmonError(f"{first.name} is already watched with another monitor or other options; make a new agent")
    return first


class _Watcher:
    def __init__(self, adapter: Adapter, session_id: Callable[[Context], Any] | None) -> None:
        self._adapter = adapter
        self._session_id = session_id
        self._guardrail = ToolInputGuardrail[Any](self._guard, name="divmon")
        self._guarded: dict[int, tuple[FunctionTool, FunctionTool]] = {}  # the original keeps its id from being reused
        self._offered: weakref.WeakKeyDictionary[Context, list[Tool]] = weakref.WeakKeyDictionary()
        definition = planning_tool("anthropic")
        tool = FunctionTool(PLANNING_TOOL, definition["description"], definition["input_schema"], _answer, False)
        self._own_tools = [tool] if adapter.plan else []

    def works_as(self, other: Adapter) -> bool:
        ours, theirs = ((a.monitor, a.block, a.plan, bool(a.ask), a.labels) for a in (self._adapter, other))
        return ours == theirs

    def attach(self, agent: Agent[Any]) -> None:
        if hasattr(agent, "divmon_watcher"):
            return
        watcher, kind = self, type(agent)

        # As methods of its class, these also reach the tools of MCP servers, and the agent's clones.
        async def get_all_tools(self: Agent[Any], run_context: Context) -> list[Tool]:
            tools = await kind.get_all_tools(self, run_context)
            return watcher.offer(run_context, tools) or tools

        async def get_system_prompt(self: Agent[Any], run_context: Context) -> str | None:
            prompt = await kind.get_system_prompt(self, run_context)
            return f"{prompt or ''}\n\n{PLANNING_PROMPT}".lstrip() if watcher._own_tools else prompt

        members = {"get_all_tools": get_all_tools, "get_system_prompt": get_system_prompt, "divmon_watcher": self}
        agent.__class__ = type(kind.__name__, (kind,), members)
        agent.hooks = _Hooks(self, agent.hooks or AgentHooks())
        if self._own_tools and (agent.tool_use_behavior == "stop_on_first_tool" or callable(agent.tool_use_behavior)):
            agent.tool_use_behavior = _past_the_plan(agent.tool_use_behavior)
        for linked in _linked_agents(agent):
            self.attach(linked)

    @contained
    def offer(self, context: Context, tools: list[Tool]) -> list[Tool]:
        offered = self._offered[context] = [self._with_guardrail(tool) for tool in (*tools, *self._own_tools)]
        if self._adapter.ask and (run := self._find(context)):
            _require_approval(run, offered)
        return offered

    def take_reply(self, context: Context, agent: Agent[Any], response: ModelResponse) -> None:
        items = [item for item in response.output if item.type in _LOCAL_CALLS]
        handoffs = {_handoff_name(handoff) for handoff in agent.handoffs}
        if self._judge(context, agent, items, handoffs) is None:
            _store(context, agent, _LOST)
        for item in items:
            if item.type != "function_call" or item.name in handoffs:
                self._stop_unguarded(context, agent, item)

    @contained
    def hand_over(self, context: Context, source: Agent[Any], target: Agent[Any]) -> None:
        self.attach(target)
        if run := self._find(context, take=True):
            names = [_handoff_name(handoff) for handoff in source.handoffs if _handoff_agent(handoff) == target.name]
            run.hand_over(target.name, names)
            _store(context, target, self._adapter.save(run))

    @contained
    def failed(self, context: Context) -> None:
        if isinstance(context, ToolContext) and context.agent and (run := self._find(context, take=True)):
            run.failed(context.tool_call_id, _call(context).name)
            _store(context, context.agent, self._adapter.save(run))

    @contained
    def end(self, context: Context, agent: Agent[Any]) -> None:
        if run := self._find(context, take=True):
            run.end()
            _store(context, agent, "")

    @contained
    def _judge(self, context: Context, agent: Agent[Any], items: list[Any], handoffs: set[str]) -> Run:
        run = self._find(context, take=True) or self._start(context, agent)
        calls = [_model_call(item, handoffs) for item in items]
        offered = self._offered.get(context, [])
        run.take_reply(calls, [*map(_tool_name, offered), *sorted(handoffs)], shared=bool(handoffs))
        if any(call.name != PLANNING_TOOL and call.name not in handoffs for call in calls):
            run.note_output()
        if self._adapter.ask:
            _require_approval(run, offered)
        _store(context, agent, self._adapter.save(run))
        return run

    def _start(self, context: Context, agent: Agent[Any]) -> Run:
        trace = get_current_trace()
        session_id = self._session_id(context) if self._session_id else getattr(trace, "group_id", None)
        # An agent that runs inside a tool has its own session, since its caller's goes on.
        if session_id is not None and (call_id := _calling.get()):
            session_id = f"{session_id}/{call_id}"
        model = agent.model if isinstance(agent.model, str) else getattr(agent.model, "model", None)
        return self._adapter.start(
            session_id,
            agent=agent.name,
            version=(getattr(trace, "metadata", None) or {}).get("version") or model,
            trace_id=None if trace is None or trace.trace_id == "no-op" else trace.trace_id,
        )

    def _find(self, context: Context, take: bool = False) -> Run | None:
        snapshot = context.get_rejection_message(_SNAPSHOT, _SNAPSHOT)
        return self._adapter.find(snapshot, take=take) if snapshot else None

    def _with_guardrail(self, tool: Tool) -> Tool:
        if not isinstance(tool, FunctionTool):
            return tool
        if (kept := self._guarded.get(id(tool))) is not None:
            return kept[1]
        guarded = copy.copy(tool)
        guarded.tool_input_guardrails = [self._guardrail, *(tool.tool_input_guardrails or ())]
        if (describe := resolve_function_tool_failure_error_function(tool)) not in (None, default_tool_error_function):

            def report(context: Context, error: Exception) -> Any:
                self.failed(context)
                return describe(context, error)

            set_function_tool_failure_error_function(guarded, report)
        # With `ask`, a turn changes its own copies.
        if not self._adapter.ask:
            if len(self._guarded) >= _KEPT_TOOLS:
                self._guarded.clear()
            self._guarded[id(tool)] = tool, guarded
        return guarded

    def _guard(self, data: ToolInputGuardrailData) -> ToolGuardrailFunctionOutput:
        context = data.context
        _calling.set(context.tool_call_id)
        decision = self._decide(context, _call(context), context) or self._adapter.undecided
        if decision.kind in ("refuse", "ask"):
            return ToolGuardrailFunctionOutput.reject_content(decision.reply)
        if decision.kind == "answer":
            _plan_reply.set(decision.reply)
        return ToolGuardrailFunctionOutput.allow()

    @contained
    def _decide(self, context: Context, call: ModelCall, tool: ToolContext[Any] | None) -> CallDecision | None:
        if (run := self._find(context)) is None:
            return None
        if tool and tool.tool_call and isinstance(agent := tool.agent, Agent) and run.decision(call).kind == "ask":
            item = ToolApprovalItem(agent, tool.tool_call, tool_namespace=tool.tool_namespace)
            if context.get_approval_status(tool.tool_name, tool.tool_call_id, existing_pending=item):
                run.approved(call)
        return run.decision(call)

    def _stop_unguarded(self, context: Context, agent: Agent[Any], item: Any) -> None:
        decision = self._decide(context, _model_call(item, set()), None) or self._adapter.undecided
        if decision.kind == "run":
            return
        if item.type not in _REJECTABLE:
            raise DivmonError(f"the run was stopped, since this kind of call cannot be refused: {decision.reason}")
        name = read_call(item)[0]
        context.reject_tool(ToolApprovalItem(agent, item, tool_name=name), rejection_message=decision.reply)


class _Hooks(AgentHooks[Any]):
    """Calls the agent's own hooks too."""

    def __init__(self, watcher: _Watcher, own: AgentHooks[Any]) -> None:
        self._watcher, self._own = watcher, own

    async def on_start(self, context: Any, agent: Agent[Any]) -> None:
        await self._own.on_start(context, agent)

    async def on_llm_start(self, context: Context, agent: Agent[Any], system_prompt: Any, input_items: Any) -> None:
        await self._own.on_llm_start(context, agent, system_prompt, input_items)

    async def on_llm_end(self, context: Context, agent: Agent[Any], response: ModelResponse) -> None:
        self._watcher.take_reply(context, agent, response)
        await self._own.on_llm_end(context, agent, response)

    async def on_tool_start(self, context: Context, agent: Agent[Any], tool: Tool) -> None:
        await self._own.on_tool_start(context, agent, tool)

    async def on_tool_end(self, context: Context, agent: Agent[Any], tool: Tool, result: object) -> None:
        if isinstance(result, str) and result == default_tool_error_function(context, Exception()):
            self._watcher.failed(context)
        await self._own.on_tool_end(context, agent, tool, result)

    async def on_handoff(self, context: Context, agent: Agent[Any], source: Agent[Any]) -> None:
        self._watcher.hand_over(context, source, agent)
        await self._own.on_handoff(context, agent, source)

    async def on_end(self, context: Any, agent: Agent[Any], output: Any) -> None:
        self._watcher.end(context, agent)
        await self._own.on_end(context, agent, output)


async def _answer(context: ToolContext[Any], arguments: str) -> str:
    return _plan_reply.get()


def _past_the_plan(behavior: Any) -> Callable[[Context, list[FunctionToolResult]], Any]:
    """An agent that takes a tool's result for its answer must not take the planning tool's."""

    def finish(context: Context, results: list[FunctionToolResult]) -> Any:
        results = [result for result in results if result.tool.name != PLANNING_TOOL]
        if results and callable(behavior):
            return behavior(context, results)
        return ToolsToFinalOutputResult(bool(results), results[0].output if results else None)

    return finish


@contained
def _store(context: Context, agent: Any, snapshot: str) -> None:
    context.reject_tool(ToolApprovalItem(agent, {"name": _SNAPSHOT}), always_reject=True, rejection_message=snapshot)


def _require_approval(run: Run, tools: list[Tool]) -> None:
    """Only for this turn, and not by a callback: with one, the framework also asks whenever it converts an argument."""
    asked = run.asked()
    for tool in tools:
        if isinstance(tool, FunctionTool) and _tool_name(tool) in asked:
            tool.needs_approval = True


def _model_call(item: Any, handoffs: set[str]) -> ModelCall:
    if item.type == "function_call":  # pydantic is slow to say that an item lacks the fields of other forms
        name, args = qualified(item.namespace, item.name), item.arguments
    else:
        name, args = read_call(item)  # type: ignore[assignment]
    return ModelCall(item.call_id, name or "", args, "reads" if name in handoffs else None)


def _call(context: ToolContext[Any]) -> ModelCall:
    return ModelCall(context.tool_call_id, qualified(context.tool_namespace, context.tool_name), context.tool_arguments)


def _tool_name(tool: Tool) -> str:
    return tool.qualified_name if isinstance(tool, FunctionTool) else tool.name


def _handoff_name(handoff: Agent[Any] | Handoff[Any, Any]) -> str:
    return handoff.tool_name if isinstance(handoff, Handoff) else Handoff.default_tool_name(handoff)


def _handoff_agent(handoff: Agent[Any] | Handoff[Any, Any]) -> str:
    return handoff.agent_name if isinstance(handoff, Handoff) else handoff.name


def _linked_agents(agent: Agent[Any]) -> Iterator[Agent[Any]]:
    """The only private names that are used. Should they go, a handoff's agent is still attached when it takes over."""
    for link in (*agent.handoffs, *agent.tools):
        reference = getattr(link, "_agent_ref", None)
        linked = reference() if reference else getattr(link, "_agent_instance", link)
        if isinstance(linked, Agent):
            yield linked
