"""Stored state on a real broker."""

import json

import pytest

from monitor.config.settings import WorkerSettings
from monitor.kafka.producer import blocking_producer
from monitor.kafka.topics import ensure_topics
from tests.faults.audit import metric, read, values
from tests.faults.traffic import sent
from tests.processes import until
from tests.stream.test_stored_state import FIXTURES, assert_as_recorded, stored_records

pytestmark = pytest.mark.slow


def write(cluster, records):
    ensure_topics(cluster, WorkerSettings(partitions=2))
    producer = blocking_producer(cluster)
    for role, partition, key, value in records:
        producer.send(cluster.topic(role), value, key, partition=partition).get(30)
    producer.close()


@pytest.mark.parametrize("path", FIXTURES, ids=lambda path: path.stem)
def test_released_state_opens_whole(path, cluster, feeder, processes):
    fixture = json.loads(path.read_text())
    write(cluster, stored_records(fixture))
    feeder.send(map(sent, fixture["later input"]))
    worker = processes.worker(cluster, *fixture["flags"])

    def done():
        return (
            worker.ready()
            and metric(worker, "divmon_events_total") == feeder.count + fixture.get("later spans", 0)
            and not metric(worker, "divmon_sessions")
        )

    until(done, 90)
    duplicates = metric(worker, "divmon_outcomes_total", outcome="duplicate")
    assert_as_recorded(path, values(cluster, "signatures"), values(cluster, "flags"), duplicates)


@pytest.mark.parametrize(
    ("partition", "head", "message"),
    [(1, b'{"version": 99}', "format 99"), (0, b"other", "does not hold divmon's state")],
)
def test_state_that_is_newer_or_foreign_is_refused_and_left_alone(cluster, processes, head, message, partition):
    write(cluster, [("state", partition, b"head", head)])
    worker = processes.worker(cluster, wait=False)
    assert worker.wait(60) == 2
    assert message in worker.output.splitlines()[-1]
    assert "Traceback" not in worker.output
    assert [record.value for record in read(cluster, "state") if record.partition == partition] == [head]
