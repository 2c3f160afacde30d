"""The records of the last few seconds, which their sessions have not been given yet.

Nothing can come of an action before `lateness` has passed, nor of a prediction before its action has. So live records
wait here, and a session is visited and stored once for a pair and not for each half.

Each call of the engine stores one `_Entry`. This is a stored format: see `store.VERSION`.
"""

from collections import deque
from collections.abc import Iterable
from math import inf

import msgspec

from monitor.core.packing import BufferedRecord, pack_buffered, unpack_buffered
from monitor.core.records.types import Record
from monitor.engine.entries import Entries

# A record that no action follows goes to its session after this long.
LONGEST_WAIT = 3.0
# Past these, and for a session with more new records than this, a visit costs less than the wait would save.
MOST_BYTES = 16 << 20
MOST_WAITING = 5000  # sessions; their records stay decoded
MOST_OF_A_SESSION = 6
_PREFIX, _PREFIX_IN_FORMAT_2 = b"waiting/", b"journal/"

# A session's records, and how many of them and of its reorder buffer had been applied and counted.
Visit = tuple[list[Record], int]


class _Entry(msgspec.Struct, array_like=True):
    """What happened in one call, in this order."""

    added: list[BufferedRecord]
    taken: list[str]  # these sessions got their records


_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(_Entry).decode


class Journal:
    def __init__(self, entries: Entries, lateness: float) -> None:
        self.records: dict[str, list[Record]] = {}  # sessions and records are oldest first
        self._entries = entries
        self._action_wait = min(lateness, LONGEST_WAIT)
        self._actions: deque[tuple[float, list[str]]] = deque()  # arrival times, each with the sessions of its actions
        self._keys: deque[tuple[float, bytes]] = deque()  # each entry's arrival time, and its key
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
        """The caller then stores the session."""
        self._taken.add(session_id)
        return self.records.pop(session_id)

    def next_due(self) -> float:
        first_action = self._actions[0][0] if self._actions else inf
        return min(first_action + self._action_wait, self._oldest_arrival() + LONGEST_WAIT)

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

    def store(self) -> None:
        """Write what has happened since the last time, and delete the entries that hold nothing any more."""
        if self.records and (self._added or self._taken):
            added = [record for record in self._added if record.session_id not in self._taken]
            value = _encode((pack_buffered(added), self._taken))
            self._entries.write(key := b"%b%016x" % (_PREFIX, self._number), value)
            self._enqueue(key, len(value), added)
        if not self.records:
            self._actions.clear()
        oldest = self._oldest_arrival()
        while self._keys and self._keys[0][0] < oldest:
            key = self._keys.popleft()[1]
            self._bytes -= len(self._entries.stored[key])
            self._entries.delete(key)
        self._begin_entry()

    def _begin_entry(self) -> None:
        self._added: list[Record] = []
        self._taken: set[str] = set()
        self._room = MOST_WAITING - len(self.records) if self._bytes <= MOST_BYTES else 0

    def _load(self, key: bytes, value: bytes) -> None:
        entry = _decode(value)
        added = list(map(unpack_buffered, entry.added))
        for record in added:
            self.records.setdefault(record.session_id, []).append(record)
        for session_id in entry.taken:
            self.records.pop(session_id, None)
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


def keys_in_format_2(entries: Entries) -> list[bytes]:
    return sorted(entries.under(_PREFIX_IN_FORMAT_2))


def take_format_2(entries: Entries, keys: list[bytes]) -> dict[str, list[Visit]]:
    """Delete a journal of state format 2, and return the visits that each session's entry lacks.

    That format left a session unstored for a while after a visit that wrote nothing. The records that still waited come
    last, as a visit that applied none.
    """
    waiting: dict[str, list[Record]] = {}
    visits: dict[str, list[Visit]] = {}
    for key in keys:
        rows = tuple[list[BufferedRecord], dict[str, int | None], list[str]]
        added, taken, stored = msgspec.msgpack.decode(entries.stored[key], type=rows)
        entries.delete(key)
        for record in map(unpack_buffered, added):
            waiting.setdefault(record.session_id, []).append(record)
        for session_id, applied in taken.items():
            records = waiting.pop(session_id, [])
            if applied is not None:
                visits.setdefault(session_id, []).append((records, applied))
        for session_id in stored:
            visits.pop(session_id, None)
    for session_id, records in waiting.items():
        visits.setdefault(session_id, []).append((records, 0))
    return visits
