"""A state topic with very many live sessions, made in far less time than their events would take.

A real worker builds the state of a few sessions. That state is then copied under new ids of the same length.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import count, islice

from aiokafka import AIOKafkaProducer

from benchmarks.inputs import Backlog, Sent, live_sessions
from benchmarks.topics import PARTITIONS, load, murmur2, publish
from benchmarks.worker import Worker, settle
from monitor.broker.protocol.fetcher import Fetcher
from monitor.config.cluster import Cluster
from monitor.core.results import Received
from monitor.kafka.auth.options import client_options
from monitor.stream.state import changelog

STEPS = 20
_ORIGINALS = 2_000
_COMMIT_SESSIONS = 10_000


@dataclass
class Population:
    """Sessions that have one step left to settle: its prediction is open."""

    copies: dict[bytes, list[bytes]]  # by original id
    remaining: list[Sent]  # of the originals

    def next_step(self) -> Iterator[Sent]:
        """Every session takes its open step and predicts another."""
        for stream, record in self.remaining:
            assert record.key and record.value
            for key in (record.key, *self.copies[record.key]):
                yield stream, Received(record.value.replace(record.key, key), 0, key, record.timestamp)


async def populate(cluster: Cluster, sessions: int) -> Population:
    originals = min(sessions, _ORIGINALS)
    history: dict[bytes, list[Sent]] = {}
    for stream, record in live_sessions(originals, STEPS):
        history.setdefault(record.key or b"", []).append((stream, record))
    past = await load(cluster, Backlog.of(_by_time(history, slice(-2))))
    with Worker(cluster) as worker:
        await settle([worker], replace(past, pending=originals))
        await worker.stop()

    population = Population({key: [] for key in history}, _by_time(history, slice(-2, None)))
    homes: list[list[bytes]] = [[] for _ in range(PARTITIONS)]
    for key in islice((b"c-%024x" % number for number in count()), sessions - originals):
        homes[murmur2(key)].append(key)
    for home, keys in enumerate(homes):
        await _copy(cluster, home, keys, population)
    return population


async def _copy(cluster: Cluster, home: int, keys: list[bytes], population: Population) -> None:
    topic = cluster.topic("state")
    async with Fetcher.connected(cluster) as wire:
        state = await changelog.restore(wire, (topic, home), PARTITIONS)
    originals = [key for key in population.copies if murmur2(key) == home]
    async with AIOKafkaProducer(**client_options(cluster, asynchronous=True), compression_type="zstd") as producer:
        for start in range(0, len(keys), _COMMIT_SESSIONS):
            for number, key in enumerate(keys[start : start + _COMMIT_SESSIONS], start):
                original = originals[number % len(originals)]
                population.copies[original].append(key)
                state.entries.write(key.decode(), state.entries.stored[original.decode()].replace(original, key))
            records = [Received(value and bytes(value), 0, key) for key, value in state.write()]
            await publish(producer, topic, records, lambda _: home)


def _by_time(history: dict[bytes, list[Sent]], part: slice) -> list[Sent]:
    return sorted((sent for records in history.values() for sent in records[part]), key=lambda s: s[1].timestamp or 0)
