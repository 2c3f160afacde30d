"""The worker on input of other shapes, beside stepped pairs."""

import asyncio
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from benchmarks import adapters, inputs, report
from benchmarks.cost import Generator, Job, worker_costs
from benchmarks.held_out import held_out
from benchmarks.logger import logged
from benchmarks.options import Options
from benchmarks.process import DIVMON, timed
from benchmarks.topics import Placement, crc32, murmur2, scratch
from monitor.sdk import Monitor


class Workload(NamedTuple):
    title: str
    generator: Generator
    placement: Placement = murmur2
    share: float = 0.5  # of --events


_SIMULATED = {
    "stepped": Workload("stepped pairs", inputs.stepped),
    "plans": Workload("plans without steps", inputs.plans),
    "receipts": Workload("short sessions with receipts", inputs.receipts),
    "large": Workload("2 KB arguments", inputs.large_arguments, share=0.2),
    "crc32": Workload("stepped pairs, placed by CRC32", inputs.stepped, crc32),
    "baseline": Workload("actions alone, with a baseline", inputs.actions_alone),
    "logger": Workload("a hand-written logger's output", logged),
    "held-out": Workload("held out from tuning", held_out),
}
ROWS = (*_SIMULATED, "adapter", "recording")
_ADAPTER_RUNS = 50


async def run(options: Options) -> None:
    with TemporaryDirectory(prefix="divmon-benchmark-") as folder:
        await _run(options, Path(folder))


async def _run(options: Options, folder: Path) -> None:
    workloads = dict(_SIMULATED)
    if options.wants("adapter"):
        await asyncio.to_thread(_record_adapter, folder)
        workloads["adapter"] = Workload("what the LangChain adapter sends", partial(inputs.recording, folder=folder))
    if options.recording:
        repeated = partial(inputs.recording, folder=options.recording)
        workloads["recording"] = Workload(f"{options.recording.resolve().name}, repeated", repeated)
    chosen = {name: workload for name, workload in workloads.items() if options.wants(name)}
    with scratch(options.cluster) as cluster:
        jobs = {
            name: await Job.of(cluster, workload.generator, round(options.events * workload.share), workload.placement)
            for name, workload in chosen.items()
        }
        if "baseline" in jobs:
            _, history = inputs.write_files(inputs.actions_alone(20_000, seed=1), folder / "history")
            await timed(*DIVMON, "learn", history, "--out", folder / "baseline.json")
            jobs["baseline"] = replace(jobs["baseline"], flags=("--baseline", folder / "baseline.json"))
        costs = await worker_costs(cluster, jobs, options.runs)

    rates = {name: [cost.rate for cost in runs] for name, runs in costs.items()}
    byte_rates = {name: [cost.byte_rate / report.MB for cost in runs] for name, runs in costs.items()}
    report.table(
        "Workloads",
        ("", "records", "bytes each", "records / CPU-s", "÷ stepped", "MB / CPU-s", "÷ stepped", "peak MB"),
        (
            (
                chosen[name].title,
                f"{job.full.records:,}",
                f"{job.full.size / job.full.records:,.0f}",
                report.spread(rates[name]),
                report.ratio(rates[name], rates["stepped"]) if "stepped" in rates else "",
                report.spread(byte_rates[name], ".1f"),
                report.ratio(byte_rates[name], byte_rates["stepped"]) if "stepped" in rates else "",
                report.spread(cost.memory / report.MB for cost in costs[name]),
            )
            for name, job in jobs.items()
        ),
        "A run ends when every event has its outcome, including those that are due only on a deadline. "
        + ("All but the last row are simulated." if "recording" in jobs else "The input is simulated."),
    )


def _record_adapter(folder: Path) -> None:
    """Real runs of the framework, with a scripted model: each a plan and ten payments."""
    monitor = Monitor(folder=folder)
    run_once = adapters.langchain(monitor)
    for _ in range(_ADAPTER_RUNS):
        run_once()
    monitor.flush()
