"""Run a simulated fleet that has an incident, a worker, the live page and, without --broker, the embedded broker."""

import argparse
import math
from contextlib import suppress

from monitor.config import settings

GROUPS = ("cluster", "worker", "http", "rules")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--duration", metavar="SECONDS", type=_seconds, default=math.inf, help="stop after this long (default: Ctrl-C)"
    )
    parser.add_argument("--fleet-only", action="store_true", help="run only the fleet, against a broker that is up")


def _seconds(text: str) -> float:
    with suppress(ValueError):
        if float(text) >= 0:
            return float(text)
    raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds")


def main(args: argparse.Namespace) -> int:
    from monitor.demo import run

    if args.fleet_only:
        run.run_fleet(args.settings, args.duration)
    else:
        flags = {setting.variable: getattr(args, setting.name, None) for setting in settings.catalogue()}
        given = {name: value for name, value in {**flags, "DIVMON_CONFIG": args.config}.items() if value is not None}
        run.run_all(args.settings, args.duration, {name: str(value) for name, value in given.items()})
    return 0
