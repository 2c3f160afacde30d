"""Gets what each request says to Kafka once, however often its sender sends the request."""

import asyncio
from collections import OrderedDict, defaultdict
from collections.abc import Callable
from typing import NamedTuple

from monitor.broker.protocol.producer import Outgoing
from monitor.broker.writer import Writer
from monitor.config.cluster import Cluster, Role
from monitor.errors import DivmonError
from monitor.ingest.spans.nodes import Fragment, encode_records
from monitor.kafka.partitioning import partition_of

_REMEMBERED = 10_000
_OVERHEAD_BYTES = 400  # what holding one record or fragment costs, beside its text


class Keyed(NamedTuple):
    role: Role
    key: str
    value: bytes
    headers: tuple[tuple[str, bytes], ...] = ()


class Load(NamedTuple):
    """All that one request gives Kafka."""

    waves: list[list[Keyed]]  # each is acknowledged before the next is sent
    lasting: list[Fragment]
    passing: list[Fragment]

    @property
    def size(self) -> int:
        records = sum(_OVERHEAD_BYTES + len(record.value) for wave in self.waves for record in wave)
        return records + sum(_OVERHEAD_BYTES + len(piece.nodes) for piece in self.lasting + self.passing)


def dead_letter(key: str, value: bytes, reason: str, detail: str, room: int) -> Keyed:
    """For what never reached an input topic. The value is cut to `room`."""
    about = {"reason": reason, "detail": detail, "topic": "otlp", "partition": "-1", "offset": "-1"}
    if len(value) > room:
        about["truncated"] = str(len(value))
    return Keyed("dead-letters", key[:64], value[:room], tuple((name, text.encode()) for name, text in about.items()))


class Delivery:
    """A delivery outlives a request that stops waiting for it, and the sender's next attempt joins it."""

    def __init__(self, cluster: Cluster, shard_count: int, capacity: int) -> None:
        self._shard_count = shard_count  # no further partition of the spans topic is read
        self._writer = Writer(cluster)
        self._room = capacity
        self._running: dict[object, asyncio.Task[str | None]] = {}
        self._done: OrderedDict[object, None] = OrderedDict()

    async def deliver(self, load: Load, identity: object, delivered: Callable[[], object]) -> None:
        """Returns once Kafka has it all. Raises `DivmonError`. Cancelled, it leaves the delivery on.

        `identity` tells this request from others, and `delivered` is called once for all its attempts.
        """
        if identity in self._done:
            return
        if identity not in self._running:
            if self._room <= 0:
                raise DivmonError("too much is waiting for Kafka; try again")
            size = load.size
            self._room -= size
            self._running[identity] = asyncio.create_task(self._run(load, identity, size, delivered))
        if failure := await asyncio.shield(self._running[identity]):
            raise DivmonError(failure)

    async def close(self) -> None:
        for task in list(self._running.values()):
            task.cancel()
        await self._writer.close()

    async def _run(self, load: Load, identity: object, size: int, delivered: Callable[[], object]) -> str | None:
        try:
            await self._write_fragments(load)
            for wave in filter(None, load.waves):
                await self._write_wave(wave)
        except DivmonError as error:
            return str(error)
        finally:
            self._room += size
            del self._running[identity]
        self._done[identity] = None
        if len(self._done) > _REMEMBERED:
            self._done.popitem(last=False)
        delivered()
        return None

    async def _write_wave(self, wave: list[Keyed]) -> None:
        counts = {role: await self._writer.partitions(role) for role in {record.role for record in wave}}
        placed: Outgoing = defaultdict(list)
        for role, key, value, headers in wave:
            placed[role, partition_of(counts[role], key)].append((key.encode() or None, value, list(headers)))
        await self._writer.write(placed)

    async def _write_fragments(self, load: Load) -> None:
        placed: Outgoing = defaultdict(list)
        for lasting, fragments in ((True, load.lasting), (False, load.passing)):
            by_partition: dict[int, list[Fragment]] = defaultdict(list)
            for fragment in fragments:
                by_partition[partition_of(self._shard_count, fragment.key)].append(fragment)
            for partition, own in by_partition.items():
                placed["spans", partition] += [(None, value, []) for value in encode_records(lasting, own)]
        if placed:
            await self._writer.write(placed)
