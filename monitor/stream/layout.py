"""What a worker learns about the topics before it starts."""

import asyncio
from dataclasses import dataclass
from typing import Self

from kafka.admin import ConfigResource, ConfigResourceType
from kafka.errors import KafkaError

from monitor.config.cluster import Cluster, Role
from monitor.config.settings import Settings
from monitor.errors import DivmonError
from monitor.kafka.admin import connect
from monitor.kafka.topics import ensure_topics
from monitor.stream.changelog import read_head
from monitor.stream.read.fetcher import Fetcher, Unavailable

_DEFAULT_CAPACITY = 1 << 20


@dataclass(frozen=True)
class Layout:
    cluster: Cluster
    homes: int  # the number of shards, fixed when the state is first written
    partitions: dict[Role, int]
    capacity: dict[Role, int]  # the largest batch that each topic takes

    @classmethod
    def prepare(cls, settings: Settings) -> Self:
        """Create the missing topics, and refuse a set that would give wrong results."""
        cluster = settings.cluster
        partitions = ensure_topics(cluster, settings.worker)
        homes = asyncio.run(_recorded_homes(cluster)) or partitions["state"]
        internal: tuple[Role, ...] = ("state", "routed", "tallies")
        for role in internal:
            if partitions[role] < homes:
                raise DivmonError(
                    f"{cluster.topic(role)} has {partitions[role]} partitions and needs {homes}, one for each shard; "
                    "add partitions to it"
                )
        configs = _configs(cluster, list(partitions))
        if configs["state"].get("cleanup.policy", "compact") != "compact":
            raise DivmonError(
                f"{cluster.topic('state')} would lose state as it ages; set its cleanup.policy to compact"
            )
        capacity = {role: int(found.get("max.message.bytes", _DEFAULT_CAPACITY)) for role, found in configs.items()}
        return cls(cluster, homes, partitions, capacity)


async def _recorded_homes(cluster: Cluster) -> int | None:
    for _ in range(50):  # a topic that was just created may have no leader yet
        try:
            async with Fetcher.connected(cluster) as wire:
                head = await read_head(wire, (cluster.topic("state"), 0))
            return None if head is None else head.homes
        except Unavailable as error:
            cause = error
            await asyncio.sleep(0.2)
    raise DivmonError(f"cannot read {cluster.topic('state')}: {cause}; check the broker's advertised listeners")


def _configs(cluster: Cluster, roles: list[Role]) -> dict[Role, dict[str, str]]:
    with connect(cluster) as admin:
        resources = [ConfigResource(ConfigResourceType.TOPIC, cluster.topic(role)) for role in roles]
        try:
            found = admin.describe_configs(resources, config_filter="all").get("topic", {})
        except KafkaError:  # not every client has the right to ask
            found = {}
    return {
        role: {key: entry["value"] for key, entry in found.get(cluster.topic(role), {}).items() if entry["value"]}
        for role in roles
    }
