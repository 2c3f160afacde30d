"""The benchmark's topics: making them, filling them, reading them and deleting them."""

import asyncio
import secrets
import time
import zlib
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from functools import lru_cache

import msgspec
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition

from benchmarks.inputs import STREAMS, Backlog
from monitor.config.cluster import Cluster
from monitor.config.settings import WorkerSettings
from monitor.core.results import Received, Stream
from monitor.errors import DivmonError
from monitor.kafka.admin import connect
from monitor.kafka.auth.options import client_options
from monitor.kafka.partitioning import partitioner
from monitor.kafka.topics import DEFAULT_PARTITIONS, INPUTS, ensure_topics

PARTITIONS = DEFAULT_PARTITIONS
_DELETE_SECONDS = 60

Placement = Callable[[bytes], int]


@lru_cache(maxsize=1 << 21)
def murmur2(key: bytes) -> int:
    """Where the Java client and kafka-python put a key."""
    return partitioner(PARTITIONS)(key.decode())


def crc32(key: bytes) -> int:
    """Where librdkafka puts it."""
    return zlib.crc32(key) % PARTITIONS


@dataclass(frozen=True)
class Loaded:
    """A backlog that is on its two topics."""

    cluster: Cluster
    records: int
    pending: int  # records that come to no outcome: receipts, and predictions that stay open
    size: int  # bytes of the values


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


async def load(cluster: Cluster, backlog: Backlog, placement: Placement = murmur2) -> Loaded:
    """Write `backlog` in uncompressed batches of 16 KB, a producer's default, stamped as if it had just ended."""
    ensure_topics(cluster, WorkerSettings(), INPUTS)
    async with AIOKafkaProducer(**client_options(cluster, asynchronous=True), enable_idempotence=True) as producer:
        return await write(producer, cluster, backlog, placement)


async def write(
    producer: AIOKafkaProducer, cluster: Cluster, backlog: Backlog, placement: Placement = murmur2
) -> Loaded:
    last = max(record.timestamp or 0 for records in backlog.streams.values() for record in records[-1:])
    shift = int(time.time() * 1000) - last
    await asyncio.gather(
        *(publish(producer, cluster.topic(name), backlog.streams[name], placement, shift) for name in STREAMS)
    )
    receipts = sum(b'"type":"' in value and "type" in msgspec.json.decode(value) for value in backlog)
    return Loaded(cluster, len(backlog), receipts, sum(map(len, backlog)))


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


async def read_all(cluster: Cluster, topic: str) -> dict[int, list[Received]]:
    """What is committed on each partition now."""
    found: dict[int, list[Received]] = defaultdict(list)
    async with reader(cluster, topic) as consumer:
        for partition, end in (await consumer.end_offsets(list(consumer.assignment()))).items():
            while await consumer.position(partition) < end:
                for source, records in (await consumer.getmany(timeout_ms=100)).items():
                    found[source.partition] += [Received(r.value, r.offset, r.key) for r in records]
    return found


async def count_records(cluster: Cluster, topic: str) -> int:
    """Of a topic that is written without transactions."""
    async with reader(cluster, topic) as consumer:
        return int(sum((await consumer.end_offsets(list(consumer.assignment()))).values()))


def input_topics(cluster: Cluster) -> dict[Stream, str]:
    return {stream: cluster.topic(stream) for stream in STREAMS}
