"""Gets each request's actions to Kafka once, however often an exporter sends the request."""

import asyncio
from collections import OrderedDict
from contextlib import suppress

from aiokafka import AIOKafkaProducer, errors
from xxhash import xxh3_128

from monitor.config.cluster import Cluster
from monitor.ingest.otlp.actions import Keyed
from monitor.kafka.auth.options import client_options
from monitor.kafka.partitioning import partitioner

_REMEMBERED = 10_000
_BATCH_BYTES = 256 << 10
_ACTIONS_A_TURN = 500  # of the event loop, which the worker shares
_OVERHEAD_BYTES = 400  # what holding one action costs, beside its text
_STOP_SECONDS = 1


class Full(Exception):
    """Too much is waiting for Kafka."""


class Delivery:
    """A delivery outlives a request that stops waiting for it, and the exporter's next attempt joins it.

    The core knows a repeat only among a session's last 100 actions, so writing a long request twice would raise flags.
    """

    def __init__(self, cluster: Cluster, capacity: int, max_record_bytes: int) -> None:
        self._options = client_options(cluster, asynchronous=True)
        self._topic = cluster.topic("actions")
        self._room = capacity
        self._max_record_bytes = max_record_bytes
        self._producer: AIOKafkaProducer | None = None
        self._turn = asyncio.Lock()  # requests reach each partition in the order in which they came
        self._running: dict[bytes, asyncio.Task[Exception | None]] = {}
        self._done: OrderedDict[bytes, None] = OrderedDict()

    @staticmethod
    def measure(actions: list[Keyed]) -> tuple[bytes, int]:
        """What tells these actions from others, and the memory that they take."""
        digest = xxh3_128()
        for action in actions:
            digest.update(action.value)
        return digest.digest(), sum(len(action.value) + _OVERHEAD_BYTES for action in actions)

    async def deliver(self, actions: list[Keyed], digest: bytes, size: int) -> None:
        """Returns once Kafka has them all. Raises `Full` or a `KafkaError`. Cancelled, it leaves the delivery on."""
        if not actions or digest in self._done:
            return
        if digest not in self._running:
            if self._room <= 0:
                raise Full
            self._room -= size
            self._running[digest] = asyncio.create_task(self._run(actions, digest, size))
        if failure := await asyncio.shield(self._running[digest]):
            raise failure

    async def close(self) -> None:
        for task in list(self._running.values()):
            task.cancel()
        await self._discard(self._producer)

    async def _run(self, actions: list[Keyed], digest: bytes, size: int) -> Exception | None:
        producer = None
        try:
            async with self._turn:
                producer = self._producer = self._producer or await self._start()
                sent = await self._send(producer, actions)
            failure = None
            for future in sent:  # every one, or asyncio logs each failure that nobody looked at
                try:
                    await future
                except errors.KafkaError as error:
                    failure = error
            if failure:
                raise failure
        except errors.KafkaError as error:
            # An idempotent producer that has lost a batch has a gap in its sequence, and is of no more use.
            await self._discard(producer)
            return error  # type: ignore[no-any-return]
        finally:
            self._room += size
            del self._running[digest]
        self._done[digest] = None
        if len(self._done) > _REMEMBERED:
            self._done.popitem(last=False)
        return None

    async def _start(self) -> AIOKafkaProducer:
        producer = AIOKafkaProducer(
            **self._options,
            client_id="divmon-otlp",
            enable_idempotence=True,
            compression_type="zstd",
            max_batch_size=_BATCH_BYTES,
            max_request_size=2 * self._max_record_bytes + _BATCH_BYTES,
        )
        try:
            await producer.start()
        except BaseException:
            await producer.stop()
            raise
        return producer

    async def _send(self, producer: AIOKafkaProducer, actions: list[Keyed]) -> list[asyncio.Future[object]]:
        partition_of = partitioner(len(await producer.partitions_for(self._topic)))
        sent: list[asyncio.Future[object]] = []
        while len(sent) < len(actions):
            _, session_id, value = actions[len(sent)]
            # A timeout says only that the queue is still full. Giving up half way would lead to a repeat of that half.
            with suppress(errors.KafkaTimeoutError):
                sent.append(await producer.send(self._topic, value, session_id.encode(), partition_of(session_id)))
            if len(sent) % _ACTIONS_A_TURN == 0:
                await asyncio.sleep(0)
        return sent

    async def _discard(self, producer: AIOKafkaProducer | None) -> None:
        if producer is self._producer:
            self._producer = None
            if producer is not None:
                await asyncio.wait([asyncio.create_task(producer.stop())], timeout=_STOP_SECONDS)
