"""OTLP requests, built by the protocol's own classes."""

import base64
import gzip
import itertools
import json
from pathlib import Path

from google.protobuf.json_format import MessageToDict, ParseDict
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.trace.v1.trace_pb2 import Span

START = 1_767_225_600_250_000_000
JSON, PROTOBUF = "application/json", "application/x-protobuf"
CAPTURES = Path(__file__).with_name("captures")

_IDS = {"traceId", "spanId", "parentSpanId"}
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


def span(attributes, name="a span", start=START, parent=None, **fields):
    usual = {"trace_id": b"\xcd" * 16, "span_id": next(_ids).to_bytes(8), "end_time_unix_nano": start + 1000}
    fields = usual | ({"parent_span_id": parent.span_id} if parent else {}) | fields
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


def chat_span(calls, extra=(), **fields):
    parts = [{"type": "tool_call", "name": name, "arguments": args} for name, args in calls]
    messages = json.dumps([{"role": "assistant", "parts": parts}])
    return span({"gen_ai.operation.name": "chat", "gen_ai.output.messages": messages, **dict(extra)}, **fields)


def captured(name):
    """A capture's requests, in JSON."""
    return gzip.decompress((CAPTURES / f"{name}.jsonl.gz").read_bytes()).splitlines()


def as_protobuf(request):
    document = json.loads(request)
    for each in _spans(document):
        for key in each.keys() & _IDS:
            each[key] = base64.b64encode(bytes.fromhex(each[key])).decode()
    return ParseDict(document, ExportTraceServiceRequest(), ignore_unknown_fields=True).SerializeToString()


def one_by_one(text):
    """A request for each span of an export, with the time at which the span ended, in that order."""
    requests = []
    for line in text.splitlines():
        for resource in json.loads(line)["resourceSpans"]:
            for scope in resource["scopeSpans"]:
                for each in scope["spans"]:
                    request = {"resourceSpans": [resource | {"scopeSpans": [scope | {"spans": [each]}]}]}
                    requests.append((int(each["endTimeUnixNano"]), json.dumps(request).encode()))
    return sorted(requests)


def _spans(document):
    for resource in document["resourceSpans"]:
        for scope in resource["scopeSpans"]:
            yield from scope.get("spans", ())


def encode(spans, content_type=PROTOBUF, resource=(), scope="test"):
    scope_spans = {"scope": {"name": scope}, "spans": spans}
    resource_spans = {"resource": {"attributes": pairs(dict(resource))}, "scope_spans": [scope_spans]}
    request = ExportTraceServiceRequest(resource_spans=[resource_spans])
    if content_type == PROTOBUF:
        return request.SerializeToString()
    document = MessageToDict(request, use_integers_for_enums=True)
    for each in _spans(document):
        for key in each.keys() & _IDS:
            each[key] = base64.b64decode(each[key]).hex().upper()
    return json.dumps(document).encode()
