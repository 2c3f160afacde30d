"""Drift records, joined into episodes."""

from collections.abc import Iterator
from dataclasses import dataclass

from monitor.stats.drift.record import SIGNALS, Drift

MOST_EPISODES = 10_000


@dataclass(slots=True)
class Episode:
    first: Drift  # its start, or its end if the start has left the topic
    end: Drift | None
    at: float  # when its newest record arrived
    alarming: bool = False  # it is open, and is no fall of the surprise rate

    @property
    def urgency(self) -> tuple[bool, bool, bool, int, float]:
        """The most urgent sorts first."""
        drift = self.first
        signal = SIGNALS.index(drift.signal) if drift.signal in SIGNALS else len(SIGNALS)
        return self.end is not None, not self.alarming, bool(drift.domain), signal, -drift.ts


class Episodes:
    def __init__(self) -> None:
        self._episodes: dict[str, Episode] = {}
        self.left_out = 0

    def __iter__(self) -> Iterator[Episode]:
        return iter(self._episodes.values())

    def add(self, drift: Drift, at: float) -> None:
        episode = self._episodes.setdefault(drift.id, Episode(drift, None, at))
        episode.at = max(episode.at, at)
        if drift.state == "ended":
            episode.end = drift
        else:
            episode.first = drift
        episode.alarming = episode.end is None and (drift.signal, drift.direction) != ("surprise_rate", "down")
        if len(self._episodes) > MOST_EPISODES:
            closed_first = sorted(self, key=lambda each: (each.end is None, (each.end or each.first).ts))
            for dropped in closed_first[: MOST_EPISODES // 4]:
                del self._episodes[dropped.first.id]
                self.left_out += 1
