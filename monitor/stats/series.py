"""One series of rows, watched for a change in each of the three signals.

Rows are taken in whole buckets, and the model is refitted at fixed counts of rows. So the records depend on the order of
the rows alone, never on how they were batched.

| A signal that is | meets                                       | and the records are                    |
|------------------|---------------------------------------------|----------------------------------------|
| steady           | a change                                    | started                                |
| in an episode    | a change that leaves it away from home      | ended (superseded), started            |
| in an episode    | a change back, or a level like that at home | ended (returned)                       |
| in an episode    | no change for long                          | ended (new_baseline)                   |

*Home* is the baseline that the signal had when it was last steady.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from msgspec import Struct, field

from monitor.stats import timing
from monitor.stats.arrays import Floats, Ints
from monitor.stats.drift import Ending
from monitor.stats.evidence import GAUGE, NO_DOUBT, STEPS, STRIDES, Finding, Scan, divergence, needed, scan
from monitor.stats.explain import Work
from monitor.stats.scores import (
    BUCKET,
    COLUMNS,
    COUNT,
    CUBE,
    LEAST_VARIANCE,
    PAIRS,
    PRODUCT,
    SCORE,
    SIZE,
    SQUARE,
    VALUE,
    WEIGHT,
    Model,
    bucket_sums,
)
from monitor.stats.sessions import Past, Sessions
from monitor.stats.signals import ROW, SURPRISE, UNIT, WARM_UP, Rows, floor, labels_of, measured

LOG = 2048  # rows kept to date and explain a change
FIRST_EPOCH = 6  # buckets
FIRST_ROWS = FIRST_EPOCH * BUCKET
SHORTEST_EPOCH, LONGEST_EPOCH = 4, 512
WEEK = 7 * 86_400
LEAST_BUDGET = 100_000
SETTLED = ((10_000, 3600), (500, 86_400))  # predictions and seconds after which a level is the new baseline
PRIOR_RHO = 0.2
PRIOR_PAIRS = 60.0
PRIOR_EVENTS = 2.0
HALF_LIFE = 100_000  # rows, of what is known about clustering
BEYOND = 2.0  # standard errors by which a change must exceed the floor


class Episode(Struct, array_like=True):
    rising: bool
    since: float
    first: float  # the count of the signal's rows at `since`
    baseline: float
    level: float  # as it was at the start
    started: float
    bucket: int
    home: Floats  # sums, by column
    home_work: Floats


class Event(NamedTuple):
    """The start of an episode, with the work before and since; or its end."""

    signal: int
    episode: Episode
    ts: float
    current: float
    predictions: int
    ending: Ending | None = None
    work: Work | None = None


class Series(Struct):
    waiting: bytes = b""  # rows that do not fill a bucket
    log: bytes = b""
    sessions: Sessions = field(default_factory=Sessions)
    model: Model = field(default_factory=Model)
    marks: Ints = field(default_factory=lambda: np.zeros(1, np.int64))  # the bucket boundaries that windows need
    times: Floats = field(default_factory=lambda: np.zeros(1))  # by mark
    # By column, signal and mark: sums over the signal's baseline and all since.
    sums: Floats = field(default_factory=lambda: np.zeros((COLUMNS, 3, 1)))
    origins: Ints = field(default_factory=lambda: np.zeros(3, np.int64))  # where each signal last started afresh
    onsets: Ints = field(default_factory=lambda: np.zeros(3, np.int64))  # the row of each signal's last change
    work: Floats = field(default_factory=lambda: np.zeros((2, 3, 0)))  # the same rows' counts and values, by label
    episodes: list[Episode | None] = field(default_factory=lambda: [None] * 3)
    epoch_end: int = FIRST_EPOCH
    doubts: Ints = field(default_factory=lambda: np.full(3, NO_DOUBT))
    fitted: Floats = field(default_factory=lambda: np.zeros((COLUMNS, 3)))  # the sums at each signal's last fit
    gauge: Floats = field(default_factory=lambda: np.zeros((2, 3)))  # since then
    clustering: Floats = field(default_factory=lambda: np.zeros((5, 3)))
    pace: tuple[float, float, int, float] = (0, 0, 0, 0)  # recent rows and seconds, as of this bucket and time

    def extend(self, rows: Rows, budget: int | None) -> Iterator[Event]:
        rows = np.frombuffer(self.waiting + rows.tobytes(), ROW)
        while True:
            done = int(self.marks[-1])
            buckets = min(len(rows) // BUCKET, self.epoch_end - done)
            if buckets < (1 if done else FIRST_EPOCH):
                break
            yield from self._take(rows[: buckets * BUCKET], budget or self._default_budget())
            rows = rows[(self.marks[-1] - done) * BUCKET :]
        self.waiting = rows.tobytes()

    def abandon(self) -> Iterator[Event]:
        for signal, episode in enumerate(self.episodes):
            if episode:
                now = max(timing.clock(np.frombuffer(self.log, ROW)), episode.started)
                sums = self.sums[:, signal, -1]
                yield self._end(signal, episode, "evicted", now, _level(sums) if sums[COUNT] else episode.level)

    def _take(self, rows: Rows, budget: float) -> Iterator[Event]:
        """Takes the rows up to the end of the first bucket with a change, or all of them."""
        done, buckets = int(self.marks[-1]), len(rows) // BUCKET
        planes = measured(rows)
        past, sessions = self.sessions.followed_by(rows["session"], planes, done * BUCKET)
        if not done:
            self._guess(planes, past)
        added = bucket_sums(self.model, planes, past)
        added[..., 0] += self.sums[..., -1]
        sums = np.concatenate([self.sums, added.cumsum(2)], axis=2)
        marks = np.concatenate([self.marks, np.arange(done + 1, done + buckets + 1)])
        result = scan(marks, sums, buckets, self.origins, self.model, budget)
        changes = self._first_changes(result, marks, sums)
        if changes and changes[0].end < marks[-1]:
            yield from self._take(rows[: (changes[0].end - done) * BUCKET], budget)
            return

        kept = needed(marks, done + buckets).nonzero()[0]
        times = np.concatenate([self.times, rows["time"][BUCKET - 1 :: BUCKET]])
        if not done:
            times[0] = rows["time"][0]
        self.marks, self.sums, self.times, self.sessions = marks[kept], sums.take(kept, 2), times[kept], sessions
        self.log = (self.log + rows[-LOG:].tobytes())[-LOG * ROW.itemsize :]
        work = _by_label(rows, planes, self.work.shape[2])
        work[..., : self.work.shape[2]] += self.work
        self.work = work
        self.doubts = np.maximum(self.doubts, result.doubts)
        self.gauge = self.gauge + result.gauge
        for change in changes:
            yield from self._change(change)
        if self.marks[-1] == self.epoch_end:
            yield from self._close_epoch()

    def _first_changes(self, result: Scan, marks: Ints, sums: Floats) -> list[Finding]:
        """The strongest finding of each signal, at the first bucket where any is large enough to act on."""
        changes: dict[int, Finding] = {}
        for finding in result.findings:
            if any(finding.end > change.end for change in changes.values()):
                break
            if finding.signal not in changes and self._matters(finding, marks, sums[:, finding.signal]):
                changes[finding.signal] = finding
        return list(changes.values())

    def _matters(self, finding: Finding, marks: Ints, sums: Floats) -> bool:
        stride = int(STRIDES[-1])
        lately = max((finding.end // stride - STEPS + 1) * stride, 0)
        earlier, start, end = sums[:, marks.searchsorted([lately, finding.start, finding.end])].T
        baseline, sign = _level(start), math.copysign(1, finding.shift)
        size = max(sign * (_level(end - start) - baseline), abs(finding.shift) * _bent(start), 1e-9)
        least = floor(finding.signal, baseline)
        # A lasting change below the floor must not make chance look like a larger one, nor hide creep beyond the floor.
        accepted = 0.0
        if self.origins[finding.signal] < lately < finding.start and start[COUNT] > earlier[COUNT]:
            accepted = min(max(sign * (_level(start - earlier) - baseline), 0), least)
        if episode := self.episodes[finding.signal]:
            least = max(least, 0.3 * abs(baseline - _level(episode.home)))
        # Scores can move when the weights of sessions do, so the plain level must bear them out.
        credit = min(1 - accepted / size, 1.5 * size / abs(finding.shift))
        return (
            math.sqrt(2 * finding.evidence) * (1 - least / size) > BEYOND
            and finding.evidence * credit**2 > finding.evidence + finding.shortfall
        )

    def _change(self, finding: Finding) -> Iterator[Event]:
        signal, rising = finding.signal, finding.shift > 0
        sums, log = self.sums[:, signal], np.frombuffer(self.log, ROW)
        before = sums[:, self.marks.searchsorted(finding.start)].copy()
        window = sums[:, -1] - before
        baseline = _level(before)
        if _bent(before) and (_level(window) - baseline) / finding.shift < 0.5:
            baseline = _level(window) - finding.shift
        since, count, current, logged = self._onset(finding, baseline, window)
        if (current - baseline) * finding.shift <= 0:
            current = _level(window)
        now = max(timing.clock(log), since)

        recent = _by_label(logged, measured(logged), self.work.shape[2])
        after = recent[:, signal] * count / max(recent[0, signal].sum(), 1)
        earlier = self.work[:, signal] - after
        surprises = self.work[:, SURPRISE] + recent[:, SURPRISE]
        home, home_work = before, earlier
        if episode := self.episodes[signal]:
            home, home_work, now = episode.home, episode.home_work, max(now, episode.started)
            away = (current - _level(home)) * (1 if episode.rising else -1)
            error = abs(current - baseline) / math.sqrt(2 * finding.evidence)
            if rising != episode.rising and away < floor(signal, _level(home)) + 2 * error:
                yield self._end(signal, episode, "returned", now, current)
                return
            yield self._end(signal, episode, "superseded", now, baseline)
            if rising != episode.rising:
                rising, baseline, earlier = episode.rising, _level(home), _widened(home_work, after.shape[1])
        episode = Episode(rising, since, -count, baseline, current, now, finding.end, home, home_work)
        yield Event(signal, episode, now, current, count, work=Work(earlier, after, surprises))
        self.episodes[signal] = episode
        self._restart(signal, np.zeros(COLUMNS), np.zeros((2, 0)), current)

    def _onset(self, finding: Finding, baseline: float, window: Floats) -> tuple[float, int, float, Rows]:
        """When the change began; the signal's count and level since; and the rows since that are still in the log."""
        signal, end, log = finding.signal, finding.end * BUCKET, np.frombuffer(self.log, ROW)
        earliest = max(self.onsets[signal], end - (4 * (finding.end - finding.start) + 8) * BUCKET)
        offset = end - len(log)
        # The candidates are each row of the log, and before it each mark.
        rows = np.arange(max(earliest, offset), end)
        marks = np.flatnonzero(
            (self.marks >= max(earliest / BUCKET, self.origins[signal])) & (self.marks < offset / BUCKET)
        )
        plain = self.sums[COUNT : VALUE + 1, signal]
        logged = measured(log[rows[0] - offset :])[:, signal, ::-1].cumsum(1)[:, ::-1]
        counts, totals = np.concatenate([plain[:, -1:] - plain[:, marks], logged], axis=1)
        positions = np.concatenate([self.marks[marks] * BUCKET, rows, [end]])
        moved = totals / UNIT / np.maximum(counts, 1) - baseline
        moved *= moved * finding.shift > 0
        if signal == SURPRISE:
            nats = counts * divergence(np.full(1, baseline).clip(0.002, 0.998), moved)
        else:
            nats = counts * moved**2 / (2 * self.model.variance[signal])
        best = timing.onset(nats * min(window[SIZE] / window[COUNT], 1), counts, np.diff(positions))
        self.onsets[signal] = positions[best]
        first = int(positions[best]) - offset
        if first >= 0:
            since = timing.moment(log, first)
        else:
            near = np.sort(self.times[max(marks[best] - 2, 0) : marks[best] + 3])
            since = float(near[len(near) // 2])
        count = max(int(counts[best]), 1)
        return since, count, float(totals[best]) / UNIT / count, log[max(first, 0) :]

    def _end(self, signal: int, episode: Episode, ending: Ending, now: float, current: float) -> Event:
        event = Event(signal, episode, now, current, int(self.sums[COUNT, signal, -1] - episode.first), ending)
        self.episodes[signal] = None
        if ending == "returned":
            self._restart(signal, episode.home, episode.home_work, _level(episode.home))
            self._fit(signal)
        return event

    def _restart(self, signal: int, sums: Floats, work: Floats, centre: float) -> None:
        """From here on the signal has this baseline, and its sessions have no past."""
        self.origins[signal] = self.marks[-1]
        self.sums[:, signal] = sums[:, None]
        self.work[:, signal] = _widened(work, self.work.shape[2])
        self.sessions.sums[:, signal] = 0
        self.fitted[:, signal], self.gauge[:, signal], self.doubts[signal] = sums, 0, NO_DOUBT
        self.model.centre[signal], self.model.long[signal] = centre, 64
        self.model.size[signal] = 0
        self.epoch_end = min(self.epoch_end, int(self.marks[-1]) + SHORTEST_EPOCH)

    def _close_epoch(self) -> Iterator[Event]:
        done, now = int(self.marks[-1]), timing.clock(np.frombuffer(self.log, ROW))
        for signal, episode in enumerate(self.episodes):
            # What is learnt from a change that is not yet proven would hide it.
            sums, fitted = self.sums[COUNT, signal, -1], self.fitted[COUNT, signal]
            if self.doubts[signal] < done - 8 or sums > 3 * fitted:
                self._fit(signal)
            if episode and (ending := self._ending(signal, episode, now)):
                yield self._end(signal, episode, ending, max(now, episode.started), _level(self.sums[:, signal, -1]))
        self.sessions = self.sessions.recent(done * BUCKET)
        rows, seconds, then, time = self.pace
        elapsed = min(max(now - (time if then else timing.clock(np.frombuffer(self.log, ROW)[:BUCKET])), 0), WEEK)
        fading = WEEK / (WEEK + elapsed)
        self.pace = (rows * fading + (done - then) * BUCKET, seconds * fading + elapsed, done, now)
        age = done - int(self.origins.max())
        self.epoch_end = done + min(max(age // (4 if any(self.episodes) else 2), SHORTEST_EPOCH), LONGEST_EPOCH)

    def _ending(self, signal: int, episode: Episode, now: float) -> Ending | None:
        """How an episode ends that has met no further change, if it does."""
        sums = self.sums[:, signal, -1]
        if sums[COUNT] < WARM_UP / 2:
            return None
        home = _level(episode.home)
        away, least = (_level(sums) - home) * (1 if episode.rising else -1), floor(signal, home)
        variance = max(self.model.variance[signal], episode.home[SQUARE] / episode.home[SIZE])
        error = math.sqrt(variance * self.model.dispersion[signal] / min(sums[SIZE], sums[COUNT]))
        size = abs(episode.level - home)
        if away < max(min(error, size / 4), least / 2) and away + 2 * error < max(size / 2, least):
            return "returned"
        if sums[COUNT] >= -2 * episode.first and any(
            sums[COUNT] >= count and now - episode.started >= seconds for count, seconds in SETTLED
        ):
            return "new_baseline" if away > least / 2 else "returned"
        return None

    def _guess(self, planes: Ints, past: Past) -> None:
        """The first rows have no earlier ones to be scored by, so they are scored by a model of themselves."""
        counts, values = planes.sum(2)
        self.model.centre = np.where(counts > 0, values / UNIT / np.maximum(counts, 1), [0.1, 0.8, 0.0])
        trial = Series(model=self.model, sums=bucket_sums(self.model, planes, past).sum(2, keepdims=True))
        for signal in range(3):
            trial._fit(signal)

    def _fit(self, signal: int) -> None:
        sums, model = self.sums[:, signal, -1], self.model
        if sums[COUNT] < BUCKET:
            return
        added = sums - self.fitted[:, signal]
        learnt = np.array([added[PRODUCT], added[PAIRS], *self.gauge[:, signal], 0])
        if self.doubts[signal] >= self.marks[-1] - 8 and added[COUNT] and not _bent(sums):
            # Rows that have all moved together are no sign that sessions differ.
            moved = (_level(added) - model.centre[signal]) ** 2 - 2 * model.variance[signal] / added[SIZE]
            learnt[0] -= min(max(moved, 0) * added[PAIRS], max(learnt[0], 0))
        learnt[4] = added[SQUARE] * added[PAIRS] / max(added[SIZE], 1e-9)
        self.clustering[:, signal] = self.clustering[:, signal] * 0.5 ** (added[COUNT] / HALF_LIFE) + learnt
        self.fitted[:, signal], self.gauge[:, signal] = sums, 0
        product, pairs, squares, windows, scale = self.clustering[:, signal].tolist()

        variance = max(sums[SQUARE] / sums[SIZE], LEAST_VARIANCE[signal])
        jump = sums[CUBE] / (sums[SQUARE] + 1e-12)
        if signal == SURPRISE:
            rate = (sums[VALUE] / UNIT + 0.5) / (sums[COUNT] + 1)
            jump = 1 - 2 * rate
        # Until many sessions, and many of their rare events, have shown otherwise, they are taken to differ.
        prior = PRIOR_PAIRS * variance + PRIOR_EVENTS * 8 * jump * jump
        model.centre[signal] = sums[SCORE] / sums[WEIGHT] if _bent(sums) else _level(sums)
        model.variance[signal], model.jump[signal], model.size[signal] = variance, jump, sums[SIZE]
        model.correlation[signal] = min(max((product + PRIOR_RHO * prior) / (scale + prior), 0), 0.95)
        model.long[signal] = min(max((self.marks[-1] - self.origins[signal]) * BUCKET / 8, 64), 1000)
        if windows:
            model.dispersion[signal] = max(squares / windows / (1 + 2 * math.sqrt(1.4 * GAUGE / windows)), 1)

    def _default_budget(self) -> float:
        rows, seconds, _, _ = self.pace
        return max(LEAST_BUDGET, rows * WEEK / max(seconds, rows / 1e5, 1e-9))


def _level(sums: Floats) -> float:
    return float(sums[VALUE] / UNIT / max(sums[COUNT], 1))


def _bent(sums: Floats) -> bool:
    """Whether a few large sessions have pulled the plain level away from that of the sessions at large."""
    return bool((sums[SCORE] - sums[WEIGHT] * _level(sums)) ** 2 > 25 * sums[SQUARE] + 1)


def _by_label(rows: Rows, planes: Ints, least: int) -> Floats:
    labels = labels_of(rows)
    return np.array([np.bincount(labels, plane, least) for plane in planes.reshape(6, -1)]).reshape(2, 3, -1)


def _widened(work: Floats, labels: int) -> Floats:
    return np.pad(work, ((0, 0), (0, labels - work.shape[1])))
