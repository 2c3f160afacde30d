"""What happens when the job grows: memory for a million sessions, CPU for ten times the input, and a second worker."""

import asyncio
from contextlib import ExitStack

from aiokafka import AIOKafkaProducer

from benchmarks import report
from benchmarks.cost import Generator, Job, worker_costs
from benchmarks.inputs import Backlog, plans, stepped
from benchmarks.options import Options
from benchmarks.population import STEPS, populate
from benchmarks.topics import PARTITIONS, load, scratch, under, write
from benchmarks.worker import PAIRS, Worker, settle, until_quiet
from monitor.core.rules import Rules
from monitor.kafka.auth.options import client_options

# Each grows with the number of events, which is given; the rest stays as it is.
_GROWTH: dict[str, tuple[str, int, Generator]] = {
    "plan-length": ("calls in each of 500 plans", 1000, lambda events: plans(events, events // 1000)),
    "events": ("events, in up to 10,000 sessions", 1, stepped),
    "sessions": ("sessions of ten events", 10, lambda events: stepped(events, events // 10)),
    "agents": ("agents of ten sessions", 1000, lambda events: stepped(events, events // 100, events // 1000)),
}
ROWS = ("memory", *_GROWTH, "two-workers")


async def run(options: Options) -> None:
    if options.wants("memory"):
        await _memory(options)
    if any(map(options.wants, _GROWTH)):
        await _growth(options)
    if options.wants("two-workers"):
        await _two_workers(options)


async def _memory(options: Options) -> None:
    sessions = options.scaled(1_000_000)
    with scratch(options.cluster) as cluster:
        population = await populate(cluster, sessions)
        with Worker(cluster) as worker:
            await worker.ready()
            restored = worker.usage()
            outcomes = await settle([worker], await load(cluster, Backlog.of(population.next_step())))
            # For one grace a prediction is held in another form; then its session is written again.
            await asyncio.sleep(Rules().grace + 2)
            await until_quiet(worker)
            live, still_open = await worker.total("divmon_sessions"), await worker.total("divmon_open_events")
            if not sessions == live == still_open == sum(outcomes[pair] for pair in PAIRS):
                raise worker.failure(f"has {live:,} sessions, {still_open:,} open events and {dict(outcomes)}")
            peak = worker.usage().memory
    report.table(
        "Memory",
        ("live sessions", "seconds to restore", "peak MB when restored", "peak MB in all", "bytes a session"),
        [
            (
                f"{sessions:,}",
                f"{restored.wall:.1f}",
                f"{restored.memory / report.MB:,.0f}",
                f"{peak / report.MB:,.0f}",
                f"{peak / sessions:,.0f}",
            )
        ],
        f"One run. A worker restores sessions of {STEPS - 1} settled steps, copied from simulated ones; then each "
        f"settles step {STEPS} through Kafka and leaves another prediction open. The peak is of the whole process.",
    )


async def _growth(options: Options) -> None:
    chosen = {name: growth for name, growth in _GROWTH.items() if options.wants(name)}
    sizes = {"small": options.events // 10, "large": options.events}
    with scratch(options.cluster) as cluster:
        jobs = {}
        for name, (_, _, generator) in chosen.items():
            job = jobs[f"{name}, large"] = await Job.of(cluster, generator, sizes["large"])
            jobs[f"{name}, small"] = Job(await load(under(cluster), Backlog.of(generator(sizes["small"]))), job.token)
        costs = await worker_costs(cluster, jobs, options.runs)
    rows = []
    for name, (title, events_each, _) in chosen.items():
        # The token backlog that is taken off is not to scale, so its events are put back at the measured rate.
        small, large = (
            [jobs[f"{name}, {size}"].full.records / cost.rate for cost in costs[f"{name}, {size}"]] for size in sizes
        )
        counts = " and ".join(f"{events // events_each:,}" for events in sizes.values())
        rows.append(
            (title, counts, report.spread(small, ".2f"), report.spread(large, ".2f"), report.ratio(large, small))
        )
    report.table("Ten times the job", ("", "how many", "CPU-s, small", "CPU-s, large", "large ÷ small"), rows)


async def _two_workers(options: Options) -> None:
    backlog = Backlog.of(stepped(options.events // 2))
    runs = [(await _share(options, backlog, 1), await _share(options, backlog, 2)) for _ in range(options.runs)]
    one, two = ([sum(cpu for cpu, _ in run[side]) for run in runs] for side in (0, 1))
    report.table(
        "Two workers",
        ("CPU-s, one worker", "CPU-s, two together", "two ÷ one", "busier one's events", "busier one's CPU"),
        [
            (
                report.spread(one, ".2f"),
                report.spread(two, ".2f"),
                report.ratio(two, one),
                report.spread((max(events for _, events in pair) / len(backlog) for _, pair in runs), ".1%"),
                report.spread((max(pair)[0] / cpu for (_, pair), cpu in zip(runs, two, strict=True)), ".1%"),
            )
        ],
        f"{len(backlog):,} stepped events, which become readable all at once after the workers have shared the shards.",
    )


async def _share(options: Options, backlog: Backlog, count: int) -> list[tuple[float, int]]:
    """The CPU that each of `count` workers spends on the backlog, and the events that it reads."""
    with scratch(options.cluster) as cluster, ExitStack() as stack:
        workers = [stack.enter_context(Worker(cluster)) for _ in range(count)]

        async def shared() -> bool:
            shards = [await worker.total("divmon_shards") for worker in workers]
            return all(shards) and sum(shards) == PARTITIONS

        for worker in workers:
            await worker.ready()
        await workers[0].until(shared, "sharing the shards", pause=0.5)
        producer = AIOKafkaProducer(
            **client_options(cluster, asynchronous=True), transactional_id=f"{cluster.prefix}.load"
        )
        async with producer, producer.transaction():
            loaded = await write(producer, cluster, backlog)
            before = [worker.usage().cpu for worker in workers]
        await settle(workers, loaded)
        spent = [worker.usage().cpu - cpu for worker, cpu in zip(workers, before, strict=True)]
        report.progress(f"{count} at once: {sum(spent):.2f} CPU-s")
        return [(cpu, await worker.total("divmon_events_total")) for worker, cpu in zip(workers, spent, strict=True)]
