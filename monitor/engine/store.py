"""Sessions as bytes. This is what the state topic stores, and the only form that an idle session has in memory.

A session is one MessagePack entry under its id. A large one keeps its collections in pages, each an entry of its own,
so that a change rewrites a page and not the session. This is a stored format: see `VERSION`.
"""

from bisect import bisect_left
from collections.abc import Iterator
from math import inf
from operator import attrgetter
from typing import Any

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import astuple

from monitor.core.packing import SCALARS, Collections, fill, migrate, pack
from monitor.core.records.types import SessionEnd
from monitor.core.session import SessionState
from monitor.engine.entries import Entries

# Raise it for any change that an older release would misread, and keep reading every earlier version.
VERSION = 2

PageName = tuple[str, int]  # a collection, and the page's number there
Pages = dict[PageName, list[Any]]

# Up to twice this many sessions are also kept decoded. Among very many, few of those would be met again.
RECENT = 2048
_RECENT_AMONG_MANY, _MANY = 128, 50_000
PAGED_ABOVE = 8192
_PAGE_ITEMS = 32
# The stored name of each paged collection, and its name in a session.
_PAGED = {
    "held": "reorder_buffer",
    "open": "open_predictions",
    "diverged": "diverged",
    "waiting": "unpaired_actions",
    "early": "early",
    "displaced": "displaced",
}
# A session is live, or has an action that waits for its outcome, or is over but for its flag, or has no flag yet.
_LIVE, _WAITING, _OVER, _UNFLAGGED = range(4)


class _Summary(Struct, array_like=True, gc=False):
    """An entry, with the session left unread."""

    wake: float
    open_events: int
    session: Raw
    collections: Raw
    pages: tuple[PageName, ...]
    status: int | None = None  # None in format 1


class _Entry(_Summary, array_like=True):
    session: SessionState  # type: ignore[assignment]  # its fields up to `id`
    collections: Collections  # type: ignore[assignment]


_encode_into = msgspec.msgpack.Encoder().encode_into
_decode_summary = msgspec.msgpack.Decoder(_Summary).decode
_decode_entry = msgspec.msgpack.Decoder(_Entry).decode
_decode_page = msgspec.msgpack.Decoder(Collections).decode


class Store:
    def __init__(self, entries: Entries) -> None:
        self.open_events = 0
        self.waiting: set[str] = set()
        self.urgent: set[str] = set()  # a new record could change their flags at once
        self._over: set[str] = set()
        self._entries = entries
        self._stored = entries.stored
        self._sessions = 0
        self._recent: dict[str, SessionState] = {}
        self._earlier: dict[str, SessionState] = {}
        # Large sessions stay decoded, with the items that each of their stored pages holds.
        self._large: dict[str, tuple[SessionState, Pages]] = {}
        # Entries are copied out of this, since the encoder's own bytes keep up to half their size in spare room.
        self._buffer = bytearray()

    def __len__(self) -> int:
        """How many sessions are live."""
        return self._sessions - len(self._over)

    def restore(self) -> Iterator[tuple[str, float]]:
        """Count the sessions that are among the entries, and yield each one's id and wake time."""
        for key, entry in self._entries:
            if isinstance(key, str):
                summary = _decode_summary(entry)
                self._sessions += 1
                self.open_events += summary.open_events
                if status := _status_in_format_1(summary) if summary.status is None else summary.status:
                    self._set_status(key, status)
                yield key, summary.wake

    def take(self, session_id: str) -> SessionState:
        """A session, or a new one. If the caller changes it, it must `put` or `drop` it."""
        session = self._recent.get(session_id) or self._earlier.pop(session_id, None)
        if session is not None:
            return session
        if session_id not in self._stored:
            return SessionState(id=session_id)
        return self._large[session_id][0] if session_id in self._large else self._thaw(session_id)

    def put(self, session: SessionState) -> None:
        session_id, scalars, buffer = session.id, astuple(session)[SCALARS], self._buffer
        open_events = len(session.reorder_buffer) + len(session.open_predictions) + len(session.unpaired_actions)
        status = _status(session)
        if small := session_id not in self._large:
            _encode_into((session.wake, open_events, scalars, pack(session), (), status), buffer)
        if not small or len(buffer) > PAGED_ABOVE:
            pages = _paginate(session)
            self._write_pages(session, pages)
            _encode_into((session.wake, open_events, scalars, (), list(pages), status), buffer)
        elif status == _OVER or (session.reorder_buffer and type(session.reorder_buffer[-1]) is SessionEnd):
            self._recent.pop(session_id, None)  # nothing more is expected of it
        else:
            self._recent[session_id] = session
            if len(self._recent) > (RECENT if self._sessions < _MANY else _RECENT_AMONG_MANY):
                self._recent, self._earlier = {}, self._recent

        self._sessions += self._entries.write(session_id, bytes(buffer))
        self.open_events += open_events - session.open_events
        session.open_events = open_events
        if status != session.status:
            self._set_status(session_id, status)
            session.status = status

    def drop(self, session_id: str) -> None:
        self._recent.pop(session_id, None)
        self._earlier.pop(session_id, None)
        if (entry := self._stored.get(session_id)) is not None:
            summary = _decode_summary(entry)
            _, pages = self._large.pop(session_id, (None, {}))
            for name in {*summary.pages, *pages}:
                self._entries.delete(_page_key(session_id, name))
            self._entries.delete(session_id)
            self._sessions -= 1
            self.open_events -= summary.open_events
            self._set_status(session_id, _LIVE)

    def _set_status(self, session_id: str, status: int) -> None:
        if session_id in self.urgent:
            for sessions in (self.urgent, self.waiting, self._over):
                sessions.discard(session_id)
        if status != _LIVE:
            self.urgent.add(session_id)
        if status == _WAITING:
            self.waiting.add(session_id)
        elif status == _OVER:
            self._over.add(session_id)

    def _thaw(self, session_id: str) -> SessionState:
        entry = _decode_entry(self._stored[session_id])
        session = entry.session
        session.id, session.wake, session.open_events = session_id, entry.wake, entry.open_events
        session.status = entry.status
        fill(session, entry.collections)
        if entry.pages:
            for name in entry.pages:
                fill(session, _decode_page(self._stored[_page_key(session_id, name)]))
            session.reorder_buffer.sort(key=attrgetter("ts", "is_action", "arrival_order"))
            self._large[session_id] = session, _paginate(session)
            self._recent.pop(session_id, None)
        if entry.status is None:
            migrate(session)
        return session

    def _write_pages(self, session: SessionState, pages: Pages) -> None:
        self._recent.pop(session.id, None)
        _, before = self._large.pop(session.id, (None, {}))
        for name in before.keys() - pages.keys():
            self._entries.delete(_page_key(session.id, name))
        for name, items in pages.items():
            # An item never changes while it stays in one collection, so the same objects mean the same bytes.
            if items != before.get(name):
                _encode_into(_pack_page(name[0], items), self._buffer)
                self._entries.write(_page_key(session.id, name), bytes(self._buffer))
        if pages:
            self._large[session.id] = session, pages


def _status(session: SessionState) -> int:
    if session.unpaired_actions:
        return _WAITING
    if session.verdict is not None or session.announced is not None:
        return _LIVE
    return _OVER if session.newest == -inf and not session.reorder_buffer else _UNFLAGGED


def _status_in_format_1(summary: _Summary) -> int:
    if summary.pages or not summary.open_events:
        return _WAITING if any(name == "waiting" for name, _ in summary.pages) else _LIVE
    return _WAITING if _decode_page(summary.collections).unpaired_actions else _LIVE


def _page_key(session_id: str, name: PageName) -> bytes:
    return f"page/{name[0]}/{name[1]}/{session_id}".encode()


def _paginate(session: SessionState) -> Pages:
    pages: Pages = {} if session.scope is None else {("scope", 0): [session.scope]}
    for name, field in _PAGED.items():
        collection, number_of = getattr(session, field), attrgetter("arrival_order" if name == "held" else "ordinal")
        items, start = sorted(collection.values() if isinstance(collection, dict) else collection, key=number_of), 0
        while start < len(items):
            number = number_of(items[start]) // _PAGE_ITEMS
            end = bisect_left(items, (number + 1) * _PAGE_ITEMS, start, key=number_of)
            pages[name, number], start = items[start:end], end
    return pages


def _pack_page(name: str, items: list[Any]) -> tuple[Any, ...]:
    """`Collections` that hold only these items, of one collection."""
    part = SessionState()
    if name == "scope":
        part.scope = items[0]
    else:
        keyed = isinstance(getattr(part, _PAGED[name]), dict)
        setattr(part, _PAGED[name], dict(enumerate(items)) if keyed else items)
    return pack(part)
