"""Tells the log about bad input, without letting a bad producer flood it."""

import logging
import time

from monitor.config.cluster import Cluster
from monitor.core.results import Results
from monitor.terminal import printable

log = logging.getLogger(__name__)

_QUIET_SECONDS = 60.0
_logged_at: dict[tuple[str, str, str], float] = {}


def complain(results: Results, cluster: Cluster) -> None:
    """Log at most one record a minute for each stream and reason. The metrics count them all."""
    now = time.monotonic()
    for fate, problems in (("rejected", results.rejections), ("paired without confidence", results.bad_confidences)):
        for problem in problems:
            kind = (fate, problem.stream, problem.reason)
            if kind not in _logged_at or now - _logged_at[kind] >= _QUIET_SECONDS:
                _logged_at[kind] = now
                where = f"{cluster.topic(problem.stream)} partition {problem.partition} offset {problem.source.offset}"
                log.warning("%s %s: %s", where, fate, printable(problem.detail))
