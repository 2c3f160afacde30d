"""A worker's /metrics.

Counters hold only what this process has committed, and gauges are read from the worker at each scrape, so a sum over
workers counts nothing twice. Call everything from one thread.
"""

import time
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate, chain
from math import inf
from typing import get_args

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import GaugeMetricFamily, HistogramMetricFamily, InfoMetricFamily, Metric
from prometheus_client.utils import floatToGoString

from monitor import __version__
from monitor.config.settings import Settings
from monitor.core.records.types import Receipt
from monitor.core.results import REASONS, Results, Stream
from monitor.metrics.behavior import WHOLE_AGENT, Behavior
from monitor.metrics.family import Families, Family
from monitor.metrics.status import WorkerStatus
from monitor.stats.drift.record import Drift
from monitor.stats.tally import Tally

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_STREAMS: tuple[Stream, ...] = get_args(Stream)
_RECEIPTS = [receipt.__struct_config__.tag for receipt in get_args(Receipt)]
_CAUSES = ("commit_failed", "fenced")
_GAPS = ("retention", "recreated", "truncated")
_SPANS = ("action", "other", "rejected")
_READ = (*_STREAMS, "routed", "tallies", "spans")
_INTERNAL = ("routed", "tallies", "progress", "spans", "baselines", "reviews")
_COMMIT_BOUNDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, inf)


class Metrics:
    def __init__(self, settings: Settings, status: Callable[[], WorkerStatus]) -> None:
        self._status = status
        self._prefix = settings.cluster.prefix
        self._started = time.time()
        self._families = Families()
        self._behavior = Behavior(settings.worker, self._families)
        self._commits = [0] * len(_COMMIT_BOUNDS)
        self._commit_seconds = 0.0

        def counter(name: str, meaning: str, label: str, known: Iterable[str], **across: Sequence[object]) -> Family:
            """The `known` values of its label are exported from the start."""
            family = self._families.declare(f"divmon_{name}_total", meaning, label, **across)
            for value in known:
                family.row((value,))
            return family

        self._events = counter("events", "Records read, accepted or not.", "stream", _STREAMS)
        self._rejected = counter("rejected", "Records sent to the dead letters.", "stream", _STREAMS, reason=REASONS)
        self._bad_confidences = counter(
            "invalid_confidences", "Predictions that were paired without their confidence.", "stream", ["predictions"]
        )
        self._routed = counter("routed", "Records passed on to the shard that owns their session.", "stream", _STREAMS)
        self._restarts = counter("shard_restarts", "Times that a shard was restored after a fault.", "cause", _CAUSES)
        self._gaps = counter("input_gaps", "Times that the next record to read was gone.", "topic", _READ, cause=_GAPS)
        self._lost = counter("lost_records", "Offsets that were deleted before they were read.", "topic", _READ)
        self._stray = counter("stray_records", "Unreadable records on the monitor's own topics.", "topic", _INTERNAL)
        self._spans = counter("spans", "Spans received, by whether they report an action.", "result", _SPANS)
        self._counted = {
            "receipt": counter("receipts", "Receipts accepted.", "type", _RECEIPTS),
            "out_of_order": counter("out_of_order", "Records too late to be taken in order.", "stream", _STREAMS),
        }
        self._registry = CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(registry=self._registry)

    def committed(self, results: Results, tally: Tally | None, seconds: float) -> None:
        """Count a transaction that took `seconds` to commit. `tally` is kept, and must not be changed afterwards."""
        self._commits[bisect_left(_COMMIT_BOUNDS, seconds)] += 1
        self._commit_seconds += seconds
        for stream, count in results.read.items():
            self._events.add((stream,), count)
        for problem in results.rejections:
            self._rejected.add((problem.stream,), 1, problem.reason)
        for problem in results.bad_confidences:
            self._bad_confidences.add((problem.stream,), 1)
        for key, count in results.counts.items():
            if key.name in self._counted:
                self._counted[key.name].add((key.label,), count)
            else:
                self._behavior.counted(key, count)
        self._behavior.committed(results, tally)

    def drifted(self, drifts: list[Drift]) -> None:
        for drift in drifts:
            self._behavior.drifted(drift)

    def routed(self, stream: str, count: int) -> None:
        self._routed.add((stream,), count)

    def restarted(self, cause: str) -> None:
        """`cause` becomes a label, so it is one of a few fixed words and never an error's text."""
        self._restarts.add((cause,), 1)

    def gap(self, role: str, cause: str, records: int) -> None:
        """`records` is 0 where nobody can know how many were lost."""
        self._gaps.add((role,), 1, cause)
        self._lost.add((role,), records)

    def stray(self, role: str, count: int = 1) -> None:
        self._stray.add((role,), count)

    def spans(self, result: str, count: int) -> None:
        self._spans.add((result,), count)

    def render(self) -> bytes:
        self._behavior.catch_up()
        return b"".join(chain([generate_latest(self._registry)], *(family.text() for family in self._families)))

    def collect(self) -> Iterator[Metric]:
        """What is not a counter."""
        status = self._status()
        build = {"version": __version__, "prefix": self._prefix}
        yield InfoMetricFamily("divmon_build", "The worker's release and topic prefix.", build)
        yield InfoMetricFamily("divmon_rules", "A digest of all that decides outcomes.", {"digest": status.rules})
        for name, meaning, value in (
            ("start_time_seconds", "When the counters were at zero, in epoch seconds.", self._started),
            ("ready", "1 once the worker has joined its group and restored its state.", status.ready),
            ("healthy", "1 while the worker is making progress.", status.healthy),
            ("shards", "Shards that this worker owns.", status.shards),
            ("group_shards", "Shards in the whole group.", status.shard_count),
            ("sessions", "Live sessions in this worker's shards.", status.sessions),
            ("open_events", "Open predictions and waiting actions in this worker's shards.", status.open_events),
            ("spans_waiting", "Tool calls that wait for their trace to name their session.", status.spans_waiting),
            ("lag_seconds", "How far this worker's slowest shard is behind the present.", status.lag_seconds),
        ):
            yield GaugeMetricFamily(f"divmon_{name}", meaning, float(value))

        lag = GaugeMetricFamily("divmon_lag_records", "Records that this worker has yet to read.", labels=["stream"])
        for stream, records in (dict.fromkeys(_STREAMS, 0) | status.lag_records).items():
            lag.add_metric([stream], records)
        yield lag

        unreviewed = GaugeMetricFamily("divmon_unreviewed_flags", "High flags that await a review.", labels=["agent"])
        waiting: Counter[str] = Counter()
        for agent, count in status.unreviewed.items():
            waiting[self._behavior.agents.agent(agent)] += count
        for agent, count in waiting.items():
            unreviewed.add_metric([agent], count)
        yield unreviewed

        episodes = GaugeMetricFamily(
            "divmon_drift_open_episodes",
            f"Drift episodes that have started and not ended. {WHOLE_AGENT}",
            labels=["agent", "domain", "signal", "direction"],
        )
        series = self._behavior.agents.series
        opened = Counter((*series(agent, domain), *rest) for agent, domain, *rest in status.open_episodes)
        for labels, count in opened.items():
            episodes.add_metric(labels, count)
        yield episodes

        buckets = list(zip(map(floatToGoString, _COMMIT_BOUNDS), accumulate(self._commits), strict=True))
        yield HistogramMetricFamily(
            "divmon_commit_duration_seconds", "Time to commit a transaction.", buckets, self._commit_seconds
        )
