"""When things happened in a series, read so that one session's wrong clock does not show."""

import numpy as np

from monitor.stats.arrays import Floats
from monitor.stats.signals import Rows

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


def moment(rows: Rows, index: int) -> float:
    """The series' time at one of its rows."""
    before, following = clock(rows[: index + 1]), rows["time"][index : index + NEAR]
    return float(following[following >= before].min()) if following.max() >= before else before


def onset(nats: Floats, counts: Floats, gaps: Floats) -> int:
    """Which candidate a change most likely began at: the median of its posterior.

    Each candidate has the evidence for a change there and the count of rows since, and stands for `gaps` rows.
    """
    # The new level is fitted to each candidate, which flatters those with many rows to pin it down.
    mass = (np.exp(nats - nats.max()) * gaps / np.sqrt(counts + 1)).cumsum()
    return int(mass.searchsorted(mass[-1] / 2))
