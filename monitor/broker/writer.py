"""Writes records outside any transaction. A batch at a time is several times cheaper than a call for each."""

import asyncio
from collections import defaultdict
from collections.abc import Coroutine, Iterable
from contextlib import AsyncExitStack
from math import inf
from threading import Event
from typing import Self

from monitor.broker.protocol.connection import Connection
from monitor.broker.protocol.fetcher import Fetcher
from monitor.broker.protocol.producer import IdempotentProducer, Outgoing, Producer, ProducerFailed, retried
from monitor.config.cluster import Cluster, Role
from monitor.errors import DivmonError
from monitor.kafka.admin import Forbidden, connect
from monitor.kafka.partitioning import partition_of

_BATCH_BYTES = 256 << 10
_COUNT_HOLDS_SECONDS = 60
_DELIVERY_SECONDS = 90
# A broker may refuse the compression and then the clock, and each refusal costs a producer.
_MOST_PRODUCERS = 4
# A topic that was just created takes a moment to reach every broker.
_LOOKS, _LOOK_SECONDS = 10, 0.1


class Unconfirmed(DivmonError):
    """The broker did not answer in time, so the records may have been written or not."""


class Writer:
    """It connects at its first use, and waits out outages. Each record is written once, in the order of the calls."""

    def __init__(self, cluster: Cluster, batch_bytes: int = _BATCH_BYTES) -> None:
        self._cluster = cluster
        self._batch_bytes = batch_bytes
        self._stack = AsyncExitStack()
        self._connecting = asyncio.Lock()
        self._connection: Connection | None = None
        self._producer: IdempotentProducer | None = None
        self._counts: dict[Role, tuple[int, float]] = {}  # each with the time until which it holds
        # Calls that come during one write share the next.
        self._turn = asyncio.Lock()
        self._next: tuple[Outgoing, asyncio.Task[DivmonError | None]] | None = None
        self._tasks: set[asyncio.Task[DivmonError | None]] = set()

    async def partitions(self, role: Role) -> int:
        now = asyncio.get_running_loop().time()
        if self._counts.get(role, (0, -inf))[1] < now:
            self._counts[role] = await retried(lambda: self._count(role)), now + _COUNT_HOLDS_SECONDS
        return self._counts[role][0]

    async def write(self, records: Outgoing) -> None:
        """Returns once the broker has them all, and raises `DivmonError` if it refuses. Cancelling stops no write."""
        if self._next is None:
            gathered: Outgoing = defaultdict(list)
            self._next = gathered, asyncio.create_task(self._write_in_turn(gathered))
            self._tasks.add(self._next[1])
            self._next[1].add_done_callback(self._tasks.discard)
        gathered, task = self._next
        for where, queue in records.items():
            gathered[where] += queue
        if failure := await asyncio.shield(task):
            raise type(failure)(*failure.args)

    async def close(self) -> None:
        """What has not been acknowledged is given up."""
        for task in self._tasks:
            task.cancel()
        await self._stack.aclose()

    async def _write_in_turn(self, records: Outgoing) -> DivmonError | None:
        async with self._turn:
            self._next = None
            for _ in range(_MOST_PRODUCERS):
                # One that has lost a batch has a gap in its sequence, so only one that succeeds is kept.
                producer, self._producer = self._producer, None
                try:
                    producer = producer or await retried(self._start)
                    await producer.write(records, lambda _: self._batch_bytes)
                except ProducerFailed as error:
                    cause = str(error)
                except DivmonError as error:
                    return error
                else:
                    self._producer = producer
                    return None
            self._counts.clear()
            return DivmonError(f"cannot write to Kafka ({cause}); run `divmon doctor`")

    async def _start(self) -> IdempotentProducer:
        return await Producer(await self._connect()).start_idempotent()

    async def _count(self, role: Role) -> int:
        topic, fetcher = self._cluster.topic(role), Fetcher(await self._connect())
        for _ in range(_LOOKS):
            if found := await fetcher.topics([topic]):
                return found[topic].partitions
            await asyncio.sleep(_LOOK_SECONDS)
        raise DivmonError(f"there is no topic {topic}; check --prefix, or start a worker, which creates it")

    async def _connect(self) -> Connection:
        async with self._connecting:
            if self._connection is None:
                self._connection = await self._stack.enter_async_context(Connection.opened(self._cluster))
            return self._connection


class Publisher:
    """A `Writer` for callers that have no event loop. It places each record by its key."""

    def __init__(self, cluster: Cluster, stop: Event | None = None, batch_bytes: int = _BATCH_BYTES) -> None:
        """Once `stop` is set, a broker that does not answer is not waited for, and records may be left unsent."""
        self._stop = stop or Event()
        self._cluster = cluster
        self._writer = Writer(cluster, batch_bytes)
        self._runner = asyncio.Runner()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._runner:
            self._runner.run(self._writer.close())

    def publish(self, role: Role, records: Iterable[tuple[str, bytes | None]]) -> None:
        """Each record is a key and a value. Returns once the broker has them all."""
        try:
            self._runner.run(self._until_stopped(asyncio.wait_for(self._publish(role, records), _DELIVERY_SECONDS)))
        except TimeoutError:
            where = ",".join(self._cluster.servers)
            raise Unconfirmed(f"cannot send to {where}: no answer in {_DELIVERY_SECONDS} s") from None
        except Forbidden:
            topic = self._cluster.topic(role)
            raise Forbidden(
                f"not allowed to write to topic {topic}; grant Write on it (see docs/operations/security.md)"
            ) from None

    async def _until_stopped(self, work: Coroutine[None, None, None]) -> None:
        task = asyncio.create_task(work)
        while not (await asyncio.wait([task], timeout=0.5))[0]:
            if self._stop.is_set():
                task.cancel()
                return
        task.result()

    async def _publish(self, role: Role, records: Iterable[tuple[str, bytes | None]]) -> None:
        count = await self._writer.partitions(role)
        placed: Outgoing = defaultdict(list)
        for key, value in records:
            placed[role, partition_of(count, key)].append((key.encode(), value, []))
        await self._writer.write(placed)


def write_records(
    cluster: Cluster, role: Role, records: Iterable[tuple[str, bytes | None]], batch_bytes: int = _BATCH_BYTES
) -> None:
    """Write a few keys and values on a connection of their own. A broker that cannot be used gets a plain message."""
    with connect(cluster), Publisher(cluster, batch_bytes=batch_bytes) as publisher:
        publisher.publish(role, records)
