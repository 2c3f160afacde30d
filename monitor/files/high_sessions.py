"""The sessions of a replay that have a concern, and why, in bounded memory."""

from collections import Counter
from collections.abc import Iterable

from msgspec import Struct

from monitor.core.records.signatures import Concern, Signature

MOST_LISTED = 1000


class HighSession(Struct):
    """All but `signatures` are those of its first signature with a concern."""

    ts: float
    session_id: str
    agent: str
    reason: str
    concerns: tuple[Concern, ...]
    signature_id: str
    signatures: int = 0  # with a concern


class HighSessionList:
    def __init__(self) -> None:
        self.count = 0
        self.reasons: Counter[str] = Counter()  # of each session's first signature with a concern
        self._earliest: dict[str, HighSession] = {}
        self._recent: set[str] = set()

    def add(self, signatures: Iterable[Signature]) -> None:
        """Sessions must come one after another: only one of the last call that had any can go on in this."""
        high = [signature for signature in signatures if signature.severity == "high"]
        for one in high:
            if one.session_id not in self._earliest and one.session_id not in self._recent:
                first = HighSession(one.ts, one.session_id, one.agent, one.reason, one.concerns, one.id)
                self._earliest[one.session_id] = first
                self.count += 1
                self.reasons[one.reason] += 1
            if session := self._earliest.get(one.session_id):
                session.signatures += 1
        if high:
            self._recent = {one.session_id for one in high}
        if len(self._earliest) > 2 * MOST_LISTED:
            self._earliest = {session.session_id: session for session in self.earliest()}

    def earliest(self) -> list[HighSession]:
        return sorted(self._earliest.values(), key=lambda one: (one.ts, one.session_id))[:MOST_LISTED]
