"""Turns a shard's slices into a batch for its engine, and sends other shards' sessions on to them."""

from collections import defaultdict
from collections.abc import Container, Iterator, Mapping
from itertools import filterfalse
from typing import NamedTuple

import msgspec

from monitor.core.decode import Decoder
from monitor.core.records.types import Record, Source
from monitor.core.results import Problem, Received, Results, Stream, stream_of
from monitor.core.rules import Rules
from monitor.engine.engine import Engine
from monitor.kafka.partitioning import partition_of
from monitor.stream import routing
from monitor.stream.read.partition import PartitionReader, Slice
from monitor.stream.uncommitted import Uncommitted

# About this many records are decoded at a time. They then stay in the processor's cache until they are done with.
CHUNK_RECORDS = 512
_TOO_LARGE = "the record is too large for the routed topic; raise that topic's max.message.bytes"


class _Origin(NamedTuple):
    stream: Stream
    partition: int
    routed: bool  # the shard that first read its records has counted them


class Arrivals(NamedTuple):
    """The records of one step, by where they came from."""

    records: dict[_Origin, list[Source]]
    orderly: bool  # nothing in them suggests that a session's stream is out of order


class Intake:
    def __init__(self, rules: Rules, shard: int, shard_count: int) -> None:
        self._decoder = Decoder(rules, notices=True)
        self._shard = shard
        self._shard_count = shard_count
        self._keying: dict[PartitionReader, routing.Keying] = defaultdict(routing.Keying)

    def collect(
        self, slices: list[tuple[PartitionReader, list[Slice]]], partitions: Mapping[str, int], work: Uncommitted
    ) -> Arrivals:
        records: dict[_Origin, list[Source]] = defaultdict(list)
        orderly = True
        for reader, pieces in slices:
            topic, partition = reader.place
            for piece in pieces:
                if reader.role == "predictions" or reader.role == "actions":
                    records[_Origin(reader.role, partition, False)] += piece.records
                    sample = self._keying[reader].sample(piece.records)
                    sessions, _ = self._decoder.places(reader.role, [each.value or b"" for each in sample])
                    keys = [each.key for each in sample]
                    orderly &= self._keying[reader].orderly(sessions, keys, partition, partitions[topic])
                    continue
                for record in piece.records:
                    if (bundle := routing.unpack(record.value)) is None:
                        work.strays["routed"] += 1
                    else:
                        records[_Origin(bundle.stream, bundle.partition, True)] += bundle.records
                        orderly &= bundle.orderly
        return Arrivals(records, orderly)

    def batch(
        self, arrivals: Arrivals, known: Container[object], key: bytes, work: Uncommitted
    ) -> Iterator[tuple[str, list[Record]]]:
        """The sessions that are at home here, as those in `known` are. The rest go into bundles with this `key`."""
        away: dict[tuple[int, bool, int], list[Source]] = defaultdict(list)
        room = work.records.room("routed") - routing.FRAMING
        for chunk in _chunks(arrivals):
            streams: dict[Stream, list[Record]] = {"predictions": [], "actions": []}
            for (stream, partition, routed), sources in chunk.items():
                if routed:
                    again = Results()
                    streams[stream] += self._decoder.decode(stream, sources, again, partition)
                    work.results.rejections += [problem for problem in again.rejections if not problem.paired]
                else:
                    streams[stream] += self._decoder.decode(stream, sources, work.results, partition)
            sessions = Engine.by_session(streams["predictions"], streams["actions"])
            for session_id in list(filterfalse(known.__contains__, sessions)):
                if (home := partition_of(self._shard_count, session_id)) != self._shard:
                    for record in sessions.pop(session_id):
                        source = record.source
                        if len(source.value) + len(source.key or b"") > room:
                            source = self._stand_in(record, work.results)
                        if source is not None:
                            away[home, record.is_action, record.partition].append(source)
            yield from sessions.items()
        for (home, is_action, partition), sources in away.items():
            stream = "actions" if is_action else "predictions"
            work.routed[stream] += len(sources)
            for data in routing.pack(stream, partition, arrivals.orderly, sources, room):
                work.records.add("routed", home, key, data)

    def _stand_in(self, record: Record, results: Results) -> Source | None:
        """Reject a record that cannot be routed. If it is an action, its session must hear that it went unjudged."""
        source, stream = record.source, stream_of(record)
        results.rejections.append(Problem(stream, record.partition, source, "record_too_large", _TOO_LARGE))
        if not record.is_action:
            return None
        notice = {"session_id": record.session_id, "ts": record.ts, "agent": record.agent, "unjudged": "rejected"}
        (value,) = self._decoder.exempt_from_map(stream, [msgspec.json.encode(notice)])
        return Received(value, source.offset, None, source.timestamp)


def _chunks(arrivals: Arrivals) -> Iterator[dict[_Origin, list[Source]]]:
    """The records, split by key where that keeps each session's together and in order."""
    records = arrivals.records
    count = sum(map(len, records.values())) // (CHUNK_RECORDS * max(len(records) // 4, 1))
    if count < 2 or not arrivals.orderly:
        yield records
        return
    split: dict[_Origin, list[list[Source]]] = {}
    # `arrivals` keeps the records to the end, so that they are freed in the order in which they were read.
    for origin, sources in records.items():
        chunks = split[origin] = [[] for _ in range(count)]
        for source in sources:
            chunks[hash(source.key) % count].append(source)
    for _ in range(count):
        yield {origin: chunks.pop() for origin, chunks in split.items()}
