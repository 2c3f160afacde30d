"""Replay, start-up, and every other way in or out on a small and a large input."""

import json
import sys
import sysconfig
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks import report
from benchmarks.cost import Job, worker_costs
from benchmarks.inputs import stepped, write_files
from benchmarks.options import TOKEN_EVENTS, Options
from benchmarks.probes import PROBES
from benchmarks.process import DIVMON, Usage, timed
from benchmarks.topics import scratch
from monitor.errors import DivmonError
from monitor.sdk.self_model import SelfModel

ROWS = ("replay", "replay-large", "start", *PROBES)
_STARTS = 9


async def run(options: Options) -> None:
    with TemporaryDirectory(prefix="divmon-benchmark-") as folder:
        if options.wants("replay") or options.wants("replay-large"):
            await _replay(options, Path(folder))
        if options.wants("start"):
            await _start(options, Path(folder))
        if any(map(options.wants, PROBES)):
            await _small_and_large(options, Path(folder))


async def _replay(options: Options, folder: Path) -> None:
    token = write_files(stepped(TOKEN_EVENTS), folder / "token")

    async def usage(files: Sequence[Path], events: int, flags: Sequence[str]) -> Usage:
        used, printed = await timed(*DIVMON, "replay", *files, "--json", *flags)
        totals = json.loads(printed)
        if 2 * sum(totals["outcomes"].values()) != events - events % 2:
            raise DivmonError(f"replay did not pair all of {events:,} events: {totals}")
        return used

    async def measure(files: Sequence[Path], events: int, flags: Sequence[str] = ()) -> tuple[float, int]:
        full, start_up = await usage(files, events, flags), await usage(token, TOKEN_EVENTS, flags)
        return (events - TOKEN_EVENTS) / (full.cpu - start_up.cpu), full.memory

    rows: list[tuple[str, int, list[tuple[float, int]]]] = []
    if options.wants("replay"):
        files = write_files(stepped(options.events), folder / "replay")
        writing = ("--signatures", "signatures.jsonl", "--flags", "flags.jsonl")
        rows = [(title, options.events, []) for title in ("`run`", "`replay`", "`replay --signatures --flags`")]
        with scratch(options.cluster) as cluster:
            job = await Job.of(cluster, stepped, options.events)
            for _ in range(options.runs):
                (cost,) = (await worker_costs(cluster, {"worker": job}, 1))["worker"]
                rows[0][2].append((cost.rate, cost.memory))
                rows[1][2].append(await measure(files, options.events))
                rows[2][2].append(await measure(files, options.events, writing))
    worker = [rate for rate, _ in rows[0][2]] if rows else []
    if options.wants("replay-large"):
        events = 10 * options.events
        files = write_files(stepped(events, events // 100), folder / "replay")
        rows.append((f"`replay`, {events // 100:,} sessions, once", events, [await measure(files, events)]))
    report.table(
        "Replay",
        ("", "events", "events / CPU-s", "÷ the worker", "peak MB"),
        (
            (
                title,
                f"{events:,}",
                report.spread(rate for rate, _ in runs),
                report.ratio((rate for rate, _ in runs), worker) if len(runs) == len(worker) else "",
                report.spread(memory / report.MB for _, memory in runs),
            )
            for title, events, runs in rows
        ),
        "Simulated stepped pairs, from plain JSON Lines files in order of time.",
    )


async def _start(options: Options, folder: Path) -> None:
    model = SelfModel("steward", folder / "self-model.json")
    for number in range(50):
        model.learn("coding", {"fact": f"module {number} has tests"})
    divmon = Path(sysconfig.get_path("scripts"), "divmon")
    commands: dict[str, tuple[object, ...]] = {
        '`python -c "import json, argparse"`': (sys.executable, "-c", "import json, argparse"),
        "`divmon --help`": (divmon, "--help"),
        "`divmon self-model --summary`": (divmon, "self-model", "--summary"),
    }
    times: dict[str, list[float]] = {title: [] for title in commands}
    for _ in range(options.runs):
        for title, command in commands.items():
            starts = [await timed(*command, SELF_MODEL_FILE=model.path, AGENT_NAME="steward") for _ in range(_STARTS)]
            times[title].append(1000 * median(used.wall for used, _ in starts))
    bare = next(iter(times.values()))
    rows = ((title, report.spread(runs), report.ratio(runs, bare)) for title, runs in times.items())
    report.table("Start-up", ("", "ms", "÷ bare Python"), rows, f"Wall time; a run is the median of {_STARTS} starts.")


async def _small_and_large(options: Options, folder: Path) -> None:
    rows = []
    for name, probe in PROBES.items():
        if options.wants(name):
            large = options.scaled(probe.large) if probe.scales else probe.large
            sizes = (max(large // 100, probe.least), max(large, probe.least))
            timings = []
            for size in sizes:
                with scratch(options.cluster) as cluster:
                    timings.append(await probe.measure(cluster, folder, size, options.runs))
            report.progress(f"{name}: done")
            for title in timings[0]:
                small_runs, large_runs = (timing[title] for timing in timings)
                rows.append(
                    (
                        title,
                        f"{sizes[0]:,} and {sizes[1]:,} {probe.unit}",
                        report.spread(1000 * used.wall for used in small_runs),
                        report.spread(1000 * used.wall for used in large_runs),
                        report.spread(1000 * used.cpu for used in large_runs),
                        report.ratio((used.wall for used in large_runs), (used.wall for used in small_runs)),
                        report.spread(used.memory / report.MB for used in large_runs),
                    )
                )
    report.table(
        "A small and a large input",
        ("", "inputs", "ms, small", "ms, large", "CPU ms, large", "large ÷ small", "peak MB, large"),
        rows,
        "Wall time, as a user waits for it: a command's start-up is included. The input is simulated.",
    )
