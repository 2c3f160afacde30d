"""How a worker becomes the only one that can commit for a shard.

A worker commits for all its shards with one transactional id, and each shard's head names it as the `writer`. Starting
a producer fences every earlier one of its id, and a writer's id is never started again except to fence it.

Workers that want a shard compete with an id of the shard's own, `PREFIX-SHARD-GENERATION`. Nobody passes a generation
without starting its id, so of those who start it only the last can commit with it. That one fences the writer, reads
the state, and commits a head that names itself. Workers of state format 1 made all their commits with these ids, and
are fenced by the same steps.
"""

import asyncio
from collections.abc import Callable
from typing import NamedTuple

from monitor.broker.protocol.fetcher import LATEST, Fetcher
from monitor.broker.protocol.producer import Ends, Producer, TransactionalProducer
from monitor.config.cluster import Role
from monitor.errors import DivmonError
from monitor.stream.clock import monotonic
from monitor.stream.state import changelog
from monitor.stream.state.changelog import Changelog, Head, read_head
from monitor.stream.state.layout import Layout, first_head, named_topics, require_same_topics
from monitor.stream.state.offsets import InputGap, verify_offsets
from monitor.stream.uncommitted import TransactionRecords

# Fencing a worker stops all its shards, so one that is alive is given this long to release the shard itself.
RELEASE_SECONDS = 5.0
_LOOK_SECONDS = 0.1
_REPORTED: tuple[Role, ...] = ("routed", "tallies", "flags")


class TakenOver(NamedTuple):
    changelog: Changelog
    ends: Ends  # all that earlier owners committed to the topics that reports speak of is before these
    gaps: list[InputGap]


class Takeover:
    def __init__(
        self, layout: Layout, fetcher: Fetcher, producer: Producer, may_be_held: Callable[[int], bool]
    ) -> None:
        self._layout = layout
        self._cluster = layout.cluster
        self._fetcher = fetcher
        self._producer = producer
        self._may_be_held = may_be_held
        self._turn = asyncio.Lock()  # a shard that is being read needs three times the memory

    async def run(self, shard: int, writer: str) -> TakenOver:
        """`writer` is this worker's transactional id, which it has already started."""
        claim, head = await self._claim(shard, await self._await_release(shard, writer))
        if head.writer not in ("", writer):
            await self._producer.start(head.writer)
        async with self._turn:
            state = await changelog.restore(self._fetcher, (self._cluster.topic("state"), shard), head.shard_count)
        gaps = await verify_offsets(self._fetcher, self._cluster, shard, state.head)
        state.head.generation, state.head.writer = head.generation + 1, writer
        state.head.named_topics = named_topics(self._cluster)
        records = TransactionRecords(self._layout)
        for key, value in state.write(records.room("state")):
            records.add("state", shard, key, value)
        reported = {
            (self._cluster.topic(role), partition): (role, partition)
            for role in _REPORTED
            for partition in range(self._layout.partitions[role])
        }
        ends = {reported[place]: end for place, end in (await self._fetcher.offsets(reported, LATEST)).items()}
        state.end = (await claim.commit(records.by_partition, {}, records.room))["state", shard]
        return TakenOver(state, ends, gaps)

    async def _await_release(self, shard: int, writer: str) -> Head:
        deadline = monotonic() + RELEASE_SECONDS
        while (head := await self._head(shard)).writer not in ("", writer):
            if monotonic() > deadline or not self._may_be_held(shard):
                break
            await asyncio.sleep(_LOOK_SECONDS)
        return head

    async def _claim(self, shard: int, head: Head) -> tuple[TransactionalProducer, Head]:
        """The producer of the next generation, and a head that no other worker can have replaced but its writer."""
        while True:
            generation = head.generation
            await self._producer.start(f"{self._cluster.group}-{shard}-{generation}")
            claim = await self._producer.start(f"{self._cluster.group}-{shard}-{generation + 1}")
            head = await self._head(shard)
            if head.generation == generation:
                return claim, head

    async def _head(self, shard: int) -> Head:
        """A new one if the shard has none. It raises for a shard that this worker must leave alone."""
        topic = self._cluster.topic("state")
        head = await read_head(self._fetcher, (topic, shard))
        if head is None:
            # Of two deployments that start together with one prefix, the one that has shard 0 goes on.
            while (first := await first_head(self._fetcher, self._cluster)) is None and shard:
                await asyncio.sleep(_LOOK_SECONDS)
            head = Head(changelog.VERSION, self._layout.shard_count if first is None else first.shard_count)
        require_same_topics(self._cluster, head)
        if head.shard_count != self._layout.shard_count:
            raise DivmonError(f"{topic} gained partitions during the first start; start this worker again")
        return head
