"""What a worker learns about the topics before it starts, and which topics it refuses to work on."""

import asyncio
import logging
from dataclasses import dataclass
from math import inf
from typing import Self

from monitor.broker.baselines import kept_seconds
from monitor.broker.protocol.connection import Unavailable
from monitor.broker.protocol.fetcher import LATEST, Fetcher
from monitor.checks.topics import TopicSetup
from monitor.config.cluster import Cluster, Role
from monitor.config.settings import Settings
from monitor.errors import DivmonError
from monitor.kafka.topics import CONFIGS, INPUTS, ensure_topics, topic_configs
from monitor.stream.state.changelog import Head, read_head

log = logging.getLogger(__name__)

# A topic that was just created, or whose leader was just killed, has no leader for a while.
_START_SECONDS = 40


@dataclass(frozen=True)
class Layout:
    cluster: Cluster
    shard_count: int  # fixed when the state is first written
    partitions: dict[Role, int]
    capacity: dict[Role, int]  # the largest batch that each topic takes
    baseline_seconds: float = inf  # how long a baseline is needed once it has been superseded

    @classmethod
    def prepare(cls, settings: Settings) -> Self:
        """Create the missing topics, and refuse a set that would give wrong results."""
        cluster = settings.cluster
        partitions = ensure_topics(cluster, settings.worker)
        head = asyncio.run(_first_head_patiently(cluster))
        shard_count = partitions["state"] if head is None else head.shard_count
        if settings.worker.partitions not in (None, shard_count):
            log.warning(
                "--partitions is %d, but this deployment has had %d shards since its first start, and keeps them; "
                "for another number, use a new --prefix",
                settings.worker.partitions,
                shard_count,
            )
        configs = topic_configs(cluster)
        topics = [TopicSetup(role, cluster.topic(role), partitions[role], configs[role]) for role in CONFIGS]
        for topic in topics:
            for finding in topic.unusable(shard_count):
                raise DivmonError(f"{finding.message}; {finding.remedy}")
        for topic in topics:
            for finding in topic.unwise(shard_count):
                log.warning("%s; %s", finding.message, finding.remedy)
        capacity = {topic.role: topic.capacity for topic in topics}
        return cls(cluster, shard_count, partitions, capacity, kept_seconds(configs["actions"]))


def named_topics(cluster: Cluster) -> dict[str, str]:
    """By role, the topics whose names do not follow the prefix."""
    return {role: cluster.topic(role) for role in CONFIGS if cluster.topic(role) != f"{cluster.prefix}.{role}"}


def require_same_topics(cluster: Cluster, head: Head) -> None:
    """Two deployments that shared a prefix would share the shards, and each read only a part of its input."""
    if head.named_topics is None:  # format 1 names only the input
        ours, theirs = {cluster.topic(role) for role in INPUTS}, set(head.input_partitions)
        if not theirs:
            return
    else:
        ours, theirs = (
            {f"{role}={name}" for role, name in each.items()} for each in (named_topics(cluster), head.named_topics)
        )
    if ours != theirs:
        raise DivmonError(
            f"the prefix {cluster.prefix} belongs to a deployment with other topics: it has {_listed(theirs - ours)} "
            f"where this worker has {_listed(ours - theirs)}; name the same topics, or use another --prefix"
        )


async def first_head(fetcher: Fetcher, cluster: Cluster) -> Head | None:
    """Shard 0's head, which is written before any other and speaks for the deployment. None before its first start."""
    place = cluster.topic("state"), 0
    if (head := await read_head(fetcher, place)) is None:
        inputs = await fetcher.topics(map(cluster.topic, INPUTS))
        offsets = await fetcher.group_offsets(cluster.group, {name: each.partitions for name, each in inputs.items()})
        ends = await fetcher.offsets(offsets, LATEST)
        # Another worker may have just begun, and it writes the head before any offset.
        if (head := await read_head(fetcher, place)) is None:
            if any(0 < offset <= ends[where] for where, offset in offsets.items()):
                raise DivmonError(
                    f"{place[0]} is empty, but workers have read this input before, and would write every signature "
                    f"again; use a new --prefix, or delete the consumer group {cluster.group} to accept that"
                )
            return None
    require_same_topics(cluster, head)
    return head


def _listed(names: set[str]) -> str:
    return ", ".join(sorted(names)) or "the default names"


async def _first_head_patiently(cluster: Cluster) -> Head | None:
    cause = "no answer"
    try:
        async with asyncio.timeout(_START_SECONDS):
            while True:
                try:
                    async with Fetcher.connected(cluster) as fetcher:
                        return await first_head(fetcher, cluster)
                except Unavailable as error:
                    cause = str(error)
                    await asyncio.sleep(0.2)
    except TimeoutError:
        raise DivmonError(
            f"cannot read {cluster.topic('state')}: {cause}; check the broker's advertised listeners"
        ) from None
