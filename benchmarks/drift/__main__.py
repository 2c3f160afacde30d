"""False alarms and delay of drift detection, on simulated streams. No figure depends on the machine.

python -m benchmarks.drift [alarms] [delay] [others] [floor] [onset]      `delay` needs river
"""

import argparse
import statistics
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.drift.cases import COMPARED, LAYOUTS, OTHERS, PLAIN, QUIET, SEED, STEADY, TUNING, Case
from benchmarks.drift.streams import Change, Shape, Stream, simulate
from monitor.core.rules import Rules
from monitor.files.replay import replay
from monitor.stats.drift.fleet import Fleet
from monitor.stats.drift.record import Drift

BUDGET = 100_000
Delays = list[list[int]]  # by layout and run


def starts(stream: Stream, budget: int | None = BUDGET) -> list[Drift]:
    """From the fleet stage alone, which is many times quicker than a replay."""
    fleet = Fleet(Rules(false_alarm_budget=budget), ordered=True)
    fleet.add(stream.tally(), 0)
    return [record for record in fleet.finish() if record.state == "started"]


def replayed(stream: Stream) -> list[Drift]:
    with tempfile.TemporaryDirectory() as folder:
        records = replay(*stream.write(Path(folder)), Rules(false_alarm_budget=BUDGET)).drifts
    return [record for record in records if record.state == "started"]


def delay_of(case: Case, stream: Stream, records: list[Drift]) -> int:
    found = [int(stream.times.searchsorted(record.ts)) for record in records if record.signal == case.signal]
    return first_after_change(case, iter(found))


def first_after_change(case: Case, rows: Iterator[int]) -> int:
    return next((row - QUIET + 1 for row in rows if row >= QUIET), case.horizon)


def streams_of(case: Case, runs: int) -> Iterator[list[Stream]]:
    for index, (icc, concurrent) in enumerate(LAYOUTS):
        shape, seed = Shape(case.rate, icc, concurrent), SEED + 1000 * index
        yield [simulate(shape, QUIET + case.horizon, seed + run, case.change) for run in range(runs)]


def cell(case: Case, delays: Delays) -> str:
    """Mean delay, independent / clustered."""
    missed = (np.array(delays) >= case.horizon).mean()
    return f"{np.mean(delays[0]):,.0f} / {np.mean(delays[1:]):,.0f}" + (f" ({missed:.0%} missed)" if missed else "")


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def alarms(options: argparse.Namespace) -> None:
    row("steady stream", "false episodes a million: in streams of 1,000,000", "in streams of 4,000")
    for index, shape in enumerate(TUNING if options.tuning else STEADY):
        seed = (0 if options.tuning else SEED) + 1000 * index
        long = sum(len(starts(simulate(shape, 1_000_000, seed + run))) for run in range(options.millions))
        short = sum(len(starts(simulate(shape, 4000, seed + 100 + run))) for run in range(250 * options.millions))
        row(shape, f"{long / options.millions:.1f}", f"{short / options.millions:.1f}")


def delay(options: argparse.Namespace) -> None:
    from benchmarks.drift import peers

    def steady(shapes: list[Shape], signal: str) -> Iterator[Stream]:
        for index, shape in enumerate(shapes):
            if signal != "confidence" or shape.confidence != "none":
                yield simulate(shape, 300_000, SEED + 1000 * index)

    steps: dict[tuple[str, str, str], int] = {}
    for peer in peers.PEERS:
        for signal in "surprise_rate", "confidence":
            plain = steps[peer, "plain", signal] = peers.tune(peer, signal, steady(PLAIN, signal), BUDGET)
            every = steps[peer, "all", signal] = peers.tune(peer, signal, steady(STEADY, signal), BUDGET, plain)
            print(f"{peer}, {signal}: {peers.setting(peer, plain)} (plain), {peers.setting(peer, every)} (all)")

    rivals = [(peer, tuning) for tuning in ("plain", "all") for peer in peers.PEERS]
    ratios: dict[str, list[float]] = {"plain": [], "all": []}
    row("change", "divmon replay", *(f"{peer}, {tuning}" for peer, tuning in rivals))
    for case in COMPARED:
        ours: Delays = []
        theirs: dict[tuple[str, str], Delays] = {rival: [] for rival in rivals}
        for streams in streams_of(case, options.runs):
            ours.append([delay_of(case, stream, replayed(stream)) for stream in streams])
            for (peer, tuning), delays in theirs.items():
                detectors = (peers.PEERS[peer](steps[peer, tuning, case.signal]) for _ in streams)
                found = map(peers.alarms, detectors, (peers.values(stream, case.signal) for stream in streams))
                delays.append([first_after_change(case, rows) for rows in found])
            for tuning, values in ratios.items():
                values.append(np.mean(ours[-1]) / min(np.mean(theirs[peer, tuning][-1]) for peer in peers.PEERS))
        row(case.name, cell(case, ours), *(cell(case, delays) for delays in theirs.values()))
    for tuning, values in ratios.items():
        mean = statistics.geometric_mean(values)
        print(f"delay over the better peer's ({tuning}): geometric mean {mean:.2f}, worst case {max(values):.2f}")


def others(options: argparse.Namespace) -> None:
    row("change", "one in 100,000", "default budget, 10 predictions a second", "default budget, 10,000 a second")
    for case in COMPARED + OTHERS:
        columns: list[Delays] = [[], [], []]
        for streams in streams_of(case, options.runs):
            fast = [stream._replace(times=(stream.times - stream.times[0]) / 1000 + 1e9) for stream in streams]
            for delays, group, budget in zip(columns, (streams, streams, fast), (BUDGET, None, None), strict=True):
                delays.append([delay_of(case, stream, starts(stream, budget)) for stream in group])
        row(case.name, *(cell(case, delays) for delays in columns))


def floor(options: argparse.Namespace) -> None:
    row("surprise from 10% to", "runs with an episode in the 500,000 predictions that follow, at the default budget")
    for rate in 0.105, 0.11, 0.12, 0.13:
        streams = (simulate(Shape(0.1, 0.1), 700_000, SEED + run, Change(200_000, rate)) for run in range(options.runs))
        found = sum(any(record.signal == "surprise_rate" for record in starts(stream, None)) for stream in streams)
        row(f"{rate:.1%}", f"{found} of {options.runs}")


def onset(options: argparse.Namespace) -> None:
    row("change", "`since` within 30 predictions: independent", "clustered")
    for case in (
        Case("surprise 5% to 50%", 0.05, Change(QUIET, 0.5), "surprise_rate", 2000),
        Case("confidence 0.85 to 0.70", 0.1, Change(QUIET, confidence=-0.15), "confidence", 2000),
        COMPARED[2],
    ):
        near = [[_dated(case, stream) for stream in streams] for streams in streams_of(case, 5 * options.runs)]
        row(case.name, f"{np.mean(near[0]):.0%}", f"{np.mean(near[1:]):.0%}")


def _dated(case: Case, stream: Stream) -> bool:
    found = [record for record in starts(stream) if record.signal == case.signal and record.ts >= stream.times[QUIET]]
    return bool(found) and abs(stream.times.searchsorted(found[0].since) - QUIET) <= 30


def main() -> None:
    parts = {part.__name__: part for part in (alarms, delay, others, floor, onset)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), metavar="PART")
    parser.add_argument("--runs", type=int, default=10, help="of each change in each layout")
    parser.add_argument("--millions", type=int, default=2, help="of predictions in each steady stream")
    parser.add_argument("--tuning", action="store_true", help="count false alarms on the tuning streams instead")
    options = parser.parse_args()
    for name in options.parts:
        if name not in parts:
            parser.error(f"there is no part {name!r}; choose from {', '.join(parts)}")
        parts[name](options)
        print()


if __name__ == "__main__":
    main()
