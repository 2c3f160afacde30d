import asyncio
from random import Random

import pytest

from monitor.broker.protocol.fetcher import Fetched
from monitor.core.results import Received
from monitor.stream.read import partition, scheduler
from monitor.stream.read.partition import PartitionReader

SECONDS = 600
NOW = 1e6


def backlog(role, shard, rate, skew):
    """A reader with `rate` records a second, whose producer's clock is `skew` seconds fast."""
    count = SECONDS * rate
    records = [Received(b"{}", n, None, (1000 + n / rate + skew) * 1000) for n in range(count)]
    batches = ((records[start : start + 10], start + 10) for start in range(0, count, 10))
    found = PartitionReader(role, (role, shard), 0)
    found.accept(Fetched(count, count, batches), NOW, NOW)
    return found


@pytest.mark.parametrize("apart", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_a_fast_clock_does_not_make_unread_records_count_as_read(seed, apart, monkeypatch):
    """The 4,000 records of a deep backlog span at least 25 seconds here, and the clock is 20 seconds fast."""
    for name, value in {"DEEP": 4000, "AHEAD": 8000, "STEP_RECORDS": 1000}.items():
        monkeypatch.setattr(scheduler, name, value)
    monkeypatch.setattr(partition, "SLICE_RECORDS", 10)
    rates = Random(seed).choices([10, 10, 5] if seed else [10], k=8)
    groups = [[backlog("predictions", n, rate, 20), backlog("actions", n, rate, 0)] for n, rate in enumerate(rates)]
    readers = [each for group in groups for each in group]
    order, trailed = scheduler.FetchScheduler(lambda: NOW, lambda _: asyncio.sleep(0)), 0
    while sum(each.end - each.position for each in readers) > 8000:
        taken = asyncio.run(order.gather(groups if apart else [readers]))
        assert len({each.place[1] for each in taken}) <= 2 if apart else len(taken) > 4
        assert order.trailing <= min(1000 + each.position / rates[each.place[1]] for each in readers)
        trailed = max(trailed, order.trailing)
    assert trailed > 1000 + SECONDS / 2
