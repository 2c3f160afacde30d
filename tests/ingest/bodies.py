"""OTLP requests, built by the protocol's own classes."""

import base64
import itertools
import json

from google.protobuf.json_format import MessageToDict
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.trace.v1.trace_pb2 import Span

START = 1_767_225_600_250_000_000
JSON, PROTOBUF = "application/json", "application/x-protobuf"

_ids = itertools.count(0xAB00)


def value_of(value):
    if isinstance(value, dict):
        return AnyValue(kvlist_value={"values": pairs(value)})
    if isinstance(value, list):
        return AnyValue(array_value={"values": map(value_of, value)})
    kinds = {str: "string_value", bool: "bool_value", int: "int_value", float: "double_value", bytes: "bytes_value"}
    return AnyValue() if value is None else AnyValue(**{kinds[type(value)]: value})


def pairs(attributes):
    return [KeyValue(key=key, value=value_of(value)) for key, value in attributes.items()]


def span(attributes, name="a span", start=START, **fields):
    fields = {"trace_id": b"\xcd" * 16, "span_id": next(_ids).to_bytes(8), **fields}
    return Span(name=name, start_time_unix_nano=start, attributes=pairs(attributes), **fields)


def tool_span(session_id="s1", tool="read_file", args=None, extra=(), **fields):
    attributes = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.conversation.id": session_id,
        "gen_ai.tool.name": tool,
        "gen_ai.tool.call.arguments": args,
        **dict(extra),
    }
    return span({key: value for key, value in attributes.items() if value is not None}, **fields)


def encode(spans, content_type=PROTOBUF, resource=()):
    resource_spans = {"resource": {"attributes": pairs(dict(resource))}, "scope_spans": [{"spans": spans}]}
    request = ExportTraceServiceRequest(resource_spans=[resource_spans])
    if content_type == PROTOBUF:
        return request.SerializeToString()
    document = MessageToDict(request, use_integers_for_enums=True)
    for each in document["resourceSpans"][0]["scopeSpans"][0].get("spans", ()):
        for key in each.keys() & {"traceId", "spanId"}:
            each[key] = base64.b64decode(each[key]).hex().upper()
    return json.dumps(document).encode()
