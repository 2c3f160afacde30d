import json
import random
from contextlib import closing
from itertools import groupby
from operator import attrgetter

import pytest

from monitor.core.decode import Decoder
from monitor.core.results import Received, Results
from monitor.core.rules import Rules
from monitor.engine.engine import Engine
from monitor.engine.reorder import Order
from monitor.files import high_sessions, outputs, recording, sorting, summary
from monitor.files.progress import ProgressBar
from monitor.files.replay import replay
from tests.files import samples


@pytest.fixture
def small_pieces(monkeypatch):
    def shrink(page):
        monkeypatch.setattr(sorting, "PAGE_BYTES", page)
        monkeypatch.setattr(sorting, "RUN_BYTES", 20 * page)
        monkeypatch.setattr("monitor.files.replay.RUN_ROWS", 500)
        monkeypatch.setattr("monitor.files.replay.PIECE_ROWS", 50)
        monkeypatch.setattr("monitor.files.replay._DRIFT_BYTES", 1)

    return shrink


def everything(paths, rules=None, **options):
    with closing(outputs.Lines(outputs.by_time)) as signatures, closing(outputs.Lines(outputs.by_session)) as flags:

        def keep(results):
            signatures.add(results.signatures)
            flags.add(results.flags)

        findings = replay(*paths, rules, each=keep, **options)
        return summary.detailed(findings, findings.totals.summary()), b"".join(signatures), b"".join(flags)


def in_one_batch(paths, rules):
    results, engine = Results(), Engine(rules)
    streams = [
        Decoder(rules, notices=True).decode(stream, list(map(Received, path.read_bytes().splitlines())), results)
        for stream, path in zip(("predictions", "actions"), paths, strict=True)
    ]
    engine.process(engine.by_session(*streams).items(), 1.0, 1.0, Order.COMPLETE, results)
    while not engine.finish(results):
        pass
    with closing(outputs.Lines(outputs.by_time)) as signatures, closing(outputs.Lines(outputs.by_session)) as flags:
        signatures.add(results.signatures)
        flags.add(results.flags)
        return b"".join(signatures), b"".join(flags)


@pytest.mark.parametrize("seed", range(6))
def test_any_batches_give_what_the_core_does_with_everything_at_once(tmp_path, small_pieces, monkeypatch, seed):
    predictions, actions = samples.untidy(seed, 300)
    paths = samples.saved(tmp_path, [*predictions, *[{**predictions[0], "action": "", "type": None}] * 30], actions)
    rules = Rules(session_ttl=70, max_open_events=(3, 10_000)[seed % 2])
    whole = everything(paths, rules)
    small_pieces(1000)
    if seed >= 4:
        # Sessions that share a number.
        monkeypatch.setattr(sorting, "xxh3_64_intdigest", lambda name: sum(name) % 3 << 20)
    assert everything(paths, rules, batch_bytes=2000) == whole
    assert whole[1:] == in_one_batch(paths, rules)
    assert whole[0]["sessions"] == 12
    outcomes = whole[0]["outcomes"]
    paired = outcomes["matched"] + outcomes["different_action"] + outcomes["different_args"]
    assert whole[0]["predictions"] + whole[0]["actions"] == paired + sum(outcomes.values())


def test_order_and_batches_change_no_output_drift_included(tmp_path, small_pieces):
    predictions, actions = samples.simulated(20)
    whole = everything(samples.saved(tmp_path, predictions, actions))
    assert whole[0]["drift"]
    times = [json.loads(line)["ts"] for line in whole[1].splitlines()]
    assert times == sorted(times)
    sessions = [json.loads(line)["session_id"] for line in whole[2].splitlines()]
    assert sessions == sorted(sessions)

    small_pieces(10_000)
    for records in (predictions, actions):
        random.Random(0).shuffle(records)
    assert everything(samples.saved(tmp_path, predictions, actions), batch_bytes=50_000) == whole


def test_fields_are_mapped_in_files_too(tmp_path, small_pieces):
    streams = samples.pairs(40)
    clean = everything(samples.saved(tmp_path, *streams))
    theirs = [
        [{"at": {"ms": one.pop("ts") * 1000}, "run": one.pop("session_id"), "body": one} for one in reversed(records)]
        for records in streams
    ]
    paths = {"*": "body", "ts": "at.ms", "session_id": "run"}
    small_pieces(500)
    rules = Rules(fields={"predictions": paths, "actions": paths})
    assert everything(samples.saved(tmp_path, *theirs), rules, batch_bytes=1) == clean


def test_the_earliest_high_sessions_are_kept_and_all_are_counted(tmp_path, small_pieces, monkeypatch):
    monkeypatch.setattr(high_sessions, "MOST_LISTED", 3)
    small_pieces(500)
    plans = [{"session_id": n, "ts": 100 * n, "action": "read"} for n in range(40)]
    calls = [plan | {"ts": plan["ts"] + n, "action": "send_money"} for plan in plans for n in range(1, 9)]
    high = replay(*samples.saved(tmp_path, plans, calls), batch_bytes=1).high
    assert (high.count, high.reasons.total()) == (40, 40)
    assert [(one.session_id, one.signatures) for one in high.earliest()] == [("0", 8), ("1", 8), ("2", 8)]


def test_several_files_give_each_sessions_actions_together_and_in_order(tmp_path):
    calls = [{"session_id": n % 5, "ts": n, "action": "read"} for n in range(30)]
    paths = samples.saved(tmp_path, [*calls[1::2], {**calls[0], "type": "prediction"}], [*calls[::2], {"ts": 1}])
    progress, warnings = ProgressBar(), []
    progress.warn = warnings.extend
    sessions = groupby(recording.actions_by_session(paths, Rules(), progress), attrgetter("session_id"))
    found = sorted((name, [action.ts for action in actions]) for name, actions in sessions)
    assert found == [(str(n), list(range(n, 30, 5))) for n in range(5)]
    assert [warning.partition(": ")[0] for warning in warnings] == [f"{paths[1]} line 16"]


def test_times_may_start_at_zero(tmp_path):
    event = {"session_id": "s", "ts": 0, "action": "read"}
    assert everything(samples.saved(tmp_path, [event], [event]))[0]["outcomes"]["matched"] == 1
