"""A place in a consumer group that shares out the partitions of one topic, and reads none of them."""

import asyncio
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

from aiokafka import AIOKafkaConsumer, errors
from aiokafka.coordinator.protocol import ConsumerProtocolMemberAssignment, ConsumerProtocolMemberMetadata
from aiokafka.protocol.admin import DescribeGroupsRequest
from aiokafka.protocol.group import LeaveGroupRequest

from monitor.broker.protocol.connection import GROUP, Connection, Unavailable, async_options, forbid_topic_creation
from monitor.config.cluster import Cluster
from monitor.kafka.admin import Forbidden

# How long a dead worker keeps its shards. Brokers refuse less than six seconds by default.
SESSION_SECONDS = 7
NEVER = 10 * 365 * 86_400

Share = Callable[[Collection[str]], dict[str, list[int]]]  # gives each of these members its partitions


class _Assignor:
    name = "divmon"

    def __init__(self, topic: str, share: Share) -> None:
        self._topic = topic
        self._share = share

    def metadata(self, topics: Iterable[str]) -> Any:
        return ConsumerProtocolMemberMetadata(0, list(topics), b"")

    def assign(self, _: object, members: Mapping[str, object]) -> dict[str, Any]:
        return {
            member: ConsumerProtocolMemberAssignment(0, [(self._topic, sorted(own))] if own else [], b"")
            for member, own in self._share(members).items()
        }

    def on_assignment(self, _: object) -> None:
        pass


def new_member(cluster: Cluster, client_id: str, share: Share, listener: Any) -> AIOKafkaConsumer:
    """A consumer of the state topic, which has not joined yet."""
    consumer = AIOKafkaConsumer(
        **async_options(cluster),
        client_id=client_id,
        group_id=cluster.group,
        partition_assignment_strategy=[_Assignor(cluster.topic("state"), share)],
        enable_auto_commit=False,
        session_timeout_ms=SESSION_SECONDS * 1000,
        heartbeat_interval_ms=1000,
        rebalance_timeout_ms=SESSION_SECONDS * 1000,
        max_poll_interval_ms=NEVER * 1000,
    )
    forbid_topic_creation(consumer._client)
    consumer.subscribe([cluster.topic("state")], listener=listener)
    return consumer


async def stay_in_group(consumer: AIOKafkaConsumer) -> Forbidden | Unavailable:
    """Join, and return what has ended the membership. A consumer may not recover from that, so it is closed."""
    try:
        await consumer.start()
        while True:
            await asyncio.sleep(1)
            consumer._coordinator.check_errors()  # it would show them only to whoever polls it
    except errors.KafkaError as error:
        # Its own `stop` may never end, or raise before it closes the connections.
        await asyncio.wait([asyncio.create_task(consumer.stop())], timeout=1)
        await consumer._client.close()
        if isinstance(error, errors.GroupAuthorizationFailedError):
            return Forbidden(
                f"this client may not join group {consumer._group_id}; see the ACLs in docs/operations/security.md"
            )
        return Unavailable(type(error).__name__)


def request_rejoin(consumer: AIOKafkaConsumer) -> None:
    if consumer._coordinator is not None:
        consumer._coordinator.request_rejoin()


async def evict(connection: Connection, alive: Collection[str]) -> None:
    """Remove the members whose client ids are not `alive`, and those that share one.

    A client that was frozen joins again as a new member. Which of the two is live cannot be told, but that one will
    join once more.
    """
    group = connection.cluster.group
    response = await connection.ask_coordinator(GROUP, group, DescribeGroupsRequest([group]))
    members = [member[:2] for described in response.groups for member in described[5]]
    clients = [client_id for _, client_id in members]
    for member_id, client_id in members:
        if client_id not in alive or clients.count(client_id) > 1:
            await connection.ask_coordinator(GROUP, group, LeaveGroupRequest(group, member_id))
