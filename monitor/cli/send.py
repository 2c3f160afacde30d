"""Publish files of predictions and actions, traces or conversations to the input topics, merged by time."""

import argparse

from monitor.cli.replay import add_files

GROUPS = ("cluster", "rules", "worker")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_files(parser)


def main(args: argparse.Namespace) -> int:
    from monitor.files.progress import OnStandardError
    from monitor.files.send import send

    sent, rejected = send(
        args.predictions, args.actions, args.settings, progress=OnStandardError(), as_given=args.as_given
    )
    topic = args.settings.cluster.topic
    print(
        f"Sent {sent['predictions']:,} records to {topic('predictions')} and {sent['actions']:,} to {topic('actions')}"
        + (f"; {rejected:,} rejected." if rejected else ".")
    )
    return 0
