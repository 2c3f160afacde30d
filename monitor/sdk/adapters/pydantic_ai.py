"""For Pydantic AI."""

import copy
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import takewhile
from typing import Any, Unpack

from pydantic_ai import ApprovalRequired, DeferredToolRequests, ModelRetry, RunContext
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.direct import model_request
from pydantic_ai.exceptions import ToolFailed
from pydantic_ai.messages import ModelMessage, ModelRequest, ModelResponse, ToolCallPart
from pydantic_ai.models import Model, ModelRequestContext, ModelRequestParameters, infer_model
from pydantic_ai.output import OutputContext
from pydantic_ai.run import AgentRunResult
from pydantic_ai.tools import ToolDefinition
from pydantic_core import to_jsonable_python

from monitor.core.conversations.messages import Text
from monitor.core.conversations.tool_calls import opened
from monitor.sdk.adapters.adapter import Adapter, calling, declared_effect
from monitor.sdk.adapters.models import AgentModel, ToolSpec, answer_in, off_loop
from monitor.sdk.adapters.options import AdapterOptions
from monitor.sdk.adapters.runs import CallDecision, ModelCall, Run, contained
from monitor.sdk.client import Monitor

# In a message's metadata, which the model is never sent: a run's snapshot, or what an ended run left.
_KEY, _LEFT = "divmon", "divmon_left"
_OURS = {_KEY, _LEFT}
_OWN_PARTS = ("system-prompt", "user-prompt", "tool-return", "retry-prompt")


class DivmonCapability(AbstractCapability[Any]):
    """`Agent(model, tools=tools, capabilities=[DivmonCapability(monitor, block=True)])`"""

    def __init__(self, monitor: Monitor, **options: Unpack[AdapterOptions]) -> None:
        super().__init__()
        self._adapter = Adapter(monitor, **options)
        self._run: Run | None = None  # each run has a copy of this object
        self._superseded = False  # the run is an earlier request's, and goes on only until its calls are answered
        self._history: list[ModelMessage] = []  # the context of an error has none
        self._holder = -1  # the place of the latest request, since a streamed reply is copied and can hold nothing

    @classmethod
    def get_serialization_name(cls) -> None:
        """It needs a `Monitor`, which an agent's spec file cannot hold."""

    async def for_run(self, ctx: RunContext[Any]) -> "DivmonCapability":
        return copy.copy(self)

    async def before_run(self, ctx: RunContext[Any]) -> None:
        self._resume(ctx)

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        native = request_context.model_request_parameters.native_tools
        self._adapter.require_own_calls([{"type": tool.kind, "server_label": vars(tool).get("id")} for tool in native])
        self._history, self._holder = ctx.messages, len(ctx.messages) - 1
        self._before_reply(ctx, request_context)
        return request_context

    async def after_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, response: ModelResponse
    ) -> ModelResponse:
        await off_loop(self._take_reply, ctx, request_context, response)
        return response

    async def after_tool_validate(
        self, ctx: RunContext[Any], *, call: ToolCallPart, tool_def: ToolDefinition, args: Any
    ) -> Any:
        """An external tool's call is never executed here: once it is valid, it is handed to the host."""
        if tool_def.kind == "external" and (decision := await self._admit(_call(call, tool_def))).kind != "run":
            raise ToolFailed(decision.reply)
        return args

    async def wrap_tool_execute(
        self, ctx: RunContext[Any], *, call: ToolCallPart, tool_def: ToolDefinition, args: Any, handler: Any
    ) -> Any:
        decision = await self._admit(_call(call, tool_def), ctx.tool_call_approved)
        if decision.kind == "ask":
            raise ApprovalRequired({"reason": decision.reason})
        if decision.kind != "run":
            raise ToolFailed(decision.reply)
        with calling(self._run):
            return await handler(args)

    async def wrap_output_process(
        self, ctx: RunContext[Any], *, output_context: OutputContext, output: Any, handler: Any
    ) -> Any:
        """An output function is a call whose arguments the model chose, unless it only takes the model's text."""
        if not output_context.has_function or output_context.mode == "text":
            return await handler(output)
        if not ctx.partial_output:
            decision = await self._admit(_output_call(output_context, output))
            if decision.kind != "run":
                raise ModelRetry(decision.reply)
        elif self._adapter.block:
            raise ModelRetry("The call is not complete yet.")  # which a stream takes for output that is not valid yet
        with calling(self._run):
            return await handler(output)

    async def after_run(self, ctx: RunContext[Any], *, result: AgentRunResult[Any]) -> AgentRunResult[Any]:
        self._store(result.all_messages(), waits=isinstance(result.output, DeferredToolRequests))
        return result

    async def on_run_error(self, ctx: RunContext[Any], *, error: BaseException) -> AgentRunResult[Any]:
        self._store(self._history, waits=True)
        raise error

    @contained
    def _resume(self, ctx: RunContext[Any]) -> None:
        """Go on with a run that stopped for an approval or an error, unless the user asks for something new."""
        if snapshot := _kept(ctx.messages, _KEY):
            self._run = self._adapter.restore(snapshot)
            self._run.history.read(list(_messages(ctx.messages)))
            self._history, self._superseded = ctx.messages, ctx.prompt is not None

    @contained
    def _before_reply(self, ctx: RunContext[Any], request: ModelRequestContext) -> None:
        parameters, left = request.model_request_parameters, _kept(ctx.messages, _LEFT)
        system = [Text("system", part.content) for part in parameters.instruction_parts or ()]
        messages = [*system, *_messages(request.messages)]
        if self._run is not None and self._superseded:
            left = self._adapter.end(self._run)
            self._run, self._superseded = None, False
        if self._run is None:
            self._run = self._adapter.start(
                ctx.conversation_id,
                # The prompt may share a message with the results of an earlier run's tools.
                [*messages, {"role": "user", "content": ctx.prompt}] if ctx.prompt else messages,
                left,
                agent=ctx.agent and ctx.agent.name,
                version=(ctx.metadata or {}).get("version") or request.model.model_name,
                trace_id=ctx.run_id,
            )
        for part in _results(request.messages):
            if part.part_kind == "retry-prompt" or getattr(part, "outcome", "success") != "success":
                self._run.failed(part.tool_call_id, part.tool_name)
        model = infer_model(self._adapter.model or request.model)
        asked = AgentModel.on_loop(model.model_name, partial(_ask, model), self._adapter.plan_timeout)
        self._run.before_reply(messages, _specs(ctx, parameters), asked)

    @contained
    def _take_reply(self, ctx: RunContext[Any], request: ModelRequestContext, response: ModelResponse) -> None:
        if self._run is not None:
            tools = {tool.name: tool for tool in request.model_request_parameters.function_tools}
            calls = [_call(call, tools[call.tool_name]) for call in response.tool_calls if call.tool_name in tools]
            self._run.take_reply([response], calls)
            self._store(ctx.messages, waits=True)

    async def _admit(self, call: ModelCall, approved: bool = False) -> CallDecision:
        decision = await self._run.admit_on_loop(call, approved) if self._run else None
        return decision or self._adapter.undecided

    @contained
    def _store(self, messages: list[ModelMessage], waits: bool) -> None:
        if self._run is None or self._run.ended or not messages:
            return
        ours = {_KEY: self._run.snapshot()} if waits else {_LEFT: self._adapter.end(self._run)}
        for message in messages:
            if message.metadata and _OURS & message.metadata.keys():
                message.metadata = {key: value for key, value in message.metadata.items() if key not in _OURS} or None
        holder = messages[min(self._holder, len(messages) - 1)]
        holder.metadata = (holder.metadata or {}) | ours


async def _ask(model: Model, system: str, message: str, tool: ToolSpec | None = None) -> Any:
    tools = (
        []
        if tool is None
        else [ToolDefinition(name=tool.name, description=tool.description, parameters_json_schema=tool.parameters)]
    )
    request = ModelRequest.user_text_prompt(message, instructions=system)
    reply = await model_request(model, [request], model_request_parameters=ModelRequestParameters(function_tools=tools))
    return answer_in([reply], reply.text or "")


def _specs(ctx: RunContext[Any], parameters: ModelRequestParameters) -> list[ToolSpec]:
    """An output tool is listed if it runs a function, and by that function's name, which says what it does."""
    named = [(tool.name, tool) for tool in parameters.function_tools]
    for tool in parameters.output_tools:
        processor = ctx.tool_manager.tools[tool.name].toolset.processors[tool.name]  # type: ignore[index,union-attr]
        if function := getattr(processor, "_function_schema", None):
            named.append((getattr(function.function, "__name__", tool.name), tool))
    return [ToolSpec(name, tool.description, tool.parameters_json_schema) for name, tool in named]


def _call(part: ToolCallPart, tool: ToolDefinition) -> ModelCall:
    metadata = (tool.metadata or {}) | ({"annotations": vars(tool.annotations)} if tool.annotations else {})
    effect = declared_effect(part.tool_name, part.args, metadata)
    return ModelCall(
        part.tool_call_id, part.tool_name, opened(part.args or {}), effect, askable=tool.kind != "external"
    )


def _output_call(context: OutputContext, output: Any) -> ModelCall:
    call, name = context.tool_call, context.function_name or "output_function"
    if call is None:
        return ModelCall(None, name, to_jsonable_python(output, fallback=str), askable=False)
    return ModelCall(call.tool_call_id, name, call.args or {}, askable=False)


def _messages(messages: list[ModelMessage]) -> Iterator[Any]:
    """Capabilities add parts of their own, which may quote files and are no person's."""
    for message in messages:
        if isinstance(message, ModelRequest) and any(part.part_kind not in _OWN_PARTS for part in message.parts):
            added = [getattr(part, "content", None) for part in message.parts if part.part_kind not in _OWN_PARTS]
            yield from (Text("other", text) for text in added if isinstance(text, str))
            yield replace(message, parts=[part for part in message.parts if part.part_kind in _OWN_PARTS])
        else:
            yield message


def _results(messages: list[ModelMessage]) -> list[Any]:
    """What the tools of the last reply gave."""
    requests = takewhile(lambda message: not isinstance(message, ModelResponse), reversed(messages))
    return [part for request in requests for part in request.parts if hasattr(part, "tool_call_id")]


def _kept(messages: list[ModelMessage], key: str) -> str | None:
    holders = (
        message.metadata for message in reversed(messages) if message.metadata and _OURS & message.metadata.keys()
    )
    return next(holders, {}).get(key)
