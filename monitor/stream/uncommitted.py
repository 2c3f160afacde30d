"""What the shards have made since the last commit, and its records, made to fit their topics."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

import msgspec
from msgspec import UNSET

from monitor.broker.protocol.producer import Outgoing
from monitor.config.cluster import Role
from monitor.core.records.flags import Flag
from monitor.core.records.signatures import Signature
from monitor.core.results import Problem, Results, Stream
from monitor.kafka.partitioning import partition_of
from monitor.stats.drift.record import Drift
from monitor.stream.state.layout import Layout

# What a batch of one record needs besides that record's key and value.
FRAMING = 2048
_NAMES_KEPT = 100

_encode = msgspec.json.Encoder().encode


class TransactionRecords:
    def __init__(self, layout: Layout) -> None:
        self.by_partition: Outgoing = defaultdict(list)
        self._layout = layout

    def room(self, role: Role) -> int:
        return self._layout.capacity[role] - FRAMING

    def add(self, role: Role, partition: int, key: bytes | None, value: bytes | memoryview | None) -> None:
        self.by_partition[role, partition].append((key, value, []))

    def publish(self, role: Role, key: str, value: bytes) -> None:
        self.by_partition[role, partition_of(self._layout.partitions[role], key)].append((key.encode(), value, []))

    def signatures(self, signatures: Iterable[Signature]) -> None:
        room = self.room("signatures") - FRAMING * 2
        for signature in signatures:
            value = _encode(signature)
            if len(value) > room:
                # Arguments are the only part without a bound. A signature that is cut is better than none.
                names = tuple(name[:80] for name in signature.differing_args[:_NAMES_KEPT])
                cut = msgspec.structs.replace(
                    signature, differing_args=names, predicted_args=UNSET, observed_args=UNSET
                )
                value = _encode(cut)
            self.publish("signatures", signature.session_id, value)

    def flags(self, flags: Iterable[Flag]) -> None:
        """Of a session's flags only the last is written, unless a new session of that id took over."""
        latest: dict[str, Flag] = {}
        kept = []
        for flag in flags:
            before = latest.get(flag.session_id)
            if before is not None and before.signature_id is not None and flag.signature_id is None:
                kept.append(before)
            latest[flag.session_id] = flag
        for flag in (*kept, *latest.values()):
            self.publish("flags", flag.session_id, _encode(flag))

    def dead_letters(self, problems: Iterable[Problem]) -> None:
        room = self.room("dead-letters")
        for problem in problems:
            key, value = problem.source.key, problem.source.value
            about = {
                "reason": problem.reason,
                "detail": problem.detail,
                "topic": self._layout.cluster.topic(problem.stream),
                "partition": problem.partition,
                "offset": problem.source.offset,
            }
            if len(key or b"") + len(value or b"") > room:
                about["truncated"] = len(value or b"")
                key = key and key[: room // 8]
                value = value and value[: room - len(key or b"")]
            headers = [(name, str(text).encode()) for name, text in about.items()]
            partition = problem.partition % self._layout.partitions["dead-letters"]
            self.by_partition["dead-letters", partition].append((key, value, headers))


@dataclass(slots=True)
class Uncommitted:
    """The shards fill it, and the committer writes it. Nothing in it is counted or logged before then."""

    records: TransactionRecords
    results: Results = field(default_factory=Results)
    has_checkpoint: bool = False
    drifts: list[Drift] = field(default_factory=list)
    routed: Counter[Stream] = field(default_factory=Counter)
    strays: Counter[Role] = field(default_factory=Counter)  # unreadable records on internal topics
    expired: Counter[Role] = field(default_factory=Counter)  # offsets that were deleted before they were read
