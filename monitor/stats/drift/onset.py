"""Finds the row at which a change began."""

from typing import NamedTuple

import numpy as np

from monitor.stats.arrays import Floats, Ints
from monitor.stats.drift.evidence import Finding, divergence
from monitor.stats.signals import SURPRISE, UNIT


class Onset(NamedTuple):
    position: int
    rows: int  # the signal's, since
    level: float


def onset(finding: Finding, positions: Ints, since: Floats, baseline: float, variance: float, worth: float) -> Onset:
    """The median of the posterior over candidates, each of which stands for the rows up to the next.

    `positions` ends with the present. `since` has the count and the total of the rows from each candidate on, and
    `worth` is a row's share of an independent one.
    """
    counts = since[0]
    levels = since[1] / UNIT / np.maximum(counts, 1)
    moved = np.where((levels - baseline) * finding.shift > 0, levels - baseline, 0)
    if finding.signal == SURPRISE:
        nats = worth * counts * divergence(np.full(1, baseline).clip(0.002, 0.998), moved)
    else:
        nats = worth * counts * moved**2 / (2 * variance)
    # The new level is fitted to each candidate, which flatters those with many rows to pin it down.
    mass = (np.exp(nats - nats.max()) * np.diff(positions) / np.sqrt(counts + 1) * (moved != 0)).cumsum()
    best = mass.searchsorted(mass[-1] / 2)
    return Onset(int(positions[best]), max(int(counts[best]), 1), float(levels[best]))
