"""How far the workers have come. Each writes a report to partition 0 of the progress topic, at least once a second.

Times are epoch seconds on the clock of the broker that leads that partition, which also stamps the records.
"""

from collections.abc import Collection
from struct import pack

import msgspec
from msgspec import Struct
from xxhash import xxh32_intdigest

# A set of sessions is written as a 4-byte hash of each or, where that would take this many bytes, as one bit of each.
_BITMAP_BYTES = 16 << 10


class ShardProgress(Struct, array_like=True):
    """One shard's committed progress. Workers of other releases read it too, so fields are only added at the end."""

    position: float  # about when the input that it is now reading reached Kafka
    read: float  # all input that reached its partitions before this has been taken in or routed to its shard
    settled: float  # its sessions have been given all input, from any partition, that reached Kafka before this
    tallied: float  # its outcomes up to this value of `settled` are on the tallies topic
    # Every action that reached Kafka before this has its outcome and its committed flag, unless its session is in
    # `waiting`. It is None in the reports of a release that did not say.
    judged: float | None = None
    waiting: bytes = b""  # from `pack_sessions`, as of the same commit as `judged`
    held_by_span: bool = False  # a tool span that names no session yet keeps `judged` back, as it may be anyone's

    def may_be_waiting(self, session_id: str) -> bool:
        """Never False for a session that waits; seldom True for one that does not."""
        hashed = xxh32_intdigest(session_id.encode())
        if len(self.waiting) < _BITMAP_BYTES:
            return pack("<I", hashed) in self.waiting
        return bool(self.waiting[(hashed >> 3) % _BITMAP_BYTES] >> (hashed & 7) & 1)


class WorkerProgress(Struct):
    shard_count: int = msgspec.field(name="homes")  # a session's shard is murmur2 of its id, modulo this
    shards: dict[int, ShardProgress]  # the shards that this worker owns
    # Offsets, by partition, that a reader must reach to have seen what `read`, `tallied` and `judged` speak for.
    routed: dict[int, int]
    tallies: dict[int, int]
    flags: dict[int, int]
    busy: bool  # it has had input lately, and asks the others to report often


_decode = msgspec.json.Decoder(WorkerProgress).decode


def pack_sessions(session_ids: Collection[str]) -> bytes:
    """The value of `ShardProgress.waiting`: at most 16 KiB, however many sessions there are."""
    hashes = map(xxh32_intdigest, map(str.encode, session_ids))
    if 4 * len(session_ids) < _BITMAP_BYTES:
        return pack(f"<{len(session_ids)}I", *hashes)
    bitmap = bytearray(_BITMAP_BYTES)
    for hashed in hashes:
        bitmap[(hashed >> 3) % _BITMAP_BYTES] |= 1 << (hashed & 7)
    return bytes(bitmap)


def read_progress(value: bytes | None) -> WorkerProgress | None:
    """A record of the progress topic, or None for a stray one."""
    try:
        progress = _decode(value or b"")
    except (ValueError, RecursionError):
        return None
    count = progress.shard_count
    return progress if count > 0 and all(0 <= shard < count for shard in progress.shards) else None
