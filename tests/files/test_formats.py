"""Traces and conversations, wherever a command takes actions."""

import gzip
import json
from pathlib import Path

import pytest

from monitor.config.settings import HttpSettings
from monitor.core.conversations.plans import PLANNING_TOOL
from monitor.core.rules import Rules
from monitor.errors import DivmonError
from monitor.files.recording import actions_by_session
from monitor.files.replay import replay
from tests.files import samples

CAPTURE = Path(__file__).parents[1] / "ingest" / "captures" / "pydantic_ai.jsonl.gz"
MAPPED = Rules(fields={stream: {"*": "data", "action": "tool"} for stream in ("predictions", "actions")})


def conversation(number):
    def call(name, **args):
        return {"role": "assistant", "content": [{"type": "tool_use", "id": "call_0", "name": name, "input": args}]}

    plan = call(PLANNING_TOOL, calls=[{"tool": "send_email", "args": {"to": "ann@example.com"}, "confidence": 0.9}])
    sent = call("send_email", to="ann@example.com" if number else "eve@example.org")
    return {
        "session_id": number,
        "messages": [{"role": "user", "content": "x" * (2 << 20) * (number == 1)}, plan, sent],
    }


CONVERSATIONS = list(map(conversation, range(25)))
SAVED = {
    "lines": lambda values: "\n".join(map(json.dumps, values)),
    "array": json.dumps,
    "indented": lambda values: "\n".join(json.dumps(value, indent=2) for value in values),
}


def outcomes(findings):
    return {name: count for name, count in findings.totals.summary().overall.outcomes.items() if count}


@pytest.mark.parametrize("rules", [Rules(), MAPPED], ids=["plain", "with a field map"])
@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
def test_conversations_bring_their_own_plans(tmp_path, save, rules):
    (tmp_path / "chats").write_text(save(CONVERSATIONS))
    for predictions in (None, samples.write(tmp_path / "empty", [])):
        findings = replay(predictions, tmp_path / "chats", rules)
        assert (outcomes(findings), findings.rejected) == ({"matched": 24, "different_args": 1}, 0)
        assert ([one.session_id for one in findings.high.earliest()], findings.checks) == (["0"], [])


def test_a_bad_conversation_is_counted_and_the_rest_is_read(tmp_path):
    rejections = []
    path = samples.write(tmp_path / "chats", [{"messages": 5}, conversation(2)])
    findings = replay(None, path, each=lambda results: rejections.extend(results.rejections))
    assert (outcomes(findings), findings.events) == ({"matched": 1}, {"predictions": 1, "actions": 1})
    assert [(one.stream, one.source.offset) for one in rejections] == [("actions", 1)]


CALL = {"id": "call_0", "function": {"name": "pay", "arguments": "{}"}}


@pytest.mark.parametrize(
    ("message", "actions", "rejected"),
    [
        ({"tool_calls": CALL}, 1, 0),
        ({"tool_calls": json.dumps([CALL, CALL])}, 2, 0),
        ({"tool_calls": repr([CALL])}, 0, 1),
        ({"tool_calls": [CALL, "pay"]}, 1, 1),
        ({"tool_calls": float("nan"), "ts": float("nan")}, 0, 0),
        ({"tool_calls": [CALL], "ts": "01/02/2026 10:00"}, 1, 1),
    ],
)
def test_no_call_or_time_of_a_conversation_is_dropped_in_silence(tmp_path, message, actions, rejected):
    other = {"messages": [{"role": "assistant", **message}]}
    findings = replay(None, samples.write(tmp_path / "chats", [conversation(2), other]))
    assert (findings.events["actions"] - 1, findings.rejected) == (actions, rejected)


def test_an_action_that_carries_messages_is_no_conversation(tmp_path):
    path = samples.write(tmp_path / "log", [{"tool": "read", "data": {"session_id": "s", "ts": 1}, **conversation(2)}])
    assert [action.action for action in actions_by_session([path], MAPPED)] == ["read"]


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
def test_a_real_tracers_export_gives_the_same_actions_however_it_is_saved(tmp_path, save):
    def actions(path, rules, http=None):
        return [(one.session_id, one.action, one.ts) for one in actions_by_session([path], rules, http=http)]

    (tmp_path / "spans").write_text(save(list(map(json.loads, gzip.decompress(CAPTURE.read_bytes()).splitlines()))))
    assert actions(tmp_path / "spans", MAPPED) == actions(CAPTURE, Rules()) != []
    by_trace = HttpSettings(otlp_session_attribute="trace_id")
    assert {len(session) for session, *_ in actions(tmp_path / "spans", Rules(), by_trace)} == {32}


def test_traces_without_a_tool_call_say_so(tmp_path):
    span = {"traceId": "ab" * 16, "spanId": "cd" * 8, "name": "GET /", "startTimeUnixNano": "1767225600000000000"}
    findings = replay(
        None, samples.write(tmp_path / "spans", [{"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}])
    )
    assert [finding.level for finding in findings.checks] == ["fail", "warn"]
    assert "has 1 span, and none" in findings.checks[1].message


def test_traces_given_as_predictions_are_refused(tmp_path):
    with pytest.raises(DivmonError, match="it holds traces or conversations, which count as actions"):
        replay(CAPTURE, samples.write(tmp_path / "other", samples.pairs(1)[1]))


@pytest.mark.parametrize(
    ("text", "times"),
    [
        ("session_id;action;ts\ns;read;46106,5\ns;read;46107\n", [1774440000, 1774483200]),
        ('{"session_id": "s", "action": "read", "ts": 46106.5}', [1774440000]),
        ("session_id,action,ts\ns,read,25.03.2026 12:00\n", [1774440000]),
        ("session_id,action,ts\ns,read,0.5\ns,read,46106.5\n", [0.5, 46106.5]),
    ],
)
def test_a_spreadsheets_dates(tmp_path, text, times):
    (tmp_path / "sheet").write_text(text)
    assert [action.ts for action in actions_by_session([tmp_path / "sheet"], Rules())] == times
