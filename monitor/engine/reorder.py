"""Puts a session's two streams in order of `ts`.

A record stays in the reorder buffer until nothing that precedes it can still come. For an action that is `lateness`
after it arrived; for a prediction or a receipt it is one grace, because actions from a tracing pipeline are slow. The
wait is shorter where each stream is known to be in order: then a later record on the other stream shows that nothing
earlier is missing.
"""

from enum import Enum, auto
from math import inf
from operator import attrgetter

from monitor.core.records.types import Event, PlanRevised, Record, SessionEnd, UnjudgedAction, time_of
from monitor.core.rules import Rules
from monitor.core.session import ReorderBuffer, SessionState

# A runaway session cannot wait without bound. Past this many times `max_open_events`, its oldest records go ahead.
MOST_BUFFERED = 10

_STREAM = attrgetter("is_action")


class Order(Enum):
    """What the caller knows about the order in which it hands records over."""

    COMPLETE = auto()  # nothing that precedes these records will come later
    BY_KEY = auto()  # the records of a stream that are keyed by their session's id come in order
    NONE = auto()


# Looking a member up on its enum is slow.
_COMPLETE, _BY_KEY = Order.COMPLETE, Order.BY_KEY


class Reorderer:
    def __init__(self, rules: Rules, span_wait: float) -> None:
        """`span_wait` is how long after the grace an action can still come, where actions are made from spans."""
        self._lateness, self._grace, self._span_wait = rules.lateness, rules.grace, span_wait
        self._most_bytes, self._most_records = rules.max_session_bytes, MOST_BUFFERED * rules.max_open_events

    def release(self, session: SessionState, watermark: float, order: Order) -> list[Record]:
        """Take out the records that can be applied. One that can frees all that precede it."""
        records = session.buffer.records
        if not records[0].ts and order is not _COMPLETE:
            _place_untimed(records)
        count, last, room = len(records), records[-1], self._most_bytes
        # An action that has waited its time is the usual case.
        if order is _COMPLETE or (last.is_action and last.arrived_at and last.arrived_at + self._lateness < watermark):
            session.buffer.records = []
            return records
        newest, revised = session.clock.newest, self._held_revision(session)
        while count:
            record = records[count - 1]
            if record.arrived_at and self._release_at(record, revised) < watermark:
                break
            if record.is_action is not last.is_action and order is _BY_KEY and is_keyed(last) and is_keyed(record):
                break
            if record.ts <= newest and (record.ts < newest or not record.is_action):
                break
            room -= len(record.source.value)
            if room < 0 or len(records) - count == self._most_records:
                break
            count -= 1
        return take_first(session.buffer, count)

    def hold(self, session: SessionState, now: float) -> float:
        """Note the arrival of the records that have to wait. Returns when the first is released."""
        buffer, wake, revised = session.buffer, inf, self._held_revision(session)
        for record in buffer.records:
            if not record.arrival_order:
                record.arrived_at = record.arrived_at or now
                record.arrival_order = buffer.numbered = buffer.numbered + 1
            release = self._release_at(record, revised)
            if type(record) is SessionEnd:
                release += self._lateness  # the session is over only then, and one visit does for both
            if release < wake:
                wake = release
        return wake

    def _held_revision(self, session: SessionState) -> float:
        """The `ts` of a `plan-revised` that waits for spans too, and the new plan with it; inf if there is none.

        A span that came after the revision would find its prediction withdrawn, and be judged by the new plan. Waiting
        delays only the count of those withdrawn, provided that no deadline of the session falls in that time.
        """
        records = session.buffer.records
        for record in records:
            if type(record) is PlanRevised:
                # What precedes it may open predictions, so that is applied first, however late the worker is.
                matters = session.pairing.open and record.ts + self._span_wait < session.clock.due
                return record.ts if matters or record is not records[0] else inf
        return inf

    def _release_at(self, record: Record, revised: float) -> float:
        if record.is_action:
            return record.arrived_at + self._lateness
        if record.ts >= revised and type(record) in (PlanRevised, Event):
            return record.arrived_at + self._grace + self._span_wait
        return record.arrived_at + self._grace


def receive(session: SessionState, fresh: list[Record], arrived: float) -> list[Record]:
    """Merge new records with the buffer's: by time, stream, and then arrival. Returns them all.

    New records come with their predictions first. Those that have waited already come in any order of streams.
    """
    buffer, newest = session.buffer, session.clock.newest
    buffer.last_arrival = arrived
    if fresh[-1].ts > newest or max(map(time_of, fresh)) > newest:
        session.clock.note_arrival(arrived)
    records = buffer.records = buffer.records + fresh if buffer.records else fresh
    if len(records) > 2 or records[0].ts >= records[-1].ts:
        if records[0].arrived_at:
            records.sort(key=_STREAM)
        records.sort(key=time_of)
    return records


def _place_untimed(records: list[Record]) -> None:
    """A notice without a time follows the predictions that have come, which may start the session that it is of."""
    latest = max((record.ts for record in records if not record.is_action), default=0.0)
    for record in records:
        if type(record) is UnjudgedAction and record.untimed and not record.ts:
            record.ts = latest
    records.sort(key=attrgetter("ts", "is_action"))


def take_first(buffer: ReorderBuffer, count: int) -> list[Record]:
    taken, buffer.records = buffer.records[:count], buffer.records[count:]
    return taken


def keep_alive(buffer: ReorderBuffer, now: float) -> None:
    """A session that is over, and kept for its flag, is kept for a TTL from now."""
    buffer.last_arrival = now


def is_keyed(record: Record) -> bool:
    return record.source.key == record.session_id.encode()  # type: ignore[no-any-return]
