"""Reading the flags topic: one record, and which of a session's records stands."""

from monitor.core.records.flags import SEVERITIES, Flag
from monitor.kafka.reader import KafkaRecord
from monitor.kafka.tolerant import tolerant_decoder

_flag = tolerant_decoder(Flag)


def read_flag(value: bytes | None) -> Flag:
    """A severity that this release does not know becomes `unknown`. Raises `ValueError` if `value` is no flag."""
    flag = _flag(value)
    if flag.severity not in SEVERITIES:
        flag.severity = "unknown"
    return flag


def supersedes(record: KafkaRecord, kept: KafkaRecord | None) -> bool:
    """Whether `record` of the flags topic replaces `kept`, a record with the same key that was read before it.

    Within a partition the later record stands. A session's flags are on two once the topic has gained partitions, and
    those are read in any order: then the higher revision stands, or of flags without one, the one written last.
    """
    if kept is None or record.partition == kept.partition:
        return True
    try:
        return _rank(record) > _rank(kept)
    except ValueError:  # a deletion has no revision
        return record.time > kept.time


def _rank(record: KafkaRecord) -> tuple[int, float, int]:
    flag = read_flag(record.value)
    return flag.revision, record.time, SEVERITIES.index(flag.severity)
