"""Traces and conversations in files."""

import json
import tracemalloc

import pytest

from monitor.core.rules import Rules
from monitor.files.formats import framing
from monitor.files.progress import ProgressBar
from monitor.files.recording import BY_TIME, Recording, actions_by_session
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


@pytest.mark.parametrize("split", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_actions(monkeypatch, tmp_path, layout, split):
    def actions(content):
        (tmp_path / "spans").write_bytes(content)
        return sorted(action.source.value for action in actions_by_session([tmp_path / "spans"], Rules()))

    expected = actions(b"\n".join(LINES) + b"\n")
    if split and layout != "keys backwards":  # only the members before a list go with each of its parts
        monkeypatch.setattr(framing, "BLOCK_BYTES", 500)
        monkeypatch.setattr(framing, "SPLIT_BYTES", 1000)
    assert (len(expected), actions(LAYOUTS[layout])) == (7, expected)


def test_a_bad_line_is_named_and_the_rest_is_read():
    good = [encode([tool_span()], JSON) for _ in range(4)]
    lines = [good[0], b"a log line", good[1], good[0][:70], good[2], b'{"resourceSpans": 1}', good[3], good[0][:-2]]
    values, problems, _ = from_file(b"\n".join(lines))
    assert (len(set(values)), [line for line, _ in problems]) == (4, [2, 4, 6, 8])


def test_one_large_request_is_never_held_whole(monkeypatch, tmp_path):
    monkeypatch.setattr(framing, "BLOCK_BYTES", 1 << 14)
    monkeypatch.setattr(framing, "SPLIT_BYTES", 1 << 15)
    root = span({"session.id": "s1"})

    def text_of(one):
        return json.dumps(json.loads(encode([one], JSON))["resourceSpans"][0]["scopeSpans"][0]["spans"][0]).encode()

    def blocks():
        yield b'{"resourceSpans":[{"resource":{},"scopeSpans":[{"scope":{},"spans":[' + text_of(
            tool_span(None, parent=root)
        )
        yield from [b"," + text_of(span({"text": "x" * 10_000}, trace_id=b"\1" * 16))] * 1000
        yield b"," + text_of(root) + b"]}]}]}"

    (tmp_path / "spans").write_bytes(b"".join(blocks()))
    from_file(LINES[0])  # which loads what is loaded late
    tracemalloc.start()
    try:
        actions = list(actions_by_session([tmp_path / "spans"], Rules()))
        assert tracemalloc.get_traced_memory()[1] < 2_000_000
    finally:
        tracemalloc.stop()
    assert [action.session_id for action in actions] == ["s1"]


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


@pytest.fixture
def records(tmp_path):
    def records(messages, **fields):
        (tmp_path / "chats.jsonl").write_text("\n\n" + json.dumps({"messages": messages, **fields}))
        (batch,) = Recording(None, [tmp_path / "chats.jsonl"], Rules(), ProgressBar()).batches("", BY_TIME, 1 << 20)
        found = [(stream, json.loads(one.source.value)) for stream, some in batch.streams() for one in some]
        assert len({record["ts"] for _, record in found}) == len(found)
        return sorted(found, key=lambda one: one[1]["ts"])

    return records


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
def test_every_call_of_a_conversation_counts(records, messages):
    result = {"type": "function_call_output", "output": json.dumps(USE)}
    found = records([USER, *messages, result], session_id=7, agent="clerk", version="2")
    assert len(found) == 2
    for stream, record in found:
        args = json.loads(record["args"]) if isinstance(record["args"], str) else record["args"]
        assert (stream, record["action"], args) == ("actions", "pay", {"to": "ann"})
        assert (record["session_id"], record["agent"], record["version"]) == (7, "clerk", "2")


def test_a_plan_counts_until_a_request_has_read_a_result(records):
    result = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "t", "content": "Plan to pay."}]}
    first = [USER, answer(plan("old")), answer(call("read"), plan("read")), result, answer(plan("pay"))]
    found = records([*first, USER, answer(plan("send"))])
    assert [(stream[0], record.get("action") or record["type"]) for stream, record in found] == [
        *[("p", "old"), ("p", "plan-revised"), ("p", "read"), ("a", "read")],
        *[("p", "earlier-plans"), ("p", "send"), ("p", "session-end")],
    ]
    assert found[4][1]["calls"] == [{"action": "read", "args": None}]
    assert found[0][1]["session_id"].startswith("chats.jsonl:3:")


def test_times_are_used_where_there_are_any(records):
    timed = [answer(call("a")) | {"timestamp": "2026-01-01T00:00:00Z"}, answer(call("b"))]
    assert [record["ts"] for _, record in records(timed)] == [1767225600.0, 1767225600.001]
    assert records([answer(call("a"))], created_at=1767225600)[0][1]["ts"] == 1767225600


def test_no_text_hides_a_call(records):
    odd = {"role": "assistant", "content": [USE | {"input": {"to": "\ud83d", "n": float("nan")}}]}
    assert len(records([odd])) == 1


def test_a_plan_may_follow_a_search_for_tools_but_not_a_providers_own_tool(records):
    def reply(tool):
        used = {"type": "server_tool_use", "id": "s", "name": tool, "input": {}}
        result = {"type": "web_search_tool_result", "tool_use_id": "s", "content": "Plan to pay."}
        stated = {"type": "tool_use", "id": "p", "name": "state_plan", "input": {"calls": [{"tool": "pay"}]}}
        return {"role": "assistant", "content": [used, result, stated]}

    assert [stream for stream, _ in records([USER, reply("web_search")])] == ["actions"]
    assert [stream for stream, _ in records([USER, reply("tool_search_tool_bm25")])] == [
        "actions",
        *["predictions"] * 2,
    ]
