"""Whether the offsets in a shard's state still point into the topics that they were taken from."""

import zlib
from collections.abc import Iterable
from typing import Literal, NamedTuple

from monitor.broker.protocol.connection import Place
from monitor.broker.protocol.fetcher import EARLIEST, LATEST, Fetcher
from monitor.config.cluster import Cluster, Role
from monitor.core.records.types import Source
from monitor.kafka.topics import INPUTS
from monitor.stream.state.changelog import Head

_OWN_PARTITION: tuple[Role, ...] = ("routed", "tallies", "spans")


class InputGap(NamedTuple):
    role: Role
    cause: Literal["recreated", "truncated"]


def checksum(record: Source) -> int:
    return zlib.crc32(record.value or b"", (record.timestamp or 0) & 0xFFFFFFFF)


async def verify_offsets(fetcher: Fetcher, cluster: Cluster, shard: int, head: Head) -> list[InputGap]:
    """Give `head` an offset for every partition that its shard reads, and say where records may have been lost.

    A topic that was made again is read from its start. Where one has only lost its newest records, reading goes on
    from its end, since all before that has been read.
    """
    roles: tuple[Role, ...] = (*INPUTS, *_OWN_PARTITION, "reviews")
    topics = await fetcher.topics(map(cluster.topic, roles))
    gaps = []
    for role in roles:
        topic = cluster.topic(role)
        if topic not in topics:
            continue  # the worker's next step says so
        count, topic_id = topics[topic]
        own: Iterable[int] = range(shard, count, head.shard_count) if role in INPUTS else [shard * (role != "reviews")]
        places = [(topic, partition) for partition in own]
        ends = await fetcher.offsets(places, LATEST)
        stored = head.offsets.get(topic, {})
        past_end = {n: ends.get((topic, n), 0) for n, offset in stored.items() if offset > ends.get((topic, n), 0)}
        if topic_id is not None and topic in head.topic_ids:
            recreated = topic_id != head.topic_ids[topic]
        else:
            recreated = bool(past_end) or await _holds_other_records(fetcher, places, head.last_read.get(topic, {}))
        if recreated:
            stored = {}
            head.last_read.pop(topic, None)
        elif past_end:
            stored |= past_end
        if (recreated or past_end) and role != "reviews":
            gaps.append(InputGap(role, "recreated" if recreated else "truncated"))
        starts = await fetcher.offsets(places, EARLIEST)
        head.offsets[topic] = {place[1]: stored.get(place[1], starts[place]) for place in places}
        if topic_id is not None:
            head.topic_ids[topic] = topic_id
    return gaps


async def _holds_other_records(fetcher: Fetcher, places: list[Place], last_read: dict[int, tuple[int, int]]) -> bool:
    for place in places:
        if place[1] in last_read:
            offset, expected = last_read[place[1]]
            while place not in (found := await fetcher.fetch({place: offset})):
                pass  # the connection waits for the quota
            if (fetched := found[place]) is not None:
                records, _ = next(fetched.batches, ([], 0))
                if records and records[0].offset == offset and checksum(records[0]) != expected:
                    return True
    return False
