"""States of a cluster that a single broker cannot be put in. tests/broker/test_doctor.py has the rest."""

import pytest

from monitor.checks.health import Health
from monitor.doctor import broker, topics, workers
from monitor.kafka.progress import ShardProgress, WorkerProgress


@pytest.mark.parametrize(
    ("leader", "replicas", "in_sync", "needed", "level", "words"),
    [
        (1, 3, 3, 2, "ok", "3 replicas"),
        (1, 3, 2, 2, "warn", "out of sync"),
        (1, 3, 1, 2, "fail", "min.insync.replicas"),
        (-1, 3, 3, 2, "fail", "no leader"),
        (1, 1, 1, 1, "warn", "losing one broker"),
        (1, 3, 3, 1, "warn", "losing one broker"),
    ],
)
def test_replication_on_three_brokers(leader, replicas, in_sync, needed, level, words):
    partition = {"leader_id": leader, "replica_nodes": [0] * replicas, "isr_nodes": [0] * in_sync}
    described = topics.Described("t", [partition], {"min.insync.replicas": str(needed)})
    (finding,) = topics.replication({"state": described}, 3)
    assert finding.level == level
    assert words in finding.message


def test_kafkas_default_transaction_settings_need_three_brokers():
    defaults = {"transaction.state.log.replication.factor": "3", "transaction.state.log.min.isr": "2"}
    assert [broker.transaction_settings(defaults, count).level for count in (1, 2, 3)] == ["fail", "fail", "ok"]


def test_a_broker_that_is_down_is_no_reason_to_lower_replication():
    defaults = {"transaction.state.log.replication.factor": "3", "transaction.state.log.min.isr": "2"}
    findings = [broker.transaction_settings(defaults, up, known=3) for up in (1, 2)]
    assert [(each.level, each.remedy) for each in findings] == [
        ("fail", "start the others"),
        ("warn", "start the others"),
    ]


@pytest.mark.parametrize(
    ("digests", "level", "words"),
    [
        (["a", "a"], "ok", "every worker has the rules a"),
        (["a", "b", "b"], "fail", "2 with b, 1 with a"),
        (["a", ""], "fail", "1 with an older release"),
        ([""], "warn", "older release"),
    ],
)
def test_workers_must_have_the_same_rules(digests, level, words):
    (finding,) = workers.same_rules([WorkerProgress(1, {}, {}, {}, {}, False, digest) for digest in digests])
    assert (finding.level, words in finding.message) == (level, True)


@pytest.mark.parametrize(
    ("behind", "warning", "down", "words"),
    [
        ({0: 0.1, 1: 0.4}, False, False, "under a second behind"),
        ({0: 0.1, 1: 600.0}, True, False, "10 minutes behind"),
        ({0: 0.1, 1: 1000.0}, False, False, "starting"),
        ({0: 0.1}, True, True, "1 of its 2 shards"),
        (None, True, True, "No worker has reported"),
    ],
)
def test_how_workers_are_judged(behind, warning, down, words):
    health = Health(0, silent_seconds=4)
    if behind:
        shards = {shard: ShardProgress(0, 0, 1000 - seconds, 0) for shard, seconds in behind.items()}
        health.hear(WorkerProgress(2, shards, {}, {}, {}, False), 1000, 3)
    found = health.condition(4)
    assert (found.warning, found.down, words in found.headline + found.detail) == (warning, down, True)
