"""Records that arrive at a shard other than their session's home travel there in bundles, on the routed topic."""

import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from math import isfinite
from typing import Literal

import msgspec
from msgspec import Struct

from monitor.core.records.types import Source
from monitor.core.results import Received, Stream
from monitor.kafka.partitioning import partition_of

VERSION = 1
BUNDLE_BYTES = 256 << 10
FRAMING = 128  # more than a bundle of one record needs besides that record's key and value


class Bundle(Struct, array_like=True):
    """Records of one input partition, as they were received. Its key says between which times they arrived."""

    version: Literal[1]
    stream: Stream
    partition: int
    orderly: bool
    records: list[Received]


_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Bundle).decode


def pack(stream: Stream, partition: int, orderly: bool, sources: Iterable[Source], room: int) -> Iterator[bytes]:
    """Only a bundle of one record can be larger than `room`."""
    rows = [(source.value, source.offset, source.key, source.timestamp) for source in sources]
    pending = [rows]
    while pending:
        rows = pending.pop()
        data = _encode((VERSION, stream, partition, orderly, rows))
        if len(data) <= min(BUNDLE_BYTES, room) or len(rows) == 1:
            yield data
        else:
            pending += rows[len(rows) // 2 :], rows[: len(rows) // 2]


def unpack(value: bytes | None) -> Bundle | None:
    """None for a stray record."""
    try:
        return _decode(value or b"")
    except (ValueError, RecursionError):
        return None


def time_key(*times: float) -> bytes:
    """The key of a record on the routed or the tallies topic, which says when what it holds arrived."""
    return b" ".join(b"%.3f" % time for time in times)


def key_times(record: Source) -> list[float]:
    """Those of `time_key`; none for a stray record."""
    try:
        times = list(map(float, (record.key or b"").split()))
    except ValueError:
        return []
    return times if all(map(isfinite, times)) else []


def _fnv1a(partitions: int, key: str) -> int:
    hashed = 0x811C9DC5
    for byte in key.encode():
        hashed = (hashed ^ byte) * 0x01000193 & 0xFFFFFFFF
    return abs(hashed - (hashed >> 31 << 32)) % partitions  # Sarama takes the hash as signed


# Those of the Java client, librdkafka and Sarama.
_PARTITIONERS: Sequence[Callable[[int, str], int]] = (
    partition_of,
    lambda partitions, key: zlib.crc32(key.encode()) % partitions,
    _fnv1a,
)
_FIRST_RECORDS, _FEWEST_SAMPLES, _LONGEST_STRIDE = 500, 2, 50


class Keying:
    """Watches one input partition for signs that a session's records are spread over several, and so out of order."""

    def __init__(self) -> None:
        self._possible = _PARTITIONERS
        self._seen = 0

    def sample(self, records: list[Source]) -> list[Source]:
        """Those of its next records to look at. A first step can take a whole backlog, so all the first count."""
        stride = 1 if self._seen < _FIRST_RECORDS else min(len(records) // _FEWEST_SAMPLES + 1, _LONGEST_STRIDE)
        self._seen += len(records)
        return [each for each in records[::stride] if each.value]

    def orderly(self, sessions: Iterable[str], keys: Iterable[bytes | None], partition: int, partitions: int) -> bool:
        """Whether these records, and all since the last False, were keyed by session and put by one partitioner."""
        for session_id, key in zip(sessions, keys, strict=True):
            if session_id:
                self._possible = [each for each in self._possible if each(partitions, session_id) == partition]
                if not self._possible or key != session_id.encode():
                    self._possible = _PARTITIONERS
                    return False
        return True
