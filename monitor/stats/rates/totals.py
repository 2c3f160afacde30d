"""Rates, calibration and rankings over all the tallies seen, in memory that is bounded however long it runs."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import chain, pairwise
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from monitor.core.records.outcomes import DIVERGED, OUTCOMES, PAIRED
from monitor.core.results import OutcomeKey
from monitor.stats.arrays import Floats, Ints, run_starts
from monitor.stats.rates.interval import GROUPS, group_of, intervals
from monitor.stats.rates.rankings import RANKED, commonest, coverage, tools, uses
from monitor.stats.rates.summary import (
    AgentSummary,
    Bin,
    DomainSummary,
    Figures,
    Interval,
    Point,
    Summary,
    VersionSummary,
)
from monitor.stats.rates.sums import WINDOWS, RecentSums, summed
from monitor.stats.rates.timeline import Timeline, plottable
from monitor.stats.signals import WARM_UP
from monitor.stats.tally import BINS, CERTAIN, Tally

__all__ = ["OTHER", "WINDOWS", "Totals"]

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
        self._first_ts, self._last_ts = np.full(MOST_LABELS + 1, np.inf), np.full(MOST_LABELS + 1, -np.inf)  # by label
        self._all_time: Summary | None = None  # until more is added

    def add(self, tally: Tally, at: float | None = None) -> None:
        """`at` is when the tally arrived, in epoch seconds. Without it the tally is in no recent window."""
        if not len(tally):
            return
        self._all_time = None
        numbers = _columns([self._kinds.get(kind) or self._admit(kind) for kind in tally.kinds])
        self._counts.add_at(at, numbers[0], [np.bincount(tally.codes, minlength=len(tally.kinds))])
        label, agent, outcome = (column[tally.codes] for column in numbers[1:])

        np.minimum.at(self._first_ts, label, tally.stamps)
        np.maximum.at(self._last_ts, label, tally.stamps)
        judged, surprised = tally.rated()
        group = group_of(tally.sessions)
        self._groups.add_at(at, label * GROUPS + group, [_IS_PAIRED[outcome], _IS_DIVERGED[outcome], judged, surprised])
        if at is not None:
            self._arrivals.add_before(at, tally.times - tally.stamps, agent, [judged, surprised])
        self._timeline.add_rows(agent[judged], tally.stamps[judged], surprised[judged])

        stated, bins, addends = tally.calibration()
        self._bins.add_at(at, label[stated] * BINS + bins, addends)

    def summary(self, window: int | None = None, now: float | None = None) -> Summary:
        """For all time, or for what arrived in one of `WINDOWS` before `now` (by default, the newest `at`).

        The timelines of all time are by each event's own `ts`. Those of a window are by arrival, less the time for
        which the event waited for its outcome.
        """
        if window is not None and window not in WINDOWS:
            raise ValueError(f"the window must be one of {WINDOWS}")
        if window is not None:
            return self._summary(window, now)
        if self._all_time is None:
            self._all_time = self._summary(None, None)
        return self._all_time

    def counts(self, window: int | None = None, now: float | None = None) -> list[tuple[OutcomeKey, int]]:
        """How many outcomes there are of each kind that has any, over the same time as `summary`."""
        return [
            (kind, count) for kind, count in zip(self._kinds, self._by_kind(window, now).tolist(), strict=True) if count
        ]

    def _by_kind(self, window: int | None, now: float | None) -> Ints:
        keys, (sums,) = summed(*self._counts.within(window, now)[1:])
        by_kind = np.zeros(len(self._kinds), np.int64)
        by_kind[keys] = sums
        return by_kind

    def _summary(self, window: int | None, now: float | None) -> Summary:
        _, label_of, _, outcome_of = _columns(self._kinds.values())
        outcomes = np.zeros((len(self._labels), len(OUTCOMES)), np.int64)
        np.add.at(outcomes, (label_of, outcome_of), self._by_kind(window, now))
        groups, bins = self._by_label(self._groups, GROUPS, window, now), self._by_label(self._bins, BINS, window, now)
        counts, by_agent = self.counts(window, now), defaultdict(list)
        for kind, count in counts:
            by_agent[kind.agent].append((kind, count))

        # Each figure is that of some labels: the fleet's, or an agent's, or those of one of its domains or versions.
        sizes = outcomes.sum(1).tolist()
        domains: defaultdict[str, dict[str, list[int]]] = defaultdict(dict)
        versions: defaultdict[str, dict[str | None, list[int]]] = defaultdict(dict)
        for (agent, domain, version), label in self._labels.items():
            if sizes[label]:
                domains[agent].setdefault(domain, []).append(label)
                versions[agent].setdefault(version, []).append(label)
        wholes = {agent: sorted(chain.from_iterable(own.values())) for agent, own in domains.items()}
        parts = (part for agent in domains for part in chain(domains[agent].values(), versions[agent].values()))
        chosen = list(dict.fromkeys(map(tuple, chain([range(len(sizes))], wholes.values(), parts))))
        tables = (np.array([table[list(labels)].sum(0) for labels in chosen]) for table in (outcomes, groups, bins))
        figures = dict(zip(chosen, _figures(*tables), strict=True))

        timelines, agents, used = self._timelines(window, now), [], []
        for agent, labels in wholes.items():
            used += (own := uses(by_agent[agent]))
            by_domain = [DomainSummary(domain, figures[tuple(part)]) for domain, part in domains[agent].items()]
            by_version = [
                VersionSummary(
                    version, float(self._first_ts[part].min()), float(self._last_ts[part].max()), figures[tuple(part)]
                )
                for version, part in versions[agent].items()
                if versions[agent].keys() != {None}
            ]
            agents.append(
                AgentSummary(
                    agent,
                    figures[tuple(labels)],
                    sorted(by_domain, key=lambda each: (-sum(each.figures.outcomes.values()), each.domain)),
                    timelines.get(self._agents[agent], []),
                    commonest(own, RANKED_IN_AGENT),
                    coverage(by_agent[agent]),
                    sorted(by_version, key=lambda each: (each.first_ts, each.version or "")),
                )
            )
        agents.sort(key=lambda summary: (-sum(summary.figures.outcomes.values()), summary.agent))
        return Summary(
            window, figures[chosen[0]], agents, commonest(used, RANKED), coverage(counts), tools(counts, used)
        )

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

    def _by_label(self, table: RecentSums, cells: int, window: int | None, now: float | None) -> Floats:
        """The table's sums by label, cell and column."""
        keys, sums = summed(*table.within(window, now)[1:])
        dense = np.zeros((len(self._labels) * cells, len(sums)))
        dense[keys] = sums.T
        return dense.reshape(-1, cells, len(sums))

    def _timelines(self, window: int | None, now: float | None) -> dict[int, list[Point]]:
        if window is None:
            agents, starts, widths, sums = self._timeline.bins()
        else:
            starts, agents, sums = self._arrivals.within(window, now)
            keys, sums = summed(agents << 40 | starts, sums)
            keys, sums = keys[sums[0] > 0], sums[:, sums[0] > 0]
            agents, starts = keys >> 40, keys & ((1 << 40) - 1)
            widths = np.full(len(keys), self._arrivals.width(window))
        timelines = {}
        for first, end in pairwise([*run_starts(agents).tolist(), len(agents)]):
            rows = np.arange(first, end)
            if window is None:
                rows = rows[plottable(starts[rows], sums[0, rows])]
            columns = starts[rows], widths[rows], sums[0, rows].astype(np.int64), sums[1, rows] / sums[0, rows]
            timelines[int(agents[first])] = list(map(Point, *(column.tolist() for column in columns)))
        return timelines


def _columns(numbers: Iterable[_Numbers]) -> Ints:
    return np.fromiter(chain.from_iterable(numbers), np.int64).reshape(-1, 4).T


def _ratio(part: float, whole: float) -> float | None:
    return part / whole if whole else None


def _figures(outcomes: NDArray[Any], groups: Floats, bins: Floats) -> list[Figures]:
    """One for each row of these tables."""
    pairs, diverged, judged, surprises = groups.transpose(2, 0, 1)
    return list(
        map(
            _figures_of,
            outcomes.tolist(),
            groups.sum(1).astype(np.int64).tolist(),
            bins.tolist(),
            bins.sum(1).tolist(),
            abs(bins[..., 1] / CERTAIN - bins[..., 2]).sum(1).tolist(),
            intervals(diverged, pairs),
            intervals(surprises, judged),
        )
    )


def _figures_of(
    counts: list[int],
    rate_sums: list[int],
    bins: list[list[float]],
    all_bins: list[float],
    calibration_error: float,
    divergence_interval: Interval | None,
    surprise_interval: Interval | None,
) -> Figures:
    outcomes = dict(zip(OUTCOMES, counts, strict=True))
    pairs, diverged, judged, surprises = rate_sums
    stated, confidence, hits, squared_error = all_bins
    return Figures(
        outcomes=outcomes,
        divergence_rate=_ratio(diverged, pairs),
        divergence_interval=divergence_interval,
        judged=judged,
        surprises=surprises,
        surprise_rate=_ratio(surprises, judged),
        surprise_interval=surprise_interval,
        stated=int(stated),
        mean_confidence=_ratio(confidence / CERTAIN, stated),
        hit_rate=_ratio(hits, stated),
        calibration_gap=_ratio(confidence / CERTAIN - hits, stated),
        brier=_ratio(squared_error, stated),
        ece=_ratio(calibration_error, stated),
        reliability=[
            Bin(empty.low, empty.high, int(count), total / CERTAIN / count, hit / count) if count else empty
            for empty, (count, total, hit, _) in zip(_EMPTY_BINS, bins, strict=True)
        ],
        enough_for_drift=judged >= WARM_UP,
    )
