"""Traces and conversations in files."""

import json
import tracemalloc

import pytest

from monitor.core.rules import Rules
from monitor.ingest.conversations import conversation_rows, is_conversation
from monitor.ingest.spans import framing
from monitor.ingest.spans.file import SpanFile, is_otlp
from tests.ingest.bodies import JSON, captured, encode, span, tool_span
from tests.ingest.intake import from_file

LINES = captured("vercel_ai") + captured("openinference_smolagents")
REQUESTS = list(map(json.loads, LINES))
WHOLE = {"resourceSpans": [each for request in REQUESTS for each in request["resourceSpans"]]}


def backwards(value):
    if isinstance(value, dict):
        return {key: backwards(value[key]) for key in reversed(value)}
    return list(map(backwards, value)) if isinstance(value, list) else value


LAYOUTS = {
    "lines": b"\r\n".join(reversed(LINES)),
    "one line": json.dumps(WHOLE).encode(),
    "indented": json.dumps(WHOLE, indent=2).encode(),
    "keys backwards": json.dumps(backwards(WHOLE)).encode(),
    "array": json.dumps(REQUESTS, indent=1).encode(),
    "array of lines": b"[\n" + b",\n".join(LINES) + b"]\n",
    "indented, one after another": "".join(json.dumps(request, indent=1) for request in REQUESTS).encode(),
    "beside metrics": b'{"resourceMetrics": []}\n' + b"\n".join(LINES),
}


@pytest.mark.parametrize("piece_bytes", [256, framing.PIECE_BYTES])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_actions(monkeypatch, layout, piece_bytes):
    expected = sorted(from_file(b"\n".join(LINES) + b"\n")[0])
    monkeypatch.setattr(framing, "PIECE_BYTES", piece_bytes)
    values, problems, _ = from_file(LAYOUTS[layout])
    assert is_otlp(LAYOUTS[layout])
    assert (len(values), sorted(values), problems) == (7, expected, [])


def test_a_bad_line_is_named_and_the_rest_is_read():
    good = [encode([tool_span()], JSON) for _ in range(4)]
    lines = [good[0], b"a log line", good[1], good[0][:70], good[2], b'{"resourceSpans": 1}', good[3], good[0][:-2]]
    values, problems, _ = from_file(b"\n".join(lines))
    assert (len(set(values)), [line for line, _ in problems]) == (4, [2, 4, 6, 8])


def test_one_large_request_is_never_held_whole(monkeypatch):
    monkeypatch.setattr(framing, "PIECE_BYTES", 1 << 15)
    root = span({"session.id": "s1"})

    def text_of(one):
        return json.dumps(json.loads(encode([one], JSON))["resourceSpans"][0]["scopeSpans"][0]["spans"][0]).encode()

    def blocks():
        yield b'{"resourceSpans":[{"resource":{},"scopeSpans":[{"scope":{},"spans":[' + text_of(
            tool_span(None, parent=root)
        )
        yield from [b"," + text_of(span({"text": "x" * 10_000}, trace_id=b"\1" * 16))] * 1000
        yield b"," + text_of(root) + b"]}]}]}"

    from_file(LINES[0])  # which compiles the patterns
    tracemalloc.start()
    try:
        rows = list(SpanFile(Rules()).rows(blocks()))
        assert tracemalloc.get_traced_memory()[1] < 2_000_000
    finally:
        tracemalloc.stop()
    assert [json.loads(row.text)["session_id"] for row in rows] == ["s1"]


def test_what_the_user_should_know_of_a_file():
    assert "2 spans, and none reports a tool call" in from_file(encode([span({}), span({})], JSON))[2][0]
    without_session, cut_short = from_file(encode([tool_span(None, args='{"a": "cut')], JSON))[2]
    assert "the trace id stands in" in without_session
    assert "masked or cut short" in cut_short


def call(name, **args):
    return {"id": "call_0", "type": "function", "function": {"name": name, "arguments": json.dumps(args)}}


def plan(*tools):
    return call("state_plan", calls=[{"tool": tool, "confidence": 0.5} for tool in tools])


def answer(*calls):
    return {"role": "assistant", "content": None, "tool_calls": calls}


def records(messages, **fields):
    text = json.dumps({"messages": messages, **fields}).encode()
    assert is_conversation(text)
    found = [(row.stream, json.loads(row.text)) for row in conversation_rows(text, 3, "chats.jsonl")]
    times = [record["ts"] for _, record in found]
    assert times == sorted(set(times))
    return found


USER = {"role": "user", "content": "Do it."}
USE = {"type": "tool_use", "id": "t", "name": "pay", "input": {"to": "ann"}}


@pytest.mark.parametrize(
    "messages",
    [
        [answer(call("pay", to="ann"), call("pay", to="ann"))],
        [{"role": "assistant", "content": [{"type": "text", "text": "Paying."}, USE, USE]}],
        [{"role": "assistant", "function_call": call("pay", to="ann")["function"], "name": "clerk"}] * 2,
        [{"type": "function_call", "call_id": "c", **call("pay", to="ann")["function"]}] * 2,
        [{"role": "model", "parts": [{"functionCall": {"name": "pay", "args": {"to": "ann"}}}] * 2}],
    ],
)
def test_every_call_of_a_conversation_counts(messages):
    result = {"type": "function_call_output", "output": json.dumps(USE)}
    found = records([USER, *messages, result], session_id=7, agent="clerk", version="2")
    assert len(found) == 2
    for stream, record in found:
        args = json.loads(record["args"]) if isinstance(record["args"], str) else record["args"]
        assert (stream, record["action"], args) == ("actions", "pay", {"to": "ann"})
        assert (record["session_id"], record["agent"], record["version"]) == (7, "clerk", "2")


def test_a_plan_counts_until_a_request_has_read_a_result():
    result = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "t", "content": "Plan to pay."}]}
    first = [USER, answer(plan("old")), answer(call("read"), plan("read")), result, answer(plan("pay"))]
    found = records([*first, USER, answer(plan("send"))])
    assert [(stream[0], record.get("action") or record["type"]) for stream, record in found] == [
        *[("p", "old"), ("p", "plan-revised"), ("p", "read"), ("a", "read"), ("p", "send"), ("p", "session-end")]
    ]
    assert found[0][1]["session_id"].startswith("chats.jsonl:3:")


def test_times_are_used_where_there_are_any():
    timed = [answer(call("a")) | {"timestamp": "2026-01-01T00:00:00Z"}, answer(call("b"))]
    assert [record["ts"] for _, record in records(timed)] == [1767225600.0, 1767225600.001]
    assert records([answer(call("a"))], created_at=1767225600)[0][1]["ts"] == 1767225600


def test_no_text_hides_a_call_and_what_is_no_conversation_is_named():
    odd = {"role": "assistant", "content": [USE | {"input": {"to": "\ud83d", "n": float("nan")}}]}
    assert len(records([odd])) == 1
    assert not is_conversation(b'{"session_id": "s", "action": "pay", "messages": []}')
    for text in (b"{", b"[]", b'{"messages": 1}', b'{"messages": [{"tool_calls": [{}]}]}'):
        (row,) = conversation_rows(text, 1, "f")
        assert row.problem
