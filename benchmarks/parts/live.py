"""What an event costs while events stream in, and how soon its divergence can be read: the worker beside its peers."""

import asyncio
import time
from bisect import bisect_left, bisect_right
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import asynccontextmanager
from operator import attrgetter
from typing import NamedTuple

import msgspec
import numpy as np
from aiokafka import AIOKafkaProducer

from benchmarks import report
from benchmarks.contenders import CONTENDERS, Contender, start
from benchmarks.expected import check, expected_of
from benchmarks.inputs import HIJACKED, SESSIONS, START, Backlog, Sent, hijacked_sessions, stepped
from benchmarks.options import Options
from benchmarks.process import Process
from benchmarks.topics import murmur2, publish, reader, scratch
from benchmarks.worker import Worker, load_of
from monitor.config.cluster import Cluster, Role
from monitor.config.settings import WorkerSettings
from monitor.core.rules import Rules
from monitor.kafka.auth.options import client_options
from monitor.kafka.topics import INPUTS, ensure_topics
from monitor.stats.drift.reorder import RowBuffer

_JOINS = ("worker", "bytewax", "bytewax-recovery", "pathway", "quix")
ROWS = (*_JOINS, "idle")
TARGET_MS = 250 + 1000 * Rules().lateness
_SECONDS = 20
# Outcomes wait before their drift is scored, so only after that does the worker run at its full cost.
_WORKER_WARM_UP = RowBuffer(Rules()).longest_wait + 5
_PEER_WARM_UP = 10
_IDLE_SECONDS = 10
_TICK_SECONDS = 0.025
_STAMP = attrgetter("timestamp")


class Send(NamedTuple):
    upto: int  # it held the unsent records with a time up to this, in the backlog's milliseconds
    at: float


class Measured(NamedTuple):
    cost: float  # microseconds of CPU for each event
    median: float  # these three in milliseconds
    p99: float
    gap: float  # the longest time between two sends
    flag_p99: float | None  # of a hijacked session's high flag
    idle: float | None


async def run(options: Options) -> None:
    chosen = [name for name in _JOINS if options.wants(name) or (name == "worker" and options.wants("idle"))]
    rows, idle = [], []
    for rate in options.rates:
        runs: dict[str, list[Measured]] = {name: [] for name in chosen}
        for _ in range(options.runs):
            for name in chosen:
                runs[name].append(await _measure(options, CONTENDERS[name], rate))
                report.progress(f"{name} at {rate:,}: {runs[name][-1]}")
        costs = {name: [one.cost for one in measured] for name, measured in runs.items()}
        idle += [one.idle for one in runs.get("worker", ()) if one.idle is not None]
        rows += [
            (
                f"{rate:,}",
                CONTENDERS[name].title,
                report.spread(costs[name], ".1f"),
                report.ratio(costs["worker"], costs[name]) if "worker" in costs else "",
                *(report.spread(map(attrgetter(figure), measured)) for figure in ("median", "p99", "gap")),
                report.spread(one.flag_p99 or 0 for one in measured) if name == "worker" else "",
            )
            for name, measured in runs.items()
        ]
    when_idle = f" Idle, it uses {report.spread(idle, '.1%')} of a core." if idle else ""
    report.table(
        "Live",
        (
            "events / s",
            "",
            "CPU µs / event",
            "worker ÷ this",
            "median ms",
            "99th percentile ms",
            "generator's pause ms",
            "unplanned payment to high flag, 99th percentile ms",
        ),
        rows,
        f"Simulated stepped pairs of {SESSIONS:,} sessions, measured after a warm-up. The delay is from an "
        f"action's send until a `read_committed` consumer has its divergence. "
        f"The worker's should be within {TARGET_MS:.0f} ms, which is 250 ms plus `--lateness`." + when_idle,
    )


async def _measure(options: Options, contender: Contender, rate: int) -> Measured:
    warm_up = max(options.scaled(_PEER_WARM_UP if contender.script else _WORKER_WARM_UP), 2)
    seconds = max(options.scaled(_SECONDS), 2)
    sent = list(_traffic(rate, warm_up + seconds))
    hijacks = [] if contender.script else list(hijacked_sessions(warm_up + seconds))
    backlog, expected = Backlog.of(sorted(sent + hijacks, key=lambda each: _STAMP(each[1]))), expected_of(sent)
    payments = sum(stream == "actions" for stream, _ in hijacks)
    with scratch(options.cluster) as cluster:
        ensure_topics(cluster, WorkerSettings(), [*INPUTS, "signatures", "flags"])
        async with _running(cluster, contender) as process:

            async def load() -> float:
                await asyncio.sleep(warm_up)
                return await load_of([process], seconds)

            sends, share, arrivals, flags = await asyncio.gather(
                _play(cluster, backlog),
                load(),
                _follow(process, cluster, "signatures", lambda value: HIJACKED not in value, expected.total()),
                _follow(process, cluster, "flags", lambda value: HIJACKED in value and b'"high"' in value, payments),
            )
            check(contender.title, (value for _, value in arrivals), expected)
            idle = None
            if options.wants("idle") and not contender.script and rate == options.rates[0]:
                await asyncio.sleep(_PEER_WARM_UP)
                idle = await load_of([process], _IDLE_SECONDS)
    events = sum((record.timestamp or 0) >= 1000 * (START + warm_up) for _, record in sent)
    median, p99 = np.percentile(_delays(sends, arrivals, START + warm_up), [50, 99]).tolist()
    gap = 1000 * float(np.diff([send.at for send in sends]).max())
    flag_p99 = float(np.percentile(_delays(sends, flags, START + warm_up), 99)) if flags else None
    return Measured(1e6 * share * seconds / events, median, p99, gap, flag_p99, idle)


async def _follow(
    process: Process, cluster: Cluster, role: Role, wanted: Callable[[bytes], bool], count: int
) -> list[tuple[float, bytes]]:
    """Read a topic until it has had `count` of the wanted records. Each comes with the time when it was read."""
    arrivals: list[tuple[float, bytes]] = []
    async with reader(cluster, cluster.topic(role)) as consumer:

        async def all_read() -> bool:
            fetched = await consumer.getmany(timeout_ms=1000)
            now = time.time()
            arrivals.extend((now, each.value) for records in fetched.values() for each in records if wanted(each.value))
            return len(arrivals) >= count

        await process.until(all_read, f"writing all its {role}", pause=0)
    return arrivals


def _traffic(rate: int, seconds: float) -> Iterable[Sent]:
    """The sessions are as many at every rate, and take their steps more slowly at a lower one."""
    slowness = 2 * SESSIONS / rate
    for sent in stepped(round(2 * rate * seconds) + 20 * SESSIONS, slowness=slowness):
        if (sent[1].timestamp or 0) > 1000 * (START + seconds):
            return
        yield sent


@asynccontextmanager
async def _running(cluster: Cluster, contender: Contender) -> AsyncIterator[Process]:
    if contender.script:
        with start(contender, cluster, cluster) as process:
            yield process
    else:
        with Worker(cluster) as worker:
            await worker.ready()
            yield worker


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


def _delays(sends: Sequence[Send], arrivals: list[tuple[float, bytes]], since: float) -> list[float]:
    """A divergence has its action's `ts`, which tells what send the action was in."""
    stamped = ((at, msgspec.json.decode(value)["ts"]) for at, value in arrivals)
    return [1000 * (at - sends[bisect_left(sends, (round(1000 * ts),))].at) for at, ts in stamped if ts >= since]
