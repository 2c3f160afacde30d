"""The geometry of the time charts, in percent of the plot. The templates draw it."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from math import ceil
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from monitor.stats.rates.summary import Point
from monitor.stats.rates.timeline import plottable
from monitor.web.views.episodes import Episode
from monitor.web.wording import moment

MOST_LANES = 6
_STEPS = 60
_STEADY = 100  # outcomes in a step, where there are enough to go round
_LONGEST_GAP = 3  # in steps of the least width; the line breaks at a longer silence
_TICK_SECONDS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10_800, 21_600, 43_200, 86_400)
_CEILINGS = (0.02, 0.04, 0.08, 0.12, 0.2, 0.4, 0.6, 0.8, 1.0)  # each has round quarters


class Span(NamedTuple):
    start: float
    end: float

    @classmethod
    def of(cls, points: Sequence[Point]) -> "Span":
        return cls(points[0].ts, points[-1].ts + points[-1].seconds)

    def x(self, ts: float) -> float:
        return round(min(max(100 * (ts - self.start) / (self.end - self.start), 0), 100), 2)


class Step(Struct):
    start: float
    end: float
    judged: int
    surprises: int

    @property
    def rate(self) -> float:
        return self.surprises / self.judged

    def extend(self, end: float, judged: int, surprises: int) -> None:
        self.end, self.judged, self.surprises = end, self.judged + judged, self.surprises + surprises


class Band(NamedTuple):
    x: float
    width: float
    episode: Episode


class Chart(NamedTuple):
    span: Span
    ceiling: float
    steps: list[Step]
    path: str
    ticks: list[tuple[float, str]]
    lanes: list[tuple[str, list[Band]]]
    more_lanes: int


def combined(timelines: Iterable[Sequence[Point]]) -> list[Point]:
    """The timeline of a fleet. Its agents' widths are equal or powers of two, so their points nest in the widest."""
    points = [point for timeline in timelines for point in timeline]
    if not points:
        return []
    width = max(point.seconds for point in points)
    counts: defaultdict[float, int] = defaultdict(int)
    surprises: defaultdict[float, int] = defaultdict(int)
    for point in points:
        start = point.ts - point.ts % width
        counts[start] += point.count
        surprises[start] += round(point.count * point.surprise_rate)
    starts = np.array(sorted(counts))
    near = starts[plottable(starts, np.array([counts[start] for start in starts]))].tolist()
    return [Point(start, width, counts[start], surprises[start] / counts[start]) for start in near]


def runs(points: Sequence[Point], span: Span, most: int = _STEPS) -> list[list[Step]]:
    """Points joined into steps that hold enough outcomes for a rate to mean something, in unbroken runs."""
    length = span.end - span.start
    enough = min(_STEADY, sum(point.count for point in points) / 10)
    longest_gap, narrowest = _LONGEST_GAP * length / most, length / most
    found: list[list[Step]] = []
    for point in points:
        start, end, surprises = point.ts, point.ts + point.seconds, round(point.count * point.surprise_rate)
        if end <= span.start or start >= span.end:
            continue
        if not found or start - (last := found[-1][-1]).end > longest_gap:
            found.append([Step(start, end, point.count, surprises)])
        elif last.judged < enough or last.end - last.start < narrowest:
            last.extend(end, point.count, surprises)
        else:
            found[-1].append(Step(start, end, point.count, surprises))
    for run in found:
        if len(run) > 1 and run[-1].judged < enough / 2:
            last = run.pop()
            run[-1].extend(last.end, last.judged, last.surprises)
    return found


def ceiling_of(rates: Iterable[float]) -> float:
    highest = max(rates, default=0.0)
    return next(ceiling for ceiling in _CEILINGS if highest <= ceiling)


def path(found: Iterable[Sequence[Step]], span: Span, ceiling: float) -> str:
    parts = []
    for run in found:
        for index, step in enumerate(run):
            x, y = span.x(step.start), round(100 - 100 * step.rate / ceiling, 1)
            parts.append(f"H{x}V{y}" if index else f"M{x} {y}")
        parts.append(f"H{span.x(run[-1].end)}")
    return "".join(parts)


def chart(points: Sequence[Point], span: Span | None, lanes: Mapping[str, Sequence[Episode]]) -> Chart | None:
    """Without a `span`, the chart is as long as its points."""
    if not points:
        return None
    span = span or Span.of(points)
    found = runs(points, span)
    steps = [step for run in found for step in run]
    ceiling = ceiling_of(step.rate for step in steps)
    drawn = [(name, bands) for name, episodes in lanes.items() if (bands := _bands(episodes, span))]
    more = max(len(drawn) - MOST_LANES, 0)
    return Chart(span, ceiling, steps, path(found, span, ceiling), _ticks(span), drawn[:MOST_LANES], more)


def _bands(episodes: Iterable[Episode], span: Span) -> list[Band]:
    bands = []
    for episode in episodes:
        start, end = episode.first.since, episode.end.ts if episode.end else span.end
        if start <= span.end and end >= span.start:
            x = min(span.x(start), 99.5)
            bands.append(Band(x, round(max(span.x(end) - x, 0.5), 2), episode))
    return bands[:_STEPS]


def _ticks(span: Span) -> list[tuple[float, str]]:
    length = span.end - span.start
    every = next((seconds for seconds in _TICK_SECONDS if length / seconds <= 6), ceil(length / 5 / 86_400) * 86_400)
    form = (
        "%H:%M:%S" if every < 60 else "%H:%M" if length <= 86_400 else "%d %b %H:%M" if every < 86_400 else "%Y-%m-%d"
    )
    first = ceil(span.start / every) * every
    return [(span.x(ts), moment(ts, form)) for ts in range(first, int(span.end) + 1, every)]
