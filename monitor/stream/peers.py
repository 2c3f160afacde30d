"""What a worker knows of the shards that it does not own, from their reports."""

import time
from collections.abc import Container
from math import inf

from monitor.kafka.progress import Progress


class Peers:
    def __init__(self, homes: int) -> None:
        self.busy_at = -inf
        self._positions = [0.0] * homes
        self._heard_at = [time.monotonic()] * homes

    def hear(self, progress: Progress) -> None:
        for shard, standing in progress.shards.items():
            self._positions[shard] = standing.position
            self._heard_at[shard] = time.monotonic()
        if progress.busy:
            self.busy_at = time.monotonic()

    def slowest(self, own: Container[int]) -> float:
        return min((position for shard, position in enumerate(self._positions) if shard not in own), default=inf)

    def silence(self) -> float:
        """The longest that any shard has gone without a report."""
        return time.monotonic() - min(self._heard_at)
