"""Spans from a request in OTLP's JSON. Protobuf's own JSON parser is no use: it would read the ids as base64."""

from collections.abc import Iterator, Set
from typing import Any

import msgspec
from msgspec import Raw, Struct

from monitor.ingest.otlp.spans import MAX_SPAN_BYTES, Malformed, Oversized, Span

_SERVER_KIND = {"SPAN_KIND_SERVER": 2}
# Each item of a list costs some fifty bytes to hold, however few it took to write.
_MAX_ITEMS = 8_000_000


class _Message(Struct, rename="camel", gc=False):
    """Protobuf's mapping lets any field be null."""


class _Value(_Message):
    string_value: str | None = None
    int_value: int | None = None
    double_value: float | None = None
    bool_value: bool | None = None
    bytes_value: str | None = None
    array_value: "_Array | None" = None
    kvlist_value: "_Pairs | None" = None


class _Array(_Message):
    values: list[_Value] | None = None


class _Pair(_Message):
    key: str | None = None
    value: _Value | None = None


class _Pairs(_Message):
    values: list[_Pair] | None = None


class _Resource(_Message):
    attributes: list[_Pair] | None = None


class _Span(_Resource):
    trace_id: str | None = None
    span_id: str | None = None
    name: str | None = None
    kind: int | str | None = None
    start_time_unix_nano: int | None = None


class _ScopeSpans(_Message):
    spans: list[Raw] | None = None


class _ResourceSpans(_Message):
    resource: _Resource | None = None
    scope_spans: list[_ScopeSpans] | None = None


class _Request(_Message):
    resource_spans: list[_ResourceSpans] | None = None
    misspelt: Raw = msgspec.field(default=Raw(), name="resource_spans")


# Not strict, because 64-bit integers come as text.
_request = msgspec.json.Decoder(_Request, strict=False).decode
_one_span = msgspec.json.Decoder(_Span, strict=False).decode


def read(body: bytes, wanted: Set[str]) -> Iterator[Span | Oversized]:
    if body.count(b",") > _MAX_ITEMS:
        raise Malformed(f"the body has more than {_MAX_ITEMS:,} commas; send smaller batches, or binary Protobuf")
    try:
        request = _request(body.removeprefix(b"\xef\xbb\xbf"))
        if request.misspelt:
            raise Malformed("OTLP's JSON has keys in lowerCamelCase: resourceSpans, not resource_spans")
        for resource_spans in request.resource_spans or ():
            shared = _attributes(resource_spans.resource or _Resource(), wanted)
            for scope_spans in resource_spans.scope_spans or ():
                for data in scope_spans.spans or ():
                    yield Oversized(bytes(data)) if len(data) > MAX_SPAN_BYTES else _span(data, shared, wanted)
    except msgspec.DecodeError as error:
        raise Malformed(f"the body is not an ExportTraceServiceRequest in JSON: {str(error)[:200]}") from None
    except UnicodeDecodeError:
        raise Malformed("the body is not UTF-8") from None
    except RecursionError:
        raise Malformed("the body is nested too deeply to be read") from None


def _span(data: Raw, shared: dict[str, Any], wanted: Set[str]) -> Span:
    span = _one_span(data)
    return Span(
        (span.trace_id or "").lower(),
        (span.span_id or "").lower(),
        span.name or "",
        span.kind if isinstance(span.kind, int) else _SERVER_KIND.get(span.kind or "", 0),
        span.start_time_unix_nano or 0,
        shared | _attributes(span, wanted),
    )


def _attributes(holder: _Resource, wanted: Set[str]) -> dict[str, Any]:
    return {pair.key or "": _value(pair.value) for pair in holder.attributes or () if pair.key in wanted}


def _value(value: _Value | None) -> Any:
    if value is None:
        return None
    if value.array_value is not None:
        return [_value(item) for item in value.array_value.values or ()]
    if value.kvlist_value is not None:
        return {pair.key or "": _value(pair.value) for pair in value.kvlist_value.values or ()}
    for scalar in (value.string_value, value.int_value, value.double_value, value.bool_value):
        if scalar is not None:
            return scalar
    return value.bytes_value
