"""Publish files of predictions and actions, traces or conversations to the input topics, merged by time."""

import argparse
from collections import Counter
from contextlib import closing

from monitor.broker.writer import Publisher
from monitor.cli.replay import add_files
from monitor.core.records.types import UnjudgedAction
from monitor.core.results import Stream
from monitor.errors import DivmonError
from monitor.files.progress import ProgressBar
from monitor.files.recording import BY_TIME, Recording
from monitor.kafka.topics import INPUTS, ensure_topics
from monitor.wording import counted

GROUPS = ("cluster", "rules", "worker")
# A batch's predictions are acknowledged before its actions are sent, so none is ever late. Actions trail the later
# predictions of their batch by the time that it takes to send, which must stay well within the grace.
BATCH_BYTES = 4 << 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_files(parser)


def main(args: argparse.Namespace) -> int:
    settings, progress = args.settings, ProgressBar(shown=True)
    recording = Recording(args.predictions, [args.actions], settings.rules, progress, args.as_given, settings.http)
    sent, rejected = Counter[Stream](), 0
    ensure_topics(settings.cluster, settings.worker, INPUTS)
    with (
        Publisher(settings.cluster) as publisher,
        closing(recording.batches("Sending", BY_TIME, BATCH_BYTES)) as batches,
    ):
        for batch in batches:
            rejected += len(batch.results.rejections)
            for stream, records in batch.streams():
                try:
                    publisher.publish(stream, [(record.session_id, record.source.value) for record in records])
                except DivmonError as error:
                    raise DivmonError(f"{error}; at least {sent.total():,} records had been sent") from None
                sent[stream] += sum(type(record) is not UnjudgedAction for record in records)
    progress.warn([finding.message for finding in recording.check()])
    topic = settings.cluster.topic
    print(
        f"Sent {counted(sent['predictions'], 'record')} to {topic('predictions')} "
        f"and {sent['actions']:,} to {topic('actions')}" + (f"; {rejected:,} rejected." if rejected else ".")
    )
    return 0
