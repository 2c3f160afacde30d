"""The records of the last few seconds that their sessions have not been given yet.

Nothing can come of an action before `lateness` has passed, nor of a prediction before its action has. So live records
wait here, in one buffer for all sessions, and a session is read and stored once for a pair and not for each half.

Each call of the engine stores one entry: the sessions that it took out, and then the records that it put in. This is a
stored format: see `store.VERSION`.
"""

from collections import deque
from collections.abc import Iterable
from math import inf

import msgspec

from monitor.core.records.types import Record
from monitor.core.state.entries import Entries
from monitor.core.state.packing import BufferedRecord, pack_buffered, unpack_buffered

# A record that no action follows goes to its session after this long.
LONGEST_WAIT = 3.0
# Past these, and for a session with more new records than this, a visit costs less than the wait would save.
MOST_BYTES = 16 << 20
MOST_IN_A_CALL = 5000
MOST_OF_A_SESSION = 6
_PREFIX = b"arrivals/"

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(tuple[list[str], list[BufferedRecord]]).decode


class ArrivalBuffer:
    def __init__(self, entries: Entries, lateness: float) -> None:
        self.records: dict[str, list[Record]] = {}  # by session, in order of arrival
        self._entries = entries
        # For actions and for the other records: their wait, and by arrival time the sessions that have any.
        self._actions: tuple[float, deque[tuple[float, list[str]]]] = (min(lateness, LONGEST_WAIT), deque())
        self._others: tuple[float, deque[tuple[float, list[str]]]] = (LONGEST_WAIT, deque())
        self._stored: deque[tuple[float, bytes]] = deque()  # each entry's last arrival time, and its key
        self._number = self._bytes = 0
        self._added: list[Record] = []
        self._taken: set[str] = set()
        self._room = MOST_IN_A_CALL
        for key, value in sorted(
            each for each in entries if isinstance(each[0], bytes) and each[0].startswith(_PREFIX)
        ):
            self._load(key, value)  # type: ignore[arg-type]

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
        self._taken.add(session_id)
        return self.records.pop(session_id)

    def next_due(self) -> float:
        return min((queue[0][0] + wait for wait, queue in (self._actions, self._others) if queue), default=inf)

    def due(self, watermark: float) -> Iterable[str]:
        """The sessions with a record whose wait is over. The caller takes each."""
        found, records = {}, self.records
        for wait, queue in (self._actions, self._others):
            while queue and queue[0][0] + wait < watermark:
                arrived, sessions = queue.popleft()
                for session_id in sessions:
                    if session_id in records and records[session_id][0].arrived_at <= arrived:
                        found[session_id] = True
        return found

    def store(self) -> None:
        """Write what was added and taken since the last time, and delete the entries that hold nothing any more."""
        if not self.records:
            self._actions[1].clear()
            self._others[1].clear()
        elif self._added or self._taken:
            added = [record for record in self._added if record.session_id not in self._taken]
            key, value = b"%b%016x" % (_PREFIX, self._number), _encode((self._taken, pack_buffered(added)))
            self._entries.write(key, value)
            self._enqueue(key, len(value), added)
        self._added, self._taken = [], set()
        oldest = min((queue[0][0] for _, queue in (self._actions, self._others) if queue), default=inf)
        while self._stored and self._stored[0][0] < oldest:
            key = self._stored.popleft()[1]
            self._bytes -= len(self._entries.stored[key])
            self._entries.delete(key)
        self._room = MOST_IN_A_CALL if self._bytes <= MOST_BYTES else 0

    def _load(self, key: bytes, value: bytes) -> None:
        taken, rows = _decode(value)
        for session_id in taken:
            self.records.pop(session_id, None)
        added = list(map(unpack_buffered, rows))
        for record in added:
            self.records.setdefault(record.session_id, []).append(record)
        self._number = int(key[len(_PREFIX) :], 16)
        self._enqueue(key, len(value), added)

    def _enqueue(self, key: bytes, size: int, added: list[Record]) -> None:
        arrived = added[0].arrived_at if added else 0.0
        self._stored.append((arrived, key))
        self._number += 1
        self._bytes += size
        if actions := [record.session_id for record in added if record.is_action]:
            self._actions[1].append((arrived, actions))
        if others := [record.session_id for record in added if not record.is_action]:
            self._others[1].append((arrived, others))
