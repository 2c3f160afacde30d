"""What a released worker has stored must open in every later one. The fixtures are never made again."""

import base64
import json
from pathlib import Path

import pytest
from kafka import KafkaProducer

from monitor.config.settings import WorkerSettings
from monitor.kafka.auth.options import client_options
from monitor.kafka.topics import ensure_topics
from monitor.stream.commit.changelog import VERSION
from tests.faults.audit import metric, read, values
from tests.faults.traffic import sent
from tests.processes import until

FIXTURES = sorted((Path(__file__).parents[1] / "fixtures").glob("state-v*.json"))


def write(cluster, records):
    ensure_topics(cluster, WorkerSettings(partitions=2))
    producer = KafkaProducer(**client_options(cluster))
    for role, partition, key, value in records:
        producer.send(cluster.topic(role), value, key, partition=partition).get(30)
    producer.close()


@pytest.mark.parametrize("path", FIXTURES, ids=lambda path: path.stem)
def test_released_state_opens_whole(path, cluster, feeder, processes):
    """A fixture has the internal topics as a worker left them, the input that followed, and what came of it."""
    fixture = json.loads(path.read_text())
    decode = base64.b64decode
    write(cluster, [(role, n, decode(key), value and decode(value)) for role, n, key, value in fixture["records"]])
    feeder.send(map(sent, fixture["later input"]))
    worker = processes.worker(cluster, *fixture["flags"])

    def done():
        return (
            worker.ready()
            and metric(worker, "divmon_events_total") == feeder.count
            and not metric(worker, "divmon_sessions")
        )

    until(done, 90)
    assert {signature["id"]: signature["attribution"] for signature in values(cluster, "signatures")} == fixture[
        "signatures"
    ]
    flags = {
        flag["session_id"]: [flag["verdict"], flag["severity"], flag["failure_modes"]]
        for flag in values(cluster, "flags")
    }
    assert flags == fixture["last flags"]
    assert metric(worker, "divmon_outcomes_total", outcome="duplicate") == fixture["duplicates"]


def test_there_is_a_fixture_for_this_version():
    assert f"state-v{VERSION}" in [path.stem for path in FIXTURES]


@pytest.mark.parametrize(
    ("head", "message"), [(b'{"version": 99}', "format 99"), (b"other", "does not hold divmon's state")]
)
@pytest.mark.parametrize("partition", [0, 1])
def test_state_that_is_newer_or_foreign_is_refused_and_left_alone(cluster, processes, head, message, partition):
    write(cluster, [("state", partition, b"head", head)])
    worker = processes.worker(cluster, wait=False)
    assert worker.wait(60) == 2
    assert message in worker.output.splitlines()[-1]
    assert "Traceback" not in worker.output
    assert [record.value for record in read(cluster, "state") if record.partition == partition] == [head]
