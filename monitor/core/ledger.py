"""Finds a session's divergences by name, and the next one whose attribution receipt is owed."""

from collections import deque

from monitor.core.session import Diverged, Name, Session


def names_of(step: int | str | None, action_id: str | None, signature_id: str | None) -> tuple[Name, ...]:
    """The most exact name first."""
    named = (("signature_id", signature_id), ("action_id", action_id), ("step", step))
    return tuple((field, value) for field, value in named if value is not None and value != "")


class Ledger:
    """An index of `Session.diverged`, made only for sessions that deal in receipts."""

    def __init__(self, session: Session) -> None:
        self._diverged = session.diverged
        self._named: dict[Name, deque[int]] = {}
        self._owed: deque[int] = deque()
        self.size = 0
        for entry in session.diverged.values():
            self.add(entry)

    @staticmethod
    def of(session: Session) -> "Ledger":
        ledger: Ledger | None = session.ledger
        if ledger is None or ledger.size > 2 * len(session.diverged):
            ledger = session.ledger = Ledger(session)
        return ledger

    def add(self, entry: Diverged) -> None:
        self.size += 1
        for name in names_of(entry.step, entry.action_id, entry.signature_id):
            self._named.setdefault(name, deque()).append(entry.ordinal)
        if entry.due is not None:
            self._owed.append(entry.ordinal)

    def find(self, name: Name) -> Diverged | None:
        """The oldest divergence of that name that has no receipt yet, else the newest. A step can be used again."""
        queue = self._named.get(name)
        while queue:
            entry = self._diverged.get(queue[0])
            if len(queue) == 1 or (entry is not None and not entry.answered):
                return entry
            queue.popleft()
        return None

    def next_owed(self) -> Diverged | None:
        while self._owed:
            entry = self._diverged.get(self._owed[0])
            if entry is not None and not entry.answered:
                return entry
            self._owed.popleft()
        return None
