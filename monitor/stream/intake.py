"""Turns a shard's slices into a batch for its engine, and sends other shards' sessions on to them."""

from collections import Counter, defaultdict
from collections.abc import Container, Iterable

from monitor.core.decode import Decoder
from monitor.core.engine import Engine
from monitor.core.records import Record
from monitor.core.results import Problem, Received, Results, Source, Stream
from monitor.core.rules import Rules
from monitor.kafka.partitioning import partition_of
from monitor.stream import routing
from monitor.stream.lane import Lane, Slice
from monitor.stream.outbox import Outbox


class Intake:
    def __init__(self, rules: Rules, shard: int, homes: int) -> None:
        self.orderly = True  # nothing in the last batch suggested that a session's stream is out of order
        self.routed: Counter[Stream] = Counter()
        self._decoder = Decoder(rules)
        self._shard = shard
        self._homes = homes
        self._keying: dict[Lane, routing.Keying] = defaultdict(routing.Keying)

    def batch(
        self,
        slices: Iterable[tuple[Lane, list[Slice]]],
        partitions: dict[str, int],
        known: Container[object],
        results: Results,
        outbox: Outbox,
        time: float,
    ) -> dict[str, list[Record]]:
        """`known` holds sessions that are at home here, and `time` is about when the slices arrived."""
        streams: dict[Stream, list[Record]] = {"predictions": [], "actions": []}
        self.orderly = True
        for lane, pieces in slices:
            for piece in pieces:
                if lane.role == "predictions" or lane.role == "actions":
                    topic, partition = lane.place
                    records = self._decoder.decode(lane.role, piece.records, results, partition)
                    self.orderly &= self._keying[lane].orderly(records, partition, partitions[topic])
                    streams[lane.role] += records
                else:
                    for bundle in map(routing.unpack, piece.records):
                        # The shard that first read these has counted them.
                        again = Results(rejections=results.rejections)
                        streams[bundle.stream] += self._decoder.decode(
                            bundle.stream, bundle.records, again, bundle.partition
                        )
                        self.orderly &= bundle.orderly
        batch = Engine.by_session(streams["predictions"], streams["actions"])

        away: dict[tuple[int, bool, int], list[Source]] = defaultdict(list)
        for session_id in [session_id for session_id in batch if session_id not in known]:
            if (home := partition_of(self._homes, session_id)) != self._shard:
                for record in batch.pop(session_id):
                    away[home, record.acts, record.partition].append(record.source)
        for (home, acts, partition), sources in away.items():
            self._send(home, "actions" if acts else "predictions", partition, sources, results, outbox, time)
        return batch

    def _send(
        self,
        home: int,
        stream: Stream,
        partition: int,
        sources: list[Source],
        results: Results,
        outbox: Outbox,
        time: float,
    ) -> None:
        self.routed[stream] += len(sources)
        for data in routing.pack(stream, partition, self.orderly, sources):
            if len(data) <= outbox.room("routed"):
                outbox.add("routed", home, b"%.3f" % time, data)
            else:
                for source in routing.unpack(Received(data)).records:
                    detail = "the record is too large for the routed topic; raise that topic's max.message.bytes"
                    results.rejections.append(Problem(stream, partition, source, "record_too_large", detail))
