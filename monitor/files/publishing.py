"""Writes records to the input topics, a whole batch at a time. That is several times cheaper than a call for each."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Coroutine, Iterable
from contextlib import suppress
from threading import Event
from typing import Any, Self

from aiokafka.errors import KafkaError

from monitor.config.cluster import Cluster
from monitor.config.settings import WorkerSettings
from monitor.core.results import Stream
from monitor.errors import DivmonError
from monitor.kafka.partitioning import partitioner
from monitor.kafka.producer import adapt, async_producer, timestamp_ms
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
        self._producer = async_producer(self._cluster, max_batch_size=_BATCH_BYTES)
        await self._producer.start()

    async def _publish(self, stream: Stream, records: Iterable[tuple[str, bytes]]) -> None:
        partition_of = partitioner(self._partitions[stream])
        unsent: dict[int, list[tuple[str, bytes]]] = defaultdict(list)
        for record in records:
            unsent[partition_of(record[0])].append(record)
        topic = self._cluster.topic(stream)
        while True:
            sends = (self._send(topic, partition, group) for partition, group in unsent.items())
            errors = [error for error in await asyncio.gather(*sends, return_exceptions=True) if error]
            if not errors:
                return
            if not any(adapt(self._cluster, error) for error in errors):
                raise errors[0]
            await self._producer.stop()
            await self._start()

    async def _send(self, topic: str, partition: int, records: list[tuple[str, bytes]]) -> None:
        """Takes from `records` those that the broker has acknowledged."""
        while records:
            batch, now = self._producer.create_batch(), timestamp_ms(self._cluster)
            for session_id, value in records:
                # An empty batch takes a record of any size.
                if batch.append(timestamp=now, key=session_id.encode(), value=value) is None:
                    break
            batch.close()
            count = batch.record_count()
            await (await self._producer.send_batch(batch, topic, partition=partition))
            del records[:count]
