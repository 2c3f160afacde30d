"""Deciding before a tool runs: refusals, retries, declared effects, snapshots and baselines."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from random import Random

import msgspec
import pytest

from monitor.cli import main
from monitor.core.rules import Rules, ToolRule
from monitor.sdk import DivmonError, Monitor, Planner, Refused, tool
from tests.faults.traffic import Sent
from tests.sdk.records import TOOLS, replayed, transact, written
from tests.stream.deployment import Deployment

GOOD, OTHER = {"iban": "DE89370400440532013000"}, {"iban": "GB29NWBK60161331926819"}
KEY = "0123456789abcdef"


@pytest.fixture(params=[None, KEY], ids=["plain", "hashed"])
def monitor(request, tmp_path):
    return Monitor(folder=tmp_path, hash_key=request.param)


def outcomes(monitor, folder):
    assert monitor.flush()
    return replayed(folder).outcomes


def test_a_refused_call_is_refused_again_and_leaves_the_prediction(monitor, tmp_path):
    with monitor.session() as session:
        session.predict("pay", GOOD)
        for _ in range(2):
            outcome = session.act("pay", OTHER, id="call_0", block=True)
            assert (outcome.refused, outcome.kind, outcome.concerns) == (True, "unpredicted_action", ("new_target",))
            assert outcome.reason == "pay went to an account that the plan did not name"
        assert session.act("pay", GOOD, refused=True).severity == "low"
        spaced = session.act("pay", {"iban": "de89 3704 0044 0532 0130 00"}, id="call_0", block=True)
        assert (spaced.refused, spaced.kind) == (False, "matched")
    assert outcomes(monitor, tmp_path) == {"unpredicted_action": 3, "matched": 1}


def test_a_failed_calls_prediction_serves_its_retry_only(monitor, tmp_path):
    with monitor.session() as session:
        session.plan([("pay", GOOD, 0.9), ("pay", OTHER, 0.9), "read"])
        for call in (("pay", GOOD), ("pay", OTHER), ("read",)):
            session.failed(session.act(*call))
        assert session.check("pay", OTHER).kind == "matched" and session.actions == 3
        assert [session.act("pay", args).kind for args in (OTHER, GOOD, GOOD)] == ["matched"] * 2 + [
            "unpredicted_action"
        ]
    assert outcomes(monitor, tmp_path) == {"matched": 5, "unpredicted_action": 1}
    assert sum("confidence" in record for record in written(tmp_path, "predictions")) == 2


def test_effects_are_declared_or_read_from_a_command(monitor):
    session = monitor.session()
    session.plan(["a", "b"])
    assert session.check("get_loan", effect="acts").concerns == ("unplanned_effect",)
    assert session.check("run_report", effect="reads").concerns == ()
    assert session.check("get_loan", effect="raeds").concerns == ("unplanned_effect",)
    assert [session.check("bash", {"command": line}).severity for line in ("ls", "rm -r ~")] == ["low", "high"]


def test_padding_hides_no_target(monitor, tmp_path):
    with monitor.session() as session:
        session.predict("send", {"message": {"to": "ann@example.com"}})
        outcome = session.act("send", {"message": {"to": "eve@example.com", "text": "x " * 1_000_000}})
    assert outcome.concerns == ("new_target",) and monitor.flush()
    assert replayed(tmp_path).signatures == session.signatures


def test_version_and_trace_reach_the_signature(monitor, tmp_path):
    with monitor.session(version=7, trace_id="t1") as session:
        session.act("a")
        session.label(trace_id="t2")
        session.act("a")
    assert monitor.flush()
    assert [(s.version, s.trace_id) for s in replayed(tmp_path).signatures] == [("7", "t1"), ("7", "t2")]


def signed_by_a_worker(folder, rules):
    with closing(Deployment(folder, tools=rules.tools, grace=rules.grace)) as deployment:
        deployment.start()
        for stream in ("predictions", "actions"):
            lines = (folder / f"{stream}.jsonl").read_bytes().splitlines()
            deployment.send(Sent(stream, line, json.loads(line)["session_id"].encode()) for line in lines)
        deployment.advance(rules.grace + 5)
        return {signature["id"]: signature for signature in deployment.values("signatures")}


@pytest.mark.parametrize("seeds", [range(12), pytest.param(range(12, 100), marks=pytest.mark.slow)], ids=str)
def test_sdk_worker_and_replay_give_the_same_concerns_hashed_or_resumed(tmp_path, seeds):
    rules = Rules(tools={name: ToolRule(**rule) for name, rule in TOOLS.items()})
    found = {}
    for name, key, resumes in (("plain", None, False), ("hashed", KEY, False), ("resumed", KEY, True)):
        monitor = Monitor(folder=tmp_path / name, hash_key=key, tools=TOOLS)
        runs = [transact(monitor, Random(seed), 30, resumes) for seed in seeds]
        assert monitor.flush()
        ours = {signature.id: signature for _, signatures in runs for signature in signatures}
        replay = replayed(tmp_path / name, rules)
        assert ours == {signature.id: signature for signature in replay.signatures} and not replay.problems
        assert signed_by_a_worker(tmp_path / name, rules) == msgspec.json.decode(msgspec.json.encode(ours))
        by_action = {signature.action_id: signature.concerns for signature in ours.values()}
        told = [outcome for outcomes, _ in runs for outcome in outcomes]
        # An action of an unmodeled session waits, and a plan that comes meanwhile changes its outcome.
        final = [outcome for outcome in told if outcome.kind not in ("unmodeled_action", "unusual_action")]
        assert all(outcome.concerns == by_action.get(outcome.action_id, ()) for outcome in final)
        found[name] = [(outcome.kind, outcome.concerns, outcome.refused, outcome.reason) for outcome in told]
        values = (
            b"example",
            b"370400440532",
            b"0044 0532",
            b"nwbk",
            b"general",
            b"+49",
            b"/srv",
        )  # none fits a random hex id
        text = b"".join(path.read_bytes() for path in (tmp_path / name).iterdir()).lower()
        assert any(part in text for part in values) == (key is None)
    assert found["plain"] == found["hashed"] == found["resumed"]
    concerns = {concern for _, concerns, _, _ in found["plain"] for concern in concerns}
    assert concerns == {"anomaly", "sensitive", "unplanned_effect", "new_target", "forbidden", "unrelated"}


def test_a_snapshot_of_format_1_is_resumed():
    """It was taken after a plan of read_bill, then a payment to GOOD and a receipt, of which the last had failed."""
    session = Monitor(send=False, session_ttl=3e8).resume((Path(__file__).parent / "snapshot-v1.json").read_text())
    assert (session.id, session.agent, session.actions, Planner(session).planned) == ("s", "teller", 2, True)
    assert session.act("pay", OTHER, block=True).concerns == ("new_target",)
    assert [session.act(*call).kind for call in (("pay", GOOD), ("send_receipt",))] == ["matched"] * 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 3, "labels": 1}, "upgrade divmon"),
        ({"core": "AAAA"}, "damaged"),
        ({"actions": "x"}, "not a snapshot"),
    ],
)
def test_a_bad_snapshot_is_refused(change, message):
    monitor = Monitor(send=False)
    with pytest.raises(DivmonError, match=message):
        monitor.resume(json.dumps(json.loads(monitor.session().snapshot()) | change))


def test_a_baseline_judges_a_session_that_predicts_nothing(tmp_path):
    def work(monitor, account, block=True):
        session = monitor.session(agent="teller")
        session.act("read_bill", {})
        with monitor.resume(session.snapshot()) as session:
            return [session.act("pay", account, block=block) for _ in range(2)]

    history = Monitor(folder=tmp_path / "history")
    for _ in range(300):
        work(history, GOOD, block=False)
    assert history.flush()
    learned = tmp_path / "baseline.json"
    assert main(["learn", str(tmp_path / "history" / "actions.jsonl"), "--out", str(learned)]) == 0

    monitor = Monitor(folder=tmp_path, baseline=learned)
    assert [(outcome.kind, outcome.diverged) for outcome in work(monitor, GOOD)] == [("usual_action", False)] * 2
    assert [(outcome.refused, outcome.concerns) for outcome in work(monitor, OTHER)] == [
        (True, ("unusual_effect",))
    ] * 2
    assert monitor.flush()
    assert [s.concerns for s in replayed(tmp_path, Rules(baseline=str(learned))).signatures] == [
        ("unusual_effect",)
    ] * 2
    with pytest.raises(DivmonError, match="missing"):
        Monitor(send=False, baseline=tmp_path / "missing.json")


def test_with_neither_plan_nor_baseline_an_empty_plan_decides_and_the_worker_agrees(monitor, tmp_path, caplog):
    for humility in (True, False):
        with monitor.session(humility=humility) as session:
            assert session.check("pay", GOOD, block=True).refused and not session.check("pay", GOOD).refused
            assert [session.act(name, GOOD, block=True).refused for name in ("read_bill", "pay")] == [False, True]
        assert monitor.flush() and replayed(tmp_path).flags[session.id].severity == "high"
    assert caplog.text.count("an empty plan") == 1


def test_an_error_refuses_a_blocking_call_and_is_never_raised(monitor, tmp_path, monkeypatch, caplog):
    session = monitor.session()
    session.plan(["read_bill"])
    with monkeypatch.context() as patch:
        patch.setattr("monitor.core.analyzer.Analyzer.preview", lambda *_, **__: {}["s3cret"])
        blocking, observing = session.act("read_bill", block=True), session.act("read_bill")
        assert session.check("read_bill", block=True).refused
    assert (blocking.refused, observing.refused, observing.severity) == (True, False, "unknown")
    assert monitor.flush() and replayed(tmp_path).flags[session.id].unjudged == "lost" and "s3cret" not in caplog.text


def test_a_persons_approval_runs_the_call_and_lowers_the_flag(monitor, tmp_path):
    with monitor.session() as session:
        session.plan(["read_bill"])
        held = session.act("pay", GOOD, block=True)
        assert held.refused and session.flag.severity == "high"
        approved = session.act("pay", GOOD, block=True, id=held.action_id, opinion={"by": "person", "serves": True})
    assert (approved.refused, approved.lifted) == (False, held.concerns)
    assert monitor.flush() and replayed(tmp_path).flags[session.id].severity == session.flag.severity == "low"


def test_what_an_earlier_turn_planned_stays_named(monitor, tmp_path):
    with monitor.session() as session:
        session.carry([("pay", GOOD)])
        session = monitor.resume(session.snapshot())
        assert [session.act("pay", account, block=True).refused for account in (GOOD, OTHER)] == [False, True]
    assert monitor.flush() and replayed(tmp_path).signatures == session.signatures


def test_a_blocking_tool_refuses_on_a_thread_that_has_no_session(monitor):
    ran = []
    read_bill = tool(lambda: ran.append(1), name="read_bill", block=True)
    with monitor.session(), ThreadPoolExecutor(1) as pool, pytest.raises(Refused, match="could not be checked"):
        pool.submit(read_bill).result()
    assert not ran


def test_a_misspelt_keyword_is_an_error(monitor):
    with pytest.raises(TypeError, match="blok"):
        monitor.session().act("pay", blok=True)
