"""Publishes the worker's progress, and hears the other workers'."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import suppress

import msgspec
from aiokafka import AIOKafkaProducer, errors

from monitor.config.cluster import Cluster
from monitor.errors import DivmonError
from monitor.kafka.auth.options import client_options
from monitor.kafka.progress import WorkerProgress
from monitor.stream.clock import SharedClock
from monitor.stream.read.fetcher import LATEST, REQUEST_SECONDS, Fetcher, Unavailable
from monitor.stream.read.partition import PartitionReader

QUIET_SECONDS = 0.7

_decode = msgspec.json.Decoder(WorkerProgress).decode


class Reporter:
    """A report only states what is already committed, so it needs no transaction, and a lost one costs only time."""

    def __init__(self, cluster: Cluster, clock: SharedClock, name: str, homes: int) -> None:
        self.lane = PartitionReader("progress", (cluster.topic("progress"), 0), 0)
        self._clock = clock
        self._name = name.encode()
        self._alive = WorkerProgress(homes, {}, {}, {}, {}, False)
        self._producer = AIOKafkaProducer(
            **client_options(cluster, asynchronous=True), client_id="divmon", request_timeout_ms=REQUEST_SECONDS * 1000
        )
        self._sending: asyncio.Task[None] | None = None
        self._beating: asyncio.Task[None] | None = None
        self._sent_at = 0.0

    async def start(self, wire: Fetcher) -> None:
        """Returns once the shared clock is set."""
        try:
            await self._producer.start()
            await self._send(self._alive)
        except errors.TopicAuthorizationFailedError:
            raise DivmonError(
                f"this client may not write {self.lane.place[0]}; see the ACLs in docs/operations/security.md"
            ) from None
        except errors.KafkaError as error:
            raise Unavailable(type(error).__name__) from error
        self.lane.position = (await wire.offsets([self.lane.place], LATEST))[self.lane.place]
        self._beating = asyncio.create_task(self._beat())

    async def close(self) -> None:
        if self._beating is not None:
            self._beating.cancel()
        await asyncio.wait([asyncio.create_task(self._producer.stop())], timeout=1)

    def heard(self) -> Iterator[tuple[str, WorkerProgress]]:
        """Other workers' names and reports."""
        for record in self.lane.drain():
            if record.key != self._name:
                yield (record.key or b"").decode(), _decode(record.value or b"")

    def report(self, progress: WorkerProgress, *, urgent: bool) -> None:
        if (self._sending is None or self._sending.done()) and (
            urgent or time.monotonic() - self._sent_at >= QUIET_SECONDS
        ):
            self._sent_at = time.monotonic()
            self._sending = asyncio.create_task(self._try_to_send(progress))

    async def _beat(self) -> None:
        """Say that the worker is alive while a step is slow, so that the others do not take it for dead."""
        while True:
            await asyncio.sleep(2 * QUIET_SECONDS)
            if time.monotonic() - self._sent_at >= 2 * QUIET_SECONDS:
                await self._try_to_send(self._alive)

    async def _try_to_send(self, progress: WorkerProgress) -> None:
        with suppress(errors.KafkaError):
            await self._send(progress)

    async def _send(self, progress: WorkerProgress) -> None:
        stored = await self._producer.send_and_wait(self.lane.place[0], msgspec.json.encode(progress), self._name, 0)
        self._clock.saw(stored.timestamp / 1000)
