"""Spans from a request in OTLP's JSON. Protobuf's own JSON parser is no use: it would read the ids as base64."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import msgspec
from msgspec import Raw, Struct

from monitor.core.records import repair
from monitor.ingest.spans.span import EVERYTHING, SERVER_KIND, Malformed, Span, Wanted

# Each item of a list costs some fifty bytes to hold, however few it took to write.
_MAX_ITEMS = 8_000_000


class _Message(Struct, rename="camel", gc=False):
    """Protobuf's mapping lets any field be null. A value or a time may be anything, so that it spoils no other."""


class _Value(_Message):
    string_value: Any = None
    int_value: Any = None
    double_value: Any = None
    bool_value: Any = None
    bytes_value: Any = None
    array_value: "_Array | None" = None
    kvlist_value: "_Pairs | None" = None


class _Array(_Message):
    values: list[_Value] | None = None


class _Pair(_Message):
    key: str | None = None
    value: _Value | None = None


class _Pairs(_Message):
    values: list[_Pair] | None = None


class _Named(_Message):
    """A resource, a scope, a span or an event."""

    name: str | None = None
    attributes: list[_Pair] | None = None


class _Span(_Named):
    trace_id: str | None = None
    span_id: str | None = None
    parent_span_id: str | None = None
    kind: Any = None
    start_time_unix_nano: Any = None
    end_time_unix_nano: Any = None
    events: list[_Named] | None = None


class _ScopeSpans(_Message):
    scope: _Named | None = None
    spans: list[Raw] | None = None


class _ResourceSpans(_Message):
    resource: _Named | None = None
    scope_spans: list[_ScopeSpans] | None = None


class _Request(_Message):
    resource_spans: list[_ResourceSpans] | None = None
    misspelt: Raw = msgspec.field(default=Raw(), name="resource_spans")


_request = msgspec.json.Decoder(_Request).decode
_one_span = msgspec.json.Decoder(_Span, float_hook=float).decode


def read(body: bytes, wanted: Wanted) -> Iterator[Span]:
    if body.count(b",") > _MAX_ITEMS:
        raise Malformed(f"the body has more than {_MAX_ITEMS:,} commas; send smaller batches, or binary Protobuf")
    try:
        request: _Request = repair.loads(body.removeprefix(b"\xef\xbb\xbf"), _request)
        if request.misspelt:
            raise Malformed("OTLP's JSON has keys in lowerCamelCase: resourceSpans, not resource_spans")
        for resource_spans in request.resource_spans or ():
            shared = _attributes(resource_spans.resource or _Named(), wanted)
            for scope_spans in resource_spans.scope_spans or ():
                scope = (scope_spans.scope or _Named()).name or ""
                for data in scope_spans.spans or ():
                    yield _span(data, scope, shared, wanted)
    except msgspec.DecodeError as error:
        raise Malformed(f"this is not an ExportTraceServiceRequest in JSON: {str(error)[:200]}") from None
    except RecursionError:
        raise Malformed("the request is nested too deeply to be read") from None


def _span(data: Raw, scope: str, shared: dict[str, Any], wanted: Wanted) -> Span:
    span: _Span = repair.loads(data, _one_span)
    return Span(
        (span.trace_id or "").lower(),
        (span.span_id or "").lower(),
        (span.parent_span_id or "").lower(),
        span.name or "",
        scope,
        SERVER_KIND if span.kind in (SERVER_KIND, "SPAN_KIND_SERVER") else 0,
        _integer(span.start_time_unix_nano) or 0,
        _integer(span.end_time_unix_nano) or 0,
        shared | _attributes(span, wanted),
        lambda: [(event.name or "", _attributes(event, EVERYTHING)) for event in span.events or ()],
        partial(bytes, data),
    )


def _attributes(holder: _Named, wanted: Wanted) -> dict[str, Any]:
    names, prefixes = wanted
    return {
        key: (pair.value and pair.value.string_value) or _value(pair.value)
        for pair in holder.attributes or ()
        if (key := pair.key or "") in names or key.startswith(prefixes)
    }


def _value(value: _Value | None) -> Any:
    if value is None:
        return None
    if value.array_value is not None:
        return [_value(item) for item in value.array_value.values or ()]
    if value.kvlist_value is not None:
        return {pair.key or "": _value(pair.value) for pair in value.kvlist_value.values or ()}
    scalars = value.string_value, _integer(value.int_value), value.double_value, value.bool_value, value.bytes_value
    return next((scalar for scalar in scalars if scalar is not None), value.int_value)


def _integer(value: Any) -> int | None:
    """One of 64 bits comes as text, or from a careless program as a float."""
    try:
        return None if value is None else int(value)
    except (TypeError, ValueError, OverflowError):
        return None
