"""Writes to Kafka. A transaction takes three round trips, however many shards and partitions it covers."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import asynccontextmanager
from functools import partial
from typing import Any, TypeVar

from aiokafka.protocol import transaction as requests
from aiokafka.protocol.produce import ProduceRequest
from aiokafka.protocol.types import Int16, Int32, String
from aiokafka.record.default_records import DefaultRecordBatch, DefaultRecordBatchBuilder
from kafka import errors

from monitor.config.cluster import Role
from monitor.kafka.producer import adapt, codec, timestamp_ms
from monitor.stream.commit.uncommitted import OutgoingRecord, TransactionRecords
from monitor.stream.connection import GROUP, REQUEST_SECONDS, TRANSACTION, Connection, Place, Unavailable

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
Ends = dict[tuple[Role, int], int]  # by partition, the offset past a record


class TransactionFailed(Exception):
    """Nobody knows whether it took effect. Its producer is of no more use, and its shards must be restored."""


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
            return await _retried(attempt)


class TransactionalProducer:
    """Every request can be sent again without harm: the broker knows a repeated batch by its sequence number."""

    def __init__(self, connection: Connection, transactional_id: str, producer_id: int, epoch: int) -> None:
        self.id = transactional_id
        self._connection = connection
        self._identity = producer_id, epoch
        self._sequences: dict[Place, int] = defaultdict(int)

    async def commit(self, records: TransactionRecords, offsets: Mapping[Place, int]) -> Ends:
        """Write `records` and the group's `offsets` atomically. Returns where each partition's records end."""
        cluster = self._connection.cluster
        partitions = {(cluster.topic(role), partition): (role, partition) for role, partition in records.by_partition}
        queues = {
            place: self._batches(place, where[0], records.by_partition[where], records.room(where[0]))
            for place, where in partitions.items()
        }
        ends: dict[Place, int] = {}
        async with _time_limit():
            await _retried(partial(self._add_partitions, _by_topic({place: place[1] for place in partitions})))
            # A request holds one batch for each partition.
            while batches := {place: batch for place, queue in queues.items() if (batch := next(queue, None))}:
                await _retried(partial(self._produce, batches, ends))
            if offsets:
                await _retried(partial(self._add_offsets, offsets))
            await _retried(self.end)
        return {partitions[place]: end for place, end in ends.items()}

    async def end(self) -> None:
        response = await self._ask(requests.EndTxnRequest(self.id, *self._identity, True))
        _check(self._connection, response.error_code, "a commit")

    async def _add_partitions(self, topics: list[tuple[str, list[int]]]) -> None:
        self._check_all(await self._ask(requests.AddPartitionsToTxnRequest(self.id, *self._identity, topics)))

    async def _produce(self, batches: dict[Place, tuple[bytearray, int]], ends: dict[Place, int]) -> None:
        """Those of `batches` that are stored are taken out of it."""
        request = partial(_ProduceRequest, self.id, _ALL_REPLICAS, REQUEST_SECONDS * 1000)
        responses = await self._connection.ask_leaders({place: batch[:1] for place, batch in batches.items()}, request)
        results = [(topic, each) for response in responses for topic, found in response.topics for each in found]
        for topic, (partition, code, offset, *_) in sorted(results, key=lambda result: result[1][1] != 0):
            _check(self._connection, code, topic)
            ends[topic, partition] = offset + batches.pop((topic, partition))[1]
        if batches:
            raise Unavailable("the broker left partitions out of its answer")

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

    def _batches(
        self, place: Place, role: Role, records: list[OutgoingRecord], room: int
    ) -> Iterator[tuple[bytearray, int]]:
        """Each batch, with how many records it holds."""
        cluster = self._connection.cluster
        compress = role not in _UNCOMPRESSED and sum(len(value or b"") for _, value, _ in records) > _COMPRESSED_ABOVE
        compression = codec(cluster) if compress else DefaultRecordBatch.CODEC_NONE
        now, start = timestamp_ms(cluster), 0
        while start < len(records):
            sequence = self._sequences[place]
            builder = DefaultRecordBatchBuilder(2, compression, 1, *self._identity, sequence, min(_BATCH_BYTES, room))
            count = 0
            # An empty batch takes a record of any size.
            while start + count < len(records) and builder.append(count, now, *records[start + count]):
                count += 1
            start += count
            self._sequences[place] = (sequence + count) % (1 << 31)
            yield builder.build(), count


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
        raise TransactionFailed("fenced")
    if error is errors.ConcurrentTransactionsError:  # the last commit is still being recorded
        raise Unavailable(error.__name__)
    if adapt(connection.cluster, error()):
        raise TransactionFailed(f"{error.__name__} on {subject}")
    try:
        connection.check(code, subject)
    except Unavailable as failure:
        if not error.retriable:
            raise TransactionFailed(str(failure)) from None
        raise


async def _retried(attempt: Callable[[], Awaitable[T]]) -> T:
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
        raise TransactionFailed(f"timed out after {cause}" if cause else "timed out") from None
