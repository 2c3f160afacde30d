"""Reads Kafka with aiokafka's client and record parser, but without its consumer.

The consumer builds an object for each record, which costs half of what the monitor may spend on one. It also hides
what the clock needs: which end offset a partition had, and when. All use of aiokafka's protocol layer is here.
"""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping
from contextlib import asynccontextmanager
from typing import Any, NamedTuple, Self

from aiokafka import AIOKafkaClient, TopicPartition, errors
from aiokafka.client import CoordinationType
from aiokafka.protocol.admin import DescribeGroupsRequest
from aiokafka.protocol.fetch import FetchRequest
from aiokafka.protocol.group import LeaveGroupRequest
from aiokafka.protocol.metadata import MetadataRequest
from aiokafka.protocol.offset import OffsetRequest
from aiokafka.record.control_record import ABORT_MARKER, ControlRecord
from aiokafka.record.memory_records import MemoryRecords

from monitor.config.cluster import Cluster
from monitor.core.results import Source
from monitor.errors import DivmonError
from monitor.kafka.auth.options import client_options
from monitor.kafka.embedded.aborts import Aborted, Aborts
from monitor.stream.salvage import without_headers

EARLIEST, LATEST = -2, -1
REQUEST_SECONDS = 10
_READ_UNCOMMITTED, _READ_COMMITTED = 0, 1
_PARTITION_BYTES = 1 << 20
_RESPONSE_BYTES = 64 << 20

Place = tuple[str, int]  # a topic and a partition


class Unavailable(Exception):
    """The broker cannot do this now. It is safe to ask again."""


class Fetched(NamedTuple):
    end: int  # the partition's end offset
    stable: int  # where the first transaction that is still open starts, or `end`
    batches: Iterator[tuple[list[Source], int]]  # committed records, and the offset that follows them


class Fetcher:
    def __init__(self, cluster: Cluster) -> None:
        self._client = AIOKafkaClient(
            **client_options(cluster, asynchronous=True), client_id="divmon", request_timeout_ms=REQUEST_SECONDS * 1000
        )
        self._leaders: dict[Place, int] = {}
        self._aborts: dict[Place, Aborts] = defaultdict(Aborts)

    @classmethod
    @asynccontextmanager
    async def connected(cls, cluster: Cluster) -> AsyncIterator[Self]:
        wire = cls(cluster)
        try:
            try:
                await wire._client.bootstrap()
            except errors.KafkaError as error:
                raise Unavailable(str(error)) from error
            yield wire
        finally:
            await wire._client.close()

    async def partition_counts(self, topics: Iterable[str]) -> dict[str, int]:
        request = MetadataRequest(list(topics), allow_auto_topic_creation=False)
        response = await self._send(self._client.get_random_node(), request)
        counts = {}
        for code, topic, _, partitions in response.topics:
            self._check(code, topic)
            counts[topic] = len(partitions)
        return counts

    async def offsets(self, places: Iterable[Place], which: int) -> dict[Place, int]:
        found = {}
        for response in await self._ask_leaders(
            dict.fromkeys(places, (which,)), lambda topics: OffsetRequest(-1, _READ_UNCOMMITTED, topics)
        ):
            for topic, partitions in response.topics:
                for partition, code, _, offset, *_ in partitions:
                    self._check(code, topic)
                    found[topic, partition] = offset
        return found

    async def fetch(self, offsets: Mapping[Place, int]) -> dict[Place, Fetched | None]:
        """What each partition has from its offset on, without waiting for more. None if the offset is out of range."""
        found: dict[Place, Fetched | None] = {}
        for response in await self._ask_leaders(
            {place: (offset, _PARTITION_BYTES) for place, offset in offsets.items()},
            lambda topics: FetchRequest(0, 0, _RESPONSE_BYTES, _READ_COMMITTED, topics),
        ):
            for topic, partitions in response.topics:
                for partition, code, end, stable, *rest in partitions:
                    place = topic, partition
                    if code == errors.OffsetOutOfRangeError.errno:
                        found[place] = None
                        continue
                    self._check(code, topic)
                    data, aborted = rest[-1], rest[-3 if response.API_VERSION >= 11 else -2] or []
                    if data and aborted:
                        aborted = self._aborts[place].current(aborted, data, offsets[place])
                    found[place] = Fetched(end, stable, _committed(data, aborted, offsets[place]))
        if len(found) < len(offsets):
            raise Unavailable("the broker left partitions out of its answer")
        return found

    async def evict(self, group: str, is_dead: Callable[[str], bool]) -> None:
        """Remove from a group the members that `is_dead` picks by client id, and those that share one.

        A client that was frozen joins again as a new member. Which of the two is live cannot be told, but that one
        will join once more.
        """
        try:
            coordinator = await self._client.coordinator_lookup(CoordinationType.GROUP, group)
        except errors.KafkaError as error:
            raise Unavailable(type(error).__name__) from error
        for described in (await self._send(coordinator, DescribeGroupsRequest([group]))).groups:
            clients = [client_id for _, client_id, *_ in described[5]]
            for member_id, client_id, *_ in described[5]:
                if is_dead(client_id) or clients.count(client_id) > 1:
                    await self._send(coordinator, LeaveGroupRequest(group, member_id))

    async def _ask_leaders(self, wanted: Mapping[Place, tuple[int, ...]], request: Callable[[Any], Any]) -> list[Any]:
        by_leader: dict[int, dict[str, list[tuple[int, ...]]]] = defaultdict(lambda: defaultdict(list))
        for (topic, partition), details in wanted.items():
            by_leader[await self._leader((topic, partition))][topic].append((partition, *details))
        asks = [self._send(leader, request(list(topics.items()))) for leader, topics in by_leader.items()]
        return [await asks[0]] if len(asks) == 1 else await asyncio.gather(*asks)

    async def _leader(self, place: Place) -> int:
        if place not in self._leaders:
            await self._client.add_topic(place[0])
            leader = self._client.cluster.leader_for_partition(TopicPartition(*place))
            if leader is None or leader < 0:
                raise self._stale(f"partition {place[1]} of {place[0]} has no leader")
            self._leaders[place] = leader
        return self._leaders[place]

    async def _send(self, node: int, request: Any) -> Any:
        try:
            return await self._client.send(node, request)
        except (errors.KafkaError, OSError) as error:
            raise self._stale(type(error).__name__) from error

    def _check(self, code: int, topic: str) -> None:
        if code == errors.TopicAuthorizationFailedError.errno:
            raise DivmonError(f"this client may not read {topic}; see the ACLs in docs/operations/security.md")
        if code:
            raise self._stale(f"{errors.for_code(code).__name__} on {topic}")

    def _stale(self, cause: str) -> Unavailable:
        self._leaders.clear()
        self._client.force_metadata_update()
        return Unavailable(cause)


def _committed(data: bytes | None, aborted: list[Aborted], offset: int) -> Iterator[tuple[list[Source], int]]:
    if not data:
        return
    ahead = sorted(aborted, key=lambda transaction: transaction[1], reverse=True)
    aborting: set[int] = set()
    batches = MemoryRecords(data)
    while batches.has_next():
        batch = batches.next_batch()
        if not batch.validate_crc():
            raise Unavailable(f"the batch at offset {batch.base_offset} is corrupt")
        while ahead and ahead[-1][1] < batch.next_offset:
            aborting.add(ahead.pop()[0])
        records = []
        if batch.is_control_batch:
            if aborting and any(ControlRecord.parse(marker.key) == ABORT_MARKER for marker in batch):
                aborting.discard(batch.producer_id)
        elif not (aborting and batch.is_transactional and batch.producer_id in aborting):
            try:
                records = list(batch)
            except UnicodeDecodeError:
                records = list(without_headers(data, batch.base_offset))
            if batch.base_offset < offset:
                records = [record for record in records if record.offset >= offset]
        if batch.next_offset > offset:
            yield records, batch.next_offset
