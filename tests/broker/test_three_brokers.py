"""An Apache Kafka cluster of three brokers, first before one has ever started, and then just after one is killed."""

import json
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from msgspec.structs import replace

from monitor.config.cluster import Cluster
from monitor.config.settings import WorkerSettings
from monitor.errors import DivmonError
from monitor.kafka import topics
from monitor.kafka.admin import connect, patiently
from monitor.kafka.topics import ensure_topics
from tests.processes import until

pytestmark = pytest.mark.slow

SMALL = WorkerSettings(partitions=3)


def replica_counts(cluster):
    with connect(cluster) as admin:
        ours = [topic for topic in patiently(admin.describe_topics) if topic["name"].startswith(cluster.prefix + ".")]
    return {len(partition["replica_nodes"]) for topic in ours for partition in topic["partitions"]}


@pytest.mark.timeout(600)
def test_a_broker_that_is_late_or_dead_costs_no_replica_and_stops_no_command(
    apache_kafka, processes, monkeypatch, caplog
):
    kafka = apache_kafka(size=3).start(0, 1)
    cluster = Cluster(broker=kafka.address, prefix="three")
    with monkeypatch.context() as patch:
        patch.setattr(topics, "FAILOVER_SECONDS", 1)
        with pytest.raises(DivmonError, match="has 2 brokers, but its own settings ask for 3"):
            ensure_topics(cluster, SMALL)
    assert replica_counts(cluster) == set()
    with monkeypatch.context() as patch:
        patch.setattr(topics, "broker_configs", lambda _: {})  # as for a client that may not see them
        ensure_topics(replace(cluster, prefix="unaware"), SMALL, ["actions"])
        assert "new topics get 2 replicas" in caplog.text
    with monkeypatch.context() as patch, ThreadPoolExecutor(1) as pool:
        patch.setattr(topics, "FAILOVER_SECONDS", 240)
        creating = pool.submit(ensure_topics, cluster, SMALL)
        kafka.start(2)
        creating.result()
    assert until(lambda: replica_counts(cluster)) == {3}
    first = processes.worker(cluster)  # Kafka makes its own topics of groups and transactions

    first.terminate()
    kafka.nodes[0].stop(signal.SIGKILL)
    where = ["--broker", cluster.broker, "--prefix", cluster.prefix]
    worker = processes.worker(cluster, wait=False)
    tail = processes.divmon("tail", "flags", "--no-follow", *where)
    ensure_topics(later := replace(cluster, prefix="later"), SMALL, ["actions"])
    assert until(lambda: replica_counts(later)) == {3}
    assert tail.wait(120) == 0, tail.output
    until(worker.ready, 180)
    doctor = processes.divmon("doctor", "--json", *where)
    doctor.wait(120)
    remedies = " ".join(each["remedy"] or "" for each in json.loads(doctor.output)["findings"])
    assert "start the others" in remedies
    assert "lower" not in remedies and "set these" not in remedies
