"""One series of rows, watched for a change in each of the three signals.

Rows are taken in whole buckets, and the model is refitted at fixed counts of rows. So the records depend on the order
of the rows alone, never on how they were batched.

| A signal that is | meets                                       | and the records are                    |
|------------------|---------------------------------------------|----------------------------------------|
| steady           | a change                                    | started                                |
| in an episode    | more of the same, just after it started     | none                                   |
| in an episode    | a change that leaves it off its old level   | ended (superseded), started            |
| in an episode    | a change back, or a level like the old one  | ended (returned)                       |
| in an episode    | no change for long                          | ended (new_baseline)                   |

The old level, an episode's `steady`, is the baseline that the signal had when it was last steady.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from msgspec import Struct, field
from msgspec.structs import replace
from numpy.typing import NDArray

from monitor.stats.arrays import Floats, Ints, binned
from monitor.stats.drift.evidence import STEPS, STRIDES, Detection, Scan, Throughput, needed
from monitor.stats.drift.explain import LabelSums, by_label, widened
from monitor.stats.drift.fitting import ModelFit, level, typical
from monitor.stats.drift.lag import DeadlineLag, apparent_change
from monitor.stats.drift.onset import Onset, clock, moment, onset
from monitor.stats.drift.record import Ending
from monitor.stats.drift.scores import BUCKET, COLUMNS, COUNT, SIZE, SQUARE, VALUE, ColumnSums, RecentSessions
from monitor.stats.signals import ROW, SURPRISE, UNIT, WARM_UP, Rows, floor, measured, relabelled

LOG = 2048  # rows kept to date and explain a change
FIRST_EPOCH, SHORTEST_EPOCH, LONGEST_EPOCH = 6, 4, 512  # buckets between fits
FIRST_ROWS = FIRST_EPOCH * BUCKET
SETTLED = ((10_000, 3600), (500, 86_400))  # predictions and seconds after which a level is the new baseline
BEYOND = 2.0  # standard errors by which a change must exceed the floor
# A change spreads over minutes, as sessions begin and reach their later steps, and is found before it is whole.
RAMP_SECONDS = 900
FURTHER = 0.3  # of an episode's size: the floor of a further change


class OpenEpisode(Struct, array_like=True):
    rising: bool
    since: float
    started: float
    bucket: int
    count: int  # these two are from `since` to `started`, or to the end of its ramp
    level: float
    baseline: float
    steady: Floats  # sums, by column
    steady_work: Floats


class Transition(NamedTuple):
    """The start of an episode, with the work before and since; or its end."""

    signal: int
    episode: OpenEpisode
    ts: float
    current: float
    predictions: int
    ending: Ending | None = None
    work: LabelSums | None = None


class ScoredStretch(NamedTuple):
    """A series' next rows, scored but not yet taken."""

    rows: Rows
    planes: NDArray[np.int32]
    sessions: RecentSessions  # these four are the series' own, as they would be after the rows
    lag: DeadlineLag
    marks: Ints
    sums: Floats
    scan: Scan


class Series(Struct):
    waiting: bytes = b""  # rows that do not fill a bucket
    logged: bytes = b""
    sessions: RecentSessions = field(default_factory=RecentSessions)
    fitting: ModelFit = field(default_factory=ModelFit)
    epoch_end: int = FIRST_EPOCH
    pace: Throughput = field(default_factory=Throughput)
    lag: DeadlineLag = field(default_factory=DeadlineLag)
    marks: Ints = field(default_factory=lambda: np.zeros(1, np.int64))  # the bucket boundaries that windows need
    times: Floats = field(default_factory=lambda: np.zeros(1))  # by mark
    # By column, signal and mark: sums over the signal's baseline and all since.
    sums: Floats = field(default_factory=lambda: np.zeros((COLUMNS, 3, 1)))
    work: Floats = field(default_factory=lambda: np.zeros((2, 3, 0)))  # the same rows' counts and values, by label
    origins: Ints = field(default_factory=lambda: np.zeros(3, np.int64))  # where each signal last started afresh
    onsets: Ints = field(default_factory=lambda: np.zeros(3, np.int64))  # the row of each signal's last change
    episodes: list[OpenEpisode | None] = field(default_factory=lambda: [None] * 3)

    @property
    def _log(self) -> Rows:
        return np.frombuffer(self.logged, ROW)

    @property
    def done(self) -> int:
        """How many buckets it has taken."""
        return self.marks.item(-1)

    def room(self, rows: int) -> int:
        """How many of so many rows make its next stretch."""
        done = self.done
        buckets = min(rows // BUCKET, self.epoch_end - done)
        return buckets * BUCKET if done or buckets >= FIRST_EPOCH else 0

    def abandon(self) -> Iterator[Transition]:
        for signal, episode in enumerate(self.episodes):
            if episode:
                sums = self.sums[:, signal, -1]
                yield self._end(signal, episode, "evicted", level(sums) if sums[COUNT] else episode.level)

    def relabel(self, numbers: Ints) -> None:
        def merged(sums: Floats) -> Floats:
            return binned(numbers[: sums.shape[-1]], sums, int(numbers.max()) + 1)

        self.waiting, self.logged = (
            relabelled(np.frombuffer(rows, ROW), numbers).tobytes() for rows in (self.waiting, self.logged)
        )
        self.work = merged(self.work)
        for episode in filter(None, self.episodes):
            episode.steady_work = merged(episode.steady_work)

    def begin(self, rows: Rows, planes: NDArray[np.int32]) -> None:
        """Sets its clock and its levels by its first rows."""
        self.times[0] = self.pace.time = moment(rows, 0)
        for signal, (count, value) in enumerate(planes.sum(2).T.tolist()):
            if count:
                self.fitting.model.centre[signal] = value / UNIT / count

    def continued(self, added: Floats) -> tuple[Ints, Floats]:
        """Its marks and sums, followed by those of buckets with these sums."""
        done, sums = self.done, np.concatenate([self.sums, added], axis=2)
        fresh = sums[..., len(self.marks) - 1 :]
        np.add.accumulate(fresh, 2, out=fresh)
        return np.concatenate([self.marks, np.arange(done + 1, done + added.shape[2] + 1)]), sums

    def first_changes(self, stretch: ScoredStretch) -> list[Detection]:
        """The strongest detection of each signal, at the first bucket where any is large enough to act on."""
        changes: dict[int, Detection] = {}
        for detection, context in _contexts(stretch):
            if changes and detection.end > next(iter(changes.values())).end:
                break
            if detection.signal not in changes and self._matters(detection, *context):
                changes[detection.signal] = detection
        return list(changes.values())

    def take(self, stretch: ScoredStretch, changes: list[Detection]) -> Iterator[Transition]:
        """The changes are those at its last bucket."""
        rows, planes, self.sessions, self.lag, marks, sums, result = stretch
        kept, times = needed(marks), np.concatenate([self.times, rows["time"][BUCKET - 1 :: BUCKET]])
        self.marks, self.sums, self.times = marks[kept], sums.take(kept, 2), times[kept]
        self.logged = (self.logged + rows[-LOG:].tobytes())[-LOG * ROW.itemsize :]
        work = by_label(rows, planes, self.work.shape[2])
        work[..., : self.work.shape[2]] += self.work
        self.work = work
        self.fitting.note(result)
        for change in changes:
            yield from self._change(change)
        if self.done == self.epoch_end:
            yield from self._close_epoch()

    def _matters(
        self, detection: Detection, lately: int, before: ColumnSums, recent: ColumnSums, window: ColumnSums
    ) -> bool:
        baseline, sign = _baseline(detection, before, window), math.copysign(1, detection.shift)
        size = max(sign * (level(window) - baseline), 1e-9)
        if baseline != level(before):
            size = min(size, abs(detection.shift))
        least, lag = floor(detection.signal, baseline), max(sign * apparent_change(before, window), 0)
        # A lasting change below the floor must not make chance look like a larger one, nor hide creep beyond the floor.
        accepted = 0.0
        if self.origins[detection.signal] < lately < detection.start and recent[COUNT] > 0:
            accepted = min(max(sign * (level(recent) - baseline), 0), least)
        if episode := self.episodes[detection.signal]:
            least = max(least, FURTHER * abs(baseline - level(episode.steady)))
        # Scores can move when the weights of sessions do, so the plain level must bear them out.
        credit = min(max(1 - (accepted + lag) / size, 0), 1.5 * size / abs(detection.shift))
        return (
            math.sqrt(2 * detection.evidence) * (1 - (least + lag) / size) > BEYOND
            and detection.evidence * credit**2 > detection.evidence + detection.shortfall
        )

    def _change(self, detection: Detection) -> Iterator[Transition]:
        signal, rising = detection.signal, detection.shift > 0
        before = self.sums[:, signal, self.marks.searchsorted(detection.start)].copy()
        window = self.sums[:, signal, -1] - before
        baseline = _baseline(detection, before, window)
        position, count, current = self._onset(detection, baseline, min(window[SIZE] / window[COUNT], 1))
        self.onsets[signal] = position
        since, rows = self._from(position)

        recent = by_label(rows, measured(rows), self.work.shape[2])
        after = recent[:, signal] * count / max(recent[0, signal].sum(), 1)
        work = LabelSums(self.work[:, signal] - after, after, self.work[:, SURPRISE] + recent[:, SURPRISE])
        steady, steady_work, now = before, work.before, max(clock(self._log), since)
        if episode := self.episodes[signal]:
            steady, steady_work, now = episode.steady, episode.steady_work, max(now, episode.started)
            if rising == episode.rising and since - episode.started < RAMP_SECONDS:
                count = episode.count + int(self.sums[COUNT, signal, -1])
                self.episodes[signal] = replace(episode, count=count, level=current)
                self._restart(signal, np.zeros(COLUMNS), np.zeros((2, 0)), current)
                return
            away = (current - level(steady)) * (1 if episode.rising else -1)
            error = abs(current - baseline) / math.sqrt(2 * detection.evidence)
            if rising != episode.rising and away < floor(signal, level(steady)) + 2 * error:
                yield self._end(signal, episode, "returned", current)
                return
            yield self._end(signal, episode, "superseded", baseline)
            if rising != episode.rising:  # part of the way back: still an episode of the same direction
                rising, baseline = episode.rising, level(steady)
                work = work._replace(before=widened(steady_work, after.shape[1]))
        episode = self.episodes[signal] = OpenEpisode(
            rising, since, now, detection.end, count, current, baseline, steady, steady_work
        )
        yield Transition(signal, episode, now, current, count, work=work)
        self._restart(signal, np.zeros(COLUMNS), np.zeros((2, 0)), current)

    def _onset(self, detection: Detection, baseline: float, worth: float) -> Onset:
        """The candidates are each row of the log, and before it each mark."""
        signal, end, log = detection.signal, detection.end * BUCKET, self._log
        earliest = max(self.onsets[signal], end - (4 * (detection.end - detection.start) + 8) * BUCKET)
        rows = np.arange(max(earliest, end - len(log)), end)
        logged = measured(log[-len(rows) :])[:, signal, ::-1].cumsum(1)[:, ::-1]
        positions = self.marks * BUCKET
        older = (positions >= max(earliest, self.origins[signal] * BUCKET)) & (positions < rows[0])
        plain = self.sums[COUNT : VALUE + 1, signal]
        since = np.concatenate([plain[:, -1:] - plain[:, older], logged], axis=1)
        variance = self.fitting.model.variance[signal]
        return onset(detection, np.concatenate([positions[older], rows, [end]]), since, baseline, variance, worth)

    def _from(self, position: int) -> tuple[float, Rows]:
        """The time at a candidate, and the rows since it that are still in the log."""
        log = self._log
        index = position - self.done * BUCKET + len(log)
        if index >= 0:
            return moment(log, index), log[index:]
        mark = int(self.marks.searchsorted(position // BUCKET))
        return float(np.median(self.times[max(mark - 2, 0) : mark + 3])), log

    def _end(self, signal: int, episode: OpenEpisode, ending: Ending, current: float) -> Transition:
        now = max(clock(self._log), episode.started)
        transition = Transition(
            signal, episode, now, current, episode.count + int(self.sums[COUNT, signal, -1]), ending
        )
        self.episodes[signal] = None
        if ending == "returned":
            self._restart(signal, episode.steady, episode.steady_work, level(episode.steady))
        return transition

    def _restart(self, signal: int, sums: Floats, work: Floats, centre: float) -> None:
        """From here on the signal has this baseline, and its sessions have no past."""
        self.origins[signal] = self.done
        self.sums[:, signal] = sums[:, None]
        self.work[:, signal] = widened(work, self.work.shape[2])
        self.sessions.sums[:, signal] = 0
        self.fitting.restart(signal, sums, centre)
        self.epoch_end = min(self.epoch_end, self.done + SHORTEST_EPOCH)

    def _close_epoch(self) -> Iterator[Transition]:
        done, now, unsettled = self.done, clock(self._log), False
        for signal, sums in enumerate(self.sums[..., -1].T.tolist()):
            episode, in_doubt = self.episodes[signal], self.fitting.in_doubt(signal, done)
            self.fitting.fit(signal, sums, (done - int(self.origins[signal])) * BUCKET, in_doubt)
            if episode and (ending := self._ending(signal, episode, sums, now)):
                yield self._end(signal, episode, ending, level(sums))
            unsettled = unsettled or in_doubt or episode is not None
        self.lag.correct(now)
        self.pace.move(done * BUCKET, now)
        age = done - int(self.origins.max())
        self.epoch_end = done + min(max(age // 4 if unsettled else age, SHORTEST_EPOCH), LONGEST_EPOCH)

    def _ending(self, signal: int, episode: OpenEpisode, sums: list[float], now: float) -> Ending | None:
        """How an episode ends that has met no further change, if it does."""
        if sums[COUNT] < WARM_UP / 2:
            return None
        model, steady = self.fitting.model, level(episode.steady)
        away, least = (level(sums) - steady) * (1 if episode.rising else -1), floor(signal, steady)
        variance = max(model.variance[signal], episode.steady[SQUARE] / episode.steady[SIZE])
        error = math.sqrt(variance * model.dispersion[signal] / min(sums[SIZE], sums[COUNT]))
        size = abs(episode.level - steady)
        if away < max(min(error, size / 4), least / 2) and away + 2 * error < max(size / 2, least):
            return "returned"
        lasted = any(sums[COUNT] >= count and now - episode.started >= seconds for count, seconds in SETTLED)
        if lasted and sums[COUNT] >= 2 * episode.count:
            return "new_baseline" if away > least / 2 else "returned"
        return None


def _contexts(stretch: ScoredStretch) -> Iterator[tuple[Detection, tuple[int, ColumnSums, ColumnSums, ColumnSums]]]:
    """For each detection: a recent bucket, and the sums before its window, from that bucket to it, and in it.

    They are lists, since a lasting change below the floor is detected in every bucket, and numpy's scalars are slow.
    """
    if detections := stretch.scan.detections:
        ends, signals, starts = np.array([(each.end, each.signal, each.start) for each in detections]).T
        lately = np.maximum((ends // STRIDES[-1] - STEPS + 1) * STRIDES[-1], 0)
        earlier, start, end = (
            stretch.sums[:, signals, stretch.marks.searchsorted(at)].T for at in (lately, starts, ends)
        )
        columns = lately.tolist(), start.tolist(), (start - earlier).tolist(), (end - start).tolist()
        yield from zip(detections, zip(*columns, strict=True), strict=True)


def _baseline(detection: Detection, before: ColumnSums, window: ColumnSums) -> float:
    """The plain level before a window, unless large sessions that are now gone would make it hide the change."""
    hidden = (level(window) - level(before)) / detection.shift < 0.5
    return typical(detection.signal, before) if hidden else level(before)
