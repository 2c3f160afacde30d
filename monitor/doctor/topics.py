"""Whether the topics exist, and are set up so that nothing is lost."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from kafka import KafkaAdminClient
from kafka.errors import TopicAuthorizationFailedError

from monitor.checks.finding import Finding
from monitor.checks.topics import TopicSetup
from monitor.config.cluster import Cluster, Role
from monitor.kafka.admin import patiently, read_configs
from monitor.kafka.topics import CONFIGS
from monitor.wording import counted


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
    forbidden = [topic.name for topic in topics.values() if topic.forbidden]
    missing = [topic.name for topic in topics.values() if not topic.partitions and not topic.forbidden]
    if forbidden:
        message = f"not allowed to see {', '.join(forbidden)}"
        yield Finding("fail", "topics", message, "check --prefix, and grant the ACLs in docs/operations/security.md")
    if missing:
        listed = f"{missing[0]} and all the others" if len(missing) == len(topics) else ", ".join(missing)
        yield Finding("fail", "topics", f"missing: {listed}", "check --prefix, or start `divmon run` to create them")
    if not (forbidden or missing):
        yield Finding("ok", "topics", f"all {len(topics)} exist")


def suitability(topics: Topics, shard_count: int) -> Iterator[Finding]:
    existing = {role: topic for role, topic in topics.items() if topic.partitions}
    found = []
    for role, topic in existing.items():
        setup = TopicSetup(role, topic.name, len(topic.partitions), topic.configs)
        found += [*setup.unusable(shard_count), *setup.unwise(shard_count)]
    if hidden := [topic.name for topic in existing.values() if not topic.configs]:
        message = f"not allowed to see the settings of {', '.join(hidden)}"
        found.append(Finding("skip", "retention", message, "grant DescribeConfigs on them"))
    if shard_count:
        matching = Finding("ok", "partitions", f"{counted(shard_count, 'shard')}, and partitions to match")
        yield from [each for each in found if each.check == "partitions"] or [matching]
    if existing:
        suited = Finding("ok", "retention", "compaction and retention suit each topic")
        yield from [each for each in found if each.check == "retention"] or [suited]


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
