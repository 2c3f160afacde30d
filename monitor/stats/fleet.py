"""The fleet stage: tallies in, drift records out. This is its interface; it detects nothing yet."""

from monitor.core.rules import Rules
from monitor.stats.drift import Direction, Drift, Signal
from monitor.stats.tally import Tally


class Fleet:
    def __init__(self, rules: Rules, *, ordered: bool = False) -> None:
        """`ordered` promises that no row added after `advance(progress)` has an earlier time, as in replay."""
        self._rules = rules
        self._ordered = ordered

    def add(self, tally: Tally, at: float) -> None:
        """Hold a batch that arrived at `at`."""

    def advance(self, progress: float) -> list[Drift]:
        return []

    def finish(self) -> list[Drift]:
        return []

    def open_episodes(self) -> list[tuple[str, str | None, Signal, Direction]]:
        return []

    def changes(self) -> dict[str, bytes | None]:
        return {}

    def restore(self, entries: dict[str, bytes]) -> None:
        """Continue from the entries that `changes` gave."""
