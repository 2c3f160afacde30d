"""Writes records to the input topics exactly once, through broker restarts, and keeps them for replay."""

import asyncio
import time
from collections import defaultdict
from contextlib import suppress
from itertools import islice
from random import Random

from aiokafka import AIOKafkaProducer
from aiokafka.errors import KafkaError, KafkaTimeoutError, UnknownTopicOrPartitionError

from monitor.config.settings import WorkerSettings
from monitor.kafka.auth.options import client_options
from monitor.kafka.topics import INPUTS, ensure_topics
from tests.faults.traffic import partition


class Feeder:
    def __init__(self, cluster, folder, partitions=2):
        self.cluster = cluster
        self.paths = [folder / f"{stream}.jsonl" for stream in INPUTS]
        self.partitions = ensure_topics(cluster, WorkerSettings(partitions=partitions), INPUTS)
        self.count = 0
        self._files = {stream: path.open("wb") for stream, path in zip(INPUTS, self.paths, strict=True)}
        self._random = Random(0)
        self._runner = asyncio.Runner()
        self._producer = self._runner.run(self._connect(enable_idempotence=True))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._runner.run(self._producer.stop())
        self._runner.close()
        for file in self._files.values():
            file.close()

    def send(self, records, slab=2000):
        """Each slab's predictions are stored before its actions are sent."""
        records = iter(records)
        while some := list(islice(records, slab)):
            self._runner.run(self._write(self._producer, some))
            self._keep(some)

    def recount(self):
        """The topics have gained partitions."""
        self.partitions = ensure_topics(self.cluster, WorkerSettings(), INPUTS)
        self._runner.run(self._refresh())
        return self.partitions

    async def _refresh(self):
        await self._producer.client.force_metadata_update()

    def transact(self, records, *, commit, meanwhile=lambda: None):
        """Write in a transaction. `meanwhile` is called while it is open."""
        records = list(records)
        producer = self._runner.run(self._connect(transactional_id=f"{self.cluster.prefix}-feeder"))
        try:
            self._runner.run(producer.begin_transaction())
            self._runner.run(self._write(producer, records))
            meanwhile()
            self._runner.run(producer.commit_transaction() if commit else producer.abort_transaction())
        finally:
            with suppress(KafkaError):
                self._runner.run(producer.stop())
        if commit:
            self._keep(records)

    def _keep(self, records):
        self.count += len(records)
        for record in records:
            self._files[record.stream].write((record.value or b"") + b"\n")
        for file in self._files.values():
            file.flush()

    async def _connect(self, **options):
        producer = AIOKafkaProducer(
            **client_options(self.cluster, asynchronous=True),
            request_timeout_ms=5000,  # short, so that a frozen broker's successor is soon found
            max_batch_size=500_000,
            **options,
        )
        await producer.start()
        return producer

    async def _write(self, producer, records):
        for stream in INPUTS:
            batches = defaultdict(lambda: [producer.create_batch()])
            now = time.time()
            for record in records:
                if record.stream == stream:
                    queue = batches[partition(record, self.partitions[stream], self._random)]
                    fields = {"key": record.key, "value": record.value, "timestamp": int((now + record.skew) * 1000)}
                    while queue[-1].append(**fields) is None:
                        queue.append(producer.create_batch())
            topic = self.cluster.topic(stream)
            await asyncio.gather(*[await _queue(producer, each, topic, n) for n in batches for each in batches[n]])


async def _queue(producer, batch, topic, number):
    """A batch that is queued is sent until it is stored. One that timed out was never queued."""
    deadline = time.monotonic() + 180
    while True:
        try:
            return await producer.send_batch(batch, topic, partition=number)
        except (KafkaTimeoutError, UnknownTopicOrPartitionError):
            if time.monotonic() > deadline:
                raise
