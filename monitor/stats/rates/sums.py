"""Sparse tables of sums, which grow with the keys that occur and not with the rows that are added."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from monitor.stats.arrays import Bools, Floats, Ints, binned, compacted

WINDOWS = (300, 3600, 86_400)
MOST_BINS = 120
_KEY_BITS = 28
_SECOND_BITS = 40
_SECONDS = (1 << _SECOND_BITS) - 1


def summed(keys: Ints, columns: Sequence[NDArray[Any]] | Floats) -> tuple[Ints, Floats]:
    """The distinct keys, ascending, and for each column a row of its sums by key."""
    distinct, index = compacted(keys, int(keys.max(initial=0)) + 1)
    return distinct, np.array([np.bincount(index, column, len(distinct)) for column in columns], np.float64)


class Sums:
    """Columns summed by a key that is not negative."""

    def __init__(self, columns: int) -> None:
        self._parts: list[tuple[Ints, Floats]] = [(np.zeros(0, np.int64), np.zeros((columns, 0)))]
        self._unmerged = 0

    def add(self, keys: Ints, columns: Sequence[NDArray[Any]] | Floats) -> None:
        self._parts.append(summed(keys, columns))
        self._unmerged += len(self._parts[-1][0]) + 64  # a part has a cost of its own
        if self._unmerged > max(len(self._parts[0][0]) // 2, 50_000):
            self.read()

    def read(self) -> tuple[Ints, Floats]:
        if self._unmerged:
            keys, sums = (np.concatenate(side, axis=-1) for side in zip(*self._parts, strict=True))
            self._parts.clear()
            self._parts.append(self._merged(keys, sums))
            self._unmerged = 0
        return self._parts[0]

    def _merged(self, keys: Ints, sums: Floats) -> tuple[Ints, Floats]:
        return summed(keys, sums)


class RecentSums(Sums):
    """Sums that know when they arrived, to within one of a window's `slots`, until the longest window has passed."""

    def __init__(self, columns: int, slots: int) -> None:
        super().__init__(columns)
        self._slots = slots
        self._newest = 0

    def add_at(
        self, at: float, keys: Ints, columns: Sequence[NDArray[Any]] | Floats, ago: Floats | None = None
    ) -> None:
        """With `ago`, it is as if each row had arrived so many seconds before `at`."""
        self._newest = max(self._newest, int(at))
        if ago is None:
            keys, columns = summed(keys, columns)  # quicker while the keys are small
        self.add(np.clip(at if ago is None else at - ago, 0, at).astype(np.int64) << _KEY_BITS | keys, columns)

    def width(self, window: int) -> int:
        return window // self._slots

    def within(self, window: int | None, now: float | None) -> tuple[Ints, Ints, Floats]:
        """Slot starts, keys and sums, for all time or for the slots that overlap the window before `now`."""
        keys, sums = self.read()
        starts = keys >> _KEY_BITS
        if window is not None:
            starts -= starts % self.width(window)
            recent = (starts > 0) & (starts + self.width(window) > max(now or 0, self._newest) - window)
            starts, keys, sums = starts[recent], keys[recent], sums[:, recent]
        return starts, keys & ((1 << _KEY_BITS) - 1), sums

    def table(self, size: int, window: int | None, now: float | None) -> Floats:
        """The sums of `within`, by key and column. Keys are below `size`."""
        _, keys, sums = self.within(window, now)
        return binned(keys, sums, size).T

    def _merged(self, keys: Ints, sums: Floats) -> tuple[Ints, Floats]:
        seconds = keys >> _KEY_BITS
        slots = np.zeros_like(seconds)
        for window in reversed(WINDOWS):
            start = seconds - seconds % self.width(window)
            slots = np.where(start + self.width(window) > self._newest - window, start, slots)
        return summed(slots << _KEY_BITS | keys & ((1 << _KEY_BITS) - 1), sums)


class Timeline(Sums):
    """Each agent's surprise rate over event time, in bins that double in width as often as it takes to stay few.

    Only bins with outcomes count, so a session with a wild clock costs a bin and not the resolution.
    """

    def __init__(self, agents: int) -> None:
        super().__init__(2)
        self._widths = np.ones(agents, np.int64)

    def add_rows(self, agents: Ints, times: Floats, surprises: Bools) -> None:
        seconds = times.clip(0, _SECONDS).astype(np.int64)
        self.add(self._binned(agents << _SECOND_BITS | seconds), [np.ones(len(agents)), surprises])

    def bins(self) -> tuple[Ints, Ints, Ints, Floats]:
        """Each bin's agent, start, width, and count and surprises, in order of agent and time."""
        keys, sums = self.read()
        agents = keys >> _SECOND_BITS
        return agents, keys & _SECONDS, self._widths[agents], sums

    def _binned(self, keys: Ints) -> Ints:
        widths: Ints = self._widths[keys >> _SECOND_BITS]
        return keys & -widths

    def _merged(self, keys: Ints, sums: Floats) -> tuple[Ints, Floats]:
        while True:
            keys, sums = summed(self._binned(keys), sums)
            crowded = (np.bincount(keys >> _SECOND_BITS) > MOST_BINS).nonzero()[0]
            if not len(crowded):
                return keys, sums
            self._widths[crowded] *= 2
