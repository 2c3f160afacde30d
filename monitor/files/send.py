"""Publishes files to the input topics, so that a worker finds what a replay does."""

from collections import Counter
from contextlib import closing

from monitor.broker.writer import Publisher
from monitor.config.settings import Settings
from monitor.core.records.types import UnjudgedAction
from monitor.core.results import Stream
from monitor.errors import DivmonError
from monitor.files.formats.logs import SpanAttributes
from monitor.files.progress import ProgressBar
from monitor.files.recording import BY_TIME, Path, Recording
from monitor.kafka.topics import INPUTS, ensure_topics
from monitor.terminal import printable

# A batch's predictions are acknowledged before its actions are sent, so none is ever late. Actions trail the later
# predictions of their batch by the time that it takes to send, which must stay well within the grace.
BATCH_BYTES = 4 << 20


def send(
    predictions: Path | None,
    actions: Path,
    settings: Settings,
    *,
    progress: ProgressBar | None = None,
    as_given: bool = False,
) -> tuple[Counter[Stream], int]:
    """Returns how many records were sent on each stream, and how many were rejected."""
    progress, spans = progress or ProgressBar(), SpanAttributes.of(settings.http)
    recording = Recording(predictions, [actions], settings.rules, progress, as_given, spans)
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
    progress.warn([printable(finding.message) for finding in recording.check()])
    return sent, rejected
