"""A session's collections as MessagePack. This is a stored format: see `store.VERSION`."""

from collections.abc import Iterable
from functools import lru_cache
from math import inf
from typing import Any

import msgspec
from msgspec import Raw, Struct

from monitor.core.pairing import plan
from monitor.core.records import values
from monitor.core.records.reading import read
from monitor.core.records.types import Event, Record, Target
from monitor.core.results import Received
from monitor.core.scope import Scope, interned
from monitor.core.session import Diverged, EarlyReceipt, SessionState

SCALARS = slice(SessionState.__struct_fields__.index("id"))

PackedEvent = list[Any]


class BufferedRecord(Struct, array_like=True, gc=False):
    """It may yet be a repeated delivery or a dead letter, so it is kept as it came, and is read again."""

    source: Received
    text: bytes | None  # None if it is the source's value
    is_action: bool
    partition: int
    arrival_order: int
    arrived_at: float


class Collections(Struct, array_like=True, gc=False):
    """Some or all of a session's collections."""

    reorder_buffer: tuple[BufferedRecord, ...] = ()
    open_predictions: tuple[PackedEvent, ...] = ()
    diverged: tuple[Diverged, ...] = ()
    unpaired_actions: tuple[PackedEvent, ...] = ()
    scope: bytes | None = None
    early: tuple[EarlyReceipt, ...] = ()
    displaced: tuple[PackedEvent, ...] = ()


_encode_scope = lru_cache(256)(msgspec.msgpack.encode)


@lru_cache(256)
def _decode_scope(data: bytes) -> Scope:
    return interned(msgspec.msgpack.decode(data, type=Scope))


def pack(session: SessionState) -> tuple[Any, ...]:
    """What encodes as `Collections`."""
    return (
        pack_buffered(session.reorder_buffer) if session.reorder_buffer else (),
        _pack_applied(session.open_predictions.values()) if session.open_predictions else (),
        [*session.diverged.values()] if session.diverged else (),
        _pack_applied(session.unpaired_actions.values()) if session.unpaired_actions else (),
        None if session.scope is None else _encode_scope(session.scope),
        [*dict.fromkeys(session.early.values())] if session.early else (),
        _pack_applied(session.displaced) if session.displaced else (),
    )


def fill(session: SessionState, collections: Collections) -> None:
    session.reorder_buffer += map(unpack_buffered, collections.reorder_buffer)
    for row in collections.open_predictions:
        plan.add(session, _unpack_applied(session, row, is_action=False))
    for entry in collections.diverged:
        session.diverged[entry.ordinal] = entry
    for row in collections.unpaired_actions:
        action = _unpack_applied(session, row, is_action=True)
        session.unpaired_actions[action.ordinal] = action
    if collections.scope is not None:
        session.scope = _decode_scope(collections.scope)
    for early in collections.early:
        session.early.update(dict.fromkeys(early.names, early))
    for row in collections.displaced:
        session.displaced += (_unpack_applied(session, row, is_action=False),)


def migrate(session: SessionState) -> None:
    """Complete a session of format 1, which did not keep its start, nor what its settled predictions had named."""
    if session.newest > -inf:
        session.started = session.newest
        if session.predictions == len(session.open_predictions):
            session.named_tools = set()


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


def _pack_applied(events: Iterable[Event]) -> list[PackedEvent]:
    """An event is packed once, however often its session is."""
    rows = []
    for e in events:
        if e.packed is None:
            args, own = bytes(e.args), (e.due, e.unexplained) if e.is_action else (e.confidence, e.exact)
            said = e.ts, e.agent, e.domain, e.model_id, e.action, e.step, e.id
            e.packed = said, args, e.ordinal, own, (e.version, e.trace_id, e.effect, e.targets)
            # These hold on to the whole record, which may be far larger than what is stored of it.
            e.source, e.text, e.args = None, None, Raw(args)
        rows.append(e.packed)
    return rows


def _unpack_applied(session: SessionState, row: PackedEvent, is_action: bool) -> Event:
    said, args, ordinal, own, *more = row
    event = Event(session.id, *said)
    event.args, event.ordinal, event.is_action, event.packed = Raw(args), ordinal, is_action, row
    if is_action:
        event.due, event.unexplained = own
    else:
        event.confidence, event.exact = own
    if more:
        event.version, event.trace_id, event.effect, targets = more[0]
        event.targets = None if targets is None else tuple(Target(*fields) for fields in targets)
    elif type(event.step) is str:  # format 1 told "3.0" from 3
        event.step = values.step(event.step)
    session.open_bytes += len(args)
    return event
