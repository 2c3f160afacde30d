"""One partition that the worker reads, and what is known about when its records arrived.

A record's Kafka time is its producer's, and can be a year out. What is certain comes from fetches: if a fetch that was
sent at one time and answered at another found a partition's end at some offset, then all that had arrived by the first
time is before that offset, and all that is before it had arrived by the second.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from math import inf
from operator import attrgetter
from typing import NamedTuple

from monitor.broker.protocol.connection import Place, Unavailable
from monitor.broker.protocol.fetcher import EARLIEST, Fetched, Fetcher
from monitor.config.cluster import Role
from monitor.core.records.types import Source

SLICE_RECORDS = 2000
_SLICE_BYTES = 1 << 20
_VALUE = attrgetter("value")


class OffsetsInvalid(Exception):
    """A topic may not be the one that the shards' offsets refer to. Restoring the shards finds out."""


class Slice(NamedTuple):
    records: list[Source]
    size: int
    until: int  # the offset that follows it


class _SeenEnd(NamedTuple):
    end: int
    asked: float
    answered: float


class PartitionReader:
    def __init__(self, role: Role, place: Place, position: int) -> None:
        self.role = role
        self.place = place
        self.position = position  # all before this has been taken
        self.end = position
        self.read = 0.0  # all that arrived before this time has been taken
        self.arrived = 0.0  # all that has been taken had arrived by this time
        self.fetched_at = -inf
        self.expired = 0  # offsets that were deleted before they were read, and that nobody has counted yet
        self._stable = position
        self._batches: Iterator[tuple[list[Source], int]] | None = None
        self._next: Slice | None = None
        self._seen_ends: deque[_SeenEnd] = deque()

    @property
    def behind(self) -> bool:
        """Whether committed records are known to be waiting."""
        return self.position < self._stable

    @property
    def offsets_to_seen_end(self) -> int:
        """How many offsets must be taken before `read` can next advance."""
        return self._seen_ends[0].end - self.position if self._seen_ends else 0

    def peek(self) -> Slice | None:
        """The next slice of what has been fetched."""
        if self._next is None and self._batches is not None:
            records: list[Source] = []
            size = until = 0
            for batch, until in self._batches:  # noqa: B007
                records += batch
                size += sum(map(len, filter(None, map(_VALUE, batch))))
                if len(records) >= SLICE_RECORDS or size >= _SLICE_BYTES:
                    break
            else:
                self._batches = None
            if until:
                self._next = Slice(records, size, until)
        return self._next

    def take(self) -> Slice:
        taken, self._next = self._next, None
        assert taken is not None
        self.position = taken.until
        # A fetch can return a little more than the end offset that it reports.
        self.arrived = next((seen.answered for seen in self._seen_ends if seen.end >= taken.until), self.fetched_at)
        self._pass_seen_ends()
        return taken

    def drain(self) -> Iterator[Source]:
        while self.peek():
            yield from self.take().records

    def accept(self, fetched: Fetched, asked: float, answered: float) -> None:
        self.end, self._stable, self._batches = fetched
        self.fetched_at = answered
        if self._seen_ends and self._seen_ends[-1].end == fetched.end:
            answered = self._seen_ends.pop().answered
        self._seen_ends.append(_SeenEnd(fetched.end, asked, answered))
        self._pass_seen_ends()

    def skip_to(self, earliest: int) -> None:
        """The broker has no record at this reader's position, and its first is at `earliest`."""
        if earliest == self.position:
            raise Unavailable(f"{self.place[0]} refuses its own first offset")
        if earliest < self.position and self.role not in ("progress", "baselines"):  # no shard stores these offsets
            raise OffsetsInvalid(f"partition {self.place[1]} of {self.place[0]} ends before offset {self.position}")
        self.expired += max(earliest - self.position, 0)
        self.position = self.end = self._stable = earliest
        self._seen_ends.clear()

    def _pass_seen_ends(self) -> None:
        while self._seen_ends and self._seen_ends[0].end <= self.position:
            self.read = self._seen_ends.popleft().asked


async def refill(fetcher: Fetcher, readers: Iterable[PartitionReader], now: Callable[[], float]) -> bool:
    """Fetch for those of `readers` that have nothing left to take. Returns whether the broker answered for them all."""
    wanting = [reader for reader in readers if reader.peek() is None]
    if not await _fetch(fetcher, wanting, now):
        return False
    # Kafka sends a batch that is over the fetch size only for the first partition of a request that has any.
    for reader in wanting if len(wanting) > 1 else ():
        if reader.behind and reader.peek() is None:
            await _fetch(fetcher, [reader], now)
    return True


async def _fetch(fetcher: Fetcher, readers: list[PartitionReader], now: Callable[[], float]) -> bool:
    wanting = {reader.place: reader for reader in readers}
    while wanting:
        asked = now()
        found = await fetcher.fetch({place: reader.position for place, reader in wanting.items()})
        answered = now()
        for place, fetched in found.items():
            if fetched is not None:
                wanting.pop(place).accept(fetched, asked, answered)
        if not wanting.keys() <= found.keys():
            return False
        if wanting:
            for place, earliest in (await fetcher.offsets(wanting, EARLIEST)).items():
                wanting[place].skip_to(earliest)
    return True
