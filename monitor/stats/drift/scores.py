"""Turns rows, which depend on others of their session, into scores that do not.

If a session's rows have correlation rho, n of them say as much of the agent as n / (1 + (n - 1) rho) independent rows.
A session's total is weighted to match, and capped so that no few sessions can make an episode. A row's score is what it
adds to that total, which is how far it falls from what the session's earlier rows foretold.

Two kinds of row get more weight than that, because their session's past is older than a change could be:
those of a session that has been open for long, and those of one so long that it is its own baseline.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct, field
from numpy.typing import NDArray

from monitor.stats.arrays import Bools, Floats, Ints, narrowed, stable_order
from monitor.stats.signals import UNIT

ColumnSums = Sequence[float] | Floats  # by column

BUCKET = 16  # rows

# What is summed over each bucket, for each signal.
(
    SCORE,  # with WEIGHT x centre added, so that sums made at different centres can be compared
    WEIGHT,  # how far SCORE moves with the level of new sessions
    SIZE,  # how many independent rows have the variance of SCORE
    SQUARE,
    CUBE,
    COUNT,  # these two are plain: the rows, and their values in parts of UNIT
    VALUE,
    PRODUCT,  # these two give the covariance within sessions
    PAIRS,
    LATE_COUNT,  # monitor.stats.drift.lag explains these three
    LATE_VALUE,
    EXPOSURE,
) = range(12)
COLUMNS = 12

CAP = 3.0  # nats of evidence that one session can give
OLD = 300  # rows of the series after which a session counts as open for long
BOOST = 0.4  # of the extra weight that would be best if surprises never came in runs
BOOSTED = 30  # rows of a session's past that count towards it
SHORTEST_LONG = 64.0
PRIOR_CORRELATION = 0.2
LEAST_VARIANCE = np.array([0.05, 0.02, 0.05]) ** 2
# Widens the caps of a young baseline, against which a capped change could never be proven.
_UNSURE = np.array([[200.0], [20.0], [200.0]])
MEMORY = 4096  # rows of the series; a session that is sparser than this adds too little to any window to matter
_HASH_BITS = 32


class SessionPast(NamedTuple):
    """For each row, its session before it."""

    sums: Ints  # the planes of `measured`
    ages: Ints  # rows of the series since the session's first


class RecentSessions(Struct, array_like=True):
    """What each recent session of a series has done so far."""

    hashes: NDArray[np.uint32] = field(default_factory=lambda: np.zeros(0, np.uint32))
    # Each one's first and last row, counted from the series' next row, and so negative.
    bounds: NDArray[Any] = field(default_factory=lambda: np.zeros((2, 0), np.int16))
    sums: NDArray[Any] = field(default_factory=lambda: np.zeros((2, 3, 0), np.int16))


class SignalModel(Struct, array_like=True):
    """How each signal of a series behaves while nothing changes."""

    centre: Floats = field(default_factory=lambda: np.array([0.1, 0.8, 0.0]))
    variance: Floats = field(default_factory=lambda: np.full(3, 0.25))
    size: Floats = field(default_factory=lambda: np.zeros(3))  # how many independent rows it is fitted to
    jump: Floats = field(default_factory=lambda: np.zeros(3))  # third moment over second: the size of a rare event
    correlation: Floats = field(default_factory=lambda: np.full(3, PRIOR_CORRELATION))
    dispersion: Floats = field(default_factory=lambda: np.ones(3))  # variance of sums of scores, over that expected
    long: Floats = field(default_factory=lambda: np.full(3, SHORTEST_LONG))  # rows that make a session its own baseline


def bucket_sums(
    models: Sequence[SignalModel],
    lengths: Ints,
    planes: NDArray[np.int32],
    late: Bools,
    past: SessionPast,
    exposure: Floats,
) -> Floats:
    """Sums by column, signal and bucket. Each model in turn scores as many rows as its length.

    A bucket's sums do not depend on which others are computed with it.
    """
    fitted = np.array([(one.centre, one.correlation, one.long, one.variance, one.size, one.jump) for one in models])
    *plain, variance, size, jump = fitted.transpose(1, 2, 0)
    caps = (
        2 * CAP * (variance + _UNSURE / np.maximum(size, 10) ** 2),
        CAP / 3 * np.maximum(jump, 0),
        CAP / 3 * np.minimum(jump, 0),
    )
    centre, rho, long, spread, above, below = np.array([*plain, *caps], np.float32).repeat(lengths, 2)
    out = np.empty((EXPOSURE, *planes.shape[1:]), np.float32)
    out[COUNT : VALUE + 1] = planes
    counted = out[COUNT]
    n, total = past.sums.astype(np.float32)
    excess = total / UNIT - n * centre
    residual = out[VALUE] / UNIT - centre

    def capped(value: Floats, size: Floats) -> Floats:
        reach = np.sqrt(spread * size)
        bounded: Floats = np.maximum(np.minimum(value, above + reach), below - reach)
        return bounded

    inflation = 1 + n * rho
    before, after = 1 / (inflation - rho), 1 / inflation
    step = capped((excess + residual) * after, (n + 1) * after) - capped(excess * before, n * before)
    old = BOOST - BOOST * OLD / np.maximum(past.ages, OLD).astype(np.float32)
    shared = long / np.maximum(n, long)
    own = (1 - shared) * counted
    gain = (1 + old * np.minimum(n, BOOSTED) * rho) * shared * counted
    score = gain * step + own * (residual - excess / np.maximum(n, 1))

    within = (1 - rho) * before
    np.multiply(gain * after, within, out=out[WEIGHT])
    np.add(score, out[WEIGHT] * centre, out=out[SCORE])
    np.multiply(np.square(gain * after + own), within * inflation, out=out[SIZE])
    np.square(score, out=out[SQUARE])
    np.multiply(out[SQUARE], score, out=out[CUBE])
    # Each session has a bounded say in the covariance, however long it is.
    say = 1 + n / 16
    say = counted / (say * say * say)
    np.multiply(say * residual, excess, out=out[PRODUCT])
    np.multiply(say, n, out=out[PAIRS])
    np.multiply(out[COUNT : VALUE + 1], late.astype(np.float32), out=out[LATE_COUNT:])

    sums = out.reshape(-1)
    for _ in range(BUCKET.bit_length() - 1):
        sums = sums[0::2] + sums[1::2]
    return np.concatenate([sums, exposure, exposure, exposure], dtype=np.float64).reshape(COLUMNS, 3, -1)


def followed_by(
    earlier: Sequence[RecentSessions], lengths: Ints, hashes: NDArray[np.uint32], planes: NDArray[np.int32]
) -> tuple[SessionPast, list[RecentSessions]]:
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
    past = SessionPast(running.take(places, 2) - before.take(runs, 2), positions - firsts[runs])

    bounds = np.array([firsts, lasts[ends - 1]]) - lengths[sessions >> _HASH_BITS]
    kept = (bounds[1] >= -MEMORY).nonzero()[0]
    sums = narrowed(running.take(ends[kept], 2) - before.take(kept, 2))
    sessions, bounds = sessions[kept], narrowed(bounds.take(kept, 1))
    return past, [
        RecentSessions(sessions[start:end].astype(np.uint32), bounds[:, start:end].copy(), sums[..., start:end].copy())
        for start, end in pairwise([*sessions.searchsorted(series).tolist(), len(kept)])
    ]
