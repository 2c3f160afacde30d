"""Finds a session that is not in memory by reading its partition of the signatures and flags topics."""

import threading
import time
from contextlib import suppress
from math import inf

from monitor.config.cluster import Cluster, Role
from monitor.errors import DivmonError
from monitor.kafka.partitioning import partition_of
from monitor.kafka.reader import KafkaRecord, Offsets, Reader
from monitor.web.server.feed import decode_flag, decode_signature
from monitor.web.views.sessions import HeldSession, HeldSignature

_ROLES: tuple[Role, ...] = ("signatures", "flags")
_REMEMBERED = 32
_AT_ONCE = 2
_WAIT_SECONDS = 2.0
FRESH_SECONDS = 5.0
_UNWATCHED_SECONDS = 20.0


class Search:
    """It runs only while someone keeps asking, and goes on from where it stopped."""

    def __init__(self, cluster: Cluster, session_id: str, turns: threading.Semaphore) -> None:
        self._cluster, self._turns = cluster, turns
        self._session = HeldSession(session_id)
        self._positions: Offsets = {}
        self._thread: threading.Thread | None = None
        self._asked_at = self._finished_at = -inf
        self.standing: str | None = "Waiting to search the topics for this session."  # None once it is complete

    @property
    def found(self) -> HeldSession | None:
        return self._session if self._session.flag or self._session.signatures else None

    def wake(self) -> None:
        self._asked_at = time.monotonic()
        if not (self._thread and self._thread.is_alive()) and self._asked_at - self._finished_at > FRESH_SECONDS:
            self._thread = threading.Thread(target=self._work, name="search", daemon=True)
            self._thread.start()

    def wait(self) -> None:
        if self._thread:
            self._thread.join(_WAIT_SECONDS)

    def abandon(self) -> None:
        self._asked_at = -inf

    @property
    def _watched(self) -> bool:
        return time.monotonic() - self._asked_at < _UNWATCHED_SECONDS

    def _work(self) -> None:
        with self._turns:
            try:
                if self._watched:
                    with Reader(self._cluster, _ROLES) as reader:
                        self._scan(reader)
            except DivmonError as error:
                self.standing = f"The topics could not be searched for this session: {error}."

    def _scan(self, reader: Reader) -> None:
        starts, ends = reader.positions(), reader.ends()
        counts = {role: sum(place[0] == role for place in starts) for role in _ROLES}
        homes = [(role, partition_of(count, self._session.id)) for role, count in counts.items() if count]
        for place, start in starts.items():
            reader.seek(*place, self._positions.setdefault(place, start) if place in homes else ends[place])
        total = sum(ends[place] - starts[place] for place in homes)
        key = self._session.id.encode()
        while left := sum(max(ends[place] - self._positions[place], 0) for place in homes):
            if not self._watched:
                return
            if self.standing or left > total / 100 + 10_000:
                done = max(1 - left / max(total, 1), 0)
                self.standing = f"Searching the topics for this session's earlier records: {done:.0%} read."
            for record in reader.poll():
                if record.key == key and (record.role, record.partition) in homes:
                    self._keep(record)
            positions = reader.positions()
            self._positions = {place: positions[place] for place in homes}
        self.standing, self._finished_at = None, time.monotonic()

    def _keep(self, record: KafkaRecord) -> None:
        with suppress(ValueError, RecursionError):
            if record.role == "signatures":
                self._session.add(HeldSignature.of(decode_signature(record.value or b""), record.time))
            else:
                self._session.flag = decode_flag(record.value or b"")


class Searches:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._searches: dict[str, Search] = {}  # least recently asked for first
        self._lock = threading.Lock()
        self._turns = threading.Semaphore(_AT_ONCE)

    def ask(self, session_id: str) -> Search:
        """Returns once the search is complete, or after a short wait."""
        with self._lock:
            search = self._searches.pop(session_id, None) or Search(self._cluster, session_id, self._turns)
            self._searches[session_id] = search
            if len(self._searches) > _REMEMBERED:
                self._searches.pop(next(iter(self._searches))).abandon()
            search.wake()
        search.wait()
        return search
