"""Traces as tracing tools save them. Each form has a test of a parsed JSON value, and a way from that to OTLP's JSON.

A value that passes the test and is damaged further in raises `Malformed`.
"""

import base64
from collections.abc import Callable
from typing import Any

import msgspec

from monitor.core.conversations.tool_calls import opened
from monitor.core.records.values import Rejection, seconds
from monitor.ingest.spans import conventions
from monitor.ingest.spans.span import SERVER_KIND, Malformed

Json = dict[str, Any]
_IDS = ("traceId", "spanId", "parentSpanId")
_BASE64_LENGTHS = (12, 24)  # of 8 and of 16 bytes, which are 16 and 32 hexadecimal digits


def _from_resources(value: Json) -> Json:
    """Tempo's API gives ids in base64, and Grafana's download has the names of OTLP's first drafts."""
    resources = _resources(value) or []
    for resource in resources:
        resource.setdefault("scopeSpans", resource.get("instrumentationLibrarySpans"))
        for scope in resource["scopeSpans"] or ():
            scope.setdefault("scope", scope.get("instrumentationLibrary"))
            for span in scope.get("spans") or ():
                span |= {key: base64.b64decode(span[key]).hex() for key in _IDS if _is_base64(span.get(key))}
    return {"resourceSpans": resources}


def _resources(value: Json) -> list[Json] | None:
    if "scopeSpans" in value or "instrumentationLibrarySpans" in value:
        return [value]
    inner = value.get("result") or value.get("trace")
    found = inner.get("resourceSpans") or inner.get("batches") if isinstance(inner, dict) else value.get("batches")
    return found if _has(found, "scopeSpans") or _has(found, "instrumentationLibrarySpans") else None


def _is_base64(text: Any) -> bool:
    return isinstance(text, str) and len(text) in _BASE64_LENGTHS and text.endswith("=")


def _jaeger_traces(value: Json) -> list[Json] | None:
    traces = value.get("data") or [value]
    return traces if _has(traces, "traceID") and _has(traces[0].get("spans"), "operationName") else None


def _from_jaeger(value: Json) -> Json:
    resources = []
    for trace in _jaeger_traces(value) or ():
        for span in trace["spans"]:
            process = span.get("process") or (trace.get("processes") or {}).get(span.get("processID")) or {}
            tags = _tags(span.get("tags"))
            # A link is a reference too, of the other type, and comes after the parent.
            parents = [each["spanID"] for each in span.get("references") or () if each["traceID"] == span["traceID"]]
            logs = [_tags(log.get("fields")) for log in span.get("logs") or ()]
            start, duration = _nanoseconds(span.get("startTime")), span.get("duration")
            own = {
                "traceId": span["traceID"].zfill(32),
                "spanId": span["spanID"],
                "parentSpanId": parents[0] if parents else None,
                "name": span["operationName"],
                "kind": SERVER_KIND if tags.get("span.kind") == "server" else None,
                "startTimeUnixNano": start,
                "endTimeUnixNano": start + (duration * 1000 if type(duration) is int else 0),
                "events": [{"name": fields.get("event"), "attributes": _pairs(fields)} for fields in logs],
            }
            scope = tags.get("otel.scope.name") or tags.get("otel.library.name")
            resources.append(_resource(own, scope, _tags(process.get("tags")) | tags))
    return {"resourceSpans": resources}


def _tags(tags: list[Json] | None) -> Json:
    return {tag["key"]: tag.get("value") for tag in tags or ()}


def _observations(value: Json) -> list[Json] | None:
    found = value.get("observations") or value.get("data") or [value]
    return found if all(_has(found, key) for key in ("traceId", "startTime", "type")) else None


def _from_langfuse(value: Json) -> Json:
    """An observation becomes the span that Langfuse's own SDK sends for it."""
    trace = value.get("trace") or value
    resources = []
    for each in _observations(value) or ():
        metadata = found if isinstance(found := opened(each.get("metadata")), dict) else {}
        fields = {name: each.get(name) for name in ("type", "input", "output")}
        fields |= {f"metadata.{name}": item for name, item in metadata.items()}
        attributes = {conventions.LANGFUSE + name: item for name, item in fields.items()}
        attributes["session.id"] = each.get("sessionId") or trace.get("sessionId")
        attributes["service.version"] = each.get("release") or trace.get("release")
        # Of a span from another instrumentation, Langfuse keeps these.
        original, scope = (opened(metadata.get(name)) or {} for name in ("attributes", "scope"))
        own = {
            "traceId": each["traceId"],
            "spanId": each["id"],
            "parentSpanId": each.get("parentObservationId"),
            "name": each.get("name"),
            "startTimeUnixNano": _nanoseconds(each["startTime"]),
            "endTimeUnixNano": _nanoseconds(each.get("endTime")),
        }
        name = scope.get("name") if isinstance(scope, dict) else None
        resources.append(_resource(own, name or "langfuse", attributes | (original if type(original) is dict else {})))
    return {"resourceSpans": resources}


def _nanoseconds(time: Any) -> int:
    """0 if it cannot be read, for which the converter rejects that span alone."""
    try:
        return round(seconds(time) * 10**6) * 1000 if time else 0
    except Rejection:
        return 0


def _resource(span: Json, scope: str | None, attributes: Json) -> Json:
    return {"scopeSpans": [{"scope": {"name": scope}, "spans": [span | {"attributes": _pairs(attributes)}]}]}


def _pairs(attributes: Json) -> list[Json]:
    """As text, in which the converter takes any value."""
    return [
        {"key": key, "value": {"stringValue": value if type(value) is str else msgspec.json.encode(value).decode()}}
        for key, value in attributes.items()
        if value is not None
    ]


def _has(items: Any, key: str) -> bool:
    return isinstance(items, list) and bool(items) and isinstance(items[0], dict) and key in items[0]


def _form(
    name: str, find: Callable[[Json], list[Json] | None], convert: Callable[[Json], Json]
) -> tuple[str, Callable[[Json], bool], Callable[[Json], Json]]:
    def checked(value: Json) -> Json:
        try:
            return convert(value)
        except (KeyError, TypeError, AttributeError, ValueError, OverflowError) as error:
            cause = f"lacks {error}" if isinstance(error, KeyError) else "has a field of the wrong kind"
            raise Malformed(f"this looks like {name}, but a span {cause}") from None

    return name, lambda value: find(value) is not None, checked


FORMS = [
    _form("OTLP from Tempo, from Jaeger's API v3 or without its envelope", _resources, _from_resources),
    _form("a download from Jaeger", _jaeger_traces, _from_jaeger),
    _form("a download from Langfuse", _observations, _from_langfuse),
]
