"""The worker, bare reading and other ways to write the join, on one backlog of stepped pairs."""

from importlib.metadata import version

from benchmarks import report
from benchmarks.contenders import CONTENDERS, Contender, start
from benchmarks.cost import Cost, Job
from benchmarks.environment import pinned
from benchmarks.expected import Divergences, check, expected_of
from benchmarks.inputs import stepped
from benchmarks.options import TOKEN_EVENTS, Options
from benchmarks.process import Usage
from benchmarks.topics import Loaded, read_all, reader, scratch
from benchmarks.worker import Worker, settle, until_drift_is_scored
from monitor.config.cluster import Cluster
from monitor.config.settings import WorkerSettings
from monitor.kafka.topics import ensure_topics

ROWS = CONTENDERS


async def run(options: Options) -> None:
    chosen = {name: contender for name, contender in ROWS.items() if options.wants(name)}
    sizes = {name: max(round(options.events * row.share), 5 * TOKEN_EVENTS) for name, row in chosen.items()}
    expected = {size: expected_of(stepped(size)) for size in {*sizes.values(), TOKEN_EVENTS}}
    costs: dict[str, list[Cost]] = {name: [] for name in chosen}
    with scratch(options.cluster) as cluster:
        jobs = {size: await Job.of(cluster, stepped, size) for size in set(sizes.values())}
        tokens = {
            name: await _measure(cluster, contender, jobs[sizes[name]].token, expected[TOKEN_EVENTS])
            for name, contender in chosen.items()
        }
        for _ in range(options.runs):
            for name, contender in chosen.items():
                job = jobs[sizes[name]]
                full = await _measure(cluster, contender, job.full, expected[sizes[name]])
                costs[name].append(job.cost(full, tokens[name]))
                report.progress(f"{name}: {costs[name][-1]}")

    rates = {name: [cost.rate for cost in runs] for name, runs in costs.items()}
    largest = jobs[max(jobs)].full
    report.table(
        "Throughput",
        ("", "version", "events", "events / CPU-s", "worker ÷ this", "start-up CPU-s", "peak MB", "leaves out"),
        (
            (
                contender.title,
                (pinned if contender.peer else version)(contender.package),
                f"{sizes[name]:,}",
                report.spread(rates[name]),
                report.ratio(rates["worker"], rates[name]) if "worker" in rates else "",
                f"{tokens[name].cpu:.1f}",
                report.spread(cost.memory / report.MB for cost in costs[name]),
                contender.leaves_out,
            )
            for name, contender in chosen.items()
        ),
        f"Simulated stepped pairs, {largest.size / largest.records:.0f} bytes an event. Every join wrote exactly the "
        "expected divergences. Only the worker also validates, drops repeated deliveries, orders by time, signs, "
        "flags, and keeps rates and drift.",
    )


async def _measure(within: Cluster, contender: Contender, backlog: Loaded, expected: Divergences) -> Usage:
    with scratch(within) as cluster:
        output = cluster.topic("signatures")
        if contender.script:
            usage = await _run_script(cluster, contender, backlog, expected.total())
        else:
            with Worker(cluster, source=backlog.cluster) as worker:
                await settle([worker], backlog)
                await until_drift_is_scored(worker)
                usage = worker.usage()
        if contender is not ROWS["read"]:
            written = (await read_all(cluster, output)).values()
            check(contender.title, (record.value or b"" for records in written for record in records), expected)
        return usage


async def _run_script(cluster: Cluster, contender: Contender, backlog: Loaded, divergences: int) -> Usage:
    output = cluster.topic("signatures")
    ensure_topics(cluster, WorkerSettings(), ["signatures"])
    async with reader(cluster, output) as consumer:
        with start(contender, backlog.cluster, cluster) as process:

            async def done() -> bool:
                if contender is ROWS["read"]:
                    return f"{backlog.records} read" in process.output
                # No peer writes in transactions, so offsets count records.
                return bool(sum((await consumer.end_offsets(list(consumer.assignment()))).values()) >= divergences)

            await process.until(done, "finishing the backlog")
            return process.usage()
