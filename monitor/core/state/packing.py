"""A session's collections as MessagePack. This is a stored format: see `state.VERSION`."""

from collections.abc import Collection, Iterable
from functools import lru_cache
from typing import Any

import msgspec
from msgspec import Raw, Struct

from monitor.core.judging.scope import Scope, interned
from monitor.core.pairing.plan import key_of
from monitor.core.records.reading import read
from monitor.core.records.types import Event, Record
from monitor.core.results import Received
from monitor.core.session import Diverged, EarlyReceipt, SessionState

Row = list[Any]


class Held(Struct, array_like=True, gc=False):
    """A held record may yet be a repeated delivery or a dead letter, so it is kept as it came, and is read again."""

    source: Received
    text: bytes | None  # None if it is the source's value
    is_action: bool
    partition: int
    ordinal: int
    arrived_at: float


class Items(Struct, array_like=True, gc=False):
    """Some or all of a session's collections."""

    held: tuple[Held, ...] = ()
    open: tuple[Row, ...] = ()
    diverged: tuple[Diverged, ...] = ()
    waiting: tuple[Row, ...] = ()
    scope: bytes | None = None
    early: tuple[EarlyReceipt, ...] = ()


_encode_scope = lru_cache(256)(msgspec.msgpack.encode)


@lru_cache(256)
def _decode_scope(data: bytes) -> Scope:
    return interned(msgspec.msgpack.decode(data, type=Scope))


def pack(session: SessionState) -> tuple[Any, ...]:
    """What encodes as `Items`."""
    return (
        _pack_held(session.held) if session.held else (),
        _pack_applied(session.open.values()) if session.open else (),
        [*session.diverged.values()] if session.diverged else (),
        _pack_applied(session.waiting.values()) if session.waiting else (),
        None if session.scope is None else _encode_scope(session.scope),
        [*dict.fromkeys(session.early.values())] if session.early else (),
    )


def pack_part(name: str, items: list[Any]) -> tuple[Any, ...]:
    """`Items` that are only these, of one collection."""
    part = SessionState()
    setattr(part, name, items if name == "held" else items[0] if name == "scope" else dict(enumerate(items)))
    return pack(part)


def parts(session: SessionState) -> dict[str, Collection[Any]]:
    """The collections whose items have an `ordinal`."""
    return {
        "held": session.held,
        "open": session.open.values(),
        "diverged": session.diverged.values(),
        "waiting": session.waiting.values(),
        "early": session.early.values(),
    }


def fill(session: SessionState, items: Items) -> None:
    for held in items.held:
        text = held.text or held.source.value or b""
        (record,) = read(((held.source, text),), held.is_action, held.partition, len(text), [])
        record.ordinal, record.arrived_at = held.ordinal, held.arrived_at
        session.held.append(record)
    for row in items.open:
        prediction = _unpack_applied(session.id, row, acts=False)
        session.open[key_of(prediction)] = prediction
    for entry in items.diverged:
        session.diverged[entry.ordinal] = entry
    for row in items.waiting:
        action = _unpack_applied(session.id, row, acts=True)
        session.waiting[action.ordinal] = action
    if items.scope is not None:
        session.scope = _decode_scope(items.scope)
    for early in items.early:
        session.early.update(dict.fromkeys(early.names, early))


def _pack_held(records: Iterable[Record]) -> list[tuple[Any, ...]]:
    rows = []
    for record in records:
        source = record.source
        received = source.value, source.offset, source.key, source.timestamp
        text = None if record.text is received[0] else record.text
        rows.append((received, text, record.is_action, record.partition, record.ordinal, record.arrived_at))
    return rows


def _pack_applied(events: Iterable[Event]) -> list[Row]:
    """An event is packed once, however often its session is."""
    rows = []
    for e in events:
        if e.packed is None:
            args, own = bytes(e.args), (e.due, e.unexplained) if e.is_action else (e.confidence, e.exact)
            e.packed = (e.ts, e.agent, e.domain, e.model_id, e.action, e.step, e.id), args, e.ordinal, own
            # These hold on to the whole record, which may be far larger than what is stored of it.
            e.source, e.text, e.args = None, None, Raw(args)
        rows.append(e.packed)
    return rows


def _unpack_applied(session_id: str, row: Row, acts: bool) -> Event:
    said, args, ordinal, own = row
    event = Event(session_id, *said)
    event.args, event.ordinal, event.is_action, event.packed = Raw(args), ordinal, acts, row
    if acts:
        event.due, event.unexplained = own
    else:
        event.confidence, event.exact = own
    return event
