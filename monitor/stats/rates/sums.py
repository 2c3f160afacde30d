"""Sparse tables of sums, which grow with the keys that occur and not with the rows that are added."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from monitor.stats.arrays import Floats, Ints, compacted

WINDOWS = (300, 3600, 86_400)
_KEY_BITS = 28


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

    def add_at(self, at: float | None, keys: Ints, columns: Sequence[NDArray[Any]] | Floats) -> None:
        second = int(at or 0)
        self._newest = max(self._newest, second)
        keys, sums = summed(keys, columns)
        self.add(second << _KEY_BITS | keys, sums)

    def add_before(self, at: float | None, seconds: Floats, keys: Ints, columns: Sequence[NDArray[Any]]) -> None:
        """As if each row had arrived so many seconds before `at`."""
        self._newest = max(self._newest, int(at or 0))
        self.add(((at or 0) - seconds).clip(0, at or 0).astype(np.int64) << _KEY_BITS | keys, columns)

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

    def _merged(self, keys: Ints, sums: Floats) -> tuple[Ints, Floats]:
        seconds = keys >> _KEY_BITS
        slots = np.zeros_like(seconds)
        for window in reversed(WINDOWS):
            start = seconds - seconds % self.width(window)
            slots = np.where(start + self.width(window) > self._newest - window, start, slots)
        return summed(slots << _KEY_BITS | keys & ((1 << _KEY_BITS) - 1), sums)
