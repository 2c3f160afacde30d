"""For Pydantic AI."""

import copy
from itertools import takewhile
from typing import Any, Unpack

from pydantic_ai import ApprovalRequired, DeferredToolRequests, RunContext, Tool
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.exceptions import ToolFailed
from pydantic_ai.messages import ModelMessage, ModelResponse, ToolCallPart
from pydantic_ai.models import ModelRequestContext
from pydantic_ai.run import AgentRunResult
from pydantic_ai.tools import ToolDefinition
from pydantic_ai.toolsets import FunctionToolset

from monitor.core.conversations.plans import PLANNING_TOOL
from monitor.sdk.adapters.runs import (
    Adapter,
    AdapterOptions,
    CallDecision,
    ModelCall,
    Run,
    contained,
    declared_effect,
    effect_of_hint,
)
from monitor.sdk.client import Monitor
from monitor.sdk.planning import PLANNING_PROMPT, RECORDED, planning_tool

_KEY = "divmon"  # in the metadata of the run's last reply, which the model is never sent


class DivmonCapability(AbstractCapability[Any]):
    """`Agent(model, tools=tools, capabilities=[DivmonCapability(monitor, block=True)])`"""

    def __init__(self, monitor: Monitor, **options: Unpack[AdapterOptions]) -> None:
        super().__init__()
        self._adapter = Adapter(monitor, **options)
        self._run: Run | None = None  # each run has a copy of this object
        self._superseded = False  # the run is an earlier request's, and goes on only until its calls are answered
        definition = planning_tool("anthropic")
        tool = Tool.from_schema(
            _answer, PLANNING_TOOL, definition["description"], definition["input_schema"], strict=False
        )
        self._toolset = FunctionToolset[Any]([tool], id=_KEY) if self._adapter.plan else None

    @classmethod
    def get_serialization_name(cls) -> None:
        """It needs a `Monitor`, which an agent's spec file cannot hold."""

    def get_instructions(self) -> str | None:
        return PLANNING_PROMPT if self._adapter.plan else None

    def get_toolset(self) -> FunctionToolset[Any] | None:
        return self._toolset

    async def for_run(self, ctx: RunContext[Any]) -> "DivmonCapability":
        return copy.copy(self)

    async def before_run(self, ctx: RunContext[Any]) -> None:
        self._resume(ctx)

    async def after_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, response: ModelResponse
    ) -> ModelResponse:
        self._take_reply(ctx, request_context, response)
        return response

    async def wrap_tool_execute(
        self, ctx: RunContext[Any], *, call: ToolCallPart, tool_def: ToolDefinition, args: Any, handler: Any
    ) -> Any:
        decision = self._decide(ctx, call, tool_def) or self._adapter.undecided
        match decision.kind:
            case "answer":
                return decision.reply
            case "ask":
                raise ApprovalRequired({"reason": decision.reason})
            case "refuse":
                raise ToolFailed(decision.reply)
        return await handler(args)

    async def after_run(self, ctx: RunContext[Any], *, result: AgentRunResult[Any]) -> AgentRunResult[Any]:
        self._finish(result)
        return result

    @contained
    def _resume(self, ctx: RunContext[Any]) -> None:
        """Go on with a run that stopped for an approval or an error, unless the user asks for something new."""
        if (reply := _last_reply(ctx.messages)) and (snapshot := (reply.metadata or {}).get(_KEY)):
            self._run = self._adapter.restore(snapshot)
            self._superseded = ctx.prompt is not None

    @contained
    def _take_reply(self, ctx: RunContext[Any], request: ModelRequestContext, response: ModelResponse) -> None:
        if self._run is not None and self._superseded:
            self._run.end()
            self._run = None
        if self._run is None:
            self._superseded = False
            self._run = self._adapter.start(
                ctx.conversation_id,
                agent=ctx.agent and ctx.agent.name,
                version=(ctx.metadata or {}).get("version") or request.model.model_name,
                trace_id=ctx.run_id,
            )
        for part in _results(request.messages):
            if part.part_kind == "retry-prompt" or getattr(part, "outcome", "success") != "success":
                self._run.failed(part.tool_call_id, part.tool_name)
        parameters = request.model_request_parameters
        tools = {tool.name: tool for tool in parameters.function_tools}
        outputs = {tool.name for tool in parameters.output_tools}
        calls = [
            _call(call, tools.get(call.tool_name)) for call in response.tool_calls if call.tool_name not in outputs
        ]
        self._run.take_reply(calls, tools)
        _drop_snapshot(ctx.messages)
        response.metadata = {**(response.metadata or {}), _KEY: self._run.snapshot()}

    @contained
    def _decide(self, ctx: RunContext[Any], part: ToolCallPart, tool: ToolDefinition) -> CallDecision | None:
        if self._run is None:
            return None
        call = _call(part, tool)
        if ctx.tool_call_approved:
            self._run.approved(call)
        return self._run.decision(call)

    @contained
    def _finish(self, result: AgentRunResult[Any]) -> None:
        if self._run is not None and not isinstance(result.output, DeferredToolRequests):
            self._run.end()
            _drop_snapshot(result.all_messages())


def _answer(**_: Any) -> str:
    return RECORDED


def _call(part: ToolCallPart, tool: ToolDefinition | None) -> ModelCall:
    hint = effect_of_hint(tool and tool.annotations and tool.annotations.read_only)
    return ModelCall(
        part.tool_call_id, part.tool_name, part.args or {}, declared_effect(tool.metadata if tool else None) or hint
    )


def _last_reply(messages: list[ModelMessage]) -> ModelResponse | None:
    return next((message for message in reversed(messages) if isinstance(message, ModelResponse)), None)


def _results(messages: list[ModelMessage]) -> list[Any]:
    """What the tools of the last reply gave."""
    requests = takewhile(lambda message: not isinstance(message, ModelResponse), reversed(messages))
    return [part for request in requests for part in request.parts if hasattr(part, "tool_call_id")]


def _drop_snapshot(messages: list[ModelMessage]) -> None:
    if (reply := _last_reply(messages)) and reply.metadata:
        reply.metadata = {key: value for key, value in reply.metadata.items() if key != _KEY} or None
