"""Analyse files of predictions and actions, traces or conversations, with no broker."""

import argparse
import json
from collections.abc import Callable, Iterator
from contextlib import closing

import msgspec

from monitor.baseline.learner import DEFAULT_BUDGET, held_out
from monitor.config.settings import catalogue
from monitor.core.judging.baseline import Baselines
from monitor.core.records import values
from monitor.core.records.types import Event
from monitor.core.results import Results
from monitor.errors import DivmonError
from monitor.files import outputs, summary
from monitor.files.formats.detection import with_published
from monitor.files.progress import ProgressBar
from monitor.files.replay import Findings, replay
from monitor.files.text import render
from monitor.garbage import collect_seldom
from monitor.sdk.opinions import endpoint_adviser
from monitor.terminal import note

GROUPS = ("rules", "opinions")
BUDGET_HELP = "share of sessions like these that may be flagged high (default: 2%%)"
_OUTPUTS = {
    "signatures": "write the signatures, as JSON Lines",
    "flags": "write each change of each session's flag, as JSON Lines",
    "drift": "write the start and end of each drift episode, as JSON Lines",
    "html": "write a report, as one self-contained page",
}


class _NextFile(argparse.Action):
    """The last file is the actions. With `nargs="?"`, no flag could stand between the two."""

    def __call__(self, parser: object, namespace: argparse.Namespace, path: object, flag: object = None) -> None:
        namespace.predictions, namespace.actions = namespace.actions, path


def add_files(parser: argparse.ArgumentParser) -> None:
    text = (
        "JSON Lines, one JSON array or CSV, plain or .gz; - is standard input. The actions may also be conversations, "
        "traces, a coding agent's logs, or a folder of such files. A single file may hold predictions too, in rows "
        "whose type says so"
    )
    parser.add_argument("actions", action=_NextFile, metavar="[PREDICTIONS] ACTIONS", help=text)
    parser.add_argument("predictions", action=_NextFile, help=argparse.SUPPRESS).required = False
    text = "take the files in this order even if they look swapped"
    parser.add_argument("--as-given", action="store_true", help=text)
    add_span_attributes(parser)


def add_span_attributes(parser: argparse.ArgumentParser) -> None:
    for setting in catalogue():
        if setting.name in ("otlp_session_attribute", "otlp_step_attribute"):
            parser.add_argument(setting.flag, metavar="ATTRIBUTE", help=setting.description)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_files(parser)
    parser.add_argument("--learn", action="store_true", help="judge each session by a baseline of the others")
    parser.add_argument("--budget", metavar="RATE", type=parse_budget, help=f"with --learn, the {BUDGET_HELP}")
    parser.add_argument("--json", action="store_true", help="print the totals as one JSON object")
    parser.add_argument("--detail", action="store_true", help="list every high session, tool and agent")
    for name, text in _OUTPUTS.items():
        parser.add_argument(f"--{name}", metavar="FILE", help=text)
    parser.add_argument(
        "--fail-over",
        metavar="RATE",
        type=parse_rate,
        help="exit 1 if the surprise rate is above this, or if the files could not be compared",
    )
    parser.add_argument(
        "--trace-url", metavar="URL", help="where the report links to a trace: a URL with {trace_id} in it"
    )


def parse_rate(text: str) -> float:
    rate = values.confidence(text)
    if rate is None:
        raise argparse.ArgumentTypeError(f"{text!r} is not a rate from 0 to 1, such as 0.05 or 5%")
    return rate


def parse_budget(text: str) -> float:
    rate = parse_rate(text)
    if not 1e-6 <= rate <= 0.5:
        raise argparse.ArgumentTypeError(f"{text!r} is not a rate above 0 and up to 50%, such as 0.02 or 2%")
    return rate


def main(args: argparse.Namespace) -> int:
    targets = {f"--{name}": getattr(args, name) for name in _OUTPUTS if getattr(args, name) is not None}
    piped = [flag for flag, path in targets.items() if path == outputs.STANDARD_OUTPUT]
    if len(piped) + args.json > 1:
        raise DivmonError(f"{' and '.join(piped + ['--json'] * args.json)} cannot share standard output; name a file")
    outputs.check_targets(
        targets, filter(None, (args.predictions, args.actions, args.config, args.settings.rules.baseline))
    )

    collect_seldom()
    report = None
    if args.html:
        from monitor.web.report import Report

        report = Report(args.settings.http.trace_url)

    with closing(outputs.Lines(outputs.by_time)) as signatures, closing(outputs.Lines(outputs.by_session)) as flags:

        def keep(results: Results) -> None:
            if args.signatures:
                signatures.add(results.signatures)
            if args.flags:
                flags.add(results.flags)
            if report is not None:
                report.add(results)

        findings = replay(
            args.predictions,
            args.actions,
            args.settings.rules if args.learn else with_published(args.settings.rules, args.actions),
            each=keep,
            progress=ProgressBar(shown=True),
            as_given=args.as_given,
            http=args.settings.http,
            learn=_learner(args),
            adviser=endpoint_adviser(args.settings.opinions),
        )
        drifts = [msgspec.json.Encoder().encode_lines(findings.drifts)]
        for path, chunks in ((args.signatures, signatures), (args.flags, flags), (args.drift, drifts)):
            if path:
                outputs.write(path, chunks)
    if report is not None:
        page = report.render(findings, filter(None, (args.predictions, args.actions)))
        outputs.write(args.html, [page.encode(errors="replace")])

    _print(findings, args, summarise=not piped)
    return 0 if args.fail_over is None else _judge(findings, args.fail_over)


def _learner(args: argparse.Namespace) -> Callable[[Iterator[Event]], Baselines] | None:
    if not args.learn:
        if args.budget is not None:
            raise DivmonError("--budget goes with --learn; a baseline that is given has its own")
        return None
    if args.settings.rules.baseline:
        raise DivmonError("give either --learn or a baseline, not both")
    return lambda events: held_out(events, args.settings.rules, args.budget or DEFAULT_BUDGET)


def _print(findings: Findings, args: argparse.Namespace, summarise: bool) -> None:
    figures = findings.totals.summary()
    if summarise and not args.json:
        print(render(findings, figures, args.detail))
        return
    for finding in findings.checks:
        note("; ".join(filter(None, (finding.message, finding.remedy))))
    if args.json:
        print(json.dumps((summary.detailed if args.detail else summary.brief)(findings, figures), indent=1))


def _judge(findings: Findings, highest: float) -> int:
    rate = findings.totals.summary().overall.surprise_rate
    if failed := [finding for finding in findings.checks if finding.level == "fail"]:
        cause = f"--fail-over cannot judge these files: {failed[0].message}"
    elif rate is None:
        cause = "--fail-over has no surprise rate to judge: no action was compared with anything"
    elif rate > highest:
        cause = f"the surprise rate, {rate:.6g}, is above {highest:g}"
    else:
        return 0
    note(cause)
    return 1
