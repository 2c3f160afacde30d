"""Compares the latest rows of a series, over windows of many lengths, with the baseline before them.

Evidence is a log likelihood ratio, in nats. A signal is treated as one that takes two values, with the variance and the
skew of its scores: that is exact for independent surprises, and gives rare large values the long tail that they have.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from monitor.stats.arrays import Floats, Ints, binned
from monitor.stats.drift.scores import BUCKET, COUNT, CUBE, LEAST_VARIANCE, SIZE, SQUARE, VALUE, SignalModel
from monitor.stats.signals import SURPRISE, UNIT, WARM_UP

STEPS = 16  # a window is tried again when it has moved by at most an eighth of its length
WIDTHS = np.array(sorted({width << shift for width in (1, 3) for shift in range(12)} - {3 << 10, 3 << 11}))  # buckets
STRIDES = np.array([max(1 << (int(width) - 1).bit_length(), STEPS) // STEPS for width in WIDTHS])
NO_DOUBT = -1000
GAUGE = 16  # the width whose windows measure dispersion

# Added to ln(budget / window), by signal, for rises and for falls. They divide one budget among all windows and
# signals, and were set on the tuning streams of benchmarks/drift.
MARGINS = np.array([[3.8, 4.5], [4.5, 4.5], [4.6, 5.0]])
SKEW = 0.75
# Added too while a baseline is worth fewer than YOUNG independent rows, so that its model is unsure; then they fade.
YOUNG_MARGINS = np.array([[0.4, 1.5], [1.0, 1.0], [1.5, 1.5]])
YOUNG = 150
_LEAST = 6.0  # nats, however generous the budget
_SIFT = 3.5  # nats, by the normal approximation, below which a window gets no closer look
_MARK_BITS = 48
_WEEK = 7 * 86_400
_LEAST_BUDGET = 100_000
_FASTEST = 100_000  # rows a second, for times that do not move


class Throughput(Struct, array_like=True):
    """Rows and seconds, fading over about a week, up to the row `position` at `time`."""

    time: float = 0.0
    position: int = 0
    rows: float = 0.0
    seconds: float = 0.0

    def move(self, position: int, time: float) -> None:
        elapsed = min(max(time - self.time, 0), _WEEK)
        fading = _WEEK / (_WEEK + elapsed)
        self.rows, self.seconds = self.rows * fading + position - self.position, self.seconds * fading + elapsed
        self.position, self.time = position, time

    @property
    def budget(self) -> float:
        """The default false-alarm budget: the rows in a week, or `_LEAST_BUDGET` if that is more."""
        return max(_LEAST_BUDGET, self.rows * _WEEK / max(self.seconds, self.rows / _FASTEST, 1e-9))


class Detection(NamedTuple):
    """A window with enough evidence. Its bounds are in buckets."""

    end: int
    signal: int
    shortfall: float  # negative: the threshold less the evidence
    start: int
    evidence: float
    shift: float  # the change in level that the scores suggest


class Scan(NamedTuple):
    detections: list[Detection]  # earliest first, then strongest
    doubts: Ints  # by signal, the end of the last window with half the evidence needed
    gauge: Floats  # by signal: the sum of the gauge windows' squared z-scores, and their number


def needed(marks: Ints) -> Ints:
    """Which of these bucket boundaries a window that ends at the last, or later, can start at."""
    capped = marks | STRIDES[-1]
    strides = capped & -capped  # the longest stride that lands on each
    kept: Ints = (marks + STEPS * strides >= marks[-1]).nonzero()[0]
    return kept


def scan(
    own_marks: Sequence[Ints],
    own_sums: Sequence[Floats],
    fresh: Ints,
    own_origins: Sequence[Ints],
    models: Sequence[SignalModel],
    budgets: Sequence[float],
) -> list[Scan]:
    """For each of several series, tries the windows that end at its last `fresh` marks.

    Its sums hold, by column, signal and mark, the sums of the baseline up to that mark. No window of a signal starts
    before its origin.
    """
    marks, sums, lengths = np.concatenate(own_marks), np.concatenate(own_sums, axis=2), np.array([*map(len, own_marks)])
    owners = np.arange(len(models)).repeat(lengths)
    origins = np.array(own_origins).T.repeat(lengths, 1)
    new = (np.arange(len(marks)) >= (lengths.cumsum() - fresh)[owners]).nonzero()[0]
    last, level = ((marks[new, None] & (STRIDES - 1) == 0) & ((marks - origins.min(0))[new, None] >= WIDTHS)).nonzero()
    last, keys = new[last], owners << _MARK_BITS | marks
    ends, widths, owner = marks[last], WIDTHS[level], owners[last]
    first = keys.searchsorted(keys[last] - widths)
    variance, dispersion = (
        np.array([(model.variance, model.dispersion) for model in models]).T.swapaxes(0, 1).take(owner, 2)
    )

    score, weight, size = earlier = sums[: SIZE + 1].take(first, 2)
    window_score, window_weight, window_size = sums[: SIZE + 1].take(last, 2) - earlier
    share = window_weight / (weight + 1e-9)
    excess = window_score - share * score
    noise = window_size + share * share * size + 1e-9
    squared = excess * excess / (noise * variance)
    ready = (sums[COUNT] >= WARM_UP - BUCKET) & (marks >= origins)
    usable = ready.take(first, 1) & (window_size > 1e-3)

    gauged = (widths == GAUGE).nonzero()[0]
    counted = usable.take(gauged, 1)
    # Rounded so that the sum does not depend on the batches.
    squares = np.rint(np.minimum(squared.take(gauged, 1), 16) * 256) * counted / 256
    gauges = binned(owner[gauged], np.array([squares, counted]), len(models)).T

    doubts = np.full((len(models), 3), NO_DOUBT)
    scans = [Scan([], *own) for own in zip(doubts, gauges, strict=True)]
    signal, test = (usable & (squared > 2 * _SIFT * dispersion)).nonzero()
    if not len(test):
        return scans
    pooled = sums[:, signal, last[test]]
    rows = window_size[signal, test]
    shift = excess[signal, test] / rows
    baseline_rows = np.minimum(rows * rows / (noise[signal, test] - rows), sums[COUNT, signal, first[test]])
    evidence = _evidence(signal, shift, rows, baseline_rows, pooled) / dispersion[signal, test]
    case = signal, (shift < 0).astype(np.int64)
    threshold = np.log(np.array(budgets)[owner[test]] / (widths[test] * BUCKET)) + MARGINS[case]
    threshold = np.maximum(threshold, _LEAST) + YOUNG_MARGINS[case] * np.minimum(YOUNG / size[signal, test], 1)
    doubtful = 2 * evidence > threshold
    np.maximum.at(doubts, (owner[test[doubtful]], signal[doubtful]), ends[test[doubtful]])
    found = (evidence > threshold) & (pooled[COUNT] >= WARM_UP)
    columns = ends[test], signal, threshold - evidence, ends[test] - widths[test], evidence, shift
    detections = map(Detection, *(column[found].tolist() for column in columns))
    for detection, index in sorted(zip(detections, owner[test[found]].tolist(), strict=True)):
        scans[index].detections.append(detection)
    return scans


def _evidence(signal: Ints, shift: Floats, rows: Floats, baseline_rows: Floats, pooled: Floats) -> Floats:
    variance = np.maximum(pooled[SQUARE] / pooled[SIZE], LEAST_VARIANCE[signal])
    # Where sessions differ, rare events come in company, which lengthens the tail beyond what single scores show.
    company = 1 + SKEW * np.maximum(1 - pooled[SIZE] / pooled[COUNT], 0)
    share = rows / (rows + baseline_rows)
    jump = pooled[CUBE] / (pooled[SQUARE] + 1e-12)
    # Scores are taken about the baseline, so a window that has moved as a whole looks like skew, and is none.
    jump = np.where(jump * shift > 0, np.sign(jump) * np.maximum(abs(jump) - 2 * abs(shift) * share, 0), jump)
    jump = np.where(signal == SURPRISE, 1 - 2 * pooled[VALUE] / UNIT / pooled[COUNT], jump)
    jump *= np.where(jump * shift > 0, company, 1)
    scale = np.sqrt(jump * jump + 4 * variance)
    chance, moved = (1 - jump / scale) / 2, shift / scale
    nats = rows * divergence(chance, moved * (1 - share)) + baseline_rows * divergence(chance, -moved * share)
    # The short side of the two-valued law ends abruptly. Only a signal that has two values can be trusted to do so.
    normal = shift * shift * share * baseline_rows / (2 * variance)
    return np.where(signal == SURPRISE, nats, np.minimum(nats, normal))


def divergence(chance: Floats, change: Floats) -> Floats:
    """Kullback-Leibler, of a coin whose chance has changed."""
    changed = np.minimum(np.maximum(chance + change, 1e-12), 1 - 1e-12)
    nats: Floats = changed * np.log(changed / chance) + (1 - changed) * np.log((1 - changed) / (1 - chance))
    return nats
