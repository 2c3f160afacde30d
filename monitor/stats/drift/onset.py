"""Dates a change: the row at which it began, and times that one session's wrong clock does not move."""

from itertools import compress
from typing import NamedTuple

import numpy as np

from monitor.stats.arrays import Floats, Ints
from monitor.stats.drift.evidence import Detection, divergence
from monitor.stats.signals import SURPRISE, UNIT, Rows

NEAR = 64  # rows
FAR = 600  # seconds


class Onset(NamedTuple):
    position: int
    rows: int  # the signal's, since
    level: float


def onset(
    detection: Detection, positions: Ints, since: Floats, baseline: float, variance: float, worth: float
) -> Onset:
    """The median of the posterior over candidates, each of which stands for the rows up to the next.

    `positions` ends with the present. `since` has the count and the total of the rows from each candidate on, and
    `worth` is a row's share of an independent one.
    """
    counts = since[0]
    levels = since[1] / UNIT / np.maximum(counts, 1)
    moved = np.where((levels - baseline) * detection.shift > 0, levels - baseline, 0)
    if detection.signal == SURPRISE:
        nats = worth * counts * divergence(np.full(1, baseline).clip(0.002, 0.998), moved)
    else:
        nats = worth * counts * moved**2 / (2 * variance)
    # The new level is fitted to each candidate, which flatters those with many rows to pin it down.
    mass = (np.exp(nats - nats.max()) * np.diff(positions) / np.sqrt(counts + 1) * (moved != 0)).cumsum()
    best = mass.searchsorted(mass[-1] / 2)
    return Onset(int(positions[best]), max(int(counts[best]), 1), float(levels[best]))


def clock(rows: Rows) -> float:
    """The series' time after these rows: the newest, unless one session alone is far ahead of the others."""
    times: list[float] = rows["time"][-NEAR:].tolist()
    newest = max(times)
    if newest - min(times) > FAR:
        sessions = rows["session"][-NEAR:]
        leading = sessions == sessions[times.index(newest)]
        others = list(compress(times, ~leading))
        if others and min(compress(times, leading)) - max(others) > max(4 * (max(others) - min(others)), FAR):
            return max(others)
    return newest


def moment(rows: Rows, index: int) -> float:
    """The series' time at one of its rows."""
    before, following = clock(rows[: index + 1]), rows["time"][index : index + NEAR]
    return float(following[following >= before].min()) if following.max() >= before else before
