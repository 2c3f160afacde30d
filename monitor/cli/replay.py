"""Analyse a file of predictions and a file of actions, with no broker."""

import argparse
import gc
import json
import sys
from contextlib import closing

import msgspec

from monitor.core.records import values
from monitor.core.results import Results
from monitor.errors import DivmonError

GROUPS = ("rules",)
_OUTPUTS = {
    "signatures": "write the signatures, as JSON Lines",
    "flags": "write each change of each session's flag, as JSON Lines",
    "drift": "write the start and end of each drift episode, as JSON Lines",
    "html": "write a report, as one self-contained page",
}


def add_files(parser: argparse.ArgumentParser) -> None:
    form = "JSON Lines or one JSON array, plain or .gz; - is standard input"
    parser.add_argument("predictions", metavar="PREDICTIONS", help=f"predictions and receipts: {form}")
    parser.add_argument("actions", metavar="ACTIONS", help="actions, likewise")
    parser.add_argument(
        "--as-given", action="store_true", help="take the files in this order even if they look swapped"
    )


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_files(parser)
    parser.add_argument("--json", action="store_true", help="print the totals as one JSON object")
    parser.add_argument("--detail", action="store_true", help="with --json: add agents, coverage, drift and the rest")
    for name, text in _OUTPUTS.items():
        parser.add_argument(f"--{name}", metavar="FILE", help=text)
    parser.add_argument("--fail-over", metavar="RATE", type=_rate, help="exit 1 if the surprise rate is above this")


def _rate(text: str) -> float:
    rate = values.confidence(text)
    if rate is None:
        raise argparse.ArgumentTypeError(f"{text!r} is not a rate from 0 to 1, such as 0.05 or 5%")
    return rate


def main(args: argparse.Namespace) -> int:
    from monitor.files import outputs, summary, text
    from monitor.files.progress import OnStandardError
    from monitor.files.replay import replay
    from monitor.stats.rates.totals import Totals

    if args.detail and not args.json:
        raise DivmonError("--detail goes with --json")
    targets = {f"--{name}": getattr(args, name) for name in _OUTPUTS if getattr(args, name) is not None}
    piped = [flag for flag, path in targets.items() if path == outputs.STANDARD_OUTPUT]
    if len(piped) + args.json > 1:
        raise DivmonError(f"{' and '.join(piped + ['--json'] * args.json)} cannot share standard output; name a file")
    outputs.check_targets(targets, filter(None, (args.predictions, args.actions, args.config)))

    gc.set_threshold(50_000)  # a large fleet's figures are many objects, and in no cycle
    totals, view = Totals(), None
    if args.html:
        from monitor.web.report import render_report
        from monitor.web.view import FleetView

        view = FleetView(totals)

    with closing(outputs.SignatureLines()) as signatures, closing(outputs.FlagLines()) as flags:

        def keep(results: Results) -> None:
            if args.signatures:
                signatures.add(results.signatures)
            if args.flags:
                flags.add(results.flags)
            if view is not None:
                view.add(signatures=results.signatures, flags=results.flags)

        findings = replay(
            args.predictions,
            args.actions,
            args.settings.rules,
            each=keep,
            totals=totals,
            progress=OnStandardError(),
            as_given=args.as_given,
        )
        drifts = [msgspec.json.Encoder().encode_lines(findings.drifts)]
        for path, chunks in ((args.signatures, signatures), (args.flags, flags), (args.drift, drifts)):
            if path:
                outputs.write(path, chunks)
    if view is not None:
        view.add(drifts=findings.drifts)
        sources = [args.predictions, args.actions]
        page = render_report(view, sources=sources, sessions=findings.sessions, rejected=findings.rejected)
        outputs.write(args.html, [page.encode(errors="replace")])

    figures = totals.summary()
    if args.json:
        print(json.dumps((summary.detailed if args.detail else summary.brief)(findings, figures), indent=1))
    elif not piped:
        print(text.render(findings, figures))
    rate = figures.overall.surprise_rate
    if args.fail_over is not None and rate is None:
        print("divmon: --fail-over has no surprise rate to judge: no session both predicted and acted", file=sys.stderr)
    elif args.fail_over is not None and rate > args.fail_over:
        print(f"divmon: the surprise rate, {rate:.6g}, is above {args.fail_over:g}", file=sys.stderr)
        return 1
    return 0
