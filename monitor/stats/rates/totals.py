"""Rates, calibration and rankings over all the tallies seen, in memory that is bounded however long it runs."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import chain, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from monitor.core.results import OUTCOMES, OutcomeKey, OutcomeName
from monitor.stats.arrays import Floats, Ints, run_starts
from monitor.stats.rates.interval import GROUPS, intervals
from monitor.stats.rates.summary import (
    AgentSummary,
    Bin,
    CommonDivergence,
    Coverage,
    DomainSummary,
    Figures,
    Interval,
    Point,
    Summary,
    Uncovered,
)
from monitor.stats.rates.sums import WINDOWS, RecentSums, summed
from monitor.stats.rates.timeline import Timeline, plottable
from monitor.stats.signals import DIVERGED, PAIRED, WARM_UP
from monitor.stats.tally import BINS, CERTAIN, Tally

__all__ = ["OTHER", "WINDOWS", "Totals"]

OTHER = "other"
MOST_LABELS = 10_000  # agent-and-domain pairs; further ones share the name OTHER
MOST_KINDS = 100_000  # further tools and model ids share the name OTHER
RANKED, RANKED_IN_AGENT = 20, 50  # the fleet's divergences are taken from its agents', so the first is no larger
_EMPTY_BINS = [Bin(index / BINS, (index + 1) / BINS, 0, None, None) for index in range(BINS)]
_SIGNED = frozenset((*DIVERGED, "unpredicted_action", "unfulfilled_prediction"))
_IS_PAIRED, _IS_DIVERGED, _IS_UNPREDICTED, _IS_MATCHED = (
    np.isin(OUTCOMES, list(names)) for names in (PAIRED, DIVERGED, ["unpredicted_action"], ["matched"])
)


class Totals:
    def __init__(self) -> None:
        self._agents: dict[str, int] = {}
        self._labels: dict[tuple[str, str], int] = {}
        self._kinds: dict[
            OutcomeKey, tuple[int, int, int, int]
        ] = {}  # its own number, its label's, agent's and outcome's
        self._counts = RecentSums(1, slots=12)  # by kind
        self._groups = RecentSums(3, slots=12)  # pairs, divergences and unpredicted actions, by label and group
        self._bins = RecentSums(4, slots=12)  # count, confidence, hits and squared error, by label and bin
        self._arrivals = RecentSums(2, slots=60)  # count and surprises, by agent
        self._timeline = Timeline(MOST_LABELS + 1)
        self._all_time: Summary | None = None  # until more is added

    def add(self, tally: Tally, at: float | None = None) -> None:
        """`at` is when the tally arrived, in epoch seconds. Without it the tally is in no recent window."""
        if not len(tally):
            return
        self._all_time = None
        numbers = _columns([self._kinds.get(kind) or self._admit(kind) for kind in tally.kinds])
        self._counts.add_at(at, numbers[0], [np.bincount(tally.codes, minlength=len(tally.kinds))])
        label, agent, outcome = (column[tally.codes] for column in numbers[1:])

        paired, diverged, unpredicted = _IS_PAIRED[outcome], _IS_DIVERGED[outcome], _IS_UNPREDICTED[outcome]
        group = (tally.sessions % np.uint64(GROUPS)).astype(np.int64)
        self._groups.add_at(at, label * GROUPS + group, [paired, diverged, unpredicted])
        judged, surprised = paired | unpredicted, diverged | unpredicted
        self._arrivals.add_at(at, agent, [judged, surprised])
        self._timeline.add_rows(agent[judged], tally.times[judged], surprised[judged])

        stated = tally.confidences >= 0
        billionths, hit = tally.confidences[stated], _IS_MATCHED[outcome[stated]]
        cell = label[stated] * BINS + np.minimum(billionths // (CERTAIN // BINS), BINS - 1)
        self._bins.add_at(at, cell, [np.ones(len(cell)), billionths, hit, (billionths / CERTAIN - hit) ** 2])

    def summary(self, window: int | None = None, now: float | None = None) -> Summary:
        """For all time, or for what arrived in one of `WINDOWS` before `now` (by default, the newest `at`).

        The timelines of a window are in arrival time; those of all time are in event time.
        """
        if window is not None and window not in WINDOWS:
            raise ValueError(f"the window must be one of {WINDOWS}")
        if window is not None:
            return self._summary(window, now)
        if self._all_time is None:
            self._all_time = self._summary(None, None)
        return self._all_time

    def _summary(self, window: int | None, now: float | None) -> Summary:
        keys, (sums,) = summed(*self._counts.within(window, now)[1:])
        by_kind = np.zeros(len(self._kinds), np.int64)
        by_kind[keys] = sums
        _, label_of, _, outcome_of = _columns(self._kinds.values())
        outcomes = np.zeros((len(self._labels), len(OUTCOMES)), np.int64)
        np.add.at(outcomes, (label_of, outcome_of), by_kind)
        groups, bins = self._by_label(self._groups, GROUPS, window, now), self._by_label(self._bins, BINS, window, now)
        by_agent = defaultdict(list)
        for kind, count in zip(self._kinds, by_kind.tolist(), strict=True):
            if count:
                by_agent[kind.agent].append((kind, count))

        sizes = outcomes.sum(1).tolist()
        domains: defaultdict[str, dict[str, int]] = defaultdict(dict)
        for (agent, domain), label in sorted(self._labels.items(), key=lambda item: (-sizes[item[1]], item[0])):
            if sizes[label]:
                domains[agent][domain] = label
        tables = outcomes, groups, bins
        by_label, timelines = _figures(*tables), self._timelines(window, now)
        chosen: list[slice | list[int]] = [slice(None), *(list(labels.values()) for labels in domains.values())]
        overall, *wholes = _figures(*(np.array([table[labels].sum(0) for labels in chosen]) for table in tables))
        agents = []
        for (agent, labels), whole in zip(domains.items(), wholes, strict=True):
            parts = [DomainSummary(domain, by_label[label]) for domain, label in labels.items()]
            timeline, own = timelines.get(self._agents[agent], []), by_agent[agent]
            agents.append(AgentSummary(agent, whole, parts, timeline, _divergences(own), _coverage(own)))
        agents.sort(key=lambda summary: (-sum(summary.figures.outcomes.values()), summary.agent))
        divergences = _commonest((each for agent in agents for each in agent.divergences), RANKED)
        return Summary(window, overall, agents, divergences, _coverage(chain.from_iterable(by_agent.values())))

    def _admit(self, kind: OutcomeKey) -> tuple[int, int, int, int]:
        if kind[:2] not in self._labels and len(self._labels) >= MOST_LABELS:
            kind = kind._replace(agent=OTHER, domain=OTHER)
        if kind not in self._kinds and len(self._kinds) >= MOST_KINDS:
            kind = kind._replace(model_id=OTHER, action=OTHER)
        label = self._labels.setdefault(kind[:2], len(self._labels))
        agent = self._agents.setdefault(kind.agent, len(self._agents))
        return self._kinds.setdefault(kind, (len(self._kinds), label, agent, OUTCOMES.index(kind.outcome)))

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


def _columns(numbers: Iterable[tuple[int, int, int, int]]) -> Ints:
    return np.fromiter(chain.from_iterable(numbers), np.int64).reshape(-1, 4).T


def _ratio(part: float, whole: float) -> float | None:
    return part / whole if whole else None


def _figures(outcomes: NDArray[Any], groups: Floats, bins: Floats) -> list[Figures]:
    """One for each row of these tables."""
    pairs, diverged, unpredicted = groups.transpose(2, 0, 1)
    return list(
        map(
            _figures_of,
            outcomes.tolist(),
            bins.tolist(),
            bins.sum(1).tolist(),
            abs(bins[..., 1] / CERTAIN - bins[..., 2]).sum(1).tolist(),
            intervals(diverged, pairs),
            intervals(diverged + unpredicted, pairs + unpredicted),
        )
    )


def _figures_of(
    counts: list[int],
    bins: list[list[float]],
    all_bins: list[float],
    calibration_error: float,
    divergence_interval: Interval | None,
    surprise_interval: Interval | None,
) -> Figures:
    outcomes = dict(zip(OUTCOMES, counts, strict=True))
    diverged, unpredicted = sum(outcomes[name] for name in DIVERGED), outcomes["unpredicted_action"]
    pairs = outcomes["matched"] + diverged
    stated, confidence, hits, squared_error = all_bins
    return Figures(
        outcomes=outcomes,
        divergence_rate=_ratio(diverged, pairs),
        divergence_interval=divergence_interval,
        surprise_rate=_ratio(diverged + unpredicted, pairs + unpredicted),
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
        enough_for_drift=pairs + unpredicted >= WARM_UP,
    )


def _ranked(counts: Counter[str]) -> list[tuple[str, int]]:
    return sorted(counts.items(), key=lambda item: (-item[1], item[0]))


def _divergences(counts: Iterable[tuple[OutcomeKey, int]]) -> list[CommonDivergence]:
    used: dict[tuple[str, str], int] = {}
    signed: defaultdict[tuple[str, str], dict[OutcomeName, int]] = defaultdict(dict)
    for kind, count in counts:
        key, outcome = (kind.agent, kind.action), kind.outcome
        if outcome not in ("duplicate", "withdrawn"):
            used[key] = used.get(key, 0) + count
        if outcome in _SIGNED:
            kinds = signed[key]
            kinds[outcome] = kinds.get(outcome, 0) + count
    found = (
        CommonDivergence(*key, sum(kinds.values()), used[key], dict(sorted(kinds.items())))
        for key, kinds in signed.items()
    )
    return _commonest(found, RANKED_IN_AGENT)


def _commonest(divergences: Iterable[CommonDivergence], most: int) -> list[CommonDivergence]:
    return sorted(divergences, key=lambda each: (-each.count, each.agent, each.action))[:most]


def _coverage(counts: Iterable[tuple[OutcomeKey, int]]) -> list[Coverage]:
    actions: Counter[str] = Counter()
    uncovered: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for kind, count in counts:
        if kind.covered is not None and kind.outcome != "duplicate":
            actions[kind.model_id] += count
            if not kind.covered:
                uncovered[kind.model_id][kind.action] += count
    coverage = []
    for model_id, count in _ranked(actions):
        covered = count - uncovered[model_id].total()
        ranking = [Uncovered(*item) for item in _ranked(uncovered[model_id])[:RANKED]]
        coverage.append(Coverage(model_id, count, covered, covered / count, ranking))
    return coverage
