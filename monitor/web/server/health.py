"""Whether the workers are up and keeping up, by their progress reports."""

import time
from typing import NamedTuple

from monitor.kafka.progress import WorkerProgress
from monitor.web.wording import duration

LISTEN_SECONDS = 4.0
SILENT_SECONDS = 10.0  # a worker reports at least once a second
BEHIND_SECONDS = 30.0


class Condition(NamedTuple):
    headline: str
    detail: str = ""
    warning: bool = True


class Health:
    """Silence is timed on this machine's monotonic clock and lag on the broker's, so the two need not agree."""

    def __init__(self, now: float) -> None:
        self._listening_since = now
        self._shard_count = 0
        self._heard_at: float | None = None
        self._shards: dict[int, tuple[float, float | None]] = {}  # when each was reported on, and its lag if known
        self.earlier_report: float | None = None  # the time of the last one from before `now`

    def hear(self, progress: WorkerProgress, stamped: float, now: float) -> None:
        self._shard_count, self._heard_at = progress.shard_count, now
        for shard, reported in progress.shards.items():
            reached = reported.settled or reported.position
            self._shards[shard] = now, max(stamped - reached, 0) if reached > 0 else None

    def condition(self, now: float) -> Condition:
        stale = "What agents do now is not being checked, and this page shows only the past."
        if self._heard_at is None:
            if now - self._listening_since < LISTEN_SECONDS:
                return Condition("Listening for the workers", warning=False)
            if self.earlier_report is None:
                return Condition("The monitor is down.", f"No worker has reported; start divmon run. {stale}")
            silence = time.time() - self.earlier_report
            return Condition("The monitor is down.", f"No worker has reported for {duration(silence)}. {stale}")
        if (silence := now - self._heard_at) > SILENT_SECONDS:
            return Condition("The monitor is down.", f"No worker has reported for {duration(silence)}. {stale}")

        heard = [self._shards.get(shard, (self._listening_since, None)) for shard in range(self._shard_count)]
        if silent := sum(now - at > SILENT_SECONDS for at, _ in heard):
            detail = (
                f"No worker reports on {silent} of its {self._shard_count} shards, so their sessions are not checked."
            )
            return Condition("The monitor is partly down.", f"{detail} A restart or a rebalance may be under way.")
        lags = [lag for _, lag in heard if lag is not None]
        if max(lags, default=0) > BEHIND_SECONDS:
            detail = "It has yet to check what agents did in that time. If the gap does not shrink, add workers."
            return Condition(f"The monitor is {duration(max(lags))} behind.", detail)
        if not lags or len(lags) < len(heard):
            return Condition("The workers are starting", warning=False)
        lag = "under a second" if max(lags) < 1 else duration(max(lags))
        return Condition(f"The monitor is up, {lag} behind its input", warning=False)
