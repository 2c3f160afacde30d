"""Learns from a series how its signals behave while nothing changes."""

import math
from operator import sub

import numpy as np
from msgspec import Struct, field

from monitor.stats.arrays import Floats, Ints
from monitor.stats.drift.evidence import GAUGE, NO_DOUBT, Scan
from monitor.stats.drift.scores import (
    BUCKET,
    COLUMNS,
    COUNT,
    CUBE,
    LEAST_VARIANCE,
    PAIRS,
    PRIOR_CORRELATION,
    PRODUCT,
    SCORE,
    SHORTEST_LONG,
    SIZE,
    SQUARE,
    VALUE,
    WEIGHT,
    ColumnSums,
    SignalModel,
)
from monitor.stats.signals import GAP, SURPRISE, UNIT

HALF_LIFE = 100_000  # rows, of what is known about clustering
_DOUBT = 8  # buckets for which a window with half the evidence keeps its signal in doubt


def level(sums: ColumnSums) -> float:
    """The plain mean of the rows with these sums."""
    return float(sums[VALUE] / UNIT / max(sums[COUNT], 1))


def skewed(sums: ColumnSums) -> bool:
    """Whether a few large sessions have pulled the plain mean away from that of the sessions at large."""
    return bool((sums[SCORE] - sums[WEIGHT] * level(sums)) ** 2 > 25 * sums[SQUARE] + 1)


def typical(signal: int, sums: ColumnSums) -> float:
    """The level of the sessions at large."""
    if not skewed(sums):
        return level(sums)
    return float(min(max(sums[SCORE] / max(sums[WEIGHT], 1e-9), -1 if signal == GAP else 0), 1))


class ModelFit(Struct, array_like=True):
    """Each array's first axis is the signal."""

    model: SignalModel = field(default_factory=SignalModel)
    fitted: Floats = field(default_factory=lambda: np.zeros((3, COLUMNS)))  # the sums at the last fit
    gauge: Floats = field(default_factory=lambda: np.zeros((3, 2)))  # since then
    learnt: Floats = field(default_factory=lambda: np.zeros((3, 4)))  # the two sides of correlation, and of dispersion
    doubts: Ints = field(default_factory=lambda: np.full(3, NO_DOUBT))

    def begin(self, sums: Floats) -> None:
        """Fits the model to the first rows' sums. Nothing else is kept, since those rows are scored again."""
        trial = ModelFit(self.model)
        for signal, own in enumerate(sums.T.tolist()):
            trial.fit(signal, own, 0, False)

    def note(self, scan: Scan) -> None:
        self.doubts = np.maximum(self.doubts, scan.doubts)
        self.gauge += scan.gauge

    def in_doubt(self, signal: int, bucket: int) -> bool:
        return bool(self.doubts[signal] >= bucket - _DOUBT)

    def restart(self, signal: int, sums: Floats, centre: float) -> None:
        """After a change. What is known about clustering is kept, less what the change may have touched."""
        self.fitted[signal], self.gauge[signal], self.doubts[signal] = sums, 0, NO_DOUBT
        self.model.centre[signal], self.model.size[signal] = centre, 0
        self.fit(signal, sums.tolist(), 0, False)

    def fit(self, signal: int, sums: list[float], age: int, in_doubt: bool) -> None:
        """`age` is the number of rows since the signal's sessions last had no past."""
        model, fitted = self.model, self.fitted[signal].tolist()
        model.long[signal] = min(max(age / 8, SHORTEST_LONG), 1000)
        # What is learnt from a change that is not yet proven would hide it, so the model waits while it can.
        if sums[COUNT] < BUCKET or (in_doubt and sums[COUNT] <= 3 * fitted[COUNT]):
            return
        added = list(map(sub, sums, fitted))
        product, size = added[PRODUCT], max(added[SIZE], 1e-9)
        if in_doubt and not skewed(sums):
            # Rows that have all moved together are no sign that sessions differ.
            moved = (level(added) - model.centre[signal]) ** 2 - 2 * model.variance[signal] / size
            product -= min(max(moved, 0) * added[PAIRS], max(product, 0))
        fresh = product, added[SQUARE] / size * added[PAIRS], *self.gauge[signal].tolist()
        fading = 0.5 ** (added[COUNT] / HALF_LIFE)
        learnt = [old * fading + new for old, new in zip(self.learnt[signal].tolist(), fresh, strict=True)]
        self.learnt[signal], self.fitted[signal], self.gauge[signal] = learnt, sums, 0
        product, scale, squares, windows = learnt

        variance = max(sums[SQUARE] / sums[SIZE], LEAST_VARIANCE[signal])
        jump = 1 - 2 * level(sums) if signal == SURPRISE else sums[CUBE] / (sums[SQUARE] + 1e-12)
        # Sessions are taken to differ until a few of them, and a good many of their rare events, show otherwise.
        prior = 60 * variance + 16 * jump * jump
        model.centre[signal] = typical(signal, sums)
        model.variance[signal], model.jump[signal], model.size[signal] = variance, jump, sums[SIZE]
        model.correlation[signal] = min(max((product + PRIOR_CORRELATION * prior) / (scale + prior), 0), 0.95)
        if windows:  # only dispersion that is two standard errors beyond chance counts
            model.dispersion[signal] = max(squares / windows / (1 + 2 * math.sqrt(1.4 * GAUGE / windows)), 1)
