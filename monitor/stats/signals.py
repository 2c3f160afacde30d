"""The rows that a series is made of, what each adds to each signal, and how large a change must be to matter.

An array with one row for each signal has them in the order of `SIGNALS`.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from monitor.core.records.outcomes import DIVERGED, OutcomeName
from monitor.stats.arrays import Ints

OTHER = "other"  # the name that those past a limit share
NO_VERSION = "unknown"
WARM_UP = 100  # a signal raises nothing before it has had this many outcomes
SURPRISE, CONFIDENCE, GAP = range(3)

UNIT = 10_000  # a row's values are whole numbers of these parts, so that their sums are exact
ROW = np.dtype([("time", "<f8"), ("session", "<u4"), ("code", "<u2"), ("confidence", "<i2")])
Rows = NDArray[Any]

# A row's code is its label, the number of its domain, tool, model id and version, and then two bits for its result.
RESULT_BITS = 2
RESULT_MASK = (1 << RESULT_BITS) - 1
HIT, MISSED, UNPREDICTED, UNFULFILLED = range(4)  # the last two settle on a deadline
RESULTS: dict[OutcomeName, int] = {
    **dict.fromkeys(("matched", "usual_action"), HIT),
    **dict.fromkeys((*DIVERGED, "unusual_action"), MISSED),
    "unpredicted_action": UNPREDICTED,
    "unfulfilled_prediction": UNFULFILLED,
}


def labels_of(rows: Rows) -> Ints:
    return rows["code"].astype(np.int64) >> RESULT_BITS


def relabelled(rows: Rows, numbers: Ints) -> Rows:
    """A copy in which label i has become label `numbers[i]`."""
    copy = rows.copy()
    copy["code"] = numbers[labels_of(rows)] << RESULT_BITS | results_of(rows)
    return copy


def results_of(rows: Rows) -> NDArray[np.uint16]:
    results: NDArray[np.uint16] = rows["code"] & RESULT_MASK
    return results


def measured(rows: Rows) -> NDArray[np.int32]:
    """Two planes, by signal and row: whether the row counts, and its value in parts of `UNIT` (0 if it does not)."""
    result, confidence = results_of(rows), rows["confidence"].astype(np.int32)
    counts, values = planes = np.empty((2, 3, len(rows)), np.int32)
    counts[SURPRISE] = result != UNFULFILLED
    counts[CONFIDENCE] = counts[GAP] = confidence >= 0
    values[SURPRISE] = (result != HIT) * np.int32(UNIT)
    values[CONFIDENCE] = confidence
    values[GAP] = confidence - (result == HIT) * np.int32(UNIT)
    values *= counts
    return planes


def floor(signal: int, baseline: float) -> float:
    """The smallest change that is worth an episode."""
    if signal == SURPRISE:
        return min(max(baseline / 5, 0.005), 0.04)
    return 0.02 if signal == CONFIDENCE else 0.03
