"""The Faust app: the worker's life cycle, its place in the consumer group, and its web server.

Faust's streams and tables are left out. They acknowledge records one by one, which is slow, and not atomically with
state, which is not exact. The group shares out the partitions of the state topic, each of which stands for a shard.
Every private name of Faust that the monitor uses is in this module.
"""

import asyncio
from collections.abc import Collection, Iterable
from functools import partial
from typing import Any

import faust
from faust.app.base import BootStrategy
from faust.transport.drivers import aiokafka as driver
from faust.types import TP
from mode import ServiceT
from xxhash import xxh3_64_intdigest

from monitor.broker.protocol.group import NEVER, new_member, request_rejoin, stay_in_group
from monitor.config.settings import HttpSettings
from monitor.stream.membership.assignment import ShardAssignment
from monitor.stream.state.layout import Layout


def share(shard_count: int, members: Collection[str]) -> dict[str, list[int]]:
    """Even shares, of which little moves when a worker joins or leaves: rendezvous hashing with quotas.

    It remembers nothing, so a returning worker gets its share.
    """
    shares: dict[str, list[int]] = {member: [] for member in members}
    least, spare = divmod(shard_count, len(members))
    bids = sorted(
        (xxh3_64_intdigest(member.encode(), shard), shard, member) for shard in range(shard_count) for member in members
    )
    free = set(range(shard_count))
    for _, shard, member in bids:
        held = len(shares[member])
        if shard in free and (held < least or (held == least and spare)):
            spare -= held == least
            shares[member].append(shard)
            free.remove(shard)
    return shares


class _Thread(driver.AIOKafkaConsumerThread):
    """It only keeps the worker in the group. Heartbeats from a thread of their own go on through a long step."""

    app: "App"

    async def on_start(self) -> None:
        self._membership = asyncio.create_task(self._stay_in_group())

    async def on_thread_stop(self) -> None:
        self._membership.cancel()
        await super().on_thread_stop()

    async def _stay_in_group(self) -> None:
        while True:
            self._consumer = self._create_worker_consumer(self.transport)
            failure = await stay_in_group(self._consumer)
            self.parent_loop.call_soon_threadsafe(self.app.assignment.joining_failed, failure)
            await asyncio.sleep(1)

    def _create_worker_consumer(self, transport: Any) -> Any:
        layout, name = self.app.layout, self.app.assignment.worker
        return new_member(layout.cluster, name, partial(share, layout.shard_count), self._rebalance_listener)

    async def on_partitions_assigned(self, assigned: set[TP], generation_id: int = 0) -> None:
        consumer = self._ensure_consumer()
        consumer.pause(*consumer.assignment())
        await super().on_partitions_assigned(assigned, generation_id)

    def rejoin(self) -> None:
        if self._consumer is not None:
            self.thread_loop.call_soon_threadsafe(request_rejoin, self._consumer)


class _Consumer(driver.Consumer):
    def _new_consumer_thread(self) -> _Thread:
        return _Thread(self, loop=self.loop, beacon=self.beacon)


class _Transport(driver.Transport):
    Consumer = _Consumer


class _Boot(BootStrategy):
    def server(self) -> Iterable[ServiceT]:
        return [*self.web_server(), self.app.consumer]


class App(faust.App):
    BootStrategy = _Boot

    def __init__(self, layout: Layout, http: HttpSettings, assignment: ShardAssignment) -> None:
        super().__init__(
            layout.cluster.group,
            web_bind=http.http_host,
            web_port=http.http_port,
            broker_commit_interval=NEVER,
            stream_wait_empty=False,
            topic_disable_leader=True,
        )
        self.layout = layout
        self.assignment = assignment
        assignment.rejoin = self.rejoin
        self.finalize()
        self.transport = _Transport(self.conf.broker_consumer, self)
        self.web.blueprints._enabled.clear()

    def rejoin(self) -> None:
        """Ask the group for this worker's assignment again."""
        self.consumer._thread.rejoin()  # type: ignore[attr-defined]

    async def _on_partitions_assigned(self, assigned: set[TP], generation_id: int = 0) -> None:
        self.on_rebalance_end()
        self.assignment.assign(frozenset(each.partition for each in assigned))

    async def _on_partitions_revoked(self, revoked: set[TP]) -> None:
        pass

    async def _wait_for_table_recovery_completed(self) -> bool:
        return False

    async def _stop_consumer(self) -> None:
        pass

    def _create_directories(self) -> None:
        pass
