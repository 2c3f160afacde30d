"""Sessions as bytes. This is what the state topic stores, and the only form that an idle session has in memory.

A session is one MessagePack entry under its id. A large one keeps its collections in pages, each an entry of its own,
so that a change rewrites a page and not the session. This is a stored format: see `VERSION`.
"""

from bisect import bisect_left
from collections.abc import Iterator
from operator import attrgetter
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import astuple

from monitor.core.records.types import SessionEnd
from monitor.core.session import SessionState
from monitor.core.state.entries import Entries
from monitor.core.state.packing import Items, fill, pack, pack_part, parts

# Raise it for any change that an older release would misread, and keep reading every earlier version.
VERSION = 1

# A page's collection, and its number there.
Name = tuple[str, int]
Pages = dict[Name, list[Any]]

# Up to twice this many sessions are also kept decoded.
RECENT = 2048
PAGED_ABOVE = 8192
_PAGE_ITEMS = 32
_SCALARS = slice(SessionState.__struct_fields__.index("id"))
_ORDINAL = attrgetter("ordinal")


class _Head(Struct, array_like=True, gc=False):
    wake: float
    open_events: int


class _Entry(_Head, array_like=True):
    session: SessionState  # its fields up to `id`
    items: Items
    pages: tuple[Name, ...]


_encode_into = msgspec.msgpack.Encoder().encode_into
_decode_head = msgspec.msgpack.Decoder(_Head).decode
_decode_entry = msgspec.msgpack.Decoder(_Entry).decode
_decode_items = msgspec.msgpack.Decoder(Items).decode


class Store:
    def __init__(self, entries: Entries) -> None:
        self.open_events = 0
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
        return self._sessions

    def restore(self) -> Iterator[tuple[str, float]]:
        """Count the sessions that are among the entries, and yield each one's id and wake time."""
        for key, entry in self._entries:
            if isinstance(key, str):
                head = _decode_head(entry)
                self._sessions += 1
                self.open_events += head.open_events
                yield key, head.wake

    def take(self, session_id: str) -> SessionState:
        """A session, or a new one. The caller must `put` or `drop` it."""
        session = self._recent.get(session_id) or self._earlier.pop(session_id, None)
        if session is None:
            if session_id not in self._stored:
                self._sessions += 1
                return SessionState(id=session_id)
            session = self._large[session_id][0] if session_id in self._large else self._thaw(session_id)
        self.open_events -= len(session.held) + len(session.open) + len(session.waiting)
        return session

    def put(self, session: SessionState) -> None:
        open_events = len(session.held) + len(session.open) + len(session.waiting)
        self.open_events += open_events
        session_id, scalars, buffer = session.id, astuple(session)[_SCALARS], self._buffer
        if small := session_id not in self._large:
            _encode_into((session.wake, open_events, scalars, pack(session), ()), buffer)
        if small and len(buffer) <= PAGED_ABOVE:
            if session.held and type(session.held[-1]) is SessionEnd:
                self._recent.pop(session_id, None)  # it has said that nothing more will come
            else:
                self._recent[session_id] = session
                if len(self._recent) > RECENT:
                    self._recent, self._earlier = {}, self._recent
        else:
            pages = _paginate(session)
            self._write_pages(session, pages)
            _encode_into((session.wake, open_events, scalars, (), list(pages)), buffer)
        self._entries.write(session_id, bytes(buffer))

    def drop(self, session: SessionState) -> None:
        self._sessions -= 1
        if session.id in self._large:
            self._write_pages(session, {})
        self._recent.pop(session.id, None)
        self._entries.delete(session.id)

    def _thaw(self, session_id: str) -> SessionState:
        entry = _decode_entry(self._stored[session_id])
        session = entry.session
        session.id, session.wake = session_id, entry.wake
        fill(session, entry.items)
        if entry.pages:
            for name in entry.pages:
                fill(session, _decode_items(self._stored[_page_key(session_id, name)]))
            session.held.sort(key=attrgetter("ts", "is_action", "ordinal"))
            self._large[session_id] = session, _paginate(session)
        return session

    def _write_pages(self, session: SessionState, pages: Pages) -> None:
        _, before = self._large.pop(session.id, (None, {}))
        for name in before.keys() - pages.keys():
            self._entries.delete(_page_key(session.id, name))
        for name, items in pages.items():
            # An item never changes while it stays in one collection, so the same objects mean the same bytes.
            if items != before.get(name):
                _encode_into(pack_part(name[0], items), self._buffer)
                self._entries.write(_page_key(session.id, name), bytes(self._buffer))
        if pages:
            self._large[session.id] = session, pages


def _page_key(session_id: str, name: Name) -> bytes:
    return f"page/{name[0]}/{name[1]}/{session_id}".encode()


def _paginate(session: SessionState) -> Pages:
    pages: Pages = {} if session.scope is None else {("scope", 0): [session.scope]}
    for name, collection in parts(session).items():
        items, start = sorted(collection, key=_ORDINAL), 0
        while start < len(items):
            number = items[start].ordinal // _PAGE_ITEMS
            end = bisect_left(items, (number + 1) * _PAGE_ITEMS, start, key=_ORDINAL)
            pages[name, number], start = items[start:end], end
    return pages
