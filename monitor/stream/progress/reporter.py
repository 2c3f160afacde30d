"""Publishes the worker's progress, and hears the other workers'."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from math import inf

import msgspec

from monitor.broker.protocol.connection import Unavailable
from monitor.broker.protocol.fetcher import LATEST, Fetcher
from monitor.broker.protocol.producer import Producer
from monitor.config.cluster import Cluster
from monitor.errors import DivmonError
from monitor.kafka.progress import WorkerProgress, read_progress
from monitor.stream.clock import SharedClock, monotonic
from monitor.stream.input_faults import InputFaults
from monitor.stream.read.partition import PartitionReader

QUIET_SECONDS = 0.7


class Reporter:
    """A report only states what is already committed, so it needs no transaction, and a lost one costs only time."""

    def __init__(
        self,
        cluster: Cluster,
        alive: WorkerProgress,
        producer: Producer,
        clock: SharedClock,
        name: str,
        faults: InputFaults,
    ) -> None:
        """`alive` is the report of a worker that has nothing to say about any shard."""
        self.reader = PartitionReader("progress", (cluster.topic("progress"), 0), 0)
        self.started = False
        self._producer = producer
        self._clock = clock
        self._name = name.encode()
        self._faults = faults
        self._alive = alive
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._sent_at = -inf

    async def start(self, fetcher: Fetcher) -> None:
        """Returns once the shared clock is set."""
        await self._send(self._alive)
        self.reader.position = (await fetcher.offsets([self.reader.place], LATEST))[self.reader.place]
        self._tasks["heartbeat"] = asyncio.create_task(self._beat())
        self.started = True

    def close(self) -> None:
        for task in self._tasks.values():
            task.cancel()

    def heard(self) -> Iterator[tuple[str, WorkerProgress]]:
        """Other workers' names and reports."""
        for record in self.reader.drain():
            if record.key != self._name:
                progress = read_progress(record.value)
                if progress is None or progress.shard_count != self._alive.shard_count:
                    self._faults.stray("progress")
                else:
                    yield (record.key or b"").decode(errors="replace"), progress

    def due(self, interval: float) -> bool:
        """Whether it is time for a report. A refusal of the last one is raised here."""
        if (sending := self._tasks.get("report")) is not None:
            if not sending.done():
                return False
            sending.result()
        return monotonic() - self._sent_at >= interval

    def report(self, progress: WorkerProgress) -> None:
        self._sent_at = monotonic()
        self._tasks["report"] = asyncio.create_task(self._try_to_send(progress))

    async def _beat(self) -> None:
        """Say that the worker is alive while a step is slow, so that the others do not take it for dead."""
        while True:
            await asyncio.sleep(2 * QUIET_SECONDS)
            if monotonic() - self._sent_at >= 2 * QUIET_SECONDS:
                with suppress(DivmonError):
                    await self._try_to_send(self._alive)

    async def _try_to_send(self, progress: WorkerProgress) -> None:
        with suppress(Unavailable):
            await self._send(progress)

    async def _send(self, progress: WorkerProgress) -> None:
        if stamp := await self._producer.append(self.reader.place, self._name, msgspec.json.encode(progress)):
            self._clock.saw(stamp)
