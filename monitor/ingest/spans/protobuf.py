"""Spans from a request in binary Protobuf."""

import base64
from collections.abc import Iterable, Iterator
from typing import Any

from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue

from monitor.ingest.spans.span import Malformed, Span, Wanted


def read(body: bytes, wanted: Wanted) -> Iterator[Span]:
    try:
        request = ExportTraceServiceRequest.FromString(body)
    except DecodeError:
        raise Malformed("the body is not an ExportTraceServiceRequest in binary Protobuf") from None
    for resource_spans in request.resource_spans:
        shared = _attributes(resource_spans.resource.attributes, wanted, {})
        for scope_spans in resource_spans.scope_spans:
            scope = scope_spans.scope.name
            for span in scope_spans.spans:
                yield Span(
                    span.trace_id.hex(),
                    span.span_id.hex(),
                    span.parent_span_id.hex(),
                    span.name,
                    scope,
                    span.kind,
                    span.start_time_unix_nano,
                    span.end_time_unix_nano,
                    _attributes(span.attributes[:], wanted, shared.copy()),  # a slice is quicker to walk
                    span.SerializeToString,
                )


def _attributes(pairs: Iterable[KeyValue], wanted: Wanted, found: dict[str, Any]) -> dict[str, Any]:
    names, prefixes = wanted
    for pair in pairs:
        if (key := pair.key) in names or key.startswith(prefixes):
            found[key] = pair.value.string_value or _value(pair.value)
    return found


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
