"""Arrival time."""

import asyncio
import time
from collections import deque

from msgspec import Struct

# A working shard looks at its partitions several times a second. A longer gap is a restore or an outage.
LONGEST_STEP = 2.0


def monotonic() -> float:
    """The worker reads no other clock than its event loop's, so a test can move time by hand."""
    return asyncio.get_running_loop().time()


class SharedClock:
    """The clock of the broker that stamps the progress topic, so that workers agree however their own are set."""

    def __init__(self) -> None:
        self._offsets: deque[float] = deque(maxlen=32)
        self._offset = time.time() - monotonic()

    def now(self) -> float:
        return monotonic() + self._offset

    def saw(self, stamp: float) -> None:
        """The broker has just answered with `stamp`. Delay makes a sample too low, so the highest is the best."""
        self._offsets.append(stamp - monotonic())
        self._offset = max(self._offsets)


class ShardClock(Struct):
    """The shared clock less the time during which the shard was not reading: the engine's arrival time."""

    latest: float = 0.0  # on the shared clock, the latest bound that any record has been given
    skipped: float = 0.0
    watermark: float = 0.0

    @property
    def now(self) -> float:
        return max(self.latest - self.skipped, 1.0)

    def reach(self, time: float, present: float, *, estimated: bool) -> None:
        """All that has been taken had arrived by `time`. An estimate follows a backlog's traffic, gaps and all."""
        if present < self.latest - LONGEST_STEP:  # the shared clock was set back
            self.skipped -= self.latest - present
            self.latest = present
        if time > self.latest:
            if self.latest and not estimated:
                self.skipped += max(time - self.latest - LONGEST_STEP, 0.0)
            self.latest = time

    def at(self, time: float) -> float:
        """A time of the shared clock on this one, which has seen none later than `latest`."""
        return min(time, self.latest) - self.skipped

    def settle(self, time: float) -> None:
        """All that arrived before `time` has been taken."""
        self.watermark = max(self.watermark, self.at(time))
