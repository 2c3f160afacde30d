"""Reads the committed records of some of the monitor's topics. It joins no group, and writes and creates nothing."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from random import SystemRandom
from typing import Any, Literal, NamedTuple, Self

from kafka import KafkaConsumer, OffsetSpec, TopicPartition
from kafka.errors import BrokerResponseError, KafkaError, RetriableError, TopicAuthorizationFailedError

from monitor.config.cluster import Cluster, Role
from monitor.errors import DivmonError
from monitor.kafka.admin import RECONNECT_MS, Forbidden, connect, patiently, uses_embedded_broker
from monitor.kafka.auth.options import client_options
from monitor.kafka.embedded import Aborts
from monitor.kafka.internals import before_parsing, without_topic_creation

Offsets = dict[tuple[Role, int], int]  # by role and partition
Start = Literal["beginning", "end"] | float  # a number is a record time, in epoch seconds

# How long between looks at the partitions' ends. It varies, so that some look falls just before a worker's report:
# that is how closely a gate knows the broker's clock.
_LOOK_SECONDS = 0.75, 1.0
_random = SystemRandom()
_BATCH_RECORDS = 2000
# The embedded broker answers a fetch with the whole backlog. kafka-python drops a reply above its limit and asks
# again for ever, so the limit is the protocol's own.
_REPLY_BYTES = 2**31 - 1
# It also answers an empty fetch at once, and kafka-python would ask again without a pause.
_EMBEDDED_PAUSE_SECONDS = 0.04


class KafkaRecord(NamedTuple):
    role: Role
    partition: int
    offset: int
    time: float  # epoch seconds
    key: bytes | None
    value: bytes | None
    headers: list[tuple[str, bytes | None]]


class Reader:
    """For one thread. Opening it raises `DivmonError` if the broker cannot be used; later outages are waited out.

    `start` is one for all roles or one for each. Topics and partitions that appear later are read from their beginning,
    as is a topic that is deleted and made again.
    """

    def __init__(
        self, cluster: Cluster, roles: Iterable[Role], start: Start | Mapping[Role, Start] = "beginning"
    ) -> None:
        self._roles = {cluster.topic(role): role for role in roles}
        self._where = ",".join(cluster.servers)
        self._positions: Offsets = {}
        self._partitions: dict[tuple[Role, int], TopicPartition] = {}
        self._topic_ids: dict[Role, object] = {}
        self.connected = True  # the broker answered when it was last asked, about a second ago
        self.caught_up_at: float | None = None  # all that could be read at this `time.monotonic()` has been returned
        with ExitStack() as stack:
            self._admin = stack.enter_context(connect(cluster))
            self._embedded = embedded = uses_embedded_broker(self._admin)
            try:
                self._consumer = KafkaConsumer(
                    **client_options(cluster),
                    isolation_level="read_committed",
                    enable_auto_commit=False,
                    auto_offset_reset="earliest",
                    fetch_max_wait_ms=200,
                    reconnect_backoff_max_ms=RECONNECT_MS,
                    metrics_enabled=False,
                    **{"receive_message_max_bytes": _REPLY_BYTES} if embedded else {},
                )
                stack.callback(without_topic_creation(self._consumer).close)
                if embedded:
                    _drop_past_aborts(self._consumer)
                opened = time.monotonic()
                self._look_at = opened + _random.uniform(*_LOOK_SECONDS)
                starts = start if isinstance(start, Mapping) else dict.fromkeys(self._roles.values(), start)
                patiently(lambda: self._discover(starts))
                self.opening_ends = self.ends()
                self._goal = opened, self.opening_ends
            except KafkaError as error:
                raise self._refusal(error) from None
            self._resources = stack.pop_all()
        self._note_progress()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._resources.close()

    @property
    def caught_up(self) -> bool:
        """Whether all that was there at opening has been returned. `caught_up_at` says how current the reader is."""
        return self.caught_up_at is not None

    @property
    def missing(self) -> list[str]:
        """The names of the topics that do not exist yet."""
        return [name for name, role in self._roles.items() if (role, 0) not in self._partitions]

    def require_topics(self) -> None:
        for name in self.missing:
            raise DivmonError(f"there is no topic {name}; check --prefix, or start a worker, which creates it")

    def positions(self) -> Offsets:
        """The next offset of each partition. Everything below it has been returned, or was not committed."""
        return dict(self._positions)

    def reached(self, role: Role, offsets: Mapping[int, int]) -> bool:
        """Whether everything below these offsets, by partition, has been returned."""
        return all(self._positions.get((role, partition), 0) >= offset for partition, offset in offsets.items())

    def ends(self) -> Offsets:
        """Ask the broker where the committed records of each partition now end."""
        try:
            return patiently(lambda: self._offsets(OffsetSpec.LATEST))
        except KafkaError as error:
            raise self._refusal(error) from None

    def seek(self, role: Role, partition: int, offset: int) -> None:
        """An offset that is no longer kept means the oldest that is."""
        self._consumer.seek(self._partitions[role, partition], offset)
        self._positions[role, partition] = offset
        self.caught_up_at = None
        self._note_progress()

    def poll(self, seconds: float = 0.2) -> list[KafkaRecord]:
        """The next records, in order within each partition; none if up to `seconds` pass without any."""
        # A poll that looks does not wait, so that the caller has the new `caught_up_at` before the next record.
        seconds = min(seconds, max(self._look_at - time.monotonic(), 0))
        if time.monotonic() >= self._look_at:
            self._look()
        try:
            fetched = self._fetch(seconds)
        except RetriableError:
            return []
        except KafkaError as error:
            raise self._refusal(error) from None
        # Transaction markers move a position on with no record to show for it.
        for place, partition in self._partitions.items():
            if (position := self._consumer.position(partition, timeout_ms=0)) is not None:
                self._positions[place] = position
        self._note_progress()
        return [
            KafkaRecord(self._roles[r.topic], r.partition, r.offset, r.timestamp / 1000, r.key, r.value, r.headers)
            for records in fetched.values()
            for r in records
        ]

    def backlog(self, patience: float = 30, ends: Offsets | None = None) -> Iterator[list[KafkaRecord]]:
        """Batches until the reader has caught up, or else the records below `ends`, after which it reads no more.

        Raises `DivmonError` if it gets no further in `patience` seconds.
        """
        before, since = self.positions(), time.monotonic()
        while not (self.caught_up if ends is None else self._has_reached(ends)):
            batch = self.poll()
            if ends is not None:
                batch = [record for record in batch if record.offset < ends.get((record.role, record.partition), 0)]
                done = [at for place, at in self._partitions.items() if self._positions[place] >= ends.get(place, 0)]
                self._consumer.pause(*done)
            if batch:
                yield batch
            if self._positions != before:
                before, since = self.positions(), time.monotonic()
            elif time.monotonic() - since > patience:
                raise DivmonError(
                    f"the broker at {self._where} has sent nothing for {patience:g} s; check that it is up"
                )

    def __iter__(self) -> Iterator[list[KafkaRecord]]:
        """Batches for ever, with an empty one whenever the topics are quiet, so that the caller can stop."""
        while True:
            yield self.poll()

    def _fetch(self, seconds: float) -> Any:
        if not self._embedded:
            return self._consumer.poll(seconds * 1000, _BATCH_RECORDS)
        deadline = time.monotonic() + seconds
        while not (fetched := self._consumer.poll(0, _BATCH_RECORDS)) and (left := deadline - time.monotonic()) > 0:
            time.sleep(min(left, _EMBEDDED_PAUSE_SECONDS))
        return fetched

    def _look(self) -> None:
        asked_at = time.monotonic()
        try:
            changed = self._discover({})
            # A goal that moved with the traffic might never be reached.
            if changed or self.caught_up_at == self._goal[0] or not self.connected:
                self._goal = asked_at, self._offsets(OffsetSpec.LATEST)
            self.connected = True
        except KafkaError:
            self.connected = False
        self._look_at = time.monotonic() + _random.uniform(*_LOOK_SECONDS)

    def _discover(self, starts: Mapping[Role, Start]) -> bool:
        """Returns whether the partitions are other ones than before."""
        found: dict[tuple[Role, int], TopicPartition] = {}
        for topic in self._admin.describe_topics(list(self._roles)):
            if topic["error_code"] == TopicAuthorizationFailedError.errno:
                raise Forbidden(
                    f"not allowed to read topic {topic['name']}; grant Read on it (see docs/operations/security.md)"
                )
            role = self._roles[topic["name"]]
            if topic["partitions"] and self._topic_ids.setdefault(role, topic["topic_id"]) != topic["topic_id"]:
                self._topic_ids[role] = topic["topic_id"]
                self._forget(role)
            for index in range(len(topic["partitions"])):
                found[role, index] = TopicPartition(topic["name"], index)
        if found.keys() == self._partitions.keys():
            return False
        new = {place: _spec(starts.get(place[0], "beginning")) for place in found if place not in self._positions}
        offsets = self._ask({found[place]: spec for place, spec in new.items()})
        # A time after the last record has no offset; the end is asked for first, or a record could slip in between.
        if late := [partition for partition, offset in offsets.items() if offset < 0]:
            ends = self._ask(dict.fromkeys(late, OffsetSpec.LATEST))
            again = self._ask({found[place]: spec for place, spec in new.items() if found[place] in ends})
            offsets |= {partition: offset if offset >= 0 else ends[partition] for partition, offset in again.items()}
        self._consumer.assign(list(found.values()))
        self._partitions = found
        # A broker that is starting may deny a topic for a moment, so that is no reason to forget a position.
        self._positions |= {place: offsets[found[place]] for place in new}
        for place, partition in found.items():
            self._consumer.seek(partition, self._positions[place])
        return True

    def _forget(self, role: Role) -> None:
        """The topic was made again, and its old offsets mean nothing."""
        self._positions = {place: offset for place, offset in self._positions.items() if place[0] != role}
        self._partitions = {place: partition for place, partition in self._partitions.items() if place[0] != role}

    def _offsets(self, spec: int) -> Offsets:
        offsets = self._ask(dict.fromkeys(self._partitions.values(), spec))
        return {place: offsets[partition] for place, partition in self._partitions.items()}

    def _ask(self, specs: dict[TopicPartition, int]) -> dict[TopicPartition, int]:
        answers = self._admin.list_partition_offsets(specs, "read_committed", timeout_ms=5000)
        return {partition: answer.offset for partition, answer in answers.items()}

    def _note_progress(self) -> None:
        asked_at, ends = self._goal
        if self._has_reached(ends):
            self.caught_up_at = asked_at

    def _has_reached(self, ends: Offsets) -> bool:
        return all(self._positions.get(place, end) >= end for place, end in ends.items())

    def _refusal(self, error: KafkaError) -> DivmonError:
        names = ", ".join(self._roles)
        if isinstance(error, TopicAuthorizationFailedError):
            return Forbidden(f"not allowed to read {names}; grant Read (see docs/operations/security.md)")
        cause = type(error).__name__ if isinstance(error, BrokerResponseError) else error
        return DivmonError(f"cannot read {names} from the broker at {self._where}: {cause}")


def _drop_past_aborts(consumer: KafkaConsumer) -> None:
    aborts: dict[TopicPartition, Aborts] = defaultdict(Aborts)

    def correct(fetch: Any) -> None:
        reply = fetch.partition_data
        if listed := {(each.producer_id, each.first_offset): each for each in reply.aborted_transactions or ()}:
            current = aborts[fetch.topic_partition].current(listed, reply.records or b"", fetch.fetched_offset)
            reply.aborted_transactions = [listed[each] for each in current]

    before_parsing(consumer, correct)


def _spec(start: Start) -> int:
    if isinstance(start, str):
        return int(OffsetSpec.EARLIEST if start == "beginning" else OffsetSpec.LATEST)
    return max(0, int(start * 1000))
