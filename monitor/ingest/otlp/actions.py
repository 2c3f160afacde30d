"""Tool spans to actions, by the OpenTelemetry GenAI conventions and by OpenInference's."""

from collections import Counter
from collections.abc import Iterable
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw

from monitor.config.settings import HttpSettings
from monitor.core.records.values import MAX_SECONDS
from monitor.core.rules import Rules
from monitor.ingest.otlp.shape import Shape
from monitor.ingest.otlp.spans import MAX_SPAN_BYTES, Oversized, Span

# Each field's attribute in the GenAI conventions, then in OpenInference.
_SESSION = ("gen_ai.conversation.id", "session.id")
_ACTION = ("gen_ai.tool.name", "tool.name")
_ARGS = ("gen_ai.tool.call.arguments", "input.value")  # OpenInference's `tool.parameters` is the tool's schema
_AGENT = ("gen_ai.agent.name", "agent.name")
_OPERATION, _KIND, _MCP_METHOD = "gen_ai.operation.name", "openinference.span.kind", "mcp.method.name"
_EXECUTE_TOOL, _TOOL = "execute_tool", "TOOL"
_REDACTED = "__REDACTED__"
_SERVER = 2
_TRACE_ID = "trace_id"

_parse = msgspec.json.Decoder(float_hook=float).decode


class Keyed(NamedTuple):
    """An action, ready for Kafka."""

    start: int
    session_id: str
    value: bytes


class Converted(NamedTuple):
    actions: list[Keyed]  # in order of start time
    rejected: Counter[str]  # tool spans, by what was wrong
    warned: Counter[str]


class _Rejected(Exception):
    pass


class Converter:
    def __init__(self, http: HttpSettings, rules: Rules) -> None:
        self._rules = rules
        self._session = (http.otlp_session_attribute,) if http.otlp_session_attribute else _SESSION
        self._step = (http.otlp_step_attribute,) if http.otlp_step_attribute else ()
        self._shape = Shape(rules.fields.get("actions", {}), stepped=bool(self._step))
        self.wanted = frozenset(
            (*self._session, *self._step, *_ACTION, *_ARGS, *_AGENT, _OPERATION, _KIND, _MCP_METHOD)
        )

    def convert(self, spans: Iterable[Span | Oversized]) -> Converted:
        converted = Converted([], Counter(), Counter())
        for span in spans:
            try:
                if isinstance(span, Oversized):
                    if _EXECUTE_TOOL.encode() in span.data or _TOOL.encode() in span.data:
                        raise _Rejected(f"the span has more than {MAX_SPAN_BYTES:,} bytes")
                elif _is_tool_call(span):
                    converted.actions.append(self._action(span, converted.warned))
            except _Rejected as cause:
                converted.rejected[str(cause)] += 1
        converted.actions.sort(key=attrgetter("start"))
        return converted

    def _action(self, span: Span, warned: Counter[str]) -> Keyed:
        session_id = span.trace_id if self._session == (_TRACE_ID,) else _label(span, self._session)
        if not session_id:
            raise _Rejected(f"no session id; set {' or '.join(self._session)} on the span or its resource")
        action = _label(span, _ACTION) or span.name.removeprefix(_EXECUTE_TOOL + " ")
        if not action or action == _EXECUTE_TOOL == span.name:
            raise _Rejected(f"no tool name; set {' or '.join(_ACTION)}")
        if not 0 < span.start < MAX_SECONDS * 1e9:
            raise _Rejected("no start time, or one that is not in nanoseconds since 1970")
        fields: dict[str, Any] = {
            "session_id": session_id,
            "action": action,
            "id": span.span_id if span.span_id.strip("0") else None,
            "step": _label(span, self._step),
            "agent": _label(span, _AGENT),
        }
        if max(len(text) for text in fields.values() if text) > self._rules.max_name_length:
            raise _Rejected(f"an id or name is too long; max_name_length is {self._rules.max_name_length:,}")
        fields["ts"] = span.start / 10**9
        fields["args"] = _args(span, warned)
        value = self._shape.encode({name: value for name, value in fields.items() if value is not None})
        if len(value) > self._rules.max_record_bytes:
            raise _Rejected(f"the arguments are too large; max_record_bytes is {self._rules.max_record_bytes:,}")
        return Keyed(span.start, session_id, value)


def _is_tool_call(span: Span) -> bool:
    attributes = span.attributes
    # An MCP server reports the same call as its client does, under another span id.
    if span.kind == _SERVER and _MCP_METHOD in attributes:
        return False
    return attributes.get(_OPERATION) == _EXECUTE_TOOL or str(attributes.get(_KIND)).upper() == _TOOL


def _label(span: Span, names: tuple[str, ...]) -> str | None:
    for name in names:
        value = span.attributes.get(name)
        if type(value) is float and value.is_integer():
            value = int(value)
        if type(value) in (str, int) and value != "":
            return str(value)
    return None


def _args(span: Span, warned: Counter[str]) -> Raw | dict[str, Any] | None:
    """Anything but an object is the tracer's doing (cut short, or a repr), and comparing it would raise false flags."""
    for name in _ARGS:
        value = span.attributes.get(name)
        if isinstance(value, dict):
            return value
        if value in (None, "", _REDACTED):
            continue
        try:
            if isinstance(value, str) and isinstance(_parse(value), dict):
                return Raw(value)
        except (msgspec.DecodeError, RecursionError):
            pass
        warned[f"{name} is not a JSON object, so the action is judged by its name alone"] += 1
        break
    return None
