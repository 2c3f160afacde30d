"""For the client of the Model Context Protocol's Python SDK.

A client sees neither the model nor the user. So the planning tool is added to the server's list of tools, and the host
marks each request from the user with `request()`. Without that, a connection is taken for one request.
"""

import inspect
import weakref
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

import anyio.lowlevel
from mcp.types import CallToolResult, TextContent

from monitor.core.conversations.plans import PLANNING_TOOL
from monitor.core.records.types import Effect
from monitor.sdk.adapters.runs import Adapter, CallDecision, ModelCall, Run, contained, declared_effect
from monitor.sdk.client import Monitor
from monitor.sdk.log import warn
from monitor.sdk.planning import PLANNING_PROMPT, TOO_LATE, planning_tool

Reply = dict[str, Any]
Next = Callable[[Any], Awaitable[Reply]]
# Given the tool's name, its arguments and the reason for stopping it.
Approver = Callable[[str, dict[str, Any], str], bool | Awaitable[bool]]


class _Connection:
    def __init__(self) -> None:
        self.effects: dict[str, Effect | None] = {}
        self.listed = False
        self.run: Run | None = None


class DivmonClientMiddleware:
    """`Client(server, middleware=[DivmonClientMiddleware(monitor, block=True)])`"""

    def __init__(
        self,
        monitor: Monitor,
        *,
        block: bool = False,
        plan: bool = True,
        approve: Approver | None = None,
        agent: str | None = None,
        version: str | None = None,
        domain: str | None = None,
    ) -> None:
        """MCP has no approval of its own, so `approve` is asked about each call that would be refused."""
        labels = {"agent": agent, "version": version, "domain": domain}
        self._adapter = Adapter(monitor, block=block, plan=plan, ask=approve is not None, **labels)
        self._approve = approve
        self._connections: weakref.WeakKeyDictionary[Any, _Connection] = weakref.WeakKeyDictionary()
        self._request: ContextVar[Run | None] = ContextVar("divmon_request", default=None)

    @contextmanager
    def request(self, session_id: str | int | None = None, *, resume: str | None = None) -> Iterator[Run]:
        """The calls made in this block, to any server, are one session. Leaving it ends that, unless it is paused.

        `run.pause()` gives the snapshot that `resume` takes, in any process.
        """
        run = self._adapter.start(session_id) if resume is None else self._adapter.restore(resume)
        token = self._request.set(run)
        try:
            yield run
        finally:
            self._request.reset(token)
            if not run.paused:
                contained(run.end)()

    async def __call__(self, message: Any, call_next: Next) -> Reply | CallToolResult:
        reply = await self.without_planning_tool(message, call_next)
        if message.method == "tools/list" and self._adapter.plan and not message.params.get("cursor"):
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
        return reply

    async def _call(self, message: Any, call_next: Next) -> Reply | CallToolResult:
        name, args = message.params["name"], message.params.get("arguments") or {}
        connection = self._connection(message.context)
        if name != PLANNING_TOOL:
            await self._prepare(message.context, connection)
        call = ModelCall(None, name, args, connection.effects.get(name))
        run = self._run(message.context, connection)
        decision = (run and self._decide(run, call)) or self._adapter.undecided
        if run and decision.kind == "ask" and await self._approved(call, decision):
            decision = contained(run.record)(call, block=False) or CallDecision("run")
        if decision.kind != "run":
            text = TextContent(type="text", text=decision.reply)
            return CallToolResult(content=[text], is_error=decision.kind != "answer")
        failed = True
        try:
            reply = await call_next(message)
            failed = bool(reply.get("isError"))
            return reply
        finally:
            if failed and run and decision.prediction:
                contained(run.session.failed)(decision.prediction)

    async def _prepare(self, client: Any, connection: _Connection) -> None:
        if not connection.listed:
            connection.listed = True
            with suppress(Exception):  # the tool's name must then tell its effect
                await client.list_tools()
        # A plan from the same reply of the model, which the host has started together with this call, goes first.
        if self._adapter.plan and not ((run := self._request.get() or connection.run) and run.session.actions):
            await anyio.lowlevel.checkpoint()

    async def _approved(self, call: ModelCall, decision: CallDecision) -> bool:
        answer = self._approve is not None and self._approve(call.name, call.args, decision.reason or "")
        return (await answer if inspect.isawaitable(answer) else answer) is True

    def _connection(self, client: Any) -> _Connection:
        return self._connections.get(client) or self._connections.setdefault(client, _Connection())

    @contained
    def _run(self, client: Any, connection: _Connection) -> Run:
        run = self._request.get() or connection.run
        if run is None:
            run = connection.run = self._adapter.start(None)
            weakref.finalize(client, run.end)
        return run

    @contained
    def _decide(self, run: Run, call: ModelCall) -> CallDecision | None:
        decision = run.judge(call, (name for each in list(self._connections.values()) for name in each.effects))
        if decision and decision.reply == TOO_LATE and self._request.get() is None:
            warn("a plan came after a connection's first call; put each request from the user in a `request()` block")
        return decision

    @contained
    def _note_tools(self, client: Any, reply: Reply) -> None:
        connection = self._connection(client)
        connection.listed = True
        connection.effects.update({tool["name"]: declared_effect(tool.get("annotations")) for tool in reply["tools"]})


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
