"""Whatever an agent does, its records are well formed and do not depend on batching."""

import math

import numpy as np
import pytest

from monitor.core.records.outcomes import OUTCOMES
from monitor.core.rules import Rules
from monitor.stats.drift.fleet import Fleet
from tests.stats.rows import START, drifts, tally


def erratic(random):
    """Stretches that differ in everything."""
    stretches, time, session = [], START, 0
    for _ in range(12):
        count = int(random.choice([10, 100, 400, 1500]))
        outcome = random.choice(OUTCOMES, count, p=random.dirichlet([1, *[0.15] * 9]))
        stated = np.isin(outcome, OUTCOMES[:3]) | (outcome == "unfulfilled_prediction")
        confidence = random.choice(random.choice([-1, 0, 0.01, 0.5, 0.9, 1], random.integers(1, 4)), count)
        times = time + (np.arange(count) + 1) * random.choice([1e-3, 1, 1e3])
        sessions = session + np.arange(count) // random.choice([1, 20, 10_000]) + random.integers(0, 3, count)
        labels = {name: random.choice(random.choice(list("abcd"), 2), count) for name in ("domain", "tool", "model_id")}
        stretches.append(
            tally(outcome, time=times, session=sessions, confidence=np.where(stated, confidence, -1), **labels)
        )
        time, session = times[-1], sessions[-1]
    return stretches[0].concat(stretches)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(4))
def test_records_are_well_formed(seed):
    random = np.random.default_rng(seed)
    rows = erratic(random)
    records, started = drifts(rows), {}
    for record in records:
        series = record.domain, record.signal
        assert math.isfinite(record.baseline + record.current)
        assert max(abs(record.baseline), abs(record.current)) <= 1
        assert record.since <= record.ts
        if record.state == "started":
            assert started.setdefault(series, record.id) == record.id
            assert (record.current > record.baseline) == (record.direction == "up")
        else:
            assert started.pop(series) == record.id

    fleet = Fleet(Rules())
    found = []
    for index, chosen in enumerate(np.split(np.arange(len(rows)), np.sort(random.integers(0, len(rows), 20)))):
        fleet.add(rows.take(chosen), 100.0 * index)
        found += fleet.advance(100.0 * index + 99)
    assert sorted(found, key=lambda record: (record.ts, record.domain or "", record.signal)) == records
    assert {(domain, signal) for _, domain, signal, _ in fleet.open_episodes()} == set(started)
