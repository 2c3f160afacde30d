import json
import random

import pytest
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from monitor.config.settings import HttpSettings
from monitor.core.records.decode import Decoder
from monitor.core.results import Received, Results
from monitor.core.rules import Rules
from monitor.errors import DivmonError
from monitor.ingest.otlp import json as otlp_json
from monitor.ingest.otlp import protobuf
from monitor.ingest.otlp.actions import Converter
from monitor.ingest.otlp.spans import MAX_SPAN_BYTES, Malformed
from tests.ingest.bodies import JSON, PROTOBUF, START, encode, span, tool_span

READERS = {JSON: otlp_json.read, PROTOBUF: protobuf.read}


def convert_body(body, content_type, rules=None, **http):
    converter = Converter(HttpSettings(**http), rules or Rules())
    return converter.convert(READERS[content_type](body, converter.wanted))


@pytest.fixture(params=READERS)
def convert(request):
    def converted(*spans, resource=(), **settings):
        return convert_body(encode(spans, request.param, resource), request.param, **settings)

    return converted


def actions(converted):
    return [json.loads(action.value) for action in converted.actions]


def test_both_conventions_give_the_same_action(convert):
    span_id = bytes.fromhex("00f067aa0ba902b7")
    genai = tool_span(args='{"path": "a.py"}', extra={"gen_ai.agent.name": "steward"}, span_id=span_id)
    attributes = {"openinference.span.kind": "TOOL", "session.id": "s1", "tool.name": "read_file"}
    attributes |= {"input.value": '{"path": "a.py"}', "tool.parameters": '{"type": "object"}', "agent.name": "steward"}
    expected = {"session_id": "s1", "action": "read_file", "id": "00f067aa0ba902b7", "agent": "steward"}
    expected |= {"ts": 1767225600.25, "args": {"path": "a.py"}}
    assert actions(convert(genai, span(attributes, span_id=span_id))) == [expected, expected]


def test_other_spans_are_ignored(convert):
    others = [
        span({"gen_ai.operation.name": "chat", "gen_ai.conversation.id": "s1"}),
        span({"openinference.span.kind": "LLM", "session.id": "s1", "tool.name": "x"}),
        span({}),
        tool_span(extra={"mcp.method.name": "tools/call"}, kind=2),
    ]
    assert convert(*others) == ([], {}, {})
    assert len(convert(tool_span(extra={"mcp.method.name": "tools/call"}, kind=3)).actions) == 1


def test_actions_are_in_order_of_start_time(convert):
    spans = [tool_span(tool=name, start=START + delay) for name, delay in [("c", 2), ("a", 0), ("b", 1)]]
    assert [action["action"] for action in actions(convert(*spans))] == ["a", "b", "c"]


def test_structured_arguments_keep_their_types(convert):
    args = {"n": 2**62, "x": 0.5, "no": False, "zero": 0, "text": "", "nil": None, "deep": [{"k": ["é"]}, []]}
    (action,) = actions(convert(tool_span(args={**args, "blob": b"\xff"})))
    assert json.dumps(action["args"]) == json.dumps({**args, "blob": "/w=="})


@pytest.mark.parametrize("text", ['{"path": "cut sho', "{'path': 'a repr'}", "plain", "[1]", '{"a":"\\ud800"}'])
def test_arguments_that_the_tracer_mangled_are_not_compared(convert, text):
    converted = convert(tool_span(args=text), tool_span(args="__REDACTED__"))
    assert ["args" in action for action in actions(converted)] == [False, False]
    assert (converted.warned.total(), converted.rejected) == (1, {})


def test_where_the_session_and_the_step_come_from(convert):
    def first(*spans, **options):
        return actions(convert(*spans, **options))[0]

    resource = {"gen_ai.conversation.id": "of the resource", "service.name": "not an agent"}
    assert first(tool_span(None), resource=resource)["session_id"] == "of the resource"
    assert first(tool_span(7), resource=resource).keys() == {"session_id", "action", "id", "ts"}
    assert first(tool_span(7), resource=resource)["session_id"] == "7"
    assert first(tool_span(), otlp_session_attribute="trace_id")["session_id"] == "cd" * 16
    assert first(tool_span(extra={"run": "r"}), otlp_session_attribute="run")["session_id"] == "r"
    assert first(tool_span(extra={"turn": 0}), otlp_step_attribute="turn")["step"] == "0"
    assert first(tool_span(tool=None, name="execute_tool search"))["action"] == "search"
    assert "id" not in first(tool_span(span_id=bytes(8)))


def test_a_bad_span_is_rejected_with_its_cause_and_the_rest_are_kept(convert):
    bad = {
        "no session id": tool_span(None),
        "no tool name": tool_span(tool=None, name="execute_tool"),
        "no start time": tool_span(start=0),
        "max_name_length": tool_span(tool="x" * 1025),
        "max_record_bytes": tool_span(args={"text": "x" * (1 << 20)}),
        "the span has more": tool_span(extra={"gen_ai.tool.call.result": "x" * MAX_SPAN_BYTES}),
    }
    converted = convert(*bad.values(), span({"image": "x" * MAX_SPAN_BYTES}), tool_span())
    assert (len(converted.actions), converted.rejected.total()) == (1, len(bad))
    assert all(word in cause for word, cause in zip(bad, converted.rejected, strict=True))


@pytest.mark.parametrize(
    "paths",
    [
        {"*": "data", "session_id": "subject", "id": "id", "ts": "time"},
        {"action": "/calls/0/function.name", "args": "calls.0.arguments", "agent": "", "step": "turn"},
    ],
)
def test_a_worker_that_maps_fields_understands_the_actions(convert, paths):
    rules = Rules(fields={"actions": paths})
    one = tool_span(args={"a": 1}, extra={"gen_ai.agent.name": "steward"})
    (keyed,) = convert(one, rules=rules).actions
    (action,) = Decoder(rules).decode("actions", [Received(keyed.value)], Results())
    read = action.session_id, action.action, action.id, action.ts, action.step, json.loads(bytes(action.args))
    assert read == ("s1", "read_file", one.span_id.hex(), 1767225600.25, None, {"a": 1})


@pytest.mark.parametrize(
    "paths", [{"ts": ""}, {"step": "id"}, {"action": "call.name", "args": "call"}, {"id": "a", "args": "a.b"}]
)
def test_a_map_with_no_room_for_a_span_is_refused(paths):
    with pytest.raises(DivmonError, match=r"\[fields.actions\]"):
        Converter(HttpSettings(), Rules(fields={"actions": paths}))


def test_json_as_other_senders_write_it():
    document = json.loads(encode([tool_span()], JSON))
    document["resourceSpans"][0] |= {"resource": None, "fromTheFuture": 1}
    document["resourceSpans"][0]["scopeSpans"][0]["spans"][0] |= {
        "startTimeUnixNano": START,
        "kind": "SPAN_KIND_CLIENT",
    }
    assert actions(convert_body(json.dumps(document).encode(), JSON))[0]["ts"] == 1767225600.25
    with pytest.raises(Malformed, match="lowerCamelCase"):
        convert_body(b'{"resource_spans": []}', JSON)
    with pytest.raises(Malformed):
        convert_body(b'{"a":' + b"[" * 100_000, JSON)


@pytest.mark.parametrize("content_type", READERS)
def test_a_damaged_request_is_refused_or_gives_actions_that_a_worker_takes(content_type):
    rng = random.Random(5)
    whole = encode([tool_span(args='{"a": [1]}'), tool_span(args={"b": [2.5]})], content_type, {"session.id": "r"})
    accepted = 0
    for _ in range(3000):
        body = bytearray(whole)
        for _ in range(rng.randint(1, 2)):
            at = rng.randrange(len(body))
            body[at : at + rng.choice([0, 1, 1, 1, 9])] = rng.randbytes(rng.choice([0, 1, 1, 1]))
        try:
            converted = convert_body(bytes(body), content_type)
        except Malformed:
            if content_type == PROTOBUF:
                with pytest.raises(DecodeError):
                    ExportTraceServiceRequest.FromString(bytes(body))
            continue
        results = Results()
        Decoder(Rules()).decode("actions", [Received(action.value) for action in converted.actions], results)
        assert results.rejections == []
        accepted += len(converted.actions)
    assert accepted > 100
