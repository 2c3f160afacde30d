"""The two ends of the tallies topic: a worker's outcomes going out by agent, and a shard's agents' coming in."""

from functools import partial
from math import inf

import msgspec

from monitor.core.rules import Rules
from monitor.engine.entries import Entries
from monitor.errors import DivmonError
from monitor.kafka.partitioning import partition_of
from monitor.stats.drift.fleet import Fleet
from monitor.stats.tally import PIECE_BYTES, Tally
from monitor.stream.clock import monotonic
from monitor.stream.progress.watermark import WatermarkTracker
from monitor.stream.read.partition import PartitionReader
from monitor.stream.routing import key_times, time_key
from monitor.stream.uncommitted import TransactionRecords, Uncommitted

_UNSENT = b"unsent/"
_FLEET = b"fleet/"
_SEND_SECONDS = 1.0
_SEND_ROWS = 20_000
_SAVE_SECONDS = 10.0


class TallySender:
    """A send to every partition in every commit would cost more than the tallies do, so they wait in the state."""

    def __init__(self, shard_count: int) -> None:
        self.unsent: list[tuple[Entries, bytes, Tally]] = []  # with where each is stored
        self._partition_of = partial(partition_of, shard_count)
        self._arrived = 0.0
        self._sent_at = -inf

    def resume(self, entries: Entries, arrived: float) -> None:
        """Take on what waits in a shard that was just restored. The next commit sends it."""
        self.unsent += [(entries, key, Tally.decode(value)) for key, value in sorted(entries.under(_UNSENT).items())]
        self._arrived, self._sent_at = max(self._arrived, arrived), -inf

    def pass_on(
        self, tally: Tally | None, arrived: float, entries: Entries, records: TransactionRecords, *, hurry: bool
    ) -> None:
        """Send it, or keep it in `entries`. A record's key is the arrival time that the fleet stage must wait for."""
        tallies = [*(each for _, _, each in self.unsent), *([] if tally is None else [tally])]
        if not tallies:
            return
        self._arrived = max(self._arrived, arrived)
        if hurry or monotonic() - self._sent_at >= _SEND_SECONDS or sum(map(len, tallies)) >= _SEND_ROWS:
            room = min(records.room("tallies"), PIECE_BYTES)
            for partition, piece in Tally.concat(tallies).split(self._partition_of, room):
                records.add("tallies", partition, time_key(self._arrived), piece.encode())
            for kept_in, key, _ in self.unsent:
                kept_in.delete(key)
            self.unsent, self._arrived, self._sent_at = [], 0.0, monotonic()
        elif tally is not None:
            key = _UNSENT + b"%06d" % len(self.unsent)
            self.unsent.append((entries, key, tally))
            entries.write(key, tally.encode())


class FleetStage:
    """Its state is saved seldom, and with the offset that it stands for, so a restore only reads a little again."""

    def __init__(self, rules: Rules, shard_count: int, reader: PartitionReader, entries: Entries) -> None:
        self.reader = reader
        self.saved = reader.position
        self.watermark = WatermarkTracker(shard_count)
        self.fleet = Fleet(rules)
        self.fleet.restore({key[len(_FLEET) :].decode(): value for key, value in entries.under(_FLEET).items()})
        self._entries = entries
        self._saved_at = monotonic()

    def run(self, work: Uncommitted, now: float) -> None:
        for record in self.reader.drain():
            try:
                (arrived,) = key_times(record)
                tally = Tally.decode(record.value or b"")
            except (ValueError, DivmonError):
                work.strays["tallies"] += 1
                self._saved_at = -inf  # so that it is counted once
            else:
                self.fleet.add(tally, arrived)
        drifts = self.fleet.advance(self.watermark.reached(self.reader.position))
        for drift in drifts:
            work.records.publish("drift", drift.agent, msgspec.json.encode(drift))
        work.drifts += drifts
        if drifts or self.reader.expired or now - self._saved_at >= _SAVE_SECONDS:
            self.save(now)

    def save(self, now: float) -> None:
        self._entries.update({_FLEET + key.encode(): value for key, value in self.fleet.changes().items()})
        self.saved, self._saved_at = self.reader.position, now
