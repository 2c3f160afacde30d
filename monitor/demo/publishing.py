"""Publishes the simulation as its time comes."""

import secrets
import time

import msgspec

from monitor.broker.writer import Publisher
from monitor.core.results import Stream
from monitor.demo.simulation import SimulatedRecord, simulate

# After a longer stall, such as a laptop's sleep, the fleet goes on from where it was rather than in one burst.
_LONGEST_STALL = 5.0


def encoded(sent: SimulatedRecord, start: float) -> bytes:
    return msgspec.json.encode({**sent.fields, "ts": round(start + sent.at, 3)})


class PacedPublisher:
    def __init__(self, publisher: Publisher) -> None:
        self.elapsed = 0.0  # in the simulation
        self.actions = 0
        self._publisher = publisher
        self._records = simulate(secrets.token_hex(2))
        self._next = next(self._records)
        self._start = time.time()

    def publish_due(self) -> None:
        now = time.time()
        self._start = max(self._start, now - self.elapsed - _LONGEST_STALL)
        self.elapsed = max(now - self._start, self.elapsed)
        due: dict[Stream, list[tuple[str, bytes]]] = {"predictions": [], "actions": []}
        while self._next.at <= self.elapsed:
            due[self._next.stream].append((self._next.fields["session_id"], encoded(self._next, self._start)))
            self._next = next(self._records)
        for stream, records in due.items():
            self._publisher.publish(stream, records)
        self.actions += len(due["actions"])
