"""A real `divmon run`, with default settings, and how to tell that it has finished a backlog."""

import asyncio
import time
import urllib.error
import urllib.request
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample

from benchmarks.process import DIVMON, Process, Usage
from benchmarks.topics import Loaded, input_topics
from monitor.config.cluster import Cluster
from monitor.core.rules import Rules
from monitor.errors import DivmonError
from monitor.ports import require_free
from monitor.stats.drift.reorder import RowBuffer

PAIRS = ("matched", "different_action", "different_args")
_COUNTERS = {"divmon_outcomes_total": "outcome", "divmon_events_total": "stream", "divmon_rejected_total": "reason"}
_QUIET = 0.25  # of a core
_LOCAL = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Worker(Process):
    def __init__(self, cluster: Cluster, *flags: object, source: Cluster | None = None) -> None:
        """It reads the input topics of `source`, if given, so that one backlog serves many runs."""
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        named = [f"--{stream}-topic={topic}" for stream, topic in input_topics(source).items()] if source else []
        super().__init__(*DIVMON, "run", *where(cluster), "--http-port", port, *named, *flags)

    async def ready(self) -> None:
        await self.until(lambda: answers(self.url + "/readyz"), "being ready")

    async def start_up(self) -> Usage:
        """What it had used when it was last known to own no shard. It may begin to read before it is ready."""
        known = Usage(0, 0, 0)

        async def owns_a_shard() -> bool:
            nonlocal known
            used = self.usage()
            with suppress(urllib.error.URLError):
                if await self.total("divmon_shards"):
                    return True
            known = used
            return False

        await self.until(owns_a_shard, "owning a shard")
        return known

    async def samples(self, *names: str) -> list[Sample]:
        lines = (await get(self.url + "/metrics")).decode().splitlines()
        wanted = "\n".join(line for line in lines if line.startswith(names))
        families = text_string_to_metric_families(wanted)
        return [sample for family in families for sample in family.samples if sample.name in names]

    async def total(self, name: str) -> int:
        return int(sum(sample.value for sample in await self.samples(name)))

    async def counters(self) -> dict[str, Counter[str]]:
        """The three main counters, each summed by one label: `outcome`, `stream` or `reason`."""
        sums: dict[str, Counter[str]] = {label: Counter() for label in _COUNTERS.values()}
        for sample in await self.samples(*_COUNTERS):
            label = _COUNTERS[sample.name]
            sums[label][sample.labels[label]] += int(sample.value)
        return sums


async def settle(workers: Sequence[Worker], backlog: Loaded, read: asyncio.Event | None = None) -> Counter[str]:
    """Wait until the workers' outcomes account for every event, and return them. `read` is set on the way."""
    outcomes: Counter[str] = Counter()
    scrape_at, gap = 0.0, 0.25

    async def settled() -> bool:
        nonlocal outcomes, scrape_at, gap
        # A scrape costs the worker CPU, so it is made only when the worker has little to do, and ever more rarely.
        if await load_of(workers, 0.2) > _QUIET or time.monotonic() < scrape_at:
            return False
        scrape_at, gap = time.monotonic() + gap, min(gap * 1.3, 3)
        scrapes = [await worker.counters() for worker in workers]
        outcomes, streams, rejected = (sum((one[by] for one in scrapes), Counter[str]()) for by in _COUNTERS.values())
        if rejected:
            raise DivmonError(f"the worker rejected some of the benchmark's records: {dict(rejected)}")
        if read and streams.total() >= backlog.records:
            read.set()
        return accounted(outcomes) >= backlog.records - backlog.pending

    for worker in workers:
        await worker.ready()
    await workers[0].until(settled, "accounting for every event", pause=0)
    if accounted(outcomes) != backlog.records - backlog.pending:
        raise DivmonError(f"{backlog.records - backlog.pending:,} events gave too many outcomes: {dict(outcomes)}")
    return outcomes


async def until_drift_is_scored(worker: Worker) -> None:
    """A backlog's outcomes wait for those that settle on a deadline, and only then cost their share of the drift."""
    await asyncio.sleep(RowBuffer(Rules()).longest_wait + 2)
    await until_quiet(worker)


async def until_quiet(process: Process) -> None:
    async def quiet() -> bool:
        return await load_of([process], 2) < _QUIET

    await process.until(quiet, "coming to rest", pause=0)


def accounted(outcomes: Counter[str]) -> int:
    return outcomes.total() + sum(outcomes[pair] for pair in PAIRS)


async def load_of(processes: Sequence[Process], seconds: float) -> float:
    """The share of a core that they use together over the next `seconds`."""
    before = [process.usage() for process in processes]
    await asyncio.sleep(seconds)
    after = [process.usage() for process in processes]
    return sum((new.cpu - old.cpu) / (new.wall - old.wall) for old, new in zip(before, after, strict=True))


def where(cluster: Cluster) -> tuple[str, ...]:
    return "--broker", ",".join(cluster.servers), "--prefix", cluster.prefix


def free_port() -> int:
    return require_free("127.0.0.1", 0, "")


async def get(request: str | urllib.request.Request) -> bytes:
    def fetch() -> bytes:
        with _LOCAL.open(request, timeout=120) as response:
            return bytes(response.read())

    return await asyncio.to_thread(fetch)


async def answers(url: str) -> bool:
    try:
        await get(url)
    except OSError:
        return False
    return True
