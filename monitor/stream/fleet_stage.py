"""The two ends of the tallies topic: a shard's outcomes going out by agent, and its agents' coming in."""

import time

import msgspec

from monitor.core.rules import Rules
from monitor.core.state.entries import Entries
from monitor.kafka.partitioning import partitioner
from monitor.stats.drift.fleet import Fleet
from monitor.stats.drift.record import Drift
from monitor.stats.tally import Tally
from monitor.stream.frontier import Frontier
from monitor.stream.outbox import Outbox
from monitor.stream.read.partition import PartitionReader

_UNSENT = b"unsent/"
_FLEET = b"fleet/"
_SEND_SECONDS = 0.5
_SEND_ROWS = 5000
_ADVANCE_SECONDS = 0.5
_SAVE_SECONDS = 10.0


def _under(prefix: bytes, entries: Entries) -> dict[bytes, bytes]:
    return {key: value for key, value in entries if isinstance(key, bytes) and key.startswith(prefix)}


class TallySender:
    """A send to every partition in every commit would cost more than the tallies do, so they wait in the state."""

    def __init__(self, homes: int, entries: Entries) -> None:
        self.unsent = {key: Tally.decode(value) for key, value in sorted(_under(_UNSENT, entries).items())}
        self._entries = entries
        self._partition_of = partitioner(homes)
        self._sent_at = 0.0

    def pass_on(self, tally: Tally | None, at: float, outbox: Outbox, *, hurry: bool) -> None:
        """A record's key is `at`, the arrival time that the fleet stage must wait for."""
        tallies = [*self.unsent.values(), *([] if tally is None else [tally])]
        if not tallies:
            return
        if hurry or time.monotonic() - self._sent_at >= _SEND_SECONDS or sum(map(len, tallies)) >= _SEND_ROWS:
            for partition, piece in Tally.concat(tallies).split(self._partition_of):
                outbox.add("tallies", partition, repr(at).encode(), piece.encode())
            self._entries.update(dict.fromkeys(self.unsent))
            self.unsent.clear()
            self._sent_at = time.monotonic()
        elif tally is not None:
            key = _UNSENT + b"%06d" % len(self.unsent)
            self.unsent[key] = tally
            self._entries.write(key, tally.encode())


class FleetStage:
    """Its state is saved seldom, and with the offset that it stands for, so a restore only reads a little again."""

    def __init__(self, rules: Rules, homes: int, lane: PartitionReader, entries: Entries) -> None:
        self.lane = lane
        self.saved = lane.position
        self.frontier = Frontier(homes)
        self.fleet = Fleet(rules)
        self.fleet.restore({key[len(_FLEET) :].decode(): value for key, value in _under(_FLEET, entries).items()})
        self._entries = entries
        self._advanced_at = self._saved_at = time.monotonic()

    def run(self, outbox: Outbox, *, hurry: bool) -> list[Drift]:
        for record in self.lane.drain():
            self.fleet.add(Tally.decode(record.value or b""), float(record.key or 0))
        progress = self.frontier.reached(self.lane.position)
        now = time.monotonic()
        drifts: list[Drift] = []
        if self.fleet.behind or now - self._advanced_at >= _ADVANCE_SECONDS:
            self._advanced_at = now
            drifts = self.fleet.advance(progress)
        for drift in drifts:
            outbox.publish("drift", drift.agent, msgspec.json.encode(drift))
        if drifts or hurry or now - self._saved_at >= _SAVE_SECONDS:
            self._entries.update({_FLEET + key.encode(): value for key, value in self.fleet.changes().items()})
            self.saved, self._saved_at = self.lane.position, now
        return drifts
