"""What every part is given."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from monitor.config.cluster import Cluster

RATES = (2_000, 10_000, 20_000)


class Options(NamedTuple):
    cluster: Cluster
    release: Path | None
    coding: Path | None
    conversations: Path | None
    only: frozenset[str]
    rates: Sequence[int]
    runs: int
    size: float

    def wants(self, row: str) -> bool:
        return not self.only or row in self.only

    def scaled(self, full: float, least: int = 1) -> int:
        return max(least, round(full * self.size))

    @property
    def sources(self) -> str:
        """A note for a table."""
        given = self.coding, self.conversations
        coding, talks = (f"the healthy ones of `{one.resolve().name}`" if one else "simulated" for one in given)
        return (
            f"Coding sessions are {coding} and conversations are {talks}, each repeated under new ids. "
            "Spans are copies of one captured run, and all else is simulated."
        )
