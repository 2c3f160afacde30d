"""One transaction for all that a worker's shards have done."""

import asyncio
from collections.abc import Collection
from math import inf

from monitor.broker.protocol.connection import Place, Unavailable
from monitor.broker.protocol.fetcher import Fetcher
from monitor.broker.protocol.producer import Ends, ProducerFailed, TransactionalProducer
from monitor.config.cluster import Role
from monitor.metrics.metrics import Metrics
from monitor.stats.tally import Tally
from monitor.stream.clock import monotonic
from monitor.stream.fleet_stage import TallySender
from monitor.stream.input_faults import InputFaults
from monitor.stream.shard import Shard
from monitor.stream.state.changelog import read_head
from monitor.stream.state.layout import Layout
from monitor.stream.uncommitted import Uncommitted

# The group's offsets are only for tools that show lag: a shard resumes from those in its state.
_GROUP_OFFSETS_SECONDS = 5.0


class Committer:
    """It lasts as long as its producer. After a failure it is dropped, with every shard that it commits for."""

    def __init__(self, producer: TransactionalProducer, fetcher: Fetcher, layout: Layout, metrics: Metrics) -> None:
        self.producer = producer
        self.shards: dict[int, Shard] = {}
        self.tallies = TallySender(layout.shard_count)
        self._ends: dict[Role, dict[int, int]] = {}
        self._fetcher = fetcher
        self._layout = layout
        self._metrics = metrics
        self._faults = InputFaults(layout.cluster, metrics)
        self._group_offsets: dict[Place, int] = {}
        self._group_offsets_at = -inf

    def add(self, shard: Shard, ends: Ends) -> None:
        """All that the shard's earlier owners committed is before `ends`."""
        self.shards[shard.number] = shard
        self.tallies.resume(shard.engine.entries, shard.latest)
        self._note(ends)

    def ends(self, role: Role) -> dict[int, int]:
        """For each partition, an offset past all that the worker's shards have ever committed to it."""
        return dict(self._ends.get(role, {}))

    async def commit(self, work: Uncommitted, worked: Collection[Shard], *, final: bool = False) -> None:
        """Write outputs, state changes and offsets, and only then count them. `final` holds nothing back."""
        started, results, records = monotonic(), work.results, work.records
        if work.strays:
            await self._refuse_newer_formats()
        records.signatures(results.signatures)
        records.flags(results.flags)
        records.dead_letters(results.rejections)
        tally = Tally.of(results.outcomes) if results.outcomes.codes else None
        # Until the shard that stores a waiting tally has sent it, even after a crash, drift waits for that shard.
        keeper = min(worked, key=lambda shard: shard.progress.tallied)
        self.tallies.pass_on(tally, max(shard.latest for shard in worked), keeper.engine.entries, records, hurry=final)
        group_offsets = self._due_group_offsets(started, final)
        stored = [shard for shard in self.shards.values() if shard.must_store(started) or (final and shard in worked)]
        if not stored and (records.by_partition or group_offsets):
            stored = [keeper]
        if not stored:
            return
        for shard in stored:
            shard.store(records, started)
        ends = await self.producer.commit(records.by_partition, group_offsets, records.room)
        for shard in stored:
            shard.changelog.end = ends["state", shard.number]
        self._note(ends)
        self._count(work, tally, monotonic() - started)

    def _note(self, ends: Ends) -> None:
        for (role, partition), end in ends.items():
            known = self._ends.setdefault(role, {})
            if end > known.get(partition, 0):
                known[partition] = end

    def _count(self, work: Uncommitted, tally: Tally | None, seconds: float) -> None:
        self._metrics.committed(work.results, tally, seconds)
        self._metrics.drifted(work.drifts)
        for stream, count in work.routed.items():
            self._metrics.routed(stream, count)
        for role, count in work.strays.items():
            self._faults.stray(role, count)
        for role, count in work.expired.items():
            self._faults.gap(role, "retention", count)
        self._faults.bad_records(work.results)

    async def _refuse_newer_formats(self) -> None:
        """An unreadable record is no stray if a later release wrote it, and that would have stored a head first."""
        topic = self._layout.cluster.topic("state")
        others = [number for number in range(self._layout.shard_count) if number not in self.shards]
        try:
            await asyncio.gather(*(read_head(self._fetcher, (topic, number)) for number in others))
        except Unavailable as error:
            raise ProducerFailed(str(error)) from None

    def _due_group_offsets(self, now: float, final: bool) -> dict[Place, int]:
        if not final and now - self._group_offsets_at < _GROUP_OFFSETS_SECONDS:
            return {}
        offsets = {place: offset for shard in self.shards.values() for place, offset in shard.input_offsets().items()}
        moved = dict(offsets.items() - self._group_offsets.items())
        self._group_offsets = offsets
        if moved:
            self._group_offsets_at = now
        return moved
