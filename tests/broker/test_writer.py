import asyncio

import pytest

from monitor.broker.writer import Writer
from monitor.config.settings import WorkerSettings
from monitor.errors import DivmonError
from monitor.kafka.topics import ensure_topics
from tests.faults.audit import read


def write(cluster, work):
    async def run():
        writer = Writer(cluster, batch_bytes=2000)
        try:
            await work(writer)
        finally:
            await writer.close()

    ensure_topics(cluster, WorkerSettings(partitions=2), ["actions"])
    asyncio.run(run())
    return read(cluster, "actions")


def test_concurrent_calls_are_written_once_and_in_order_even_if_cancelled(cluster):
    async def work(writer):
        calls = []
        for n in range(300):
            calls.append(asyncio.create_task(writer.write({("actions", n % 2): [(None, b"%100d" % n, [])]})))
            await asyncio.sleep(0 if n % 50 else 0.01)
            if n % 7 == 0:
                calls[-1].cancel()
        await asyncio.wait(calls)

    found = write(cluster, work)
    for partition in range(2):
        assert [int(each.value) for each in found if each.partition == partition] == list(range(partition, 300, 2))


def test_a_write_to_a_partition_that_is_gone_fails_and_holds_up_no_other(cluster):
    async def work(writer):
        with pytest.raises(DivmonError, match="has no partition 5"):
            await writer.write({("actions", 5): [(None, b"lost", [])]})
        await writer.write({("actions", await writer.partitions("actions") - 1): [(None, b"kept", [])]})

    assert [each.value for each in write(cluster, work)] == [b"kept"]
