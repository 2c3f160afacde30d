"""Writes to Kafka. A transaction takes three round trips, however many shards and partitions it covers."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple, TypeVar

from aiokafka.protocol import transaction as requests
from aiokafka.protocol.produce import ProduceRequest
from aiokafka.protocol.types import Int16, Int32, String
from aiokafka.record.default_records import DefaultRecordBatch, DefaultRecordBatchBuilder
from kafka import errors

from monitor.broker.protocol.connection import (
    GROUP,
    REQUEST_SECONDS,
    TRANSACTION,
    Connection,
    NoSuchPartition,
    Place,
    Unavailable,
)
from monitor.config.cluster import Role
from monitor.kafka.producer import adapt, codec, timestamp_ms

COMMIT_SECONDS = 20
# How long the broker lets a dead worker's transaction stay open: the first of these that it accepts.
_OPEN_SECONDS = (30, 20, 10, 5)
_FIRST_PAUSE, _LONGEST_PAUSE = 0.005, 0.5
_BATCH_BYTES = 900 << 10
_COMPRESSED_ABOVE = 16 << 10  # the compressor's start costs more than a smaller batch is worth
# State is mostly fingerprints, and tallies are packed numbers: neither shrinks enough to pay for it.
_UNCOMPRESSED: tuple[Role, ...] = ("state", "tallies")
_FENCED = (errors.InvalidProducerEpochError, errors.ProducerFencedError, errors.InvalidProducerIdMappingError)
_LEADER, _ALL_REPLICAS = 1, -1
_TEXT = String("utf-8")

T = TypeVar("T")
OutgoingRecord = tuple[bytes | None, bytes | memoryview | None, list[tuple[str, bytes]]]  # a key, a value and headers
Outgoing = dict[tuple[Role, int], list[OutgoingRecord]]  # by partition
Ends = dict[tuple[Role, int], int]  # by partition, the offset past a record


class ProducerFailed(Exception):
    """Nobody knows whether its last transaction took effect. The producer is of no more use."""


class _Batch(NamedTuple):
    where: tuple[Role, int]
    place: Place
    data: bytearray
    length: int  # in records


class _ProduceRequest(ProduceRequest):  # type: ignore[misc]
    """aiokafka's own encoding would copy every batch again at each level of the request."""

    def build(self, version: Any) -> Any:
        request = super().build(version)
        parts = [_TEXT.encode(request.transactional_id), Int16.encode(request.required_acks)]
        parts += Int32.encode(request.timeout), Int32.encode(len(request.topics))
        for topic, batches in request.topics:
            parts += _TEXT.encode(topic), Int32.encode(len(batches))
            for partition, batch in batches:
                parts += Int32.encode(partition), Int32.encode(len(batch)), batch
        request.encode = partial(b"".join, parts)
        return request


class Producer:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    async def append(self, place: Place, key: bytes, value: bytes) -> float | None:
        """Write one record outside any transaction. Returns the broker's time, if that topic stamps its records."""
        builder = DefaultRecordBatchBuilder(2, DefaultRecordBatch.CODEC_NONE, 0, -1, -1, -1, _BATCH_BYTES)
        builder.append(0, timestamp_ms(self._connection.cluster), key, value, [])
        request = partial(_ProduceRequest, None, _LEADER, REQUEST_SECONDS * 1000)
        (response,) = await self._connection.ask_leaders({place: (builder.build(),)}, request)
        ((_, ((_, code, _, stamp, *_),)),) = response.topics
        self._connection.check(code, place[0])
        return stamp / 1000 if stamp > 0 else None

    async def start_idempotent(self) -> "IdempotentProducer":
        response = await self._connection.ask_any(requests.InitProducerIdRequest(None, 0))
        _check(self._connection, response.error_code, "a producer id")
        return IdempotentProducer(self._connection, None, response.producer_id, response.producer_epoch)

    async def start(self, transactional_id: str) -> "TransactionalProducer":
        """This fences every earlier producer of that id, and returns once its last transaction is decided."""

        async def attempt() -> TransactionalProducer:
            for seconds in _OPEN_SECONDS:
                request = requests.InitProducerIdRequest(transactional_id, seconds * 1000)
                response = await self._connection.ask_coordinator(TRANSACTION, transactional_id, request)
                if response.error_code != errors.InvalidTransactionTimeoutError.errno:
                    break
            _check(self._connection, response.error_code, f"the transactional id {transactional_id}")
            return TransactionalProducer(
                self._connection, transactional_id, response.producer_id, response.producer_epoch
            )

        async with _time_limit():
            return await retried(attempt)


class IdempotentProducer:
    """A batch can be sent again without harm: the broker knows a repeat by its sequence number."""

    def __init__(self, connection: Connection, transactional_id: str | None, producer_id: int, epoch: int) -> None:
        self.id = transactional_id or ""
        self._connection = connection
        self._identity = producer_id, epoch
        self._sequences: dict[Place, int] = defaultdict(int)

    async def write(self, records: Outgoing, room: Callable[[Role], int]) -> Ends:
        """Takes from `records` what the broker has acknowledged. Returns where each partition's records end.

        It waits out any outage. `room` gives the size of a batch; a record that is larger goes alone.
        """
        ends: Ends = {}
        # A request holds one batch for each partition.
        while unsent := {where: queue for where, queue in records.items() if queue}:
            batches = [self._batch(where, queue, room(where[0])) for where, queue in unsent.items()]
            await retried(partial(self._produce, {batch.place: batch for batch in batches}, records, ends))
        return ends

    async def _produce(self, batches: dict[Place, _Batch], records: Outgoing, ends: Ends) -> None:
        """Those of `batches` that are stored are taken out of it."""
        request = partial(_ProduceRequest, self.id or None, _ALL_REPLICAS, REQUEST_SECONDS * 1000)
        try:
            responses = await self._connection.ask_leaders({at: (each.data,) for at, each in batches.items()}, request)
        except NoSuchPartition as error:  # asking again would go on for ever
            raise ProducerFailed(str(error)) from None
        results = [(topic, each) for response in responses for topic, found in response.topics for each in found]
        for topic, (partition, code, offset, *_) in sorted(results, key=lambda result: result[1][1] != 0):
            _check(self._connection, code, topic)
            batch = batches.pop((topic, partition))
            ends[batch.where] = offset + batch.length
            del records[batch.where][: batch.length]
        if batches:
            raise Unavailable("the broker left partitions out of its answer")

    def _batch(self, where: tuple[Role, int], records: list[OutgoingRecord], room: int) -> _Batch:
        """The first of these records."""
        cluster, (role, partition) = self._connection.cluster, where
        place, now = (cluster.topic(role), partition), timestamp_ms(cluster)
        sizes = accumulate(len(value or b"") for _, value, _ in records)
        compress = role not in _UNCOMPRESSED and any(size > _COMPRESSED_ABOVE for size in sizes)
        compression = codec(cluster) if compress else DefaultRecordBatch.CODEC_NONE
        sequence, count = self._sequences[place], 0
        builder = DefaultRecordBatchBuilder(2, compression, bool(self.id), *self._identity, sequence, room)
        # An empty batch takes a record of any size.
        while count < len(records) and builder.append(count, now, *records[count]):
            count += 1
        self._sequences[place] = (sequence + count) % (1 << 31)
        return _Batch(where, place, builder.build(), count)


class TransactionalProducer(IdempotentProducer):
    async def commit(self, records: Outgoing, offsets: Mapping[Place, int], room: Callable[[Role], int]) -> Ends:
        """Write `records` and the group's `offsets` atomically."""
        topic = self._connection.cluster.topic
        topics = _by_topic({(topic(role), partition): partition for role, partition in records})
        async with _time_limit():
            await retried(partial(self._add_partitions, topics))
            ends = await self.write(records, lambda role: min(room(role), _BATCH_BYTES))
            if offsets:
                await retried(partial(self._add_offsets, offsets))
            await retried(self.end)
        return ends

    async def end(self) -> None:
        """It names no transaction, so one that arrived late would commit half of the next (KIP-890).

        After one that got no answer the producer is therefore given up. Starting its own id again would not do: that
        would undo the fence of a worker that has taken over meanwhile.
        """
        try:
            response = await self._ask(requests.EndTxnRequest(self.id, *self._identity, True))
        except Unavailable as error:
            raise ProducerFailed(f"a commit got no answer: {error}") from None
        _check(self._connection, response.error_code, "a commit")

    async def _add_partitions(self, topics: list[tuple[str, list[int]]]) -> None:
        self._check_all(await self._ask(requests.AddPartitionsToTxnRequest(self.id, *self._identity, topics)))

    async def _add_offsets(self, offsets: Mapping[Place, int]) -> None:
        group = self._connection.cluster.group
        response = await self._ask(requests.AddOffsetsToTxnRequest(self.id, *self._identity, group))
        _check(self._connection, response.error_code, f"group {group}")
        topics = _by_topic({place: (place[1], offset, "") for place, offset in offsets.items()})
        request = requests.TxnOffsetCommitRequest(self.id, group, *self._identity, topics)
        self._check_all(await self._connection.ask_coordinator(GROUP, group, request))

    async def _ask(self, request: Any) -> Any:
        return await self._connection.ask_coordinator(TRANSACTION, self.id, request)

    def _check_all(self, response: Any) -> None:
        for topic, partitions in response.errors:
            for _, code in partitions:
                if code and code != errors.OperationNotAttemptedError.errno:  # another partition has the cause
                    _check(self._connection, code, topic)


def _by_topic(values: Mapping[Place, T]) -> list[tuple[str, list[T]]]:
    topics = defaultdict(list)
    for (topic, _), value in values.items():
        topics[topic].append(value)
    return list(topics.items())


def _check(connection: Connection, code: int, subject: str) -> None:
    """Raises `Unavailable` only where the same request may yet succeed."""
    if not code:
        return
    error = errors.for_code(code)
    if error in _FENCED:
        raise ProducerFailed("fenced")
    if error is errors.ConcurrentTransactionsError:  # the last commit is still being recorded
        raise Unavailable(error.__name__)
    if adapt(connection.cluster, error()):
        raise ProducerFailed(f"{error.__name__} on {subject}")
    try:
        connection.check(code, subject)
    except Unavailable as failure:
        if not error.retriable:
            raise ProducerFailed(str(failure)) from None
        raise


async def retried(attempt: Callable[[], Awaitable[T]]) -> T:
    """Try again for as long as the broker is unavailable."""
    pause = _FIRST_PAUSE
    while True:
        try:
            return await attempt()
        except Unavailable as error:
            try:
                await asyncio.sleep(pause)
            except asyncio.CancelledError as cancelled:
                raise cancelled from error  # so that a timeout can name its cause
            pause = min(2 * pause, _LONGEST_PAUSE)


@asynccontextmanager
async def _time_limit() -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(COMMIT_SECONDS):
            yield
    except TimeoutError as error:
        cause = error.__cause__ and error.__cause__.__cause__
        raise ProducerFailed(f"timed out after {cause}" if cause else "timed out") from None
