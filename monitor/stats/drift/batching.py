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
from monitor.stats.drift.scores import BUCKET, bucket_sums, followed_by
from monitor.stats.drift.series import ScoredStretch, Series, Transition
from monitor.stats.signals import ROW, UNPREDICTED, Rows, measured, results_of

_BATCH = 8192  # rows, sessions and marks: more would not stay in the processor's cache


class SeriesInput:
    """Rows on their way into a series, and the transitions that they have caused."""

    def __init__(self, series: Series, rows: Rows) -> None:
        self.series = series
        self.transitions: list[Transition] = []
        self._rows = np.frombuffer(series.waiting + rows.tobytes(), ROW)
        self.offered: Rows = self._next()

    def take(self, stretch: ScoredStretch) -> None:
        """A change alters how the rows after it are scored, so a stretch that goes past one is offered again, cut."""
        changes = self.series.first_changes(stretch)
        if changes and changes[0].end < stretch.marks[-1]:
            self.offered = self.offered[: (changes[0].end - self.series.done) * BUCKET]
        else:
            self.transitions += self.series.take(stretch, changes)
            self._rows = self._rows[len(self.offered) :]
            self.offered = self._next()

    def _next(self) -> Rows:
        """Rows that make no stretch are left waiting in the series."""
        if not (room := self.series.room(len(self._rows))):
            self.series.waiting = self._rows.tobytes()
        return self._rows[:room]


def score(inputs: Sequence[SeriesInput], rules: Rules) -> None:
    """Each input must be of another series."""
    while inputs := [one for one in inputs if len(one.offered)]:
        for batch in _batches(inputs):
            stretches = _scored([one.series for one in batch], [one.offered for one in batch], rules)
            for one, stretch in zip(batch, stretches, strict=True):
                one.take(stretch)


def _batches(inputs: Sequence[SeriesInput]) -> Iterator[list[SeriesInput]]:
    batch: list[SeriesInput] = []
    size = 0
    for one in inputs:
        own = len(one.offered) + len(one.series.sessions.hashes) + len(one.series.marks)
        if batch and size + own > _BATCH:
            yield batch
            batch, size = [], 0
        batch.append(one)
        size += own
    yield batch


def _scored(series: list[Series], offered: list[Rows], rules: Rules) -> Iterator[ScoredStretch]:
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
    return map(ScoredStretch, offered, own_planes, sessions, [lag for _, lag in lags], marks, sums, scans)
