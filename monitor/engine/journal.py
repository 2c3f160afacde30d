"""The live records that have come since the last checkpoint.

Nothing can come of an action before `lateness` has passed, nor of a prediction before its action has. So live records
wait here, and a session is visited once for a pair and not for each half. After a visit that wrote nothing, the session
is not stored until the next checkpoint: a restore repeats that visit from here. The input topics hold the same records,
but a restore could not count on them: they can be made again, and other settings would read them differently.

Each call of the engine stores one `_Entry`. This is a stored format: see `store.VERSION`.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain
from math import inf

import msgspec

from monitor.core.packing import BufferedRecord, pack_buffered, unpack_buffered
from monitor.core.records.types import Record
from monitor.core.session import SessionState
from monitor.engine.entries import Entries

# A record that no action follows goes to its session after this long.
LONGEST_WAIT = 3.0
# Any of these makes a checkpoint due. They bound the memory of decoded sessions, and the work of a restore.
CHECKPOINT_BYTES, CHECKPOINT_SECONDS, CHECKPOINT_SESSIONS = 4 << 20, 60.0, 4096
# Past these, and for a session with more new records than this, a visit costs less than the wait would save.
MOST_BYTES = 16 << 20
MOST_WAITING = 5000  # sessions; their records stay decoded
MOST_OF_A_SESSION = 6
_PREFIX = b"journal/"

# A session's new records, and how many of them and of its reorder buffer it applied.
Visit = tuple[list[Record], int]


class _Entry(msgspec.Struct, array_like=True):
    """What happened in one call, in this order."""

    added: list[BufferedRecord]
    taken: dict[str, int | None]  # these sessions got their records, and applied so many; None if they were stored
    stored: list[str]  # the earlier visits of these need not be repeated


_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(_Entry).decode


class Journal:
    def __init__(self, entries: Entries, lateness: float) -> None:
        self.records: dict[str, list[Record]] = {}  # those that wait; sessions and records are oldest first
        self.unstored: dict[str, SessionState] = {}
        self.to_repeat: dict[str, list[Visit]] = {}  # after a restore, the visits that each session's entry lacks
        self._entries = entries
        self._action_wait = min(lateness, LONGEST_WAIT)
        self._keys = sorted(entries.under(_PREFIX))
        self._bytes = self._checkpoint_bytes = sum(len(entries.stored[key]) for key in self._keys)
        self._checkpoint_at = -inf
        for key in self._keys:
            self._load(_decode(entries.stored[key]))
        # Arrival times, each with the sessions of its actions.
        self._actions = deque(sorted((one.arrived_at, [one.session_id]) for one in self._waiting() if one.is_action))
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
        """The caller then stores the session, or defers that."""
        self._taken[session_id] = None
        return self.records.pop(session_id)

    def defer(self, session: SessionState, applied: int) -> None:
        """A session that was `due` has applied so many records, and has written nothing."""
        self.unstored[session.id], self._taken[session.id] = session, applied

    def stored(self, session_id: str) -> None:
        if self.unstored.pop(session_id, None) is not None:
            self._stored.append(session_id)
            if session_id in self._taken:
                self._taken[session_id] = None

    def next_due(self) -> float:
        first_action = self._actions[0][0] if self._actions else inf
        oldest = next(self._waiting()).arrived_at if self.records else inf
        return 0.0 if self.to_repeat else min(first_action + self._action_wait, oldest + LONGEST_WAIT)

    def due(self, watermark: float) -> Iterable[str]:
        """The sessions with a record whose wait is over. The caller takes each."""
        found, waiting, queue = {}, self.records, self._actions
        while queue and queue[0][0] + self._action_wait < watermark:
            arrived, sessions = queue.popleft()
            for session_id in sessions:
                if session_id in waiting and waiting[session_id][0].arrived_at <= arrived:
                    found[session_id] = True
        for session_id, records in waiting.items():
            if records[0].arrived_at + LONGEST_WAIT >= watermark:
                break
            found[session_id] = True
        return found

    def wants_checkpoint(self, now: float) -> bool:
        large = self._bytes - self._checkpoint_bytes > CHECKPOINT_BYTES or len(self.unstored) > CHECKPOINT_SESSIONS
        return large or (bool(self._keys) and now - self._checkpoint_at > CHECKPOINT_SECONDS)

    def store(self, now: float) -> None:
        """Write what has happened since the last time."""
        if not self.records and not self.unstored:
            self._actions.clear()
            self.restart(now)
        elif self._added or self._taken or self._stored:
            added = [record for record in self._added if self._taken.get(record.session_id, 0) is not None]
            self._write(added, self._taken, self._stored)
            if actions := [record.session_id for record in added if record.is_action]:
                self._actions.append((now, actions))
        self._begin_entry()

    def restart(self, now: float) -> None:
        """Every session has been stored, so only the records that wait are still needed."""
        for key in self._keys:
            self._entries.delete(key)
        self._keys, self._bytes = [], 0
        if self.records:
            self._write(self._waiting(), {}, [])
        self._checkpoint_at, self._checkpoint_bytes = now, self._bytes
        self._begin_entry()

    def _begin_entry(self) -> None:
        self._added: list[Record] = []
        self._taken: dict[str, int | None] = {}
        self._stored: list[str] = []
        self._room = MOST_WAITING - len(self.records) if self._bytes <= MOST_BYTES else 0

    def _write(self, added: Iterable[Record], taken: dict[str, int | None], stored: list[str]) -> None:
        number = int(self._keys[-1][len(_PREFIX) :], 16) + 1 if self._keys else 0
        self._keys.append(b"%b%016x" % (_PREFIX, number))
        self._entries.write(self._keys[-1], value := _encode((pack_buffered(added), taken, stored)))
        self._bytes += len(value)

    def _load(self, entry: _Entry) -> None:
        for record in map(unpack_buffered, entry.added):
            record.arrival_order = 0  # it is given again when the visit is repeated
            self.records.setdefault(record.session_id, []).append(record)
        for session_id, applied in entry.taken.items():
            records = self.records.pop(session_id, [])
            if applied is not None:
                self.to_repeat.setdefault(session_id, []).append((records, applied))
        for session_id in entry.stored:
            self.to_repeat.pop(session_id, None)

    def _waiting(self) -> Iterator[Record]:
        return chain.from_iterable(self.records.values())
