"""Gets what each request says to Kafka once, however often an exporter sends the request."""

import asyncio
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress

from aiokafka import AIOKafkaProducer, errors
from aiokafka.producer.message_accumulator import BatchBuilder

from monitor.config.cluster import Cluster, Role
from monitor.ingest.spans.converter import BadSpan, Converted
from monitor.ingest.spans.nodes import Fragment, encode_records
from monitor.kafka.partitioning import partition_of
from monitor.kafka.producer import adapt, async_producer, timestamp_ms

_REMEMBERED = 10_000
_BATCH_BYTES = 256 << 10
_OVERHEAD_BYTES = 400  # what holding one span costs, beside its text
_STOP_SECONDS = 1

_Record = tuple[bytes | None, bytes, list[tuple[str, bytes]]]  # key, value and headers


class Full(Exception):
    """Too much is waiting for Kafka."""


class Delivery:
    """A delivery outlives a request that stops waiting for it, and the exporter's next attempt joins it.

    The core knows a repeat only among a session's last 100 actions, so writing a long request twice would raise flags.
    """

    def __init__(self, cluster: Cluster, capacity: int, max_record_bytes: int) -> None:
        self._cluster = cluster
        self._room = capacity
        self._max_record_bytes = max_record_bytes
        self._producer: AIOKafkaProducer | None = None
        self._turn = asyncio.Lock()  # requests reach each partition in the order in which they came
        self._running: dict[bytes, asyncio.Task[Exception | None]] = {}
        self._done: OrderedDict[bytes, None] = OrderedDict()

    async def deliver(self, converted: Converted, digest: bytes, delivered: Callable[[], None]) -> None:
        """Returns once Kafka has it all. Raises `Full` or a `KafkaError`. Cancelled, it leaves the delivery on.

        `digest` tells this request from others, and `delivered` is called once for all its attempts.
        """
        if not converted.spans or digest in self._done:
            return
        if digest not in self._running:
            if self._room <= 0:
                raise Full
            size = _size(converted)
            self._room -= size
            self._running[digest] = asyncio.create_task(self._run(converted, digest, size, delivered))
        if failure := await asyncio.shield(self._running[digest]):
            raise failure

    async def close(self) -> None:
        for task in list(self._running.values()):
            task.cancel()
        await self._discard(self._producer)

    async def _run(
        self, converted: Converted, digest: bytes, size: int, delivered: Callable[[], None]
    ) -> Exception | None:
        try:
            failure = await self._write(converted)
            while failure and adapt(self._cluster, failure):
                failure = await self._write(converted)
        finally:
            self._room += size
            del self._running[digest]
        if failure is None:
            self._done[digest] = None
            if len(self._done) > _REMEMBERED:
                self._done.popitem(last=False)
            delivered()
        return failure

    async def _write(self, converted: Converted) -> Exception | None:
        producer, sent = None, list[asyncio.Future[object]]()
        failures: list[Exception] = []
        try:
            async with self._turn:
                producer = self._producer = self._producer or await self._start()
                for (role, partition), records in (await self._placed(producer, converted)).items():
                    for batch in self._batches(producer, records):
                        sent.append(await _send(producer, batch, self._cluster.topic(role), partition))
        except errors.KafkaError as error:
            failures.append(error)
        results = await asyncio.gather(*sent, return_exceptions=True)
        if failures := failures + [result for result in results if isinstance(result, Exception)]:
            # An idempotent producer that has lost a batch has a gap in its sequence, and is of no more use.
            await self._discard(producer)
        return failures[0] if failures else None

    async def _start(self) -> AIOKafkaProducer:
        producer = async_producer(
            self._cluster,
            client_id="divmon-otlp",
            max_batch_size=_BATCH_BYTES,
            max_request_size=2 * self._max_record_bytes + _BATCH_BYTES,
        )
        try:
            await producer.start()
        except BaseException:
            await producer.stop()
            raise
        return producer

    async def _placed(self, producer: AIOKafkaProducer, converted: Converted) -> dict[tuple[Role, int], list[_Record]]:
        async def partitions(role: Role) -> int:
            return len(await producer.partitions_for(self._cluster.topic(role)))

        placed: dict[tuple[Role, int], list[_Record]] = defaultdict(list)
        count = await partitions("actions")
        for _, _, session_id, value in converted.actions:
            placed["actions", partition_of(count, session_id)].append((session_id.encode(), value, []))
        count = await partitions("spans")
        for lasting, fragments in ((True, converted.lasting), (False, converted.passing)):
            by_partition: dict[int, list[Fragment]] = defaultdict(list)
            for fragment in fragments:
                by_partition[partition_of(count, fragment.key)].append(fragment)
            for partition, own in by_partition.items():
                placed["spans", partition] += [(None, value, []) for value in encode_records(lasting, own)]
        for bad in converted.bad:
            partition = partition_of(await partitions("dead-letters"), bad.trace_id)
            placed["dead-letters", partition].append(_dead_letter(bad, self._max_record_bytes // 2))
        return placed

    def _batches(self, producer: AIOKafkaProducer, records: list[_Record]) -> Iterator[BatchBuilder]:
        batch, timestamp = producer.create_batch(), timestamp_ms(self._cluster)
        for key, value, headers in records:
            while batch.append(timestamp=timestamp, key=key, value=value, headers=headers) is None:
                yield batch  # an empty one takes a record of any size
                batch = producer.create_batch()
        yield batch

    async def _discard(self, producer: AIOKafkaProducer | None) -> None:
        if producer is self._producer:
            self._producer = None
            if producer is not None:
                await asyncio.wait([asyncio.create_task(producer.stop())], timeout=_STOP_SECONDS)


async def _send(producer: AIOKafkaProducer, batch: BatchBuilder, topic: str, partition: int) -> asyncio.Future[object]:
    while True:
        # A timeout says only that the queue is still full. Giving up half way would lead to a repeat of that half.
        with suppress(errors.KafkaTimeoutError):
            return await producer.send_batch(batch, topic, partition=partition)  # type: ignore[no-any-return]


def _size(converted: Converted) -> int:
    return (
        converted.spans * _OVERHEAD_BYTES
        + sum(len(action.value) for action in converted.actions)
        + sum(len(fragment.nodes) for fragment in converted.lasting)
        + sum(len(bad.encoded) for bad in converted.bad)
    )


def _dead_letter(bad: BadSpan, room: int) -> _Record:
    about = {"reason": "bad_span", "detail": bad.cause, "topic": "otlp", "partition": "-1", "offset": "-1"}
    if len(bad.encoded) > room:
        about["truncated"] = str(len(bad.encoded))
    return (
        bad.trace_id[:64].encode() or None,
        bad.encoded[:room],
        [(name, text.encode()) for name, text in about.items()],
    )
