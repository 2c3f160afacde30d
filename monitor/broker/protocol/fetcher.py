"""What the worker asks of the broker without changing anything: records, offsets and topics."""

from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from contextlib import asynccontextmanager
from typing import NamedTuple, Self

from aiokafka.errors import OffsetOutOfRangeError, UnknownTopicOrPartitionError
from aiokafka.protocol.commit import OffsetFetchRequest
from aiokafka.protocol.fetch import FetchRequest
from aiokafka.protocol.offset import OffsetRequest
from aiokafka.record.control_record import ABORT_MARKER, ControlRecord
from aiokafka.record.default_records import _DefaultRecordBatchPy
from aiokafka.record.memory_records import MemoryRecords
from aiokafka.record.util import decode_varint_py as varint

from monitor.broker.protocol.connection import GROUP, Connection, Place, Unavailable
from monitor.broker.protocol.metadata import TopicFacts, TopicsRequest, topics_in
from monitor.config.cluster import Cluster
from monitor.core.records.types import Source
from monitor.core.results import Received
from monitor.kafka.embedded import Aborted, Aborts

EARLIEST, LATEST = -2, -1
_READ_UNCOMMITTED, _READ_COMMITTED = 0, 1
_PARTITION_BYTES = 1 << 20
_RESPONSE_BYTES = 64 << 20
# A batch starts with its first offset and the length of the rest.
_OFFSET, _PREFIX = 8, 12


class Fetched(NamedTuple):
    end: int  # the partition's end offset
    stable: int  # where the first transaction that is still open starts, or `end`
    batches: Iterator[tuple[list[Source], int]]  # committed records, and the offset that follows them


class Fetcher:
    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self._aborts: dict[Place, Aborts] = defaultdict(Aborts)

    @classmethod
    @asynccontextmanager
    async def connected(cls, cluster: Cluster) -> AsyncIterator[Self]:
        async with Connection.opened(cluster) as connection:
            yield cls(connection)

    async def topics(self, names: Iterable[str]) -> dict[str, TopicFacts]:
        """Those that exist."""
        found = {}
        for code, name, facts in topics_in(await self.connection.ask_any(TopicsRequest(names))):
            if code != UnknownTopicOrPartitionError.errno:
                self.connection.check(code, name)
                found[name] = facts
        return found

    async def offsets(self, places: Iterable[Place], which: int) -> dict[Place, int]:
        found = {}
        for response in await self.connection.ask_leaders(
            dict.fromkeys(places, (which,)), lambda topics: OffsetRequest(-1, _READ_UNCOMMITTED, topics)
        ):
            for topic, partitions in response.topics:
                for partition, code, _, offset, *_ in partitions:
                    self.connection.check(code, topic)
                    found[topic, partition] = offset
        return found

    async def group_offsets(self, group: str, partitions: Mapping[str, int]) -> dict[Place, int]:
        """For topics with these partition counts; -1 where the group has none."""
        request = OffsetFetchRequest(group, [(topic, list(range(count))) for topic, count in partitions.items()])
        response = await self.connection.ask_coordinator(GROUP, group, request)
        self.connection.check(response.error_code, f"group {group}")
        return {(topic, each[0]): each[1] for topic, found in response.topics for each in found}

    async def fetch(self, offsets: Mapping[Place, int]) -> dict[Place, Fetched | None]:
        """What each partition has from its offset on, without waiting for more. None if the offset is out of range.

        A client that is over its quota is told of no partition.
        """
        found: dict[Place, Fetched | None] = {}
        for response in await self.connection.ask_leaders(
            {place: (offset, _PARTITION_BYTES) for place, offset in offsets.items()},
            lambda topics: FetchRequest(0, 0, _RESPONSE_BYTES, _READ_COMMITTED, topics),
        ):
            self.connection.check(getattr(response, "error_code", 0), "a fetch")
            for topic, partitions in response.topics:
                for partition, code, end, stable, *rest in partitions:
                    place = topic, partition
                    if code == OffsetOutOfRangeError.errno:
                        found[place] = None
                        continue
                    self.connection.check(code, topic)
                    data, aborted = rest[-1], rest[-3 if response.API_VERSION >= 11 else -2] or []
                    if data and aborted and self.connection.embedded:
                        aborted = self._aborts[place].current(aborted, data, offsets[place])
                    found[place] = Fetched(end, stable, _committed(data, aborted, offsets[place]))
        return found


def _committed(data: bytes | None, aborted: list[Aborted], offset: int) -> Iterator[tuple[list[Source], int]]:
    if not data:
        return
    ahead = sorted(aborted, key=lambda transaction: transaction[1], reverse=True)
    aborting: set[int] = set()
    batches = MemoryRecords(data)
    while batches.has_next():
        batch = batches.next_batch()
        if not batch.validate_crc():
            raise Unavailable(f"the batch at offset {batch.base_offset} is corrupt")
        while ahead and ahead[-1][1] < batch.next_offset:
            aborting.add(ahead.pop()[0])
        records = []
        if batch.is_control_batch:
            if aborting and any(ControlRecord.parse(marker.key) == ABORT_MARKER for marker in batch):
                aborting.discard(batch.producer_id)
        elif not (aborting and batch.is_transactional and batch.producer_id in aborting):
            try:
                records = list(batch)
            except UnicodeDecodeError:
                records = list(_without_headers(data, batch.base_offset))
            if batch.base_offset < offset:
                records = [record for record in records if record.offset >= offset]
        if batch.next_offset > offset:
            yield records, batch.next_offset


def _without_headers(data: bytes, base_offset: int) -> Iterator[Received]:
    """The records of that batch of `data`, one of whose header names is not UTF-8.

    Brokers accept those, and the parsers of both client libraries fail on them.
    """
    start = end = 0
    while not end or int.from_bytes(data[start : start + _OFFSET]) != base_offset:
        start = end
        end = start + _PREFIX + int.from_bytes(data[start + _OFFSET : start + _PREFIX])
    batch = _DefaultRecordBatchPy(data[start:end])
    batch._maybe_uncompress()
    buffer, following = batch._buffer, batch._pos
    while following < len(buffer):
        length, position = varint(buffer, following)
        following = position + length
        time_delta, position = varint(buffer, position + 1)
        offset_delta, position = varint(buffer, position)
        fields = []
        for _ in ("key", "value"):
            length, position = varint(buffer, position)
            fields.append(None if length < 0 else bytes(buffer[position : position + length]))
            position += max(length, 0)
        timestamp = batch.max_timestamp if batch.timestamp_type else batch.first_timestamp + time_delta
        yield Received(fields[1], base_offset + offset_delta, fields[0], timestamp)
