"""Finds a session's divergences by name, and the next one whose attribution receipt is owed."""

from collections import deque
from itertools import takewhile

from monitor.core.session import Diverged, Name, SessionState


def names_of(step: int | str | None, action_id: str | None, signature_id: str | None) -> tuple[Name, ...]:
    """The most exact name first."""
    named = (("signature_id", signature_id), ("action_id", action_id), ("step", step))
    return tuple((field, value) for field, value in named if value is not None and value != "")


class DivergenceIndex:
    """An index of `Session.diverged` and `Session.waiting`, made only for sessions that deal in receipts."""

    def __init__(self, session: SessionState) -> None:
        self._diverged = session.diverged
        self._named: dict[Name, deque[int]] = {}
        self._owed: deque[int] = deque()
        self._waiting: dict[Name, int] = {}
        self._waiting_through = 0
        self.size = 0
        for entry in session.diverged.values():
            self.add(entry)

    @staticmethod
    def of(session: SessionState) -> "DivergenceIndex":
        ledger: DivergenceIndex | None = session.ledger
        if ledger is None or ledger.size > 2 * (len(session.diverged) + len(session.waiting)):
            ledger = session.ledger = DivergenceIndex(session)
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

    def is_waiting(self, session: SessionState, name: Name) -> bool:
        """Whether an action of that name is waiting. Of several, the newest is the last to stop."""
        new = list(takewhile(lambda ordinal: ordinal > self._waiting_through, reversed(session.waiting)))
        for ordinal in reversed(new):
            action = session.waiting[ordinal]
            self._waiting.update(dict.fromkeys(names_of(action.step, action.id, None), ordinal))
            self._waiting_through = ordinal
        self.size += len(new)
        return self._waiting.get(name) in session.waiting

    def next_owed(self) -> Diverged | None:
        while self._owed:
            entry = self._diverged.get(self._owed[0])
            if entry is not None and not entry.answered:
                return entry
            self._owed.popleft()
        return None
