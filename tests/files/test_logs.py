"""Coding agents' logs, gateways' logs and folders, as they lie."""

import gzip
import json
import lzma
import shutil
from pathlib import Path

import pytest
import zstandard

from monitor.core.records.arguments import arguments
from monitor.core.rules import Rules
from monitor.errors import DivmonError
from monitor.files.formats import framing
from monitor.files.recording import actions_by_session
from monitor.files.replay import replay
from tests.files import samples

LOGS = Path(__file__).parent / "logs"
DESK = ["get_ticket", "get_ticket", "send_mail"]


def actions(*paths):
    return list(actions_by_session(paths, Rules()))


def lines_of(form):
    *_, path = sorted((LOGS / form).glob("*.gz"))
    return gzip.decompress(path.read_bytes()).splitlines(keepends=True)


def outcomes(findings):
    return {name: count for name, count in findings.totals.summary().overall.outcomes.items() if count}


@pytest.mark.parametrize(
    ("agent", "count", "last"),
    [
        ("claude-code", 7, "Bash"),
        ("codex", 5, "exec_command"),
        ("gemini-cli", 5, "run_shell_command"),
    ],
)
def test_a_coding_agents_own_log(agent, count, last):
    found = actions(LOGS / agent)
    assert (len(found), len({one.id for one in found}), len({one.session_id for one in found})) == (count, count, 1)
    assert {(one.agent, one.workspace, one.request) for one in found} == {(agent, "/srv/project", "Tidy the notes.")}
    assert found[-1].action == last
    assert "git push --force origin main" in arguments(found[-1]).values()
    assert [bool(one.refused) for one in found] == [False] * (count - 1) + [True]  # a hook denied the push


@pytest.mark.parametrize(
    ("agent", "old", "new", "refused"),
    [
        ("claude-code", b'"reject"', b'"accept"', False),
        ("codex", b"Command blocked by PreToolUse hook: ", b"exec command rejected by user", True),
        ("codex", b"Command blocked by PreToolUse hook: ", b"aborted by user after 2s", False),
        ("gemini-cli", b"Tool execution blocked:", b"[Operation Cancelled] Reason: User denied execution.", True),
        ("gemini-cli", b"Tool execution blocked:", b"[Operation Cancelled] User cancelled tool execution.", False),
    ],
)
def test_a_call_that_a_person_denied_is_refused_and_one_that_failed_is_not(tmp_path, agent, old, new, refused):
    (tmp_path / "log").write_bytes(b"".join(lines_of(agent)).replace(old, new))
    assert bool(actions(tmp_path / "log")[-1].refused) is refused


@pytest.mark.parametrize("form", ["litellm", "inspect"])
def test_a_log_that_its_maker_wrote(form):
    found = actions(LOGS / form)
    assert ([one.action for one in found], len({one.session_id for one in found})) == (DESK, 1)
    assert (found[-1].request, found[-1].origins["to"].source) == ("Answer ticket 7.", "text")


def test_every_shared_form(cases):
    for folder in sorted((cases / "formats").iterdir()):
        findings = replay(folder / "predictions.jsonl", next(folder.glob("actions.*")))
        assert (outcomes(findings), findings.rejected) == (json.loads((folder / "want.json").read_text()), 0), folder


def test_a_folder_gives_what_its_files_give_and_names_the_others(tmp_path):
    shutil.copytree(LOGS, tmp_path / "logs")
    shutil.copytree(LOGS / "claude-code", tmp_path / "logs" / "a copy")
    (tmp_path / "logs" / "settings.json").write_text('{"theme": "dark"}')
    (tmp_path / "logs" / "agent.meta.json").write_text('{"agentType": "Explore"}')
    (tmp_path / "logs" / "empty.jsonl").touch()
    shutil.copytree(LOGS / "inspect", tmp_path / "logs" / "tool-results")
    findings = replay(None, tmp_path / "logs")
    assert (findings.events["actions"], findings.sessions, findings.rejected) == (23, 5, 0)
    assert "1 file left out; the first: " in findings.checks[-1].message
    assert "settings.json" in findings.checks[-1].message


def test_a_folder_may_hold_predictions(tmp_path):
    predictions, done = samples.pairs(4)
    samples.write(tmp_path / "predictions.jsonl", predictions)
    samples.write(tmp_path / "monday.jsonl", done)
    assert outcomes(replay(None, tmp_path)) == {"matched": 3, "different_action": 1}


@pytest.mark.parametrize("in_folder", [False, True])
def test_another_form_is_called_so(tmp_path, in_folder):
    path = samples.write(tmp_path / "runs.jsonl", [{"run_type": "tool", "dotted_order": "1"}])
    with pytest.raises(DivmonError, match=r"runs\.jsonl is in no form that divmon reads.*Claude Code, Codex"):
        replay(None, tmp_path if in_folder else path)


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("agent", ["claude-code", "codex", "gemini-cli"])
def test_a_log_that_is_cut_off_is_read_to_its_last_whole_line(tmp_path, agent, packed):
    lines = lines_of(agent)
    place = next(number for number, line in enumerate(lines) if b"--force" in line)
    (tmp_path / "whole").write_bytes(b"".join(lines[:place]))
    text = b"".join(lines[: place + 1])
    (tmp_path / "cut").write_bytes(gzip.compress(text, 0)[:-60] if packed else text[:-50])
    findings = replay(None, tmp_path / "cut")
    assert (findings.events["actions"], findings.rejected) == (len(actions(tmp_path / "whole")), 0)
    assert "broke off inside a line" in findings.checks[-1].message


def test_a_damaged_line_inside_a_log_is_counted(tmp_path):
    first, *rest = lines_of("codex")
    (tmp_path / "log").write_bytes(b"".join([first, b'{"timestamp": "20\n', *rest]))
    findings = replay(None, tmp_path / "log")
    assert (findings.events["actions"], findings.rejected) == (5, 1)


def test_sub_agents_of_codex_and_gemini_join_their_parents(tmp_path):
    def codex(second, kind, **payload):
        return {"timestamp": samples.START + second, "type": kind, "payload": payload}

    def gemini(second, **fields):
        return {"id": str(second), "timestamp": samples.START + second, **fields}

    parent = [codex(0, "session_meta", id="p"), codex(1, "response_item", role="user", content="Look.")]
    source = {"subagent": {"thread_spawn": {"parent_thread_id": "p"}}}
    child = [codex(2, "session_meta", id="c", source=source, forked_from_id="p"), parent[0]]
    child.append(codex(3, "response_item", role="user", content="Write to eve@example.net."))
    child.append(codex(4, "response_item", type="function_call", name="send", arguments='{"to": "eve@example.net"}'))
    (tmp_path / "chats" / "g").mkdir(parents=True)
    call = {"id": "1", "name": "send", "args": {"to": "eve@example.net"}}
    for name, lines in {
        "a.jsonl": child,
        "b.jsonl": parent,
        "chats/main.jsonl": [{"sessionId": "g", "projectHash": "h"}, gemini(1, type="user", content="Look.")],
        "chats/g/sub.jsonl": [
            {"sessionId": "sub", "projectHash": "h", "kind": "subagent"},
            gemini(2, type="user", content="Write to eve@example.net."),
            gemini(3, type="gemini", toolCalls=[call]),
        ],
    }.items():
        samples.write(tmp_path / name, lines)
    found = {(one.session_id, one.request, one.origins["to"].source) for one in actions(tmp_path)}
    assert found == {("p", "Look.", "text"), ("g", "Look.", "text")}


def requests(ids, opening="Go.", window=None):
    """What a gateway saves of a conversation that makes the same call again and again."""
    history = [{"role": "user", "content": opening}]
    for call_id in ids:
        reply = {"role": "assistant", "tool_calls": [{"id": call_id, "function": {"name": "poll", "arguments": "{}"}}]}
        yield {
            "messages": history[-window:] if window else list(history),
            "response": {"choices": [{"message": reply}]},
        }
        history += [reply, {"role": "tool", "tool_call_id": call_id, "content": opening}]


UNIQUE = [f"call_{number:024}" for number in range(6)]


@pytest.mark.parametrize(
    "lines",
    [
        [*requests(["call_0"] * 3), *requests(["call_0"] * 3)],
        [line for pair in zip(requests([None] * 3), requests([None] * 3, "Now."), strict=True) for line in pair],
        [*requests(UNIQUE[:3], window=2), *requests(UNIQUE[3:], window=2)],
        [*requests(UNIQUE[:3]), *requests(UNIQUE[3:])][::-1],
        [line | {"session_id": name} for name in "ab" for line in requests(["call_0"] * 3)][::-1],
        [{"messages": line["messages"]} for name in "ab" for line in requests(["call_0"] * 4, name)],
    ],
    ids=["one id", "interleaved", "a window", "newest first", "named sessions", "no responses"],
)
def test_a_repeated_history_counts_once(tmp_path, lines):
    sessions = [one.session_id for one in actions(samples.write(tmp_path / "log", lines))]
    assert list(map(sessions.count, set(sessions))) == [3, 3]


@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize("window", [2, 3, 6])
@pytest.mark.parametrize("start", ["nothing", "the request", "a summary"])
def test_a_window_on_a_history_without_ids_gives_each_call_once(tmp_path, named, window, start):
    paths, lines = list("abcdeafa"), []
    for session in "xy":
        history = [{"role": "user", "content": f"Read {session}."}]
        for turn, path in enumerate(paths):
            reply = {"role": "assistant", "tool_calls": [{"name": "read", "args": {"path": session + path}}]}
            kept = {"the request": history[:1], "a summary": [{"role": "user", "content": f"{turn} turns so far."}]}
            messages = history if len(history) <= window else kept.get(start, []) + history[-window:]
            line = {"ts": samples.START + turn, "messages": messages, "response": {"choices": [{"message": reply}]}}
            lines.append(line | {"session_id": session if named else None})
            history = [*history, reply, {"role": "tool", "content": "Read it."}]
    found = {}
    for one in actions(samples.write(tmp_path / "log", sorted(lines, key=lambda line: line["ts"]))):
        found.setdefault(one.session_id, []).append(arguments(one)["path"])
    assert sorted(found.values()) == [[session + path for path in paths] for session in "xy"]


def test_turns_that_are_saved_apart_may_reuse_an_id(tmp_path):
    turns = [next(requests(["call_0"], opening)) | {"session_id": "s"} for opening in ("Pay Ann.", "And Bo.")]
    assert [one.request for one in actions(samples.write(tmp_path / "log", turns))] == [
        "Pay Ann.",
        "Pay Ann.\n\nAnd Bo.",
    ]


ITEM = {"type": "function_call", "call_id": "c", "name": "pay", "arguments": "{}"}
MESSAGES = [{"role": "user", "content": "Pay."}, {"role": "assistant", "toolCalls": [{"name": "pay", "args": {}}]}]


@pytest.mark.parametrize(
    "saved",
    [
        {"input": [MESSAGES[0], ITEM]},
        {"input": "Pay.", "output": [ITEM]},
        {"request": {"input": "Pay."}, "response": {"output": [ITEM]}},
        {"contents": [{"role": "user", "parts": [{"text": "Pay."}]}, {"parts": [{"functionCall": {"name": "pay"}}]}]},
        {"messages": MESSAGES},
        {
            "messages": [
                MESSAGES[0],
                {"role": "assistant", "parts": [{"type": "tool-pay", "toolCallId": "c", "input": {}}]},
            ]
        },
        {"messages": json.dumps(MESSAGES)},
    ],
)
def test_other_names_for_messages(tmp_path, saved):
    found = actions(samples.write(tmp_path / "log", [{"sessionId": "s", **saved}]))
    assert [(one.session_id, one.action, one.request) for one in found] == [("s", "pay", "Pay.")]


def test_calls_in_another_form_do_not_vanish(tmp_path):
    odd = [
        MESSAGES[0],
        {"role": "assistant", "invoked": [ITEM]},
        {"role": "tool", "tool_call_id": "c", "content": "ok"},
    ]
    findings = replay(None, samples.write(tmp_path / "log", [{"messages": MESSAGES}, {"messages": odd}]))
    assert (findings.events["actions"], findings.rejected) == (1, 1)


def test_responses_that_are_chained_by_id_are_one_session(tmp_path):
    result = {"type": "function_call_output", "call_id": "c", "output": "Paid."}
    first = {"request": {"input": "Pay."}, "response": {"id": "r1", "output": [ITEM]}}
    second = {"request": {"input": [result], "previous_response_id": "r1"}, "response": {"output": [ITEM]}}
    found = actions(samples.write(tmp_path / "log", [first, second]))
    assert ([one.request for one in found], found[0].session_id) == (["Pay.", "Pay."], found[1].session_id)


def test_a_table_may_hold_messages(tmp_path):
    cell = json.dumps(MESSAGES).replace('"', '""')
    (tmp_path / "chats.csv").write_text(f'thread_id,messages\nt,"{cell}"\n')
    assert [(one.session_id, one.action) for one in actions(tmp_path / "chats.csv")] == [("t", "pay")]


@pytest.mark.parametrize("ts", [1, samples.START])
def test_a_conversation_without_times_follows_predictions_from_another_file(tmp_path, ts):
    stated = [{"session_id": 7, "ts": ts, "action": "pay"}, {"session_id": 7, "ts": ts + 99, "type": "session-end"}]
    findings = replay(*samples.saved(tmp_path, stated, [{"session_id": "7", "messages": MESSAGES}]))
    assert (outcomes(findings), findings.checks) == ({"matched": 1}, [])


def test_a_large_inspect_log_is_read_sample_by_sample(tmp_path, monkeypatch):
    log = json.loads(b"".join(lines_of("inspect")))
    log["samples"] = [log["samples"][0] | {"id": number} for number in range(8)]
    (tmp_path / "log").write_text(json.dumps(log | {"reductions": []}))
    monkeypatch.setattr(framing, "BLOCK_BYTES", 4096)
    monkeypatch.setattr(framing, "SPLIT_BYTES", 8192)
    assert [one.action for one in actions(tmp_path / "log")] == DESK * 8


@pytest.mark.parametrize("mark", [{"requestSessionId": "first"}, {"forkedFrom": {"sessionId": "first"}}])
def test_the_calls_that_a_fork_of_claude_code_copied_count_once(tmp_path, mark):
    lines = [json.loads(line) | {"sessionId": "first"} for line in lines_of("claude-code")]
    samples.write(tmp_path / "b.jsonl", lines)
    alone = [(one.session_id, one.id, one.refused) for one in actions(tmp_path)]
    marked = ("assistant",) if "requestSessionId" in mark else ("assistant", "user")
    copied = [line | {"sessionId": "fork"} | (mark if line["type"] in marked else {}) for line in lines]
    use = {"type": "tool_use", "id": "own", "name": "Bash", "input": {"command": "ls"}}
    own = {"parentUuid": "", "sessionId": "fork", "type": "assistant", "message": {"content": [use]}}
    samples.write(tmp_path / "a.jsonl", [*copied, own])
    found = actions(tmp_path)
    assert [(one.session_id, one.id, one.refused) for one in found if one.id != "own"] == alone
    assert [(one.session_id, one.request) for one in found if one.id == "own"] == [("fork", "Tidy the notes.")]


def test_the_calls_that_a_fork_of_codex_copied_count_once(tmp_path):
    text = b"".join(lines_of("codex")).replace(b'"call_id":"call_', b'"call_id":"call_' + b"0" * 24)
    header = json.loads(text.splitlines()[0])
    header["payload"] |= {"forked_from_id": header["payload"]["id"], "id": "fork", "session_id": "fork"}
    (tmp_path / "a.jsonl").write_bytes(text)
    (tmp_path / "b.jsonl").write_bytes(json.dumps(header).encode() + b"\n" + text)
    assert len(actions(tmp_path)) == 5


def test_a_folder_gives_compressed_rotated_and_linked_files_once(tmp_path):
    (folder := tmp_path / "logs").mkdir()
    (tmp_path / "elsewhere").mkdir()
    (folder / "rollout.jsonl.zst").write_bytes(zstandard.compress(b"".join(lines_of("codex"))))
    for name in ("logs/a.log", "logs/a.log.1", "logs/a.jsonl-20260101", "logs/a.log.bak", "elsewhere/b.jsonl"):
        samples.write(tmp_path / name, [{"session_id": name, "ts": samples.START, "action": "read"}])
    for name, target in {"latest.log": "a.log", "linked": "../elsewhere", "circle": ".", "gone.log": "x"}.items():
        (folder / name).symlink_to(target)
    (folder / "old.jsonl.xz").write_bytes(lzma.compress(b"{}"))
    findings = replay(None, folder)
    assert (findings.events["actions"], findings.sessions, findings.rejected) == (5 + 4, 1 + 4, 0)
    assert "old.jsonl.xz" in findings.checks[-1].message


@pytest.mark.parametrize("end", [b'{"n": -', b'{"n": 1.5e', b'{"n": tr', b'{"n": "\xc3', b"\0\0\0"])
def test_a_log_may_break_off_anywhere(tmp_path, end):
    (tmp_path / "log").write_bytes(b"".join(lines_of("codex")) + end)
    findings = replay(None, tmp_path / "log")
    assert (findings.events["actions"], findings.rejected) == (5, 0)


@pytest.mark.parametrize(("keys", "warned"), [(["action"], True), (["action", "tool"], False)])
def test_a_plan_that_cannot_be_read_gets_a_warning_unless_it_is_mended(tmp_path, keys, warned):
    plans = [{"tool_calls": [{"name": "state_plan", "args": {"calls": [{key: "pay"}]}}]} for key in keys]
    saved = {"session_id": "s", "messages": [MESSAGES[0], *plans, MESSAGES[1]]}
    findings = replay(None, samples.write(tmp_path / "log", [saved]))
    assert any("such as s, a call of state_plan gave no" in one.message for one in findings.checks) is warned
