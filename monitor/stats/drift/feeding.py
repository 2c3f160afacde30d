"""Gives many series their rows at once.

A series takes its rows a *stretch* at a time: whole buckets, up to its next fit. Scoring a stretch takes hundreds of
numpy calls however short it is, so the stretches of different series are laid end to end and scored together. No figure
of one series depends on which others it is scored with.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from monitor.core.rules import Rules
from monitor.stats.drift.evidence import scan
from monitor.stats.drift.scores import BUCKET, bucket_sums
from monitor.stats.drift.series import Event, Series, Stretch
from monitor.stats.drift.sessions import followed_by
from monitor.stats.signals import ROW, UNPREDICTED, Rows, measured, results_of

_BATCH = 8192  # rows, sessions and marks: more would not stay in the processor's cache


class Feed:
    """Rows on their way into a series, and the events that they have caused."""

    def __init__(self, series: Series, rows: Rows) -> None:
        self.series = series
        self.events: list[Event] = []
        self._rows = np.frombuffer(series.waiting + rows.tobytes(), ROW)
        self.offered: Rows = self._next()

    def take(self, stretch: Stretch) -> None:
        """A change alters how the rows after it are scored, so a stretch that goes past one is offered again, cut."""
        changes = self.series.first_changes(stretch)
        if changes and changes[0].end < stretch.marks[-1]:
            self.offered = self.offered[: (changes[0].end - self.series.done) * BUCKET]
        else:
            self.events += self.series.take(stretch, changes)
            self._rows = self._rows[len(self.offered) :]
            self.offered = self._next()

    def _next(self) -> Rows:
        """Rows that make no stretch are left waiting in the series."""
        if not (room := self.series.room(len(self._rows))):
            self.series.waiting = self._rows.tobytes()
        return self._rows[:room]


def drain(feeds: Sequence[Feed], rules: Rules) -> None:
    """Each feed must be of another series."""
    while feeds := [feed for feed in feeds if len(feed.offered)]:
        for batch in _batches(feeds):
            stretches = _scored([feed.series for feed in batch], [feed.offered for feed in batch], rules)
            for feed, stretch in zip(batch, stretches, strict=True):
                feed.take(stretch)


def _batches(feeds: Sequence[Feed]) -> Iterator[list[Feed]]:
    batch: list[Feed] = []
    size = 0
    for feed in feeds:
        own = len(feed.offered) + len(feed.series.sessions.hashes) + len(feed.series.marks)
        if batch and size + own > _BATCH:
            yield batch
            batch, size = [], 0
        batch.append(feed)
        size += own
    yield batch


def _scored(series: list[Series], offered: list[Rows], rules: Rules) -> Iterator[Stretch]:
    rows, lengths = (
        np.frombuffer(b"".join([part.tobytes() for part in offered]), ROW),
        np.array(list(map(len, offered))),
    )
    bounds = list(pairwise([0, *lengths.cumsum().tolist()]))
    buckets = [slice(start // BUCKET, end // BUCKET) for start, end in bounds]
    planes, late = measured(rows), results_of(rows) >= UNPREDICTED
    own_planes = [planes[..., start:end] for start, end in bounds]
    past, sessions = followed_by([one.sessions for one in series], lengths, rows["session"], planes)
    times, prompt = rows["time"][BUCKET - 1 :: BUCKET], BUCKET - late.reshape(-1, BUCKET).sum(1)
    lags = [one.lag.exposure(times[own], prompt[own], rules.grace) for one, own in zip(series, buckets, strict=True)]
    models, exposure = [one.fitting.model for one in series], np.concatenate([exposure for exposure, _ in lags])

    # A series' first rows have no earlier ones to be scored by, so they are scored by a model of themselves.
    if new := [index for index, one in enumerate(series) if not one.done]:
        for index in new:
            series[index].begin(offered[index], own_planes[index])
        trial = bucket_sums(models, lengths, planes, late, past, exposure)
        for index in new:
            series[index].fitting.begin(trial[..., buckets[index]].sum(2))
    added = bucket_sums(models, lengths, planes, late, past, exposure)

    marks, sums = zip(*(one.continued(added[..., own]) for one, own in zip(series, buckets, strict=True)), strict=True)
    budgets = [rules.false_alarm_budget or one.pace.budget for one in series]
    scans = scan(marks, sums, lengths // BUCKET, [one.origins for one in series], models, budgets)
    return map(Stretch, offered, own_planes, sessions, [lag for _, lag in lags], marks, sums, scans)
