"""Check a deployment and say how to mend it. It writes nothing. Exits 1 if a check fails."""

import argparse
import json
from collections import Counter

from monitor.checks.finding import Finding
from monitor.doctor.checkup import examine
from monitor.errors import DivmonError
from monitor.terminal import printable
from monitor.wording import counted

GROUPS = ("cluster", "rules")

_MOST_SAMPLED = 200_000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    text = "check this many of the newest records of each input topic (default: 5000)"
    parser.add_argument("--sample", type=int, default=5000, metavar="RECORDS", help=text)
    parser.add_argument("--json", action="store_true", help="print the findings as one JSON object")


def main(args: argparse.Namespace) -> int:
    if not 1 <= args.sample <= _MOST_SAMPLED:
        raise DivmonError(f"--sample must be from 1 to {_MOST_SAMPLED:,}")
    findings = []
    for finding in examine(args.settings, args.sample):
        findings.append(finding)
        if not args.json:
            _show(finding)
    levels = Counter(finding.level for finding in findings)
    if args.json:
        print(json.dumps({"ok": not levels["fail"], "findings": [finding._asdict() for finding in findings]}))
    else:
        skipped = f", {counted(levels['skip'], 'check')} not made" if levels["skip"] else ""
        print(f"\n{counted(levels['fail'], 'failure')}, {counted(levels['warn'], 'warning')}{skipped}")
    return 1 if levels["fail"] else 0


def _show(finding: Finding) -> None:
    level = finding.level.upper() if finding.level in ("warn", "fail") else finding.level
    print(f"{level:<6}{finding.check:<14}{printable(finding.message)}", flush=True)
    if finding.remedy:
        print(f"{'':<20}{'note' if finding.level == 'ok' else 'remedy'}: {printable(finding.remedy)}", flush=True)
