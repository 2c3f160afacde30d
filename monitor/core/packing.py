"""A session's collections as MessagePack. This is a stored format: see `state.VERSION`."""

from collections.abc import Collection, Iterable
from functools import lru_cache
from typing import Any

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from monitor.core.plan import key_of
from monitor.core.records import Event, Receipt, Record
from monitor.core.results import Received
from monitor.core.scope import Scope
from monitor.core.session import Diverged, EarlyReceipt, Session

Row = list[Any]


class Held(Struct, array_like=True, gc=False):
    """A held record keeps its source: it may yet be a repeated delivery, or a dead letter."""

    record: Row | Receipt
    ordinal: int
    at: float
    partition: int
    source: Received


class Items(Struct, array_like=True, gc=False):
    """Some or all of a session's collections."""

    held: tuple[Held, ...] = ()
    open: tuple[Row, ...] = ()
    diverged: tuple[Diverged, ...] = ()
    waiting: tuple[Row, ...] = ()
    scope: bytes | None = None
    early: tuple[EarlyReceipt, ...] = ()


_encode_scope = lru_cache(256)(msgspec.msgpack.encode)
_decode_scope = lru_cache(256)(msgspec.msgpack.Decoder(Scope).decode)


def pack(session: Session) -> tuple[Any, ...]:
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
    part = Session()
    setattr(part, name, items if name == "held" else items[0] if name == "scope" else dict(enumerate(items)))
    return pack(part)


def parts(session: Session) -> dict[str, Collection[Any]]:
    """The collections whose items have an `ordinal`."""
    return {
        "held": session.held,
        "open": session.open.values(),
        "diverged": session.diverged.values(),
        "waiting": session.waiting.values(),
        "early": session.early.values(),
    }


def fill(session: Session, items: Items) -> None:
    for held in items.held:
        record: Any = held.record
        if type(record) is list:
            record = _unpack_event(session.id, record)
        record.ordinal, record.at, record.partition, record.source = held.ordinal, held.at, held.partition, held.source
        session.held.append(record)
    for row in items.open:
        prediction = _unpack_event(session.id, row)
        session.open[key_of(prediction)] = prediction
    for entry in items.diverged:
        session.diverged[entry.ordinal] = entry
    for row in items.waiting:
        action = _unpack_event(session.id, row)
        session.waiting[action.ordinal] = action
    if items.scope is not None:
        session.scope = _decode_scope(items.scope)
    for early in items.early:
        session.early.update(dict.fromkeys(early.names, early))


def _pack_held(records: Iterable[Record]) -> list[tuple[Any, ...]]:
    rows = []
    for record in records:
        source = record.source
        said = (
            _pack_event(record) if type(record) is Event else replace(record, source=None, partition=0, at=0, ordinal=0)
        )
        rows.append((said, record.ordinal, record.at, record.partition, (source.value, source.offset, source.key)))
    return rows


def _pack_applied(events: Iterable[Event]) -> list[tuple[Any, ...]]:
    rows = []
    for event in events:
        if event.source is not None:
            # Both point into the whole record, which may be far larger than what is stored of it.
            event.source, event.args = None, event.args.copy()
        rows.append(_pack_event(event))
    return rows


def _pack_event(e: Event) -> tuple[Any, ...]:
    args = memoryview(e.args)
    return (
        e.ts, e.agent, e.domain, e.model_id, e.action, e.step, e.id, args, e.exact, e.confidence,
        e.acts, e.ordinal, e.untimed, e.due, e.unexplained,
    )  # fmt: skip


def _unpack_event(session_id: str, row: Row) -> Event:
    e = Event(session_id)
    (
        e.ts, e.agent, e.domain, e.model_id, e.action, e.step, e.id, args, e.exact, e.confidence,
        e.acts, e.ordinal, e.untimed, e.due, e.unexplained,
    ) = row  # fmt: skip
    e.args = Raw(args)
    return e
