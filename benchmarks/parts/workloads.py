"""What a backlog of each kind of input costs a worker, beside another release.

A worker scores a backlog's drift only a minute after it has read it. So workers take turns to read, and then wait side
by side. What the wait itself costs is measured on a worker with next to no input, and taken off.
"""

import asyncio
from contextlib import ExitStack
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from benchmarks import fleets, report
from benchmarks.inputs import Sent, stepped
from benchmarks.options import Options
from benchmarks.process import DIVMON, Usage, timed
from benchmarks.topics import Loaded, load, scratch, under
from benchmarks.worker import Worker, free_port, importing, post
from monitor.config.cluster import Cluster
from monitor.core.rules import Rules
from monitor.stats.drift.reorder import RowBuffer

# Each row's title, and how many records or spans it has.
ROWS = {
    "coding": ("Shell calls with origins, under a baseline", 150_000),
    "conversations": ("Conversations with plans and origins", 200_000),
    "spans": ("Spans of Pydantic AI's traces, through the OTLP port", 100_000),
    "stepped": ("Stepped pairs", 1_000_000),
}
_IDLE_EVENTS = 100
_WAIT_SECONDS = RowBuffer(Rules()).longest_wait + 2


class Job(NamedTuple):
    loaded: Loaded
    count: int  # of events or spans, among which the cost is shared
    source: Cluster | None = None  # where the backlog waits
    history: Path | None = None  # what a baseline is learned from
    bodies: tuple[bytes, ...] = ()  # requests for the OTLP port


async def run(options: Options) -> None:
    releases = [None, options.release] if options.release else [None]
    with scratch(options.cluster) as cluster, TemporaryDirectory(prefix="divmon-benchmark-") as folder:
        jobs = {row: await _job(options, cluster, row, Path(folder)) for row in ROWS if options.wants(row)}
        idle = await _backlog(cluster, list(stepped(_IDLE_EVENTS)))
        turn = asyncio.Lock()
        every = {"idle": idle, **jobs}
        order = list(product(range(options.runs), every, releases))
        usages = await asyncio.gather(*(_usage(cluster, every[row], release, turn) for _, row, release in order))
    used = dict(zip(order, usages, strict=True))
    rows = []
    for row, job in jobs.items():
        costs, cells = [], []
        for release in releases:
            runs = [(used[number, row, release], used[number, "idle", release]) for number in range(options.runs)]
            costs.append([1e6 * (full.cpu - waited.cpu) / job.count for full, waited in runs])
            cells += report.spread(costs[-1], ".1f"), report.spread(full.memory / report.MB for full, _ in runs)
        ratio = [report.ratio(*costs)] if options.release else []
        rows.append((ROWS[row][0], f"{job.count:,}", f"{job.loaded.size / job.count:,.0f}", *cells, *ratio))
    other = [f"{options.release.name}: µs", "its peak MB", "this ÷ that"] if options.release else []
    report.table(
        "Workloads",
        ("", "events or spans", "bytes each", "CPU µs each", "peak MB", *other),
        rows,
        f"{options.sources} Every event had its outcome. A worker with next to no input used "
        f"{used[0, 'idle', None].cpu:.1f} CPU-s in {used[0, 'idle', None].wall:.0f} s, which is taken off.",
    )


async def _job(options: Options, cluster: Cluster, row: str, folder: Path) -> Job:
    size = options.scaled(ROWS[row][1], least=1000)
    if row == "spans":
        bodies, spans, actions = fleets.traces(size)
        return Job(Loaded(actions, actions, sum(map(len, bodies))), spans, bodies=tuple(bodies))
    if row == "stepped":
        return await _backlog(cluster, list(stepped(size)))
    if row == "conversations":
        sessions = fleets.sessions_of(fleets.conversations(options.conversations))
        return await _backlog(cluster, fleets.repeated(sessions, size))
    sessions = fleets.sessions_of(fleets.coding(options.coding))
    history = fleets.write_history(sessions[::2], folder / "history.jsonl")
    return (await _backlog(cluster, fleets.repeated(sessions[1::2], size)))._replace(history=history)


async def _backlog(within: Cluster, sent: list[Sent]) -> Job:
    loaded = await load(source := under(within), sent)
    return Job(loaded, loaded.events, source)


async def _usage(within: Cluster, job: Job, release: Path | None, turn: asyncio.Lock) -> Usage:
    with ExitStack() as stack:
        async with turn:
            port = free_port()
            flags: list[object] = ["--otlp-port", port] if job.bodies else []
            if job.history:
                baseline = job.history.with_name("baseline.json")
                await timed(*DIVMON, "learn", job.history, "--out", baseline, **importing(release))
                flags += "--baseline", baseline
            worker = stack.enter_context(Worker(under(within), *flags, source=job.source, release=release))
            # Imports cost more than a small backlog and vary from start to start, so each start's own are left out.
            start_up = await worker.start_up()
            await worker.ready()
            await post(port, "/v1/traces", "application/x-protobuf", job.bodies)
            await worker.reach("events_total", job.loaded.records)
            report.progress(f"{release or 'this tree'} has read {job.count:,} events or spans")
        await asyncio.sleep(_WAIT_SECONDS)
        await worker.rest()
        if (await worker.reach("judged", job.loaded.events))["unmodeled_action"] and job.history:
            raise worker.failure("did not judge every action by the baseline")
        return worker.usage().since(start_up)
