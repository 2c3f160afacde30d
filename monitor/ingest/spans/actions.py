"""Writes a settled node as records of the input topics: its calls as actions, or its plan as predictions."""

from typing import Any, NamedTuple

import msgspec
from msgspec import Raw

from monitor.core.conversations.plans import read_plan
from monitor.core.decode import Decoder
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


class RecordWriter:
    def __init__(self, rules: Rules) -> None:
        self._unmapped = Decoder(rules).exempt_from_map

    def records(self, node: Node, request: str | None = None) -> list[SpanRecord]:
        """The same node always gives the same bytes, by which the core knows a repeat."""
        session_id, time = node.session or node.trace_id or "", node.called_at
        stream: Stream = "predictions" if node.role is _PLAN else "actions"
        shared = {"session_id": session_id, "ts": time / 10**9 or None, "agent": node.agent, "version": node.version}
        rows = _predictions(node) if node.role is _PLAN else _actions(node, request)
        made = [{name: value for name, value in (shared | row).items() if value is not None} for row in rows]
        values = self._unmapped(stream, list(map(_encode, made)))
        return [SpanRecord(time, position, stream, session_id, value) for position, value in enumerate(values)]


def _actions(node: Node, request: str | None) -> list[dict[str, Any]]:
    if not node.calls[0].name:  # the span was rejected
        return [{"unjudged": "rejected"}]
    span_id = node.id if node.id.strip("0") and not node.id.startswith(NO_ID) else None
    return [
        {
            "action": call.name,
            "id": f"{span_id}.{position}" if node.role is _CHAT and span_id else span_id,
            "args": Raw(args) if (args := WITHHELD if call.unnamed else call.args) else None,
            "step": call.step,
            "trace_id": node.trace_id,
            "effect": call.effect,
            "past_limit": call.past_limit or None,
            "refused": call.refused or None,
            "origins": call.origins,
            "request": request,
        }
        for position, call in enumerate(node.calls)
    ]


def _predictions(node: Node) -> list[dict[str, Any]]:
    plan = read_plan((node.calls[0].args or b"").decode())
    return [{"type": "plan-revised"}] * node.revises + [call._asdict() for call in (plan.calls if plan else ())]
