"""The benchmark's topics: making them, filling them, reading them and deleting them."""

import asyncio
import secrets
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from functools import lru_cache
from typing import NamedTuple, Self

import msgspec
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition

from benchmarks.inputs import STREAMS, Sent
from monitor.config.cluster import Cluster
from monitor.config.settings import WorkerSettings
from monitor.core.results import Received
from monitor.errors import DivmonError
from monitor.kafka.admin import connect
from monitor.kafka.auth.options import client_options
from monitor.kafka.partitioning import partition_of
from monitor.kafka.topics import DEFAULT_PARTITIONS, INPUTS, ensure_topics

PARTITIONS = DEFAULT_PARTITIONS
_DELETE_SECONDS = 60

Placement = Callable[[bytes], int]


@lru_cache(maxsize=1 << 21)
def murmur2(key: bytes) -> int:
    """Where the Java client and kafka-python put a key."""
    return partition_of(PARTITIONS, key.decode())


class Loaded(NamedTuple):
    """What has been sent to a worker."""

    records: int
    events: int  # the records that come to an outcome; receipts do not
    size: int  # bytes of the values

    @classmethod
    def of(cls, sent: Sequence[Sent]) -> Self:
        values = [record.value or b"" for _, record in sent]
        receipts = sum(b'"type":"' in value and "type" in msgspec.json.decode(value) for value in values)
        return cls(len(values), len(values) - receipts, sum(map(len, values)))


def under(within: Cluster) -> Cluster:
    return Cluster(broker=within.broker, prefix=f"{within.prefix}-{secrets.token_hex(3)}")


@contextmanager
def scratch(within: Cluster) -> Iterator[Cluster]:
    """A new prefix. Every topic under it is deleted afterwards."""
    cluster = under(within)
    try:
        yield cluster
    finally:
        with connect(cluster) as admin:
            # The broker lists a deleted topic for a while longer, and then refuses to delete it again.
            deadline = time.monotonic() + _DELETE_SECONDS
            while names := [name for name in admin.list_topics() if name.startswith(cluster.prefix)]:
                if time.monotonic() > deadline:
                    raise DivmonError(f"the broker does not delete the topics {cluster.prefix}*; delete them by hand")
                admin.delete_topics(names, raise_errors=False)
                time.sleep(0.2)


def new_producer(cluster: Cluster) -> AIOKafkaProducer:
    return AIOKafkaProducer(**client_options(cluster, asynchronous=True), enable_idempotence=True)


async def load(cluster: Cluster, sent: Sequence[Sent]) -> Loaded:
    """Write a backlog in uncompressed batches of 16 KB, a producer's default, stamped as if it had just ended."""
    ensure_topics(cluster, WorkerSettings(), INPUTS)
    async with new_producer(cluster) as producer:
        await write(producer, cluster, sent, int(time.time() * 1000) - (sent[-1][1].timestamp or 0))
    return Loaded.of(sent)


async def write(producer: AIOKafkaProducer, cluster: Cluster, sent: Sequence[Sent], shift: int = 0) -> None:
    for stream in STREAMS:
        records = (record for own, record in sent if own == stream)
        await publish(producer, cluster.topic(stream), records, murmur2, shift)


async def publish(
    producer: AIOKafkaProducer, topic: str, records: Iterable[Received], placement: Placement, shift: int = 0
) -> None:
    """Returns when the broker has them all. `shift` is added to their times, in milliseconds."""

    async def send(partition: int, records: list[Received]) -> None:
        batch, sent = producer.create_batch(), []
        for record in records:
            stamp = record.timestamp and record.timestamp + shift
            while batch.append(timestamp=stamp, key=record.key, value=record.value) is None:
                sent.append(await producer.send_batch(batch, topic, partition=partition))
                batch = producer.create_batch()
        await asyncio.gather(*sent, await producer.send_batch(batch, topic, partition=partition))

    placed = defaultdict(list)
    for record in records:
        placed[placement(record.key or b"")].append(record)
    await asyncio.gather(*(send(partition, records) for partition, records in placed.items()))


@asynccontextmanager
async def reader(cluster: Cluster, topic: str) -> AsyncIterator[AIOKafkaConsumer]:
    """A `read_committed` consumer at the start of `topic`."""
    options = {"isolation_level": "read_committed", "auto_offset_reset": "earliest"}
    async with AIOKafkaConsumer(**client_options(cluster, asynchronous=True), **options) as consumer:
        consumer.assign([TopicPartition(topic, partition) for partition in range(PARTITIONS)])
        yield consumer
