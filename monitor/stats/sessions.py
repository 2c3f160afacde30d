"""What each recent session of a series has done so far."""

from typing import Any, NamedTuple, Self

import numpy as np
from msgspec import Struct, field
from numpy.typing import NDArray

from monitor.stats.arrays import Ints, narrowed, stable_order

MEMORY = 4096  # rows of the series; a session that is sparser than this adds too little to any window to matter


class Past(NamedTuple):
    """For each row, its session before it."""

    sums: Ints  # the planes of `measured`
    ages: Ints  # rows of the series since the session's first


class Sessions(Struct, array_like=True):
    hashes: NDArray[np.uint32] = field(default_factory=lambda: np.zeros(0, np.uint32))
    # Each one's first and last row, counted from the series' next row, and so negative.
    bounds: NDArray[Any] = field(default_factory=lambda: np.zeros((2, 0), np.int16))
    sums: NDArray[Any] = field(default_factory=lambda: np.zeros((2, 3, 0), np.int16))

    def followed_by(self, hashes: NDArray[np.uint32], planes: NDArray[np.int32]) -> tuple[Past, Self]:
        """The past of the series' next rows, and the sessions after them."""
        known, count = len(self.hashes), len(self.hashes) + len(hashes)
        positions = np.arange(len(hashes))
        sessions = np.concatenate([self.hashes, hashes])
        order = stable_order(sessions)
        sessions, lasts = sessions[order], np.concatenate([self.bounds[1], positions])[order]
        breaks = np.ones(count + 1, np.bool_)
        breaks[1:-1] = (sessions[1:] != sessions[:-1]) | (lasts[1:] - lasts[:-1] > MEMORY)
        edges = breaks.nonzero()[0]
        starts, ends = edges[:-1], edges[1:]
        places = np.empty(count, np.int64)
        places[order] = np.arange(count)
        places = places[known:]
        runs = np.arange(len(starts)).repeat(ends - starts)[places]

        running = np.zeros((2, 3, count + 1), np.int64)
        np.concatenate([self.sums, planes], axis=2).take(order, 2).cumsum(2, np.int64, running[..., 1:])
        before = running.take(starts, 2)
        firsts = np.concatenate([self.bounds[0], positions])[order[starts]]
        past = Past(running.take(places, 2) - before.take(runs, 2), positions - firsts[runs])

        bounds = np.array([firsts, lasts[ends - 1]]) - len(hashes)
        kept = (bounds[1] >= -MEMORY).nonzero()[0]
        sums = running.take(ends[kept], 2) - before.take(kept, 2)
        return past, type(self)(sessions[starts[kept]], narrowed(bounds.take(kept, 1)), narrowed(sums))
