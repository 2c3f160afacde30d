"""Puts a session's two streams in order of `ts`.

A record is held until nothing that precedes it can still come. For an action that is `lateness` after it arrived; for
a prediction or a receipt it is one grace, because actions from a tracing pipeline are slow. The wait is shorter where
each stream is known to be in order: then a later record on the other stream shows that nothing earlier is missing.
"""

from bisect import bisect_left
from enum import Enum, auto
from operator import attrgetter

from monitor.core.records import Record
from monitor.core.rules import Rules
from monitor.core.session import Session

_TIME = attrgetter("ts")
_STREAM = attrgetter("acts")


class Order(Enum):
    """What the caller knows about the order in which it hands records over."""

    COMPLETE = auto()  # nothing that precedes these records will come later
    BY_KEY = auto()  # the records of a stream that are keyed by their session's id come in order
    NONE = auto()


def merge(held: list[Record], fresh: list[Record]) -> list[Record]:
    """By time, then predictions before actions, then arrival. `fresh` already has its predictions first."""
    if held:
        if not fresh:
            return held
        fresh = [record for record in held if not record.acts] + fresh
        # Held actions go between the new predictions and the new actions.
        if actions := [record for record in held if record.acts]:
            first = bisect_left(fresh, True, key=_STREAM)
            fresh[first:first] = actions
    fresh.sort(key=_TIME)
    return fresh


def ripe_at(record: Record, rules: Rules) -> float:
    at: float = record.at
    return at + (rules.lateness if record.acts else rules.grace)


def ready(session: Session, records: list[Record], rules: Rules, watermark: float, order: Order) -> int:
    """How many of the merged `records` can be applied. One that can frees all that precede it."""
    if order is Order.COMPLETE:
        return len(records)
    last = records[-1]
    ordered = order is Order.BY_KEY and is_keyed(last)
    for count in range(len(records), 0, -1):
        record = records[count - 1]
        if ordered and record.acts is not last.acts and is_keyed(record):
            return count
        if record.at and ripe_at(record, rules) < watermark:
            return count
        if record.ts < session.newest or (record.ts == session.newest and not record.acts):
            return count
    return 0


def is_keyed(record: Record) -> bool:
    return record.source.key == record.session_id.encode()  # type: ignore[no-any-return]
