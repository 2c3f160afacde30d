"""The worker on input of other shapes, beside stepped pairs."""

from functools import partial
from typing import NamedTuple

from benchmarks import inputs, report
from benchmarks.cost import Generator, Job, worker_costs
from benchmarks.held_out import held_out
from benchmarks.options import Options
from benchmarks.topics import Placement, crc32, murmur2, scratch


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
    "held-out": Workload("held out from tuning", held_out),
}
ROWS = (*_SIMULATED, "recording")


async def run(options: Options) -> None:
    workloads = dict(_SIMULATED)
    if options.recording:
        repeated = partial(inputs.recording, folder=options.recording)
        workloads["recording"] = Workload(f"{options.recording.resolve().name}, repeated", repeated)
    chosen = {name: workload for name, workload in workloads.items() if options.wants(name)}
    with scratch(options.cluster) as cluster:
        jobs = {
            name: await Job.of(cluster, workload.generator, round(options.events * workload.share), workload.placement)
            for name, workload in chosen.items()
        }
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
