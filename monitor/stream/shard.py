"""One shard: the sessions whose home it is, the partitions that it reads, and its one transaction a step."""

import asyncio
import time
from collections.abc import Mapping
from typing import Self

from monitor.config.cluster import Role
from monitor.core.engine import Engine
from monitor.core.ordering.reorder import Order
from monitor.core.results import Results
from monitor.core.rules import Rules
from monitor.errors import DivmonError
from monitor.kafka.progress import ShardProgress, WorkerProgress
from monitor.kafka.topics import INPUTS
from monitor.metrics.metrics import Metrics
from monitor.stats.tally import Tally
from monitor.stream import changelog
from monitor.stream.changelog import Changelog
from monitor.stream.fleet_stage import FleetStage, TallySender
from monitor.stream.frontier import Frontier
from monitor.stream.intake import Intake
from monitor.stream.layout import Layout
from monitor.stream.outbox import Outbox
from monitor.stream.problem_log import complain
from monitor.stream.read.fetcher import LATEST, Fetcher, Place
from monitor.stream.read.partition import PartitionReader, Slice
from monitor.stream.read.scheduler import FetchScheduler
from monitor.stream.routing import bundle_key
from monitor.stream.transaction import Transactor

# The group's offsets are only for tools that show lag: a shard resumes from those in its state.
_GROUP_OFFSETS_SECONDS = 5.0
# With no traffic only the clock changes, and losing this much of it delays a deadline and no more.
_CLOCK_SECONDS = 10.0
_SMALL_STATE_BYTES = 32 << 20
_PROMISED: tuple[Role, ...] = ("routed", "tallies", "flags")

Ends = dict[tuple[Role, int], int]


class Shard:
    def __init__(self, number: int, layout: Layout, rules: Rules, transactor: Transactor, state: Changelog) -> None:
        self.number = number
        self.transactor = transactor
        self.written: Ends = {}  # all that this shard has ever committed to these partitions is before these offsets
        self.standing = ShardProgress(0.0, 0.0, 0.0, 0.0)  # as of its last commit
        self._layout = layout
        self._rules = rules
        self._changelog = state
        self._head = head = state.head

        timing = [rules.grace, rules.lateness, rules.session_ttl]
        self.engine = Engine(rules, state.entries)
        if timing != head.timing:
            self.engine.retime()
        head.timing = timing
        self.inputs: list[PartitionReader] = []
        self.routed = self._lane("routed", number)
        self._frontier = Frontier(layout.homes)
        self._intake = Intake(rules, number, layout.homes)
        self._sender = TallySender(layout.homes, state.entries)
        self.fleet_stage = FleetStage(rules, layout.homes, self._lane("tallies", number), state.entries)

        self._results = Results()
        self._outbox = Outbox(layout)
        self._read = self._settled = 0.0
        self._repartitioned = False
        self._group_offsets: dict[Place, int] = {}
        self._group_offsets_at = 0.0
        self._committed_at = 0.0

    @classmethod
    async def restore(cls, number: int, layout: Layout, rules: Rules, turn: asyncio.Lock) -> Self:
        """Shards take turns to read their state, since one that is being read needs three times the memory."""
        cluster = layout.cluster
        async with Fetcher.connected(cluster) as wire:
            transactor = await Transactor.take_over(layout, number, wire)
            try:
                async with turn:
                    state = await changelog.restore(wire, (cluster.topic("state"), number), layout.homes)
                if state.head.homes != layout.homes:
                    raise DivmonError(
                        f"{cluster.topic('state')} gained partitions during the first start; use a new --prefix"
                    )
                state.head.generation = transactor.generation
                shard = cls(number, layout, rules, transactor, state)
                await shard._store(Outbox(layout), {})
                roles = {cluster.topic(role): role for role in _PROMISED}
                places = [(topic, n) for topic, role in roles.items() for n in range(layout.partitions[role])]
                for (topic, partition), end in (await wire.offsets(places, LATEST)).items():
                    shard.written[roles[topic], partition] = end
            except BaseException:
                await transactor.close()
                raise
        return shard

    def cover(self, partitions: Mapping[str, int]) -> None:
        """Read this shard's share of the input topics, which have these partition counts now."""
        if self.inputs and partitions == self._head.input_partitions:
            return
        # Sessions that were live at the change have records on two partitions.
        self._repartitioned |= bool(self._head.input_partitions) and partitions != self._head.input_partitions
        self._head.input_partitions = dict(partitions)
        covered = {lane.place for lane in self.inputs}
        for role in INPUTS:
            topic = self._layout.cluster.topic(role)
            for partition in range(self.number, partitions[topic], self._layout.homes):
                if (topic, partition) not in covered:
                    self.inputs.append(self._lane(role, partition))

    def hear(self, progress: WorkerProgress) -> None:
        standings = progress.shards.items()
        self._frontier.offer(progress.routed.get(self.number, 0), {shard: at.read for shard, at in standings})
        self.fleet_stage.frontier.offer(
            progress.tallies.get(self.number, 0), {shard: at.tallied for shard, at in standings}
        )

    def take(
        self, taken: dict[PartitionReader, list[Slice]], pace: FetchScheduler, looked: float, present: float
    ) -> None:
        """Process this shard's part of a step's slices. Its input partitions were last counted at `looked`."""
        head, clock = self._head, self._head.clock
        slices = [(lane, taken.pop(lane)) for lane in (*self.inputs, self.routed) if lane in taken]
        self._read = min([looked, *(lane.read for lane in self.inputs)])
        if pace.deep:
            self._read = max(self._read, pace.trailing)
            clock.reach(max([pace.position, *(pace.latest[lane] for lane, _ in slices)]), present, estimated=True)
        else:
            clock.reach(max([self._read, *(lane.arrived for lane, _ in slices)]), present, estimated=False)
        if slices:
            if not self._intake.accept(slices, head.input_partitions) or self._repartitioned:
                head.disorderly_until = present + self._rules.grace
                self._repartitioned = False
            key = bundle_key(pace.position, clock.latest)
            batch = self._intake.batch(self.engine.entries.stored, self._results, self._outbox, key)
            self.engine.process(batch, clock.now, clock.watermark, self._order, self._results)

    def provisional(self, position: float) -> ShardProgress:
        """Its standing within a step. Having routed nothing, it has nothing to commit before others may move on."""
        read = self.standing.read if self._intake.routed else self._read
        return ShardProgress(position, read, self.standing.settled, self.standing.tallied)

    def wake(self) -> None:
        """Let time pass, as far as the slowest shard has read."""
        clock = self._head.clock
        self._settled = min(self._frontier.reached(self.routed.position), clock.latest)
        clock.settle(self._settled)
        if self.engine.next_wake() < clock.watermark:
            self.engine.process((), clock.now, clock.watermark, self._order, self._results)

    @property
    def may_run_ahead(self) -> bool:
        """Whether it should have whole steps of a backlog to itself, and so visit each session less often.

        Not if sessions are spread over partitions, as their records would have to be held until the others caught up.
        And not if it has so many sessions that such a step would make a huge commit.
        """
        return self._order is Order.BY_KEY and self.engine.entries.size < _SMALL_STATE_BYTES

    @property
    def idle_for(self) -> float:
        """How long it has nothing to do, if no record comes."""
        return self.engine.next_wake() - self._head.clock.watermark

    async def commit(self, position: float, metrics: Metrics, *, final: bool = False) -> None:
        """Write a step's outputs, state changes and offsets in one transaction, and only then count them."""
        started = time.monotonic()
        head, results, outbox = self._head, self._results, self._outbox
        self._results, self._outbox = Results(), Outbox(self._layout)
        outbox.signatures(results.signatures)
        outbox.flags(results.flags)
        outbox.dead_letters(results.rejections)
        tally = Tally.of(results.outcomes) if results.outcomes.codes else None
        self._sender.pass_on(tally, head.clock.latest, outbox, hurry=final)
        drifts = self.fleet_stage.run(outbox, hurry=final)
        group_offsets = self._due_group_offsets(started, final)

        clock_due = bool(self.engine.store) and (final or started - self._committed_at >= _CLOCK_SECONDS)
        if self.engine.entries.changed or outbox.records or results.read or group_offsets or clock_due:
            await asyncio.sleep(0)  # so that the other shards' work is done before this commit's time limit starts
            await self._store(outbox, group_offsets)
            metrics.committed(results, tally, self._committed_at - started)
            metrics.drifted(drifts)
            for stream, count in self._intake.routed.items():
                metrics.routed(stream, count)
            self._intake.routed.clear()
            complain(results, self._layout.cluster)

        # While sessions that are due still wait their turn, the shard has not done all that this time calls for.
        settled = self._settled if self.idle_for >= 0 else self.standing.settled
        self.standing = ShardProgress(
            position, self._read, settled, self.standing.tallied if self._sender.unsent else settled
        )

    async def _store(self, outbox: Outbox, group_offsets: dict[Place, int]) -> None:
        for lane in (*self.inputs, self.routed, self.fleet_stage.lane):
            topic, partition = lane.place
            offset = self.fleet_stage.saved if lane is self.fleet_stage.lane else lane.position
            self._head.offsets.setdefault(topic, {})[partition] = offset
        for key, value in self._changelog.write():
            outbox.add("state", self.number, key, value)
        self.written |= await self.transactor.commit(outbox, group_offsets)
        self._changelog.end = self.written["state", self.number]
        self._committed_at = time.monotonic()

    @property
    def _order(self) -> Order:
        return Order.BY_KEY if self._settled >= self._head.disorderly_until else Order.NONE

    def _lane(self, role: Role, partition: int) -> PartitionReader:
        topic = self._layout.cluster.topic(role)
        return PartitionReader(role, (topic, partition), self._head.offsets.get(topic, {}).get(partition, 0))

    def _due_group_offsets(self, now: float, final: bool) -> dict[Place, int]:
        if not final and now - self._group_offsets_at < _GROUP_OFFSETS_SECONDS:
            return {}
        moved = {
            lane.place: lane.position for lane in self.inputs if self._group_offsets.get(lane.place) != lane.position
        }
        if moved:
            self._group_offsets |= moved
            self._group_offsets_at = now
        return moved
