"""The embedded broker keeps what it acknowledged, and stops no other."""

import asyncio

import pytest
from aiokafka import AIOKafkaProducer
from aiokafka.errors import KafkaError

from monitor.broker.embedded import EmbeddedBroker
from monitor.config.cluster import Cluster
from monitor.config.settings import WorkerSettings
from monitor.errors import DivmonError
from monitor.kafka.topics import ensure_topics
from tests.faults.audit import read


async def acknowledged_until_stopped(broker, topic):
    count = 0
    async with AIOKafkaProducer(bootstrap_servers=broker.address, acks="all", request_timeout_ms=3000) as producer:
        for _ in range(500):
            await producer.send_and_wait(topic, b"x" * 5000, partition=0)
        stopping = asyncio.create_task(asyncio.to_thread(broker.stop))
        with pytest.raises(KafkaError):
            while True:
                await producer.send_and_wait(topic, b"x" * 5000, partition=0)
                count += 1
        await stopping
    return 500 + count


def test_records_that_arrive_while_it_stops_are_kept_or_refused(tmp_path):
    with EmbeddedBroker(tmp_path, 0) as broker:
        cluster = Cluster(broker=broker.address)
        ensure_topics(cluster, WorkerSettings(), ["actions"])
        count = asyncio.run(acknowledged_until_stopped(broker, cluster.topic("actions")))
        broker.start()
        assert len(read(cluster, "actions")) >= count


def test_a_second_one_in_the_same_folder_leaves_the_first_running(tmp_path):
    with EmbeddedBroker(tmp_path, 0) as broker:
        with pytest.raises(DivmonError, match="already running"):
            EmbeddedBroker(tmp_path, 0).start()
        cluster = Cluster(broker=broker.address)
        ensure_topics(cluster, WorkerSettings(), ["actions"])
        assert read(cluster, "actions") == []
