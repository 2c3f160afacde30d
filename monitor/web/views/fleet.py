"""All that the pages know about a fleet, in memory that is bounded however much is added."""

from collections.abc import Iterable

from monitor.core.records.flags import Flag
from monitor.core.records.signatures import Signature
from monitor.stats.drift.record import Drift
from monitor.stats.rates.totals import Totals
from monitor.web.views.calls import Calls
from monitor.web.views.episodes import Episodes
from monitor.web.views.sessions import HeldSessions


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
        for signature in signatures:
            self.sessions.sign(signature, at)
        for flag in flags:
            self.sessions.set_flag(flag, at)
        for drift in drifts:
            self.episodes.add(drift, at)
