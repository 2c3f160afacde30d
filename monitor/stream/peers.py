"""What a worker knows of all the workers, itself included, from their reports."""

import time
from collections.abc import Container
from contextlib import suppress
from math import inf

from monitor.kafka.progress import WorkerProgress
from monitor.stream.layout import Layout
from monitor.stream.read.fetcher import Fetcher, Unavailable

# Longer than the group waits for a heartbeat, so that a broker which drops dead members does so first.
DEAD_SECONDS = 9.0
_LOOK_SECONDS = 2.0


class Peers:
    def __init__(self, layout: Layout) -> None:
        self.busy_at = -inf
        self._group = layout.cluster.group
        self._positions = [0.0] * layout.homes
        self._shards_heard_at = [0.0] * layout.homes
        self._workers_heard_at: dict[str, float] = {}
        self._looked_at = 0.0
        self.listen()

    def listen(self) -> None:
        """Silence before now means nothing: the worker has just started, or the broker was away."""
        self._listening_since = time.monotonic()
        self._workers_heard_at.clear()

    def hear(self, worker: str, progress: WorkerProgress) -> None:
        now = self._workers_heard_at[worker] = time.monotonic()
        for shard, standing in progress.shards.items():
            self._positions[shard] = standing.position
            self._shards_heard_at[shard] = now
        if progress.busy:
            self.busy_at = now

    def slowest(self, own: Container[int]) -> float:
        return min((position for shard, position in enumerate(self._positions) if shard not in own), default=inf)

    async def evict_the_dead(self, wire: Fetcher, own: str, ready: bool) -> None:
        """The embedded broker never drops a dead member, which would keep its shards or keep newcomers out."""
        now = time.monotonic()
        silence = now - max(min(self._shards_heard_at) if ready else 0.0, self._listening_since)
        if silence > DEAD_SECONDS and now - self._looked_at > _LOOK_SECONDS:
            self._looked_at = now
            alive = {own, *(worker for worker, at in self._workers_heard_at.items() if now - at <= DEAD_SECONDS)}
            with suppress(Unavailable):
                await wire.evict(self._group, lambda worker: worker not in alive)
