"""How soon a signature can be read while events stream in, and what a worker costs when none do."""

import asyncio
import time
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from operator import attrgetter
from typing import NamedTuple

import msgspec
import numpy as np
from aiokafka import AIOKafkaProducer

from benchmarks import report
from benchmarks.expected import Divergences, check, expected_of
from benchmarks.inputs import SESSIONS, START, Backlog, stepped
from benchmarks.options import Options
from benchmarks.topics import murmur2, publish, reader, scratch
from benchmarks.worker import Worker, load_of
from monitor.config.cluster import Cluster
from monitor.core.rules import Rules
from monitor.kafka.auth.options import client_options

ROWS = ("live", "idle")
RATE = 2 * SESSIONS  # each session takes a step a second
TARGET_MS = 250 + 1000 * Rules().lateness
_SECONDS = 15
_WARM_UP_SECONDS = 3
_IDLE_SECONDS = 10
_TICK_SECONDS = 0.025
_STAMP = attrgetter("timestamp")


class Send(NamedTuple):
    upto: int  # it held the unsent records with a time up to this, in the backlog's milliseconds
    at: float


class Run(NamedTuple):
    delays: list[float]  # milliseconds
    gap: float  # the longest time between two sends, in milliseconds
    load: float
    idle: float


async def run(options: Options) -> None:
    seconds = max(options.scaled(_SECONDS), 2) if options.wants("live") else 0
    events = RATE * (_WARM_UP_SECONDS + seconds)
    backlog, expected = Backlog.of(stepped(events)), expected_of(stepped(events))
    runs = [await _measure(options, backlog, expected) for _ in range(options.runs)]
    rows = []
    if options.wants("live"):
        for name, percentile in (("median", 50), ("99th percentile", 99), ("longest", 100)):
            delays = [float(np.percentile(one.delays, percentile)) for one in runs]
            rows.append((f"action sent to signature read, {name}, ms", report.spread(delays)))
            if percentile == 99:
                rows.append((f"the same ÷ {TARGET_MS:.0f} ms", report.ratio(delays, [TARGET_MS] * len(runs))))
        rows.append(("worker's share of a core", report.spread((one.load for one in runs), ".0%")))
        rows.append(("longest pause of the load generator, ms", report.spread(one.gap for one in runs)))
    if options.wants("idle"):
        shares = (one.idle for one in runs)
        rows.append((f"share of a core when idle, with {SESSIONS:,} live sessions", report.spread(shares, ".1%")))
    report.table(
        "Latency",
        ("", "measured"),
        rows,
        f"{RATE:,} simulated stepped events a second; the first {_WARM_UP_SECONDS} s of {_WARM_UP_SECONDS + seconds} "
        f"are left out. The reader is `read_committed`. {TARGET_MS:.0f} ms is 250 ms plus the default `--lateness`.",
    )


async def _measure(options: Options, backlog: Backlog, expected: Divergences) -> Run:
    with scratch(options.cluster) as cluster, Worker(cluster) as worker:
        await worker.ready()
        arrivals: list[tuple[float, bytes]] = []
        async with reader(cluster, cluster.topic("signatures")) as consumer:

            async def all_read() -> bool:
                fetched = await consumer.getmany(timeout_ms=1000)
                now = time.time()
                arrivals.extend((now, record.value) for records in fetched.values() for record in records)
                return len(arrivals) >= expected.total()

            sends, load, _ = await asyncio.gather(
                _play(cluster, backlog),
                load_of([worker], len(backlog) / RATE),
                worker.until(all_read, "writing every signature", pause=0),
            )
        check("the worker", (value for _, value in arrivals), expected)
        idle = 0.0
        if options.wants("idle"):
            await asyncio.sleep(_WARM_UP_SECONDS)
            idle = await load_of([worker], _IDLE_SECONDS)
    gap = float(np.diff([send.at for send in sends]).max())
    return Run(_delays(sends, arrivals), 1000 * gap, load, idle)


async def _play(cluster: Cluster, backlog: Backlog) -> list[Send]:
    """Send the records at the pace of their times, a tick's worth at once. A late tick takes in all that is due."""
    sends: list[Send] = []
    sent = dict.fromkeys(backlog.streams, 0)
    async with AIOKafkaProducer(**client_options(cluster, asynchronous=True), enable_idempotence=True) as producer:
        shift = round(1000 * (time.time() - START))
        while sum(sent.values()) < len(backlog):
            now = time.time()
            sends.append(Send(int(1000 * now) - shift, now))
            for stream, records in backlog.streams.items():
                first, sent[stream] = sent[stream], bisect_right(records, sends[-1].upto, key=_STAMP)
                await publish(producer, cluster.topic(stream), records[first : sent[stream]], murmur2, shift)
            await asyncio.sleep(now + _TICK_SECONDS - time.time())
    return sends


def _delays(sends: Sequence[Send], arrivals: list[tuple[float, bytes]]) -> list[float]:
    """A signature has its action's `ts`, which tells what send the action was in."""
    stamped = ((at, msgspec.json.decode(value)["ts"]) for at, value in arrivals)
    return [
        1000 * (at - sends[bisect_left(sends, (round(1000 * ts),))].at)
        for at, ts in stamped
        if ts >= START + _WARM_UP_SECONDS
    ]
