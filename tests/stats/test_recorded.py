"""Real models' answers and stated confidences, in which the last set of questions is much the hardest."""

import gzip
import json

import numpy as np
import pytest

from monitor.files.replay import replay
from tests.stats.rows import drifts, tally


@pytest.fixture(scope="module")
def folder(recordings):
    return recordings / "llm-confidence"


def test_each_large_rise_in_the_gap_is_found_within_150_predictions(folder):
    records = replay(folder / "predictions.jsonl.gz", folder / "actions.jsonl.gz").drifts
    delays = {}
    for agent, phases in json.loads((folder / "labels.json").read_text()).items():
        before, last = (phase["mean_confidence"] - phase["accuracy"] for phase in phases[-2:])
        if last - before > 0.3:
            wanted, start = (agent, None, "calibration_gap", "up", "started"), phases[-1]["first_ts"]
            times = [r.ts for r in records if (r.agent, r.domain, r.signal, r.direction, r.state) == wanted]
            delays[agent] = min(ts - start for ts in times if ts >= start) / 2
    assert len(delays) == 4
    assert max(delays.values()) <= 150


def test_shuffled_answers_give_no_episode(folder):
    predictions, actions = (
        [json.loads(line) for line in gzip.decompress((folder / name).read_bytes()).splitlines()]
        for name in ("predictions.jsonl.gz", "actions.jsonl.gz")
    )
    observed = {(action["session_id"], action["step"]): action["action"] for action in actions}
    diverged = np.array([observed[p["session_id"], p["step"]] != p["action"] for p in predictions])
    agent, session, time, confidence = (
        np.array([prediction[name] for prediction in predictions])
        for name in ("agent", "session_id", "ts", "confidence")
    )
    for seed in range(3):
        random, order = np.random.default_rng(seed), np.arange(len(agent))
        for name in np.unique(agent):
            order[agent == name] = random.permutation(order[agent == name])
        rows = tally(
            diverged[order], confidence=confidence[order], agent=agent, session=session, time=time, domain="qa"
        )
        assert sum(record.state == "started" for record in drifts(rows)) == 0
