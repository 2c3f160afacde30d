"""Whether workers are alive, and how far behind they are."""

import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from kafka import KafkaAdminClient, OffsetSpec, TopicPartition

from monitor.checks.finding import Finding, span
from monitor.config.cluster import Cluster, Role
from monitor.kafka.admin import patiently
from monitor.kafka.progress import read_progress
from monitor.kafka.reader import Reader
from monitor.kafka.topics import INPUTS
from monitor.wording import counted

# A worker reports at least once a second, though a large step can delay that.
LISTEN_SECONDS = 4.0
BEHIND_SECONDS = 30.0
OPEN_SECONDS = 2.0
_CLOCK_SECONDS = 5.0
_EARLIEST_REPORT = 1e9  # a shard that has settled nothing yet reports a time before this


@dataclass
class Heard:
    shard_count: int | None = None
    last_at: float | None = None  # the broker's time of the last report
    workers: set[bytes | None] = field(default_factory=set)
    behind: dict[int, float | None] = field(default_factory=dict)  # seconds, by shard
    clock_offset: float = 0.0  # how far the broker's clock is ahead of this machine's, if a worker showed it
    outdated: bool = False  # some worker does not say what it has judged


def listen(cluster: Cluster, heard: Heard) -> Iterator[Finding]:
    """A worker is alive if a report arrives while we listen, which takes no clock on trust."""
    with Reader(cluster, ["progress"], "end") as reader:
        end = reader.positions()["progress", 0]
        reader.seek("progress", 0, max(0, end - 1))
        deadline = time.monotonic() + LISTEN_SECONDS
        while time.monotonic() < deadline and len(heard.behind) != heard.shard_count:
            for record in reader.poll():
                if (progress := read_progress(record.value)) is None:
                    continue
                heard.shard_count, heard.last_at = progress.shard_count, record.time
                if record.offset >= end:
                    heard.workers.add(record.key)
                    heard.clock_offset = record.time - time.time()
                    for shard, reported in progress.shards.items():
                        started = reported.settled > _EARLIEST_REPORT
                        heard.outdated |= reported.judged is None
                        heard.behind[shard] = max(0.0, record.time - reported.settled) if started else None
    yield from judge(heard)


def judge(heard: Heard) -> Iterator[Finding]:
    if not heard.workers or heard.shard_count is None:
        last = "" if heard.last_at is None else f"; the last report was {span(time.time() - heard.last_at)} ago"
        yield Finding("fail", "workers", f"no worker is running{last}", "start `divmon run` with this --prefix")
        return
    if unowned := sorted(set(range(heard.shard_count)) - heard.behind.keys()):
        message = f"no worker reports on {counted(len(unowned), 'shard')} of {heard.shard_count}: {str(unowned)[1:-1]}"
        yield Finding("fail", "workers", message, "wait for a restore or a rebalance to end, or read the workers' logs")
        return
    running = f"{counted(len(heard.workers), 'worker')} on {counted(heard.shard_count, 'shard')}"
    known = [seconds for seconds in heard.behind.values() if seconds is not None]
    if len(known) < heard.shard_count or max(known) > BEHIND_SECONDS:
        how = (
            f"{span(max(known))} behind the input"
            if len(known) == heard.shard_count
            else "still working through a backlog"
        )
        remedy = "if that does not shrink, add workers (up to one for each shard) and read their logs"
        yield Finding("warn", "workers", f"{running}, {how}", remedy)
    else:
        yield Finding("ok", "workers", f"{running}, {span(max(known))} behind the input")
    if heard.outdated:
        message = "a worker is of an older release, so gates get no known answer for its sessions"
        yield Finding("warn", "workers", message, "finish the upgrade; see docs/operations/deploy.md")
    if abs(heard.clock_offset) > _CLOCK_SECONDS:
        message = f"this machine's clock and the broker's are {span(abs(heard.clock_offset))} apart"
        yield Finding("warn", "clocks", message, "run NTP on both")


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
