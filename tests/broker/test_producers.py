"""Producers that lag, key their records otherwise, use transactions, or have the wrong time."""

import os
import time

import pytest

from monitor.core.rules import Rules
from monitor.kafka.admin import connect
from tests.core.driver import A, P, R
from tests.faults.audit import assert_equals_replay, metric, values
from tests.faults.feeder import Feeder
from tests.faults.harness import SABOTEUR
from tests.faults.traffic import HOUR, YEAR, fleet, sent
from tests.processes import until

pytestmark = pytest.mark.slow

GRACE = 3
RULES = Rules(grace=GRACE)


def patched(**constants):
    """Options for a worker to which a small backlog is a large one."""
    patches = [f"monitor.stream.read.scheduler.{name}={value}" for name, value in constants.items()]
    patches.append("monitor.stream.read.partition.SLICE_RECORDS=100")
    return {"command": SABOTEUR, "env": {**os.environ, "DIVMON_TEST_PATCH": ",".join(patches)}}


@pytest.mark.parametrize(
    ("keyings", "partitions"),
    [
        (("any", "any"), (4, 4)),
        (("murmur2", "murmur2"), (3, 5)),
    ],
    ids=str,
)
def test_input_that_is_partitioned_otherwise_in_a_backlog_and_live(cluster, tmp_path, processes, keyings, partitions):
    with connect(cluster) as admin:
        counts = zip(("predictions", "actions"), partitions, strict=True)
        admin.create_topics({cluster.topic(role): {"num_partitions": n, "replication_factor": 1} for role, n in counts})
    with Feeder(cluster, tmp_path) as feeder:
        feeder.send(fleet(1, 8000, lambda _: keyings), slab=200)
        workers = [
            processes.worker(cluster, "--grace", GRACE, wait=False, **patched(STEP_RECORDS=300)) for _ in range(2)
        ]
        until(lambda: all(worker.ready() for worker in workers))
        feeder.send(fleet(2, 2000, lambda _: keyings), slab=50)
        assert_equals_replay(feeder, RULES)
    assert sum(metric(worker, "divmon_routed_total") for worker in workers)
    assert sum(metric(worker, "divmon_out_of_order_total") for worker in workers) == 0
    assert sum(metric(worker, "divmon_events_total") for worker in workers) <= feeder.count


def test_one_topic_is_an_hour_behind_the_other_at_the_start(cluster, feeder, processes):
    records = list(fleet(3, 12_000, clocks={"steady": 0}))
    feeder.send((record._replace(skew=-HOUR) for record in records if record.stream == "actions"), slab=100)
    feeder.send((record for record in records if record.stream == "predictions"), slab=100)
    processes.worker(cluster, "--grace", GRACE, **patched(STEP_RECORDS=300))
    assert_equals_replay(feeder, RULES)


def test_a_deep_backlog_with_wrong_clocks_ends_its_sessions_as_it_goes(cluster, feeder, processes):
    """Twelve hours of traffic, in which one agent's clock is a year ahead and another's an hour behind."""
    records = list(fleet(4, 30_000, at_once=20))
    for start in range(0, len(records), 100):
        age = 12 * HOUR * (1 - start / len(records))
        feeder.send(record._replace(skew=record.skew - age) for record in records[start : start + 100])
    worker = processes.worker(cluster, "--grace", GRACE, wait=False, **patched(STEP_RECORDS=300, DEEP=3000))
    most = 0

    def read_all():
        nonlocal most
        most = max(most, metric(worker, "divmon_sessions"))
        return metric(worker, "divmon_events_total") == feeder.count

    until(read_all, 120, pause=0.02)
    audit = assert_equals_replay(feeder, RULES)
    assert 0 < most < len(audit.flags) / 2


@pytest.mark.parametrize("crowd", ["actions", "predictions"])
def test_a_deep_backlog_harms_no_session_that_is_rare_or_outnumbered_by_a_slow_clock(cluster, feeder, processes, crowd):
    """A crowd of one slow agent's records shares a topic with a few sessions, whose other topic is sparse."""
    event = A if crowd == "actions" else P
    for minute in range(200):
        age, name = 60 * (200 - minute), f"rare-{minute}"
        rare = [P(1, session_id=name), A(2, "b", session_id=name), R(3, "session-end", session_id=name)]
        slow = [event(minute * 60 + n, session_id=f"slow-{n % 4}", step=0) for n in range(60)]
        feeder.send(
            [*(sent(record, skew=-age - HOUR) for record in slow), *(sent(record, skew=-age) for record in rare)]
        )
    feeder.send(sent(R(20_000, "session-end", session_id=f"slow-{n}")) for n in range(4))
    processes.worker(cluster, "--grace", GRACE, **patched(STEP_RECORDS=200, DEEP=600))
    assert_equals_replay(feeder, RULES)


def test_deadlines_fire_when_partitions_are_silent_and_traffic_stops(cluster, feeder, processes):
    processes.worker(cluster, "--grace", 2, "--session-ttl", 4)
    started = time.time()
    feeder.send([sent(P(1, step=1), skew=YEAR), sent(A(2, step=2), skew=-HOUR)])
    assert_equals_replay(feeder, Rules(grace=2, session_ttl=4))
    assert time.time() - started > 4


def test_aborted_input_does_not_count_and_an_open_transaction_is_waited_for(cluster, feeder, processes):
    worker = processes.worker(cluster, "--grace", 2)
    feeder.transact(fleet(5, 500), commit=False)
    feeder.transact(fleet(6, 500), commit=True)

    def meanwhile():
        feeder.send([sent(A(2, "b")), sent(R(3, "session-end"))])
        time.sleep(4)

    feeder.transact([sent(P(1, "a"))], commit=True, meanwhile=meanwhile)
    feeder.transact(fleet(7, 500), commit=False)
    assert_equals_replay(feeder, Rules(grace=2))
    assert metric(worker, "divmon_events_total") == feeder.count


@pytest.mark.parametrize("running", [True, False], ids=["live", "while stopped"])
def test_topics_gain_partitions(cluster, feeder, processes, running):
    worker = processes.worker(cluster, "--grace", 8)
    records = list(fleet(8, 6000, at_once=300))
    if not running:
        worker.terminate()
        worker.wait(15)
    feeder.send(records[:3000], slab=100)
    with connect(cluster) as admin:
        admin.create_partitions({cluster.topic(role): 5 for role in ("predictions", "actions", "state", "signatures")})
    until(lambda: feeder.recount()["actions"] == 5)
    feeder.send(records[3000:], slab=100)
    if not running:
        worker = processes.worker(cluster, "--grace", 8, **patched(STEP_RECORDS=300))
    assert_equals_replay(feeder, Rules(grace=8))
    assert metric(worker, "divmon_shards") == 2
    assert values(cluster, "progress")[-1]["homes"] == 2
