"""Spans from a request in binary Protobuf."""

import base64
from collections.abc import Iterable, Iterator, Set
from typing import Any

from google.protobuf.message import DecodeError
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.resource.v1.resource_pb2 import Resource
from opentelemetry.proto.trace.v1 import trace_pb2

from monitor.ingest.otlp.spans import MAX_SPAN_BYTES, Malformed, Oversized, Span

# Field numbers and wire types.
_RESOURCE_SPANS, _RESOURCE, _SCOPE_SPANS, _SPANS = 1, 1, 2, 2
_VARINT, _FIXED64, _DELIMITED, _FIXED32 = 0, 1, 2, 5


def read(body: bytes, wanted: Set[str]) -> Iterator[Span | Oversized]:
    try:
        for resource_spans in _members(memoryview(body), _RESOURCE_SPANS):
            shared: dict[str, Any] = {}
            for resource in _members(resource_spans, _RESOURCE):
                if len(resource) > MAX_SPAN_BYTES:
                    raise Malformed(f"a resource has more than {MAX_SPAN_BYTES:,} bytes")
                shared |= _attributes(Resource.FromString(bytes(resource)).attributes, wanted)
            for scope_spans in _members(resource_spans, _SCOPE_SPANS):
                for data in map(bytes, _members(scope_spans, _SPANS)):
                    yield Oversized(data) if len(data) > MAX_SPAN_BYTES else _span(data, shared, wanted)
    except (DecodeError, IndexError):
        raise Malformed("the body is not an ExportTraceServiceRequest in binary Protobuf") from None


def _span(data: bytes, shared: dict[str, Any], wanted: Set[str]) -> Span:
    span = trace_pb2.Span.FromString(data)
    attributes = shared | _attributes(span.attributes, wanted)
    return Span(span.trace_id.hex(), span.span_id.hex(), span.name, span.kind, span.start_time_unix_nano, attributes)


def _attributes(pairs: Iterable[KeyValue], wanted: Set[str]) -> dict[str, Any]:
    return {key: _value(pair.value) for pair in pairs if (key := pair.key) in wanted}


def _value(value: AnyValue) -> Any:
    match kind := value.WhichOneof("value"):
        case "string_value" | "int_value" | "double_value" | "bool_value":
            return getattr(value, kind)
        case "array_value":
            return [_value(item) for item in value.array_value.values]
        case "kvlist_value":
            return {pair.key: _value(pair.value) for pair in value.kvlist_value.values}
        case "bytes_value":
            return base64.b64encode(value.bytes_value).decode()
    return None


def _members(message: memoryview, number: int) -> Iterator[memoryview]:
    """The embedded messages with this field number, still encoded."""
    at = 0
    while at < len(message):
        tag, at = _varint(message, at)
        wire_type = tag & 7
        if wire_type == _DELIMITED:
            size, start = _varint(message, at)
            at = start + size
        elif wire_type == _VARINT:
            at = _varint(message, at)[1]
        elif wire_type in (_FIXED64, _FIXED32):
            at += 8 if wire_type == _FIXED64 else 4
        else:
            raise DecodeError
        if at > len(message) or tag >> 3 == 0:
            raise DecodeError
        if tag == number << 3 | _DELIMITED:
            yield message[start:at]


def _varint(message: memoryview, at: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        byte = message[at]
        at += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, at
    raise DecodeError
