"""The monitor's own health."""

from grafana_foundation_sdk.builders.dashboard import Dashboard

from grafana.panels import COUNT, JOB, PER_SECOND, STEP, Column, Panel, board, figure, graph, table
from grafana.promql import WORKING_SHARDS, total
from grafana.selection import Selection
from grafana.site import PIPELINE, Site

_WORKERS = Selection(JOB)
_WORKER = "{{instance}}"


def shards_unwatched() -> Panel:
    working = total(WORKING_SHARDS.format(f"{{{JOB}}}"))
    return figure(
        "Shards not watched",
        "Shards that have no ready and healthy worker. Their sessions are not being judged.",
        COUNT,
        f"max(max_over_time({_WORKERS.series('group_shards')}[$__range])) - ({working} or vector(0))",
        red_from=1,
    )


def build(site: Site) -> Dashboard:
    gauge = _WORKERS.series
    rows: dict[str, list[Panel]] = {
        "Now": [
            figure("Workers ready", "Those that have joined and restored their state.", COUNT, total(gauge("ready"))),
            shards_unwatched(),
            figure("Lag", "How far the slowest shard is behind.", "s", f"max({gauge('lag_seconds')})", red_from=60),
            figure("Records read", "Both streams.", PER_SECOND, _flow("events_total")),
            figure(
                "Rejected",
                "Over the time range. They are in the dead-letter topic.",
                COUNT,
                _WORKERS.count("rejected_total"),
                red_from=0.5,
            ),
            figure("Live sessions", "Those that are not over.", COUNT, total(gauge("sessions"))),
        ],
        "Keeping up": [
            graph("Records read by stream", "Accepted or not.", PER_SECOND, _by("stream", "events_total"), 8),
            graph(
                "Lag in records",
                "Records that the workers have yet to read.",
                COUNT,
                {"{{stream}}": total(gauge("lag_records"), "stream")},
                8,
            ),
            graph("Lag in time", "Of each worker's slowest shard.", "s", {_WORKER: gauge("lag_seconds")}, 8),
            graph(
                "Commit time",
                "A transaction holds a worker's outputs, state and offsets.",
                "s",
                {name: _commit_time(share) for name, share in (("Median", 0.5), ("99th percentile", 0.99))},
                8,
            ),
            graph(
                "Shard restarts",
                "A shard is restored from its last commit after a commit fails, or another worker has taken it over.",
                PER_SECOND,
                _by("cause", "shard_restarts_total"),
                8,
            ),
            graph(
                "State",
                "Steady growth means sessions that never send session-end, or predictions that never settle.",
                COUNT,
                {
                    "Live sessions": total(gauge("sessions")),
                    "Open events": total(gauge("open_events")),
                    "Calls that wait for their trace": total(gauge("spans_waiting")),
                },
                8,
            ),
        ],
        "Quality of the input": _input(),
        "Workers": [
            graph("Shards", "Those that each worker owns.", COUNT, {_WORKER: gauge("shards")}, 8, stacked=True),
            graph(
                "CPU",
                "A worker can use about one core.",
                "percentunit",
                {_WORKER: f"rate(process_cpu_seconds_total{{{JOB}}}[{STEP}])"},
                8,
            ),
            graph("Memory", "Resident.", "bytes", {_WORKER: f"process_resident_memory_bytes{{{JOB}}}"}, 8),
        ],
    }
    return board(PIPELINE, "Pipeline", "Whether the monitor is up, keeping up and given sound input.", site, rows)


def _input() -> list[Panel]:
    return [
        graph(
            "Rejected records",
            "`divmon tail dead-letters` shows each with its cause.",
            PER_SECOND,
            _by("reason", "rejected_total"),
            stacked=True,
        ),
        graph(
            "Out of order",
            "Records that came too late to be taken in order, which can cause false signatures. Raise --lateness for "
            "predictions, and --grace for actions.",
            PER_SECOND,
            _by("stream", "out_of_order_total"),
        ),
        graph(
            "Routed",
            "Records that reached another partition than their session's. They give the same results, but cost a hop.",
            PER_SECOND,
            _by("stream", "routed_total"),
        ),
        graph(
            "Accepted with a flaw",
            "An invalid confidence is left out of calibration. A stray receipt names no divergence that was known.",
            PER_SECOND,
            {
                "Invalid confidences": _flow("invalid_confidences_total"),
                "Stray receipts": _flow("stray_receipts_total"),
            },
        ),
        table(
            "Lost and stray records",
            "Over the time range. A gap is a place where the broker no longer had what was to be read, and the records "
            "lost there are counted where that is possible. A stray record could not be read, and was skipped.",
            [
                Column(title, _WORKERS.count(name, by="topic"))
                for title, name in (
                    ("Gaps", "input_gaps_total"),
                    ("Lost", "lost_records_total"),
                    ("Stray", "stray_records_total"),
                )
            ],
            {},
        ),
        graph(
            "Spans",
            "Those received over OTLP, by whether they report an action. Most spans of a trace do not.",
            PER_SECOND,
            _by("result", "spans_total"),
            stacked=True,
        ),
    ]


def _flow(name: str, by: str = "") -> str:
    return _WORKERS.rate(name, by=by, window=STEP)


def _by(label: str, name: str) -> dict[str, str]:
    return {f"{{{{{label}}}}}": _flow(name, label)}


def _commit_time(quantile: float) -> str:
    return f"histogram_quantile({quantile}, {_flow('commit_duration_seconds_bucket', 'le')})"
