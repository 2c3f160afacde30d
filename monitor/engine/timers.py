"""When each session next needs attention."""

from heapq import heappop, heappush
from math import ceil, inf

from monitor.core.session import SessionState

# Sessions share slots. Near ones are narrow, so that signatures are prompt; far ones are wide, so that they are few.
_NEAR = 4.0
_NEAR_WIDTH = 1 / 128
_FAR_WIDTH = 1.0
_FAR_SECONDS = 60.0


def slot_width(seconds_ahead: float) -> float:
    return _NEAR_WIDTH if seconds_ahead < _NEAR else _FAR_WIDTH


class Timers:
    def __init__(self) -> None:
        self._slots: dict[float, set[str]] = {}
        self._heap: list[float] = []

    def set(self, session: SessionState, when: float, now: float) -> None:
        # A timer that is far off need not move with every record: waking too soon costs one visit.
        if session.wake is None or not now + _FAR_SECONDS < session.wake < when + _FAR_WIDTH:
            self.cancel(session)
            width = slot_width(when - now)
            session.wake = ceil(when / width) * width
            self.add(session.id, session.wake)

    def add(self, session_id: str, when: float) -> None:
        sessions = self._slots.get(when)
        if sessions is None:
            sessions = self._slots[when] = set()
            heappush(self._heap, when)
        sessions.add(session_id)

    def cancel(self, session: SessionState) -> None:
        wake, session.wake = session.wake, None
        if wake is not None and (sessions := self._slots.get(wake)):
            sessions.discard(session.id)
            if not sessions:
                sessions.clear()  # only this gives a set's memory back

    def next(self) -> float:
        while self._heap and not self._slots[self._heap[0]]:
            del self._slots[heappop(self._heap)]
        return self._heap[0] if self._heap else inf

    def take(self, now: float, most: int) -> list[str]:
        """Remove and return up to `most` of the sessions whose time is before `now`."""
        due: list[str] = []
        while len(due) < most and self.next() < now:
            sessions = self._slots[self._heap[0]]
            due += [sessions.pop() for _ in range(min(len(sessions), most - len(due)))]
        return due
