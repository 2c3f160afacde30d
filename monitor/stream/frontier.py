"""How far the slowest shard has come, as seen from one partition of an internal topic."""

from collections import deque
from collections.abc import Mapping


class Frontier:
    """A shard's word that it has passed a time counts once all that it had sent to this partition has been read."""

    def __init__(self, homes: int) -> None:
        self._times = [0.0] * homes
        self._promised: deque[tuple[int, dict[int, float]]] = deque()

    def offer(self, offset: int, times: Mapping[int, float]) -> None:
        if self._promised and self._promised[-1][0] == offset:
            self._promised[-1][1].update(times)
        else:
            self._promised.append((offset, dict(times)))

    def reached(self, position: int) -> float:
        while self._promised and self._promised[0][0] <= position:
            for shard, time in self._promised.popleft()[1].items():
                self._times[shard] = time
        return min(self._times)
