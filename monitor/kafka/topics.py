"""The monitor's topics: how each is configured, and creating those that are missing."""

import logging
import time
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import partial
from typing import Any

from kafka import KafkaAdminClient, errors

from monitor.config.cluster import Cluster, Role
from monitor.config.settings import WorkerSettings
from monitor.errors import DivmonError
from monitor.kafka.admin import (
    FAILOVER_SECONDS,
    Forbidden,
    broker_configs,
    connect,
    patiently,
    read_configs,
    uses_embedded_broker,
)
from monitor.terminal import printable
from monitor.wording import counted

log = logging.getLogger(__name__)

DEFAULT_PARTITIONS = 8
_MIB = 1 << 20
_HOUR = 3_600_000
_WEEK = 7 * 24 * _HOUR
_REPLICAS = 3
_LAG_SECONDS = 3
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
    "spans": {**_INPUT},
    "routed": {**_OUTPUT},
    "tallies": {**_OUTPUT},
    "progress": {"retention.ms": _HOUR, "segment.ms": _HOUR // 4, "message.timestamp.type": "LogAppendTime"},
}
INPUTS: tuple[Role, ...] = ("predictions", "actions")
_UNPARTITIONED: tuple[Role, ...] = ("progress", "baselines", "reviews")
# Kafka creates the topics that these govern on first use, and never does if it has too few brokers.
REPLICA_SETTINGS = (
    "transaction.state.log.replication.factor",
    "transaction.state.log.min.isr",
    "offsets.topic.replication.factor",
)
# A managed service may keep any other setting to itself, and the monitor is still right without it.
_ESSENTIAL = ("cleanup.policy", "message.timestamp.type")
_CONFIG_ERRORS = (errors.PolicyViolationError, errors.InvalidConfigurationError, errors.InvalidRequestError)


def partition_counts(admin: KafkaAdminClient, cluster: Cluster) -> dict[Role, int]:
    """For those of the monitor's topics that exist."""
    listed = _partitions(admin, map(cluster.topic, CONFIGS))
    return {role: count for role in CONFIGS if (count := len(listed[cluster.topic(role)]))}


def topic_configs(cluster: Cluster, roles: Collection[Role] = CONFIGS) -> dict[Role, dict[str, str]]:
    """Empty for a topic whose settings this client may not see.

    A broker that has not yet heard of a new topic gives that answer too, so it is not believed at once.
    """
    names = [cluster.topic(role) for role in roles]
    found: dict[str, dict[str, str]] = {}
    with connect(cluster) as admin, suppress(errors.KafkaError):
        deadline = time.monotonic() + _LAG_SECONDS
        while (unseen := [name for name in names if not found.get(name)]) and time.monotonic() < deadline:
            time.sleep(0.1 if found else 0)
            found |= patiently(partial(read_configs, admin, "TOPIC", unseen))
    return {role: found.get(cluster.topic(role), {}) for role in roles}


def require_own_topics(cluster: Cluster) -> None:
    names = [cluster.topic(role) for role in CONFIGS]
    for name in {name for name in names if names.count(name) > 1}:
        raise DivmonError(f"{name} is named as two of the monitor's topics; each needs one of its own")


def ensure_topics(cluster: Cluster, worker: WorkerSettings, roles: Iterable[Role] = CONFIGS) -> dict[Role, int]:
    """Create those of `roles` that are missing, and return the partition counts of all that exist."""
    roles = list(roles)
    require_own_topics(cluster)
    with connect(cluster) as admin:
        try:
            counts = partition_counts(admin, cluster)
            if absent := [role for role in roles if role not in counts]:
                replicas = worker.replication or _usual_replicas(admin, cluster.topic(absent[0]))
                # Of workers that start together, whichever creates the state topic decides the count for all.
                for stage in ({"state"}.intersection(roles), roles):
                    if missing := [role for role in CONFIGS if role in stage and role not in counts]:
                        # Following the input's count spares well-keyed records a hop.
                        choices = counts.get("state"), worker.partitions, *map(counts.get, INPUTS), DEFAULT_PARTITIONS
                        partitions = next(filter(None, choices))
                        counts |= _create(admin, cluster, missing, partitions, replicas)
        except errors.KafkaError as error:
            raise DivmonError(f"cannot look at or create topics on {','.join(cluster.servers)}: {error}") from None
    return counts


def _usual_replicas(admin: KafkaAdminClient, name: str) -> int:
    """Three, or fewer on a smaller cluster. One whose own settings ask for more brokers than it has is waited for."""
    if uses_embedded_broker(admin):
        return 1
    configs = broker_configs(admin)
    stated = max(int(configs.get(name, 0)) for name in (*REPLICA_SETTINGS, "default.replication.factor"))
    deadline = time.monotonic() + FAILOVER_SECONDS
    while (possible := _most_replicas(admin, name)) < min(stated, _REPLICAS):
        if time.monotonic() > deadline:
            raise DivmonError(
                f"the cluster has {counted(possible, 'broker')}, but its own settings ask for {stated} replicas; "
                "start the other brokers, or run `divmon doctor` to see those settings"
            )
        time.sleep(0.5)
    if possible not in (_REPLICAS, stated):
        log.warning(
            "the cluster has %s, so new topics get %s and a broker's failure can lose records; if more brokers are "
            "to join, reassign the topics then, or give --replication",
            counted(possible, "broker"),
            counted(possible, "replica"),
        )
    return possible


def _most_replicas(admin: KafkaAdminClient, name: str) -> int:
    """Asked of the controller, since it also counts a broker that is down for now, which no list of brokers shows."""
    for replicas in range(_REPLICAS, 1, -1):
        (result,) = _request(admin, {name: {"num_partitions": 1, "replication_factor": replicas}}, validate_only=True)
        if result["error_code"] == errors.TopicAlreadyExistsError.errno:  # another client has just decided
            return min(len(_await_listed(admin, [name])[name][0]["replica_nodes"]), _REPLICAS)
        if result["error_code"] != errors.InvalidReplicationFactorError.errno:
            return replicas
    return 1


def _create(
    admin: KafkaAdminClient, cluster: Cluster, roles: list[Role], partitions: int, replicas: int
) -> dict[Role, int]:
    durability = {"min.insync.replicas": 2} if replicas >= _REPLICAS else {}
    wanted: dict[str, dict[str, Any]] = {
        cluster.topic(role): {
            "num_partitions": 1 if role in _UNPARTITIONED else partitions,
            "replication_factor": replicas,
            "configs": {key: str(value) for key, value in (CONFIGS[role] | durability).items()},
        }
        for role in roles
    }
    while wanted:
        for result in _request(admin, wanted):
            name, error = result["name"], errors.for_code(result["error_code"])
            cause = printable(result.get("error_message") or error.__name__).rstrip(".")
            if error in (errors.NoError, errors.TopicAlreadyExistsError):
                del wanted[name]
            elif not (error in _CONFIG_ERRORS and _leave_out_refused(name, wanted[name]["configs"], cause)):
                if error is errors.TopicAuthorizationFailedError:
                    raise Forbidden(
                        f"topic {name} does not exist, or this client has no right to it; start a worker, which "
                        "creates it, or see the ACLs in docs/operations/security.md"
                    )
                too_few = error is errors.InvalidReplicationFactorError
                remedy = "start the missing brokers, or check --replication" if too_few else "create it by hand"
                raise DivmonError(f"cannot create topic {name}: {cause}; {remedy}")
    listed = _await_listed(admin, [cluster.topic(role) for role in roles])
    return {role: len(listed[cluster.topic(role)]) for role in roles}


def _await_listed(admin: KafkaAdminClient, names: list[str]) -> dict[str, list[dict[str, Any]]]:
    """The partitions of topics that exist. Each broker learns of a new topic in its own time, and any may answer."""
    deadline = time.monotonic() + FAILOVER_SECONDS
    while not all((listed := _partitions(admin, names)).values()):
        if time.monotonic() > deadline:
            missing = next(name for name in names if not listed[name])
            raise DivmonError(f"the broker does not list {missing}; check the right to describe it")
        time.sleep(0.05)
    return listed


def _partitions(admin: KafkaAdminClient, names: Iterable[str]) -> dict[str, list[dict[str, Any]]]:
    listed: dict[str, list[dict[str, Any]]] = {name: [] for name in names}
    described = patiently(lambda: admin.describe_topics(sorted(listed)))
    return listed | {topic["name"]: topic["partitions"] for topic in described}


def _leave_out_refused(name: str, configs: dict[str, str], cause: str) -> bool:
    """Drop the settings that the broker's message names or, if it names none, the segments', which matter least."""
    optional = [key for key in configs if key not in _ESSENTIAL]
    refused = [key for key in optional if key in cause] or [key for key in optional if key.startswith("segment.")]
    for key in refused:
        log.warning("the broker refuses %s=%s, so topic %s gets the broker's own value", key, configs.pop(key), name)
    return bool(refused)


def _request(admin: KafkaAdminClient, topics: dict[str, Any], validate_only: bool = False) -> list[dict[str, Any]]:
    return patiently(
        lambda: list(admin.create_topics(topics, validate_only=validate_only, raise_errors=False)["topics"])
    )
