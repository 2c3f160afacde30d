import msgspec
import pytest

from monitor.kafka.progress import ShardProgress, WorkerProgress, pack_sessions, read_progress

# As the first release wrote it.
FIRST_FORMAT = b'{"homes":2,"shards":{"1":[4.0,3.0,2.0,1.0]},"routed":{},"tallies":{},"flags":{"0":7},"busy":false}'


@pytest.mark.parametrize(("count", "most_false"), [(0, 0), (1, 0), (4095, 0), (4096, 0.04), (50_000, 0.35)])
def test_no_waiting_session_is_missed_and_the_report_stays_small(count, most_false):
    waiting = {f"sessión-{number}" for number in range(count)}
    shard = ShardProgress(1, 1, 1, 1, 1, pack_sessions(waiting))
    report = msgspec.json.encode(WorkerProgress(1, {0: shard}, {}, {}, {}, False))
    shard = read_progress(report).shards[0]
    assert len(report) < 22_000
    assert all(map(shard.may_be_waiting, waiting))
    assert sum(shard.may_be_waiting(f"other-{number}") for number in range(2000)) <= most_false * 2000


def test_reports_of_earlier_and_later_releases_are_read():
    assert read_progress(FIRST_FORMAT).shards == {1: ShardProgress(4, 3, 2, 1, None, b"")}
    later = FIRST_FORMAT.replace(b"1.0]", b'1.0,0.5,"",false,null,"novel"]').replace(b"{", b'{"novel":1,', 1)
    assert read_progress(later).shards[1].judged == 0.5


@pytest.mark.parametrize(
    "value", [None, b"\xff", b"{}", FIRST_FORMAT.replace(b":2,", b":0,"), FIRST_FORMAT.replace(b'"1"', b'"2"')]
)
def test_a_stray_record_is_no_report(value):
    assert read_progress(value) is None


@pytest.mark.parametrize("sizes", [(3, 4), (3000, 3000), (5000, 3), (3, 5000)])
def test_packed_sessions_can_be_joined(sizes):
    first, second = ([f"{part}-{n}" for n in range(size)] for part, size in enumerate(sizes))
    shard = ShardProgress(0, 0, 0, 0, 0, pack_sessions(first, pack_sessions(second)))
    assert all(map(shard.may_be_waiting, first + second)) and len(shard.waiting) <= 16 << 10
    assert sum(shard.may_be_waiting(f"other-{n}") for n in range(100)) < 15
