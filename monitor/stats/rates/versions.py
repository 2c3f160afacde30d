"""How two versions of an agent differ, with intervals that respect sessions.

Each measure is a ratio of two sums. Both are kept for each of the `GROUPS` groups into which sessions are dealt, and
the spread among the groups gives the interval.
"""

import math
from array import array
from collections import defaultdict
from collections.abc import Iterable
from statistics import NormalDist

import numpy as np
from msgspec import Struct

from monitor.core.records.outcomes import CALLS
from monitor.core.records.signatures import CONCERNS, Concern, Signature
from monitor.stats.arrays import Floats, binned, grouped, numbered
from monitor.stats.rates.interval import GROUPS, Z, group_of, intervals, mean_intervals
from monitor.stats.rates.summary import Interval
from monitor.stats.rates.sums import Sums
from monitor.stats.signals import NO_VERSION
from monitor.stats.tally import CERTAIN, Tally, session_hash

# The measures whose rise is a regression, each with the chance that it fails two equal versions. With several agents,
# they share these chances.
FALSE_FAILURES = {"surprise_rate": 0.025, "high_sessions": 0.01, "brier": 0.01, "without_arguments": 0.001}


class Difference(Struct, frozen=True):
    """One measure in two versions. A level is None where its divisor is 0."""

    old: float | None
    new: float | None
    interval: Interval | None  # of new less old; None unless each has two sessions

    @property
    def clear(self) -> bool:
        return self.interval is not None and not self.interval.low <= 0 <= self.interval.high

    def rises_beyond(self, tolerance: float, chance: float) -> bool:
        """Whether the rise is above `tolerance` by more than chance would give this often."""
        if self.old is None or self.new is None or self.interval is None:
            return False
        change = self.new - self.old
        return change - (change - self.interval.low) * NormalDist().inv_cdf(1 - chance) / Z > tolerance


class ToolDifference(Struct, frozen=True):
    tool: str
    share: Difference  # of the agent's calls
    surprise_rate: Difference


class Release(Struct, frozen=True):
    version: str
    sessions: int
    first_ts: float
    last_ts: float


class VersionComparison(Struct):
    agent: str
    old: Release
    new: Release
    measures: dict[str, Difference]
    concerns: dict[Concern, Difference]  # the share of judged sessions with each; those that neither has are left out
    tools: list[ToolDifference]  # the largest change in surprises first
    regressions: list[str] = []  # names of measures

    @property
    def conclusive(self) -> bool:
        return self.measures["surprise_rate"].interval is not None


class _Recorded:
    """One version of one agent."""

    def __init__(self) -> None:
        self.tools: dict[str, int] = {}
        # Calls, those without arguments, judged, surprises, stated, confidence, hits and squared error.
        self.sums = Sums(8)  # by tool and group
        self.span = math.inf, -math.inf
        # The hashes of "all" its sessions, of the "judged" and the "high" ones, and of those with each concern.
        self.sessions: defaultdict[str, array[int]] = defaultdict(lambda: array("Q"))

    def add(self, tally: Tally) -> None:
        by_kind = [
            (self.tools.setdefault(kind.action, len(self.tools)), kind.outcome in CALLS, kind.unchecked == "no_args")
            for kind in tally.kinds
        ]
        tools, called, bare = np.array(by_kind, np.int64).T[:, tally.codes]
        judged, surprised = tally.rated()
        calibration, (stated, _, addends) = np.zeros((4, len(tally))), tally.calibration()
        calibration[:, stated] = addends
        self.sums.add(tools * GROUPS + group_of(tally.sessions), [called, bare, judged, surprised, *calibration])
        self.span = min(self.span[0], float(tally.stamps.min())), max(self.span[1], float(tally.stamps.max()))
        self.sessions["all"].extend(np.unique(tally.sessions).tolist())
        self.sessions["judged"].extend(np.unique(tally.sessions[judged]).tolist())

    def by_group(self, which: str) -> Floats:
        return np.bincount(group_of(np.unique(self.sessions[which])), minlength=GROUPS).astype(np.float64)

    def by_tool(self, names: list[str]) -> Floats:
        """By column, tool and group. A tool that it never had takes the empty last row."""
        dense = binned(*self.sums.read(), (len(self.tools) + 1) * GROUPS).reshape(8, -1, GROUPS)
        return dense[:, [self.tools.get(name, -1) for name in names]]


class VersionSums:
    """Memory grows with the tools of each version, and by 16 bytes with each session."""

    def __init__(self) -> None:
        self._versions: defaultdict[tuple[str, str], _Recorded] = defaultdict(_Recorded)

    def add(self, tally: Tally, signatures: Iterable[Signature]) -> None:
        for signature in signatures:
            if signature.severity == "high":
                sessions = self._versions[signature.agent, signature.version or NO_VERSION].sessions
                for name in ("high", *signature.concerns):
                    sessions[name].append(session_hash(signature.session_id))
        labels, codes = numbered((kind.agent, kind.version or NO_VERSION) for kind in tally.kinds)
        for code, rows in grouped(codes[tally.codes]):
            self._versions[labels[code]].add(tally.take(rows))

    def releases(self) -> dict[str, list[Release]]:
        """By agent, in order of their first events."""
        found = defaultdict(list)
        for (agent, version), own in sorted(self._versions.items(), key=lambda item: (item[1].span, item[0])):
            found[agent].append(Release(version, int(own.by_group("all").sum()), *own.span))
        return dict(sorted(found.items()))

    def compare(self, agent: str, old: Release, new: Release) -> VersionComparison:
        both = [self._versions[agent, release.version] for release in (old, new)]
        names = sorted({tool for own in both for tool in own.tools})
        # Each is by version, tool and group.
        calls, bare, judged, surprises, *calibration = np.stack([own.by_tool(names) for own in both], axis=1)
        stated, billionths, hits, squared_error = (column.sum(1) for column in calibration)
        confidence = billionths / CERTAIN
        sessions = np.array([own.by_group("judged") for own in both])

        def concerned(name: str) -> Floats:
            least: Floats = np.minimum([own.by_group(name) for own in both], sessions)
            return least

        measures = {
            "surprise_rate": _difference(surprises.sum(1), judged.sum(1)),
            "high_sessions": _difference(concerned("high"), sessions),
            "without_arguments": _difference(bare.sum(1), judged.sum(1)),
            "confidence": _difference(confidence, stated, of_rates=False),
            "hit_rate": _difference(hits, stated),
            "calibration_gap": _difference(confidence - hits, stated, of_rates=False),
            "brier": _difference(squared_error, stated, of_rates=False),
        }
        concerns = {name: _difference(counts, sessions) for name in CONCERNS if (counts := concerned(name)).any()}
        all_calls = calls.sum(1)
        old_part, new_part = surprises.sum(2) / np.maximum(judged.sum((1, 2)), 1)[:, None]
        tools = [
            ToolDifference(
                names[index],
                _difference(calls[:, index], all_calls),
                _difference(surprises[:, index], judged[:, index]),
            )
            for index in (-abs(new_part - old_part)).argsort(kind="stable").tolist()
            if calls[:, index].any()
        ]
        return VersionComparison(agent, old, new, measures, concerns, tools)


def find_regressions(comparisons: list[VersionComparison], tolerance: float) -> None:
    """Fills in each one's `regressions`."""
    for comparison in comparisons:
        comparison.regressions = [
            name
            for name, chance in FALSE_FAILURES.items()
            if comparison.measures[name].rises_beyond(tolerance, chance / len(comparisons))
        ]


def _difference(parts: Floats, wholes: Floats, of_rates: bool = True) -> Difference:
    """Both are by version and group. The two versions' own intervals are combined as in Newcombe's method."""
    sums = zip(parts.sum(1).tolist(), wholes.sum(1).tolist(), strict=True)
    old, new = (part / whole if whole else None for part, whole in sums)
    of_old, of_new = mean_intervals(parts, wholes)
    if of_rates:
        # Wilson's interval is right for rare events, but too short on one side where a few sessions hold most of them.
        of_old, of_new = map(_spanning, (of_old, of_new), intervals(parts, wholes))
    if old is None or new is None or of_old is None or of_new is None:
        return Difference(old, new, None)
    below, above = math.hypot(new - of_new.low, of_old.high - old), math.hypot(of_new.high - new, old - of_old.low)
    return Difference(old, new, Interval(new - old - below, new - old + above))


def _spanning(one: Interval | None, other: Interval | None) -> Interval | None:
    return one and other and Interval(max(min(one.low, other.low), 0), min(max(one.high, other.high), 1))
