"""Allows for the *late* outcomes, which settle on a deadline, one grace after the traffic that they belong to.

They are the unfulfilled predictions, and the unpredicted actions that waited for a prediction of their step. All are
misses. They are absent for a grace when traffic begins, and alone for a grace when it stops, and neither is drift.
Holding every other row for them would delay each episode by a grace. So a series counts its *exposure* instead:
the other rows as they become a grace old, to which the late ones are in proportion.
"""

from operator import add

import numpy as np
from msgspec import Struct, field

from monitor.stats.arrays import Floats, Ints
from monitor.stats.drift.scores import BUCKET, COUNT, EXPOSURE, LATE_COUNT, LATE_VALUE, VALUE, ColumnSums
from monitor.stats.signals import UNIT

_MOST_BUCKETS = 1 << 16


class DeadlineLag(Struct, array_like=True):
    """The buckets of the last grace."""

    times: Floats = field(default_factory=lambda: np.zeros(0))  # these never fall
    prompt: Floats = field(default_factory=lambda: np.zeros(1))  # the rows that were not late, up to each boundary

    def exposure(self, times: Floats, prompt: Ints, grace: float) -> tuple[Floats, "DeadlineLag"]:
        """The exposure in each of the next buckets, from their times and prompt rows; and the lag after them."""
        known = len(self.times)
        times = np.maximum.accumulate(np.concatenate([self.times, times]))
        total = np.concatenate([self.prompt, self.prompt[-1] + prompt.cumsum()])
        ends = np.arange(known + 1, len(times) + 1)
        old = np.minimum(np.maximum(times.searchsorted(times[known:] - grace, "right"), ends - _MOST_BUCKETS), ends)
        matured = np.concatenate([total[:1], total[old]])
        return matured[1:] - matured[:-1], DeadlineLag(times[old[-1] :].copy(), total[old[-1] :].copy())

    def correct(self, now: float) -> None:
        """Undoes the effect of a clock that is ahead."""
        self.times = np.minimum(self.times, now)


def apparent_change(baseline: ColumnSums, window: ColumnSums) -> float:
    """The change in level between two stretches that the lag alone would make."""
    both = list(map(add, baseline, window))
    prompt_level = (both[VALUE] - both[LATE_VALUE]) / max(both[COUNT] - both[LATE_COUNT], 1)
    pull = (both[LATE_VALUE] - both[LATE_COUNT] * prompt_level) / UNIT / max(both[EXPOSURE], BUCKET)
    return float(pull * (window[EXPOSURE] / window[COUNT] - baseline[EXPOSURE] / baseline[COUNT]))
