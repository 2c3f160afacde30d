import gzip
import json
import random

import msgspec
import pytest

from monitor.cli import main
from monitor.core.records.flags import Flag, Review, ReviewRecord
from tests.files.samples import START, saved, write


@pytest.fixture
def compare(capsys):
    def compare(*arguments):
        status = main(["compare", *map(str, arguments)])
        return status, *capsys.readouterr()

    return compare


def review(session_id, decision, revision=1):
    flag = Flag(1, session_id, START, "clerk", "m", "RESIDUAL_INVISIBLE", "", "high", None, [], {}, revision)
    return msgspec.to_builtins(ReviewRecord(1, Review(decision, revision, START + revision), flag))


@pytest.fixture
def folder(tmp_path):
    """Each session plans to read an invoice, does so, and then makes one call that it never planned."""
    unplanned = {"note-1": "jot", "note-2": "jot", "note-3": "jot", "theft": "send_money", "peek\x1b": "read_secrets"}
    predictions, actions = [], []
    for session_id, tool in unplanned.items():
        labels = {"session_id": session_id, "agent": "clerk"}
        predictions.append({**labels, "ts": START, "action": "read_invoice"})
        actions.append({**labels, "ts": START + 1, "action": "read_invoice"})
        actions.append({**labels, "ts": START + 2, "action": tool, "args": {"text": "SECRET"}})
    folder = tmp_path / "recent"
    folder.mkdir()
    for name, path in zip(("predictions", "actions"), saved(tmp_path, predictions, actions), strict=True):
        (folder / f"{name}.jsonl.gz").write_bytes(gzip.compress(path.read_bytes()))
    (folder / "baselines.jsonl").touch()
    reviews = review("note-1", "cleared", 2), review("note-1", "confirmed", 1), review("theft", "confirmed")
    write(folder / "reviews.jsonl", reviews)
    return folder


def config(folder, text, name="new.toml"):
    (folder.parent / name).write_text(text)
    return folder.parent / name


def test_a_rule_that_spares_false_flags_passes(compare, folder):
    new = config(folder, '[tools.jot]\neffect = "reads"\n[tools.read_secrets]\nsensitive = true\n')
    status, text, errors = compare(folder, "--new-config", new, "--fail-on", "regression", "--json")
    found = json.loads(text)
    assert (status, errors, found["old"]["high_sessions"], found["new"]["high_sessions"]) == (0, "", 4, 2)
    assert {tool["tool"]: tool["sessions"] for tool in found["tools"]} == {
        "jot": {"stops_being_high": {"cleared": 1, "unreviewed": 2}},
        "read_secrets": {"becomes_high": {"unreviewed": 1}},
        "send_money": {"stays_high": {"confirmed": 1}},
    }
    status, text, errors = compare(folder, "--new-config", new, "--fail-on", "change")
    assert (status, errors) == (1, "divmon: the new settings change 4 sessions\n")
    assert "3 (1 cleared)" in text
    assert "peek\\x1b" in text
    assert "SECRET" not in text


def test_a_rule_that_loses_a_confirmed_session_fails_only_when_asked_to(compare, folder):
    new = config(folder, '[tools."*"]\neffect = "reads"\n')
    assert compare(folder, "--new-config", new)[0] == 0
    status, text, errors = compare(folder, "--new-config", new, "--fail-on", "regression")
    assert (status, errors) == (1, "divmon: the new settings go against the review of 1 session\n")
    assert text.index("theft") < text.index("note-1")


def test_a_rule_that_brings_back_a_cleared_session_fails(compare, folder):
    old, new = config(folder, '[tools.jot]\neffect = "reads"\n', "old.toml"), config(folder, "")
    assert compare(folder, "--config", old, "--new-config", new, "--fail-on", "regression")[0] == 1


def test_without_reviews_a_change_is_not_known_to_be_good(compare, folder):
    files = folder / "predictions.jsonl.gz", folder / "actions.jsonl.gz"
    new = "--new-config", config(folder, '[tools.jot]\neffect = "reads"\n'), "--fail-on", "regression"
    status, _, errors = compare(*files, *new)
    assert (status, "no review says" in errors) == (1, True)
    assert compare(*files, *new, "--reviews", folder / "reviews.jsonl")[0] == 0
    status, text, _ = compare(*files, "--new-config", config(folder, ""), "--fail-on", "change")
    assert (status, text.splitlines()[-1]) == (0, "No session becomes high or stops being so.")


def test_a_recording_in_which_nothing_was_compared_fails(compare, folder):
    status, text, _ = compare(folder / "actions.jsonl.gz", "--new-config", config(folder, ""), "--fail-on", "change")
    assert (status, text.startswith("FAIL  ")) == (1, True)


def test_a_bad_line_is_named_once(compare, folder):
    actions = folder.parent / "second.jsonl"
    actions.write_text(actions.read_text() + "{\n")
    errors = compare(folder.parent / "first.jsonl", actions, "--new-config", config(folder, ""))[2]
    assert errors.count("second.jsonl") == 1


def test_a_new_baseline_replaces_only_its_own_agents(compare, tmp_path, capsys):
    def history(name, agent, tools, sessions, start):
        calls = [(number, place, tool) for number in range(sessions) for place, tool in enumerate(tools)]
        return [
            {"session_id": f"{name}{n}", "agent": agent, "ts": start + 9 * n + at, "action": tool}
            for n, at, tool in calls
        ]

    usual, changed = ["read_invoice", "post_entry"], ["read_invoice", "send_reminder"]
    past = history("a", "clerk", usual, 300, START) + history("b", "teller", usual, 300, START)
    for name, actions in (
        ("old", past),
        ("new", history("a", "clerk", usual, 300, START) + history("c", "clerk", changed, 300, START)),
    ):
        assert main(["learn", str(write(tmp_path / "past.jsonl", actions)), "--out", str(tmp_path / name)]) == 0
    capsys.readouterr()
    today = write(
        tmp_path / "today.jsonl",
        history("d", "clerk", changed, 4, START + 9000) + history("e", "teller", changed, 1, START + 9000),
    )
    found = json.loads(compare(today, "--baseline", tmp_path / "old", "--new-baseline", tmp_path / "new", "--json")[1])
    assert [(one["agent"], one["change"]) for one in found["changes"]] == [("clerk", "stops_being_high")] * 4 + [
        ("teller", "stays_high")
    ]


def releases(folder, *rates, sessions=500, together=False):
    """Versions, each of its name and surprise rate, with ten steps a session."""
    chance, predictions, actions = random.Random(0), [], []
    for place, (version, rate, *tool) in enumerate(rates):
        for session in range(sessions):
            for step in range(10):
                ts = START + (0 if together else place * 1e4) + 10 * session + step
                labels = {
                    "session_id": f"{version}-{session}",
                    "agent": "clerk",
                    "version": version,
                    "step": step,
                    "ts": ts,
                }
                predictions.append({**labels, "action": "read", "confidence": 0.9})
                name = [*tool, "list"][0] if chance.random() < rate else "read"
                actions.append({**labels, "action": name, "args": {}})
    return saved(folder, predictions, actions)


def test_a_worse_version_fails_and_an_equal_one_passes(compare, tmp_path):
    files = releases(tmp_path, ("c0ffee", 0.1), ("beef", 0.1), ("abba", 0.15))
    status, text, errors = compare(*files, "--versions", "--fail-on", "regression")
    assert (status, errors) == (1, "divmon: the new version is worse for clerk\n")
    assert text.startswith("clerk: from beef (500 sessions) to abba (500 sessions)\nRegression in: surprise rate")
    status, text, _ = compare(*files, "--to", "beef", "--fail-on", "regression", "--json")
    (found,) = json.loads(text)["agents"]
    assert (status, found["old"]["version"], found["regressions"]) == (0, "c0ffee", [])


def test_versions_that_run_side_by_side_go_by_their_numbers(compare, tmp_path):
    files = releases(tmp_path, ("v10", 0.02, "delete_all"), ("v9", 0.02), sessions=100, together=True)
    (found,) = json.loads(compare(*files, "--versions", "--json")[1])["agents"]
    assert (found["old"]["version"], found["new"]["version"], found["regressions"]) == ("v9", "v10", ["high_sessions"])
    assert found["concerns"]["unplanned_effect"]["old"] == 0


def test_calls_that_lose_their_arguments_under_a_baseline_are_a_regression(compare, tmp_path, capsys):
    def payments(version, lost):
        labels = {"agent": "clerk", "version": version, "action": "send_money"}
        args = [None if number < lost else {"iban": "DE89370400440532013000"} for number in range(200)]
        start = START + 9000 * (version == "v2")
        return [labels | {"session_id": f"{version}-{n}", "ts": start + n, "args": own} for n, own in enumerate(args)]

    history, baseline = write(tmp_path / "history", payments("v1", 0)), tmp_path / "baseline.json"
    assert main(["learn", str(history), "--out", str(baseline)]) == 0
    both = write(tmp_path / "both", payments("v1", 0) + payments("v2", 60))
    status, text, _ = compare(both, "--baseline", baseline, "--versions", "--fail-on", "regression")
    assert (status, "Regression in: calls without arguments." in text) == (1, True)

    new = config(history, 'fields.actions.args = "absent"')
    assert compare(history, "--baseline", baseline, "--new-config", new, "--fail-on", "regression")[0] == 1

    table = tmp_path / "table.csv"
    table.write_text(f"session_id,ts,agent,action,args\ns,{START},clerk,send_money,\n")
    assert main(["replay", str(table), "--baseline", str(baseline), "--fail-over", "0.5"]) == 1
    text = capsys.readouterr().out
    assert text.startswith("FAIL  1 call came without arguments")
    assert "Unchecked: 1 call" in text
    offered = config(history, text.splitlines()[text.splitlines().index("Tools") - 2].split(maxsplit=2)[2])
    assert (
        main(["replay", str(table), "--baseline", str(baseline), "--fail-over", "0.5", "--config", str(offered)]) == 0
    )


def test_one_session_of_each_version_tells_nothing(compare, tmp_path):
    status, text, errors = compare(
        *releases(tmp_path, ("a", 0), ("b", 1), sessions=1), "--versions", "--fail-on", "regression"
    )
    assert (status, "Too few sessions" in text, "too few sessions" in errors) == (1, True, True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("recent", "give either"),
        ("recent --versions --new-config new.toml", "give either"),
        ("recent --reviews new.toml", "give either"),
        ("recent --versions --fail-on change", "use --fail-on regression"),
        ("recent --versions", "no agent has two versions"),
        ("recent --from v1", "whose versions are 'unknown'"),
        ("recent --agent clark", "it has 'clerk'"),
        ("recent --new-config absent.toml", "absent.toml"),
        ("recent --new-baseline absent.json", "absent.json"),
        ("recent --new-config new.toml --reviews first.jsonl", "line 1, is not a review"),
        ("recent --new-baseline recent/baselines.jsonl", "holds no baseline"),
        ("absent --versions", "absent"),
        ("- --new-config new.toml", "read twice"),
    ],
)
def test_a_wrong_call_gets_one_plain_message(compare, folder, monkeypatch, arguments, message):
    monkeypatch.chdir(config(folder, "").parent)
    status, text, errors = compare(*arguments.split())
    assert (status, text, errors.count("\n")) == (2, "", 1)
    assert message in errors
