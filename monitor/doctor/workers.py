"""Whether workers are alive, how far behind they are, and whether they judge alike."""

import time
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from kafka import KafkaAdminClient, OffsetSpec, TopicPartition

from monitor.checks.finding import Finding, span
from monitor.checks.health import LISTEN_SECONDS, Health
from monitor.config.cluster import Cluster, Role
from monitor.kafka.admin import patiently
from monitor.kafka.progress import WorkerProgress
from monitor.kafka.reader import Reader
from monitor.kafka.topics import INPUTS
from monitor.wording import counted

OPEN_SECONDS = 2.0
_CLOCK_SECONDS = 5.0


@dataclass
class Heard:
    shard_count: int = 0
    reports: dict[bytes | None, WorkerProgress] = field(default_factory=dict)  # each live worker's last
    clock_offset: float = 0.0  # how far the broker's clock is ahead of this machine's, if a worker showed it


def listen(cluster: Cluster, heard: Heard) -> Iterator[Finding]:
    with Reader(cluster, ["progress"], "end") as reader:
        health = Health(began := time.monotonic(), LISTEN_SECONDS)
        while time.monotonic() < began + LISTEN_SECONDS and not health.heard_all:
            for record, progress in health.poll(reader):
                heard.reports[record.key], heard.clock_offset = progress, record.time - time.time()
        heard.shard_count, found = health.shard_count, health.condition(time.monotonic())
    running = f"{counted(len(heard.reports), 'worker')} on {counted(health.shard_count, 'shard')}. "
    message = (running if heard.reports else "") + found.headline
    yield Finding("fail" if found.down else "warn" if found.warning else "ok", "workers", message, found.detail or None)
    if abs(heard.clock_offset) > _CLOCK_SECONDS:
        message = f"this machine's clock and the broker's are {span(abs(heard.clock_offset))} apart"
        yield Finding("warn", "clocks", message, "run NTP on both")


def same_rules(reports: list[WorkerProgress]) -> Iterator[Finding]:
    digests = Counter(report.rules or "an older release" for report in reports)
    if len(digests) > 1:
        listed = ", ".join(f"{count} with {digest}" for digest, count in digests.most_common())
        remedy = (
            "give all the same release, analysis settings, config tables, --baseline and --otlp-trace-wait, and "
            "restart them; each logs its digest when it starts"
        )
        yield Finding("fail", "rules", f"the workers' rules differ, so outcomes depend on the worker: {listed}", remedy)
    elif not all(report.rules for report in reports):
        message = "the workers are of an older release, so gates know nothing of calls that came as spans"
        yield Finding("warn", "rules", message, "finish the upgrade; see docs/operations/deploy.md")
    elif digests:
        yield Finding("ok", "rules", f"every worker has the rules {reports[0].rules}")


def lag(admin: KafkaAdminClient, cluster: Cluster, counts: Mapping[Role, int]) -> Iterator[Finding]:
    inputs = [TopicPartition(cluster.topic(role), index) for role in INPUTS for index in range(counts[role])]

    def offsets(spec: int, isolation: str = "read_uncommitted") -> dict[TopicPartition, int]:
        found = patiently(lambda: admin.list_partition_offsets(dict.fromkeys(inputs, spec), isolation))
        return {partition: answer.offset for partition, answer in found.items()}

    first, end = offsets(OffsetSpec.EARLIEST), offsets(OffsetSpec.LATEST)
    stable = offsets(OffsetSpec.LATEST, "read_committed")
    if held := [partition for partition in inputs if stable[partition] < end[partition]]:
        time.sleep(OPEN_SECONDS)
        later = offsets(OffsetSpec.LATEST, "read_committed")
        if held := [partition for partition in held if later[partition] == stable[partition]]:
            message = f"an open transaction holds back {held[0].topic} partition {held[0].partition}"
            yield Finding("warn", "lag", message, "workers read only committed input; have its producer commit sooner")

    group = patiently(lambda: admin.list_group_offsets(cluster.group))[cluster.group]
    committed = {partition: group[partition].offset for partition in inputs if partition in group}
    if lost := sum(max(0, first[partition] - offset) for partition, offset in committed.items() if offset >= 0):
        message = f"about {counted(lost, 'input record')} expired before a worker read them"
        yield Finding("fail", "lag", message, "raise the input's retention.ms and retention.bytes, or add workers")
    # A worker commits an offset only once it has read something, and transaction markers take offsets too.
    unread = sum(max(0, end[partition] - max(first[partition], committed.get(partition, 0))) for partition in inputs)
    yield Finding("ok", "lag", f"about {counted(unread, 'input record')} to read" if unread else "all input is read")
