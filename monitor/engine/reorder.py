"""Puts a session's two streams in order of `ts`.

A record stays in the reorder buffer until nothing that precedes it can still come. For an action that is `lateness`
after it arrived; for a prediction or a receipt it is one grace, because actions from a tracing pipeline are slow. The
wait is shorter where each stream is known to be in order: then a later record on the other stream shows that nothing
earlier is missing.
"""

from enum import Enum, auto
from operator import attrgetter
from typing import NamedTuple

from monitor.core.records.types import Event, PlanRevised, Record, time_of
from monitor.core.rules import Rules
from monitor.core.session import SessionState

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


def receive(session: SessionState, fresh: list[Record], arrived: float) -> list[Record]:
    """Note the arrival of new records, and merge them with the reorder buffer: by time, stream, and then arrival.

    New records come with their predictions first. Those that have waited already come in any order of streams.
    """
    buffered = session.reorder_buffer
    if not fresh:
        return buffered
    session.last_arrival = arrived
    if fresh[-1].ts > session.newest or max(map(time_of, fresh)) > session.newest:
        session.newest_arrival = arrived
    records = buffered + fresh if buffered else fresh
    if len(records) == 2 and records[0].ts < records[1].ts:
        return records
    if records[0].arrived_at:
        records.sort(key=_STREAM)
    records.sort(key=time_of)
    return records


class Revision(NamedTuple):
    """A `plan-revised` that waits longer than the grace, and the new plan with it."""

    ts: float
    wait: float


def held_revision(session: SessionState, records: list[Record], wait: float) -> Revision | None:
    """A span that came after the revision would find its prediction withdrawn, and be judged by the new plan.

    Waiting delays only the count of those withdrawn, provided that no deadline of the session falls in that time.
    """
    for record in records if session.open_predictions else ():
        if type(record) is PlanRevised:
            return Revision(record.ts, wait) if record.ts + wait < session.due else None
    return None


def release_at(record: Record, rules: Rules, revision: Revision | None) -> float:
    arrived: float = record.arrived_at
    if record.is_action:
        return arrived + rules.lateness
    if revision and record.ts >= revision.ts and type(record) in (PlanRevised, Event):
        return arrived + rules.grace + revision.wait
    return arrived + rules.grace


def releasable(
    session: SessionState,
    records: list[Record],
    rules: Rules,
    watermark: float,
    order: Order,
    revision: Revision | None,
) -> int:
    """How many of the merged `records` can be applied. One that can frees all that precede it."""
    count = len(records)
    if order is _COMPLETE:
        return count
    last, room = records[-1], rules.max_session_bytes
    while count:
        record = records[count - 1]
        if record.arrived_at and release_at(record, rules, revision) < watermark:
            break
        if record.is_action is not last.is_action and order is _BY_KEY and is_keyed(last) and is_keyed(record):
            break
        if record.ts <= session.newest and (record.ts < session.newest or not record.is_action):
            break
        room -= len(record.source.value)
        if room < 0 or len(records) - count == MOST_BUFFERED * rules.max_open_events:
            break
        count -= 1
    return count


def is_keyed(record: Record) -> bool:
    return record.source.key == record.session_id.encode()  # type: ignore[no-any-return]
