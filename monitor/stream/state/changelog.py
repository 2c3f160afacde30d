"""A shard's state, on its partition of the state topic. This is a stored format: see `VERSION`.

The state is a dictionary of entries. Each commit appends a *segment*, which holds the entries that it changed, and
then the *head*, which says what segments are live. A Kafka record for each entry would cost more than all the analysis.
When most of the live segments' bytes are outdated, the oldest segment's surviving entries are written again and it is
deleted. So the log, and the time to restore it, stay within about twice the size of the state.
"""

import asyncio
import re
from collections import deque
from typing import NamedTuple

import msgspec
from msgspec import Struct

from monitor.broker.protocol.connection import Place, Unavailable
from monitor.broker.protocol.fetcher import EARLIEST, LATEST, Fetcher
from monitor.engine import store as state
from monitor.engine.entries import Entries
from monitor.errors import DivmonError, require_readable
from monitor.stream.clock import ShardClock, monotonic
from monitor.stream.read.partition import PartitionReader, refill

# It covers the entries and the other internal topics too: a worker stores a head before it writes anything else.
VERSION = max(state.VERSION, 3)

HEAD = b"head"
PART_BYTES = 512 << 10
SLACK_BYTES = 1 << 20
_SEGMENT_OVERHEAD = 1024
_SEGMENT_KEY = re.compile(rb"(\d{1,18})\.\d{1,9}\.(\d{1,9})")
# A restore goes on from where it was through a failure that is shorter than this.
_PATIENCE_SECONDS = 60.0
_RETRY_SECONDS = 0.05

StateRecord = tuple[bytes, bytes | memoryview | None]


class _Versioned(Struct):
    version: int


class Head(_Versioned):
    shard_count: int = msgspec.field(name="homes")
    generation: int = 0  # how many times the shard has been taken over
    writer: str = ""  # the transactional id that its owner commits with; empty once the owner has released it
    named_topics: dict[str, str] | None = None  # by role, those whose names do not follow the prefix; None in format 1
    offsets: dict[str, dict[int, int]] = {}  # by topic and partition: where to go on reading
    topic_ids: dict[str, str] = {}  # of the topics that those offsets are of
    last_read: dict[str, dict[int, tuple[int, int]]] = {}  # for topics without an id: a record's offset and checksum
    input_partitions: dict[str, int] = {}
    clock: ShardClock = msgspec.field(default_factory=ShardClock)
    timing: list[float] = []  # the settings that the sessions' wake times were worked out with
    disorderly_until: float = 0.0
    first: int = 0  # the live segments are those from `first` up to, but without, `next`
    next: int = 0
    start: int = 0  # no live segment is before this offset


class _Segment(NamedTuple):
    parts: int
    size: int
    offset: int  # it starts here or later


class Changelog:
    def __init__(self, head: Head, end: int) -> None:
        self.head = head
        self.entries = Entries()  # each segment's number marks its end
        self.end = end  # whatever is written next is at or past this offset
        self._segments: deque[_Segment] = deque()
        self._logged_bytes = 0

    def write(self, room: int = PART_BYTES) -> list[StateRecord]:
        """The records that store the changes and the head. If they are not committed, this object must be dropped."""
        head, records, part_bytes = self.head, list[StateRecord](), min(room, PART_BYTES)
        # What is written again goes in small segments, and a little at a time, so that no commit holds the whole state.
        allowance = 2 * self._log_changes(records, part_bytes) + SLACK_BYTES
        if self._excess_bytes > SLACK_BYTES:
            while self._excess_bytes > SLACK_BYTES // 2 and allowance > 0:
                self._delete_oldest(records)
                allowance -= self._log_changes(records, part_bytes)
        head.version = VERSION
        head.start = self._segments[0].offset if self._segments else self.end
        return [*records, (HEAD, msgspec.json.encode(head))]

    def load(self, parts: dict[bytes, bytes], where: str) -> None:
        """Take in the live segments, given the records that were read from `head.start` on."""
        head = self.head
        counts = {int(key[1]): int(key[2]) for key in map(_SEGMENT_KEY.fullmatch, parts) if key}
        last, head.next = head.next, head.first
        while head.next < last:
            count = counts.get(head.next, 1)
            try:
                data = b"".join([parts.pop(_key(head.next, part, count)) for part in range(count)])
            except KeyError:
                raise DivmonError(
                    f"{where} has lost records; the state topic must have cleanup.policy=compact and nothing else. "
                    "To start again from the input, use a new --prefix"
                ) from None
            self.entries.update(msgspec.msgpack.decode(data))
            self.entries.take_changes()
            self._append(count, len(data), head.start)

    @property
    def _excess_bytes(self) -> int:
        """How far the log is over twice the size of the state."""
        return self._logged_bytes - 2 * self.entries.size

    def _log_changes(self, records: list[StateRecord], part_bytes: int) -> int:
        changes = self.entries.take_changes()
        if not changes:
            return 0
        data = memoryview(msgspec.msgpack.encode(changes))
        starts = range(0, len(data), part_bytes)
        for part, start in enumerate(starts):
            records.append((_key(self.head.next, part, len(starts)), data[start : start + part_bytes]))
        self._append(len(starts), len(data), self.end)
        return len(data)

    def _delete_oldest(self, records: list[StateRecord]) -> None:
        """Going oldest first lets a segment's deletions be forgotten: no older value is left for them to hide."""
        head, rest = self.head, self._logged_bytes - SLACK_BYTES // 2
        while self._logged_bytes > rest:
            oldest = self._segments.popleft()
            records += [(_key(head.first, part, oldest.parts), None) for part in range(oldest.parts)]
            self._logged_bytes -= oldest.size
            head.first += 1
        self.entries.renew(through=head.first - 1)

    def _append(self, parts: int, size: int, offset: int) -> None:
        self._segments.append(_Segment(parts, size + _SEGMENT_OVERHEAD, offset))
        self._logged_bytes += size + _SEGMENT_OVERHEAD
        self.entries.mark(self.head.next)
        self.head.next += 1


def _key(segment: int, part: int, parts: int) -> bytes:
    return b"%d.%d.%d" % (segment, part, parts)


async def read_head(fetcher: Fetcher, place: Place) -> Head | None:
    """The last committed head. It is near the end, unless transactions were aborted after it."""
    earliest = (await fetcher.offsets([place], EARLIEST))[place]
    end = (await fetcher.offsets([place], LATEST))[place]
    reach = 4
    while True:
        start = max(end - reach, earliest)
        data = (await _read(fetcher, place, start, end, settled_only=True)).get(HEAD)
        if data is not None:
            return _parse_head(data, place)
        if start == earliest:
            return None
        reach *= 4


async def restore(fetcher: Fetcher, place: Place, shard_count: int) -> Changelog:
    """Read a shard's state. Its former owner must have been fenced."""
    end = (await fetcher.offsets([place], LATEST))[place]
    # Reading to the very end waits for the former owner's last transaction to be decided.
    await _read(fetcher, place, max(end - 1, (await fetcher.offsets([place], EARLIEST))[place]), end)
    head = await read_head(fetcher, place)
    if head is None:
        return Changelog(Head(VERSION, shard_count), end)
    parts = await _read(fetcher, place, head.start, end)
    changelog = Changelog(head, end)
    changelog.load(parts, _name(place))
    return changelog


def _parse_head(data: bytes, place: Place) -> Head:
    try:
        require_readable(_name(place), msgspec.json.decode(data, type=_Versioned).version, VERSION)
        return msgspec.json.decode(data, type=Head)
    except ValueError:
        raise DivmonError(f"{_name(place)} does not hold divmon's state; use another --prefix") from None


def _name(place: Place) -> str:
    return f"partition {place[1]} of {place[0]}"


async def _read(
    fetcher: Fetcher, place: Place, start: int, end: int, *, settled_only: bool = False
) -> dict[bytes, bytes]:
    """The last value of each key. With `settled_only`, it stops at a transaction that is open."""
    reader = PartitionReader("state", place, start)
    found: dict[bytes, bytes] = {}
    moved_at = monotonic()
    while (before := reader.position) < end:
        try:
            answered = await refill(fetcher, [reader], monotonic)
        except Unavailable:
            if monotonic() - moved_at > _PATIENCE_SECONDS:
                raise
            answered = False
        for record in reader.drain():
            if record.value is None:
                found.pop(record.key or b"", None)
            else:
                found[record.key or b""] = record.value
        if reader.position > before:
            moved_at = monotonic()
        elif settled_only and answered and not reader.behind:
            break
        else:
            await asyncio.sleep(_RETRY_SECONDS)
    return found
