"""Sessions as bytes. This is what the state topic stores, and the only form that an idle session has in memory.

A session is one MessagePack entry under its id. A large one keeps its collections in pages, each an entry of its own,
so that a change rewrites a page and not the session. This is a stored format: see `VERSION`.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator
from math import inf
from operator import attrgetter
from typing import Any

import msgspec
from msgspec import Raw, Struct

from monitor.core import migration
from monitor.core.packing import Collections, fill, pack_buffered, pack_collections, pack_events, pack_parts
from monitor.core.records.types import SessionEnd
from monitor.core.session import UNKNOWN, SessionState
from monitor.engine.compression import Compressor
from monitor.engine.entries import Entries

# Raise it for any change that an older release would misread, and keep reading every earlier version.
VERSION = 3

PageName = tuple[str, int]  # a collection, and the page's number there
Pages = dict[PageName, list[Any]]

# Up to twice this many sessions are also kept decoded. Among very many, few of those would be met again.
RECENT = 2048
_RECENT_AMONG_MANY, _MANY = 256, 16_000
COMPRESSED_ABOVE = 4096  # sessions
PAGED_ABOVE = 8192
_PAGE_ITEMS = 32
# A session is live, or has an action that waits for its outcome, or is over but for its flag, or has no flag yet.
_LIVE, _WAITING, _OVER, _UNFLAGGED = range(4)

# What the store counts of a session: its open events, its status, and its agent if its flag awaits a review.
_Summary = tuple[int, int, str | None]
_UNSTORED: _Summary = (0, _LIVE, None)


class _Unread(Struct, array_like=True, gc=False):
    """An entry, with the session left unread. Each format has added a field."""

    wake: float
    open_events: int
    parts: Raw
    collections: Raw
    pages: tuple[PageName, ...]
    status: int = _LIVE
    unreviewed: str | None = None


class _Entry(_Unread, array_like=True):
    parts: SessionState  # type: ignore[assignment]
    collections: Collections  # type: ignore[assignment]


class _OldEntry(_Entry, array_like=True):
    parts: list[Any]  # type: ignore[assignment]


_FIRST_BYTE = 0x90 + len(_Unread.__struct_fields__)  # MessagePack's header of an array that has them all
_encode_into = msgspec.msgpack.Encoder().encode_into
_decode_unread = msgspec.msgpack.Decoder(_Unread).decode
_decode_entry = msgspec.msgpack.Decoder(_Entry).decode
_decode_old_entry = msgspec.msgpack.Decoder(_OldEntry).decode
_decode_page = msgspec.msgpack.Decoder(Collections).decode


class Store:
    def __init__(self, entries: Entries) -> None:
        self.open_events = 0
        self.unreviewed: Counter[str] = Counter()
        self.waiting: set[str] = set()
        self.urgent: set[str] = set()  # a new record could change their flags at once
        self._over: set[str] = set()
        self._entries = entries
        self._stored = entries.stored
        self._compressor = Compressor(entries)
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
        for key, stored in self._entries:
            if isinstance(key, str):
                unread = _decode_unread(entry := self._compressor.expand(stored))
                self._sessions += 1
                self._recount(key, _UNSTORED, self._stored_summary(key, entry, unread))
                yield key, unread.wake

    def is_recent(self, session_id: str) -> bool:
        return session_id in self._recent or session_id in self._earlier or session_id in self._large

    def take(self, session_id: str) -> SessionState:
        """A session, or a new one. If the caller changes it, it must `put` or `drop` it."""
        session = self._recent.get(session_id) or self._earlier.pop(session_id, None)
        if session is not None:
            return session
        if session_id not in self._stored:
            return SessionState(id=session_id)
        if session_id in self._large:
            return self._large[session_id][0]
        session, paged = self._thaw(session_id)
        if paged:
            self._large[session_id] = session, _paginate(session)
        return session

    def put(self, session: SessionState) -> None:
        session_id, parts, buffer = session.id, pack_parts(session), self._buffer
        open_events, status, unreviewed = self.count(session)
        if small := session_id not in self._large:
            _encode_into((session.wake, open_events, parts, pack_collections(session), (), status, unreviewed), buffer)
        if not small or len(buffer) > PAGED_ABOVE:
            pages = _paginate(session)
            self._write_pages(session, pages)
            _encode_into((session.wake, open_events, parts, (), list(pages), status, unreviewed), buffer)
        elif status == _OVER or (session.buffer.records and type(session.buffer.records[-1]) is SessionEnd):
            self._recent.pop(session_id, None)  # nothing more is expected of it
        else:
            self._recent[session_id] = session
            if len(self._recent) > (RECENT if self._sessions < _MANY else _RECENT_AMONG_MANY):
                self._recent, self._earlier = {}, self._recent

        self._sessions += self._entries.write(session_id, self._compressor.compress(buffer))
        if self._sessions > COMPRESSED_ABOVE and self._compressor.dictionary is None:
            self._compressor.learn([session, *self._recent.values(), *self._earlier.values()])

    def count(self, session: SessionState) -> _Summary:
        """Bring the counts up to date for a session that has changed."""
        if (summary := _summary(session)) != session.summary:
            self._recount(session.id, session.summary or _UNSTORED, summary)
            session.summary = summary
        return summary

    def drop(self, session: SessionState) -> None:
        session_id = session.id
        self._recent.pop(session_id, None)
        self._earlier.pop(session_id, None)
        if (entry := self._stored.get(session_id)) is not None:
            unread = _decode_unread(self._compressor.expand(entry))
            _, pages = self._large.pop(session_id, (None, {}))
            for name in {*unread.pages, *pages}:
                self._entries.delete(_page_key(session_id, name))
            self._entries.delete(session_id)
            self._sessions -= 1
            if not self._sessions:
                self._compressor.forget()
            # A session that could not be decoded has no summary.
            self._recount(session_id, session.summary or (unread.open_events, unread.status, None), _UNSTORED)

    def _recount(self, session_id: str, before: _Summary, after: _Summary) -> None:
        self.open_events += after[0] - before[0]
        if before[1] != (status := after[1]):
            for sessions in (self.urgent, self.waiting, self._over):
                sessions.discard(session_id)
            if status != _LIVE:
                self.urgent.add(session_id)
            if status in (_WAITING, _OVER):
                (self.waiting if status == _WAITING else self._over).add(session_id)
        if before[2] is not None:
            self.unreviewed[before[2]] -= 1
            if not self.unreviewed[before[2]]:
                del self.unreviewed[before[2]]
        if after[2] is not None:
            self.unreviewed[after[2]] += 1

    def _stored_summary(self, session_id: str, entry: bytes, unread: _Unread) -> _Summary:
        # Format 1 kept no status, and neither it nor format 2 said whether a flag awaits a review.
        if entry[0] == _FIRST_BYTE or (entry[0] == _FIRST_BYTE - 1 and b"\xa4high" not in entry):
            return unread.open_events, unread.status, unread.unreviewed
        return _summary(self._thaw(session_id)[0])

    def _thaw(self, session_id: str) -> tuple[SessionState, bool]:
        """The session, and whether it has pages."""
        stored = self._compressor.expand(self._stored[session_id])
        entry = _decode_entry(stored) if stored[0] == _FIRST_BYTE else _decode_old_entry(stored)
        pages = [entry.collections]
        for name in entry.pages:
            pages.append(_decode_page(self._stored[_page_key(session_id, name)]))
        session = entry.parts
        if isinstance(session, list):
            session = migration.from_state(session, sum(len(page.open) for page in pages))
        session.id, session.wake = session_id, entry.wake
        for page in pages:
            fill(session, page)
        if entry.pages:
            session.buffer.records.sort(key=attrgetter("ts", "is_action", "arrival_order"))
        is_old = type(entry) is _OldEntry
        session.summary = _summary(session) if is_old else (entry.open_events, entry.status, entry.unreviewed)
        return session, bool(entry.pages)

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


def _summary(session: SessionState) -> _Summary:
    pairing, standing, buffered = session.pairing, session.standing, session.buffer.records
    if pairing.waiting:
        status = _WAITING
    elif standing.verdict is not None or standing.announced is not None:
        status = _LIVE
    else:
        status = _OVER if session.clock.newest == -inf and not buffered else _UNFLAGGED
    unreviewed = None
    if standing.severity == "high" and standing.review is None:
        unreviewed = standing.shown.agent if standing.shown else session.labels.agent or UNKNOWN
    return len(buffered) + len(pairing.open) + len(pairing.waiting), status, unreviewed


def _page_key(session_id: str, name: PageName) -> bytes:
    return f"page/{name[0]}/{name[1]}/{session_id}".encode()


def _paginate(session: SessionState) -> Pages:
    account = session.account
    collections: dict[str, Iterable[Any]] = {
        "held": session.buffer.records,
        "open": session.pairing.open.values(),
        "diverged": account.diverged.values(),
        "waiting": session.pairing.waiting.values(),
        "early": dict.fromkeys(account.early.values()),
        "displaced": session.displaced,
    }
    pages: Pages = {} if account.scope is None else {("scope", 0): [account.scope]}
    for name, collection in collections.items():
        number_of = attrgetter("arrival_order" if name == "held" else "ordinal")
        items, start = sorted(collection, key=number_of), 0
        while start < len(items):
            number = number_of(items[start]) // _PAGE_ITEMS
            end = bisect_left(items, (number + 1) * _PAGE_ITEMS, start, key=number_of)
            pages[name, number], start = items[start:end], end
    return pages


def _pack_page(name: str, items: list[Any]) -> Collections:
    """Collections that hold only these items, of one of them."""
    packed: Any = items
    if name == "held":
        name, packed = "buffered", pack_buffered(items)
    elif name == "scope":
        packed = msgspec.msgpack.encode(items[0])
    elif name in ("open", "waiting", "displaced"):
        packed = pack_events(items)
    return Collections(**{name: packed})
