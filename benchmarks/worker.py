"""A real `divmon run`, with default settings, and how to tell that it has done its work."""

import asyncio
import time
import urllib.request
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from benchmarks.inputs import STREAMS
from benchmarks.process import DIVMON, Process, Usage
from monitor.config.cluster import Cluster
from monitor.ports import require_free

_PAIRS = ("matched", "different_action", "different_args")
_QUIET = 0.25  # of a core
_LOCAL = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Worker(Process):
    def __init__(
        self, cluster: Cluster, *flags: object, source: Cluster | None = None, release: Path | None = None
    ) -> None:
        """It reads the input topics of `source`, if given, so that one backlog serves many runs."""
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        named = [f"--{stream}-topic={source.topic(stream)}" for stream in STREAMS] if source else []
        super().__init__(*DIVMON, "run", *where(cluster), "--http-port", port, *named, *flags, **importing(release))

    async def ready(self) -> None:
        await self.until(lambda: answers(self.url + "/readyz"), "being ready")

    async def start_up(self) -> Usage:
        """What it had used when it was last known to own no shard. It may begin to read before it is ready."""
        known = Usage(0, 0, 0)

        async def owns_a_shard() -> bool:
            nonlocal known
            used = self.usage()
            with suppress(OSError):
                if (await self.metrics())["shards"]:
                    return True
            known = used
            return False

        await self.until(owns_a_shard, "owning a shard")
        return known

    async def metrics(self) -> Counter[str]:
        """A few of them, each summed over its labels. `judged` counts the events that have an outcome."""
        names = ("events_total", "rejected_total", "outcomes_total", "shards", "sessions", "open_events", "ready")
        lines = (await get(self.url + "/metrics")).decode().splitlines()
        wanted = "\n".join(line for line in lines if line.removeprefix("divmon_").startswith(names))
        sums = Counter[str]()
        for sample in (sample for family in text_string_to_metric_families(wanted) for sample in family.samples):
            sums[sample.name.removeprefix("divmon_")] += int(sample.value)
            if sample.name == "divmon_outcomes_total":
                sums["judged"] += int(sample.value) * (2 if sample.labels["outcome"] in _PAIRS else 1)
                sums[sample.labels["outcome"]] += int(sample.value)
        return sums

    async def reach(self, metric: str, count: int) -> Counter[str]:
        """Wait until one of its metrics is at `count`, and return them all."""
        sums, scrape_at, gap = Counter[str](), 0.0, 0.1

        async def reached() -> bool:
            nonlocal sums, scrape_at, gap
            # A scrape costs the worker CPU, so it is made only when the worker has little to do, and ever more rarely.
            if await self.load(0.1) > _QUIET or time.monotonic() < scrape_at:
                return False
            scrape_at, gap = time.monotonic() + gap, min(gap * 1.3, 3)
            sums = await self.metrics()
            if sums["rejected_total"] or sums[metric] > count:
                raise self.failure(f"should reject nothing and have {metric} at {count:,}, but has {dict(+sums)}")
            return sums[metric] == count

        await self.until(reached, f"reaching {count:,} {metric}", pause=0)
        return sums

    async def rest(self) -> None:
        async def quiet() -> bool:
            return await self.load(2) < _QUIET

        await self.until(quiet, "coming to rest", pause=0)


def importing(release: Path | None) -> dict[str, str]:
    """The variables that make `python -m monitor` run another release, on this environment's dependencies."""
    return {"PYTHONPATH": str(release.resolve())} if release else {}


def where(cluster: Cluster) -> tuple[str, ...]:
    return "--broker", ",".join(cluster.servers), "--prefix", cluster.prefix


def free_port() -> int:
    return require_free("127.0.0.1", 0, "")


async def get(request: str | urllib.request.Request) -> bytes:
    def fetch() -> bytes:
        with _LOCAL.open(request, timeout=120) as response:
            return bytes(response.read())

    return await asyncio.to_thread(fetch)


async def post(port: int, path: str, content_type: str, bodies: Iterable[bytes]) -> None:
    """As one sender does: each request when the last has its answer."""
    for body in bodies:
        await get(urllib.request.Request(f"http://127.0.0.1:{port}{path}", body, {"Content-Type": content_type}))


async def answers(url: str) -> bool:
    try:
        await get(url)
    except OSError:
        return False
    return True
