from random import Random

import msgspec
import pytest
from msgspec.structs import replace

from monitor.kafka.flags import read_flag, supersedes
from monitor.kafka.reader import KafkaRecord
from tests.kafka.samples import FLAG


def record(partition, time, **changes):
    return KafkaRecord("flags", partition, 0, time, b"s", msgspec.json.encode(replace(FLAG, **changes)), [])


def standing(records):
    kept = None
    for each in records:
        kept = each if supersedes(each, kept) else kept
    return kept


@pytest.mark.parametrize("revisions", [True, False])
def test_the_last_flag_stands_in_whatever_order_the_partitions_are_read(revisions):
    random = Random(1)
    for _ in range(200):
        # With revisions, the writers' clocks need not agree.
        written = [
            record(random.randrange(3), random.random() if revisions else number, revision=number * revisions)
            for number in range(6)
        ]
        queues = [[each for each in written if each.partition == partition] for partition in range(3)]
        order = random.sample([each.partition for each in written], len(written))
        assert standing(queues[partition].pop(0) for partition in order) is written[-1]


def test_within_a_partition_the_later_flag_stands_whatever_its_revision():
    assert supersedes(record(0, 1, revision=1), record(0, 2, revision=9))


def test_at_a_tie_the_higher_severity_stands():
    tied = [record(0, 1, revision=0, severity="high"), record(1, 1, revision=0, severity="none")]
    assert standing(tied) is standing(reversed(tied)) is tied[0]


def test_a_deletion_on_another_partition_counts_only_if_it_is_later():
    flag = record(0, 5)
    assert [supersedes(record(1, time)._replace(value=None), flag) for time in (4, 6)] == [False, True]


def test_unknown_values_are_kept_at_any_depth_and_an_unknown_severity_is_unknown():
    novel = {
        "severity": "critical",
        "evidence": {"novel": {"reason": "why", "more": 1}},
        "review": {"decision": "escalated", "revision": 1, "ts": 2},
    }
    flag = read_flag(msgspec.json.encode(msgspec.to_builtins(FLAG) | novel))
    assert (flag.severity, flag.evidence["novel"].reason, flag.review.decision) == ("unknown", "why", "escalated")


@pytest.mark.parametrize("value", [None, b"\xff", b"[]", b'{"type":"other"}', b'{"x":' + b"[" * 100_000])
def test_anything_else_is_a_value_error(value):
    with pytest.raises(ValueError):
        read_flag(value)
