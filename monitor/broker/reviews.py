"""Writing an operator's review of a flag, for `divmon review` and the live page."""

import getpass
import time
from collections.abc import Sequence

import msgspec

from monitor.broker.writer import write_records
from monitor.config.cluster import Cluster
from monitor.core.records.flags import Decision, Flag, Review, ReviewRecord
from monitor.errors import DivmonError
from monitor.kafka.admin import connect, patiently

MAX_NOTE_CHARACTERS = 2000
MAX_NAME_CHARACTERS = 200


def review(
    cluster: Cluster, flag: Flag, decision: Decision, by: str | None, note: str | None = None, model: str | None = None
) -> Review:
    return review_all(cluster, [flag], decision, by, note, model)[0]


def review_all(
    cluster: Cluster,
    flags: Sequence[Flag],
    decision: Decision,
    by: str | None,
    note: str | None = None,
    model: str | None = None,
) -> list[Review]:
    """Review these revisions of flags, and return once Kafka has the reviews. Any thread may call it.

    Raises `Forbidden` without the right to write reviews, and `DivmonError` for any other failure.
    """
    said = time.time(), _text(by, "name", MAX_NAME_CHARACTERS), _text(note, "note", MAX_NOTE_CHARACTERS), model
    records = [ReviewRecord(1, Review(decision, flag.revision, *said), flag) for flag in flags]
    write_records(cluster, "reviews", [(each.flag.session_id, msgspec.json.encode(each)) for each in records])
    return [each.review for each in records]


def may_review(cluster: Cluster) -> bool:
    """Whether this client may write reviews, as far as the broker says. It writes nothing."""
    with connect(cluster) as admin:
        (topic,) = patiently(lambda: admin.describe_topics([cluster.topic("reviews")]))
    rights = topic["authorized_operations"]
    return not topic["error_code"] and (rights is None or "WRITE" in rights)


def own_name() -> str | None:
    try:
        return getpass.getuser()
    except (OSError, KeyError):  # a container's user may have no name
        return None


def _text(text: str | None, what: str, limit: int) -> str | None:
    if text and len(text) > limit:
        raise DivmonError(f"the {what} has {len(text):,} characters; shorten it to {limit:,}")
    return (text or "").strip().encode(errors="backslashreplace").decode() or None
