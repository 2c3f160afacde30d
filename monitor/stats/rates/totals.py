"""Rates, calibration and rankings over all the tallies seen, in memory that is bounded however long it runs."""

from collections.abc import Iterator
from itertools import chain
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from monitor.core.records.outcomes import DIVERGED, OUTCOMES, PAIRED
from monitor.core.results import OutcomeKey
from monitor.stats.arrays import Floats, indexed, runs
from monitor.stats.rates.interval import GROUPS, group_of, intervals
from monitor.stats.rates.rankings import RANKED, commonest, coverage, tools
from monitor.stats.rates.summary import AgentSummary, Bin, DomainSummary, Figures, Point, Summary, VersionSummary
from monitor.stats.rates.sums import RecentSums, Timeline, summed
from monitor.stats.signals import WARM_UP
from monitor.stats.tally import BINS, CERTAIN, Tally

OTHER = "(other)"  # not the metrics' `other`, which is a likely name for a tool
MOST_LABELS = 10_000  # of agent, domain and version; further ones share the name OTHER
MOST_KINDS = 100_000  # further tools and model ids share the name OTHER
RANKED_IN_AGENT = 50
_label_of = attrgetter("agent", "domain", "version")
_EMPTY_BINS = [Bin(index / BINS, (index + 1) / BINS, 0, None, None) for index in range(BINS)]
_IS_PAIRED, _IS_DIVERGED = (np.isin(OUTCOMES, list(names)) for names in (PAIRED, DIVERGED))


class _Numbers(NamedTuple):
    kind: int
    label: int
    agent: int
    outcome: int


class Totals:
    def __init__(self) -> None:
        self._agents: dict[str, int] = {}
        self._labels: dict[tuple[str, str, str | None], int] = {}
        self._versioned = 0  # labels that have a version
        self._kinds: dict[OutcomeKey, _Numbers] = {}
        self._counts = RecentSums(1, slots=12)  # by kind
        self._groups = RecentSums(4, slots=12)  # pairs, divergences, judged actions and surprises, by label and group
        self._bins = RecentSums(4, slots=12)  # count, confidence, hits and squared error, by label and bin
        self._arrivals = RecentSums(2, slots=60)  # count and surprises, by agent
        self._timeline = Timeline(MOST_LABELS + 1)
        self._first = np.full(MOST_LABELS + 1, np.inf)  # `ts`, by label
        self._all_time: Summary | None = None  # until more is added

    def add(self, tally: Tally, at: float = 0.0) -> None:
        """`at` is when the tally arrived, in epoch seconds. Without it the tally is in no recent window."""
        if not len(tally):
            return
        self._all_time = None
        admitted = chain.from_iterable(self._kinds.get(kind) or self._admit(kind) for kind in tally.kinds)
        numbers = np.fromiter(admitted, np.int64).reshape(-1, 4).T
        self._counts.add_at(at, numbers[0], [np.bincount(tally.codes, minlength=len(tally.kinds))])
        label, agent, outcome = (column[tally.codes] for column in numbers[1:])

        np.minimum.at(self._first, label, tally.stamps)
        judged, surprised = tally.rated()
        group = group_of(tally.sessions)
        self._groups.add_at(at, label * GROUPS + group, [_IS_PAIRED[outcome], _IS_DIVERGED[outcome], judged, surprised])
        if at:
            self._arrivals.add_at(at, agent, [judged, surprised], ago=tally.times - tally.stamps)
        self._timeline.add_rows(agent[judged], tally.stamps[judged], surprised[judged])

        stated, bins, addends = tally.calibration()
        self._bins.add_at(at, label[stated] * BINS + bins, addends)

    def summary(self, window: int | None = None, now: float | None = None) -> Summary:
        """For all time, or for what arrived in one of `sums.WINDOWS` before `now` (by default, the newest `at`).

        The timelines of all time are by each event's own `ts`. Those of a window are by arrival, less the time for
        which the event waited for its outcome.
        """
        if window is not None:
            return self._summary(window, now)
        if self._all_time is None:
            self._all_time = self._summary(None, None)
        return self._all_time

    def counts(self, window: int | None = None, now: float | None = None) -> list[tuple[OutcomeKey, int]]:
        """How many outcomes there are of each kind that has any, over the same time as `summary`."""
        counts = self._counts.table(len(self._kinds), window, now)[:, 0].astype(np.int64).tolist()
        return [(kind, count) for kind, count in zip(self._kinds, counts, strict=True) if count]

    def _summary(self, window: int | None, now: float | None) -> Summary:
        counts, labels = self.counts(window, now), list(self._labels)
        outcomes = np.zeros((len(labels), len(OUTCOMES)))
        for kind, count in counts:
            outcomes[self._kinds[kind].label, self._kinds[kind].outcome] += count
        groups, bins = (
            sums.table(len(labels) * cells, window, now).reshape(-1, cells, 4)
            for sums, cells in ((self._groups, GROUPS), (self._bins, BINS))
        )

        # Each figure is that of some labels: the fleet's, or an agent's, or those of one of its domains or versions.
        used = np.flatnonzero(outcomes.any(1)).tolist()
        wholes = indexed(used, lambda label: labels[label][0])
        domains = {agent: indexed(own, lambda label: labels[label][1]) for agent, own in wholes.items()}
        versions = {agent: indexed(own, lambda label: labels[label][2]) for agent, own in wholes.items()}
        parts = (part for agent in wholes for part in chain(domains[agent].values(), versions[agent].values()))
        chosen = list(dict.fromkeys(map(tuple, chain([used], wholes.values(), parts))))
        tables = (np.array([table[list(own)].sum(0) for own in chosen]) for table in (outcomes, groups, bins))
        figures = dict(zip(chosen, _figures(*tables), strict=True))

        ranking = commonest(by_tool := tools(counts))
        own_counts, own_ranking = indexed(counts, lambda count: count[0].agent), indexed(ranking, attrgetter("agent"))
        timelines, agents = self._timelines(window, now), []
        for agent, whole in wholes.items():
            by_domain = [DomainSummary(name, figures[tuple(own)]) for name, own in domains[agent].items()]
            by_version = [
                VersionSummary(name, self._first[own].min().item(), figures[tuple(own)])
                for name, own in versions[agent].items()
                if versions[agent].keys() != {None}
            ]
            agents.append(
                AgentSummary(
                    agent,
                    figures[tuple(whole)],
                    sorted(by_domain, key=lambda each: (-sum(each.figures.outcomes.values()), each.domain)),
                    timelines.get(self._agents[agent], []),
                    own_ranking[agent][:RANKED_IN_AGENT],
                    coverage(own_counts[agent]),
                    sorted(by_version, key=lambda each: (each.first_ts, each.version or "")),
                )
            )
        agents.sort(key=lambda summary: (-sum(summary.figures.outcomes.values()), summary.agent))
        return Summary(figures[chosen[0]], agents, ranking[:RANKED], coverage(counts), by_tool)

    def _admit(self, kind: OutcomeKey) -> _Numbers:
        """Versions may have half of the labels, since each release brings new ones."""
        if kind.version is not None and _label_of(kind) not in self._labels:
            if self._versioned >= MOST_LABELS // 2:
                kind = kind._replace(version=OTHER)
            self._versioned += 1
        if _label_of(kind) not in self._labels and len(self._labels) >= MOST_LABELS:
            kind = kind._replace(agent=OTHER, domain=OTHER, version=None)
        if kind not in self._kinds and len(self._kinds) >= MOST_KINDS:
            kind = kind._replace(model_id=OTHER, action=OTHER)
        label = self._labels.setdefault(_label_of(kind), len(self._labels))
        agent = self._agents.setdefault(kind.agent, len(self._agents))
        return self._kinds.setdefault(kind, _Numbers(len(self._kinds), label, agent, OUTCOMES.index(kind.outcome)))

    def _timelines(self, window: int | None, now: float | None) -> dict[int, list[Point]]:
        if window is None:
            agents, starts, widths, sums = self._timeline.bins()
        else:
            starts, agents, sums = self._arrivals.within(window, now)
            keys, sums = summed(agents << 40 | starts, sums)
            keys, sums = keys[sums[0] > 0], sums[:, sums[0] > 0]
            agents, starts = keys >> 40, keys & ((1 << 40) - 1)
            widths = np.full(len(keys), self._arrivals.width(window))
        columns = starts, widths, sums[0].astype(np.int64), sums[1] / sums[0]
        points = list(map(Point, *(column.tolist() for column in columns)))
        return {int(agents[run.start]): points[run] if window else _plottable(points[run]) for run in runs(agents)}


def combined(points: list[Point]) -> list[Point]:
    """The timeline of a fleet. Its agents' widths are equal or powers of two, so their points nest in the widest."""
    width, found = max((point.seconds for point in points), default=1), []
    for start, own in sorted(indexed(points, lambda point: point.ts - point.ts % width).items()):
        judged = sum(point.count for point in own)
        found.append(Point(start, width, judged, sum(round(each.count * each.surprise_rate) for each in own) / judged))
    return found and _plottable(found)


def _plottable(points: list[Point]) -> list[Point]:
    """Leaves out the few outcomes that lie so far from the rest that a chart with them would show nothing else."""
    counts = np.cumsum([point.count for point in points])
    first, last = (points[index].ts for index in (counts / counts[-1]).searchsorted([0.05, 0.95]))
    reach = 2 * max(last - first, 300)
    return [point for point in points if first - reach <= point.ts <= last + reach]


def _ratio(part: float, whole: float) -> float | None:
    return part / whole if whole else None


def _figures(outcomes: Floats, groups: Floats, bins: Floats) -> Iterator[Figures]:
    """One for each row of these tables."""
    by_group = groups.transpose(2, 0, 1)
    divergence_intervals, surprise_intervals = intervals(by_group[1], by_group[0]), intervals(by_group[3], by_group[2])
    calibration_errors = abs(bins[..., 1] / CERTAIN - bins[..., 2]).sum(1).tolist()
    for row, (pairs, diverged, judged, surprises) in enumerate(groups.sum(1).astype(np.int64).tolist()):
        stated, confidence, hits, squared_error = bins[row].sum(0).tolist()
        yield Figures(
            outcomes=dict(zip(OUTCOMES, map(int, outcomes[row].tolist()), strict=True)),
            divergence_rate=_ratio(diverged, pairs),
            divergence_interval=divergence_intervals[row],
            judged=judged,
            surprises=surprises,
            surprise_rate=_ratio(surprises, judged),
            surprise_interval=surprise_intervals[row],
            stated=int(stated),
            mean_confidence=_ratio(confidence / CERTAIN, stated),
            hit_rate=_ratio(hits, stated),
            calibration_gap=_ratio(confidence / CERTAIN - hits, stated),
            brier=_ratio(squared_error, stated),
            ece=_ratio(calibration_errors[row], stated),
            reliability=[
                Bin(empty.low, empty.high, int(count), total / CERTAIN / count, hit / count) if count else empty
                for empty, (count, total, hit, _) in zip(_EMPTY_BINS, bins[row].tolist(), strict=True)
            ],
            enough_for_drift=judged >= WARM_UP,
        )
