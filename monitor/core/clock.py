"""A session's clock. Its times are event times, but for `newest_arrival`.

A deadline fires when a later record is applied, or when the engine finds that the clock has passed it. Either way it
acts at its own time, so results do not depend on when anybody looked.
"""

from math import inf

from msgspec import Struct

from monitor.core.records.types import often_written

# A float holds a time of today to within a quarter of a microsecond. A record on a deadline must be in time.
TOLERANCE = 5e-7


@often_written
class Clock(Struct, array_like=True, gc=False):
    newest_arrival: float = 0.0  # when the newest record arrived
    started: float | None = None  # the session's first `ts`
    newest: float = -inf  # of the records applied; -inf before the first, and once the session is over
    due: float = -inf  # no deadline comes before this
    ends: float = inf  # one grace after the first `session-end`
    late: float = -inf  # the time when the last out-of-order record came

    def tick(self, ts: float) -> bool:
        """Move to a later record's time, unless a deadline or the session's end has to be looked at first."""
        if self.newest < ts <= self.due and self.ends == inf:
            self.newest = ts
            return True
        return False

    def move_to(self, ts: float, ttl: float) -> None:
        """For a record that is in order, once the deadlines before it have fired."""
        if self.newest == -inf:
            self.started, self.due = ts, ts + ttl
        self.newest = ts

    def time_of_late(self, arrived: float) -> float:
        """The time that an out-of-order record counts as."""
        self.late = self.newest + max(arrived - self.newest_arrival, 0.0)
        return self.late

    def note_arrival(self, arrived: float) -> None:
        if arrived > self.newest_arrival:
            self.newest_arrival = arrived

    def silent_at(self, ttl: float) -> float:
        """When the session is over if nothing more comes."""
        return (self.late if self.late > self.newest else self.newest) + ttl

    def add_deadline(self, due: float) -> None:
        if due < self.due:
            self.due = due

    def set_next_deadline(self, due: float) -> None:
        self.due = due

    def end_at(self, ends: float) -> None:
        self.ends = min(self.ends, ends)
        self.add_deadline(self.ends)
