"""One shard: the sessions whose home it is, the partitions that it reads, and the state that it stores."""

from collections.abc import Mapping
from math import inf
from typing import NamedTuple

from monitor.broker.protocol.connection import Place
from monitor.config.cluster import Role
from monitor.config.settings import Settings
from monitor.core.judging.baseline import Baselines
from monitor.engine.engine import Engine
from monitor.engine.reorder import Order
from monitor.kafka.partitioning import partition_of
from monitor.kafka.progress import ShardProgress, SpanProgress, pack_sessions
from monitor.kafka.topics import INPUTS
from monitor.stream.clock import monotonic
from monitor.stream.fleet_stage import FleetStage
from monitor.stream.intake import Intake
from monitor.stream.progress.watermark import JudgedTracker, WatermarkTracker
from monitor.stream.read.operator_input import Reviews
from monitor.stream.read.partition import PartitionReader, Slice
from monitor.stream.read.scheduler import FetchScheduler, Slices
from monitor.stream.routing import time_key
from monitor.stream.span_stage import SpanStage
from monitor.stream.state.changelog import Changelog
from monitor.stream.state.layout import Layout
from monitor.stream.state.offsets import checksum
from monitor.stream.uncommitted import TransactionRecords, Uncommitted

# With no traffic only the clock changes, and losing this much of it delays a deadline and no more.
_CLOCK_SECONDS = 10.0
_SMALL_STATE_BYTES = 32 << 20
# An internal partition that has had no record for a while is fetched less often.
_QUIET_AFTER_SECONDS, _QUIET_FETCH_SECONDS = 10.0, 1.0


class StepInput(NamedTuple):
    """What one step has for all the shards."""

    slices: Slices  # each shard takes its own out
    reviews: Reviews
    scheduler: FetchScheduler
    counted_until: float  # up to this time, the shards read every input partition that there is
    present: float


class Shard:
    def __init__(
        self, number: int, layout: Layout, settings: Settings, baselines: Baselines, changelog: Changelog
    ) -> None:
        self.number = number
        self.changelog = changelog
        self.progress = ShardProgress(0.0, 0.0, 0.0, 0.0, 0.0)  # as of its last commit
        self._layout = layout
        self._rules = rules = settings.rules
        self._head = head = changelog.head

        timing = [rules.grace, rules.lateness, rules.session_ttl]
        # Any worker may own a session whose actions come as spans, whether or not it takes them in itself.
        self.engine = Engine(rules, changelog.entries, baselines, settings.http.otlp_trace_wait)
        if timing != head.timing:
            self.engine.retime()
        head.timing = timing
        self.inputs: list[PartitionReader] = []
        self.routed = self._reader("routed", number)
        self.watermark = WatermarkTracker(layout.shard_count)
        self.fleet_stage = FleetStage(rules, layout.shard_count, self._reader("tallies", number), changelog.entries)
        self.span_stage = SpanStage(settings, changelog.entries, layout.shard_count)
        self._spans = self._reader("spans", number)
        self._intake = Intake(rules, number, layout.shard_count)
        self._judged, self._placed = JudgedTracker(), JudgedTracker()
        self._spans_read = 0.0
        self._spans_written = inf  # all actions that have been made of its spans were in Kafka by then
        self._head_changed = False
        self._stored_at = monotonic()

    @property
    def latest(self) -> float:
        """All that it has taken had reached Kafka by this time."""
        return self._head.clock.latest

    @property
    def next_review(self) -> int:
        return self._offset(self._layout.cluster.topic("reviews"), 0)

    @property
    def may_run_ahead(self) -> bool:
        """Whether it should have whole steps of a backlog to itself, and so visit each session less often.

        Not if sessions are spread over partitions, as their records would have to be held until the others caught up.
        And not if it has so many sessions that such a step would make a huge commit.
        """
        return self._order(self.progress.settled) is Order.BY_KEY and self.engine.entries.size < _SMALL_STATE_BYTES

    @property
    def overdue(self) -> bool:
        """Whether sessions that are due still wait their turn."""
        return self.engine.next_wake() < self._head.clock.watermark

    @property
    def has_more_to_do(self) -> bool:
        return self.overdue or self.fleet_stage.fleet.behind or self.fleet_stage.reader.behind or self._spans.behind

    def cover(self, partitions: Mapping[str, int], present: float) -> None:
        """Read this shard's share of the input topics, which have these partition counts now."""
        head = self._head
        if self.inputs and partitions == head.input_partitions:
            return
        if head.input_partitions and partitions != head.input_partitions:
            # Sessions that were live at the change have records on two partitions.
            head.disorderly_until = present + self._rules.grace
        head.input_partitions = dict(partitions)
        covered = {reader.place for reader in self.inputs}
        for role in INPUTS:
            topic = self._layout.cluster.topic(role)
            for partition in range(self.number, partitions[topic], self._layout.shard_count):
                if (topic, partition) not in covered:
                    self.inputs.append(self._reader(role, partition))

    def readers_to_fetch(self, present: float) -> list[PartitionReader]:
        """The input and the spans, and those of its other partitions that are known or likely to have something."""
        routed, tallies = self.routed, self.fleet_stage.reader
        expected = (
            (routed, routed.position < self.watermark.promised or present - routed.arrived < _QUIET_AFTER_SECONDS),
            (tallies, tallies.position < self.fleet_stage.watermark.promised),
        )
        return [*self.inputs, self._spans] + [
            reader
            for reader, likely in expected
            if likely or reader.behind or not 0 <= present - reader.fetched_at < _QUIET_FETCH_SECONDS
        ]

    def take(self, step: StepInput, work: Uncommitted) -> float:
        """Process its part of a step. Returns the time before which all input of its partitions has been taken."""
        head, clock, scheduler = self._head, self._head.clock, step.scheduler
        slices = [(reader, step.slices.pop(reader)) for reader in (*self.inputs, self.routed) if reader in step.slices]
        read = min([step.counted_until, *(reader.read for reader in self.inputs)])
        if scheduler.deep:
            read = max(read, scheduler.trailing)
            arrived = max([scheduler.position, *(scheduler.latest[reader] for reader, _ in slices)])
        else:
            arrived = max([read, *(reader.arrived for reader, _ in slices)])
        if not clock.latest and not any(reader.end for reader in self.inputs):
            clock.latest = arrived  # a first start is a stall only if input has been waiting
        clock.reach(arrived, step.present, estimated=scheduler.deep)
        if slices:
            self._note_last_records(slices)
            arrivals = self._intake.collect(slices, head.input_partitions, work)
            if not arrivals.orderly:
                head.disorderly_until = step.present + self._rules.grace
            key = time_key(scheduler.position, clock.latest)
            batch = self._intake.batch(arrivals, self.engine.entries.stored, key, work)
            self.engine.process(batch, clock.now, clock.watermark, self._order(self.progress.settled), work.results)
        self._take_reviews(step.reviews, work)
        self._take_spans(work)
        self.fleet_stage.run(work, monotonic())
        self._note_offsets(work)
        # No session may end while its calls wait among the spans.
        return min(read, self._spans.read) if self._spans.behind else read

    def wake(self, work: Uncommitted) -> float:
        """Let time pass as far as the slowest shard has read. Returns that time."""
        clock = self._head.clock
        settled = min(self.watermark.reached(self.routed.position), clock.latest)
        clock.settle(settled)
        if self.overdue:
            self.engine.process((), clock.now, clock.watermark, self._order(settled), work.results)
        # The shards take turns, so that no commit is late for holding all their sessions.
        if not work.has_checkpoint and self.engine.wants_checkpoint(clock.now):
            self.engine.checkpoint(clock.now, work.results)
            work.has_checkpoint = True
        return settled

    def committed(self, now: float, position: float, read: float, settled: float, *, tallied: bool) -> None:
        """All that it has done is committed. `read` and `settled` are what `take` and `wake` last returned."""
        clock, before = self._head.clock, self.progress
        judged = self._judged.advance(settled, clock.now, self.engine.judged_before(clock.watermark))
        if self.overdue:
            settled = before.settled
        # Drift must not run ahead of the outcomes that a stall has put off.
        whole = min(settled, clock.first_stall(self._rules.grace + 2 * self._rules.lateness + 1))
        self.progress = ShardProgress(position, read, settled, whole if tallied else before.tallied, judged)
        self._spans_read = self._placed.advance(self._spans.read, clock.now, self.span_stage.unplaced_since)
        self._spans_written = min(self._spans_written, now)

    def span_progress(self) -> SpanProgress | None:
        """As of its last commit; None before its first."""
        stage = self.span_stage
        waiting, unplaced = pack_sessions(stage.waiting_sessions), stage.unplaced_since < inf
        return (
            SpanProgress(self._spans_read, self._spans_written, waiting, unplaced)
            if self._spans_written < inf
            else None
        )

    def must_store(self, now: float) -> bool:
        waits = min(self.engine.next_wake(), self.span_stage.next_wake()) < inf
        clock_due = waits and now - self._stored_at >= _CLOCK_SECONDS
        return self._head_changed or self.engine.entries.changed or clock_due

    def store(self, records: TransactionRecords, now: float) -> None:
        """Add its state's changes to a transaction."""
        for key, value in self.changelog.write(records.room("state")):
            records.add("state", self.number, key, value)
        self._head_changed, self._stored_at = False, now

    def release(self, work: Uncommitted) -> None:
        """Its next commit is its last, and tells the next owner that this worker need not be fenced."""
        self.engine.checkpoint(self._head.clock.now, work.results)
        self.fleet_stage.save(monotonic())
        self._set_offset(self.fleet_stage.reader.place, self.fleet_stage.saved)
        self._head.writer = ""

    def input_offsets(self) -> dict[Place, int]:
        return {reader.place: self._offset(*reader.place) for reader in self.inputs}

    def _take_reviews(self, reviews: Reviews, work: Uncommitted) -> None:
        first = self.next_review
        if reviews.until > first:
            for offset, review in reviews.records:
                if offset >= first and partition_of(self._layout.shard_count, review.flag.session_id) == self.number:
                    self.engine.review(review, self._head.clock.now, work.results)
            self._set_offset((self._layout.cluster.topic("reviews"), 0), reviews.until)

    def _take_spans(self, work: Uncommitted) -> None:
        stage, clock = self.span_stage, self._head.clock
        for record in self._spans.drain():
            try:
                stage.add(record, clock.now)
            except ValueError:
                work.strays["spans"] += 1
        # A call must not stop waiting for its trace while that may be among the unread records.
        watermark = max(clock.at(self._spans.read), 1.0)
        if stage.next_wake() < watermark:
            for stream, session_id, value in stage.release(watermark):
                work.records.publish(stream, session_id, value)
                self._spans_written = inf

    def _note_last_records(self, slices: list[tuple[PartitionReader, list[Slice]]]) -> None:
        for reader, pieces in slices:
            topic, partition = reader.place
            if topic not in self._head.topic_ids and (records := pieces[-1].records):
                self._head.last_read.setdefault(topic, {})[partition] = records[-1].offset, checksum(records[-1])

    def _note_offsets(self, work: Uncommitted) -> None:
        tallies = self.fleet_stage.reader
        for reader in (*self.inputs, self.routed, self._spans, tallies):
            self._set_offset(reader.place, self.fleet_stage.saved if reader is tallies else reader.position)
            if reader.expired:
                work.expired[reader.role] += reader.expired
                reader.expired = 0

    def _order(self, settled: float) -> Order:
        return Order.BY_KEY if settled >= self._head.disorderly_until else Order.NONE

    def _reader(self, role: Role, partition: int) -> PartitionReader:
        topic = self._layout.cluster.topic(role)
        return PartitionReader(role, (topic, partition), self._offset(topic, partition))

    def _offset(self, topic: str, partition: int) -> int:
        return self._head.offsets.get(topic, {}).get(partition, 0)

    def _set_offset(self, place: Place, offset: int) -> None:
        offsets = self._head.offsets.setdefault(place[0], {})
        if offsets.get(place[1]) != offset:
            offsets[place[1]], self._head_changed = offset, True
