import asyncio

import pytest
from aiokafka import errors

from monitor.errors import DivmonError
from monitor.stream.read.fetcher import Unavailable
from monitor.stream.transaction import _attempt


async def fail_with(error):
    async with _attempt():
        raise error


@pytest.mark.parametrize(
    "error", [errors.ProducerFenced(), errors.IllegalOperation(), AssertionError(), TimeoutError()]
)
def test_however_a_producer_fails_only_its_shard_stops(error):
    with pytest.raises(Unavailable):
        asyncio.run(fail_with(error))


def test_a_missing_right_stops_the_worker_with_its_remedy():
    with pytest.raises(DivmonError, match="ACLs"):
        asyncio.run(fail_with(errors.TopicAuthorizationFailedError("topic")))
