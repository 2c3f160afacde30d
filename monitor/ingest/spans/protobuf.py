"""Spans from a request in binary Protobuf."""

import base64
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorProto
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessages
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, InstrumentationScope, KeyValue
from opentelemetry.proto.resource.v1.resource_pb2 import Resource
from opentelemetry.proto.trace.v1 import trace_pb2

from monitor.ingest.spans.span import EVERYTHING, Malformed, Span, Wanted

_MAX_SPANS = 1_000_000


def _outline_type() -> Any:
    """Reads fields 1 and 2 of any message, and leaves them encoded.

    The parser holds the interpreter while it works, and up to 90 times its input's size, so it gets a span at a time.
    """
    file = FileDescriptorProto(name="outline.proto")
    fields = file.message_type.add(name="Outline").field
    kind = FieldDescriptorProto
    for number, name in enumerate(("first", "second"), 1):
        fields.add(name=name, number=number, type=kind.TYPE_BYTES, label=kind.LABEL_REPEATED)
    return GetMessages([file])["Outline"]


_outline = _outline_type().FromString
_one_span = trace_pb2.Span.FromString


def read(body: bytes, wanted: Wanted) -> Iterator[Span]:
    count = 0
    try:
        for resource_spans in map(_outline, _outline(body).first):
            shared = _attributes(Resource.FromString(b"".join(resource_spans.first)).attributes, wanted, {})
            for scope_spans in map(_outline, resource_spans.second):
                scope = InstrumentationScope.FromString(b"".join(scope_spans.first)).name
                if (count := count + len(scope_spans.second)) > _MAX_SPANS:
                    raise Malformed(f"the request has more than {_MAX_SPANS:,} spans; send smaller batches")
                for span in map(_one_span, scope_spans.second):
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
                        partial(_events, span),
                        span.SerializeToString,
                    )
    except DecodeError:
        raise Malformed("the body is not an ExportTraceServiceRequest in binary Protobuf") from None


def _events(span: trace_pb2.Span) -> list[tuple[str, dict[str, Any]]]:
    return [(event.name, _attributes(event.attributes, EVERYTHING, {})) for event in span.events[:]]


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
