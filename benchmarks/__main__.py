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
from benchmarks.options import RATES, Options
from benchmarks.parts import interfaces, live, scale, workloads
from benchmarks.topics import scratch
from monitor.broker.embedded import EmbeddedBroker
from monitor.config.cluster import Cluster
from monitor.errors import DivmonError
from monitor.kafka.admin import connect

PARTS = {"workloads": workloads, "live": live, "scale": scale, "interfaces": interfaces}
_LOG = "conversations.jsonl.gz"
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
    parser.add_argument("--release", type=Path, metavar="DIR", help="the source of another release, to measure too")
    parser.add_argument("--coding", type=Path, metavar="DIR", help="recorded coding sessions (default: simulated)")
    parser.add_argument("--conversations", type=Path, metavar="DIR", help="the same for conversations with plans")
    parser.add_argument("--only", default="", metavar="ROW,ROW", help="measure just these rows")
    parser.add_argument("--rates", type=int, nargs="+", default=RATES, metavar="N", help="live events a second")
    parser.add_argument("--runs", type=int, default=1, metavar="N", help="of workloads and live (default: 1)")
    parser.add_argument("--size", type=float, default=1, metavar="X", help="scales inputs and live times (default: 1)")
    args = parser.parse_args()
    args.only = frozenset(filter(None, args.only.split(",")))
    for name in set(args.parts) - PARTS.keys():
        parser.error(f"there is no part {name!r}; choose from {', '.join(PARTS)}")
    args.parts = args.parts or list(PARTS)
    rows = [row for name in args.parts for row in PARTS[name].ROWS]
    for row in args.only - set(rows):
        parser.error(f"there is no row {row!r}; choose from {', '.join(rows)}")
    if min(args.size, args.runs, *args.rates) <= 0:
        parser.error("--size, --runs and --rates must be above 0")
    for folder, name in ((args.release, "monitor/__main__.py"), (args.coding, _LOG), (args.conversations, _LOG)):
        if folder and not (folder / name).is_file():
            parser.error(f"there is no {name} in {folder}")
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
        chosen = {name: getattr(args, name) for name in Options._fields if name != "cluster"}
        options = Options(stack.enter_context(scratch(cluster)), **chosen)
        print(f"{report.hardware()}. A cell with a range is a median (lowest to highest).\n", flush=True)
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
