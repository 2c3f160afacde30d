"""Workers and brokers that die, freeze, come and go."""

import os
import signal
import time
from itertools import islice

import pytest

from monitor.broker.embedded import EmbeddedBroker
from monitor.config.cluster import Cluster
from monitor.core.rules import Rules
from tests.core.driver import A, P
from tests.faults.audit import assert_equals_replay, metric, values
from tests.faults.feeder import Feeder
from tests.faults.harness import SABOTEUR, WORKER_FAULTS, Storm
from tests.faults.traffic import fleet, sent
from tests.processes import get, until

pytestmark = pytest.mark.slow

GRACE = 8
RULES = Rules(grace=GRACE)


def trickle(feeder, records, until_true, seconds=60):
    """Keep the workers busy until something has happened."""
    until(lambda: feeder.send(islice(records, 40)) or until_true(), seconds, pause=0.05)


def test_after_kill_9_in_mid_stream_each_signature_is_there_once(cluster, feeder, processes):
    feeder.send(fleet(1, 40_000))
    small_steps = {**os.environ, "DIVMON_TEST_PATCH": "monitor.stream.read.scheduler.STEP_RECORDS=2000"}
    worker = processes.worker(cluster, "--grace", GRACE, command=SABOTEUR, env=small_steps, wait=False)
    read = until(lambda: metric(worker, "divmon_events_total"), pause=0.01)
    worker.kill()
    assert read < feeder.count
    successor = processes.worker(cluster, "--grace", GRACE)
    assert_equals_replay(feeder, RULES)
    assert 0 < metric(successor, "divmon_events_total") <= feeder.count - read


@pytest.mark.parametrize("fault", [signal.SIGUSR1, signal.SIGUSR2], ids=["it took effect", "it did not"])
def test_a_commit_that_times_out(cluster, feeder, processes, fault):
    worker = processes.worker(cluster, "--grace", GRACE, command=SABOTEUR)
    records = fleet(2, 30_000)
    for count in (1, 2, 3):
        feeder.send(islice(records, 500))
        worker.send_signal(fault)
        trickle(feeder, records, lambda count=count: worker.output.count("timed out") >= count and worker.ready())
    feeder.send(records)
    assert_equals_replay(feeder, RULES)
    assert metric(worker, "divmon_events_total") <= feeder.count


def test_a_frozen_worker_is_fenced_and_gets_work_again(cluster, feeder, processes):
    frozen, other = (processes.worker(cluster, "--grace", GRACE, wait=False) for _ in range(2))
    until(lambda: metric(frozen, "divmon_shards") == metric(other, "divmon_shards") == 1)
    records = fleet(3, 60_000)
    trickle(feeder, records, lambda: metric(frozen, "divmon_events_total"))
    frozen.send_signal(signal.SIGSTOP)
    trickle(feeder, records, lambda: metric(other, "divmon_shards") == 2)
    feeder.send(islice(records, 2000))
    until(lambda: metric(other, "divmon_lag_records") == 0)
    frozen.send_signal(signal.SIGCONT)
    trickle(feeder, records, lambda: metric(frozen, "divmon_shards") == metric(other, "divmon_shards") == 1)
    feeder.send(records)
    assert_equals_replay(feeder, RULES)


def test_a_worker_that_was_frozen_through_a_rebalance_does_not_block_the_group(cluster, processes):
    frozen, leaver = (processes.worker(cluster) for _ in range(2))
    frozen.send_signal(signal.SIGSTOP)
    leaver.terminate()
    leaver.wait(15)
    newcomer = processes.worker(cluster, wait=False)
    time.sleep(9.5)
    frozen.send_signal(signal.SIGCONT)
    until(lambda: metric(frozen, "divmon_shards") == metric(newcomer, "divmon_shards") == 1)


def test_workers_join_and_leave_under_load_and_a_returning_one_gets_work(cluster, tmp_path, processes):
    with Feeder(cluster, tmp_path, partitions=4) as feeder:
        records = fleet(4, 50_000, lambda _: ("murmur2", "crc32"))
        stayer = processes.worker(cluster, "--partitions", 4, "--grace", GRACE)
        for _ in range(2):
            visitor = processes.worker(cluster, "--partitions", 4, "--grace", GRACE, wait=False)
            trickle(feeder, records, lambda visitor=visitor: metric(visitor, "divmon_outcomes_total"))
            until(lambda visitor=visitor: metric(visitor, "divmon_shards") == metric(stayer, "divmon_shards") == 2)
            visitor.terminate()
            trickle(feeder, records, lambda: metric(stayer, "divmon_shards") == 4)
            assert visitor.wait(15) == 0
        feeder.send(records)
        assert_equals_replay(feeder, RULES)


@pytest.mark.parametrize("outage", ["restart", "unreachable"])
def test_no_deadline_passes_while_the_broker_is_away(processes, tmp_path, outage):
    """The outage is longer than the grace. Meanwhile the worker fails its probes."""
    impatient = {**os.environ, "DIVMON_TEST_PATCH": "monitor.stream.worker.STUCK_SECONDS=5"}
    with EmbeddedBroker(tmp_path / "broker", 0) as broker:
        cluster = Cluster(broker.address)
        worker = processes.worker(cluster, "--grace", 10, command=SABOTEUR, env=impatient)
        with Feeder(cluster, tmp_path) as feeder:
            feeder.send(map(sent, [P(1, "a", step=1), A(2, "b", step=1), A(3, step=2)]))
        until(lambda: values(cluster, "signatures"))
        broker.stop() if outage == "restart" else os.killpg(broker.keeper.pid, signal.SIGSTOP)
        try:
            time.sleep(12)
            assert [get(worker.url + path)[0] for path in ("/healthz", "/readyz")] == [503, 503]
        finally:
            broker.start() if outage == "restart" else os.killpg(broker.keeper.pid, signal.SIGCONT)
        until(lambda: worker.ready() and metric(worker, "divmon_lag_seconds") < 1)
        with Feeder(cluster, tmp_path) as feeder:
            feeder.send([sent(P(2.5, step=2))])
        until(lambda: metric(worker, "divmon_outcomes_total") == 2)
        assert metric(worker, "divmon_outcomes_total", outcome="matched") == 1
        assert len(values(cluster, "signatures")) == 1
        assert get(worker.url + "/healthz")[0] == 200


def test_a_short_storm(cluster, tmp_path):
    storm = Storm(cluster, tmp_path, seed=5, workers=2, partitions=4, grace=15)
    found = storm.run(20_000, WORKER_FAULTS, pause=0.5, patience=90)
    assert not any(found.values()), (found, storm.audit.examples)
    assert set(storm.traced.reviewed.values()) == {"cleared", "confirmed"}
    assert storm.struck.keys() == set(WORKER_FAULTS)
