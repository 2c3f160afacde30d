"""A confidence interval for a rate whose events come in sessions.

Sessions are dealt into `GROUPS` groups by their hash. The groups are as independent as the sessions, so their spread
gives the rate's variance, in memory that does not grow with the sessions. The interval is Wilson's, at the number of
independent events that would have that variance.
"""

import math

import numpy as np
from numpy.typing import NDArray

from monitor.stats.arrays import Floats, Ints
from monitor.stats.rates.summary import Interval

GROUPS = 128
Z = 1.959964


def group_of(sessions: NDArray[np.uint64]) -> Ints:
    return (sessions % np.uint64(GROUPS)).astype(np.int64)


def intervals(events: Floats, counts: Floats) -> list[Interval | None]:
    """One for each row, which holds each group's events and count."""
    return [None if found is None else _wilson(*found) for found in _estimates(events, counts)]


def mean_intervals(sums: Floats, counts: Floats) -> list[Interval | None]:
    """Likewise for the mean of values that are not just 0 or 1."""
    return [
        None if found is None else Interval(found[1] - Z * found[2] ** 0.5, found[1] + Z * found[2] ** 0.5)
        for found in _estimates(sums, counts)
    ]


def _estimates(sums: Floats, counts: Floats) -> list[tuple[float, float, float] | None]:
    """Each row's count, its mean, and the mean's variance, which is widened where few groups give it."""
    totals = counts.sum(1)
    with np.errstate(divide="ignore", invalid="ignore"):  # only rows that get no estimate divide by zero
        means = sums.sum(1) / totals
        # Each residual is scaled for its own pull on the mean, or one huge session would hide its own spread.
        spreads = ((sums - means[:, None] * counts) ** 2 / (1 - counts / totals[:, None])).sum(1)
        freedom = np.maximum(totals**2 / (counts**2).sum(1) - 1, 1)
        variances = spreads / totals**2 * (_student(freedom) / Z) ** 2
    rows = np.column_stack([(counts > 0).sum(1), totals, means, variances]).tolist()
    return [(total, mean, variance) if groups >= 2 else None for groups, total, mean, variance in rows]


def _wilson(total: float, rate: float, variance: float) -> Interval:
    size = rate * (1 - rate) / max(variance, rate * (1 - rate) / total) if 0 < rate < 1 else total
    centre = (size * rate + Z**2 / 2) / (size + Z**2)
    half = Z * math.sqrt(size * rate * (1 - rate) + Z**2 / 4) / (size + Z**2)
    return Interval(max(min(centre - half, rate), 0.0), min(max(centre + half, rate), 1.0))


def _student(freedom: Floats) -> Floats:
    """The 97.5th percentile of Student's t, to within 2%."""
    return Z + 2.372 / freedom + 2.823 / freedom**2 + 2.556 / freedom**3 + 2.995 / freedom**4
