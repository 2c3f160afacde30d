"""A shard's producer, and how a new owner of the shard fences the old one."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, suppress
from itertools import chain, repeat, zip_longest
from typing import Any, Self

from aiokafka import AIOKafkaProducer, TopicPartition, errors
from aiokafka.producer.message_accumulator import BatchBuilder
from aiokafka.record.default_records import DefaultRecordBatch

from monitor.config.cluster import Role
from monitor.errors import DivmonError
from monitor.kafka.auth.options import client_options
from monitor.stream.changelog import read_head
from monitor.stream.layout import Layout
from monitor.stream.outbox import Outbox, Outgoing
from monitor.stream.read.fetcher import REQUEST_SECONDS, Fetcher, Place, Unavailable

COMMIT_SECONDS = 20
_BATCH_BYTES = 900 << 10
# State is mostly fingerprints, and tallies are packed numbers: neither shrinks enough to pay for it.
_UNCOMPRESSED: tuple[Role, ...] = ("state", "tallies")
_FORBIDDEN = (
    errors.TopicAuthorizationFailedError,
    errors.GroupAuthorizationFailedError,
    errors.TransactionalIdAuthorizationFailed,
)


class Transactor:
    """After any failure it must be closed, and its shard restored: nobody knows whether the commit took effect."""

    def __init__(self, layout: Layout, shard: int, generation: int) -> None:
        self.generation = generation
        self._layout = layout
        self._producer = AIOKafkaProducer(
            **client_options(layout.cluster, asynchronous=True),
            client_id="divmon",
            transactional_id=f"{layout.cluster.group}-{shard}-{generation}",
            transaction_timeout_ms=(COMMIT_SECONDS + 10) * 1000,
            request_timeout_ms=REQUEST_SECONDS * 1000,
            retry_backoff_ms=20,
        )

    @classmethod
    async def take_over(cls, layout: Layout, shard: int, wire: Fetcher) -> Self:
        """Fence the generation that the shard's state names, and return the next, which the caller must record there.

        Starting a producer fences all earlier ones of its id. Nobody passes a generation without starting it, so only
        one producer of a shard can ever commit. The id changes because the embedded broker hides from consumers what
        a producer commits after one of its transactions was aborted, as a crashed owner's last one is.
        """
        transactor: Self | None = None
        try:
            while True:
                head = await read_head(wire, (layout.cluster.topic("state"), shard))
                generation = 0 if head is None else head.generation
                if transactor is not None:
                    if transactor.generation > generation:
                        return transactor
                    generation = max(generation, transactor.generation + 1)
                    await transactor.close()
                transactor = cls(layout, shard, generation)
                async with _attempt():
                    await transactor._producer.start()
        except BaseException:
            if transactor is not None:
                await transactor.close()
            raise

    async def commit(self, outbox: Outbox, offsets: Mapping[Place, int]) -> dict[tuple[Role, int], int]:
        """Write `outbox` and the group's `offsets` atomically. Returns the offset past each partition's last record."""
        producer, cluster = self._producer, self._layout.cluster
        queues = [zip(repeat(where), self._batches(where[0], records)) for where, records in outbox.records.items()]
        counts, sent = [], []
        async with _attempt():
            await producer.begin_transaction()
            # One batch for each partition at a time, since the producer queues no more and would wait.
            for (role, partition), batch in filter(None, chain.from_iterable(zip_longest(*queues))):
                counts.append(((role, partition), batch.record_count()))
                sent.append(await producer.send_batch(batch, cluster.topic(role), partition=partition))
            # The producer would commit a transaction some of whose batches had failed.
            stored = await asyncio.gather(*sent)
            if offsets:
                await producer.send_offsets_to_transaction(
                    {TopicPartition(*place): offset for place, offset in offsets.items()}, cluster.group
                )
            await producer.commit_transaction()
        return {where: result.offset + count for (where, count), result in zip(counts, stored, strict=True)}

    async def close(self) -> None:
        with suppress(Exception):
            await asyncio.wait([asyncio.create_task(self._producer.stop())], timeout=1)
        await self._producer.client.close()

    def _batches(self, role: Role, records: list[Outgoing]) -> Iterator[Any]:
        size = min(_BATCH_BYTES, self._layout.capacity[role] // 2)
        codec = DefaultRecordBatch.CODEC_NONE if role in _UNCOMPRESSED else DefaultRecordBatch.CODEC_ZSTD
        now = int(time.time() * 1000)
        batch = BatchBuilder(size, codec, is_transactional=1)
        for key, value, headers in records:
            # An empty batch takes a record of any size.
            while batch.append(timestamp=now, key=key, value=value, headers=headers) is None:
                yield batch
                batch = BatchBuilder(size, codec, is_transactional=1)
        yield batch


@asynccontextmanager
async def _attempt() -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(COMMIT_SECONDS):
            yield
    except _FORBIDDEN as error:
        raise DivmonError(f"the broker refused a write: {error}; see the ACLs in docs/operations/security.md") from None
    except errors.ProducerFenced as error:
        raise Unavailable("fenced") from error
    except TimeoutError as error:
        raise Unavailable("timed out") from error
    # A producer that has met a fatal error in the background fails its next call in any of several ways.
    except Exception as error:
        raise Unavailable(type(error.__cause__ or error).__name__) from error
