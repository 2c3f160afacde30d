"""Turns a shard's slices into a batch for its engine, and sends other shards' sessions on to them."""

from collections import Counter, defaultdict
from collections.abc import Container, Iterator, Sequence
from typing import NamedTuple

from monitor.core.engine import Engine
from monitor.core.records.decode import Decoder
from monitor.core.records.types import Record
from monitor.core.results import Problem, Received, Results, Source, Stream
from monitor.core.rules import Rules
from monitor.kafka.partitioning import partition_of
from monitor.stream import routing
from monitor.stream.outbox import Outbox
from monitor.stream.read.partition import PartitionReader, Slice

# About this many records are decoded at a time. They then stay in the processor's cache until they are done with.
CHUNK_RECORDS = 512
_SAMPLES = 16


class _Origin(NamedTuple):
    stream: Stream
    partition: int
    routed: bool  # the shard that first read its records has counted them


class Intake:
    def __init__(self, rules: Rules, shard: int, homes: int) -> None:
        self.routed: Counter[Stream] = Counter()
        self._decoder = Decoder(rules)
        self._shard = shard
        self._homes = homes
        self._keying: dict[PartitionReader, routing.Keying] = defaultdict(routing.Keying)
        self._orderly = True
        self._waiting: dict[_Origin, list[Source]] = defaultdict(list)

    def accept(self, slices: list[tuple[PartitionReader, list[Slice]]], partitions: dict[str, int]) -> bool:
        """Empty `slices`, and say whether nothing in them suggests that a session's stream is out of order."""
        self._orderly = True
        while slices:
            lane, pieces = slices.pop(0)
            topic, partition = lane.place
            for piece in pieces:
                if lane.role == "predictions" or lane.role == "actions":
                    self._waiting[_Origin(lane.role, partition, False)] += piece.records
                    sample = [each for each in piece.records[:: len(piece.records) // _SAMPLES + 1] if each.value]
                    sessions, _ = self._decoder.places(lane.role, [each.value or b"" for each in sample])
                    keys = [each.key for each in sample]
                    self._orderly &= self._keying[lane].orderly(sessions, keys, partition, partitions[topic])
                else:
                    for bundle in map(routing.unpack, piece.records):
                        self._waiting[_Origin(bundle.stream, bundle.partition, True)] += bundle.records
                        self._orderly &= bundle.orderly
        return self._orderly

    def batch(
        self, known: Container[object], results: Results, outbox: Outbox, key: bytes
    ) -> Iterator[tuple[str, list[Record]]]:
        """What was accepted. `known` holds sessions that are at home here, and `key` is for any bundles."""
        away: dict[tuple[int, bool, int], list[Source]] = defaultdict(list)
        again = Results(rejections=results.rejections)
        for chunk in self._chunks():
            streams: dict[Stream, list[Record]] = {"predictions": [], "actions": []}
            for (stream, partition, routed), sources in chunk.items():
                streams[stream] += self._decoder.decode(stream, sources, again if routed else results, partition)
            for session in Engine.by_session(streams["predictions"], streams["actions"]).items():
                if session[0] in known or (home := partition_of(self._homes, session[0])) == self._shard:
                    yield session
                else:
                    for record in session[1]:
                        away[home, record.is_action, record.partition].append(record.source)
        for (home, acts, partition), sources in away.items():
            stream = "actions" if acts else "predictions"
            self.routed[stream] += len(sources)
            for data in routing.pack(stream, partition, self._orderly, sources):
                if len(data) <= outbox.room("routed"):
                    outbox.add("routed", home, key, data)
                else:
                    results.rejections += _too_large(stream, partition, routing.unpack(Received(data)).records)

    def _chunks(self) -> Iterator[dict[_Origin, list[Source]]]:
        """The waiting records, split by key where that keeps each session's together and in order."""
        waiting, self._waiting = self._waiting, defaultdict(list)
        count = sum(map(len, waiting.values())) // (CHUNK_RECORDS * max(len(waiting) // 4, 1))
        if count < 2 or not self._orderly:
            yield waiting
            return
        split: dict[_Origin, list[list[Source]]] = {}
        # `waiting` keeps the records to the end, so that they are freed in the order in which they were read.
        for origin, sources in waiting.items():
            chunks = split[origin] = [[] for _ in range(count)]
            for source in sources:
                chunks[hash(source.key) % count].append(source)
        for _ in range(count):
            yield {origin: chunks.pop() for origin, chunks in split.items()}


def _too_large(stream: Stream, partition: int, sources: Sequence[Source]) -> list[Problem]:
    detail = "the record is too large for the routed topic; raise that topic's max.message.bytes"
    return [Problem(stream, partition, source, "record_too_large", detail) for source in sources]
