"""Every private name of aiokafka that the worker uses. The library is pinned, and each use has a test."""

import asyncio
from collections.abc import Iterator

from aiokafka import AIOKafkaConsumer
from aiokafka.record.default_records import _DefaultRecordBatchPy
from aiokafka.record.util import decode_varint_py as varint

from monitor.core.results import Received

# A batch starts with its first offset and the length of the rest.
_OFFSET, _PREFIX = 8, 12


def check_membership(consumer: AIOKafkaConsumer) -> None:
    """Raise the failure that has ended a consumer's place in its group. It would show it only to whoever polls it."""
    consumer._coordinator.check_errors()


def request_rejoin(consumer: AIOKafkaConsumer) -> None:
    if consumer._coordinator is not None:
        consumer._coordinator.request_rejoin()


async def abandon(consumer: AIOKafkaConsumer) -> None:
    """Stop a consumer that has failed. Its own `stop` may never end, or raise before it closes the connections."""
    await asyncio.wait([asyncio.create_task(consumer.stop())], timeout=1)
    await consumer._client.close()


def without_headers(data: bytes, base_offset: int) -> Iterator[Received]:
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
