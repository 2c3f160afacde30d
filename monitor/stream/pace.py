"""Reads the input partitions in step with each other, so that a session's two streams come in together."""

import heapq
from collections import deque
from collections.abc import Callable, Sequence
from math import inf
from operator import attrgetter

from monitor.stream.lane import Lane, Slice, refill
from monitor.stream.routing import bundle_span
from monitor.stream.wire import Unavailable, Wire

# A step is one transaction for each shard. Large steps visit each session less often.
STEP_RECORDS = 250_000
STEP_BYTES = 64 << 20
# A backlog is deep while this many records stand between the worker and any certain knowledge of time.
DEEP = 500_000
_TIMESTAMP = attrgetter("timestamp")


class Pace:
    """Records' own Kafka times say what to read next. A wrong one costs memory here, and changes no result.

    They are trusted further only in a deep backlog, where sessions could otherwise never end and memory would grow with
    the backlog. Even then each is used only on its safe side. Input counts as read up to `trailing`, the earliest time
    of any of the last `DEEP` records or of those next in line, and a slice as having arrived at its latest.
    """

    def __init__(self, now: Callable[[], float]) -> None:
        self._now = now
        self.position = 0.0  # the earliest time of the records that are next in line
        self.trailing = 0.0
        self.deep = False
        self.latest: dict[Lane, float] = {}  # of each lane's slices in the last step
        self._earliest: dict[Lane, float] = {}  # of the last slice taken from each lane
        self._taken = 0
        self._history: deque[tuple[int, float]] = deque()

    def reset(self) -> None:
        """The lanes have changed, so what was read before says nothing about them."""
        self.trailing = self._taken = 0
        self._history.clear()
        self._earliest.clear()

    async def gather(self, wire: Wire, lanes: Sequence[Lane]) -> dict[Lane, list[Slice]]:
        """One step's slices, earliest first. `lanes` have just been refilled."""
        taken: dict[Lane, list[Slice]] = {}
        records = size = 0
        self.latest = {}
        heap = [(*self._span(lane), index) for index, lane in enumerate(lanes) if lane.peek()]
        heapq.heapify(heap)
        stalled = self._stalled(lanes)
        while heap and records < STEP_RECORDS and size < STEP_BYTES:
            earliest, latest, index = heapq.heappop(heap)
            lane = lanes[index]
            piece = lane.take()
            taken.setdefault(lane, []).append(piece)
            records += len(piece.records)
            size += piece.size
            self._earliest[lane] = earliest
            self.latest[lane] = max(latest, self.latest.get(lane, 0.0))
            if lane.role != "routed":
                self._remember(len(piece.records), min(earliest, stalled))
            try:
                if lane.behind:
                    await refill(wire, [lane], self._now)
                if lane.peek():
                    heapq.heappush(heap, (*self._span(lane), index))
            except Unavailable:
                stalled = min(stalled, earliest)
                break  # what has been taken must be handed over; the next step meets the fault again
            stalled = min(stalled, self._stalled([lane]))
        self.position = min(heap[0][0] if heap else self._now(), stalled)
        self.trailing = min(self._history[0][1], self.position) if self._taken >= DEEP else 0.0
        self.deep = sum(lane.unsighted for lane in lanes if lane.role != "routed") > DEEP
        return taken

    def _stalled(self, lanes: Sequence[Lane]) -> float:
        """The earliest time of the lanes whose next records are behind an open transaction."""
        waiting = [lane for lane in lanes if lane.position < lane.end and lane.peek() is None]
        return min((self._earliest.get(lane, 0.0) for lane in waiting), default=inf)

    def _span(self, lane: Lane) -> tuple[float, float]:
        """The earliest and latest times in a lane's next slice, leaving out those that are in the future."""
        piece = lane.peek()
        assert piece is not None
        before, now = self._earliest.get(lane, 0.0), self._now()
        if not piece.records:
            return before, before
        if lane.role == "routed":
            spans = [bundle_span(record) for record in piece.records]
            return min(first for first, _ in spans), min(max(last for _, last in spans), now)
        times = list(map(_TIMESTAMP, piece.records))
        if max(times) > (now + 1) * 1000:
            times = [time for time in times if time <= (now + 1) * 1000]
        return (min(times) / 1000, max(times) / 1000) if times else (before, now)

    def _remember(self, records: int, time: float) -> None:
        # The history keeps rising times only, so its first is the earliest of the window.
        history = self._history
        self._taken += records
        while history and history[-1][1] >= time:
            history.pop()
        history.append((self._taken, time))
        while history[0][0] < self._taken - DEEP:
            history.popleft()
