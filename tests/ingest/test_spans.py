import json
import random

import pytest
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from monitor.core.decode import Decoder
from monitor.core.records.arguments import arguments
from monitor.core.results import Received, Results
from monitor.core.rules import Rules
from monitor.ingest.spans import protobuf
from monitor.ingest.spans.span import Malformed
from tests.ingest.bodies import JSON, START, chat_span, encode, span, tool_span
from tests.ingest.intake import READERS, Intake


@pytest.fixture(params=READERS)
def convert(request):
    def converted(*spans, resource=(), scope="test", **settings):
        intake = Intake(request.param, **settings)
        intake.send(*spans, resource=resource, scope=scope)
        return intake

    return converted


def actions(intake):
    return intake.finish()


def test_both_conventions_give_the_same_action(convert):
    span_id = bytes.fromhex("00f067aa0ba902b7")
    genai = tool_span(args='{"path": "a.py"}', extra={"gen_ai.agent.name": "steward"}, span_id=span_id)
    attributes = {"openinference.span.kind": "TOOL", "session.id": "s1", "tool.name": "read_file"}
    attributes |= {"input.value": '{"path": "a.py"}', "tool.parameters": '{"type": "object"}', "agent.name": "steward"}
    expected = {"session_id": "s1", "action": "read_file", "id": "00f067aa0ba902b7", "agent": "steward"}
    expected |= {"ts": 1767225600.25, "args": {"path": "a.py"}, "trace_id": "cd" * 16}
    assert actions(convert(genai)) == actions(convert(span(attributes, span_id=span_id))) == [expected]


def test_other_spans_are_ignored(convert):
    others = [
        span({"gen_ai.operation.name": "chat", "gen_ai.conversation.id": "s1"}),
        span({"openinference.span.kind": "LLM", "session.id": "s1", "tool.name": "x"}),
        span({}),
        tool_span(tool="(merged tools)"),
        tool_span(tool="state_plan"),
        span({"mcp.method.name": "tools/list"}),
    ]
    intake = convert(*others)
    assert (actions(intake), intake.converted.bad, intake.converted.with_calls) == ([], [], 0)


def test_actions_are_in_order_of_start_time(convert):
    spans = [tool_span(tool=name, start=START + delay) for name, delay in [("c", 2), ("a", 0), ("b", 1)]]
    assert [action["action"] for action in actions(convert(*spans))] == ["a", "b", "c"]


def test_structured_arguments_keep_their_types(convert):
    args = {"n": 2**62, "x": 0.5, "no": False, "zero": 0, "text": "", "nil": None, "deep": [{"k": ["é"]}, []]}
    (action,) = actions(convert(tool_span(args={**args, "blob": b"\xff"})))
    assert json.dumps(action["args"]) == json.dumps({**args, "blob": "/w=="})


@pytest.mark.parametrize(
    ("scope", "text", "expected"),
    [
        ("test", '{"path": "cut sho', "__REDACTED__"),
        ("test", "__REDACTED__", "__REDACTED__"),
        ("test", "a bare value", "__REDACTED__"),
        ("test", "{'path': 'a repr'}", {"path": "a repr"}),
        ("test", '"{\\"a\\": 1}"', {"a": 1}),
        ("test", '{"a": "\\ud800", "b": NaN}', {"a": "\\ud800", "b": "NaN"}),
        ("test", '{"args": ["-l"], "kwargs": {}}', {"args": ["-l"], "kwargs": {}}),
        ("traceloop.tracer", '{"args": [], "kwargs": {"args": ["-l"]}}', {"args": ["-l"]}),
        ("traceloop.tracer", '{"args": ["x"], "kwargs": {"a": 1}}', "__REDACTED__"),
        ("opentelemetry.instrumentation.langchain", '{"input_str": "{\'a\': 1}", "inputs": null}', {"a": 1}),
        (
            "openinference.instrumentation.langchain",
            '{"inputs": {"a": 1}, "tags": []}',
            {"inputs": {"a": 1}, "tags": []},
        ),
    ],
)
def test_arguments_are_taken_whole_or_not_at_all(convert, scope, text, expected):
    assert actions(convert(tool_span(args=text), scope=scope))[0]["args"] == expected


def test_a_schema_names_values(convert):
    def named(text, *names):
        schema = {"tool.parameters": json.dumps({"type": "object", "properties": {name: {} for name in names}})}
        return actions(convert(tool_span(args=text, extra=schema), scope="smolagents"))[0]["args"]

    assert named('{"args": [1], "kwargs": {"c": 3}}', "a", "b", "c") == {"a": 1, "c": 3}
    assert named("bare", "a") == {"a": "bare"}
    assert named("bare", "a", "b") == "__REDACTED__"


def test_half_a_surrogate_pair_in_json_hides_no_span():
    body = encode([tool_span(args='{"a": "HALF"}', name="HALF")], JSON).replace(b"HALF", b"\\ud83d")
    (action,) = Intake(JSON).post(body)
    assert action["action"] == "read_file"


def test_a_span_can_declare_its_effect(convert):
    spans = [tool_span(extra={"divmon.effect": effect}, start=START + n) for n, effect in enumerate(["reads", "?"])]
    assert [action.get("effect") for action in actions(convert(*spans))] == ["reads", None]


def test_where_the_session_and_the_step_come_from(convert):
    def first(*spans, **options):
        return actions(convert(*spans, **options))[0]

    resource = {"gen_ai.conversation.id": "of the resource", "service.name": "not an agent"}
    assert first(tool_span(None), resource=resource)["session_id"] == "of the resource"
    assert first(tool_span(7), resource=resource).keys() == {"session_id", "action", "id", "ts", "trace_id"}
    assert first(tool_span(7), resource=resource)["session_id"] == "7"
    assert first(tool_span(), otlp_session_attribute="trace_id")["session_id"] == "cd" * 16
    assert first(tool_span(extra={"run": "r"}), otlp_session_attribute="run")["session_id"] == "r"
    assert first(tool_span(extra={"turn": 0}), otlp_step_attribute="turn")["step"] == "0"
    assert first(tool_span(tool=None, name="execute_tool search"))["action"] == "search"
    assert "id" not in first(tool_span(span_id=bytes(8)))


def test_a_bad_span_is_rejected_with_its_cause_and_the_rest_are_kept(convert):
    bad = {
        "neither a session id": tool_span(None, trace_id=b""),
        "no tool name": tool_span(tool=None, name="execute_tool"),
        "no start time": tool_span(start=0),
        "max_name_length": tool_span(tool="x" * 1025),
        "max_record_bytes": tool_span(tool="pay", args={"text": "x" * (1 << 20)}),
    }
    intake = convert(*bad.values(), span({"session.id": "x" * (1 << 20)}), tool_span())
    found = actions(intake)
    assert {each["action"]: each.get("past_limit") for each in found if "action" in each} == {
        "pay": True,
        "read_file": None,
    }
    assert [(each["session_id"], each["unjudged"]) for each in found if "action" not in each] == [
        ("s1", "rejected")
    ] * 3
    assert all(word in each.cause for word, each in zip(bad, intake.converted.bad, strict=True))
    assert [each.kept for each in intake.converted.bad] == [False] * 4 + [True]


@pytest.mark.parametrize(
    "paths",
    [
        {"*": "data", "session_id": "subject", "id": "id", "ts": "time"},
        {"action": "/calls/0/function.name", "args": "calls.0.arguments", "agent": "", "step": "turn"},
        {"ts": "", "action": "call.name", "args": "call"},
    ],
)
def test_a_worker_that_maps_fields_understands_the_actions(convert, paths):
    rules = Rules(fields={"actions": paths})
    one = tool_span(args={"a": 1}, extra={"gen_ai.agent.name": "steward"})
    (value,) = convert(one, rules=rules).values
    (action,) = Decoder(rules).decode("actions", [Received(value)], Results())
    read = action.session_id, action.action, action.id, action.ts, action.step, arguments(action)
    assert read == ("s1", "read_file", one.span_id.hex(), 1767225600.25, None, {"a": 1})


def test_json_as_other_senders_write_it():
    document = json.loads(encode([tool_span()], JSON))
    document["resourceSpans"][0] |= {"resource": None, "fromTheFuture": 1}
    document["resourceSpans"][0]["scopeSpans"][0]["spans"][0] |= {
        "startTimeUnixNano": START,
        "kind": "SPAN_KIND_CLIENT",
    }
    assert Intake(JSON).post(json.dumps(document).encode())[0]["ts"] == 1767225600.25
    with pytest.raises(Malformed, match="lowerCamelCase"):
        Intake(JSON).post(b'{"resource_spans": []}')
    with pytest.raises(Malformed):
        Intake(JSON).post(b'{"a":' + b"[" * 100_000)


@pytest.mark.parametrize("content_type", READERS)
def test_a_damaged_request_is_refused_or_gives_actions_that_a_worker_takes(content_type):
    rng = random.Random(5)
    root = chat_span([("read_file", {"c": "bare"})])
    spans = [
        tool_span(args='{"a": [1]}'),
        tool_span(args={"b": [2.5]}),
        tool_span(None, args="bare", parent=root),
        root,
    ]
    whole = encode(spans, content_type, {"session.id": "r"})
    accepted = 0
    for _ in range(1500):
        body = bytearray(whole)
        for _ in range(rng.randint(1, 2)):
            at = rng.randrange(len(body))
            body[at : at + rng.choice([0, 1, 1, 1, 9])] = rng.randbytes(rng.choice([0, 1, 1, 1]))
        intake = Intake(content_type)
        try:
            intake.post(bytes(body))
        except Malformed:
            continue
        accepted += len(intake.finish())
        results = Results()
        Decoder(Rules()).decode("actions", [Received(value, timestamp=1) for value in intake.values], results)
        assert results.rejections == []
    assert accepted > 100


def test_a_request_of_very_many_tiny_spans_is_refused(monkeypatch):
    monkeypatch.setattr(protobuf, "_MAX_SPANS", 100)
    intake, hundred = Intake(), encode([Span()] * 100)
    assert intake.post(hundred) == []
    with pytest.raises(Malformed, match="more than 100 spans"):
        intake.post(hundred + encode([Span()]))
