"""A million live sessions: peak memory, and the time to fail over.

Their events would take too long to send. So a real worker builds the state of a few sessions, which is then copied
under new ids of the same length.
"""

import asyncio
import time
from collections import defaultdict
from contextlib import suppress
from itertools import count, islice

from aiokafka import AIOKafkaProducer
from msgspec.structs import replace

from benchmarks import report
from benchmarks.inputs import Sent, live_sessions
from benchmarks.options import Options
from benchmarks.topics import PARTITIONS, load, murmur2, publish, scratch
from benchmarks.worker import Worker
from monitor.broker.protocol.fetcher import Fetcher
from monitor.config.cluster import Cluster
from monitor.core.results import Received
from monitor.core.rules import Rules
from monitor.core.session import SessionState
from monitor.engine.engine import Engine
from monitor.kafka.auth.options import client_options
from monitor.stream.state import changelog

ROWS = ("million",)
_STEPS = 20
_ORIGINALS = 2_000
_COMMIT_SESSIONS = 10_000


async def run(options: Options) -> None:
    sessions, rows = options.scaled(1_000_000, least=_ORIGINALS), []

    def note(what: str, worker: Worker, began: float) -> None:
        rows.append((what, f"{time.monotonic() - began:.1f}", f"{worker.usage().memory / report.MB:,.0f}"))
        report.progress(": ".join(rows[-1]))

    with scratch(options.cluster) as cluster:
        next_step = await _populate(cluster, sessions)
        with Worker(cluster) as first:
            began = time.monotonic()
            await _holding(sessions, first)
            note("A worker starts, and restores them all", first, began)
            began = time.monotonic()
            loaded = await load(cluster, next_step)
            await first.reach("judged", loaded.events)
            # For one grace a prediction is held in another form; then its session is written again.
            await asyncio.sleep(Rules().grace + 2)
            await first.rest()
            await first.reach("open_events", sessions)
            note("Every session takes a step at once, and a grace passes", first, began)
        began = time.monotonic()
        with Worker(cluster) as second:
            await _holding(sessions, second)
            note("That worker is killed, and a new one starts and takes them all", second, began)
            began = time.monotonic()
            with Worker(cluster) as third:
                await _holding(sessions, second, third)
                note("Another joins, and takes half", third, began)
                second.kill()
                began = time.monotonic()
                await _holding(sessions, third)
                note("One of the two is killed, and the other takes its half", third, began)
    report.table(
        f"{sessions:,} live sessions",
        ("", "seconds", "peak MB so far"),
        rows,
        f"Each simulated session has {_STEPS - 1} settled steps and an open prediction, and then settles one more step "
        "and predicts another. A kill is SIGKILL. The time ends when the workers are ready and hold every session.",
    )


async def _holding(sessions: int, *workers: Worker) -> None:
    async def held() -> bool:
        with suppress(OSError):
            scrapes = [await worker.metrics() for worker in workers]
            shared = all(one["ready"] and one["shards"] == PARTITIONS // len(workers) for one in scrapes)
            return shared and sum(one["sessions"] for one in scrapes) == sessions
        return False

    await workers[-1].until(held, f"holding its share of {sessions:,} sessions", pause=0.2)


async def _populate(cluster: Cluster, sessions: int) -> list[Sent]:
    """Fill the state topic. Returns the records with which every session takes its open step and predicts another."""
    history: dict[bytes, list[Sent]] = defaultdict(list)
    for stream, record in live_sessions(_ORIGINALS, _STEPS):
        history[record.key or b""].append((stream, record))

    def by_time(part: slice) -> list[Sent]:
        return sorted((sent for each in history.values() for sent in each[part]), key=lambda s: s[1].timestamp or 0)

    past = await load(cluster, by_time(slice(-2)))
    with Worker(cluster) as worker:
        await worker.ready()
        await worker.reach("judged", past.events - _ORIGINALS)
        await worker.stop()

    shards: dict[int, list[bytes]] = defaultdict(list)
    for key in islice((b"c-%024x" % number for number in count()), sessions - _ORIGINALS):
        shards[murmur2(key)].append(key)
    copies = {key: [key] for key in history}
    for shard, keys in shards.items():
        await _copy(cluster, shard, keys, copies)
    return [
        (stream, Received(record.value.replace(record.key, key), 0, key, record.timestamp))
        for stream, record in by_time(slice(-2, None))
        for key in copies[record.key]
    ]


async def _copy(cluster: Cluster, shard: int, keys: list[bytes], copies: dict[bytes, list[bytes]]) -> None:
    topic = cluster.topic("state")
    async with Fetcher.connected(cluster) as fetcher:
        state = await changelog.restore(fetcher, (topic, shard), PARTITIONS)
    store = Engine(Rules(), state.entries).store
    originals = [key for key in copies if murmur2(key) == shard]
    async with AIOKafkaProducer(**client_options(cluster, asynchronous=True), compression_type="zstd") as producer:
        for start in range(0, len(keys), _COMMIT_SESSIONS):
            for number, key in enumerate(keys[start : start + _COMMIT_SESSIONS], start):
                original = originals[number % len(originals)]
                copies[original].append(key)
                store.put(_renamed(store.take(original.decode()), key))
            records = [Received(value and bytes(value), 0, key) for key, value in state.write()]
            await publish(producer, topic, records, lambda _: shard)


def _renamed(session: SessionState, key: bytes) -> SessionState:
    held = []
    for record in session.buffer.records:
        source = replace(record.source, value=record.source.value.replace(record.source.key, key), key=key)
        held.append(replace(record, source=source))
    return replace(session, id=key.decode(), buffer=replace(session.buffer, records=held), summary=None)
