"""What every part is given."""

from dataclasses import dataclass
from pathlib import Path

from monitor.config.cluster import Cluster

EVENTS = 1_000_000
RATES = (2_000, 10_000, 20_000)
# Start-up is measured as the cost of a backlog of this many events.
TOKEN_EVENTS = 2_000


@dataclass(frozen=True)
class Options:
    cluster: Cluster
    events: int
    runs: int
    only: frozenset[str]
    recording: Path | None
    rates: tuple[int, ...] = RATES

    def wants(self, row: str) -> bool:
        return not self.only or row in self.only

    def scaled(self, size: float) -> int:
        """A size that is stated for the default `--events`, in proportion to the chosen one."""
        return max(1, round(size * self.events / EVENTS))
