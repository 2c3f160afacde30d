"""Whether the topics exist, and are set up so that nothing is lost."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from kafka import KafkaAdminClient
from kafka.errors import TopicAuthorizationFailedError

from monitor.checks.finding import Finding, span
from monitor.config.cluster import Cluster, Role
from monitor.kafka.admin import patiently, read_configs
from monitor.kafka.topics import CONFIGS, INPUTS
from monitor.wording import counted

_SHARDED: tuple[Role, ...] = ("state", "routed", "tallies", "spans")
# What these hold is lost if it expires while the workers are down.
_AWAITING_WORKERS: tuple[Role, ...] = (*INPUTS, "routed", "tallies", "spans")
_DAY_MS = 86_400_000


class Described(NamedTuple):
    name: str
    partitions: list[dict[str, Any]]  # as kafka-python describes them; none if the topic is missing or forbidden
    configs: dict[str, str]  # empty if they may not be seen
    forbidden: bool = False


Topics = Mapping[Role, Described]


def describe(admin: KafkaAdminClient, cluster: Cluster) -> Topics:
    names = {role: cluster.topic(role) for role in CONFIGS}
    found = {topic["name"]: topic for topic in patiently(lambda: admin.describe_topics(sorted(set(names.values()))))}
    existing = [name for name, topic in found.items() if topic["partitions"]]
    configs = patiently(lambda: read_configs(admin, "TOPIC", existing))
    forbidden = TopicAuthorizationFailedError.errno
    return {
        role: Described(name, found[name]["partitions"], configs.get(name, {}), found[name]["error_code"] == forbidden)
        for role, name in names.items()
    }


def brokers_with_replicas(topics: Topics) -> int:
    """Those that are down still count."""
    return len({node for topic in topics.values() for each in topic.partitions for node in each["replica_nodes"]})


def presence(topics: Topics) -> Iterator[Finding]:
    names = [topic.name for topic in topics.values()]
    doubled = sorted({name for name in names if names.count(name) > 1})
    forbidden = [topic.name for topic in topics.values() if topic.forbidden]
    missing = [topic.name for topic in topics.values() if not topic.partitions and not topic.forbidden]
    if doubled:
        yield Finding("fail", "topics", f"{', '.join(doubled)} has two roles", "give each role a topic of its own")
    if forbidden:
        message = f"not allowed to see {', '.join(forbidden)}"
        yield Finding("fail", "topics", message, "check --prefix, and grant the ACLs in docs/operations/security.md")
    if missing:
        listed = f"{missing[0]} and all the others" if len(missing) == len(names) else ", ".join(missing)
        yield Finding("fail", "topics", f"missing: {listed}", "check --prefix, or start `divmon run` to create them")
    if not (doubled or forbidden or missing):
        yield Finding("ok", "topics", f"all {len(names)} exist")


def partitions(topics: Topics, shard_count: int) -> Iterator[Finding]:
    found = []
    for role, topic in topics.items():
        has = f"{topic.name} has {counted(len(topic.partitions), 'partition')} for {counted(shard_count, 'shard')}"
        if role in _SHARDED and 0 < len(topic.partitions) < shard_count:
            found.append(Finding("fail", "partitions", has, f"add partitions until it has {shard_count}"))
        elif role in INPUTS and len(topic.partitions) not in (0, shard_count):
            remedy = "results are the same; to spare the hop, give both inputs one partition for each shard"
            found.append(Finding("warn", "partitions", f"{has}, so its records take an extra hop", remedy))
    yield from found or [Finding("ok", "partitions", f"{counted(shard_count, 'shard')}, and partitions to match")]


def configuration(topics: Topics) -> Iterator[Finding]:
    existing = {role: topic for role, topic in topics.items() if topic.partitions}
    found = [finding for role, topic in existing.items() if topic.configs for finding in _keeping(role, topic)]
    if hidden := [topic.name for topic in existing.values() if not topic.configs]:
        message = f"not allowed to see the settings of {', '.join(hidden)}"
        found.append(Finding("skip", "retention", message, "grant DescribeConfigs on them"))
    if existing:
        yield from found or [Finding("ok", "retention", "compaction and retention suit each topic")]


def _keeping(role: Role, topic: Described) -> Iterator[Finding]:
    name, configs = topic.name, topic.configs
    policy = {part.strip() for part in configs.get("cleanup.policy", "delete").split(",")}
    wanted = str(CONFIGS[role].get("cleanup.policy", "delete"))
    remedy = f"set its cleanup.policy to {wanted}"
    if wanted == "compact" and policy != {"compact"}:
        lost = "live sessions" if role == "state" else role
        yield Finding("fail", "retention", f"{name} is not just compacted, so {lost} would be lost", remedy)
    elif "compact" in wanted and "compact" not in policy:
        yield Finding("warn", "retention", f"{name} is not compacted, so gates must read every old flag", remedy)
    elif "compact" in policy and "compact" not in wanted:
        yield Finding("fail", "retention", f"{name} is compacted, which keeps only the last record of a key", remedy)
    if role in _AWAITING_WORKERS and 0 <= (kept := int(configs.get("retention.ms", -1))) < _DAY_MS:
        message = f"{name} keeps records for {span(kept / 1000)}, so a longer outage of the workers loses some"
        yield Finding("warn", "retention", message, "raise its retention.ms to a day or more")
    if role == "progress" and configs.get("message.timestamp.type") != "LogAppendTime":
        message = f"{name} is not stamped by the broker, so the workers share no clock"
        yield Finding("fail", "retention", message, "set its message.timestamp.type to LogAppendTime")


def replication(topics: Topics, brokers: int) -> Iterator[Finding]:
    existing = [topic for topic in topics.values() if topic.partitions]
    stuck, lagging, thin = [], [], []
    for topic in existing:
        needed = int(topic.configs.get("min.insync.replicas", 1))
        if any(each["leader_id"] < 0 or len(each["isr_nodes"]) < needed for each in topic.partitions):
            stuck.append(topic.name)
        elif any(len(each["isr_nodes"]) < len(each["replica_nodes"]) for each in topic.partitions):
            lagging.append(topic.name)
        elif any(len(each["replica_nodes"]) < min(3, brokers) for each in topic.partitions) or needed < 2 < brokers:
            thin.append(topic.name)
    if stuck:
        message = f"no leader, or fewer replicas in sync than min.insync.replicas: {', '.join(stuck)}"
        yield Finding("fail", "replication", message, "bring the missing brokers back")
    if lagging:
        message = f"replicas are out of sync: {', '.join(lagging)}"
        yield Finding("warn", "replication", message, "look for a broker that is down or slow")
    if thin:
        remedy = "reassign them to three replicas, and set min.insync.replicas to 2"
        yield Finding("warn", "replication", f"losing one broker could lose records of {', '.join(thin)}", remedy)
    if existing and not (stuck or lagging or thin):
        copies = min(len(each["replica_nodes"]) for topic in existing for each in topic.partitions)
        yield Finding(
            "ok", "replication", f"{counted(copies, 'replica')} of each partition, on {counted(brokers, 'broker')}"
        )
