"""Reads the input partitions in step with each other, so that a session's two streams come in together."""

import heapq
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from math import inf
from operator import attrgetter

import numpy as np

from monitor.broker.protocol.connection import Unavailable
from monitor.stream.read.partition import PartitionReader, Slice
from monitor.stream.routing import key_times

# Large steps visit each session less often.
STEP_RECORDS = 125_000
STEP_BYTES = 64 << 20
# A backlog is deep while this many records stand between the worker and any certain knowledge of time.
DEEP = 500_000
# Groups of readers that take turns are at most this many records ahead of the slowest, all together.
AHEAD = 1_000_000

_TIMESTAMP = attrgetter("timestamp")

Slices = dict[PartitionReader, list[Slice]]


class FetchScheduler:
    """Records' own Kafka times say what to read next. A wrong one costs memory here, and changes no result.

    They are trusted further only in a deep backlog, where sessions could otherwise never end and memory would grow with
    the backlog. Even then each is used only on its safe side. Input counts as read up to `trailing`, the earliest time
    of those next in line or of the last `DEEP` records before them, and a slice as having arrived at its latest.
    """

    def __init__(self, now: Callable[[], float], refill: Callable[[list[PartitionReader]], Awaitable[None]]) -> None:
        self._now = now
        self._refill = refill
        self.position = 0.0  # the earliest time of the records that are next in line
        self.trailing = 0.0
        self.deep = False
        self.latest: dict[PartitionReader, float] = {}  # of each reader's slices in the last step
        self._earliest: dict[PartitionReader, float] = {}  # of the last slice taken from each reader
        self._taken = 0
        self._ahead: list[tuple[float, int]] = []  # a heap of the slices that `position` has not come to yet
        self._history: deque[tuple[int, float]] = deque()

    def reset(self) -> None:
        """The readers have changed, so what was read before says nothing about them."""
        self.trailing = self._taken = 0
        self._ahead.clear()
        self._history.clear()
        self._earliest.clear()

    async def gather(self, groups: Sequence[Sequence[PartitionReader]]) -> Slices:
        """One step's slices. All readers have just been refilled."""
        readers = [reader for group in groups for reader in group]
        waiting = [reader for reader in readers if reader.position < reader.end or reader.peek()]
        pieces = [piece for reader in waiting if (piece := reader.peek()) and piece.until >= reader.end]
        if len(pieces) < len(waiting) or sum(len(piece.records) for piece in pieces) > STEP_RECORDS:
            return await self._gather_in_order(groups, readers)
        # One step takes all that there is, as it does on live traffic, so there is nothing to choose.
        self.reset()
        self.position, self.deep = self._now(), False
        return {reader: [reader.take()] for reader in waiting}

    async def _gather_in_order(
        self, groups: Sequence[Sequence[PartitionReader]], readers: Sequence[PartitionReader]
    ) -> Slices:
        """The group that is furthest behind goes first."""
        taken: Slices = {}
        records = size = 0
        self.latest = {}
        stalled = self._stalled(readers)
        queues = [
            [(*self._span(reader), n, reader) for n, reader in enumerate(group) if reader.peek()] for group in groups
        ]
        try:
            for queue in sorted(filter(None, queues), key=lambda queue: min(queue)[0]):
                heapq.heapify(queue)
                most = min(records + AHEAD // len(groups), STEP_RECORDS)
                while queue and records < most and size < STEP_BYTES:
                    earliest, latest, number, reader = heapq.heappop(queue)
                    piece = reader.take()
                    taken.setdefault(reader, []).append(piece)
                    records += len(piece.records)
                    size += piece.size
                    self._earliest[reader] = earliest
                    self.latest[reader] = max(latest, self.latest.get(reader, 0.0))
                    if reader.role != "routed":
                        heapq.heappush(self._ahead, (min(earliest, stalled), len(piece.records)))
                    if reader.behind:
                        await self._refill([reader])
                    if reader.peek():
                        heapq.heappush(queue, (*self._span(reader), number, reader))
                    stalled = min(stalled, self._stalled([reader]))
        except Unavailable:
            stalled = min(stalled, earliest)  # what was taken must be handed over; the next step meets the fault again
        self.position = min(stalled, min((item[0] for queue in queues for item in queue), default=self._now()))
        while self._ahead and self._ahead[0][0] <= self.position:
            self._remember(*heapq.heappop(self._ahead))
        self.trailing = min(self._history[0][1], self.position) if self._taken >= DEEP else 0.0
        self.deep = sum(reader.offsets_to_seen_end for reader in readers if reader.role != "routed") > DEEP
        return taken

    def _stalled(self, readers: Sequence[PartitionReader]) -> float:
        """The earliest time of the readers whose next records are behind an open transaction."""
        waiting = [reader for reader in readers if reader.position < reader.end and reader.peek() is None]
        return min((self._earliest.get(reader, 0.0) for reader in waiting), default=inf)

    def _span(self, reader: PartitionReader) -> tuple[float, float]:
        """The earliest and latest times in a reader's next slice, without those that are absent or in the future."""
        piece = reader.peek()
        assert piece is not None
        before, now = self._earliest.get(reader, 0.0), self._now()
        if not piece.records:
            return before, before
        if reader.role == "routed":
            bounds = [time for record in piece.records for time in key_times(record)] or [before]
            return min(*bounds, now), min(max(bounds), now)
        times = np.fromiter(map(_TIMESTAMP, piece.records), np.float64, len(piece.records))  # NaN where there is none
        times = times[times <= (now + 1) * 1000]
        return (times.min().item() / 1000, times.max().item() / 1000) if len(times) else (before, now)

    def _remember(self, time: float, records: int) -> None:
        # The history keeps rising times only, so its first is the earliest of the window.
        history = self._history
        self._taken += records
        while history and history[-1][1] >= time:
            history.pop()
        history.append((self._taken, time))
        while history[0][0] < self._taken - DEEP:
            history.popleft()
