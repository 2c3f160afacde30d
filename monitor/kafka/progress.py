"""How far the workers have come. Each writes a report to partition 0 of the progress topic, at least once a second.

Times are epoch seconds on the clock of the broker that leads that partition, which also stamps the records.
"""

from collections.abc import Collection
from functools import reduce
from operator import or_
from struct import pack, unpack_from

import msgspec
from msgspec import Struct
from xxhash import xxh32_intdigest

# A set of sessions is written as a 4-byte hash of each or, where that would take this many bytes, as one bit of each.
_BITMAP_BYTES = 16 << 10


class SpanProgress(Struct, array_like=True):
    """How far one shard's span stage has come. Its calls may be of any shard's sessions."""

    # Every call that reached its partition of the spans topic before `read` had become an action on the actions topic
    # by `written`, unless its session is in `waiting`.
    read: float
    written: float
    waiting: bytes  # from `pack_sessions`
    unplaced: bool  # a call that names no session yet keeps `read` back


class ShardProgress(Struct, array_like=True):
    """One shard's committed progress. Workers of other releases read it too, so fields are only added at the end."""

    position: float  # about when the input that it is now reading reached Kafka
    read: float  # all input that reached its partitions before this has been taken in or routed to its shard
    settled: float  # its sessions have been given all input, from any partition, that reached Kafka before this
    tallied: float  # its outcomes up to this value of `settled` are on the tallies topic
    # Every action that reached Kafka before this, as a record or as a span, has its outcome and its committed flag,
    # unless its session is in `waiting`. It is None in the reports of a release that did not say.
    judged: float | None = None
    waiting: bytes = b""  # from `pack_sessions`, as of the same commit as `judged`
    held_by_span: bool = False  # a tool span that names no session yet keeps `judged` back, as it may be anyone's
    spans: SpanProgress | None = None  # for the other workers, which allow for it in their `judged` and `waiting`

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
    rules: str = ""  # from `rules_digest`
    policy: str = ""  # from `policy_digest`


_decode = msgspec.json.Decoder(WorkerProgress).decode


def pack_sessions(session_ids: Collection[str], *others: bytes) -> bytes:
    """These sessions, and those of `others` that were packed before: at most 16 KiB, however many there are."""
    listed = pack(f"<{len(session_ids)}I", *map(xxh32_intdigest, map(str.encode, session_ids)))
    listed += b"".join(other for other in others if len(other) < _BITMAP_BYTES)
    bitmaps = [int.from_bytes(other[:_BITMAP_BYTES]) for other in others if len(other) >= _BITMAP_BYTES]
    if len(listed) < _BITMAP_BYTES and not bitmaps:
        return listed
    bitmap = bytearray(reduce(or_, bitmaps, 0).to_bytes(_BITMAP_BYTES))
    for hashed in unpack_from(f"<{len(listed) // 4}I", listed):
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
