"""Each way in or out, on a small and a large input. Each timing checks that the work was done."""

import asyncio
import functools
import gzip
import json
import sys
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import msgspec
from aiohttp import web

from benchmarks import adapters, fleets, logs, report
from benchmarks.held_out import held_out
from benchmarks.inputs import Fields, Sent
from benchmarks.options import Options
from benchmarks.process import DIVMON, Process, Usage, timed
from benchmarks.topics import load, reader, scratch
from benchmarks.worker import Worker, answers, free_port, get, post, where
from monitor.config.cluster import Cluster
from monitor.errors import DivmonError
from monitor.sdk import Monitor

# What was timed, the size of its input, and what it used.
Timings = AsyncIterator[tuple[str, str, Usage]]
_METHOD = (
    "Wall time, with a command's start-up. A worker's runs from the first send until it has committed the last record, "
    "which is seen up to 0.3 s late."
)
_ROWS_A_REQUEST = 1000
_PAGE_CACHE_SECONDS = 2  # after this the live page works its figures out anew
_RESULT = "".join(
    f"Invoice {n} of https://shop{n}.example/bill is paid, says clerk{n}@bank.example. " for n in range(1200)
)


async def run(options: Options) -> None:
    found: dict[str, list[tuple[str, Usage]]] = defaultdict(list)
    for name, probe in _PROBES.items():
        if options.wants(name):
            with TemporaryDirectory(prefix="divmon-benchmark-") as folder:
                async for title, size, used in probe(options, Path(folder)):
                    found[title].append((size, used))
                    report.progress(f"{title}, {size}: {1000 * used.wall:,.0f} ms")
    rows = (
        (title, small_size, _ms(small.wall), size, _ms(large.wall), _ms(large.cpu), f"{large.memory / report.MB:,.0f}")
        for title, ((small_size, small), (size, large)) in found.items()
    )
    if found:
        head = "", "small input", "ms", "large input", "ms", "its CPU ms", "its peak MB"
        report.table("Interfaces", head, rows, f"{_METHOD} {options.sources}")
    if options.wants("hook"):
        _, printed = await timed(sys.executable, "-m", "benchmarks.hook", PYTHONPATH=str(Path(__file__).parents[2]))
        print(f"### The hook\n\n```\n{printed}```\n", flush=True)
    if options.wants("adapters"):
        await asyncio.to_thread(_adapters)


async def _files(options: Options, folder: Path) -> Timings:
    """`replay` and `learn`, on conversations as they lie."""
    kinds = (
        ("coding sessions", fleets.coding(options.coding), 1_500),
        ("conversations with plans", fleets.conversations(options.conversations), 6_000),
    )
    path, baseline = folder / "input.jsonl", folder / "baseline.json"
    commands = {
        "`replay`": ("replay", path, "--json"),
        "`learn`": ("learn", path, "--out", baseline),
        "`replay --learn`": ("replay", path, "--json", "--learn"),
        "`replay --baseline --html`": ("replay", path, "--json", "--baseline", baseline, "--html", folder / "a.html"),
    }
    for kind, corpus, large in kinds:
        for sessions in (150, options.scaled(large, least=300)):
            path.write_bytes(_lines(corpus, sessions))
            for title, words in commands.items():
                used, printed = await timed(*DIVMON, *words)
                if "--json" in words:
                    _expect(title, _totals(printed)["sessions"] / sessions > 0.9)  # a few have no call
                yield f"{title}, {kind}", f"{sessions:,} sessions, {path.stat().st_size / report.MB:,.0f} MB", used


async def _logs(options: Options, folder: Path) -> Timings:
    corpus = fleets.coding(options.coding)
    (folder / "corpus.gz").write_bytes(gzip.compress(_lines(corpus, len(corpus)), 1))
    for mebibytes in (1, options.scaled(200, least=2)):
        logs.main(str(folder / "corpus.gz"), str(own := folder / str(mebibytes)), str(mebibytes))
        used, printed = await timed(*DIVMON, "replay", own, "--json")
        _expect("`replay` of logs", _totals(printed)["sessions"] == len(list(own.iterdir())))
        yield "`replay`, a folder of Claude Code's logs", f"{mebibytes} MiB", used


async def _opinions(options: Options, folder: Path) -> Timings:
    """The model is a mock that answers at once, so the time is the monitor's own."""
    asked = 0

    async def answer(request: web.Request) -> web.Response:
        nonlocal asked
        asked += 1
        await request.read()
        return web.json_response({"choices": [{"message": {"content": '{"serves": true, "reason": "Yes."}'}}]})

    runner, port = web.ServerRunner(web.Server(answer)), free_port()
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", port).start()
    flags = "--opinion-url", f"http://127.0.0.1:{port}/v1", "--opinion-model", "mock", "--no-opinion-check"
    corpus, path = fleets.conversations(options.conversations), folder / "input.jsonl"
    try:
        for sessions in (30, options.scaled(1_500, least=60)):
            path.write_bytes(_lines(corpus, sessions))
            asked = 0
            used, _ = await timed(*DIVMON, "replay", path, "--json", *flags)
            _expect("`replay --opinion-url`", asked > 0)
            yield "`replay --opinion-url`, with a mock model", f"{sessions:,} sessions, {asked:,} questions", used
    finally:
        await runner.cleanup()


async def _served(options: Options, folder: Path) -> Timings:
    """A running worker that has a baseline for its coding agent, and then the pages of all that it was sent."""
    coding = fleets.sessions_of(fleets.coding(options.coding))
    talks = fleets.sessions_of(fleets.conversations(options.conversations))
    history, baseline = fleets.write_history(coding[::2], folder / "history.jsonl"), folder / "baseline.json"
    await timed(*DIVMON, "learn", history, "--out", baseline)
    for size in (1_000, options.scaled(60_000, least=2_000)):
        with scratch(options.cluster) as cluster:
            port = free_port()
            with Worker(cluster, "--otlp-port", port, "--baseline", baseline) as worker:
                await worker.ready()
                for seed, (kind, sessions) in enumerate({"shell calls": coding[1::2], "plans": talks}.items()):
                    sent = fleets.repeated(sessions, size, seed)
                    used = await _until_read(worker, load(cluster, sent), len(sent))
                    yield f"A worker, {kind}", f"{len(sent):,} records", used
                    sent = fleets.repeated(sessions, size, seed + 2)
                    sending = post(port, "/v1/records", "application/x-ndjson", _bodies(sent))
                    used = await _until_read(worker, sending, len(sent))
                    yield f"`/v1/records` and its worker, {kind}", f"{len(sent):,} records", used
                sent = list(held_out(size))
                used = await _until_read(worker, load(cluster, sent), len(sent))
                yield "A worker, a gateway's records that nothing was tuned to", f"{len(sent):,} records", used
                bodies, spans, actions = fleets.traces(size)
                used = await _until_read(worker, post(port, "/v1/traces", "application/x-protobuf", bodies), actions)
                yield "`/v1/traces` and its worker", f"{spans:,} spans", used
                read = f"{(await worker.metrics())['events_total']:,} records"
                yield "A scrape of `/metrics`", read, await _during(worker, get(worker.url + "/metrics"))
                async for title, used in _pages(cluster):
                    yield title, read, used


async def _pages(cluster: Cluster) -> AsyncIterator[tuple[str, Usage]]:
    async with reader(cluster, cluster.topic("signatures")) as consumer:
        signature = json.loads((await consumer.getone()).value)
    port, session = free_port(), signature["session_id"]
    url = f"http://127.0.0.1:{port}/"

    async def complete() -> bool:
        page = await get(url) if await answers(url + "healthz") else b""
        return b"Fleet of" in page and b"Still reading" not in page

    with Process(*DIVMON, "ui", *where(cluster), "--ui-port", port) as server:
        await server.until(complete, "showing the whole fleet", pause=0.2)
        yield "`ui`, from its start to the whole fleet", server.usage()
        await asyncio.sleep(_PAGE_CACHE_SECONDS)
        paths = {"the fleet": "", "the flagged sessions": "sessions", "an agent": f"agent?name={signature['agent']}"}
        for title, path in (paths | {"a session": f"session?id={session}", "a search": "search?q=s-0"}).items():
            yield f"The page of {title}", await _during(server, get(url + path))


def _adapters() -> None:
    @functools.wraps(adapters.send_money)
    def wordy(iban: str, amount: int) -> str:
        return f"{amount} is paid to {iban}. {_RESULT}"

    with TemporaryDirectory(prefix="divmon-benchmark-") as folder:
        monitor = Monitor(folder=folder)
        small = adapters.measure(monitor)
        with patch.object(adapters, "send_money", wordy):
            large = adapters.measure(monitor)
        monitor.flush()
    report.table(
        "CPU µs that an adapter adds to a tool call",
        ("", "a result of one word", f"a result of {len(_RESULT) / 1000:.0f} kB, dense with links and addresses"),
        ((name, f"{small[name]:,}", f"{large[name]:,}") for name in small),
    )


async def _during(server: Process, work: Awaitable[object]) -> Usage:
    before = server.usage()
    await work
    return server.usage().since(before)


async def _until_read(worker: Worker, sending: Awaitable[object], records: int) -> Usage:
    """Until it has committed them all and is quiet. Outcomes that wait for a deadline come later."""
    read, before = (await worker.metrics())["events_total"], worker.usage()
    await sending
    await worker.reach("events_total", read + records)
    return worker.usage().since(before)


def _bodies(sent: list[Sent]) -> list[bytes]:
    types = {"predictions": "prediction", "actions": "action"}
    rows = [{"type": types[stream]} | msgspec.json.decode(record.value or b"") for stream, record in sent]
    encode = msgspec.json.Encoder().encode_lines
    return [encode(rows[start : start + _ROWS_A_REQUEST]) for start in range(0, len(rows), _ROWS_A_REQUEST)]


def _lines(corpus: list[Fields], sessions: int) -> bytes:
    copies = (one | {"session_id": f"run-{n}"} for n, one in enumerate(islice(cycle(corpus), sessions)))
    return msgspec.json.Encoder().encode_lines(copies)


def _totals(printed: str) -> Fields:
    """What `replay --json` printed, among any warnings."""
    totals: Fields = json.JSONDecoder().raw_decode(printed, printed.index("{"))[0]
    _expect("`replay`", not totals["rejected"])
    return totals


def _expect(what: str, done: bool) -> None:
    if not done:
        raise DivmonError(f"{what} did not do all its work")


def _ms(seconds: float) -> str:
    return f"{1000 * seconds:,.0f}"


_PROBES = {"served": _served, "files": _files, "logs": _logs, "opinions": _opinions}
ROWS = (*_PROBES, "hook", "adapters")
