"""Calls that wait for the rest of their trace."""

import json
from base64 import b64decode
from math import inf
from pathlib import Path

import msgspec
import pytest

from monitor.core.results import Received
from monitor.stream import span_stage
from tests.ingest.bodies import START, chat_span, span, tool_span
from tests.ingest.intake import Intake

SECOND = 10**9
IN_SESSION = {"session.id": "s1"}
CLERK = {"agent.name": "clerk"}
FIXTURES = Path(__file__).parents[1] / "fixtures"
MCP = {"mcp.method.name": "tools/call"}


@pytest.fixture
def intake():
    return Intake()


def seen(actions, *fields):
    return [tuple(action.get(field) for field in fields) for action in actions]


def test_a_call_waits_through_a_restart_for_its_nearest_ancestors(intake):
    root = span({"session.id": "outer", "agent.name": "boss", "gen_ai.agent.version": "7"})
    step = span({"session.id": "inner"}, parent=root)
    assert intake.send(tool_span(None, parent=step), resource={"service.version": "1"}) == intake.wait(400) == []
    intake.restart()
    assert (intake.wait(100), intake.stage.waiting) == ([], 1)
    assert seen(intake.send(step, root), "session_id", "agent", "version") == [("inner", "boss", "7")]
    intake.restart()
    assert len(intake.finish()) == 1


def test_the_trace_id_stands_in_when_the_wait_or_the_trace_is_over(intake):
    root = span({})
    assert intake.send(tool_span(None, parent=root)) == intake.wait(600) == []
    assert seen(intake.wait(0.1), "session_id") == [("cd" * 16,)]
    assert intake.send(tool_span(None, parent=root), root) == []
    assert seen(intake.wait(10.1), "session_id") == [("cd" * 16,)]


def test_other_spans_speak_for_missing_ancestors_while_they_agree(intake):
    root = span(IN_SESSION)
    assert intake.send(span(IN_SESSION, parent=root), tool_span(None, parent=root)) == []
    assert seen(intake.wait(10.1), "session_id") == [("s1",)]
    assert intake.send(span({"session.id": "s2"}, parent=root), tool_span(None, parent=root)) == intake.wait(500) == []
    assert seen(intake.send(root), "session_id") == [("s1",)]


def test_a_sub_agent_does_not_name_its_caller(intake):
    root = span(IN_SESSION)
    first, second = tool_span(parent=root), tool_span(parent=root, start=START + SECOND)
    actions = intake.send(span({"agent.name": "helper"}, parent=first, start=START + 1), first, second, root)
    assert seen(actions, "agent") == [(None,), (None,)]


def test_a_call_waits_long_for_its_agent_only_where_one_is_sure_to_come(intake):
    agent = span({"agent.name": "clerk"})
    assert intake.send(tool_span(parent=agent)) == []
    assert seen(intake.wait(10.1), "agent") == [(None,)]
    assert intake.send(tool_span(parent=agent), scope="openinference.instrumentation.openai_agents") == []
    assert intake.wait(500) == []
    assert seen(intake.send(agent), "agent") == [("clerk",)]


def test_a_slow_tool_is_not_counted_from_its_chat_span_too(intake):
    root = span(IN_SESSION)
    assert intake.send(chat_span([("build", {})], IN_SESSION, parent=root)) == intake.wait(500) == []
    intake.send(tool := tool_span(tool="build", parent=root), root)
    assert seen(intake.finish(), "id") == [(tool.span_id.hex(),)]


def test_chat_spans_count_once_the_model_has_been_asked_again(intake):
    root = span(IN_SESSION)
    intake.send(chat_span([("b", {"x": 1}), ("a", {}), ("state_plan", {})], IN_SESSION, parent=root))
    assert intake.wait(100) == intake.send(chat_span([], parent=root, start=START + 100 * SECOND)) == []
    assert seen(intake.wait(10.1), "action", "args") == [("b", {"x": 1}), ("a", {})]


def test_chat_and_tool_spans_that_share_only_a_session_count_once(intake):
    intake.send(chat_span([("read_file", {})], IN_SESSION, trace_id=b"\1" * 16))
    intake.send(tool_span(trace_id=b"\2" * 16))
    intake.wait(300)
    intake.send(chat_span([("slow", {})], IN_SESSION, trace_id=b"\3" * 16))
    assert seen(intake.finish(), "action") == [("read_file",)]


def test_a_call_that_a_framework_did_not_run_is_no_action(intake):
    intake.send(chat_span([("pay", {})], IN_SESSION), scope="pydantic-ai")
    assert intake.finish() == []


@pytest.mark.parametrize("pause", [0, 60])
def test_a_tool_its_mcp_client_and_its_server_count_once(intake, pause):
    root = span(IN_SESSION | {"agent.name": "clerk"})
    tool = tool_span(tool="crm_get_user", parent=root)
    client = span(MCP, "tools/call get-user", parent=tool, kind=3)
    server = tool_span(tool="get-user", args={"id": 1}, extra=MCP, parent=client, kind=2)
    for each in (server, client, tool, root):
        intake.send(each)
        intake.wait(pause)
    # When the others come too late, the first report is the action.
    assert seen(intake.finish(), "action", "args") == [("get-user" if pause else "crm_get_user", {"id": 1})]


def test_an_mcp_call_beside_its_tool_span_counts_once_and_another_inside_it_counts(intake):
    root = span(IN_SESSION)
    tool = tool_span(tool="book", parent=root, end_time_unix_nano=START + SECOND)
    beside = span(MCP, "tools/call book", parent=root, start=START + 1, kind=3)
    inside = span(MCP, "tools/call charge", parent=tool, start=START + 2, kind=3)
    intake.send(beside, inside, tool, root)
    assert seen(intake.finish(), "action") == [("book",), ("charge",)]


@pytest.mark.parametrize(("inner_args", "count"), [('{"n": 1}', 1), (None, 1), ('{"n": 0}', 2)])
def test_a_tool_traced_twice_counts_once_but_one_that_calls_itself_twice(intake, inner_args, count):
    named = {"gen_ai.agent.name": "clerk"}
    outer = tool_span(args='{"n":1}', extra=named, parent=span({}))
    intake.send(tool_span(args=inner_args, extra=named, parent=outer))
    intake.restart()
    intake.send(outer)
    assert len(intake.finish()) == count


def test_a_bare_value_takes_its_name_from_the_call_that_has_it(intake):
    root = span(IN_SESSION)
    intake.send(chat_span([("get", {"url": "a"}), ("get", {"url": "b"}), ("nap", {"seconds": 5})], parent=root))
    calls = [("get", "b"), ("nap", "5"), ("get", "c")]
    intake.send(*(tool_span(None, *call, parent=root, start=START + n) for n, call in enumerate(calls, 1)), root)
    assert seen(intake.finish(), "args") == [({"url": "b"},), ({"seconds": 5},), ("__REDACTED__",)]


def test_a_handoff_without_its_chat_span_has_the_usual_name(intake):
    intake.send(span({"openinference.span.kind": "TOOL", **IN_SESSION}, "handoff to Refund Desk"))
    assert seen(intake.finish(), "action", "args") == [("transfer_to_refund_desk", None)]


def test_parents_in_a_circle_end(intake):
    one = tool_span(None, "a", span_id=b"a" * 8, parent_span_id=b"b" * 8)
    intake.send(one, span({}, span_id=b"b" * 8, parent=one))
    assert len(intake.finish()) == 1


def own_trace(number, session=None, size=1000):
    root = span({"session.id": f"s{number}", "agent.name": "clerk"}, trace_id=number.to_bytes(16))
    return tool_span(session, args={"text": "x" * size}, parent=root, trace_id=root.trace_id), root


@pytest.fixture
def small(monkeypatch):
    monkeypatch.setattr(span_stage, "MOST_BYTES", 8 << 20)
    return Intake()


def test_other_traces_never_push_a_waiting_call_out(small):
    call, root = own_trace(10_000, size=50_000)
    small.send(call)
    for number in range(1, 400):
        finished = own_trace(number, size=20_000)
        unfinished = tool_span(
            args={"text": "x" * 20_000}, extra=CLERK, parent=root, trace_id=(-number).to_bytes(16, signed=True)
        )
        small.send(*finished, unfinished, span({}, trace_id=(number << 64).to_bytes(16)))
        small.wait(0.01)
        assert small.entries.size < 300_000
    assert seen(small.send(root), "session_id", "args") == [("s10000", {"text": "x" * 50_000})]


def test_too_many_waiting_calls_lose_their_arguments_first_and_their_place_last(small):
    traces = [own_trace(number, size=20_000) for number in range(1, 101)]
    for call, _ in traces:
        small.send(call)
        assert small.entries.size < 500_000
    small.restart()
    small.send(*(root for _, root in traces))
    kinds = [(each["session_id"][0] == "s", "args" in each, "past_limit" in each) for each in small.finish()]
    assert len(kinds) == 100
    assert set(kinds) == {(False, False, True), (True, False, True), (True, True, False)}


def test_a_late_call_finds_its_finished_trace_which_keeps_no_long_arguments(intake):
    call, root = own_trace(1, size=100_000)
    intake.send(call, root)
    intake.wait(11)
    assert intake.entries.size < 1000
    intake.wait(500)
    assert seen(
        intake.send(call, tool_span(None, "late", parent=root, trace_id=root.trace_id)), "session_id", "action"
    ) == [("s1", "late")]


@pytest.mark.parametrize("call", [tool_span, lambda: span(IN_SESSION)])
def test_a_trace_that_never_ends_does_not_grow(intake, call):
    for _ in range(500):
        intake.send(call())
        intake.wait(9)
    assert len(list(intake.entries)) < 270  # twice the wait, under the trace and under the session


def test_waiting_calls_keep_their_deadlines_among_many_that_have_ended(intake):
    intake.send(own_trace(1000)[0])
    for number in range(1, 200):
        for each in own_trace(number):
            intake.send(each)
    assert seen(intake.wait(601), "session_id") == [((1000).to_bytes(16).hex(),)]


@pytest.mark.parametrize("parent", [None, span({})])
def test_spans_that_are_sent_again_give_nothing(intake, parent):
    calls = [tool_span(extra=CLERK, parent=parent, trace_id=(n + 1).to_bytes(16), start=START + n) for n in range(512)]
    assert len(intake.send(*calls)) == 512
    intake.wait(300)
    intake.restart()
    assert intake.send(*calls[:100]) == intake.send(*calls) == []


def test_a_span_id_need_be_unique_only_in_its_trace(intake):
    assert len(intake.send(*(tool_span(span_id=b"a" * 8, trace_id=bytes([n]) * 16) for n in (1, 2, 3)))) == 3


@pytest.mark.parametrize("trace_id", [b"", b"\1" * 16])
def test_spans_without_ids_that_began_together_are_told_apart(intake, trace_id):
    spans = [tool_span(args={"n": number}, span_id=b"", trace_id=trace_id) for number in range(3)]
    intake.send(*spans)
    intake.send(*spans)
    assert sorted(action["args"]["n"] for action in intake.finish()) == [0, 1, 2]


def test_the_stage_says_whose_calls_wait(intake):
    def waits():
        return intake.stage.waiting_sessions, intake.stage.unplaced_since

    root = span(IN_SESSION | CLERK)
    step = span({"session.id": "inner"}, parent=root)
    intake.send(tool_span("own", parent=root))
    assert waits() == ({"own"}, inf)
    intake.send(tool_span(None, parent=step))
    arrived = intake.now
    intake.restart()
    intake.wait(1)
    assert waits() == ({"own"}, arrived)
    intake.send(step)
    assert waits() == ({"own", "inner"}, inf)
    intake.send(root)
    assert waits() == (set(), inf)


def test_what_release_0_2_stored_opens_whole(intake):
    """The fixture is never made again."""
    fixture = json.loads((FIXTURES / "span-stage-v2.json").read_text())
    intake.entries.update({b64decode(key): b64decode(value) for key, value in fixture["entries"]})
    intake.now = fixture["now"]
    for _ in range(2):
        intake.restart()
        assert intake.stage.waiting == fixture["waiting"]
    for record in fixture["later records"]:
        intake.stage.add(Received(b64decode(record)), intake.now)
    intake.wait(0)
    assert sorted(intake.finish(), key=str) == sorted(fixture["actions"], key=str)


def test_a_trace_too_large_for_one_record_is_split(intake):
    root = span(IN_SESSION)
    intake.send(*(tool_span(None, args=json.dumps({"n": "x" * 300_000}), parent=root) for _ in range(5)), root)
    assert max(len(value) for _, value in intake.entries) < 400_000
    assert seen(intake.finish(), "session_id") == [("s1",)] * 5


@pytest.mark.parametrize(
    "value", [None, "{}", [2, True, []], [1, True, [["k", True, [["", "", 1, 1, 5, *[None] * 4, [], True]]]]]]
)
def test_a_stray_record_changes_nothing(intake, value):
    with pytest.raises(ValueError):
        intake.stage.add(Received(value and msgspec.msgpack.encode(value)), intake.now)
    assert list(intake.entries) == []
