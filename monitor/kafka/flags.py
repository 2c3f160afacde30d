"""Which of a session's flags stands."""

import msgspec

from monitor.core.outputs import SEVERITIES
from monitor.kafka.reader import KafkaRecord


class _Rank(msgspec.Struct):
    revision: int = 0
    severity: str = "unknown"


_decode = msgspec.json.Decoder(_Rank).decode


def supersedes(record: KafkaRecord, kept: KafkaRecord | None) -> bool:
    """Whether `record` of the flags topic replaces `kept`, a record with the same key that was read before it.

    Within a partition the later record stands. A session's flags are on two once the topic has gained partitions, and
    those are read in any order: then the higher revision stands.
    """
    if kept is None or record.partition == kept.partition:
        return True
    if record.value is None or kept.value is None:  # a deletion has no revision
        return record.time > kept.time
    return _rank(record) > _rank(kept)


def _rank(record: KafkaRecord) -> tuple[int, float, int]:
    """Flags from before there were revisions go by when they were written."""
    try:
        flag = _decode(record.value or b"")
    except (ValueError, RecursionError):
        flag = _Rank()
    return flag.revision, record.time, SEVERITIES.index(flag.severity if flag.severity in SEVERITIES else "unknown")
