"""The worker's loop: fetch, process, commit, report."""

import asyncio
import logging
import time
from collections.abc import Iterable
from contextlib import suppress
from math import inf

from monitor.config.settings import Settings
from monitor.kafka.progress import ShardProgress, WorkerProgress
from monitor.kafka.topics import INPUTS
from monitor.metrics.metrics import Metrics
from monitor.metrics.status import WorkerStatus
from monitor.stream.clock import SharedClock
from monitor.stream.collector import Collector
from monitor.stream.layout import Layout
from monitor.stream.peers import Peers
from monitor.stream.read.fetcher import Fetcher, Unavailable
from monitor.stream.read.partition import PartitionReader, refill
from monitor.stream.read.scheduler import FetchScheduler
from monitor.stream.reporter import Reporter
from monitor.stream.roster import Roster
from monitor.stream.shard import Shard

log = logging.getLogger(__name__)

BUSY_STEP_SECONDS = 0.04
IDLE_STEP_SECONDS = 0.25
STUCK_SECONDS = 45.0
_BUSY_SECONDS = 1.5
_RETRY_SECONDS = 0.5
_LARGE_STEP_BYTES = 4 << 20
# A new input partition is noticed this soon, which is within the default lateness.
_RECOUNT_SECONDS = 0.3


class Worker:
    def __init__(self, settings: Settings, layout: Layout) -> None:
        self.metrics = Metrics(settings, self.status)
        self.roster = Roster(layout, settings.rules, self.metrics)
        self._layout = layout
        self._clock = SharedClock()
        self._pace = FetchScheduler(self._clock.now)
        self._partitions: dict[str, int] = {}
        self._counted_at = 0.0
        self._peers = Peers(layout)
        self._input_at = -inf
        self._stepped_at = time.monotonic()
        self._outage: str | None = None
        self._stopping = asyncio.Event()

    def stop(self) -> None:
        self._stopping.set()

    async def run(self) -> None:
        """Work until `stop` is called, and then commit what is left."""
        async with Fetcher.connected(self._layout.cluster) as wire:
            reporter = Reporter(self._layout.cluster, self._clock, self.roster.name, self._layout.homes)
            collector = Collector()
            try:
                await reporter.start(wire)
                while not self._stopping.is_set():
                    started = time.monotonic()
                    try:
                        pause = await self._step(wire, reporter)
                    except Unavailable as error:
                        if self._outage is None:
                            log.warning("the broker is unavailable (%s); no deadline passes until it is back", error)
                        self._outage, pause = str(error), _RETRY_SECONDS
                    collector.between_steps()
                    with suppress(TimeoutError):
                        async with asyncio.timeout(max(started + pause - time.monotonic(), 0.001)):
                            await self._stopping.wait()
                if self._outage is None:
                    await self._commit(self.roster.shards.values(), final=True)
            finally:
                await asyncio.gather(self.roster.close(), reporter.close())

    async def _step(self, wire: Fetcher, reporter: Reporter) -> float:
        """Returns how soon after this step's start the next should start."""
        pace = self._pace
        if self.roster.update():
            pace.reset()
        shards = list(self.roster.shards.values())
        await self._count_partitions(wire, shards)
        groups = [[*shard.inputs, shard.routed] for shard in shards]
        paced = [lane for group in groups for lane in group]
        await refill(wire, [*paced, *(shard.fleet_stage.lane for shard in shards), reporter.lane], self._clock.now)
        if self._outage is not None:
            log.info("the broker is back")
            self._outage = None
            self._peers.listen()

        for name, progress in reporter.heard():
            self._hear(name, progress, shards)
        if not reporter.lane.behind:
            await self._peers.evict_the_dead(wire, self.roster.name, self.roster.ready)
        # No session ends before the slowest shard has passed it, so running far ahead would only fill memory.
        ahead = pace.deep and pace.trailing > self._peers.slowest(self.roster.shards)
        apart = all(shard.may_run_ahead for shard in shards)
        taken = {} if ahead else await pace.gather(wire, groups if apart else [paced])
        if any(piece.records for pieces in taken.values() for piece in pieces):
            self._input_at = time.monotonic()
        hurry = bool(taken) and any(lane.behind for lane in paced)

        # A large step is committed shard by shard, since a commit holds several copies of what it writes.
        large = sum(piece.size for pieces in taken.values() for piece in pieces) > _LARGE_STEP_BYTES
        for together in [[shard] for shard in shards] if large else [shards]:
            for shard in together:
                shard.take(taken, pace, self._counted_at + _RECOUNT_SECONDS, self._clock.now())
            provisional = self._progress({shard.number: shard.provisional(pace.position) for shard in together})
            self._hear(self.roster.name, provisional, shards)
            await self._commit(together)

        shards = list(self.roster.shards.values())
        progress = self._progress({shard.number: shard.standing for shard in shards})
        self._hear(self.roster.name, progress, shards)
        now = time.monotonic()
        busy = now - self._peers.busy_at < _BUSY_SECONDS
        reporter.report(progress, urgent=busy and len(shards) < self._layout.homes)
        if self.roster.ready:
            self._stepped_at = now
        idle_for = min((shard.idle_for for shard in shards), default=inf)
        if hurry or idle_for < 0 or any(shard.fleet_stage.fleet.behind for shard in shards):
            return 0.0
        return BUSY_STEP_SECONDS if busy or not self.roster.ready else IDLE_STEP_SECONDS

    async def _count_partitions(self, wire: Fetcher, shards: list[Shard]) -> None:
        now = self._clock.now()
        if not 0 <= now - self._counted_at < _RECOUNT_SECONDS - BUSY_STEP_SECONDS:
            partitions = await wire.partition_counts(map(self._layout.cluster.topic, INPUTS))
            self._counted_at = now
            if partitions != self._partitions:
                self._partitions = partitions
                self._pace.reset()
        for shard in shards:
            shard.cover(self._partitions)

    async def _commit(self, shards: Iterable[Shard], *, final: bool = False) -> None:
        async def commit(shard: Shard) -> None:
            shard.wake()
            try:
                await shard.commit(self._pace.position, self.metrics, final=final)
            except Unavailable as error:
                self.roster.lose(shard.number, str(error))

        await asyncio.gather(*map(commit, list(shards)))

    def _hear(self, name: str, progress: WorkerProgress, shards: list[Shard]) -> None:
        self._peers.hear(name, progress)
        for shard in shards:
            shard.hear(progress)

    def _progress(self, standings: dict[int, ShardProgress]) -> WorkerProgress:
        written = self.roster.written
        busy = time.monotonic() - self._input_at < _BUSY_SECONDS
        return WorkerProgress(
            self._layout.homes, standings, written["routed"], written["tallies"], written["flags"], busy
        )

    def status(self) -> WorkerStatus:
        shards = list(self.roster.shards.values())
        lanes: list[PartitionReader] = [lane for shard in shards for lane in shard.inputs]
        now = self._clock.now()
        return WorkerStatus(
            ready=self.roster.ready and self._outage is None and not self._stopping.is_set(),
            healthy=time.monotonic() - max(self._stepped_at, self.roster.restoring_at) < STUCK_SECONDS,
            shards=len(shards),
            homes=self._layout.homes,
            sessions=sum(len(shard.engine.store) for shard in shards),
            open_events=sum(shard.engine.store.open_events for shard in shards),
            lag_records={
                role: sum(max(lane.end - lane.position, 0) for lane in lanes if lane.role == role) for role in INPUTS
            },
            lag_seconds=max(
                (now - (shard.standing.settled or shard.standing.position or now) for shard in shards), default=0.0
            ),
            open_episodes=[episode for shard in shards for episode in shard.fleet_stage.fleet.open_episodes()],
        )
