"""A confidence interval for a rate whose events come in sessions.

Sessions are dealt into `GROUPS` groups by their hash. The groups are as independent as the sessions, so their spread
gives the rate's variance, in memory that does not grow with the sessions. The interval is Wilson's, at the number of
independent events that would have that variance.
"""

import math

import numpy as np

from monitor.stats.arrays import Floats
from monitor.stats.rates.summary import Interval

GROUPS = 128
_Z = 1.959964


def intervals(events: Floats, counts: Floats) -> list[Interval | None]:
    """One for each row, which holds each group's events and count."""
    totals = counts.sum(1, keepdims=True)
    with np.errstate(divide="ignore", invalid="ignore"):  # only rows that get no interval divide by zero
        rates = events.sum(1, keepdims=True) / totals
        # Each residual is scaled for its own pull on the rate, or one huge session would hide its own spread.
        spreads = ((events - rates * counts) ** 2 / (1 - counts / totals)).sum(1)
    rows = np.column_stack([(counts > 0).sum(1), totals, rates, spreads, (counts**2).sum(1)]).tolist()
    return [_interval(*sums) if groups >= 2 else None for groups, *sums in rows]


def _interval(total: float, rate: float, spread: float, squared_counts: float) -> Interval:
    size = total
    if 0 < rate < 1:
        variance, freedom = spread / total**2, max(total**2 / squared_counts - 1, 1)
        size = rate * (1 - rate) / max(variance * (_student(freedom) / _Z) ** 2, rate * (1 - rate) / total)
    centre = (size * rate + _Z**2 / 2) / (size + _Z**2)
    half = _Z * math.sqrt(size * rate * (1 - rate) + _Z**2 / 4) / (size + _Z**2)
    return Interval(max(min(centre - half, rate), 0.0), min(max(centre + half, rate), 1.0))


def _student(freedom: float) -> float:
    """The 97.5th percentile of Student's t, to within 2%."""
    return _Z + 2.372 / freedom + 2.823 / freedom**2 + 2.556 / freedom**3 + 2.995 / freedom**4
