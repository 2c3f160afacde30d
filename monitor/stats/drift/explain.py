"""Says which work a change falls to, and whether the agent's work changed or the way it does it."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from monitor.stats.arrays import Bools, Floats, Ints, binned, numbered
from monitor.stats.drift.record import Contributor, Explanation
from monitor.stats.signals import NO_VERSION, OTHER, UNIT, WARM_UP, Rows, labels_of

TOP = 3
_NOTABLE = 0.1  # of the change
_SUBJECTS = ("The surprise rate", "Stated confidence", "The calibration gap")


class RowLabel(NamedTuple):
    domain: str
    tool: str
    model_id: str
    version: str = NO_VERSION


class LabelSums(NamedTuple):
    """Counts, and totals in parts of `UNIT`, each by label."""

    before: Floats  # the signal's, in the baseline
    after: Floats  # the signal's, since the change
    surprises: Floats  # the surprise rate's, over both


def by_label(rows: Rows, planes: NDArray[np.int32], labels: int) -> Floats:
    """The planes of `measured`, summed into at least so many labels."""
    index = labels_of(rows)
    return binned(index, planes, max(labels, int(index.max(initial=0)) + 1))


def widened(sums: Floats, labels: int) -> Floats:
    return np.pad(sums, ((0, 0), (0, labels - sums.shape[1])))


class _Side(NamedTuple):
    """By group: its share of the rows, and its level, which is NaN without rows."""

    shares: Floats
    levels: Floats
    counts: Floats

    @classmethod
    def of(cls, groups: Ints, sums: Floats) -> "_Side":
        counts, totals = (np.bincount(groups, row * (sums[0] > 0)).astype(np.float64) for row in sums)
        levels = totals / UNIT / np.where(counts > 0, counts, np.nan)
        return cls(counts / max(counts.sum(), 1e-9), levels, counts)

    @property
    def level(self) -> float:
        return float(np.nansum(self.shares * self.levels))


def explain(
    labels: Sequence[RowLabel], work: LabelSums, signal: int, baseline: float, current: float
) -> tuple[Explanation, str | None]:
    """The explanation, and the version that came with the change."""
    # In order of name, since the labels' numbers depend on how the rows were batched.
    used = sorted(np.flatnonzero(work.before[0] + work.after[0]).tolist(), key=labels.__getitem__)
    labels, work = [labels[index] for index in used], LabelSums(*(sums[:, used] for sums in work))
    change = current - baseline or 1e-9
    domains, tools, model_ids, versions = (
        _contributors(list(names), work, change) for names in zip(*labels, strict=True)
    )
    mix_share = round(min(max(0.0, _mix(labels, work) / change), 1.0), 3)
    cause: Literal["behavior", "mix", "both"] = (
        "mix" if mix_share > 2 / 3 else "both" if mix_share > 1 / 3 else "behavior"
    )

    figures = [f"{level:.1%}" if signal == 0 else f"{level:.3f}" for level in (baseline, current)]
    summary = f"{_SUBJECTS[signal]} {'rose' if change > 0 else 'fell'} from {figures[0]} to {figures[1]}"
    # A change that is spread evenly falls mostly to the largest part, which says nothing.
    places = [
        f"{noun} {found[0].name}"
        for noun, found in (("domain", domains), ("tool", tools), ("model", model_ids))
        if found
        and found[0].contribution > (1 + found[0].baseline_share) / 2
        and found[0].baseline_share < 0.9
        and found[0].name != "unknown"
    ]
    if places:
        summary += f", mostly in {', '.join(places)}"
    summary += {
        "behavior": ". The agent does the same work differently.",
        "mix": ". The agent does a different mix of work.",
        "both": ". Both the mix of work and the agent's behavior have changed.",
    }[cause]
    if version := _new_version([label.version for label in labels], work, change):
        summary += f" The change came with version {version}."
    versions = [each for each in versions if each.name != NO_VERSION]
    return Explanation(summary, cause, mix_share, domains, tools, model_ids, versions), version


def _new_version(names: list[str], work: LabelSums, change: float) -> str | None:
    """The version whose arrival, or greater share of the work, accounts for most of the change."""
    distinct, groups = numbered(names)
    before, after = _Side.of(groups, work.before), _Side.of(groups, work.after)
    # A change is dated to within some rows, so a new version may have a few before it.
    levels = np.nan_to_num(np.where(before.counts >= WARM_UP, before.levels, after.levels))
    parts = np.maximum(after.shares - before.shares, 0) * (levels - before.level) / change
    best = int(parts.argmax())
    return distinct[best] if parts[best] > 0.5 and distinct[best] not in (NO_VERSION, OTHER) else None


def _contributors(names: list[str], work: LabelSums, change: float) -> list[Contributor]:
    """A name contributes by how much further it now pulls the series from the baseline than it did."""
    distinct, groups = numbered(names)
    before, after = _Side.of(groups, work.before), _Side.of(groups, work.after)
    pulls = [np.nan_to_num(side.shares * (side.levels - before.level)) for side in (before, after)]
    parts = (pulls[1] - pulls[0]) * np.sign(change)
    parts /= max(parts.sum(), abs(change) / 2)

    def figure(value: float) -> float | None:
        return None if np.isnan(value) else round(float(value), 4)

    return [
        Contributor(
            distinct[index],
            round(float(parts[index]), 3),
            figure(before.levels[index]),
            figure(after.levels[index]),
            round(float(before.shares[index]), 4),
            round(float(after.shares[index]), 4),
        )
        for index in (-parts).argsort(kind="stable")[:TOP].tolist()
        if parts[index] >= _NOTABLE
    ]


def _mix(labels: Sequence[RowLabel], work: LabelSums) -> float:
    """The change that the new shares of domains, and of tools within them, would have made at the old levels.

    Work that is new has no old level, and counts at its present one. A tool that is mostly a surprise is not work that
    the agent was given but a sign of its behavior, so its share is left out.
    """
    _, domain_of = numbered([label.domain for label in labels])
    _, tool_of = numbered([label[:2] for label in labels])
    domains = _Side.of(domain_of, work.before), _Side.of(domain_of, work.after)
    mix = _reweighted(*domains, np.ones(len(domains[0].shares), np.bool_))

    tools = _Side.of(tool_of, work.before), _Side.of(tool_of, work.after)
    planned = _Side.of(tool_of, work.surprises).levels < 0.75
    for domain in np.flatnonzero((domains[0].counts > 0) & (domains[1].counts > 0)).tolist():
        within = np.bincount(tool_of, domain_of == domain) > 0
        mix += domains[1].shares[domain] * _reweighted(*tools, within & planned)
    return float(mix)


def _reweighted(before: _Side, after: _Side, chosen: Bools) -> float:
    old, new = before.counts[chosen], after.counts[chosen]
    if not (old.sum() and new.sum()):
        return 0.0
    levels = np.nan_to_num(np.where(old >= 5, before.levels[chosen], after.levels[chosen]))
    return float(((new / new.sum() - old / old.sum()) * levels).sum())
