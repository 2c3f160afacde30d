"""The core against the reference, however its input is batched, lagged, scattered and restarted."""

from collections import Counter
from operator import attrgetter
from random import Random

import pytest
from msgspec.structs import replace

from monitor.core.pairing import plan
from monitor.core.rules import Rules
from monitor.engine import journal
from monitor.engine import store as state
from monitor.engine.reorder import Order
from tests.core.driver import Driver, replay
from tests.core.reference import analyse
from tests.core.tangles import tangle

RULES = Rules(grace=4, lateness=0.5, session_ttl=20, attribution_timeout=10)


def fleet(random, plans=False):
    return [tangle(random, f"s{n}", random.randint(1, 150 if plans else 40), plans=plans) for n in range(4)]


def arrivals(random, session):
    """When each record reaches Kafka, within the conditions of the guarantee. The session's clock may be far out."""
    offset, speed = random.choice([5000, 5000, 9000]), random.choice([1, 1, 0.001])
    timed, last = [], {"predictions": 0, "actions": 0}
    for stream, record in session:
        # An action from a tracing pipeline comes up to a grace after the prediction or receipt that follows it.
        overtaken = any(
            other == "predictions" and record["ts"] < fields["ts"] <= record["ts"] + 0.25 for other, fields in session
        )
        lag = random.choice([0, 0.25, RULES.grace if stream == "actions" and overtaken and speed == 1 else 0])
        last[stream] = max(last[stream], offset + record["ts"] * speed + lag)
        timed.append((last[stream], stream, record))
    return timed


def stream_through(random, sessions):
    """Read two topics of two partitions at uneven speeds, as a worker might."""
    order = random.choice([Order.BY_KEY, Order.NONE])
    timed = sorted((each for session in sessions for each in arrivals(random, session)), key=lambda each: each[0])
    lanes = {}
    for at, stream, record in timed:
        # Records of one stream with one `ts` have only their partition to keep them in order.
        spread = record["session_id"] if order is Order.BY_KEY else record["ts"]
        lanes.setdefault((stream, Random(str(spread)).random() < 0.5), []).append((at, stream, record))
    driver, now, most = Driver(RULES), 1.0, random.choice([1, 3, 50])
    while lanes:
        batch = []
        for name in random.sample(sorted(lanes), random.randint(1, len(lanes))):
            count = random.randint(0, most)
            batch += lanes[name][:count]
            del lanes[name][:count]
        lanes = {name: lane for name, lane in lanes.items() if lane}
        now = max([now, *(at for at, _, _ in batch)])
        watermark = min((lane[0][0] for lane in lanes.values()), default=now)
        now = max(now, watermark)
        driver.push([(stream, record) for _, stream, record in batch], now, watermark, order)
        if random.random() < 0.2:
            driver.restart()
    for wait in (RULES.grace + 1, RULES.session_ttl + RULES.grace + 2, 2 * RULES.session_ttl + RULES.grace + 5):
        driver.wait(now + wait)
    return driver


def last_flags(driver):
    flags = {}
    for flag in driver.all("flags"):
        assert flag.session_id not in flags or flag.revision > flags[flag.session_id].revision
        flags[flag.session_id] = flag
    return {name: replace(flag, revision=0) for name, flag in flags.items()}


def check_against_reference(driver, records):
    outcomes, signatures, flags = analyse(records, RULES)
    assert Counter((k.outcome, k.agent, k.domain, k.model_id) for k in driver.kinds) == Counter(outcomes)
    assert Counter(
        (
            *(s.session_id, s.ts, s.kind, s.predicted_action, s.observed_action, s.differing_args),
            *(s.agent, s.domain, s.model_id, s.attribution, s.verdict, s.concerns),
        )
        for s in driver.signatures
    ) == Counter(signatures)
    assert {name: (flag.verdict, flag.severity) for name, flag in last_flags(driver).items()} == flags

    counted = Counter(driver.outcomes)
    pairs = counted["matched"] + counted["different_action"] + counted["different_args"]
    assert sum("type" not in record for _, record in records) == counted.total() + pairs
    assert len({signature.id for signature in driver.signatures}) == len(signatures)
    assert not driver.all("rejections")
    assert not driver.stored
    assert driver.engine.store.open_events == 0


@pytest.mark.parametrize("seeds", [range(100), pytest.param(range(100, 400), marks=pytest.mark.slow)], ids=str)
def test_any_batching_and_lag_gives_the_reference_results(seeds, monkeypatch):
    for seed in seeds:
        random = Random(seed)
        # Long plans are indexed and large sessions are paged. Lower thresholds bring small ones into both.
        monkeypatch.setattr(plan, "SCAN_LIMIT", random.choice([0, 3, 24]))
        monkeypatch.setattr(state, "PAGED_ABOVE", random.choice([0, 600, 8192]))
        monkeypatch.setattr(state, "RECENT", random.choice([0, 1, 2048]))
        monkeypatch.setattr(state, "COMPRESSED_ABOVE", random.choice([1, 4096]))
        monkeypatch.setattr(journal, "MOST_OF_A_SESSION", random.choice([0, 6, 6, 50]))
        sessions = fleet(random, plans=seed % 4 == 0)
        records = [record for session in sessions for record in session]
        replayed, streamed = replay(*records, rules=RULES), stream_through(random, sessions)
        print("seed", seed)
        check_against_reference(replayed, records)
        check_against_reference(streamed, records)
        assert {s.id: s for s in streamed.signatures} == {s.id: s for s in replayed.signatures}
        assert last_flags(streamed) == last_flags(replayed)
        assert streamed.count("out_of_order") == 0


def test_a_restart_changes_nothing_in_steady_traffic_in_any_order(monkeypatch):
    """Most records here wait in the journal, from which a restart has to take them."""
    restored = repeated = 0
    for seed in range(30):
        random = Random(seed)
        monkeypatch.setattr(state, "RECENT", random.choice([1, 2048]))
        monkeypatch.setattr(state, "PAGED_ABOVE", random.choice([600, 8192]))
        monkeypatch.setattr(journal, "MOST_BYTES", random.choice([8000, 1 << 20]))
        monkeypatch.setattr(journal, "CHECKPOINT_BYTES", random.choice([0, 2000, 1 << 20]))
        ticks = [[] for _ in range(400)]
        for session_id in "stuv":
            at = 0
            for step in range(30):
                call = {"session_id": session_id, "action": "pay", "step": random.choice([step, step, None])}
                planned, made = ({"to": f"{random.choice('aaaaaaaaab')}{step % 3}@example.org"} for _ in range(2))
                for stream, args in (("predictions", planned), ("actions", made)):
                    at += random.randint(0, 4)
                    record = {**call, "ts": 1000 + at / 4, "args": args, "confidence": 0.9}
                    for _ in range(random.choice([1] * 20 + [0, 2])):
                        ticks[at + random.choice([0] * 20 + [1, 9])].append((stream, record))
        steady, restarted = Driver(RULES), Driver(RULES)
        for tick, records in enumerate(ticks, 4):
            steady.push(records, tick / 4), restarted.push(records, tick / 4)
            if random.random() < 0.05:
                restored += len(restarted.restart().engine._journal.records)
                repeated += len(restarted.engine._journal.to_repeat)
        by_id = attrgetter("id")
        assert sorted(restarted.signatures, key=by_id) == sorted(steady.signatures, key=by_id), seed
        assert (restarted.outcomes, last_flags(restarted)) == (steady.outcomes, last_flags(steady)), seed
    assert restored > 100 and repeated > 100


def test_every_event_is_accounted_for_in_any_order_at_all():
    for seed in range(150):
        random = Random(seed)
        records = [record for session in fleet(random, plans=seed % 5 == 0) for record in session]
        random.shuffle(records)
        driver = Driver(RULES if seed % 2 else Rules(grace=4, max_open_events=8))
        now = 1.0
        for start in range(0, len(records), 5):
            now += random.choice([0.1, 1, 6])
            driver.push(records[start : start + 5], now).restart()
        counted = Counter(driver.finish().outcomes)
        pairs = counted["matched"] + counted["different_action"] + counted["different_args"]
        events = sum("type" not in record for _, record in records)
        assert events == counted.total() + pairs + len(driver.all("rejections")), seed
        assert not driver.stored
