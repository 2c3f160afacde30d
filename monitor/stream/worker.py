"""The worker's loop: fetch, process, commit, report."""

import asyncio
import logging
from collections import Counter
from contextlib import suppress
from math import inf

from msgspec.structs import replace

from monitor.broker.protocol.connection import Unavailable
from monitor.broker.protocol.fetcher import Fetcher
from monitor.broker.protocol.producer import Producer, ProducerFailed
from monitor.config.digests import policy_digest, rules_digest
from monitor.config.settings import Settings
from monitor.core.judging.baseline import Baselines
from monitor.core.results import Results
from monitor.kafka.progress import ShardProgress, WorkerProgress
from monitor.kafka.topics import INPUTS
from monitor.metrics.metrics import Metrics
from monitor.metrics.status import WorkerStatus
from monitor.stream.clock import SharedClock, monotonic
from monitor.stream.committer import Committer
from monitor.stream.input_faults import InputFaults
from monitor.stream.membership.assignment import ShardAssignment
from monitor.stream.progress.pacing import StepPacer
from monitor.stream.progress.reporter import QUIET_SECONDS, Reporter
from monitor.stream.progress.watermark import SpanTracker
from monitor.stream.read.operator_input import OperatorInput
from monitor.stream.read.partition import OffsetsInvalid, PartitionReader, refill
from monitor.stream.read.scheduler import FetchScheduler, Slices
from monitor.stream.read.topic_watch import TopicWatch
from monitor.stream.shard import Shard, StepInput
from monitor.stream.state.layout import Layout
from monitor.stream.uncommitted import TransactionRecords, Uncommitted

log = logging.getLogger(__name__)

STUCK_SECONDS = 45.0
# A restore counts as progress, unless it takes longer than this or has been tried this often to no avail.
_RESTORE_SECONDS, _MOST_ATTEMPTS = 900.0, 5
_BUSY_SECONDS = 1.5
_BUSY_REPORT_SECONDS = 0.2
_RETRY_SECONDS = 0.5
_LARGE_STEP_BYTES = 4 << 20


class Worker:
    def __init__(
        self, settings: Settings, layout: Layout, baselines: Baselines, fetcher: Fetcher, producer: Producer
    ) -> None:
        self.metrics = Metrics(settings, self.status)
        self.assignment = ShardAssignment(settings, layout, baselines, self.metrics, fetcher, producer)
        self._layout = layout
        self._fetcher = fetcher
        self._peers = self.assignment.peers
        self._clock = clock = SharedClock()
        faults = InputFaults(layout.cluster, self.metrics)
        digests = rules_digest(settings, baselines), policy_digest(settings.rules)
        self._bare_report = WorkerProgress(layout.shard_count, {}, {}, {}, {}, False, *digests)
        log.info("rules: %s", self._bare_report.rules)
        self._reporter = Reporter(layout.cluster, self._bare_report, producer, clock, self.assignment.worker, faults)
        self._operator_input = OperatorInput(layout.cluster, baselines, layout.baseline_seconds, faults, clock.now)
        self._topics = TopicWatch(layout.cluster, clock.now)
        self._scheduler = FetchScheduler(clock.now, self._refill)
        self._spans = SpanTracker(layout.shard_count)
        self._pacer = StepPacer(settings.rules.lateness)
        self._next_results = Results()
        self._input_at = self._routed_at = -inf
        self._stepped_at = self._restoring_at = monotonic()
        self._unavailable = False
        self._running = False

    async def run(self, stopping: asyncio.Event) -> None:
        """Work until `stopping` is set, and then release the shards."""
        self._running = True
        try:
            while not stopping.is_set():
                next_start = await self._try_step()
                with suppress(TimeoutError):
                    async with asyncio.timeout_at(max(next_start, monotonic() + 0.001)):
                        await stopping.wait()
            self._running = False
            if not self._unavailable:
                with suppress(ProducerFailed):  # the last commit stands, as after a crash
                    await self.assignment.release(set(self.assignment.shards))
        finally:
            self._reporter.close()
            await self.assignment.close()

    async def _try_step(self) -> float:
        """Returns when the next step should start."""
        try:
            return await self._step()
        except Unavailable as error:
            if not self._unavailable:
                log.warning("the broker is unavailable (%s); no deadline passes until it is back", error)
            self._unavailable = True
            self._topics.in_doubt = True
            return monotonic() + _RETRY_SECONDS
        except (ProducerFailed, OffsetsInvalid) as error:
            self.assignment.lose_all(str(error))
            self._topics.in_doubt = True
            return monotonic()

    async def _step(self) -> float:
        started = monotonic()
        if not self._reporter.started:
            await self._reporter.start(self._fetcher)
        if self._topics.in_doubt:  # a fetch from a deleted topic would only fail
            await self._topics.check(self._fetcher)
        if await self.assignment.update():
            self._scheduler.reset()
            self._spans = SpanTracker(self._layout.shard_count)  # the words that count did so for other shards
        shards = list(self.assignment.shards.values())
        counted_until = await self._fetch(shards)
        slices = await self._gather(shards)
        more = bool(slices) and any(reader.behind for shard in shards for reader in (*shard.inputs, shard.routed))
        if shards and (committer := self.assignment.committer) is not None:
            reviews = self._operator_input.take_reviews()
            # A large step is committed shard by shard, since a commit holds several copies of what it writes.
            size = sum(piece.size for pieces in slices.values() for piece in pieces)
            large = size > _LARGE_STEP_BYTES or any(shard.overdue for shard in shards)
            for together in [[shard] for shard in shards] if large else [shards]:
                step = StepInput(slices, reviews, self._scheduler, counted_until, self._clock.now())
                await self._process(together, step, committer)

        now = monotonic()
        busy = now - self._peers.busy_at < _BUSY_SECONDS or now - self._input_at < _BUSY_SECONDS
        shared = len(shards) < self._layout.shard_count
        self._report(QUIET_SECONDS if not busy else 0.0 if shared else _BUSY_REPORT_SECONDS)
        if self.assignment.ready:
            self._stepped_at, self.assignment.attempts = now, 0
        elif self.assignment.restoring and self.assignment.attempts < _MOST_ATTEMPTS:
            self._restoring_at = min(now, self._stepped_at + _RESTORE_SECONDS)
        if more or any(shard.has_more_to_do for shard in shards):
            return now
        relayed = shared or now - self._routed_at < _BUSY_SECONDS
        return self._pacer.next_start(started, busy=busy or not self.assignment.ready, relayed=relayed)

    async def _fetch(self, shards: list[Shard]) -> float:
        """Fetch, and hear the other workers. Returns up to when the shards read every input partition."""
        present, partitions, counted_until = (
            self._clock.now(),
            self._topics.input_partitions,
            self._topics.counted_until,
        )
        for shard in shards:
            shard.cover(partitions, present)
        self._operator_input.read_reviews_from(min((shard.next_review for shard in shards), default=None))
        await self._refill([reader for shard in shards for reader in shard.readers_to_fetch(present)])
        if self._unavailable:
            log.info("the broker is back")
            self._unavailable = False
            self._peers.listen()
        for name, progress in self._reporter.heard():
            self._hear(name, progress)
            self._spans.hear(progress.shards)
        if not self._reporter.reader.behind:
            await self.assignment.evict_the_dead()
        if partitions != self._topics.input_partitions:
            self._scheduler.reset()
            return counted_until
        return self._topics.counted_until

    async def _refill(self, readers: list[PartitionReader]) -> None:
        """Nothing that is fetched may be taken before the two looks that follow it here."""
        await refill(self._fetcher, readers, self._clock.now)
        await self._operator_input.catch_up(self._fetcher, also=[self._reporter.reader])
        await self._topics.check(self._fetcher)

    async def _gather(self, shards: list[Shard]) -> Slices:
        scheduler = self._scheduler
        # No session ends before the slowest shard has passed it, so running far ahead would only fill memory.
        if scheduler.deep and scheduler.trailing > self._peers.slowest(self.assignment.shards):
            return {}
        groups = [[*shard.inputs, shard.routed] for shard in shards]
        if not all(shard.may_run_ahead for shard in shards):
            groups = [[reader for group in groups for reader in group]]
        slices = await scheduler.gather(groups)
        if any(piece.records for pieces in slices.values() for piece in pieces):
            self._input_at = monotonic()
            self._pacer.took_input(self._input_at)
        return slices

    async def _process(self, shards: list[Shard], step: StepInput, committer: Committer) -> None:
        """Take, wake and commit."""
        work = Uncommitted(TransactionRecords(self._layout), self._next_results)
        self._next_results = work.results.following()
        read = {shard.number: shard.take(step, work) for shard in shards}
        if work.routed:
            self._routed_at = monotonic()
        else:  # nothing has to be committed and read back before the worker's shards may move on
            self._offer_read(committer.ends("routed"), read)
        settled = {shard.number: shard.wake(work) for shard in shards}
        await committer.commit(work, shards)
        tallied, position, now = not committer.tallies.unsent, step.scheduler.position, self._clock.now()
        for shard in shards:
            shard.committed(now, position, read[shard.number], settled[shard.number], tallied=tallied)
        self._hear(self.assignment.worker, self._progress({shard.number: shard.progress for shard in shards}))

    def _report(self, interval: float) -> None:
        if self._reporter.due(interval):
            shards = self.assignment.shards.items()
            own = {number: replace(shard.progress, spans=shard.span_progress()) for number, shard in shards}
            self._spans.hear(own)
            waiting = {number: shard.engine.waiting for number, shard in shards}
            self._reporter.report(self._progress(self._spans.allow_for(own, waiting)))
            self._peers.hear(self.assignment.worker, self._progress({}))

    def _progress(self, shards: dict[int, ShardProgress]) -> WorkerProgress:
        committer, busy = self.assignment.committer, monotonic() - self._input_at < _BUSY_SECONDS
        report = replace(self._bare_report, shards=shards, busy=busy)
        if committer is not None:
            report.routed, report.tallies = committer.ends("routed"), committer.ends("tallies")
            report.flags = committer.ends("flags")
        return report

    def _hear(self, name: str, progress: WorkerProgress) -> None:
        self._peers.hear(name, progress)
        self._offer_read(progress.routed, {number: each.read for number, each in progress.shards.items()})
        tallied = {number: each.tallied for number, each in progress.shards.items()}
        for number, shard in self.assignment.shards.items():
            shard.fleet_stage.watermark.offer(progress.tallies.get(number, 0), tallied)

    def _offer_read(self, routed: dict[int, int], read: dict[int, float]) -> None:
        for number, shard in self.assignment.shards.items():
            shard.watermark.offer(routed.get(number, 0), read)

    def status(self) -> WorkerStatus:
        shards = list(self.assignment.shards.values())
        readers = [reader for shard in shards for reader in shard.inputs]
        now = self._clock.now()
        return WorkerStatus(
            ready=self.assignment.ready and self._running and not self._unavailable,
            healthy=monotonic() - max(self._stepped_at, self._restoring_at) < STUCK_SECONDS,
            rules=self._bare_report.rules,
            shards=len(shards),
            shard_count=self._layout.shard_count,
            sessions=sum(len(shard.engine.store) for shard in shards),
            open_events=sum(shard.engine.store.open_events for shard in shards),
            spans_waiting=sum(shard.span_stage.waiting for shard in shards),
            unreviewed=sum((shard.engine.unreviewed for shard in shards), Counter[str]()),
            lag_records={
                role: sum(max(each.end - each.position, 0) for each in readers if each.role == role) for role in INPUTS
            },
            lag_seconds=max(
                (now - (shard.progress.settled or shard.progress.position or now) for shard in shards), default=0.0
            ),
            open_episodes=[episode for shard in shards for episode in shard.fleet_stage.fleet.open_episodes()],
        )
