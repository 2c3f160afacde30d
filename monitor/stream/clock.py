"""Arrival time."""

import asyncio
import time
from collections import deque
from math import inf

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
    stalls: list[tuple[float, float]] = []  # when each recent one began, on the shared clock, and ended, on this one

    @property
    def now(self) -> float:
        return max(self.latest - self.skipped, 1.0)

    def reach(self, time: float, present: float, *, estimated: bool) -> None:
        """All that has been taken had arrived by `time`. An estimate follows a backlog's traffic, gaps and all."""
        if present < self.latest - LONGEST_STEP:  # the shared clock was set back
            self.skipped -= self.latest - present
            self.latest = present
        if time > self.latest:
            if time - self.latest > LONGEST_STEP and not estimated:
                self.skipped += time - self.latest - LONGEST_STEP if self.latest else 0.0
                self.stalls.append((self.latest, time - self.skipped))
            self.latest = time

    def at(self, time: float) -> float:
        """A time of the shared clock on this one, which has seen none later than `latest`."""
        return min(time, self.latest) - self.skipped

    def settle(self, time: float) -> None:
        """All that arrived before `time` has been taken."""
        self.watermark = max(self.watermark, self.at(time))

    def first_stall(self, lasting: float) -> float:
        """When the first stall began that ended within the last `lasting` seconds; inf if none did.

        All that arrived during a stall begins its waits when the stall ends. So the outcomes that settle on a deadline
        come one grace after that, all at once, and with event times as old as the stall.
        """
        while self.stalls and self.stalls[0][1] + lasting < self.watermark:
            del self.stalls[0]
        return self.stalls[0][0] if self.stalls else inf
