"""Writes calls as the records that workers expect of the actions topic, whose shape `[fields.actions]` can change."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw, Struct

from monitor.core.records.mapping import FieldMap, split_path
from monitor.core.rules import Rules
from monitor.errors import DivmonError
from monitor.ingest.spans.calls import WITHHELD
from monitor.ingest.spans.conventions import SpanRole
from monitor.ingest.spans.nodes import Node

_CHAT = SpanRole.CHAT
_encode = msgspec.json.Encoder().encode


class SpanAction(NamedTuple):
    """These sort by time, and the calls of one span in their order."""

    time: int
    position: int
    session_id: str
    value: bytes


class _Fields(Struct, omit_defaults=True, gc=False):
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


_NEEDED = ("session_id", "action", "ts", "id", "args", "step")
_OPTIONAL = ("step", "version", "trace_id", "effect")


class ActionWriter:
    def __init__(self, rules: Rules, stepped: bool) -> None:
        """Raises `DivmonError` unless what is written is read back the same. With `stepped`, that includes steps."""
        self._paths: dict[str, tuple[str, ...]] = {}
        if given := rules.fields.get("actions"):
            for name in (*_NEEDED[: None if stepped else -1], "agent"):
                self._place(given, name)
            if fault := self._fault(given):
                raise DivmonError(
                    f"the OTLP intake cannot write actions that workers would understand, since [fields.actions]"
                    f" {fault}; change that table, or take spans in a deployment with another --prefix"
                )
            for name in _OPTIONAL:
                self._place(given, name)
                if self._fault(given):
                    del self._paths[name]

    def actions(self, node: Node) -> list[SpanAction]:
        """The same node always gives the same bytes, by which the core knows a repeat."""
        session_id = node.session or node.trace_id or ""
        is_chat = node.role is _CHAT
        time = (is_chat and node.end) or node.start  # a model's calls can begin only when it has answered
        span_id = node.id if node.id.strip("0") else None
        actions = []
        for position, call in enumerate(node.calls):
            args = WITHHELD if call.unnamed else call.args
            fields = _Fields(
                session_id,
                call.name,
                time / 10**9,
                f"{span_id}.{position}" if is_chat and span_id else span_id,
                Raw(args) if args else None,
                call.step,
                node.agent,
                node.version,
                node.trace_id,
                call.effect,
            )
            value = self._mapped(msgspec.structs.asdict(fields)) if self._paths else _encode(fields)
            actions.append(SpanAction(time, position, session_id, value))
        return actions

    def _place(self, given: Mapping[str, str], name: str) -> None:
        self._paths[name] = split_path(given[name]) if name in given else (*split_path(given.get("*", "")), name)

    def _fault(self, given: Mapping[str, str]) -> str | None:
        written = {name: name for name in self._paths}
        try:
            read = msgspec.json.decode(FieldMap(given)(self._mapped(written)))
        except (TypeError, AttributeError):
            return "puts one field inside another"
        lost = (name for name in _NEEDED if read.get(name) != written.get(name))
        return next((f"gives `{name}` no place of its own" for name in lost), None)

    def _mapped(self, fields: Mapping[str, Any]) -> bytes:
        record: dict[str, Any] = {}
        for name, path in self._paths.items():
            if path and fields[name] is not None:
                level = record
                for part in path[:-1]:
                    level = level.setdefault(part, {})
                level[path[-1]] = fields[name]
        return _encode(record)
