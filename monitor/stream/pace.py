"""Reads the input partitions in step with each other, so that a session's two streams come in together."""

import heapq
from collections import deque
from collections.abc import Callable, Sequence

from monitor.stream.lane import Lane, Slice, refill
from monitor.stream.routing import bundle_time
from monitor.stream.wire import Unavailable, Wire

# A step is one transaction for each shard. Large steps visit each session less often.
STEP_RECORDS = 250_000
STEP_BYTES = 64 << 20
# A backlog is deep while this many records stand between the worker and any certain knowledge of time.
DEEP = 500_000
_SAMPLES = 15


class Pace:
    """Records' own Kafka times say what to read next. A wrong one costs memory here, and changes no result.

    They are trusted further only in a deep backlog, where sessions could otherwise never end and memory would grow with
    the backlog. Then input is taken to be read up to `trailing`, the earliest median time in the last `DEEP` records.
    """

    def __init__(self, now: Callable[[], float]) -> None:
        self._now = now
        self.position = 0.0  # about when the records that are being read arrived
        self.trailing = 0.0
        self.deep = False
        self._times: dict[Lane, float] = {}
        self._taken = 0
        self._history: deque[tuple[int, float]] = deque()

    def reset(self) -> None:
        """The lanes have changed, so what was read before says nothing about them."""
        self.trailing = self._taken = 0
        self._history.clear()
        self._times.clear()

    async def gather(self, wire: Wire, lanes: Sequence[Lane]) -> dict[Lane, list[Slice]]:
        """One step's slices, earliest first. `lanes` have just been refilled."""
        taken: dict[Lane, list[Slice]] = {}
        records = size = 0
        heap = [(self._time(lane), index) for index, lane in enumerate(lanes) if lane.peek()]
        heapq.heapify(heap)
        while heap and records < STEP_RECORDS and size < STEP_BYTES:
            time, index = heapq.heappop(heap)
            lane = lanes[index]
            piece = lane.take()
            taken.setdefault(lane, []).append(piece)
            records += len(piece.records)
            size += piece.size
            self._times[lane] = time
            if lane.role != "routed":
                self._remember(len(piece.records), min([time, *self._stalled(lanes)]))
            try:
                if lane.behind:
                    await refill(wire, [lane], self._now)
                if lane.peek():
                    heapq.heappush(heap, (self._time(lane), index))
            except Unavailable:
                break  # what has been taken must be handed over; the next step meets the fault again
        self.position = min([heap[0][0] if heap else self._now(), *self._stalled(lanes)])
        self.deep = sum(lane.unsighted for lane in lanes if lane.role != "routed") > DEEP
        return taken

    def _stalled(self, lanes: Sequence[Lane]) -> list[float]:
        """The times of lanes whose next records are behind an open transaction, or could not be fetched."""
        return [self._times.get(lane, 0.0) for lane in lanes if lane.position < lane.end and lane.peek() is None]

    def _time(self, lane: Lane) -> float:
        piece = lane.peek()
        assert piece is not None
        sample = piece.records[:: len(piece.records) // _SAMPLES + 1]
        if lane.role == "routed":
            times = [bundle_time(record) for record in sample]
        else:
            times = [(record.timestamp or 0) / 1000 for record in sample]
        horizon = self._now() + 1
        possible = sorted(time for time in times if time <= horizon)
        return possible[len(possible) // 2] if possible else self._times.get(lane, 0.0)

    def _remember(self, records: int, time: float) -> None:
        # The history keeps rising times only, so its first is the earliest of the window.
        history = self._history
        self._taken += records
        while history and history[-1][1] >= time:
            history.pop()
        history.append((self._taken, time))
        while history[0][0] < self._taken - DEEP:
            history.popleft()
        self.trailing = history[0][1] if self._taken >= DEEP else 0.0
