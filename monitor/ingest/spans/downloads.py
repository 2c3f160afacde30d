"""Traces as tracing tools save them. Each form finds its list in a parsed JSON value, and reads spans from that."""

import base64
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import msgspec

from monitor.core.records.arguments import as_object
from monitor.core.records.values import Rejection, seconds
from monitor.ingest.spans import conventions, json
from monitor.ingest.spans.span import EVERYTHING, SERVER_KIND, Malformed, Span

Json = dict[str, Any]
_IDS = ("traceId", "spanId", "parentSpanId")
_BASE64_LENGTHS = (12, 24)  # of 8 and of 16 bytes, which are 16 and 32 hexadecimal digits


class SpanForm(NamedTuple):
    name: str
    find: Callable[[Json], list[Json] | None]
    spans: Callable[[Json], Iterator[Span]]

    def is_it(self, value: Json) -> bool:
        return self.find(value) is not None

    def read(self, value: Json) -> Iterator[Span]:
        try:
            yield from self.spans(value)
        except (KeyError, TypeError, AttributeError, ValueError, OverflowError) as error:
            cause = f"lacks {error}" if isinstance(error, KeyError) else "has a field of the wrong kind"
            raise Malformed(f"this looks like {self.name}, but a span {cause}") from None


def _resources(value: Json) -> list[Json] | None:
    if "scopeSpans" in value or "instrumentationLibrarySpans" in value:
        return [value]
    inner = value.get("result") or value.get("trace")
    found = inner.get("resourceSpans") or inner.get("batches") if isinstance(inner, dict) else value.get("batches")
    is_list = _has(found, "scopeSpans") or _has(found, "instrumentationLibrarySpans")
    return found if is_list else value.get("resourceSpans")


def _from_resources(value: Json) -> Iterator[Span]:
    """Tempo's API gives ids in base64, and Grafana's download has the names of OTLP's first drafts."""
    resources = _resources(value) or []
    for resource in resources:
        for scope in resource.setdefault("scopeSpans", resource.get("instrumentationLibrarySpans")) or ():
            scope.setdefault("scope", scope.get("instrumentationLibrary"))
            for span in scope.get("spans") or ():
                span |= {key: base64.b64decode(span[key]).hex() for key in _IDS if _is_base64(span.get(key))}
    return json.read(msgspec.json.encode({"resourceSpans": resources}), EVERYTHING)


def _is_base64(text: Any) -> bool:
    return isinstance(text, str) and len(text) in _BASE64_LENGTHS and text.endswith("=")


def _jaeger_traces(value: Json) -> list[Json] | None:
    traces = value.get("data") or [value]
    return traces if _has(traces, "traceID") and _has(traces[0].get("spans"), "operationName") else None


def _from_jaeger(value: Json) -> Iterator[Span]:
    for trace in _jaeger_traces(value) or ():
        for span in trace["spans"]:
            process = span.get("process") or (trace.get("processes") or {}).get(span.get("processID")) or {}
            tags = _tags(process.get("tags")) | _tags(span.get("tags"))
            # A link is a reference too, of the other type, and comes after the parent.
            parents = [each["spanID"] for each in span.get("references") or () if each["traceID"] == span["traceID"]]
            logs = [_tags(log.get("fields")) for log in span.get("logs") or ()]
            start, duration = _nanoseconds(span.get("startTime")), span.get("duration")
            yield Span(
                span["traceID"].zfill(32).lower(),
                span["spanID"].lower(),
                parents[0].lower() if parents else "",
                str(span["operationName"] or ""),
                str(tags.get("otel.scope.name") or tags.get("otel.library.name") or ""),
                SERVER_KIND if tags.get("span.kind") == "server" else 0,
                start,
                start + (duration * 1000 if type(duration) is int else 0),
                tags,
                [(str(fields.get("event")), fields) for fields in logs].copy,
            )


def _tags(tags: list[Json] | None) -> Json:
    return {str(tag["key"]): tag.get("value") for tag in tags or ()}


def _observations(value: Json) -> list[Json] | None:
    found = value.get("observations") or value.get("data") or [value]
    return found if all(_has(found, key) for key in ("traceId", "startTime", "type")) else None


def _from_langfuse(value: Json) -> Iterator[Span]:
    """An observation becomes the span that Langfuse's own SDK sends for it."""
    trace = value.get("trace") or value
    for each in _observations(value) or ():
        metadata = as_object(each.get("metadata")) or {}
        fields = {name: each.get(name) for name in ("type", "input", "output")}
        fields |= {f"metadata.{name}": item for name, item in metadata.items()}
        attributes = {conventions.LANGFUSE + name: item for name, item in fields.items()}
        attributes["session.id"] = each.get("sessionId") or trace.get("sessionId")
        attributes["service.version"] = each.get("release") or trace.get("release")
        # Of a span from another instrumentation, Langfuse keeps these.
        original, scope = (as_object(metadata.get(name)) or {} for name in ("attributes", "scope"))
        yield Span(
            (each["traceId"] or "").lower(),
            each["id"].lower(),
            (each.get("parentObservationId") or "").lower(),
            str(each.get("name") or ""),
            str(scope.get("name") or "langfuse"),
            0,
            _nanoseconds(each["startTime"]),
            _nanoseconds(each.get("endTime")),
            attributes | original,
        )


def _nanoseconds(time: Any) -> int:
    """0 if it cannot be read, for which the converter rejects that span alone."""
    try:
        return round(seconds(time) * 10**6) * 1000 if time else 0
    except Rejection:
        return 0


def _has(items: Any, key: str) -> bool:
    return isinstance(items, list) and bool(items) and isinstance(items[0], dict) and key in items[0]


FORMS = (
    SpanForm("OTLP JSON (also from Tempo, from Jaeger's API v3 or without its envelope)", _resources, _from_resources),
    SpanForm("a download from Jaeger", _jaeger_traces, _from_jaeger),
    SpanForm("a download from Langfuse", _observations, _from_langfuse),
)
