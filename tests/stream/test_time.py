from monitor.broker.protocol.fetcher import Fetched
from monitor.stream.clock import LONGEST_STEP, ShardClock
from monitor.stream.progress.watermark import WatermarkTracker
from monitor.stream.read.partition import PartitionReader


def step(clock, time, estimated=False):
    clock.reach(time, time, estimated=estimated)
    clock.settle(time)


def test_a_gap_in_reading_is_not_counted_but_a_gap_in_a_backlog_is():
    clock = ShardClock()
    step(clock, 1000)
    step(clock, 1001)
    step(clock, 4600)
    assert clock.watermark == clock.now == 1001 + LONGEST_STEP
    step(clock, 4700, estimated=True)
    assert clock.watermark == 1101 + LONGEST_STEP


def test_time_goes_on_when_the_shared_clock_is_set_back():
    clock = ShardClock()
    for time in (5000, 1000, 1001):
        step(clock, time)
    assert clock.watermark == 5001


def test_the_watermark_never_passes_what_the_shard_itself_has_seen():
    clock = ShardClock()
    step(clock, 1000)
    clock.settle(2000)
    assert clock.watermark == 1000


def test_a_promise_counts_once_what_was_sent_before_it_has_been_read():
    tracker = WatermarkTracker(2)
    tracker.offer(0, {0: 50.0})
    assert tracker.reached(0) == 0
    tracker.offer(7, {1: 40.0})
    tracker.offer(9, {1: 60.0})
    assert [tracker.reached(position) for position in (6, 7, 9)] == [0, 40, 50]


def test_a_reader_knows_time_only_from_its_fetches():
    reader = PartitionReader("actions", ("topic", 0), 0)
    reader.accept(Fetched(10, 10, iter([([], 4)])), asked=100, answered=101)
    list(reader.drain())
    assert (reader.read, reader.arrived, reader.behind) == (0, 101, True)
    reader.accept(Fetched(20, 12, iter([([], 12)])), asked=200, answered=201)
    list(reader.drain())
    assert (reader.read, reader.arrived, reader.behind) == (100, 201, False)
