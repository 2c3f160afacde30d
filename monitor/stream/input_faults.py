"""Counts and logs what is wrong with the topics that a worker reads, without letting a bad producer flood the log."""

import logging
import traceback

from monitor.config.cluster import Cluster, Role
from monitor.core.results import Results
from monitor.metrics.metrics import Metrics
from monitor.terminal import printable
from monitor.throttled import throttled_log

log = logging.getLogger(__name__)

_GAPS = {
    "retention": "deleted records before they were read; raise its retention, or add workers",
    "recreated": "was made again, so it is read from its start; what the old topic held unread is lost",
    "truncated": "has lost its newest records, so it is read from its end; see the broker's log",
}


class InputFaults:
    def __init__(self, cluster: Cluster, metrics: Metrics) -> None:
        self._cluster = cluster
        self._metrics = metrics

    def stray(self, role: Role, count: int = 1, cause: str = "let no other program write to that topic") -> None:
        self._metrics.stray(role, count)
        throttled_log(
            log, "skipped an unreadable record of %s: %s", self._cluster.topic(role), printable(cause), kind=role
        )

    def gap(self, role: Role, cause: str, offsets: int = 0) -> None:
        self._metrics.gap(role, cause, offsets)
        throttled_log(log, "%s %s", self._cluster.topic(role), _GAPS[cause], kind=(role, cause))

    def bad_records(self, results: Results) -> None:
        """The metrics count these with the rest of the results."""
        for error in results.failures:  # its message is left out, since it may quote an argument
            frames = "".join(traceback.format_tb(error.__traceback__))
            throttled_log(log, "the analysis of a session failed with %s:\n%s", type(error).__name__, frames)
        for fate, problems in (
            ("rejected", results.rejections),
            ("paired without confidence", results.bad_confidences),
        ):
            for kind, problem in {(fate, each.stream, each.reason): each for each in reversed(problems)}.items():
                where = self._cluster.topic(problem.stream), problem.partition, problem.source.offset
                throttled_log(
                    log, "%s partition %d offset %d %s: %s", *where, fate, printable(problem.detail), kind=kind
                )
