"""What each recent session of a series has done so far."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct, field
from numpy.typing import NDArray

from monitor.stats.arrays import Ints, narrowed, stable_order

MEMORY = 4096  # rows of the series; a session that is sparser than this adds too little to any window to matter
_HASH_BITS = 32


class Past(NamedTuple):
    """For each row, its session before it."""

    sums: Ints  # the planes of `measured`
    ages: Ints  # rows of the series since the session's first


class Sessions(Struct, array_like=True):
    hashes: NDArray[np.uint32] = field(default_factory=lambda: np.zeros(0, np.uint32))
    # Each one's first and last row, counted from the series' next row, and so negative.
    bounds: NDArray[Any] = field(default_factory=lambda: np.zeros((2, 0), np.int16))
    sums: NDArray[Any] = field(default_factory=lambda: np.zeros((2, 3, 0), np.int16))


def followed_by(
    earlier: Sequence[Sessions], lengths: Ints, hashes: NDArray[np.uint32], planes: NDArray[np.int32]
) -> tuple[Past, list[Sessions]]:
    """The past of several series' next rows, of which each has its length in turn; and their sessions after them."""
    series = np.arange(len(earlier)) << _HASH_BITS
    positions = np.arange(len(hashes)) - (lengths.cumsum() - lengths).repeat(lengths)
    firsts, lasts = np.concatenate([*(one.bounds for one in earlier), [positions, positions]], axis=1)
    sessions = np.concatenate([series.repeat([len(one.hashes) for one in earlier]), series.repeat(lengths)])
    sessions |= np.concatenate([*(one.hashes for one in earlier), hashes])
    count, order = len(sessions), stable_order(sessions)
    sessions, lasts = sessions[order], lasts[order]
    breaks = np.ones(count + 1, np.bool_)
    breaks[1:-1] = (sessions[1:] != sessions[:-1]) | (lasts[1:] - lasts[:-1] > MEMORY)
    edges = breaks.nonzero()[0]
    starts, ends = edges[:-1], edges[1:]
    places = np.empty(count, np.int64)
    places[order] = np.arange(count)
    places = places[-len(hashes) :]
    runs = np.arange(len(starts)).repeat(ends - starts)[places]

    running = np.zeros((2, 3, count + 1), np.int64)
    np.concatenate([*(one.sums for one in earlier), planes], axis=2).take(order, 2).cumsum(
        2, np.int64, running[..., 1:]
    )
    before, firsts, sessions = running.take(starts, 2), firsts[order[starts]], sessions[starts]
    past = Past(running.take(places, 2) - before.take(runs, 2), positions - firsts[runs])

    bounds = np.array([firsts, lasts[ends - 1]]) - lengths[sessions >> _HASH_BITS]
    kept = (bounds[1] >= -MEMORY).nonzero()[0]
    sums = narrowed(running.take(ends[kept], 2) - before.take(kept, 2))
    sessions, bounds = sessions[kept], narrowed(bounds.take(kept, 1))
    return past, [
        Sessions(sessions[start:end].astype(np.uint32), bounds[:, start:end].copy(), sums[..., start:end].copy())
        for start, end in pairwise([*sessions.searchsorted(series).tolist(), len(kept)])
    ]
