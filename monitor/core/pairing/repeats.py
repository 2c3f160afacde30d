"""Tells a repeated delivery from a new record, by fingerprints of the last hundred records of each kind."""

from xxhash import xxh3_64_digest

from monitor.core.records.types import Event, PlanRevised, Record
from monitor.core.session import Seen, SessionState

# Only a record that is no later than its session's newest is looked up. Of those, one in 5e11 is taken for another.
WIDTH = 6
_WINDOW = 100 * WIDTH


def is_repeated_event(session: SessionState, event: Event, is_newest: bool) -> bool:
    """An event that is no repeat is noted."""
    seen = session.seen.actions if event.is_action else session.seen.predictions
    fingerprint = xxh3_64_digest(event.source.value)[:WIDTH]
    # The same bytes have the same `ts`, unless they have none.
    if (event.untimed or not is_newest) and (event.id is not None or event.step is not None):
        if fingerprint in seen or _is_of_earlier_session(session, event, fingerprint):
            return True
        # State format 1 kept a fingerprint of the id in place of the record's.
        if event.id is not None and xxh3_64_digest(event.id.encode(), 1)[:WIDTH] in seen:
            return True
    seen += fingerprint
    if len(seen) > _WINDOW:
        del seen[:-_WINDOW]
    return False


def take_back(seen: Seen, event: Event) -> None:
    """The event that was noted last has been rejected, so it may be sent again."""
    del (seen.actions if event.is_action else seen.predictions)[-WIDTH:]


def is_repeated_receipt(session: SessionState, receipt: Record) -> bool:
    seen, fingerprint = session.seen.receipts, xxh3_64_digest(receipt.source.value)[:WIDTH]
    if type(receipt) is not PlanRevised and fingerprint in seen:
        return True
    if _is_of_earlier_session(session, receipt, fingerprint):
        return True
    seen += fingerprint
    del seen[:-_WINDOW]
    return False


def all_of(seen: Seen) -> bytes:
    return bytes(seen.predictions + seen.actions + seen.receipts)


def _is_of_earlier_session(session: SessionState, record: Record, fingerprint: bytes) -> bool:
    return fingerprint in session.seen.earlier and record.ts < (session.clock.started or 0.0)
