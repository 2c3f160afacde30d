"""When things happened in a series, read so that one session's wrong clock does not show."""

import numpy as np

from monitor.stats.arrays import Floats
from monitor.stats.signals import SURPRISE, Rows

NEAR = 64  # rows


def clock(rows: Rows) -> float:
    """The series' time after these rows: the newest, unless one session alone is far ahead of the others."""
    times, sessions = rows["time"][-NEAR:], rows["session"][-NEAR:]
    newest = times.argmax()
    others = times[sessions != sessions[newest]]
    if len(others) and times[newest] - others.max() > max(4 * (others.max() - others.min()), 600) + np.ptp(
        times[sessions == sessions[newest]]
    ):
        return float(others.max())
    return float(times[newest])


def onset(signal: int, counts: Floats, totals: Floats, gaps: Floats, levels: tuple[float, float], noise: float) -> int:
    """Which candidate a change between two levels most likely began at: the median of its posterior.

    Each candidate has the count and total of the values since it, and stands for `gaps` rows.
    `noise` is the variance of a value, allowing for its session.
    """
    before, after = levels
    if signal == SURPRISE:
        before, after = np.clip(levels, 0.002, 0.998)
        miss = np.log((1 - after) / (1 - before))
        nats = (totals * (np.log(after / before) - miss) + counts * miss) * min(before * (1 - before) / noise, 1)
    else:
        nats = (totals - counts * (before + after) / 2) * (after - before) / noise
    mass = (np.exp(nats - nats.max()) * gaps).cumsum()
    return int(mass.searchsorted(mass[-1] / 2))
