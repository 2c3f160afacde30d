"""Keeps the worker's shards in line with what the group has assigned to it.

Shards work on through a rebalance. That is safe because a new owner fences the old one before it reads the state.
"""

import asyncio
import logging
import uuid
from collections.abc import Callable
from contextlib import suppress
from math import inf

from monitor.broker.protocol.connection import Unavailable
from monitor.broker.protocol.fetcher import Fetcher
from monitor.broker.protocol.group import evict
from monitor.broker.protocol.producer import Producer, ProducerFailed
from monitor.config.settings import Settings
from monitor.core.judging.baseline import Baselines
from monitor.errors import DivmonError
from monitor.metrics.metrics import Metrics
from monitor.stream.clock import monotonic
from monitor.stream.committer import Committer
from monitor.stream.input_faults import InputFaults
from monitor.stream.membership.takeover import TakenOver, Takeover
from monitor.stream.progress.peers import DEAD_SECONDS, Peers
from monitor.stream.read.partition import OffsetsInvalid
from monitor.stream.shard import Shard
from monitor.stream.state.layout import Layout
from monitor.stream.uncommitted import TransactionRecords, Uncommitted
from monitor.throttled import throttled_log
from monitor.wording import counted

log = logging.getLogger(__name__)

_REJOIN_SECONDS = 1.0
_EVICT_SECONDS = 2.0


class ShardAssignment:
    def __init__(
        self,
        settings: Settings,
        layout: Layout,
        baselines: Baselines,
        metrics: Metrics,
        fetcher: Fetcher,
        producer: Producer,
    ) -> None:
        self.worker = f"divmon-{uuid.uuid4().hex}"  # its name, in the group and in its reports
        self.peers = Peers(self.worker, layout.shard_count)
        self.rejoin: Callable[[], None] = lambda: None  # asks the group for the assignment again
        self.committer: Committer | None = None  # it has the shards that are at work
        self.restoring: dict[int, asyncio.Task[TakenOver]] = {}
        self.attempts = 0  # times that restores have begun since the worker last got through a step with all its shards
        self._settings = settings
        self._layout = layout
        self._baselines = baselines
        self._metrics = metrics
        self._fetcher = fetcher
        self._producer = producer
        self._takeover = Takeover(layout, fetcher, producer, self.peers.may_hold)
        self._assigned: frozenset[int] | None = None
        self._lost: set[int] = set()
        self._rejoined_at = self._evicted_at = -inf
        self._refusal: DivmonError | None = None
        self._announced: frozenset[int] | None = None

    @property
    def shards(self) -> dict[int, Shard]:
        return {} if self.committer is None else self.committer.shards

    @property
    def ready(self) -> bool:
        return self.shards.keys() == self._assigned

    def assign(self, shards: frozenset[int]) -> None:
        self._assigned = shards
        self._lost.clear()

    def joining_failed(self, error: Exception) -> None:
        """Being in the group has failed, and will be tried again."""
        if isinstance(error, DivmonError):
            self._refusal = error
        else:
            throttled_log(log, "joining the group again, after %s", error)

    async def evict_the_dead(self) -> None:
        """The embedded broker never drops a dead member, which would keep its shards or keep newcomers out."""
        silent = self._fetcher.connection.embedded and self.peers.silence(ready=self.ready) > DEAD_SECONDS
        if silent and monotonic() - self._evicted_at > _EVICT_SECONDS:
            self._evicted_at = monotonic()
            with suppress(Unavailable):
                await evict(self._fetcher.connection, self.peers.alive())

    async def update(self) -> bool:
        """Call this between steps. Returns whether a shard was added."""
        if self._refusal is not None:
            raise self._refusal
        assigned = self._assigned or frozenset()
        added = self._finish_restores(assigned)
        if revoked := self.shards.keys() - assigned:
            await self.release(revoked)
        if wanted := sorted(assigned - self.shards.keys() - self.restoring.keys() - self._lost):
            await self._begin_restores(wanted)
        if self._lost and monotonic() - self._rejoined_at >= _REJOIN_SECONDS:
            self._rejoined_at = monotonic()
            self.rejoin()
        if self.ready and self._announced != self._assigned:
            self._announced = self._assigned
            sessions = counted(sum(len(shard.engine.store) for shard in self.shards.values()), "live session")
            log.info("ready: %d of %d shards, %s", len(self.shards), self._layout.shard_count, sessions)
        return added

    async def release(self, numbers: set[int]) -> None:
        """Commit all that these shards have held back, and give them up."""
        if numbers and self.committer is not None:
            shards = [self.shards[number] for number in numbers]
            work = Uncommitted(TransactionRecords(self._layout))
            for shard in shards:
                shard.release(work)
            await self.committer.commit(work, shards, final=True)
            for number in numbers:
                del self.shards[number]

    def lose_all(self, cause: str) -> None:
        """The worker's producer is of no more use, and with it goes every shard whose head names it."""
        self._lose(sorted({*self.shards, *self.restoring}), cause)
        self._cancel_restores()
        self.committer = None

    async def close(self) -> None:
        """Fencing its own producer ends a transaction that a failure left open, and that readers would wait for."""
        self._cancel_restores()
        if self.committer is not None and self.shards:
            with suppress(ProducerFailed, TimeoutError, DivmonError):
                await asyncio.wait_for(self._producer.start(self.committer.producer.id), 1)

    async def _begin_restores(self, numbers: list[int]) -> None:
        log.info("restoring shards %s", numbers)
        self._announced = None
        self.attempts += 1
        if self.committer is None:
            producer = await self._producer.start(f"{self._layout.cluster.group}-writer-{uuid.uuid4().hex}")
            self.committer = Committer(producer, self._fetcher, self._layout, self._metrics)
        for number in numbers:
            self.restoring[number] = asyncio.create_task(self._takeover.run(number, self.committer.producer.id))

    def _finish_restores(self, assigned: frozenset[int]) -> bool:
        added = False
        for number, task in list(self.restoring.items()):
            if not task.done():
                if number not in assigned:
                    self.restoring.pop(number).cancel()
                continue
            del self.restoring[number]
            try:
                changelog, ends, gaps = task.result()
            except (Unavailable, ProducerFailed, OffsetsInvalid) as error:
                self._lose([number], str(error))
                continue
            assert self.committer is not None
            self.committer.add(Shard(number, self._layout, self._settings, self._baselines, changelog), ends)
            for gap in gaps:
                InputFaults(self._layout.cluster, self._metrics).gap(*gap)
            added = True
        return added

    def _lose(self, numbers: list[int], cause: str) -> None:
        """They are not taken up again until the group has said anew that they are this worker's.

        Otherwise a worker that had been frozen would fence the rightful owner.
        """
        log.warning("shards %s stopped (%s); they will be restored from their last commit", numbers, cause)
        for _ in numbers:
            self._metrics.restarted("fenced" if cause == "fenced" else "commit_failed")
        self._lost.update(numbers)

    def _cancel_restores(self) -> None:
        while self.restoring:
            _, task = self.restoring.popitem()
            if not task.cancel():
                task.exception()  # or asyncio would log it
