"""How far the slowest shard has come, and how far a shard's actions have been judged."""

from collections import deque
from collections.abc import Mapping


class WatermarkTracker:
    """The slowest shard's time, as seen from one partition of an internal topic.

    A shard's word that it has passed a time counts once all that it had sent to this partition has been read.
    """

    def __init__(self, shard_count: int) -> None:
        self.promised = 0  # the highest offset that any shard's word depends on
        self._times = dict.fromkeys(range(shard_count), 0.0)
        self._offers: deque[tuple[int, dict[int, float]]] = deque()

    def offer(self, offset: int, times: Mapping[int, float]) -> None:
        """These shards have passed these times, and all that they sent until then is before `offset`."""
        if self._offers and self._offers[-1][0] == offset:
            self._offers[-1][1].update(times)
        else:
            self._offers.append((offset, dict(times)))
        self.promised = max(self.promised, offset)

    def reached(self, position: int) -> float:
        while self._offers and self._offers[0][0] <= position:
            self._times.update(self._offers.popleft()[1])
        if not self._offers:
            self.promised = 0
        return min(self._times.values())


class JudgedTracker:
    """The engine knows when actions were handed to it. A gate asks about when they reached Kafka."""

    def __init__(self) -> None:
        self._judged = 0.0
        self._pending: deque[tuple[float, float]] = deque()

    def advance(self, settled: float, now: float, judged_before: float) -> float:
        """The time before which every action that reached Kafka has been applied.

        All input that reached Kafka before `settled` has been handed over, with the engine's clock at `now` or less.
        Every action that was handed over before `judged_before` has been applied.
        """
        if settled != (self._pending[-1][0] if self._pending else self._judged):
            self._pending.append((settled, now))
        while self._pending and self._pending[0][1] < judged_before:
            self._judged = self._pending.popleft()[0]
        return self._judged
