"""What a worker knows of all the workers, itself included, from their reports."""

from collections.abc import Container
from math import inf

from monitor.kafka.progress import WorkerProgress
from monitor.stream.clock import monotonic

# Longer than the group waits for a heartbeat, so that a broker which drops dead members does so first.
DEAD_SECONDS = 9.0
# A worker that has not reported a shard for this long is not about to release it.
_HOLDING_SECONDS = 3.0


class Peers:
    def __init__(self, own_name: str, shard_count: int) -> None:
        self.busy_at = -inf
        self._own_name = own_name
        self._positions = [0.0] * shard_count
        self._shards_heard_at = [-inf] * shard_count
        self._others_held_at = [-inf] * shard_count
        self._workers_heard_at: dict[str, float] = {}
        self.listen()

    def listen(self) -> None:
        """Silence before now means nothing: the worker has just started, or the broker was away."""
        self._listening_since = monotonic()

    def hear(self, worker: str, progress: WorkerProgress) -> None:
        if worker not in self._workers_heard_at:
            self._workers_heard_at = {name: self._workers_heard_at[name] for name in self.alive()}
        now = self._workers_heard_at[worker] = monotonic()
        for shard, reported in progress.shards.items():
            self._positions[shard] = reported.position
            self._shards_heard_at[shard] = now
            if worker != self._own_name:
                self._others_held_at[shard] = now
        if progress.busy:
            self.busy_at = now

    def alive(self) -> set[str]:
        return {name for name, heard_at in self._workers_heard_at.items() if monotonic() - heard_at <= DEAD_SECONDS}

    def may_hold(self, shard: int) -> bool:
        """Whether another worker may be at work on that shard."""
        return monotonic() - max(self._others_held_at[shard], self._listening_since) < _HOLDING_SECONDS

    def slowest(self, own: Container[int]) -> float:
        return min((position for shard, position in enumerate(self._positions) if shard not in own), default=inf)

    def silence(self, *, ready: bool) -> float:
        """For how long some shard has gone unreported. A worker that is not ready may itself be kept out."""
        return monotonic() - max(min(self._shards_heard_at) if ready else -inf, self._listening_since)
