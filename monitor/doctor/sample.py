"""The newest records of the input topics, decoded as a worker decodes them."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import cast

from monitor.config.cluster import Cluster
from monitor.core.records.decode import Decoder
from monitor.core.records.types import Record
from monitor.core.results import Received, Results, Stream
from monitor.kafka.reader import Reader
from monitor.kafka.topics import INPUTS

# Records can be a mebibyte each. Past this, a topic's sample is as large as it gets.
_MAX_BYTES = 128 << 20


@dataclass
class Sample:
    records: dict[Stream, list[Record]] = field(default_factory=lambda: {"predictions": [], "actions": []})
    results: Results = field(default_factory=Results)  # how many were read, and which were rejected
    partitions: dict[Stream, int] = field(default_factory=dict)


def take_sample(cluster: Cluster, decoder: Decoder, size: int) -> Sample:
    """About `size` records of each topic. Starting near the end keeps a backlog out of the broker's reply."""
    sample = Sample()
    for role in INPUTS:
        stream = cast(Stream, role)
        with Reader(cluster, [role], "end") as reader:
            ends = reader.positions()
            sample.partitions[stream] = len(ends)
            for (_, partition), end in ends.items():
                reader.seek(role, partition, max(0, end - max(1, size // len(ends))))
            received: dict[int, list[Received]] = defaultdict(list)
            room = _MAX_BYTES
            for batch in reader.backlog():
                for record in batch:
                    if record.offset < ends.get((role, record.partition), 0):
                        source = Received(record.value, record.offset, record.key, round(record.time * 1000))
                        received[record.partition].append(source)
                        room -= len(record.value or b"")
                if room < 0:
                    break
        for partition, sources in sorted(received.items()):
            sample.records[stream] += decoder.decode(stream, sources, sample.results, partition)
    return sample
