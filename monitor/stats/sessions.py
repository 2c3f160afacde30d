"""What each recent session of a series has done so far."""

from typing import NamedTuple, Self

import numpy as np
from msgspec import Struct, field
from numpy.typing import NDArray

from monitor.stats.arrays import Ints, run_starts, stable_order

MEMORY = 4096  # rows of the series; a session that is sparser than this adds too little to any window to matter


class Past(NamedTuple):
    """For each row, its session before it."""

    sums: Ints  # the planes of `measured`
    ages: Ints  # rows of the series since the session's first


class Sessions(Struct, array_like=True):
    hashes: Ints = field(default_factory=lambda: np.zeros(0, np.int64))  # ascending
    firsts: Ints = field(default_factory=lambda: np.zeros(0, np.int64))  # positions in the series
    lasts: Ints = field(default_factory=lambda: np.zeros(0, np.int64))
    sums: Ints = field(default_factory=lambda: np.zeros((2, 3, 0), np.int64))

    def followed_by(self, hashes: NDArray[np.uint32], planes: NDArray[np.int32], position: int) -> tuple[Past, Self]:
        """The past of rows that begin at `position` in the series, and the sessions after them."""
        known, count = len(self.hashes), len(self.hashes) + len(hashes)
        sessions = np.concatenate([self.hashes, hashes])
        order = stable_order(sessions)
        sessions = sessions[order]
        starts = run_starts(sessions)
        ends = np.append(starts[1:], count)
        places = np.empty(count, np.int64)
        places[order] = np.arange(count)
        places = places[known:]
        runs = np.arange(len(starts)).repeat(ends - starts)[places]

        running = np.zeros((2, 3, count + 1), np.int64)
        np.concatenate([self.sums, planes], axis=2).take(order, 2).cumsum(2, out=running[..., 1:])
        before = running.take(starts, 2)
        positions = np.arange(position, position + len(hashes))
        firsts = np.concatenate([self.firsts, positions])[order[starts]]
        lasts = np.concatenate([self.lasts, positions])[order[ends - 1]]
        past = Past(running.take(places, 2) - before.take(runs, 2), positions - firsts[runs])
        return past, type(self)(sessions[starts], firsts, lasts, running.take(ends, 2) - before)

    def recent(self, position: int) -> Self:
        keep = (self.lasts >= position - MEMORY).nonzero()[0]
        return type(self)(self.hashes[keep], self.firsts[keep], self.lasts[keep], self.sums.take(keep, 2))
