"""Requests to the brokers, with aiokafka's client and protocol layer but neither its consumer nor its producer.

The consumer builds an object for each record, which costs half of what the monitor may spend on one, and it hides which
end offset a partition had, and when. The producer spends more on a small transaction than the analysis does.
"""

import asyncio
import logging
import random
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any, Self

from aiokafka import AIOKafkaClient, TopicPartition
from aiokafka.abc import AbstractTokenProvider
from aiokafka.errors import KafkaConnectionError, KafkaError
from aiokafka.protocol.coordination import FindCoordinatorRequest
from aiokafka.protocol.metadata import MetadataRequest
from aiokafka.protocol.transaction import EndTxnRequest
from kafka import errors

from monitor.config.cluster import Cluster
from monitor.errors import DivmonError
from monitor.kafka.admin import Forbidden
from monitor.kafka.auth.options import client_options
from monitor.kafka.embedded import is_embedded

REQUEST_SECONDS = 10
GROUP, TRANSACTION = 0, 1  # kinds of coordinator

_ACLS = "see the ACLs in docs/operations/security.md"
# Asking again would not help with these.
_REMEDIES = {
    errors.TopicAuthorizationFailedError: _ACLS,
    errors.GroupAuthorizationFailedError: _ACLS,
    errors.ClusterAuthorizationFailedError: _ACLS,
    errors.TransactionalIdAuthorizationFailedError: _ACLS,
    errors.MessageSizeTooLargeError: "raise that topic's max.message.bytes",
    errors.RecordListTooLargeError: "raise that topic's segment.bytes",
    errors.InvalidRecordError: "check that topic's cleanup.policy and any validation of its records",
    errors.InvalidTimestampError: "set this machine's clock right",
    errors.InvalidTransactionTimeoutError: "raise the broker's transaction.max.timeout.ms",
    errors.InvalidRequiredAcksError: "the broker must take acks=all",
    errors.PolicyViolationError: "see the broker's log",
    errors.UnsupportedForMessageFormatError: "the broker must support transactions",
    errors.UnsupportedVersionError: "the broker must support transactions",
}

Place = tuple[str, int]  # a topic and a partition

# It logs each retry, and a new topic always causes a few. What cannot be retried is raised.
logging.getLogger("aiokafka").addHandler(logging.NullHandler())


class Unavailable(Exception):
    """The broker cannot do this now. It is safe to ask again."""


class NoSuchPartition(Unavailable):
    """The topic has fewer partitions than the caller thinks, as when it has been made again."""


def async_options(cluster: Cluster) -> dict[str, Any]:
    """Keyword arguments for any client of aiokafka."""
    options = client_options(cluster, asynchronous=True)
    if provider := options.get("sasl_oauth_token_provider"):
        AbstractTokenProvider.register(type(provider))
    return options | {"request_timeout_ms": REQUEST_SECONDS * 1000}


def forbid_topic_creation(client: AIOKafkaClient) -> None:
    """aiokafka has no option for this: its own request for metadata has the broker create the topics that it names."""
    client._metadata_update = partial(_update_metadata, client)


async def _update_metadata(client: AIOKafkaClient, known: Any, topics: set[str]) -> bool:
    nodes = [broker.nodeId for broker in client.cluster.brokers()] or ["bootstrap"]
    for node in random.sample(nodes, len(nodes)):
        with suppress(KafkaError, TimeoutError):
            if connection := await client._get_conn(node):
                metadata = await connection.send(MetadataRequest(list(topics), False))
                if metadata.brokers:
                    known.update_metadata(metadata)
                return bool(metadata.brokers)
    known.failed_update(None)
    return False


class Connection:
    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.embedded = False
        self._client = AIOKafkaClient(**async_options(cluster), client_id="divmon")
        forbid_topic_creation(self._client)
        self._leaders: dict[Place, int] = {}
        self._coordinators: dict[tuple[int, str], int] = {}
        self._last_to_answer: int | None = None
        self._throttled_until: dict[int, float] = {}

    @classmethod
    @asynccontextmanager
    async def opened(cls, cluster: Cluster) -> AsyncIterator[Self]:
        connection = cls(cluster)
        try:
            try:
                await connection._client.bootstrap()
            except KafkaError as error:
                raise Unavailable(str(error)) from error
            metadata = await connection.ask_any(MetadataRequest([], False))
            connection.embedded = is_embedded(metadata.cluster_id)
            yield connection
        finally:
            await connection._client.close()

    async def ask_any(self, request: Any) -> Any:
        """A broker that was killed stays listed for some seconds, so the others are tried too."""
        nodes = [broker.nodeId for broker in self._client.cluster.brokers()]
        failure = Unavailable("no broker is listed")
        for node in sorted(nodes, key=lambda node: node != self._last_to_answer):
            try:
                return await self._ask(node, request)
            except Unavailable as error:
                failure = error
        raise failure

    async def ask_coordinator(self, kind: int, key: str, request: Any) -> Any:
        if (node := self._coordinators.get((kind, key))) is None:
            found = await self.ask_any(FindCoordinatorRequest(key, kind))
            self.check(found.error_code, key)
            node = self._coordinators[kind, key] = found.coordinator_id
        return await self._ask(node, request)

    async def ask_leaders(self, wanted: Mapping[Place, tuple[Any, ...]], request: Callable[[Any], Any]) -> list[Any]:
        """`request` is given each leader's share, as topics that each have a list of (partition, *details)."""
        by_leader: dict[int, dict[str, list[tuple[Any, ...]]]] = defaultdict(lambda: defaultdict(list))
        for place, details in wanted.items():
            leader = self._leaders[place] if place in self._leaders else await self._find_leader(place)
            by_leader[leader][place[0]].append((place[1], *details))
        asks = [self._ask(leader, request(list(topics.items()))) for leader, topics in by_leader.items()]
        return [await asks[0]] if len(asks) == 1 else await asyncio.gather(*asks)

    def check(self, code: int, subject: str) -> None:
        """Raise what an error code in a reply about `subject` calls for."""
        if code:
            error = errors.for_code(code)
            if error in _REMEDIES:
                refusal = Forbidden if _REMEDIES[error] is _ACLS else DivmonError
                raise refusal(f"the broker refused {subject} ({error.__name__}); {_REMEDIES[error]}")
            raise self._stale(f"{error.__name__} on {subject}")

    async def _find_leader(self, place: Place) -> int:
        await self._client.add_topic(place[0])
        for _ in range(3):  # an update that was already under way has not asked about this topic
            leader: int | None = self._client.cluster.leader_for_partition(TopicPartition(*place))
            if leader is not None and leader >= 0:
                self._leaders[place] = leader
                return leader
            await self._client.force_metadata_update()
        if place[1] not in (self._client.cluster.partitions_for_topic(place[0]) or [place[1]]):
            raise NoSuchPartition(f"{place[0]} has no partition {place[1]}")
        raise self._stale(f"partition {place[1]} of {place[0]} has no leader")

    async def _ask(self, node: int, request: Any) -> Any:
        # A broker reads nothing from a client that is over its quota, and the request would time out.
        if node in self._throttled_until:
            await asyncio.sleep(self._throttled_until[node] - asyncio.get_running_loop().time())
            self._throttled_until.pop(node, None)
        try:
            try:
                response = await self._client.send(node, request)
            except KafkaConnectionError:  # as when a login has expired; only a commit cannot safely be sent twice
                if isinstance(request, EndTxnRequest):
                    raise
                response = await self._client.send(node, request)
        except (KafkaError, OSError) as error:
            raise self._stale(type(error).__name__) from error
        self._last_to_answer = node
        if pause_ms := getattr(response, "throttle_time_ms", 0):
            self._throttled_until[node] = asyncio.get_running_loop().time() + pause_ms / 1000
        return response

    def _stale(self, cause: str) -> Unavailable:
        self._leaders.clear()
        self._coordinators.clear()
        self._client.force_metadata_update()
        return Unavailable(cause)
