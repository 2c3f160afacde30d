"""States of a cluster that a single broker cannot be put in. tests/broker/test_doctor.py has the rest."""

import time

import pytest

from monitor.doctor import broker, topics, workers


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


def test_a_worker_that_does_not_say_what_it_has_judged_is_named():
    _, finding = workers.judge(workers.Heard(1, time.time(), {b"worker"}, {0: 0.1}, outdated=True))
    assert (finding.level, "gates" in finding.message) == ("warn", True)


@pytest.mark.parametrize(
    ("behind", "level", "words"),
    [
        ({0: 0.1, 1: 0.4}, "ok", "1 worker on 2 shards, 0.4 s behind"),
        ({0: 0.1, 1: 600.0}, "warn", "10 min behind"),
        ({0: 0.1, 1: None}, "warn", "backlog"),
        ({0: 0.1}, "fail", "1 shard of 2: 1"),
    ],
)
def test_how_workers_are_judged(behind, level, words):
    (finding,) = workers.judge(workers.Heard(2, time.time(), {b"worker"}, behind))
    assert finding.level == level
    assert words in finding.message
