"""Write the input topics, the published baselines and the reviews to a folder, for `replay`, `learn` and `compare`."""

import argparse
import shlex
from pathlib import Path

from monitor.cli.flags import SINCE_HELP, parse_since
from monitor.files.export import export
from monitor.terminal import note
from monitor.wording import counted

GROUPS = ("cluster", "rules")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folder", metavar="FOLDER", type=Path, help="it is made if need be; an earlier export is replaced"
    )
    parser.add_argument("--since", metavar="WHEN", help=SINCE_HELP + "; default: all that Kafka has kept")


def main(args: argparse.Namespace) -> int:
    folder, since = args.folder, None if args.since is None else parse_since(args.since)
    written, not_objects, unread = export(folder, args.settings, since)
    for why in unread:
        note(why)
    if not_objects:
        note(f"left out {counted(not_objects, 'record')} with no JSON object; `divmon tail dead-letters` lists them")
    print(
        f"Wrote {counted(written['predictions'], 'record')} of predictions and receipts, "
        f"{counted(written['actions'], 'action')}, {counted(written['baselines'], 'baseline')} "
        f"and {counted(written['reviews'], 'review')} to {folder}."
    )
    command = ["divmon", "replay", folder]
    command += ["--config", args.config] if args.config else []
    print("To replay them:", shlex.join(map(str, command)))
    return 0
