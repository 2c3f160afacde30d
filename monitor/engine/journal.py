"""The records of the last few seconds that their sessions' stored entries do not hold yet.

Nothing can come of an action before `lateness` has passed, nor of a prediction before its action has. So live records
wait here, and a session is visited once for a pair and not for each half. After a visit that wrote no signature and no
flag, the session need not be stored at once either: its records stay here, and a restore applies them again.

Each call of the engine stores one `_Entry`. This is a stored format: see `store.VERSION`.
"""

from collections import deque
from collections.abc import Iterable
from itertools import chain
from math import inf
from typing import NamedTuple

import msgspec
from msgspec.structs import astuple

from monitor.core.packing import BufferedRecord, pack_buffered, unpack_buffered
from monitor.core.records.types import Record
from monitor.core.session import SessionState
from monitor.engine.entries import Entries

# A record that no action follows goes to its session after this long.
LONGEST_WAIT = 3.0
# A session is stored this long after the first record that its entry lacks, or sooner past half of `MOST_BYTES`.
LONGEST_UNSTORED = 15.0
MOST_UNSTORED = 4096  # they stay decoded
# Past these, and for a session with more new records than this, a visit costs less than the wait would save.
MOST_BYTES = 16 << 20
MOST_WAITING = 5000  # sessions; their records stay decoded
MOST_OF_A_SESSION = 6
_PREFIX = b"journal/"

_Queue = deque[tuple[float, list[str]]]  # arrival times, each with sessions


class _Entry(msgspec.Struct, array_like=True):
    """What happened in one call, in this order."""

    added: list[BufferedRecord]
    taken: dict[str, int | None]  # these sessions got their records, and applied so many; None if they were stored
    stored: list[str]  # these were unstored, and are no longer


class Visit(NamedTuple):
    records: list[Record]
    applied: int  # how many of these and of its reorder buffer's


_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(_Entry).decode


class Journal:
    def __init__(self, entries: Entries, lateness: float) -> None:
        self.records: dict[str, list[Record]] = {}  # those that wait; sessions and records are oldest first
        self.unstored: dict[str, SessionState] = {}
        self.to_repeat: dict[str, list[Visit]] = {}  # after a restore, the visits that each session's entry lacks
        self._entries = entries
        self._action_wait = min(lateness, LONGEST_WAIT)
        self._actions, self._deferrals = _Queue(), _Queue()
        self._keys: deque[tuple[float, bytes]] = deque()  # each entry's last arrival time, and its key
        self._number = self._bytes = 0
        for key, value in sorted(entries.under(_PREFIX).items()):
            self._load(key, value)
        self._begin_entry()

    def add(self, session_id: str, records: list[Record], now: float) -> bool:
        """Keep a session's new records, unless they had better go to it at once."""
        kept = self.records[session_id] + records if session_id in self.records else records
        if len(kept) > MOST_OF_A_SESSION or self._room <= 0 or session_id in self._taken:
            return False
        for record in records:
            record.arrived_at = now
        self.records[session_id] = kept
        self._added += records
        self._room -= 1
        return True

    def take(self, session_id: str) -> list[Record]:
        """The caller then stores the session, unless `defer` lets it off."""
        self._taken[session_id] = None
        return self.records.pop(session_id)

    def defer(self, session: SessionState, applied: int) -> bool:
        """A session that was `due` has applied so many records. Returns whether it can stay unstored."""
        if session.id not in self.unstored:
            if len(self.unstored) >= MOST_UNSTORED or session.id in self._stored:
                return False
            self.unstored[session.id], session.unstored_since = session, self._waiting_since
            self._deferred.append(session.id)
        self._taken[session.id] = applied
        return True

    def stored(self, session_id: str) -> None:
        if self.unstored.pop(session_id, None) is not None:
            self._stored.add(session_id)
            if session_id in self._taken:
                self._taken[session_id] = None

    def next_due(self) -> float:
        if self.to_repeat:
            return 0.0
        return min(
            _first(self._actions) + self._action_wait,
            self._oldest_arrival() + LONGEST_WAIT,
            _first(self._deferrals) + LONGEST_UNSTORED,
        )

    def due(self, watermark: float) -> Iterable[str]:
        """The sessions with a record whose wait is over. The caller takes each."""
        found, waiting, queue = {}, self.records, self._actions
        while queue and queue[0][0] + self._action_wait < watermark:
            arrived, sessions = queue.popleft()
            lists = list(map(waiting.get, sessions))
            _prefetch(filter(None, map(self.unstored.get, sessions)))
            _prefetch(chain.from_iterable(filter(None, lists)))
            for session_id, records in zip(sessions, lists):  # noqa: B905
                if records and records[0].arrived_at <= arrived:
                    found[session_id] = True
        for session_id, records in waiting.items():
            if records[0].arrived_at + LONGEST_WAIT >= watermark:
                break
            found[session_id] = True
        return found

    def due_to_store(self, watermark: float) -> list[SessionState]:
        found, queue, unstored = [], self._deferrals, self.unstored
        early = 2 if self._bytes > MOST_BYTES // 2 else 0
        while queue and (queue[0][0] + LONGEST_UNSTORED < watermark or early > 0):
            since, sessions = queue.popleft()
            found += [
                unstored[each] for each in sessions if each in unstored and unstored[each].unstored_since <= since
            ]
            early -= 1
        return found

    def store(self) -> None:
        """Write what has happened since the last time, and delete the entries that hold nothing any more."""
        if self._deferred:
            self._deferrals.append((self._waiting_since, self._deferred))
        if (self.records or self.unstored) and (self._added or self._taken or self._stored):
            added = [record for record in self._added if self._taken.get(record.session_id, 0) is not None]
            value = _encode((pack_buffered(added), self._taken, self._stored))
            self._entries.write(key := b"%b%016x" % (_PREFIX, self._number), value)
            self._enqueue(key, len(value), added)
        if not self.records:
            self._actions.clear()
        if not self.unstored:
            self._deferrals.clear()
        oldest = min(self._oldest_arrival(), _first(self._deferrals))
        while self._keys and self._keys[0][0] < oldest:
            key = self._keys.popleft()[1]
            self._bytes -= len(self._entries.stored[key])
            self._entries.delete(key)
        self._begin_entry()

    def _begin_entry(self) -> None:
        self._added: list[Record] = []
        self._taken: dict[str, int | None] = {}
        self._stored: set[str] = set()
        self._deferred: list[str] = []
        self._waiting_since = self._oldest_arrival()
        self._room = MOST_WAITING - len(self.records) if self._bytes <= MOST_BYTES else 0

    def _load(self, key: bytes, value: bytes) -> None:
        entry = _decode(value)
        added = list(map(unpack_buffered, entry.added))
        for record in added:
            self.records.setdefault(record.session_id, []).append(record)
        for session_id, applied in entry.taken.items():
            records = self.records.pop(session_id, [])
            if applied is not None:
                self.to_repeat.setdefault(session_id, []).append(Visit(records, applied))
        for session_id in entry.stored:
            self.to_repeat.pop(session_id, None)
        self._number = int(key[len(_PREFIX) :], 16)
        self._enqueue(key, len(value), added)

    def _enqueue(self, key: bytes, size: int, added: list[Record]) -> None:
        arrived = added[0].arrived_at if added else 0.0
        self._keys.append((arrived, key))
        self._number += 1
        self._bytes += size
        if actions := [record.session_id for record in added if record.is_action]:
            self._actions.append((arrived, actions))

    def _oldest_arrival(self) -> float:
        return next(iter(self.records.values()))[0].arrived_at if self.records else inf


def _prefetch(structs: Iterable[msgspec.Struct]) -> None:
    """Bring them and their fields into the processor's cache.

    What has waited is no longer there. The interpreter would stall for each object in turn; these loops ask for many.
    """
    deque(map(astuple, list(structs)), 0)


def _first(queue: _Queue) -> float:
    return queue[0][0] if queue else inf
