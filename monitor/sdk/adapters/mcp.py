"""For the client of the Model Context Protocol's Python SDK.

A client sees neither the model nor the user. So the planning tool is added to the server's list of tools, and the host
marks each request from the user with `request()`. Without that, a connection is taken for one request.
"""

import inspect
import uuid
import weakref
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any, Unpack

import anyio.lowlevel
import anyio.to_thread
from mcp.types import CallToolResult, PaginatedRequestParams, TextContent

from monitor.core.conversations.messages import Text, ToolResult
from monitor.core.conversations.plans import PLANNING_TOOL, read_plan
from monitor.errors import DivmonError
from monitor.sdk.adapters.adapter import Adapter, declared_effect
from monitor.sdk.adapters.options import AdapterOptions
from monitor.sdk.adapters.runs import CallDecision, ModelCall, Run, contained
from monitor.sdk.client import Monitor
from monitor.sdk.log import warn
from monitor.sdk.planning import MALFORMED, PLANNING_PROMPT, RECORDED, TOO_LATE, planning_tool

Reply = dict[str, Any]
Next = Callable[[Any], Awaitable[Reply]]
# Given the tool's name, its arguments and the reason for stopping it.
Approver = Callable[[str, dict[str, Any], str], bool | Awaitable[bool]]

_PAGES = 100  # of a list of tools, in case a server's never ends


class _Connection:
    def __init__(self) -> None:
        self.annotations: dict[str, Any] = {}  # of each tool
        self.run: Run | None = None


class DivmonClientMiddleware:
    """`Client(server, middleware=[DivmonClientMiddleware(monitor, block=True)])`"""

    def __init__(self, monitor: Monitor, *, approve: Approver | None = None, **options: Unpack[AdapterOptions]) -> None:
        """MCP has no approval of its own, so `approve` is asked about each call that would be refused."""
        if "model" in options or (options.get("ask") and not approve):
            raise DivmonError("an MCP client has no model and no approval; use Monitor(opinion_url=) and `approve=`")
        options.setdefault("ask", bool(approve))
        self._adapter = Adapter(monitor, **options)
        self._approve = approve
        self._connections: weakref.WeakKeyDictionary[Any, _Connection] = weakref.WeakKeyDictionary()
        self._request: ContextVar[Run | None] = ContextVar("divmon_request", default=None)

    @contextmanager
    def request(
        self, session_id: str | int | None = None, message: str | None = None, *, resume: str | None = None
    ) -> Iterator[Run]:
        """The calls made in this block, to any server, are one session. Leaving it ends that, unless it is paused.

        `message` is what the user wrote. `run.pause()` gives the snapshot that `resume` takes, in any process.
        """
        messages = [Text("person", message)] if message else []
        run = self._adapter.start(session_id, messages) if resume is None else self._adapter.restore(resume)
        token = self._request.set(run)
        try:
            yield run
        finally:
            self._request.reset(token)
            if not run.paused:
                self._adapter.end(run)

    async def __call__(self, message: Any, call_next: Next) -> Reply | CallToolResult:
        reply = await self.without_planning_tool(message, call_next)
        if message.method == "tools/list" and self._adapter.plan and not (message.params or {}).get("cursor"):
            return _with_planning_tool(reply) or reply
        return reply

    async def without_planning_tool(self, message: Any, call_next: Next) -> Reply | CallToolResult:
        """The middleware for a host's further servers, since a model must be offered the planning tool just once."""
        # A call that carries the answers which its server asked for goes on from one that was recorded.
        if message.method == "tools/call" and message.params.keys().isdisjoint(("requestState", "inputResponses")):
            return await self._call(message, call_next)
        reply = await call_next(message)
        if message.method == "tools/list":
            self._note_tools(message.context, reply)
        elif message.method in ("tools/call", "resources/read") and (run := self._run(message.context)):
            _note_result(run, None, message.params.get("name"), reply)
        return reply

    async def _call(self, message: Any, call_next: Next) -> Reply | CallToolResult:
        name, args = message.params["name"], message.params.get("arguments") or {}
        run = self._run(message.context)
        if name == PLANNING_TOOL and self._adapter.plan:
            return _text((run and self._take_plan(run, args)) or MALFORMED, is_error=False)
        effect = declared_effect(name, args, {"annotations": await self._annotations(message.context, name)})
        call = ModelCall(uuid.uuid4().hex, name, args, effect)
        # A plan from the same reply of the model, which the host has started together with this call, goes first.
        await anyio.lowlevel.checkpoint()
        decision = (run and await self._decide(run, call)) or self._adapter.undecided
        if decision.kind != "run":
            return _text(decision.reply, is_error=True)
        reply: Reply = {"isError": True}
        try:
            reply = await call_next(message)
            return reply
        finally:
            if run:
                _note_result(run, call.id, name, reply)
            if run and reply.get("isError") and decision.prediction:
                contained(run.session.failed)(decision.prediction)

    async def _annotations(self, client: Any, name: str) -> Any:
        """Such middleware hears no `list_changed`. So where a server may change its tools, they are listed again."""
        known = self._connection(client).annotations
        changing = getattr(getattr(client.server_capabilities, "tools", None), "list_changed", False)
        if changing or name not in known:
            cursor = None
            with suppress(Exception):  # what is known, or else the tool's name, must then tell its effect
                for _ in range(_PAGES):
                    page = await client.list_tools(params=PaginatedRequestParams(cursor=cursor))
                    if (cursor := page.next_cursor) is None:
                        break
        return known.setdefault(name, None)

    async def _decide(self, run: Run, call: ModelCall) -> CallDecision | None:
        with run.lock:
            contained(run.state)(None, self._tools())
        try:
            decision = await anyio.to_thread.run_sync(contained(run.admit), call)
            if decision and decision.kind == "ask" and self._approve:
                answer = self._approve(call.name, call.args, decision.reason or "")
                if (await answer if inspect.isawaitable(answer) else answer) is True:
                    return contained(run.admit)(call, True)
            return decision
        finally:
            contained(run.note_unseen)(call)

    def _connection(self, client: Any) -> _Connection:
        return self._connections.get(client) or self._connections.setdefault(client, _Connection())

    def _tools(self) -> list[str]:
        return [name for connection in list(self._connections.values()) for name in list(connection.annotations)]

    @contained
    def _run(self, client: Any) -> Run:
        run = self._request.get() or self._connection(client).run
        if run is None:
            run = self._connection(client).run = self._adapter.start(None, [])
            weakref.finalize(client, self._adapter.end, run)
        return run

    @contained
    def _take_plan(self, run: Run, args: Any) -> str:
        if run.session.notes.plans.started:
            if self._request.get() is None:
                warn("a plan came after a connection's first call; put each user's request in a `request()` block")
            return TOO_LATE
        if (plan := read_plan(args)) is None:
            return MALFORMED
        run.state(plan, self._tools())
        return RECORDED

    @contained
    def _note_tools(self, client: Any, reply: Reply) -> None:
        self._connection(client).annotations.update({tool["name"]: tool.get("annotations") for tool in reply["tools"]})


@contained
def _note_result(run: Run, call_id: str | None, name: str | None, reply: Reply) -> None:
    texts = [block["text"] for block in reply.get("content") or reply.get("contents") or () if "text" in block]
    content = texts[0] if len(texts) == 1 else texts or reply.get("structuredContent")
    with run.lock:
        run.history.add(ToolResult(call_id, name or "a resource", content))


def _text(text: str, is_error: bool) -> CallToolResult:
    return CallToolResult(content=[TextContent(type="text", text=text)], is_error=is_error)


@contained
def _with_planning_tool(reply: Any) -> Reply:
    definition = planning_tool("anthropic")
    tool = {
        "name": PLANNING_TOOL,
        # No system prompt is in reach, so the description must ask.
        "description": f"{definition['description']} {PLANNING_PROMPT}",
        "inputSchema": definition["input_schema"],
        "annotations": {"readOnlyHint": True},
    }
    return {**reply, "tools": [tool, *reply["tools"]]}
