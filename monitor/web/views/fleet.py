"""All that the pages know about a fleet, in memory that is bounded however much is added."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from operator import attrgetter

from monitor.core.records.flags import Flag
from monitor.core.records.signatures import Signature
from monitor.stats.arrays import indexed
from monitor.stats.drift.record import SIGNALS, Drift
from monitor.stats.rates.totals import Totals
from monitor.web.views.calls import Calls
from monitor.web.views.sessions import HeldSessions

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


class FleetView:
    """Figures come from `totals`, which the caller feeds with tallies. They stay exact when details are left out."""

    def __init__(self, replayed: bool = False) -> None:
        self.totals = Totals()
        self.sessions = HeldSessions()
        self.calls = Calls(self.sessions, finished=replayed)
        self.episodes = Episodes()

    def add(
        self,
        *,
        signatures: Iterable[Signature] = (),
        flags: Iterable[Flag] = (),
        drifts: Iterable[Drift] = (),
        at: float = 0.0,
    ) -> None:
        """`at` is when the records arrived, in epoch seconds. Without it they are in no recent window."""
        # One session at a time, so that none is let go between its signatures and its flags, and so counted twice.
        records: list[Signature | Flag] = [*signatures, *flags]
        for session_id, own in indexed(records, attrgetter("session_id")).items():
            with self.sessions.changing(session_id) as session:
                for record in own:
                    if isinstance(record, Flag):
                        session.set_flag(record, at)
                    else:
                        session.sign(record, at)
        for drift in drifts:
            self.episodes.add(drift, at)
