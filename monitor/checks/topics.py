"""How a topic must be set up. A worker checks that when it starts, and `doctor` when it is asked."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from monitor.checks.finding import Finding, span
from monitor.config.cluster import Role
from monitor.kafka.topics import CONFIGS, INPUTS
from monitor.wording import counted

_SHARDED: tuple[Role, ...] = ("state", "routed", "tallies", "spans")
_FITTED: tuple[Role, ...] = (*_SHARDED, "signatures", "flags", "dead-letters")  # a worker fits its records to these
# What these hold is lost if it expires while the workers are down.
_AWAITING_WORKERS: tuple[Role, ...] = (*INPUTS, "routed", "tallies", "spans")
_DEFAULT_CAPACITY, _SMALLEST_CAPACITY = 1 << 20, 64 << 10
_DAY_MS = 86_400_000


class TopicSetup(NamedTuple):
    role: Role
    name: str
    partitions: int
    configs: Mapping[str, str]  # empty if they may not be seen

    @property
    def capacity(self) -> int:
        """The largest batch that it takes."""
        return int(self.configs.get("max.message.bytes", _DEFAULT_CAPACITY))

    def unusable(self, shard_count: int) -> Iterator[Finding]:
        """A worker does not start with any of these."""
        if self.role in _SHARDED and self.partitions < shard_count:
            yield Finding("fail", "partitions", self._has(shard_count), f"add partitions until it has {shard_count}")
        if self.role in _FITTED and self.capacity < _SMALLEST_CAPACITY:
            remedy = f"raise its max.message.bytes to at least {_SMALLEST_CAPACITY}"
            yield Finding("fail", "retention", f"{self.name} takes only {self.capacity} bytes at a time", remedy)
        if self.role == "state":
            yield from self._cleanup()

    def unwise(self, shard_count: int) -> Iterator[Finding]:
        """A worker starts with these, and warns."""
        if self.role in INPUTS and shard_count not in (0, self.partitions):
            remedy = "results are the same; to spare the hop, give both inputs one partition for each shard"
            yield Finding("warn", "partitions", f"{self._has(shard_count)}, so its records take an extra hop", remedy)
        if self.role != "state":
            yield from self._cleanup()
        if self.role in _AWAITING_WORKERS and 0 <= (kept := int(self.configs.get("retention.ms", -1))) < _DAY_MS:
            message = f"{self.name} keeps records for {span(kept / 1000)}, so a longer outage of the workers loses some"
            yield Finding("warn", "retention", message, "raise its retention.ms to a day or more")
        if self.role == "progress" and self.configs and self.configs.get("message.timestamp.type") != "LogAppendTime":
            message = f"{self.name} is not stamped by the broker, so the workers share no clock"
            yield Finding("fail", "retention", message, "set its message.timestamp.type to LogAppendTime")

    def _has(self, shard_count: int) -> str:
        return f"{self.name} has {counted(self.partitions, 'partition')} for {counted(shard_count, 'shard')}"

    def _cleanup(self) -> Iterator[Finding]:
        name, wanted = self.name, str(CONFIGS[self.role].get("cleanup.policy", "delete"))
        policy = {part.strip() for part in self.configs.get("cleanup.policy", wanted).split(",")}
        remedy = f"set its cleanup.policy to {wanted}"
        if wanted == "compact" and policy != {"compact"}:
            lost = "live sessions" if self.role == "state" else self.role
            yield Finding("fail", "retention", f"{name} is not just compacted, so {lost} would be lost", remedy)
        elif "compact" in wanted and "compact" not in policy:
            yield Finding("warn", "retention", f"{name} is not compacted, so gates must read every old flag", remedy)
        elif "compact" in policy and "compact" not in wanted:
            yield Finding("fail", "retention", f"{name} is compacted, which keeps only a key's last record", remedy)
