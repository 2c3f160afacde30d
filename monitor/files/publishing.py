"""Writes records to the input topics, a whole batch at a time. That is several times cheaper than a call for each."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Coroutine, Iterable
from contextlib import suppress
from threading import Event
from typing import Any, Self

from aiokafka import AIOKafkaProducer
from aiokafka.errors import KafkaError

from monitor.config.cluster import Cluster
from monitor.config.settings import WorkerSettings
from monitor.core.results import Stream
from monitor.errors import DivmonError
from monitor.kafka.auth.options import client_options
from monitor.kafka.partitioning import partitioner
from monitor.kafka.topics import INPUTS, ensure_topics

_BATCH_BYTES = 512 << 10
_DELIVERY_SECONDS = 90
_STOP_SECONDS = 2

# It logs each retry, and a new topic always causes a few. What cannot be retried is raised.
logging.getLogger("aiokafka").addHandler(logging.NullHandler())


class Publisher:
    def __init__(self, cluster: Cluster, worker: WorkerSettings, stop: Event | None = None) -> None:
        """Once `stop` is set, a broker that does not answer is not waited for, and records may be left unsent."""
        self._stop = stop or Event()
        self._cluster = cluster
        self._partitions = ensure_topics(cluster, worker, INPUTS)
        self._runner = asyncio.Runner()
        self._producer: Any = None

    def __enter__(self) -> Self:
        try:
            self._run(self._start())
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        # Everything has been acknowledged or given up, so there is nothing to wait for.
        with self._runner, suppress(TimeoutError, KafkaError):
            if self._producer is not None:
                self._runner.run(asyncio.wait_for(self._producer.stop(), _STOP_SECONDS))

    def publish(self, stream: Stream, records: Iterable[tuple[str, bytes]]) -> None:
        """Each record is a session's id and a value. Returns once the broker has them all."""
        self._run(self._publish(stream, records))

    def _run(self, work: Coroutine[None, None, None]) -> None:
        try:
            self._runner.run(self._until_stopped(asyncio.wait_for(work, _DELIVERY_SECONDS)))
        except (KafkaError, TimeoutError) as error:
            cause = str(error) or f"no answer in {_DELIVERY_SECONDS} s"
            raise DivmonError(f"cannot send to {','.join(self._cluster.servers)}: {cause}") from None

    async def _until_stopped(self, work: Coroutine[None, None, None]) -> None:
        task = asyncio.create_task(work)
        while not (await asyncio.wait([task], timeout=0.5))[0]:
            if self._stop.is_set():
                task.cancel()
                return
        task.result()

    async def _start(self) -> None:
        self._producer = AIOKafkaProducer(
            **client_options(self._cluster, asynchronous=True),
            enable_idempotence=True,
            compression_type="zstd",
            max_batch_size=_BATCH_BYTES,
        )
        await self._producer.start()

    async def _publish(self, stream: Stream, records: Iterable[tuple[str, bytes]]) -> None:
        partition_of = partitioner(self._partitions[stream])
        placed = defaultdict(list)
        for record in records:
            placed[partition_of(record[0])].append(record)
        topic = self._cluster.topic(stream)
        await asyncio.gather(*(self._send(topic, partition, group) for partition, group in placed.items()))

    async def _send(self, topic: str, partition: int, records: list[tuple[str, bytes]]) -> None:
        batches = [self._producer.create_batch()]
        for session_id, value in records:
            # With no timestamp a record is stamped with the present. An empty batch takes a record of any size.
            while batches[-1].append(timestamp=None, key=session_id.encode(), value=value) is None:
                batches.append(self._producer.create_batch())
        for batch in batches:
            batch.close()
            delivery = await self._producer.send_batch(batch, topic, partition=partition)
            await delivery
