"""Each agent's surprise rate over event time, in bins that double in width as often as it takes to stay few."""

import numpy as np

from monitor.stats.arrays import Bools, Floats, Ints
from monitor.stats.rates.sums import Sums, summed

MOST_BINS = 120
_SECOND_BITS = 40
_SECONDS = (1 << _SECOND_BITS) - 1


class Timeline(Sums):
    """Only bins with outcomes count, so a session with a wild clock costs a bin and not the resolution."""

    def __init__(self, agents: int) -> None:
        super().__init__(2)
        self._widths = np.ones(agents, np.int64)

    def add_rows(self, agents: Ints, times: Floats, surprises: Bools) -> None:
        seconds = times.clip(0, _SECONDS).astype(np.int64)
        self.add(self._binned(agents << _SECOND_BITS | seconds), [np.ones(len(agents)), surprises])

    def bins(self) -> tuple[Ints, Ints, Ints, Floats]:
        """Each bin's agent, start, width, and count and surprises, in order of agent and time."""
        keys, sums = self.read()
        agents = keys >> _SECOND_BITS
        return agents, keys & _SECONDS, self._widths[agents], sums

    def _binned(self, keys: Ints) -> Ints:
        widths: Ints = self._widths[keys >> _SECOND_BITS]
        return keys & -widths

    def _merged(self, keys: Ints, sums: Floats) -> tuple[Ints, Floats]:
        while True:
            keys, sums = summed(self._binned(keys), sums)
            crowded = (np.bincount(keys >> _SECOND_BITS) > MOST_BINS).nonzero()[0]
            if not len(crowded):
                return keys, sums
            self._widths[crowded] *= 2


def plottable(starts: Ints, counts: Floats) -> Bools:
    """Leaves out the few outcomes that lie so far from the rest that a chart with them would show nothing else."""
    share = counts.cumsum() / counts.sum()
    first, last = starts[share.searchsorted([0.05, 0.95])]
    reach = 2 * max(last - first, 300)
    near: Bools = (starts >= first - reach) & (starts <= last + reach)
    return near
