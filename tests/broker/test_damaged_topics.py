"""What `tests/stream/test_damaged_topics.py` tests in memory, where it depends on what a real broker answers."""

import os
import subprocess
from pathlib import Path

import pytest
from kafka import TopicPartition
from kafka.admin import ConfigResource

from monitor.config.cluster import Cluster
from monitor.core.rules import Rules
from monitor.kafka.admin import connect, uses_embedded_broker
from monitor.kafka.producer import blocking_producer
from monitor.kafka.topics import INPUTS, partition_counts
from tests.core.driver import A, P
from tests.faults.audit import assert_equals_replay, metric, values
from tests.faults.feeder import Feeder
from tests.faults.traffic import fleet, sent
from tests.processes import free_port, until
from tests.stream.test_damaged_topics import STRAYS, sessions

pytestmark = pytest.mark.slow

LOGIN_SECONDS = 4


def delete(cluster, *roles):
    with connect(cluster) as admin:
        admin.delete_topics([cluster.topic(role) for role in roles])
        until(lambda: not partition_counts(admin, cluster).keys() & roles)


def stop(worker):
    worker.terminate()
    assert worker.wait(30) == 0


def refusal(worker):
    assert worker.wait(90) == 2
    assert "Traceback" not in worker.output
    return worker.output.splitlines()[-1]


def signed(cluster, count):
    return until(lambda: len(found := values(cluster, "signatures")) >= count and found, pause=0.3)


def test_input_that_was_made_again_is_read_from_its_start_and_deleted_state_is_refused(cluster, processes, tmp_path):
    for first, count in ((0, 20), (20, 50)):
        with Feeder(cluster, tmp_path) as feeder:
            feeder.send(sessions(first, count))
        worker = processes.worker(cluster, "--grace", 1)
        assert [each["kind"] for each in signed(cluster, first + count)] == ["different_action"] * (first + count)
        assert metric(worker, "divmon_input_gaps_total", topic="actions", cause="recreated") == (2 if first else 0)
        stop(worker)
        delete(cluster, *(["state"] if first else INPUTS))
    assert "every signature again" in refusal(processes.worker(cluster, wait=False))
    assert len(values(cluster, "signatures")) == 70


def test_input_that_expired_unread_is_counted(cluster, feeder, processes):
    stop(processes.worker(cluster))
    feeder.send(sent(A(n, session_id=f"s{n}")) for n in range(40))
    with connect(cluster) as admin:
        admin.delete_records({TopicPartition(cluster.topic("actions"), n): 5 for n in range(2)})
    worker = processes.worker(cluster)
    until(lambda: metric(worker, "divmon_events_total") == 30)
    assert metric(worker, "divmon_lost_records_total", topic="actions") == 10


def test_a_worker_stops_when_its_topics_are_deleted_and_creates_none(cluster, processes):
    worker = processes.worker(cluster)
    delete(cluster, "actions", "state", "progress")
    assert "was deleted while this worker ran" in refusal(worker)
    with connect(cluster) as admin:
        assert not partition_counts(admin, cluster).keys() & {"actions", "state", "progress"}


def test_strays_end_no_worker_and_a_second_deployment_with_its_prefix_is_refused(cluster, feeder, processes):
    worker = processes.worker(cluster, "--grace", 2)
    roles = ("routed", "tallies", "progress", "spans", "baselines", "reviews", "state")
    producer = blocking_producer(cluster)
    for role in roles:
        for key, value in STRAYS[1:]:
            producer.send(cluster.topic(role), value, key, partition=0).get(30)
    producer.close()
    for role in ("routed", "tallies", "progress"):
        until(lambda role=role: metric(worker, "divmon_stray_records_total", topic=role) == len(STRAYS) - 1)

    second = processes.worker(cluster, "--actions-topic", f"{cluster.prefix}-other", wait=False)
    assert "belongs to a deployment with other topics" in refusal(second)
    stop(worker)
    processes.worker(cluster, "--grace", 2)
    feeder.send(fleet(1, 500, lambda _: ("crc32", "none")))
    assert_equals_replay(feeder, Rules(grace=2))


@pytest.fixture(scope="module")
def strict_broker(apache_kafka):
    port = free_port()
    properties = {
        "message.max.bytes": 262_144,
        "transaction.max.timeout.ms": 20_000,
        "listener.name.login.sasl.enabled.mechanisms": "PLAIN",
        "listener.name.login.plain.connections.max.reauth.ms": LOGIN_SECONDS * 1000,
        "listener.name.login.plain.sasl.jaas.config": (
            'org.apache.kafka.common.security.plain.PlainLoginModule required user_worker="password";'
        ),
    }
    kafka = apache_kafka(properties=properties, listeners={"LOGIN": ("SASL_PLAINTEXT", port, port)}).start()
    return kafka.address, f"127.0.0.1:{port}"


def large_sessions(count):
    return [sent(P(1, session_id=f"s{n}", step=1, args={"text": os.urandom(20_000).hex()})) for n in range(count)]


def test_a_broker_with_small_records_short_transactions_a_fetch_quota_and_logins_that_expire(
    strict_broker, processes, tmp_path
):
    address, with_login = strict_broker
    cluster = Cluster(address, "strict")
    with Feeder(cluster, tmp_path, partitions=1) as feeder:
        feeder.send(large_sessions(80), slab=40)
        worker = processes.worker(cluster)
        until(lambda: metric(worker, "divmon_sessions") == 80)
        stop(worker)
        assert "stopped (" not in worker.output

        configs = Path(os.environ["DIVMON_TEST_KAFKA_HOME"], "bin/kafka-configs.sh")
        quota = ["--alter", "--add-config", "consumer_byte_rate=250000", "--client", "divmon"]
        subprocess.run([configs, "--bootstrap-server", address, *quota], check=True, capture_output=True)
        # At that rate the restore outlasts several logins.
        login = "--security-protocol=SASL_PLAINTEXT", "--sasl-username=worker", "--sasl-password=password"
        worker = processes.worker(Cluster(with_login, cluster.prefix), *login, wait=False)
        until(worker.ready, 120)
        assert metric(worker, "divmon_sessions") == 80
        assert worker.output.count("restoring") == 1
        feeder.send(sent(A(2, "other", session_id=f"s{n}", step=1)) for n in range(80))
        assert len(signed(cluster, 80)) == 80


def test_a_refusal_that_will_not_pass_stops_the_worker_with_its_remedy(cluster, feeder, processes):
    with connect(cluster) as admin:
        if uses_embedded_broker(admin):
            pytest.skip("the embedded broker takes records of any size")
        worker = processes.worker(cluster)
        admin.alter_configs([ConfigResource("TOPIC", cluster.topic("state"), {"max.message.bytes": "10000"})])
    until(lambda: feeder.send(large_sessions(1)) or worker.poll() is not None, pause=0.5)
    assert f"{cluster.topic('state')} (MessageSizeTooLargeError); raise that topic's max.message.bytes" in refusal(
        worker
    )
