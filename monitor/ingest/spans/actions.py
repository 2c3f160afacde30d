"""Writes a settled node as records of the input topics: its calls as actions, or its plan as predictions."""

from typing import Any, NamedTuple

import msgspec
from msgspec import Raw, Struct

from monitor.core.conversations.plans import read_plan
from monitor.core.decode import Decoder
from monitor.core.records.types import Origin
from monitor.core.results import Stream
from monitor.core.rules import Rules
from monitor.ingest.spans.calls import WITHHELD
from monitor.ingest.spans.conventions import SpanRole
from monitor.ingest.spans.nodes import NO_ID, Node

_CHAT, _PLAN = SpanRole.CHAT, SpanRole.PLAN
_encode = msgspec.json.Encoder().encode


class SpanRecord(NamedTuple):
    """These sort by time, and the records of one span in their order."""

    time: int
    position: int
    stream: Stream
    session_id: str
    value: bytes


class _Action(Struct, omit_defaults=True, gc=False):
    session_id: str
    action: str
    ts: float
    id: str | None = None
    args: Raw | None = None
    step: str | None = None
    agent: str | None = None
    version: str | None = None
    trace_id: str | None = None
    effect: str | None = None
    past_limit: bool = False
    refused: bool = False
    origins: dict[str, Origin] | None = None
    request: str | None = None


class RecordWriter:
    def __init__(self, rules: Rules) -> None:
        self._unmapped = Decoder(rules).exempt_from_map

    def records(self, node: Node, request: str | None = None) -> list[SpanRecord]:
        """The same node always gives the same bytes, by which the core knows a repeat."""
        session_id = node.session or node.trace_id or ""
        time = node.called_at
        stream: Stream = "predictions" if node.role is _PLAN else "actions"
        ts = time / 10**9
        made = _predictions(node, session_id, ts) if node.role is _PLAN else _actions(node, session_id, ts, request)
        values = self._unmapped(stream, list(map(_encode, made)))
        return [SpanRecord(time, position, stream, session_id, value) for position, value in enumerate(values)]


def _actions(node: Node, session_id: str, ts: float, request: str | None) -> list[Any]:
    if not node.calls[0].name:  # the span was rejected
        return [{"session_id": session_id, "ts": ts or None, "unjudged": "rejected"}]
    span_id = node.id if node.id.strip("0") and not node.id.startswith(NO_ID) else None
    return [
        _Action(
            session_id,
            call.name,
            ts,
            f"{span_id}.{position}" if node.role is _CHAT and span_id else span_id,
            Raw(args) if (args := WITHHELD if call.unnamed else call.args) else None,
            call.step,
            node.agent,
            node.version,
            node.trace_id,
            call.effect,
            call.past_limit,
            call.refused,
            call.origins,
            request,
        )
        for position, call in enumerate(node.calls)
    ]


def _predictions(node: Node, session_id: str, ts: float) -> list[Any]:
    plan = read_plan((node.calls[0].args or b"").decode())
    rows = [{"type": "plan-revised"}] * node.revises + [call._asdict() for call in (plan.calls if plan else ())]
    shared = {"session_id": session_id, "ts": ts, "agent": node.agent, "version": node.version}
    return [{name: value for name, value in (shared | row).items() if value is not None} for row in rows]
