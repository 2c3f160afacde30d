"""One timing for each interface, on an input of a given size. Each checks that the work was done."""

import asyncio
import gzip
import json
import urllib.request
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import NamedTuple

from benchmarks.held_out import held_out
from benchmarks.inputs import Backlog, actions_alone, stepped, write_files
from benchmarks.parts.intake import requests_of, tool_spans
from benchmarks.population import populate
from benchmarks.process import DIVMON, Process, Usage, timed
from benchmarks.topics import count_records, load, under
from benchmarks.worker import Worker, answers, free_port, get, settle, until_quiet, where
from monitor.config.cluster import Cluster
from monitor.errors import DivmonError

# By what was timed, one for each run.
Timings = dict[str, list[Usage]]
# OpenTelemetry's batch processor sends this many spans at a time.
# Long enough for the live page to work its figures out anew.
_PAGE_CACHE_SECONDS = 3


class Probe(NamedTuple):
    measure: Callable[[Cluster, Path, int, int], Awaitable[Timings]]  # given a folder, the size and the runs
    large: int
    unit: str
    scales: bool = True  # with --events
    least: int = 1  # the smallest input that it can run on


async def _send(cluster: Cluster, folder: Path, events: int, runs: int) -> Timings:
    files = write_files(stepped(events), folder / "send")
    timings = []
    for _ in range(runs):
        target = under(cluster)
        timings.append((await timed(*DIVMON, "send", *files, *where(target)))[0])
        _expect("actions sent", await count_records(target, target.topic("actions")), events // 2)
    return {"`send`": timings}


async def _otlp(cluster: Cluster, _: Path, spans: int, runs: int) -> Timings:
    bodies = [request.body for request in requests_of(tool_spans(spans), in_json=False)]
    headers = {"Content-Type": "application/x-protobuf"}
    timings = []
    for _run in range(runs):
        target, port = under(cluster), free_port()
        with Worker(target, "--otlp-port", port) as worker:
            await worker.ready()
            before = worker.usage()
            for body in bodies:
                await get(urllib.request.Request(f"http://127.0.0.1:{port}/v1/traces", body, headers))
            timings.append(worker.usage().since(before))
        _expect("spans on the actions topic", await count_records(target, target.topic("actions")), spans)
    return {"OTLP intake by one exporter, while the worker analyses it": timings}


async def _scrape(cluster: Cluster, _: Path, agents: int, runs: int) -> Timings:
    backlog = await load(cluster, Backlog.of(stepped(100 * agents, agents, agents)))
    with Worker(cluster) as worker:
        await settle([worker], backlog)
        samples = await worker.samples("divmon_outcomes_total")
        _expect("agents in a scrape", len({sample.labels["agent"] for sample in samples if sample.value}), agents)
        await until_quiet(worker)
        return {"a scrape of `/metrics`": [await _request(worker, worker.url + "/metrics") for _ in range(runs)]}


async def _ui(cluster: Cluster, _: Path, events: int, runs: int) -> Timings:
    agents = max(events // 1000, 1)
    backlog = await load(cluster, Backlog.of(stepped(events, agents=agents)))
    with Worker(cluster) as worker:
        await settle([worker], backlog)
        await worker.stop()
    port = free_port()
    url = f"http://127.0.0.1:{port}/"

    async def complete() -> bool:
        page = (await get(url)).decode() if await answers(url + "healthz") else ""
        return _heading(agents) in page and "Still reading" not in page

    starts, pages = [], []
    for _run in range(runs):
        with Process(*DIVMON, "ui", *where(cluster), "--ui-port", port) as server:
            await server.until(complete, "showing the whole fleet", pause=0.2)
            starts.append(server.usage())
            await asyncio.sleep(_PAGE_CACHE_SECONDS)
            pages.append(await _request(server, url))
    return {
        "`ui`, from start to serving the whole fleet, an agent to 1,000 events": starts,
        "`ui`, that page again": pages,
    }


async def _html(_: Cluster, folder: Path, events: int, runs: int) -> Timings:
    agents = max(events // 1000, 1)
    files = write_files(stepped(events, agents=agents), folder / "report")
    page = folder / "report.html"
    plain, timings = [], []
    for _run in range(runs):
        page.unlink(missing_ok=True)
        plain.append((await timed(*DIVMON, "replay", *files))[0])
        timings.append((await timed(*DIVMON, "replay", *files, "--html", page))[0])
        _expect("reports of the whole fleet", int(_heading(agents) in page.read_text(encoding="utf-8")), 1)
    return {"`replay`, an agent to 1,000 events": plain, "`replay --html`, the same": timings}


async def _baselines(_: Cluster, folder: Path, actions: int, runs: int) -> Timings:
    history, baseline = write_files(actions_alone(actions), folder / "history")[1], folder / "baseline.json"
    commands = {
        "`learn`": ("learn", history, "--out", baseline),
        "`replay`, actions alone": ("replay", history),
        "`replay --baseline`": ("replay", history, "--baseline", baseline),
        "`compare --new-baseline`": ("compare", history, "--new-baseline", baseline),
        "`compare --versions`": ("compare", history, "--baseline", baseline, "--versions"),
    }
    timings = {title: [(await timed(*DIVMON, *words))[0] for _ in range(runs)] for title, words in commands.items()}
    totals = json.loads((await timed(*DIVMON, "replay", history, "--baseline", baseline, "--json"))[1])
    _expect("actions that the baseline did not judge", totals["outcomes"]["unmodeled_action"], 0)
    return timings


async def _export(cluster: Cluster, folder: Path, events: int, runs: int) -> Timings:
    await load(cluster, Backlog.of(held_out(events)))
    timings = [(await timed(*DIVMON, "export", folder / "export", *where(cluster)))[0] for _ in range(runs)]
    with gzip.open(folder / "export" / "actions.jsonl.gz") as lines:
        _expect("actions exported", sum(1 for _ in lines), await count_records(cluster, cluster.topic("actions")))
    return {"`export`": timings}


async def _restore(cluster: Cluster, _: Path, sessions: int, runs: int) -> Timings:
    await populate(cluster, sessions)
    timings = []
    for _run in range(runs):
        with Worker(cluster) as worker:
            await worker.ready()
            timings.append(worker.usage())
            _expect("sessions restored", await worker.total("divmon_sessions"), sessions)
            await worker.stop()
    return {"`run`, from start to `/readyz`": timings}


async def _request(server: Process, url: str) -> Usage:
    before = server.usage()
    await get(url)
    return server.usage().since(before)


def _heading(agents: int) -> str:
    """As the fleet's page has it in its data, and for a browser without JavaScript."""
    return f"Fleet of {agents:,} agent"


def _expect(what: str, found: int, wanted: int) -> None:
    if found != wanted:
        raise DivmonError(f"{what}: found {found:,}, and there should be {wanted:,}")


PROBES = {
    "send": Probe(_send, 1_000_000, "events"),
    "otlp": Probe(_otlp, 100_000, "spans"),
    "scrape": Probe(_scrape, 1000, "agents", scales=False),
    "ui": Probe(_ui, 1_000_000, "events"),
    "html": Probe(_html, 1_000_000, "events"),
    "learn": Probe(_baselines, 1_000_000, "actions", least=10_000),
    "export": Probe(_export, 500_000, "events"),
    "restore": Probe(_restore, 100_000, "sessions"),
}
