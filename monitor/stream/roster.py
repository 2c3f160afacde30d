"""Keeps the worker's shards in line with what the group has assigned to it.

Shards work on through a rebalance. That is safe because a new owner fences the old one before it reads the state.
"""

import asyncio
import logging
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Coroutine
from math import inf
from typing import Any

from aiokafka.errors import GroupAuthorizationFailedError

from monitor.config.cluster import Role
from monitor.core.rules import Rules
from monitor.errors import DivmonError
from monitor.metrics.metrics import Metrics
from monitor.stream.layout import Layout
from monitor.stream.read.fetcher import Unavailable
from monitor.stream.shard import Shard

log = logging.getLogger(__name__)

_REJOIN_SECONDS = 1.0
_RESTORE_SECONDS = 900.0


class Roster:
    def __init__(self, layout: Layout, rules: Rules, metrics: Metrics) -> None:
        self.name = f"divmon-{uuid.uuid4().hex}"  # the worker's, in the group and in its reports
        self.rejoin: Callable[[], None] = lambda: None  # asks the group for the assignment again
        self.shards: dict[int, Shard] = {}
        self.ready = False
        self._layout = layout
        self._rules = rules
        self._metrics = metrics
        self._assigned: frozenset[int] | None = None
        self._lost: set[int] = set()
        self._restoring: dict[int, asyncio.Task[Shard]] = {}
        self._turn = asyncio.Lock()
        self._restore_began = 0.0
        self._rejoined_at = self._failed_at = -inf
        self._chores: set[asyncio.Task[None]] = set()
        self._refusal: DivmonError | None = None
        self._announced: list[int] | None = None

    @property
    def written(self) -> dict[Role, dict[int, int]]:
        """For each partition, an offset past all that the worker's shards have committed to it."""
        ends: dict[Role, dict[int, int]] = defaultdict(dict)
        for shard in self.shards.values():
            for (role, partition), end in shard.written.items():
                if end > ends[role].get(partition, 0):
                    ends[role][partition] = end
        return ends

    @property
    def restoring_at(self) -> float:
        """When a restore was last under way. That is progress too, unless it goes on for ever."""
        return min(time.monotonic(), self._restore_began + _RESTORE_SECONDS) if self._restoring else 0.0

    def assign(self, shards: frozenset[int]) -> None:
        self._assigned = shards
        self._lost.clear()
        self._rejoined_at = time.monotonic()

    def failed(self, error: Exception) -> None:
        """Being in the group has failed, and will be tried again."""
        if isinstance(error, GroupAuthorizationFailedError):
            group = self._layout.cluster.group
            self._refusal = DivmonError(
                f"this client may not join group {group}; see the ACLs in docs/operations/security.md"
            )
        elif time.monotonic() - self._failed_at > 60:
            self._failed_at = time.monotonic()
            log.warning("joining the group again, after %s", type(error).__name__)

    def lose(self, number: int, cause: str) -> None:
        """Drop a shard whose commit or restore failed.

        It is not taken up again until the group has said anew that it is this worker's. Otherwise a worker that had
        been frozen would fence the rightful owner.
        """
        log.warning("shard %d stopped (%s); it will be restored from its last commit", number, cause)
        self._metrics.restarted("fenced" if cause == "fenced" else "commit_failed")
        self._lost.add(number)
        self.ready = False
        if number in self.shards:
            self._chore(self.shards.pop(number).transactor.close())

    def update(self) -> bool:
        """Call this between steps. Returns whether a shard was added."""
        if self._refusal is not None:
            raise self._refusal
        assigned = self._assigned or frozenset()
        for number in self.shards.keys() - assigned:
            self._chore(self.shards.pop(number).transactor.close())
        added = False
        for number, task in list(self._restoring.items()):
            if task.done():
                del self._restoring[number]
                try:
                    self.shards[number] = task.result()
                    added = True
                except Unavailable as error:
                    self.lose(number, str(error))
            elif number not in assigned:
                self._restoring.pop(number).cancel()
        if wanted := sorted(assigned - self.shards.keys() - self._restoring.keys() - self._lost):
            log.info("restoring shards %s", wanted)
            self._announced = None
        for number in wanted:
            self._restoring[number] = asyncio.create_task(Shard.restore(number, self._layout, self._rules, self._turn))
            self._restore_began = time.monotonic()
        if self._lost and time.monotonic() - self._rejoined_at >= _REJOIN_SECONDS:
            self._rejoined_at = time.monotonic()
            self.rejoin()

        self.ready = self._assigned is not None and self.shards.keys() == assigned
        if self.ready and self._announced != sorted(assigned):
            self._announced = sorted(assigned)
            sessions = sum(len(shard.engine.store) for shard in self.shards.values())
            log.info("ready: %d of %d shards, %s live sessions", len(assigned), self._layout.homes, f"{sessions:,}")
        return added

    async def close(self) -> None:
        for task in self._restoring.values():
            task.cancel()
        closing = [shard.transactor.close() for shard in self.shards.values()]
        await asyncio.gather(*closing, *self._restoring.values(), return_exceptions=True)

    def _chore(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._chores.add(task)
        task.add_done_callback(self._chores.discard)
