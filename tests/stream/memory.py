"""Kafka in memory, with the fetcher and producer that a worker needs, and a clock that only a test moves."""

import asyncio
import selectors
from collections import defaultdict
from itertools import count
from types import SimpleNamespace
from typing import NamedTuple

from monitor.broker.protocol.connection import Unavailable
from monitor.broker.protocol.fetcher import EARLIEST, Fetched
from monitor.broker.protocol.metadata import TopicFacts
from monitor.broker.protocol.producer import ProducerFailed
from monitor.core.results import Received
from monitor.kafka.topics import CONFIGS

EPOCH = 1_800_000_000.0
ROUND_TRIP = 0.001


class ManualLoop(asyncio.SelectorEventLoop):
    """Where another loop would wait, its clock jumps."""

    def __init__(self):
        self.now = 0.0
        selector = selectors.DefaultSelector()
        selector.select = self._jump
        super().__init__(selector)

    def time(self):
        return self.now

    def _jump(self, seconds):
        self.now += seconds
        return []


class Transaction:
    def __init__(self):
        self.state = "open"
        self.logs = []


class Entry(NamedTuple):
    record: Received | None  # None for a transaction's marker
    transaction: Transaction | None


class Log:
    def __init__(self):
        self.entries = []
        self.start = 0
        self._stable = 0

    @property
    def stable(self):
        self._stable = min(self._stable, len(self.entries))
        while self._stable < len(self.entries):
            transaction = self.entries[self._stable].transaction
            if transaction and transaction.state == "open":
                break
            self._stable += 1
        return self._stable

    def committed(self, start, end):
        entries = self.entries[start:end]
        return [record for record, owner in entries if record and (owner is None or owner.state == "committed")]


class Broker:
    def __init__(self, cluster, loop, partitions, *, topic_ids=True):
        self.cluster = cluster
        self.fetch_offsets = 50  # the most that one fetch returns of a partition
        self.down = False
        self.logs, self.ids = {}, {}
        self.group_offsets = {}
        self.commits = []  # each one's transactional id and partitions
        self.epochs = defaultdict(int)
        self.open = {}
        self._loop = loop
        self._new_id = count(1) if topic_ids else None
        for role in CONFIGS:
            self.create(role, 1 if role in ("progress", "baselines", "reviews") else partitions)

    @property
    def time(self):
        return EPOCH + self._loop.now

    def create(self, role, partitions):
        """A topic of that name is deleted first."""
        topic = self.cluster.topic(role)
        self.logs[topic] = [Log() for _ in range(partitions)]
        self.ids[topic] = self._new_id and str(next(self._new_id))
        self.group_offsets = {place: offset for place, offset in self.group_offsets.items() if place[0] != topic}

    def partitions(self, role):
        return self.logs[self.cluster.topic(role)]

    def log(self, place):
        if place[0] not in self.logs or place[1] >= len(self.logs[place[0]]):
            raise Unavailable(f"UnknownTopicOrPartitionError on {place[0]}")
        return self.logs[place[0]][place[1]]

    def write(self, place, key, value, transaction=None, skew=0):
        log = self.log(place)
        record = Received(value and bytes(value), len(log.entries), key, int((self.time + skew) * 1000))
        log.entries.append(Entry(record, transaction))
        if transaction and log not in transaction.logs:
            transaction.logs.append(log)
        return len(log.entries)

    def read(self, role):
        return [record for log in self.partitions(role) for record in log.committed(log.start, log.stable)]

    def decide(self, transactional_id, state):
        if transaction := self.open.pop(transactional_id, None):
            transaction.state = state
            for log in transaction.logs:
                log.entries.append(Entry(None, None))


class Client:
    """One worker's fetcher and producer. Each request takes effect half-way through a round trip."""

    connection = SimpleNamespace(embedded=False)

    def __init__(self, broker):
        self.broker = broker
        self.thawed = asyncio.Event()
        self.thawed.set()
        self.commit_faults = []  # "before" or "after" the broker has taken the commit
        self.fetch_fault = lambda offsets: None  # it may raise, or return True for the empty reply of a quota
        self.fetched = []

    async def trip(self):
        await asyncio.sleep(ROUND_TRIP)
        await self.thawed.wait()
        if self.broker.down:
            raise Unavailable("KafkaConnectionError")

    async def topics(self, names):
        await self.trip()
        logs = self.broker.logs
        return {name: TopicFacts(len(logs[name]), self.broker.ids[name]) for name in names if name in logs}

    async def offsets(self, places, which):
        await self.trip()
        logs = {place: self.broker.log(place) for place in places}
        return {place: log.start if which == EARLIEST else len(log.entries) for place, log in logs.items()}

    async def group_offsets(self, group, partitions):
        await self.trip()
        places = [(topic, n) for topic, count in partitions.items() for n in range(count)]
        return {place: self.broker.group_offsets.get(place, -1) for place in places}

    async def fetch(self, offsets):
        await self.trip()
        if self.fetch_fault(offsets):
            return {}
        self.fetched += offsets.items()
        found = {place: self._fetched(self.broker.log(place), offset) for place, offset in offsets.items()}
        await self.trip()
        return found

    def _fetched(self, log, offset):
        if not log.start <= offset <= len(log.entries):
            return None
        until = min(log.stable, offset + self.broker.fetch_offsets)
        return Fetched(len(log.entries), log.stable, iter([(log.committed(offset, until), until)] * (until > offset)))

    async def append(self, place, key, value):
        await self.trip()
        self.broker.write(place, key, value)
        return self.broker.time

    async def start(self, transactional_id):
        await self.trip()
        self.broker.decide(transactional_id, "aborted")
        self.broker.epochs[transactional_id] += 1
        return TransactionalClient(self, transactional_id)


class TransactionalClient:
    def __init__(self, client, transactional_id):
        self.id = transactional_id
        self._client = client
        self._broker = client.broker
        self._epoch = self._broker.epochs[transactional_id]

    async def commit(self, records, offsets, room):
        broker, ends = self._broker, {}
        try:
            await self._trip()
            transaction = broker.open[self.id] = Transaction()
            for (role, partition), outgoing in records.items():
                for key, value, _ in outgoing:
                    assert len(value or b"") <= room(role)
                    ends[role, partition] = broker.write(
                        (broker.cluster.topic(role), partition), key, value, transaction
                    )
            await self._trip()
        except Unavailable as error:
            raise ProducerFailed(str(error)) from None
        fault = self._client.commit_faults.pop() if self._client.commit_faults else None
        if fault != "before":
            broker.decide(self.id, "committed")
            broker.group_offsets |= offsets
            broker.commits.append((self.id, set(ends)))
        if fault:
            raise ProducerFailed("timed out")
        return ends

    async def _trip(self):
        await self._client.trip()
        if self._broker.epochs[self.id] != self._epoch:
            raise ProducerFailed("fenced")
