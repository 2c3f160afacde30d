"""The newest records of the input topics, decoded as a worker decodes them."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from monitor.config.cluster import Cluster, Role
from monitor.core.decode import Decoder
from monitor.core.records.types import Record
from monitor.core.results import Received, Results, Stream
from monitor.kafka.reader import KafkaRecord, Reader

# Records can be a mebibyte each. Past this, a topic's sample is as large as it gets.
_MAX_BYTES = 128 << 20


@dataclass
class Sample:
    records: dict[Stream, list[Record]] = field(default_factory=lambda: {"predictions": [], "actions": []})
    results: Results = field(default_factory=Results)  # how many were read, and which were rejected
    partitions: Mapping[Role, int] = field(default_factory=dict)

    def covered_since(self) -> float:
        """The Kafka time from which both topics' records are in the sample."""
        firsts = (min(record.source.timestamp for record in records) for records in self.records.values() if records)
        return float(max(firsts, default=0) / 1000)


def take_sample(cluster: Cluster, decoder: Decoder, size: int, partitions: Mapping[Role, int]) -> Sample:
    sample = Sample(partitions=partitions)
    for stream in sample.records:
        received: dict[int, list[Received]] = defaultdict(list)
        for one in newest(cluster, stream, size):
            received[one.partition].append(Received(one.value, one.offset, one.key, round(one.time * 1000)))
        for partition, sources in sorted(received.items()):
            sample.records[stream] += decoder.decode(stream, sources, sample.results, partition)
    return sample


def newest(cluster: Cluster, role: Role, size: int) -> Iterator[KafkaRecord]:
    """About `size` records of a topic. Starting near the end keeps a backlog out of replies."""
    with Reader(cluster, [role], "end") as reader:
        ends, room = reader.positions(), _MAX_BYTES
        for (_, partition), end in ends.items():
            reader.seek(role, partition, max(0, end - max(1, size // len(ends))))
        for batch in reader.backlog(ends=ends):
            yield from batch
            if (room := room - sum(len(record.value or b"") for record in batch)) < 0:
                return
