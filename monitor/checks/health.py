"""Whether the workers are up and keeping up, by their progress reports. The live page and `doctor` both say it."""

import time
from math import inf
from typing import NamedTuple

from monitor.kafka.progress import WorkerProgress, read_progress
from monitor.kafka.reader import KafkaRecord, Reader
from monitor.wording import duration

# A worker reports at least once a second, though a large step can delay that.
LISTEN_SECONDS = 4.0
SILENT_SECONDS = 10.0
BEHIND_SECONDS = 30.0


class Condition(NamedTuple):
    headline: str
    detail: str = ""
    warning: bool = True
    down: bool = False  # some sessions are not being checked at all


class Health:
    """Silence is timed on this machine's monotonic clock and lag on the broker's, so the two need not agree."""

    def __init__(self, now: float, silent_seconds: float = SILENT_SECONDS) -> None:
        self._listening_since = now
        self._silent_seconds = silent_seconds
        self.shard_count = 0
        self._heard_at: float | None = None
        self._shards: dict[int, tuple[float, float | None]] = {}  # when each was reported on, and its lag if known
        self._first_offset: int | None = None  # of the reports that come while it listens
        self._earlier_report: float | None = None  # the time of the one before those

    @property
    def heard_all(self) -> bool:
        return 0 < self.shard_count == len(self._shards)

    def poll(self, reader: Reader) -> list[tuple[KafkaRecord, WorkerProgress]]:
        """Hear and return the next reports. `reader` was opened at the end of the progress topic.

        A worker is alive only if a report arrives while we listen, which takes no clock on trust.
        """
        if self._first_offset is None:
            self._first_offset = reader.positions().get(("progress", 0), 0)
            if self._first_offset:
                reader.seek("progress", 0, self._first_offset - 1)
        heard = []
        for record in reader.poll():
            if (progress := read_progress(record.value)) is None:
                continue
            if record.offset < self._first_offset:
                self.shard_count, self._earlier_report = progress.shard_count, record.time
            else:
                self.hear(progress, record.time, time.monotonic())
                heard.append((record, progress))
        return heard

    def hear(self, progress: WorkerProgress, stamped: float, now: float) -> None:
        self.shard_count, self._heard_at = progress.shard_count, now
        for shard, reported in progress.shards.items():
            reached = reported.settled or reported.position
            self._shards[shard] = now, max(stamped - reached, 0) if reached > 0 else None

    def condition(self, now: float) -> Condition:
        if self._heard_at is None and now - self._listening_since < min(LISTEN_SECONDS, self._silent_seconds):
            return Condition("Listening for the workers", warning=False)
        if self._heard_at is not None:
            silence = now - self._heard_at
        else:
            silence = inf if self._earlier_report is None else time.time() - self._earlier_report
        if self._heard_at is None or silence > self._silent_seconds:
            since = "" if silence == inf else f" for {duration(silence)}"
            detail = f"No worker has reported{since}, so what agents do now is not being checked. Start divmon run."
            return Condition("The monitor is down.", detail, down=True)

        heard = [self._shards.get(shard, (self._listening_since, None)) for shard in range(self.shard_count)]
        if silent := sum(now - at >= self._silent_seconds for at, _ in heard):
            detail = (
                f"No worker reports on {silent} of its {self.shard_count} shards, so their sessions are not checked. "
                "A restart or a rebalance may be under way."
            )
            return Condition("The monitor is partly down.", detail, down=True)
        lags = [lag for _, lag in heard if lag is not None]
        if max(lags, default=0) > BEHIND_SECONDS:
            detail = "It has yet to check what agents did in that time. If the gap does not shrink, add workers."
            return Condition(f"The monitor is {duration(max(lags))} behind.", detail)
        if not lags or len(lags) < len(heard):
            return Condition("The workers are starting", warning=False)
        lag = "under a second" if max(lags) < 1 else duration(max(lags))
        return Condition(f"The monitor is up, {lag} behind its input", warning=False)
