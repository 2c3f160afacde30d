"""One partition that the worker reads, and what is known about when its records arrived.

A record's Kafka time is its producer's, and can be a year out. What is certain comes from fetches: if a fetch that was
sent at one time and answered at another found a partition's end at some offset, then all that had arrived by the first
time is before that offset, and all that is before it had arrived by the second.
"""

import logging
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from monitor.config.cluster import Role
from monitor.core.results import Source
from monitor.stats.arrays import Floats
from monitor.stream.read.fetcher import EARLIEST, Fetched, Fetcher, Place, Unavailable

log = logging.getLogger(__name__)

SLICE_RECORDS = 2000
_SLICE_BYTES = 1 << 20
_VALUE = attrgetter("value")
_TIMESTAMP = attrgetter("timestamp")


class Slice(NamedTuple):
    records: list[Source]
    size: int
    times: Floats  # the records' Kafka times in milliseconds, sorted; NaN, last, for a record without one
    until: int  # the offset that follows it


class _Sighting(NamedTuple):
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
        self._stable = position
        self._answered = 0.0
        self._batches: Iterator[tuple[list[Source], int]] = iter(())
        self._next: Slice | None = None
        self._sightings: deque[_Sighting] = deque()

    @property
    def behind(self) -> bool:
        """Whether committed records are known to be waiting."""
        return self.position < self._stable

    @property
    def unsighted(self) -> int:
        """How many offsets must be taken before `read` can next advance."""
        return self._sightings[0].end - self.position if self._sightings else 0

    def peek(self) -> Slice | None:
        """The next slice of what has been fetched."""
        if self._next is None:
            records: list[Source] = []
            size = until = 0
            for batch, until in self._batches:  # noqa: B007
                records += batch
                size += sum(map(len, filter(None, map(_VALUE, batch))))
                if len(records) >= SLICE_RECORDS or size >= _SLICE_BYTES:
                    break
            if until:
                times = np.fromiter(map(_TIMESTAMP, records), np.float64, len(records))
                times.sort()
                self._next = Slice(records, size, times, until)
        return self._next

    def take(self) -> Slice:
        taken, self._next = self._next, None
        assert taken is not None
        self.position = taken.until
        # A fetch can return a little more than the end offset that it reports.
        covering = next((sighting for sighting in self._sightings if sighting.end >= taken.until), None)
        self.arrived = covering.answered if covering else self._answered
        self._pass_sightings()
        return taken

    def drain(self) -> Iterator[Source]:
        while self.peek():
            yield from self.take().records

    def _accept(self, fetched: Fetched, asked: float, answered: float) -> None:
        self.end, self._stable, self._batches, self._answered = fetched.end, fetched.stable, fetched.batches, answered
        if self._sightings and self._sightings[-1].end == fetched.end:
            answered = self._sightings.pop().answered
        self._sightings.append(_Sighting(fetched.end, asked, answered))
        self._pass_sightings()

    def _pass_sightings(self) -> None:
        while self._sightings and self._sightings[0].end <= self.position:
            self.read = self._sightings.popleft().asked

    def _restart(self, earliest: int) -> None:
        topic, partition = self.place
        if self.position:
            log.warning(
                "%s partition %d no longer has offset %d, so it is read from %d: "
                "its retention is shorter than the worker's lag, or it was made anew",
                *(topic, partition, self.position, earliest),
            )
        self.position = self.end = self._stable = earliest
        self._sightings.clear()


async def refill(wire: Fetcher, lanes: Iterable[PartitionReader], now: Callable[[], float]) -> None:
    """Fetch for those of `lanes` that have nothing left to take."""
    wanting = [lane for lane in lanes if lane.peek() is None]
    await _fetch(wire, wanting, now)
    # Kafka sends a batch that is over the fetch size only for the first partition of a request that has any.
    for lane in wanting if len(wanting) > 1 else ():
        if lane.behind and lane.peek() is None:
            await _fetch(wire, [lane], now)


async def _fetch(wire: Fetcher, lanes: list[PartitionReader], now: Callable[[], float]) -> None:
    empty = {lane.place: lane for lane in lanes}
    while empty:
        asked = now()
        found = await wire.fetch({place: lane.position for place, lane in empty.items()})
        answered = now()
        for place, fetched in found.items():
            if fetched is not None:
                empty.pop(place)._accept(fetched, asked, answered)
        if empty:
            for place, earliest in (await wire.offsets(empty, EARLIEST)).items():
                if earliest == empty[place].position:
                    raise Unavailable(f"{place[0]} refuses its own first offset")
                empty[place]._restart(earliest)
