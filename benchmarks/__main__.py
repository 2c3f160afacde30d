"""Measure the monitor's speed and memory, and print Markdown tables."""

import argparse
import asyncio
import gc
import logging
import signal
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from benchmarks import report
from benchmarks.options import EVENTS, RATES, TOKEN_EVENTS, Options
from benchmarks.parts import intake, interfaces, live, scale, throughput, workloads
from benchmarks.topics import scratch
from monitor.broker.embedded import EmbeddedBroker
from monitor.config.cluster import Cluster
from monitor.errors import DivmonError
from monitor.kafka.admin import connect

PARTS = {
    "live": live,
    "throughput": throughput,
    "workloads": workloads,
    "scale": scale,
    "interfaces": interfaces,
    "intake": intake,
}
EMBEDDED = (
    "**No --broker was given, so this ran on the embedded broker. It ignores fetch limits, which slows some clients "
    "far more than others: these figures are unfit for comparing peers.**\n"
)


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=__doc__,
        epilog="parts, and their rows:\n" + "\n".join(f"  {n:<12}{', '.join(p.ROWS)}" for n, p in PARTS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("parts", nargs="*", metavar="PART", help="default: all")
    parser.add_argument("--broker", metavar="HOST:PORT", help="an Apache Kafka broker (default: the embedded one)")
    parser.add_argument("--events", type=int, default=EVENTS, metavar="N", help="the backlog; other sizes follow it")
    parser.add_argument("--runs", type=int, default=3, metavar="N", help="default: 3")
    parser.add_argument("--only", default="", metavar="ROW,ROW", help="measure just these rows")
    parser.add_argument("--rates", type=int, nargs="+", default=RATES, metavar="N", help="live events a second")
    parser.add_argument("--recording", type=Path, metavar="DIR", help="holds {predictions,actions}.jsonl.gz")
    args = parser.parse_args()
    args.only = frozenset(filter(None, args.only.split(",")))
    for name in set(args.parts) - PARTS.keys():
        parser.error(f"there is no part {name!r}; choose from {', '.join(PARTS)}")
    args.parts = args.parts or list(PARTS)
    rows = [row for name in args.parts for row in PARTS[name].ROWS]
    for row in args.only - set(rows):
        parser.error(f"there is no row {row!r}; choose from {', '.join(rows)}")
    if args.events < 50 * TOKEN_EVENTS or args.runs < 1 or min(args.rates) < 1:
        parser.error(f"--events must be at least {50 * TOKEN_EVENTS}, and --runs and --rates at least 1")
    if "recording" in args.only and not args.recording:
        parser.error("the row 'recording' needs --recording")
    for name in ("predictions.jsonl.gz", "actions.jsonl.gz"):
        if args.recording and not (args.recording / name).is_file():
            parser.error(f"there is no {name} in {args.recording}")
    if sys.platform != "linux":
        parser.error("CPU time and memory are read from /proc, so this needs Linux")
    return args


def main() -> int:
    args = parse()
    # Either signal unwinds the run, which ends its processes and deletes its topics.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    # A collection among millions of generated records would stall the load generator.
    gc.set_threshold(100_000)
    # New topics always cause a few retries, which aiokafka logs as warnings and errors.
    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)
    with ExitStack() as stack:
        broker = args.broker
        if not broker:
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="divmon-benchmark-"))
            broker = stack.enter_context(EmbeddedBroker(folder, 0)).address
            print(EMBEDDED)
        cluster = Cluster(broker=broker, prefix="divmon-benchmark")
        with connect(cluster):
            pass
        options = Options(
            stack.enter_context(scratch(cluster)), args.events, args.runs, args.only, args.recording, tuple(args.rates)
        )
        print(f"{report.hardware()}. Runs: {args.runs}; a cell is their median (lowest to highest).\n", flush=True)
        finished = [_run(name, options) for name in args.parts if any(map(options.wants, PARTS[name].ROWS))]
    return 0 if all(finished) else 1


def _run(part: str, options: Options) -> bool:
    """A part that fails does not cost the others their turn."""
    began = time.monotonic()
    try:
        asyncio.run(PARTS[part].run(options))
    except DivmonError as error:
        report.progress(f"benchmarks: {part} failed: {error}")
        return False
    report.progress(f"{part} took {time.monotonic() - began:.0f} s")
    return True


if __name__ == "__main__":
    try:
        sys.exit(main())
    except DivmonError as error:
        sys.exit(f"benchmarks: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
