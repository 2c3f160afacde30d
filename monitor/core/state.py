"""Sessions as bytes. This is what the state topic stores, and the only form that an idle session has in memory.

A session is one MessagePack entry under its id. A large one keeps its collections in pages, each an entry of its own,
so that a change rewrites a page and not the session. This is a stored format: see `VERSION`.
"""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from operator import attrgetter, is_
from typing import Any

import msgspec
from msgspec import Raw, Struct

from monitor.core.outputs import Evidence, FailureMode
from monitor.core.plan import key_of
from monitor.core.records import RECEIPTS, Action, Event, Prediction, Record, wire_fields
from monitor.core.results import Received
from monitor.core.scope import Scope
from monitor.core.session import FIELDS, Diverged, EarlyReceipt, Session

# Raise it for any change that an older release would misread, and keep reading every earlier version.
VERSION = 1

# A session's id, or bytes for an entry of any other kind.
Key = str | bytes

# Up to twice this many sessions are also kept decoded.
RECENT = 2048
PAGED_ABOVE = 8192
_PAGE_ITEMS = 32
_PAGE = b"page/"
_scalars = attrgetter(*FIELDS[1 : FIELDS.index("scope")])
_PREDICTION, _ACTION, _RECEIPT = range(3)


class _Items(Struct, array_like=True, omit_defaults=True, gc=False):
    """Some or all of a session's collections."""

    held: list[list[Any]] = []
    open: list[list[Any]] = []
    diverged: list[Diverged] = []
    waiting: list[list[Any]] = []
    scope: bytes | None = None
    early: list[EarlyReceipt] = []


class _Head(Struct, array_like=True, gc=False):
    wake: float
    open_events: int


class _Entry(_Head, array_like=True):
    scalars: list[Any]
    evidence: dict[FailureMode, Evidence]
    items: _Items
    pages: list[bytes]


_encode = msgspec.msgpack.Encoder().encode
_decode_head = msgspec.msgpack.Decoder(_Head).decode
_decode_entry = msgspec.msgpack.Decoder(_Entry).decode
_decode_items = msgspec.msgpack.Decoder(_Items).decode
_encode_scope = lru_cache(256)(_encode)
_decode_scope = lru_cache(256)(msgspec.msgpack.Decoder(Scope).decode)

Pages = dict[bytes, list[Any]]


class Store:
    def __init__(self) -> None:
        self.entries: dict[Key, bytes] = {}
        self.changes: dict[Key, bytes | None] = {}  # since the owner last took them; None is a deletion
        self.open_events = 0
        self._pages = 0
        self._recent: dict[str, Session] = {}
        self._earlier: dict[str, Session] = {}
        # Large sessions stay decoded, with the items that each of their stored pages holds.
        self._large: dict[str, tuple[Session, Pages]] = {}

    def __len__(self) -> int:
        return len(self.entries) - self._pages

    def restore(self, entries: dict[Key, bytes]) -> Iterator[tuple[str, float]]:
        """Take the entries that are sessions or their pages, and yield each session's id and wake time."""
        for key, entry in entries.items():
            if isinstance(key, str):
                head = _decode_head(entry)
                self.entries[key] = entry
                self.open_events += head.open_events
                yield key, head.wake
            elif key.startswith(_PAGE):
                self.entries[key] = entry
                self._pages += 1

    def take(self, session_id: str) -> Session:
        """A session, or a new one. The caller must `put` or `drop` it."""
        session = self._recent.get(session_id) or self._earlier.pop(session_id, None)
        if session is None:
            if session_id in self._large:
                session = self._large[session_id][0]
            elif session_id in self.entries:
                session = self._thaw(session_id)
            else:
                return Session(session_id)
        self.open_events -= len(session.held) + len(session.open) + len(session.waiting)
        return session

    def put(self, session: Session) -> None:
        open_events = len(session.held) + len(session.open) + len(session.waiting)
        self.open_events += open_events
        session_id, scalars = session.id, _scalars(session)
        if session_id not in self._large:
            items = _pack(session.held, session.open, session.diverged, session.waiting, session.scope, session.early)
            data = _encode((session.wake, open_events, scalars, session.evidence, items, ()))
            if len(data) <= PAGED_ABOVE:
                self.entries[session_id] = self.changes[session_id] = data
                self._recent[session_id] = session
                if len(self._recent) > RECENT:
                    self._recent, self._earlier = {}, self._recent
                return
        pages = _paginate(session)
        self._write_pages(session, pages)
        data = _encode((session.wake, open_events, scalars, session.evidence, (), list(pages)))
        self.entries[session_id] = self.changes[session_id] = data

    def drop(self, session: Session) -> None:
        if session.wake is not None:
            if session.id in self._large:
                self._write_pages(session, {})
            self._recent.pop(session.id, None)
            del self.entries[session.id]
            self.changes[session.id] = None

    def _thaw(self, session_id: str) -> Session:
        entry = _decode_entry(self.entries[session_id])
        session = Session(session_id, *entry.scalars)
        session.wake, session.evidence = entry.wake, entry.evidence
        session.seen_predictions = bytearray(session.seen_predictions)
        session.seen_actions = bytearray(session.seen_actions)
        session.seen_receipts = bytearray(session.seen_receipts)
        _fill(session, entry.items)
        if entry.pages:
            for name in entry.pages:
                _fill(session, _decode_items(self.entries[_page_key(session_id, name)]))
            session.held.sort(key=attrgetter("ts", "acts", "ordinal"))
            self._large[session_id] = session, _paginate(session)
        return session

    def _write_pages(self, session: Session, pages: Pages) -> None:
        _, before = self._large.pop(session.id, (None, {}))
        self._pages += len(pages) - len(before)
        for name in before.keys() - pages.keys():
            key = _page_key(session.id, name)
            del self.entries[key]
            self.changes[key] = None
        for name, items in pages.items():
            # An item never changes while it stays in one collection, so the same objects mean the same bytes.
            old = before.get(name, ())
            if len(old) != len(items) or not all(map(is_, old, items)):
                collections: list[Any] = [[], {}, {}, {}, None, {}]
                place = name[0]
                collections[place] = items if place == 0 else items[0] if place == 4 else dict(enumerate(items))
                key = _page_key(session.id, name)
                self.entries[key] = self.changes[key] = _encode(_pack(*collections))
        if pages:
            self._large[session.id] = session, pages


def _page_key(session_id: str, name: bytes) -> bytes:
    return _PAGE + name + b"/" + session_id.encode()


def _paginate(session: Session) -> Pages:
    """A page's name is its collection's place in `_Items`, as one byte, and then its number."""
    pages: Pages = {} if session.scope is None else {b"\x040": [session.scope]}
    collections: dict[int, Iterable[Any]] = {
        0: session.held,
        1: session.open.values(),
        2: session.diverged.values(),
        3: session.waiting.values(),
        5: session.early.values(),
    }
    for place, items in collections.items():
        numbered: dict[int, list[Any]] = {}
        for item in items:
            numbered.setdefault(item.ordinal // _PAGE_ITEMS, []).append(item)
        pages.update({b"%c%d" % (place, number): page for number, page in numbered.items()})
    return pages


def _pack(
    held: list[Record],
    predictions: dict[Any, Prediction],
    diverged: dict[int, Diverged],
    waiting: dict[int, Action],
    scope: Scope | None,
    early: dict[Any, EarlyReceipt],
) -> tuple[Any, ...]:
    return (
        [*map(_pack_held, held)] if held else (),
        [*map(_pack_applied, predictions.values())] if predictions else (),
        [*diverged.values()] if diverged else (),
        [*map(_pack_applied, waiting.values())] if waiting else (),
        None if scope is None else _encode_scope(scope),
        [*dict.fromkeys(early.values())] if early else (),
    )


def _fill(session: Session, items: _Items) -> None:
    for row in items.held:
        row, at, untimed, partition, *source = row
        record = _unpack_record(session.id, row)
        record.at, record.partition, record.source = at, partition, Received(*source)
        if untimed:
            record.untimed = True
        session.held.append(record)
    for row in items.open:
        prediction = _unpack_record(session.id, row)
        session.open[key_of(prediction)] = prediction
    for entry in items.diverged:
        session.diverged[entry.ordinal] = entry
    for row in items.waiting:
        action = _unpack_record(session.id, row)
        session.waiting[action.ordinal] = action
    if items.scope is not None:
        session.scope = _decode_scope(items.scope)
    for early in items.early:
        session.early.update(dict.fromkeys(early.names, early))


def _pack_held(record: Record) -> tuple[Any, ...]:
    """A held record keeps its source: it may yet be a repeated delivery, or a dead letter."""
    source = record.source
    untimed = isinstance(record, Event) and record.untimed
    return _pack_record(record), record.at, untimed, record.partition, source.value, source.offset, source.key


def _pack_applied(event: Event) -> tuple[Any, ...]:
    if event.source is not None:
        # Both point into the whole record, which may be far larger than what is stored of it.
        event.source, event.args = None, event.args.copy()
    return _pack_record(event)


def _pack_record(r: Any) -> tuple[Any, ...]:
    if r.acts:
        own = (_ACTION, r.due, r.unexplained)
    elif type(r) is Prediction:
        own = (_PREDICTION, r.confidence, r.exact)
    else:
        said = {name: getattr(r, name) for name in wire_fields(type(r))}
        return _RECEIPT, r.__struct_config__.tag, r.ordinal, said
    return *own, r.ordinal, r.ts, r.agent, r.domain, r.model_id, r.action, r.step, r.id, bytes(r.args)


def _unpack_record(session_id: str, row: list[Any]) -> Any:
    if row[0] == _RECEIPT:
        said: Any = {name: tuple(value) if type(value) is list else value for name, value in row[3].items()}
        return RECEIPTS[row[1]](ordinal=row[2], **said)
    kind, first, second, ordinal, ts, agent, domain, model_id, action, step, event_id, args = row
    event: Any = (Action if kind == _ACTION else Prediction)(
        session_id=session_id,
        ts=ts,
        agent=agent,
        domain=domain,
        model_id=model_id,
        ordinal=ordinal,
        action=action,
        step=step,
        id=event_id,
        args=Raw(args),
    )
    if kind == _ACTION:
        event.due, event.unexplained = first, second
    else:
        event.confidence, event.exact = first, second
    return event
