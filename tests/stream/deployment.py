"""Real workers on the broker in memory. A test plays the consumer group, sends records and moves the clock."""

import asyncio
import json
from collections import Counter
from random import Random

import msgspec

from monitor.broker.baselines import kept_seconds
from monitor.config.settings import Settings
from monitor.core.judging.baseline import Baselines
from monitor.core.rules import Rules
from monitor.files.replay import replay
from monitor.ingest.spans import protobuf
from monitor.ingest.spans.converter import Converter
from monitor.ingest.spans.nodes import encode_records
from monitor.kafka.partitioning import partition_of
from monitor.kafka.progress import read_progress
from monitor.kafka.topics import CONFIGS, INPUTS
from monitor.stream.state.layout import Layout
from monitor.stream.worker import Worker
from tests.faults.traffic import partition
from tests.ingest.bodies import encode
from tests.stream.memory import Broker, Client, ManualLoop


class Running:
    """A worker. Once it has ended, `error` is what ended it."""

    def __init__(self, deployment, settings):
        broker = deployment.broker
        partitions = {role: len(broker.logs[settings.cluster.topic(role)]) for role in CONFIGS}
        layout = Layout(
            settings.cluster,
            deployment.shard_count,
            partitions,
            dict.fromkeys(CONFIGS, deployment.capacity),
            kept_seconds(CONFIGS["actions"]),
        )
        self.client = Client(broker)
        self.baselines = Baselines()
        self.worker = Worker(settings, layout, self.baselines, self.client, self.client)
        self.worker.assignment.rejoin = deployment.rebalance
        self.stopping = asyncio.Event()
        self.task = asyncio.create_task(self.worker.run(self.stopping))
        self._call = deployment.call

    @property
    def error(self):
        return self.task.exception() if self.task.done() and not self.task.cancelled() else None

    @property
    def status(self):
        return self._call(self.worker.status)

    def metric(self, name, **labels):
        lines = self._call(self.worker.metrics.render).decode().splitlines()
        wanted = [f'{label}="{value}"' for label, value in labels.items()]
        samples = [line for line in lines if line.startswith((name + "{", name + " "))]
        return sum(float(line.rpartition(" ")[2]) for line in samples if all(label in line for label in wanted))


class Deployment:
    def __init__(self, folder, shard_count=2, *, topic_ids=True, capacity=1 << 20, **rules):
        self.settings = Settings(rules=Rules(**{"grace": 2} | rules))
        self.shard_count = shard_count
        self.capacity = capacity
        self.loop = ManualLoop()
        self.broker = Broker(self.settings.cluster, self.loop, shard_count, topic_ids=topic_ids)
        self.members = []
        self.started = []
        self._folder = folder
        self._sent = {stream: [] for stream in INPUTS}
        self._random = Random(0)

    def close(self):
        for task in (tasks := asyncio.all_tasks(self.loop)):
            task.cancel()
        if tasks:
            self.loop.run_until_complete(asyncio.wait(tasks))
        self.loop.close()

    def call(self, function, *arguments):
        async def called():
            return function(*arguments)

        return self.loop.run_until_complete(called())

    def advance(self, seconds):
        self.loop.run_until_complete(asyncio.sleep(seconds))

    def until(self, condition, seconds=60, step=0.1):
        deadline = self.loop.now + seconds
        while not (value := condition()):
            assert self.loop.now < deadline, [each.error for each in self.started]
            self.advance(step)
        return value

    def start(self, settings=None, *, wait=True):
        self.started.append(running := self.call(Running, self, settings or self.settings))
        self.members.append(running)
        self.rebalance()
        if wait:
            self.until(lambda: all(member.status.ready for member in self.members))
        return running

    def rebalance(self):
        for number, member in enumerate(self.members):
            member.worker.assignment.assign(frozenset(range(number, self.shard_count, len(self.members))))

    def stop(self, running):
        running.stopping.set()
        self.until(running.task.done, step=0.01)
        self._drop(running)

    def kill(self, running):
        running.client.thawed.clear()
        running.task.cancel()
        self._drop(running)

    def freeze(self, running):
        """The group drops it, and it does not know."""
        running.client.thawed.clear()
        self._drop(running)

    def thaw(self, running):
        """It goes on with the shards that it had, until `join`."""
        running.client.thawed.set()

    def join(self, running):
        self.members.append(running)
        self.rebalance()

    def _drop(self, running):
        self.members.remove(running)
        self.rebalance()

    def send(self, records):
        for record in records:
            number = partition(record, len(self.broker.partitions(record.stream)), self._random)
            self.put(record.stream, record.key, record.value, number, record.skew)
            self._sent[record.stream].append(record.value)

    def export(self, spans):
        """Do what the OTLP intake does with a request."""
        converter = Converter(self.settings.rules)
        converted = converter.convert(protobuf.read(encode(spans), converter.wanted))
        for lasting, fragments in ((True, converted.lasting), (False, converted.passing)):
            for fragment in fragments:
                number = partition_of(self.shard_count, fragment.key)
                self.put("spans", None, *encode_records(lasting, [fragment]), number)

    def put(self, role, key, value, number=0, skew=0):
        self.broker.write((self.settings.cluster.topic(role), number), key, value, skew=skew)

    def values(self, role):
        return [json.loads(record.value) for record in self.broker.read(role)]

    def reports(self):
        return [read_progress(record.value) for record in self.broker.read("progress")]

    def assert_equals_replay(self, baselines=None):
        """Every session must have ended, or be about to."""
        signatures, flags = Counter(), {}

        def expect(results):
            signatures.update(map(msgspec.json.encode, results.signatures))
            flags.update({flag.session_id: json.loads(msgspec.json.encode(flag)) for flag in results.flags})

        paths = [self._folder / f"{stream}.jsonl" for stream in INPUTS]
        for path, values in zip(paths, self._sent.values(), strict=True):
            path.write_bytes(b"\n".join(values))
        replay(*paths, self.settings.rules, each=expect, baselines=baselines, drift=False, as_given=True)

        def finished():
            states = [member.status for member in self.members]
            return all(each.ready and each.lag_seconds < 1 and not each.sessions for each in states)

        self.advance(1)
        self.until(finished, step=0.5)
        self.advance(0.01)  # the last session may have ended in a commit that is still under way
        assert not any(each.error for each in self.members)
        assert signatures
        assert Counter(record.value for record in self.broker.read("signatures")) == signatures
        written = {flag["session_id"]: flag | {"revision": 0} for flag in self.values("flags")}
        assert written == {session: flag | {"revision": 0} for session, flag in flags.items()}
