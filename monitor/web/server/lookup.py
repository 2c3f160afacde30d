"""Finds a session that is not in memory by reading the flags topic, and its partition of the signatures topic."""

import threading
import time
from contextlib import suppress
from math import inf

from monitor.config.cluster import Cluster, Role
from monitor.errors import DivmonError
from monitor.kafka.flags import read_flag, supersedes
from monitor.kafka.partitioning import partition_of
from monitor.kafka.reader import KafkaRecord, Offsets, Reader
from monitor.web.server.feed import decode_signature
from monitor.web.views.sessions import HeldSession

_ROLES: tuple[Role, ...] = ("signatures", "flags")
_REMEMBERED = 32
_AT_ONCE = 2
_WAIT_SECONDS = 2.0
FRESH_SECONDS = 5.0
_UNWATCHED_SECONDS = 20.0


class Lookup:
    """It runs only while someone keeps asking, and goes on from where it stopped."""

    def __init__(self, cluster: Cluster, session_id: str, turns: threading.Semaphore) -> None:
        self._cluster, self._turns = cluster, turns
        self._session = HeldSession(session_id)
        self._positions: Offsets = {}
        self._thread: threading.Thread | None = None
        self._asked_at = self._finished_at = -inf
        self.progress: str | None = "Waiting to search the topics for this session."  # None once it is complete

    @property
    def found(self) -> HeldSession | None:
        return self._session if self._session.flag or self._session.signatures else None

    def wake(self) -> None:
        self._asked_at = time.monotonic()
        if not (self._thread and self._thread.is_alive()) and self._asked_at - self._finished_at > FRESH_SECONDS:
            self._thread = threading.Thread(target=self._work, name="lookup", daemon=True)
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
                self.progress = f"The topics could not be searched for this session: {error}."

    def _scan(self, reader: Reader) -> None:
        starts, ends = reader.positions(), reader.ends()
        # A topic that has gained partitions holds the session's earlier records where it put them then. Flags are few,
        # and the wrong one would mislead, so all of theirs are read.
        places = [place for place in starts if place[0] == "flags"]
        if count := len(starts) - len(places):
            places.append(("signatures", partition_of(count, self._session.id)))
        for place, start in starts.items():
            reader.seek(*place, self._positions.setdefault(place, start) if place in places else ends[place])
        total = sum(ends[place] - starts[place] for place in places)
        key = self._session.id.encode()
        while left := sum(max(ends[place] - self._positions[place], 0) for place in places):
            if not self._watched:
                return
            if self.progress or left > total / 100 + 10_000:
                done = max(1 - left / max(total, 1), 0)
                self.progress = f"Searching the topics for this session's earlier records: {done:.0%} read."
            for record in reader.poll():
                if record.key == key and (record.role, record.partition) in places:
                    self._keep(record)
            positions = reader.positions()
            self._positions = {place: positions[place] for place in places}
        self.progress, self._finished_at = None, time.monotonic()

    def _keep(self, record: KafkaRecord) -> None:
        with suppress(ValueError):
            if record.role == "signatures":
                self._session.sign(decode_signature(record.value), record.time)
            elif supersedes(record, self._session.flag_record):
                self._session.set_flag(read_flag(record.value), record.time, record)


class Lookups:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._lookups: dict[str, Lookup] = {}  # least recently asked for first
        self._lock = threading.Lock()
        self._turns = threading.Semaphore(_AT_ONCE)

    def ask(self, session_id: str) -> Lookup:
        """Returns once the look-up is complete, or after a short wait."""
        with self._lock:
            lookup = self._lookups.pop(session_id, None) or Lookup(self._cluster, session_id, self._turns)
            self._lookups[session_id] = lookup
            if len(self._lookups) > _REMEMBERED:
                self._lookups.pop(next(iter(self._lookups))).abandon()
            lookup.wake()
        lookup.wait()
        return lookup
