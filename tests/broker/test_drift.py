"""The fleet stage on Kafka: the number of workers changes no episode."""

import json
import time
from random import Random

import msgspec
import pytest

from monitor.core.rules import Rules
from monitor.files.replay import replay
from tests.core.driver import A, P
from tests.faults.audit import metric, values
from tests.faults.feeder import Feeder
from tests.faults.traffic import sent, steady_sessions
from tests.processes import until

pytestmark = pytest.mark.slow

GRACE = 2


def traffic():
    """Three agents. One starts to surprise itself half-way through, and another grows surer of itself."""
    random = Random(7)
    for n in range(4000):
        for agent in ("steady", "surprised", "boastful"):
            changed = n >= 2000
            own = {"session_id": f"{agent}-{n // 100}-{n % 5}", "agent": agent, "domain": "coding", "step": n}
            stated = random.choice([0.9, 1.0] if changed and agent == "boastful" else [0.7, 0.8, 0.9])
            missed = random.random() < (0.45 if changed and agent == "surprised" else 0.15)
            yield sent(P(1767225600 + n, "a", confidence=stated, **own))
            yield sent(A(1767225600.5 + n, "b" if missed else "a", **own))


def in_order(records):
    return sorted(records, key=lambda record: json.dumps(record, sort_keys=True))


@pytest.mark.parametrize("count", [1, 3])
def test_workers_find_replays_episodes_and_find_them_once(cluster, tmp_path, processes, count):
    records = list(traffic())
    with Feeder(cluster, tmp_path, partitions=6) as feeder:
        workers = [processes.worker(cluster, "--partitions", 6, "--grace", GRACE, wait=False) for _ in range(count)]
        until(lambda: all(metric(worker, "divmon_shards") == 6 // count for worker in workers))
        feeder.send(records[:13_000], slab=500)
        workers[0].terminate()
        workers[0].wait(15)
        feeder.send(records[13_000:], slab=500)
        workers[0] = processes.worker(cluster, "--partitions", 6, "--grace", GRACE)

    drifts = replay(*map(str, feeder.paths), Rules(grace=GRACE)).drifts
    expected = in_order(json.loads(msgspec.json.encode(drifts)))
    started = {(record["agent"], record["signal"]) for record in expected if record["state"] == "started"}
    assert {("surprised", "surprise_rate"), ("boastful", "confidence")} <= started
    assert "steady" not in {agent for agent, _ in started}
    until(lambda: len(values(cluster, "drift")) >= len(expected), pause=1)
    time.sleep(2)
    assert in_order(values(cluster, "drift")) == expected


def test_an_outage_of_the_only_worker_starts_no_episode(cluster, feeder, processes):
    def traffic(seconds):
        end = time.time() + seconds
        while (now := time.time()) < end:
            feeder.send(steady_sessions(random, now, 3))
            time.sleep(0.1)

    random, worker = Random(8), processes.worker(cluster, "--grace", 5)
    traffic(9)
    worker.terminate()
    traffic(6)
    worker = processes.worker(cluster, "--grace", 5, wait=False)
    traffic(14)
    ended = time.time()
    until(lambda: min(each[3] for each in values(cluster, "progress")[-1]["shards"].values() or [[0] * 4]) > ended)
    assert metric(worker, "divmon_outcomes_total", outcome="unfulfilled_prediction") > 100
    assert values(cluster, "drift") == []
