"""A session as MessagePack, for the engine's store and the SDK's snapshots alike. This is a stored format.

It has two halves: the parts, which are small and of a fixed size, and the collections, which the store can page.
"""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import msgspec
from msgspec import Raw, Struct

from monitor.core.pairing import pairer
from monitor.core.records import values
from monitor.core.records.calls import Call, Effect, Target
from monitor.core.records.reading import read
from monitor.core.records.types import Event, Opinion, Origin, Record
from monitor.core.results import Received
from monitor.core.scope import Scope, interned
from monitor.core.session import Diverged, EarlyReceipt, SessionState


class BufferedRecord(Struct, array_like=True, gc=False):
    """It may yet be a repeated delivery or a dead letter, so it is kept as it came, and is read again."""

    source: Received
    text: bytes | None  # None if it is the source's value
    is_action: bool
    partition: int
    arrival_order: int
    arrived_at: float


class RareFields(Struct, array_like=True, gc=False):
    """The fields of an event that are left out together if it has none of them."""

    version: str | None = None
    trace_id: str | None = None
    effect: Effect | None = None
    targets: tuple[Target, ...] | None = None
    call: Call | None = None
    past_limit: bool | None = None
    origins: dict[str, Origin] | None = None
    request: str | None = None
    workspace: str | None = None
    opinion: Opinion | None = None


class PackedEvent(Struct, array_like=True, gc=False):
    said: tuple[Any, ...]  # the fields of `Event` from `ts` to `id`
    args: bytes
    ordinal: int
    own: tuple[Any, Any]  # an action's `due` and `unexplained`, or a prediction's `confidence` and `exact`
    rare: RareFields | None = None


class Collections(Struct, array_like=True, gc=False):
    """Some or all of a session's collections."""

    buffered: tuple[BufferedRecord, ...] = ()
    open: tuple[PackedEvent, ...] = ()
    diverged: tuple[Diverged, ...] = ()
    waiting: tuple[PackedEvent, ...] = ()
    scope: bytes | None = None
    early: tuple[EarlyReceipt, ...] = ()
    displaced: tuple[PackedEvent, ...] = ()


_NOTHING_RARE = RareFields()
_encode = msgspec.msgpack.Encoder().encode
_encode_scope = lru_cache(256)(_encode)


@lru_cache(256)
def _decode_scope(data: bytes) -> Scope:
    return interned(msgspec.msgpack.decode(data, type=Scope))


def pack_parts(session: SessionState) -> tuple[Any, ...]:
    """What decodes as a `SessionState` with empty collections."""
    pairing, account, buffer = session.pairing, session.account, session.buffer
    return (
        session.clock,
        session.seen,
        session.labels,
        (pairing.predictions, pairing.actions, pairing.planned),
        (account.modeled, account.humble, account.humble_next, account.receipts, account.divergences),
        session.confidences,
        session.standing,
        (buffer.last_arrival, buffer.numbered),
        session.named,
    )


def pack_collections(session: SessionState) -> tuple[Any, ...]:
    """What decodes as `Collections`."""
    pairing, account = session.pairing, session.account
    return (
        pack_buffered(session.buffer.records) if session.buffer.records else (),
        pack_events(pairing.open.values()) if pairing.open else (),
        [*account.diverged.values()] if account.diverged else (),
        pack_events(pairing.waiting.values()) if pairing.waiting else (),
        None if account.scope is None else _encode_scope(account.scope),
        [*dict.fromkeys(account.early.values())] if account.early else (),
        pack_events(session.displaced) if session.displaced else (),
    )


def fill(session: SessionState, collections: Collections) -> None:
    """Add to a session that has its id."""
    account = session.account
    session.buffer.records += map(unpack_buffered, collections.buffered)
    if collections.open or collections.waiting:
        pairer.restore(session.pairing, [_unpack_event(session.id, row, False) for row in collections.open])
        pairer.restore(session.pairing, [_unpack_event(session.id, row, True) for row in collections.waiting])
    for entry in collections.diverged:
        account.diverged[entry.ordinal] = entry
    if collections.scope is not None:
        account.scope = _decode_scope(collections.scope)
    for early in collections.early:
        account.early.update(dict.fromkeys(early.names, early))
    for row in collections.displaced:
        session.displaced += (_unpack_event(session.id, row, False),)


def pack_buffered(records: Iterable[Record]) -> list[tuple[Any, ...]]:
    rows = []
    for record in records:
        source = record.source
        received = source.value, source.offset, source.key, source.timestamp
        rows.append(
            (received, record.text, record.is_action, record.partition, record.arrival_order, record.arrived_at)
        )
    return rows


def unpack_buffered(stored: BufferedRecord) -> Record:
    text = stored.text or stored.source.value or b""
    (record,) = read(((stored.source, text),), stored.is_action, stored.partition, len(text), [])
    record.text, record.arrival_order, record.arrived_at = stored.text, stored.arrival_order, stored.arrived_at
    return record


def pack_events(events: Iterable[Event]) -> list[Raw | PackedEvent]:
    """An event is encoded once, however often its session is."""
    return [event.packed or _pack_event(event) for event in events]


def _pack_event(e: Event) -> Raw:
    said = e.ts, e.agent, e.domain, e.model_id, e.action, e.step, e.id
    own = (e.due, e.unexplained) if e.is_action else (e.confidence, e.exact)
    rare = RareFields(
        e.version, e.trace_id, e.effect, e.targets, e.call, e.past_limit, e.origins, e.request, e.workspace, e.opinion
    )
    args = bytes(e.args)
    packed = _encode(PackedEvent(said, args, e.ordinal, own, None if rare == _NOTHING_RARE else rare))
    # These hold on to the whole record, which may be far larger than what is stored of it.
    start = packed.index(args)
    e.source, e.text, e.args = None, None, Raw(memoryview(packed)[start : start + len(args)])
    e.packed = encoded = Raw(packed)
    return encoded


def _unpack_event(session_id: str, row: PackedEvent, is_action: bool) -> Event:
    event = Event(session_id, *row.said)
    event.args, event.ordinal, event.is_action, event.packed = Raw(row.args), row.ordinal, is_action, row
    if is_action:
        event.due, event.unexplained = row.own
    else:
        event.confidence, event.exact = row.own
    if row.rare is not None:
        for name in RareFields.__struct_fields__:
            setattr(event, name, getattr(row.rare, name))
    if type(event.step) is str:  # state format 1 told "3.0" from 3
        event.step = values.step(event.step)
    return event
