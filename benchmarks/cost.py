"""The CPU that a backlog costs, without start-up: the same program's cost for a token backlog is taken off."""

import asyncio
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple, Self

from benchmarks.inputs import Backlog, Sent
from benchmarks.options import TOKEN_EVENTS
from benchmarks.process import Usage
from benchmarks.report import progress
from benchmarks.topics import Loaded, Placement, load, murmur2, scratch, under
from benchmarks.worker import Worker, settle, until_drift_is_scored
from monitor.config.cluster import Cluster
from monitor.errors import DivmonError

Generator = Callable[[int], Iterable[Sent]]


class Cost(NamedTuple):
    records: int
    size: int
    cpu: float
    token_cpu: float
    memory: int

    @property
    def rate(self) -> float:
        return self.records / self.cpu

    @property
    def byte_rate(self) -> float:
        return self.size / self.cpu

    def __str__(self) -> str:
        return f"{self.rate:,.0f} events / CPU-s ({self.cpu:.2f} s, with {self.token_cpu:.2f} s taken off)"


@dataclass(frozen=True)
class Job:
    """A backlog, and a token one of the same kind."""

    full: Loaded
    token: Loaded
    flags: tuple[object, ...] = ()  # the worker's

    @classmethod
    async def of(cls, within: Cluster, generator: Generator, events: int, placement: Placement = murmur2) -> Self:
        """The topics are under the prefix of `within`, and are deleted with it."""
        return cls(
            await load(under(within), Backlog.of(generator(events)), placement),
            await load(under(within), Backlog.of(generator(TOKEN_EVENTS)), placement),
        )

    def cost(self, full: Usage, token: Usage) -> Cost:
        if full.cpu <= token.cpu:
            raise DivmonError(f"{self.full.records:,} events cost no more than start-up does; raise --events")
        records, size = self.full.records - self.token.records, self.full.size - self.token.size
        return Cost(records, size, full.cpu - token.cpu, token.cpu, full.memory)


async def worker_costs(within: Cluster, jobs: dict[str, Job], runs: int) -> dict[str, list[Cost]]:
    """Workers take turns to read their backlogs, and then wait for their deadlines side by side."""
    turn = asyncio.Lock()

    async def usage(backlog: Loaded, flags: tuple[object, ...]) -> Usage:
        await turn.acquire()
        read = asyncio.Event()
        passed_on = asyncio.create_task(read.wait())
        passed_on.add_done_callback(lambda _: turn.release())
        try:
            with scratch(within) as cluster, Worker(cluster, *flags, source=backlog.cluster) as worker:
                # Imports cost more than a small backlog and vary from start to start, so each start's own are left out.
                start_up = await worker.start_up()
                await settle([worker], backlog, read)
                await until_drift_is_scored(worker)
                return worker.usage().since(start_up)
        finally:
            read.set()

    flags = {job.token: job.flags for job in jobs.values()}
    tokens = {token: asyncio.create_task(usage(token, flags[token])) for token in flags}

    async def cost(name: str, job: Job) -> Cost:
        found = job.cost(await usage(job.full, job.flags), await tokens[job.token])
        progress(f"{name}: {found}")
        return found

    costs = await asyncio.gather(*(cost(name, job) for _ in range(runs) for name, job in jobs.items()))
    return {name: costs[place :: len(jobs)] for place, name in enumerate(jobs)}
