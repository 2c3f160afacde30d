"""The monitor's topics: how each is configured, and creating those that are missing."""

import time
from collections.abc import Iterable

from kafka import KafkaAdminClient
from kafka.errors import InvalidReplicationFactorError, KafkaError, NoError, TopicAlreadyExistsError, for_code

from monitor.config.cluster import Cluster, Role
from monitor.config.settings import WorkerSettings
from monitor.errors import DivmonError
from monitor.kafka.admin import connect

_MIB = 1 << 20
_HOUR = 3_600_000
_WEEK = 7 * 24 * _HOUR
_READY_SECONDS = 30
# Room for a record of the default limit with its key, and for what the monitor makes of one.
_INPUT = {"retention.ms": _WEEK, "max.message.bytes": 2 * _MIB}
_OUTPUT = {"retention.ms": _WEEK, "max.message.bytes": 8 * _MIB}

CONFIGS: dict[Role, dict[str, int | str]] = {
    "predictions": {**_INPUT},
    "actions": {**_INPUT},
    "signatures": {**_OUTPUT},
    "flags": {**_OUTPUT, "cleanup.policy": "compact,delete"},
    "drift": {**_OUTPUT, "retention.ms": 13 * _WEEK},
    "dead-letters": {**_OUTPUT},
    "state": {"cleanup.policy": "compact", "segment.bytes": 64 * _MIB, "segment.ms": _HOUR},
    "baselines": {"cleanup.policy": "compact", "max.message.bytes": 8 * _MIB},
    "reviews": {"cleanup.policy": "compact"},
    "spans": {**_OUTPUT},
    "routed": {**_OUTPUT},
    "tallies": {**_OUTPUT},
    "progress": {"retention.ms": _HOUR, "segment.ms": _HOUR // 4, "message.timestamp.type": "LogAppendTime"},
}
INPUTS: tuple[Role, ...] = ("predictions", "actions")


def partition_counts(admin: KafkaAdminClient, cluster: Cluster) -> dict[Role, int]:
    """For those of the monitor's topics that exist."""
    counts = {topic["name"]: len(topic["partitions"]) for topic in admin.describe_topics()}
    return {role: counts[cluster.topic(role)] for role in CONFIGS if counts.get(cluster.topic(role))}


def ensure_topics(cluster: Cluster, worker: WorkerSettings, roles: Iterable[Role] = CONFIGS) -> dict[Role, int]:
    """Create those of `roles` that are missing, and return the partition counts of all that exist."""
    names = [cluster.topic(role) for role in CONFIGS]
    for name in {name for name in names if names.count(name) > 1}:
        raise DivmonError(f"{name} is named as two of the monitor's topics; each needs one of its own")
    with connect(cluster) as admin:
        try:
            counts = partition_counts(admin, cluster)
            # Of workers that start together, whichever creates the state topic decides the count for all.
            for stage in ({"state"}.intersection(roles), set(roles)):
                if missing := [role for role in CONFIGS if role in stage and role not in counts]:
                    # Following the input's count spares well-keyed records a hop.
                    leading: tuple[Role, ...] = ("state", *INPUTS)
                    partitions = next((counts[role] for role in leading if role in counts), worker.partitions)
                    counts = _create(admin, cluster, missing, partitions, worker.replication)
        except KafkaError as error:
            raise DivmonError(f"cannot look at or create topics on {','.join(cluster.servers)}: {error}") from None
    return counts


def _create(
    admin: KafkaAdminClient, cluster: Cluster, roles: list[Role], partitions: int, replication: int | None
) -> dict[Role, int]:
    for role in roles:
        name = cluster.topic(role)
        for replicas in (replication,) if replication else (3, 2, 1):
            configs = {**CONFIGS[role], **({"min.insync.replicas": 2} if replicas >= 3 else {})}
            wanted = {
                "num_partitions": 1 if role in ("progress", "baselines", "reviews") else partitions,
                "replication_factor": replicas,
                "configs": {key: str(value) for key, value in configs.items()},
            }
            (result,) = admin.create_topics({name: wanted}, raise_errors=False)["topics"]
            error = for_code(result["error_code"])
            if error is not InvalidReplicationFactorError:
                break
        if error not in (NoError, TopicAlreadyExistsError):
            remedy = "lower --replication" if error is InvalidReplicationFactorError else "create it by hand"
            raise DivmonError(f"cannot create topic {name}: {result['error_message'] or error.__name__}; {remedy}")
    deadline = time.monotonic() + _READY_SECONDS
    while missing := set(roles) - (counts := partition_counts(admin, cluster)).keys():
        if time.monotonic() > deadline:
            raise DivmonError(
                f"the broker does not list {cluster.topic(missing.pop())}; check the right to describe it"
            )
        time.sleep(0.05)
    return counts
