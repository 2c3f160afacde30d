"""The Faust app: the worker's life cycle, its place in the consumer group, and its web server.

Faust's streams and tables are left out. They acknowledge records one by one, which is slow, and not atomically with
state, which is not exact. The group shares out the partitions of the state topic, each of which stands for a shard.
Every private name of Faust that the monitor uses is in this module.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import faust
from aiokafka import AIOKafkaConsumer
from aiokafka.coordinator.protocol import ConsumerProtocolMemberAssignment, ConsumerProtocolMemberMetadata
from faust.app.base import BootStrategy
from faust.transport.drivers import aiokafka as driver
from faust.types import TP
from mode import ServiceT

from monitor.settings import Http
from monitor.stream.assignor import share
from monitor.stream.layout import Layout
from monitor.stream.wire import REQUEST_SECONDS

# How long a dead worker keeps its shards. Brokers refuse less than six seconds by default.
SESSION_SECONDS = 7
_NEVER = 10 * 365 * 86_400


class _Assignor:
    name = "divmon"

    def __init__(self, layout: Layout) -> None:
        self._topic = layout.cluster.topic("state")
        self._homes = layout.homes

    def metadata(self, topics: Iterable[str]) -> Any:
        return ConsumerProtocolMemberMetadata(0, list(topics), b"")

    def assign(self, _: object, members: Mapping[str, object]) -> dict[str, Any]:
        return {
            member: ConsumerProtocolMemberAssignment(0, [(self._topic, sorted(shards))] if shards else [], b"")
            for member, shards in share(self._homes, members).items()
        }

    def on_assignment(self, _: object) -> None:
        pass


class _Thread(driver.AIOKafkaConsumerThread):
    def _create_worker_consumer(self, transport: Any) -> Any:
        layout: Layout = self.app.layout  # type: ignore[attr-defined]
        consumer = AIOKafkaConsumer(
            **layout.cluster.aio_options(),
            client_id="divmon",
            group_id=layout.cluster.group,
            partition_assignment_strategy=[_Assignor(layout)],
            enable_auto_commit=False,
            session_timeout_ms=SESSION_SECONDS * 1000,
            heartbeat_interval_ms=1000,
            rebalance_timeout_ms=SESSION_SECONDS * 1000,
            request_timeout_ms=REQUEST_SECONDS * 1000,
            max_poll_interval_ms=_NEVER * 1000,
        )
        consumer.subscribe([layout.cluster.topic("state")], listener=self._rebalance_listener)
        return consumer

    async def on_partitions_assigned(self, assigned: set[TP], generation_id: int = 0) -> None:
        consumer = self._ensure_consumer()
        consumer.pause(*consumer.assignment())
        await super().on_partitions_assigned(assigned, generation_id)

    async def rejoin(self) -> None:
        await self.call_thread(self._ensure_consumer()._coordinator.request_rejoin)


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

    def __init__(self, layout: Layout, http: Http, assigned: Callable[[frozenset[int]], None]) -> None:
        super().__init__(
            layout.cluster.group,
            web_bind=http.http_host,
            web_port=http.http_port,
            broker_commit_interval=_NEVER,
            stream_wait_empty=False,
            topic_disable_leader=True,
        )
        self.layout = layout
        self._assigned = assigned
        self.finalize()
        self.transport = _Transport(self.conf.broker_consumer, self)
        self.web.blueprints._enabled.clear()

    async def rejoin(self) -> None:
        """Ask the group for this worker's assignment again."""
        await self.consumer._thread.rejoin()  # type: ignore[attr-defined]

    async def _on_partitions_assigned(self, assigned: set[TP], generation_id: int = 0) -> None:
        self.on_rebalance_end()
        self._assigned(frozenset(each.partition for each in assigned))

    async def _on_partitions_revoked(self, revoked: set[TP]) -> None:
        pass

    async def _wait_for_table_recovery_completed(self) -> bool:
        return False

    async def _stop_consumer(self) -> None:
        pass

    def _create_directories(self) -> None:
        pass
