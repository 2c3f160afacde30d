"""What the monitor makes of records that are held up or dropped on their way."""

import threading
from math import inf
from random import Random

import pytest

from monitor.core.analyzer import Analyzer
from monitor.core.decode import Decoder
from monitor.core.profiles import Profiles
from monitor.core.results import Received, Results
from monitor.core.rules import Rules
from monitor.core.session import SessionState
from monitor.sdk import Monitor
from monitor.sdk.delivery.sender import FileSender
from monitor.sdk.delivery.waves import waves
from tests.sdk.records import replayed, wander


def records_of(use, tmp_path, monkeypatch):
    records, monitor = [], Monitor(folder=tmp_path)
    # Not on the class, since the monitor of an earlier test may still be delivering.
    monkeypatch.setattr(monitor._recorder.sender, "deliver", records.extend)
    with monitor.session("s", behaviors=["a"], capabilities=["a", "b"]) as session:
        use(session)
    assert monitor.flush()
    return records, session


def as_they_arrive(records):
    """Signatures where nothing is put back in order, as if a long outage came between any two writes."""
    rules, results, session = Rules(), Results(), SessionState(id="s")
    pairing, decoder = Analyzer(rules, Profiles(rules), results), Decoder(rules)
    for record in records:
        pairing.apply(
            session, decoder.decode("actions" if record.is_action else "predictions", [Received(record.value)], results)
        )
    pairing.advance(session, inf)
    return results.signatures


def phases(records):
    return [
        [record for record in wave if record.is_action == is_action]
        for wave in waves(records)
        for is_action in (False, True)
    ]


@pytest.mark.parametrize("slips", [0.05, 0.3, 0.8])
def test_waves_change_no_signature_even_if_each_write_is_repeated(tmp_path, monkeypatch, slips):
    for seed in range(25):
        records, session = records_of(lambda s: wander(s, Random(seed), 120, slips), tmp_path, monkeypatch)  # noqa: B023
        for times in (1, 2):
            assert as_they_arrive(record for phase in phases(records) for record in phase * times) == session.signatures


def test_a_run_of_hits_needs_few_round_trips(tmp_path, monkeypatch):
    def hits(session):
        for n in range(900):
            args, step = ({"n": n % 3}, None) if n % 2 else (None, n)
            session.predict("a", args, step=step)
            session.act("a", args, step=step)

    records, _ = records_of(hits, tmp_path, monkeypatch)
    assert len(list(waves(records))) <= 22
    assert as_they_arrive(record for phase in phases(records) for record in phase * 2) == []


@pytest.fixture
def link(monkeypatch):
    """Delivery waits while it is clear."""
    up, deliver = threading.Event(), FileSender.deliver
    monkeypatch.setattr(FileSender, "deliver", lambda self, records: (up.wait(), deliver(self, records)))
    yield up
    up.set()


@pytest.mark.parametrize("stepped", [False, True])
@pytest.mark.parametrize("seed", range(5))
def test_a_full_buffer_makes_no_false_signature_or_flag(tmp_path, link, caplog, seed, stepped):
    random = Random(seed)
    monitor = Monitor(folder=tmp_path, buffer_bytes=random.randrange(8000, 20_000))
    plans, real, lost = {}, set(), set()
    for turn in range(1500):
        if turn % 150 == 149:
            link.set()
            monitor.flush()
            link.clear()
        if len(plans) < 4:
            plans[monitor.session(behaviors=["a", "b"])] = []
        session, plan = random.choice(list(plans.items()))
        if plan and random.random() < 0.7:
            step = plan.pop(0)
            name = "b" if stepped and random.random() < 0.1 else "a"
            outcome = session.act(name, {"n": step}, step=step if stepped else None)
            session.attribute(outcome)
            real.update([outcome.action_id] * outcome.diverged)
            lost.update([session.id] * (not outcome.sent))
        elif not plan and random.random() < 0.1:
            session.end()
            del plans[session]
        else:
            plan.append(turn)
            session.predict("a", {"n": turn}, step=turn if stepped else None)
    link.set()
    for session in plans:
        monitor.flush()
        session.revise()
    monitor.flush()
    assert not monitor.pending and monitor.dropped > 100 and "buffer is full" in caplog.text

    found = replayed(tmp_path)
    assert bool(found.signatures) == stepped and {signature.action_id for signature in found.signatures} <= real
    assert {name for name, flag in found.flags.items() if flag.unjudged == "lost"} == lost != set()
    assert not any(flag.failure_modes for flag in found.flags.values())
    assert {flag.verdict for name, flag in found.flags.items() if name not in lost} <= {"RESIDUAL_ACKNOWLEDGED"}
    assert found.outcomes["matched"] > 50 and not found.problems


def test_the_buffer_is_bounded_and_drops_are_counted(tmp_path, link):
    monitor = Monitor(folder=tmp_path, buffer_bytes=100_000)
    session = monitor.session(humility=False)
    outcomes = [session.act("a", {"text": "x" * 1000}) for _ in range(1000)]
    sent = sum(outcome.sent for outcome in outcomes)
    assert 70 < sent < 100 and monitor.pending == sent + 1 and monitor.dropped == 1000 - sent
    assert not monitor.flush(0.05)
    link.set()
    assert not monitor.flush() and monitor.pending == 0
    assert session.act("a").sent and monitor.flush()
