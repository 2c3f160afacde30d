"""Reads the input partitions in step with each other, so that a session's two streams come in together."""

import heapq
from collections import deque
from collections.abc import Callable, Sequence
from math import inf

from monitor.stream.read.fetcher import Fetcher, Unavailable
from monitor.stream.read.partition import PartitionReader, Slice, refill
from monitor.stream.routing import bundle_span

# A step is one transaction for each shard. Large steps visit each session less often.
STEP_RECORDS = 125_000
STEP_BYTES = 64 << 20
# A backlog is deep while this many records stand between the worker and any certain knowledge of time.
DEEP = 500_000
# Groups of lanes that take turns are at most this many records ahead of the slowest, all together.
AHEAD = 1_000_000


class FetchScheduler:
    """Records' own Kafka times say what to read next. A wrong one costs memory here, and changes no result.

    They are trusted further only in a deep backlog, where sessions could otherwise never end and memory would grow with
    the backlog. Even then each is used only on its safe side. Input counts as read up to `trailing`, the earliest time
    of those next in line or of the last `DEEP` records before them, and a slice as having arrived at its latest.
    """

    def __init__(self, now: Callable[[], float]) -> None:
        self._now = now
        self.position = 0.0  # the earliest time of the records that are next in line
        self.trailing = 0.0
        self.deep = False
        self.latest: dict[PartitionReader, float] = {}  # of each lane's slices in the last step
        self._earliest: dict[PartitionReader, float] = {}  # of the last slice taken from each lane
        self._taken = 0
        self._ahead: list[tuple[float, int]] = []  # a heap of the slices that `position` has not come to yet
        self._history: deque[tuple[int, float]] = deque()

    def reset(self) -> None:
        """The lanes have changed, so what was read before says nothing about them."""
        self.trailing = self._taken = 0
        self._ahead.clear()
        self._history.clear()
        self._earliest.clear()

    async def gather(
        self, wire: Fetcher, groups: Sequence[Sequence[PartitionReader]]
    ) -> dict[PartitionReader, list[Slice]]:
        """One step's slices. The group that is furthest behind goes first. All lanes have just been refilled."""
        lanes = [lane for group in groups for lane in group]
        taken: dict[PartitionReader, list[Slice]] = {}
        records = size = 0
        self.latest = {}
        stalled = self._stalled(lanes)
        queues = [[(*self._span(lane), n, lane) for n, lane in enumerate(group) if lane.peek()] for group in groups]
        try:
            for queue in sorted(filter(None, queues), key=lambda queue: min(queue)[0]):
                heapq.heapify(queue)
                most = min(records + AHEAD // len(groups), STEP_RECORDS)
                while queue and records < most and size < STEP_BYTES:
                    earliest, latest, number, lane = heapq.heappop(queue)
                    piece = lane.take()
                    taken.setdefault(lane, []).append(piece)
                    records += len(piece.records)
                    size += piece.size
                    self._earliest[lane] = earliest
                    self.latest[lane] = max(latest, self.latest.get(lane, 0.0))
                    if lane.role != "routed":
                        heapq.heappush(self._ahead, (min(earliest, stalled), len(piece.records)))
                    if lane.behind:
                        await refill(wire, [lane], self._now)
                    if lane.peek():
                        heapq.heappush(queue, (*self._span(lane), number, lane))
                    stalled = min(stalled, self._stalled([lane]))
        except Unavailable:
            stalled = min(stalled, earliest)  # what was taken must be handed over; the next step meets the fault again
        self.position = min(stalled, min((item[0] for queue in queues for item in queue), default=self._now()))
        while self._ahead and self._ahead[0][0] <= self.position:
            self._remember(*heapq.heappop(self._ahead))
        self.trailing = min(self._history[0][1], self.position) if self._taken >= DEEP else 0.0
        self.deep = sum(lane.unsighted for lane in lanes if lane.role != "routed") > DEEP
        return taken

    def _stalled(self, lanes: Sequence[PartitionReader]) -> float:
        """The earliest time of the lanes whose next records are behind an open transaction."""
        waiting = [lane for lane in lanes if lane.position < lane.end and lane.peek() is None]
        return min((self._earliest.get(lane, 0.0) for lane in waiting), default=inf)

    def _span(self, lane: PartitionReader) -> tuple[float, float]:
        """The earliest and latest times in a lane's next slice, leaving out those that are absent or in the future."""
        piece = lane.peek()
        assert piece is not None
        before, now = self._earliest.get(lane, 0.0), self._now()
        if not piece.records:
            return before, before
        if lane.role == "routed":
            spans = [bundle_span(record) for record in piece.records]
            return min(first for first, _ in spans), min(max(last for _, last in spans), now)
        past = int(piece.times.searchsorted((now + 1) * 1000, "right"))
        return (piece.times.item(0) / 1000, piece.times.item(past - 1) / 1000) if past else (before, now)

    def _remember(self, time: float, records: int) -> None:
        # The history keeps rising times only, so its first is the earliest of the window.
        history = self._history
        self._taken += records
        while history and history[-1][1] >= time:
            history.pop()
        history.append((self._taken, time))
        while history[0][0] < self._taken - DEEP:
            history.popleft()
