import json
import stat

import msgspec
import pytest

from monitor.cli import main
from monitor.config.baselines import read_file
from monitor.core.records.flags import Flag, Review, ReviewRecord
from tests.baseline.histories import ACCOUNTS, NEW_ACCOUNT, payment, payments, records, saved


@pytest.fixture
def divmon(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    saved(tmp_path / "history", records([*payments(300), payment(NEW_ACCOUNT)]))
    return lambda *arguments: (main(list(arguments)), *capsys.readouterr())


def test_the_report_names_no_target_and_the_file_is_private(divmon, tmp_path):
    status, out, err = divmon("learn", "history", "--out", "b.json")
    assert (status, err) == (0, "")
    assert "clerk: 301 sessions, 903 actions" in out
    assert "pay_invoice(iban): 301 sessions had 3 targets in all; a new one is high" in out
    assert "send_email(to): 301 sessions had many targets in all; new ones are too common to be high" in out
    assert "(1 of 301; the budget is 2.0%)" in out
    assert "high  s300: pay_invoice went to an account that none of" in out
    assert not any(value in out for value in (*ACCOUNTS, NEW_ACCOUNT, "shop.example"))
    assert stat.S_IMODE((tmp_path / "b.json").stat().st_mode) == 0o600


def test_replay_judges_by_the_file(divmon, tmp_path):
    divmon("learn", "history", "--out", "b.json", "--without", "s300")
    assert NEW_ACCOUNT not in (tmp_path / "b.json").read_text()

    def outcomes(*options):
        found = json.loads(divmon("replay", "history", "--json", *options)[1])["outcomes"]
        return {name: count for name, count in found.items() if count}

    assert outcomes() == {"unmodeled_action": 903}
    assert outcomes("--baseline", "b.json") == {"usual_action": 902, "unusual_action": 1}


def test_an_agent_with_too_little_history_is_left_out(divmon, tmp_path):
    saved(tmp_path / "more", records(payments(3), name="t", agent="trainee"))
    status, out, _ = divmon("learn", "history", "more", "--out", "b.json")
    assert (status, "trainee: 3 sessions, 9 actions\n  Too little history" in out) == (0, True)
    assert [one.agent for one in read_file("b.json")] == ["clerk"]


@pytest.mark.parametrize(
    ("reviews", "sessions"),
    [([("confirmed", None)], 300), ([("confirmed", "a model")], 301), ([("confirmed", None), ("cleared", None)], 301)],
)
def test_a_session_that_a_person_confirmed_is_left_out(divmon, tmp_path, reviews, sessions):
    flag = Flag(1, "s300", 1.0, "clerk", "clerk", "NO_SELF_MODEL", "", "high", None, [], {})
    rows = [ReviewRecord(1, Review(said, 1, ts, model=model), flag) for ts, (said, model) in enumerate(reviews)]
    (tmp_path / "reviews.jsonl").write_bytes(msgspec.json.Encoder().encode_lines(rows))
    out = divmon("learn", "history")[1]
    assert (f"clerk: {sessions} sessions" in out, "Left out 1 session" in out) == (True, sessions == 300)


def test_since_and_budget(divmon):
    assert divmon("learn", "history", "--since", "2026-01-01T00:04:00", "--budget", "5%", "--out", "b.json")[0] == 0
    assert [(one.sessions, one.budget) for one in read_file("b.json")] == [(61, 0.05)]


def test_it_says_when_nothing_was_saved(divmon):
    assert "Nothing was saved" in divmon("learn", "history")[1]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["history", "--since", "2026-01-01T00:04:50"], "at least 20 sessions of one agent, and the most here is 11"),
        (["history", "--since", "2026-02-01"], "there are no actions here"),
        (["history", "--without", "s999"], "no such session"),
        (["history", "--budget", "0"], "not a rate above 0"),
        (["history", "--publish-file", "b.json"], "learns nothing"),
        (["missing"], "missing"),
        (["history", "--out", "history"], "history"),
        (["history", "--out", "-"], "name of a file"),
    ],
)
def test_a_wrong_call_gets_one_message_and_changes_no_file(divmon, tmp_path, arguments, words):
    (tmp_path / "b.json").write_text("the earlier one")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    status, out, err = divmon("learn", "--out", "b.json", *arguments)
    assert (status, out, err.count("\n"), words in err) == (2, "", 1, True), err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
