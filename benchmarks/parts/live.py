"""What an event costs while events stream in, and how soon its divergence can be read: the worker beside its peers.

One process meets every rate in turn, with the same sessions, so it starts and warms up only once. Records carry the
present time, as a fleet's do. With an old `ts`, the worker would put off scoring their drift for a minute.
"""

import asyncio
import time
from bisect import bisect_left
from collections import defaultdict
from itertools import islice
from statistics import median
from typing import NamedTuple

import msgspec
import numpy as np
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer

from benchmarks import report
from benchmarks.contenders import EXACTLY_ONCE, GUARANTEES, PEERS, Contender, check, expected_of, start
from benchmarks.inputs import SESSIONS, Sent, stepped
from benchmarks.options import Options
from benchmarks.process import Process, Usage
from benchmarks.topics import new_producer, reader, scratch, write
from benchmarks.worker import Worker
from monitor.config.cluster import Cluster
from monitor.config.settings import WorkerSettings
from monitor.core.results import Received
from monitor.core.rules import Rules
from monitor.errors import DivmonError
from monitor.kafka.topics import INPUTS, ensure_topics

ROWS = ("worker", "release", *PEERS)
_TARGET_MS = 250 + 1000 * Rules().lateness
# The first events start every session, and their divergences show that the contender is ready.
_OPENING, _OPENING_RATE = 3 * SESSIONS, 20_000
# A worker runs at its full cost only once the first deadlines fall due. The peers have none.
_WORKER_WARM_UP = Rules().grace
# The measured time is a multiple of each contender's time between commits or snapshots.
_SETTLING_SECONDS, _MEASURED_SECONDS = 3, 10
_TICK_SECONDS = 0.025
_PATIENCE_SECONDS = 60
_SATURATED = 0.9  # of a core


class Measured(NamedTuple):
    cost: float  # microseconds of CPU for each event
    load: float  # the share of a core
    median: float  # these three in milliseconds
    p99: float
    gap: float  # the longest time between two sends


Runs = dict[str, list[Measured]]  # by contender, at one rate


async def run(options: Options) -> None:
    contenders = {"worker": Contender("`divmon run`", EXACTLY_ONCE)}
    if options.release:
        contenders["release"] = Contender(f"`divmon run` of {options.release.name}", EXACTLY_ONCE)
    contenders |= PEERS
    turns = [name for name in contenders if options.wants(name)] * options.runs
    # The worker goes last too, so that its two figures show how far the machine's speed has changed.
    turns += ["worker"] if turns[:1] == ["worker"] and turns[-1] != "worker" else []
    most = _OPENING + round(max(options.size, 1) * (60 * options.rates[0] + 15 * sum(options.rates)))
    traffic = list(islice(stepped(most + 20 * SESSIONS), most))
    measured: dict[int, Runs] = {rate: defaultdict(list) for rate in options.rates}
    failures = []
    for name in turns:
        try:
            for rate, one in (await _measure(options, name, contenders[name], traffic)).items():
                measured[rate][name].append(one)
                report.progress(f"{name} at {rate:,}: {one.cost:.1f} µs, 99th percentile {one.p99:.0f} ms")
        except DivmonError as error:
            report.progress(f"{name}: {error}")
            failures.append(contenders[name].title)
    _report(contenders, measured)
    if failures:
        raise DivmonError(f"these did not write the expected divergences, and are left out: {'; '.join(failures)}")


def _report(contenders: dict[str, Contender], measured: dict[int, Runs]) -> None:
    rows, ratios = [], []
    for rate, runs in measured.items():
        costs = {name: median(one.cost for one in each) for name, each in runs.items()}
        beside = {name: f"{costs['worker'] / cost:.2f}" if "worker" in costs else "" for name, cost in costs.items()}
        for name, each in runs.items():
            cost, load, *delays = zip(*each, strict=True)
            shown = ("at least " if max(load) > _SATURATED else "") + report.spread(cost, ".1f")
            rows.append((f"{rate:,}", contenders[name].title, shown, beside[name], *map(report.spread, delays)))
        peers = sorted(costs.keys() & PEERS.keys(), key=costs.__getitem__)
        fastest = (next((name for name in peers if PEERS[name].guarantee == kind), None) for kind in GUARANTEES)
        ratios.append((f"{rate:,}", *(f"{beside[name]} ({PEERS[name].title})" if name else "" for name in fastest)))
    report.table(
        "Live",
        ("events / s", "", "CPU µs / event", "worker ÷ this", "median ms", "99th percentile ms", "longest pause ms"),
        rows,
        f"Simulated stepped pairs of {SESSIONS:,} sessions. Each row's output was exactly the expected divergences. "
        "The delay is from an action's send until a `read_committed` consumer has its divergence; the worker's should "
        f"be within {_TARGET_MS:.0f} ms. The pause is the load generator's.",
    )
    report.table("The worker's cost ÷ that of the fastest peer of each kind", ("events / s", *GUARANTEES), ratios)


class Feed:
    """Sends one contender the traffic, and reads what it writes."""

    def __init__(self, cluster: Cluster, process: Process, producer: AIOKafkaProducer, traffic: list[Sent]) -> None:
        self._cluster, self._process, self._producer, self._traffic = cluster, process, producer, traffic
        self._sent = 0
        self._sends: list[float] = []  # each took the unsent records with a `ts` up to its time
        self._arrivals: list[tuple[float, bytes]] = []

    async def follow(self, consumer: AIOKafkaConsumer) -> None:
        while True:
            fetched, now = await consumer.getmany(timeout_ms=1000), time.time()
            self._arrivals += [(now, record.value) for records in fetched.values() for record in records]

    async def play(self, rate: int, events: int) -> Usage:
        """Send a tick's worth at once. A late tick takes in all that is due. Returns what the contender used."""
        before, began, first = self._process.usage(), time.time(), self._sent
        while self._sent < first + events:
            self._sends.append(now := time.time())
            due = range(self._sent, first + min(int((now - began) * rate), events))
            stamped = [_stamped(self._traffic[place], began + (place - first) / rate) for place in due]
            await write(self._producer, self._cluster, stamped)
            self._sent = due.stop
            await asyncio.sleep(min(now + _TICK_SECONDS, began + events / rate) - time.time())
        return self._process.usage().since(before)

    async def check(self, title: str) -> None:
        """Wait for the divergences of all that has been sent."""
        expected = await asyncio.to_thread(expected_of, self._traffic[: self._sent])

        async def all_read() -> bool:
            return len(self._arrivals) >= expected.total()

        await self._process.until(all_read, "writing every divergence", patience=_PATIENCE_SECONDS)
        check(title, (value for _, value in self._arrivals), expected)

    def delays(self, start: float, end: float) -> list[float]:
        """The median and 99th percentile of the actions in that time, and the longest pause. All in milliseconds."""
        sends = np.array(self._sends[bisect_left(self._sends, start) : bisect_left(self._sends, end)])
        arrived, ts = np.array([(at, msgspec.json.decode(value)["ts"]) for at, value in self._arrivals]).T
        chosen = (sends[0] <= ts) & (ts < sends[-1])
        delays = arrived[chosen] - sends[sends.searchsorted(ts[chosen])]
        return [1000 * float(seconds) for seconds in (*np.percentile(delays, [50, 99]), np.diff(sends).max())]


async def _measure(options: Options, name: str, contender: Contender, traffic: list[Sent]) -> dict[int, Measured]:
    rates = [rate for rate in options.rates if rate <= contender.most]
    if not rates:
        return {}
    windows = {}
    with scratch(options.cluster) as cluster:
        ensure_topics(cluster, WorkerSettings(), [*INPUTS, "signatures"])
        release = options.release if name == "release" else None
        with start(contender, cluster) if contender.peer else Worker(cluster, release=release) as process:
            if isinstance(process, Worker):
                await process.ready()
            async with new_producer(cluster) as producer, reader(cluster, cluster.topic("signatures")) as consumer:
                feed = Feed(cluster, process, producer, traffic)
                following = asyncio.create_task(feed.follow(consumer))
                try:
                    await feed.play(_OPENING_RATE, _OPENING)
                    await feed.check(contender.title)
                    await feed.play(rates[0], 0 if contender.peer else options.scaled(_WORKER_WARM_UP * rates[0]))
                    for rate in rates:
                        await feed.play(rate, rate * options.scaled(_SETTLING_SECONDS, least=2))
                        began, events = time.time(), rate * options.scaled(_MEASURED_SECONDS, least=2)
                        windows[rate] = await feed.play(rate, events), events, began, time.time()
                    # The last measured actions must find the traffic as it was.
                    await feed.play(rates[-1], rates[-1])
                    await feed.check(contender.title)
                finally:
                    following.cancel()
    return {
        rate: Measured(1e6 * used.cpu / events, used.cpu / used.wall, *feed.delays(began, ended))
        for rate, (used, events, began, ended) in windows.items()
    }


def _stamped(sent: Sent, ts: float) -> Sent:
    stream, record = sent
    value, stamp = record.value or b"", int(1000 * ts)
    return stream, Received(b"%b:%.3f}" % (value[: value.rindex(b":")], stamp / 1000), 0, record.key, stamp)
