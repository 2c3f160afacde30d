"""A replay's findings as one JSON object."""

from collections import Counter
from typing import Any, get_args

import msgspec

from monitor.checks import tools
from monitor.core.records.flags import FailureMode
from monitor.core.scope import Attribution
from monitor.files.replay import Findings
from monitor.stats.rates.summary import Summary

DECIMALS = 9


def brief(findings: Findings, summary: Summary) -> dict[str, Any]:
    overall = summary.overall
    figures = {name: getattr(overall, name) for name in ("divergence_rate", "surprise_rate", "brier", "ece")}
    return {
        "predictions": findings.events["predictions"],
        "actions": findings.events["actions"],
        "sessions": findings.sessions,
        "rejected": findings.rejected,
        "outcomes": overall.outcomes,
        **_rounded(figures),
    }


def detailed(findings: Findings, summary: Summary) -> dict[str, Any]:
    agreement = by_label(findings, "agreement")
    counts, high = findings.totals.counts(), findings.high
    extras = {
        "checks": [finding._asdict() for finding in findings.checks],
        "high_sessions": {"count": high.count, "reasons": dict(ranked(high.reasons)), "earliest": high.earliest()},
        "tools": tools.effects(counts),
        "unchecked": tools.unchecked(counts),
        "overall": summary.overall,
        "agents": [{"agent": one.agent, "figures": one.figures, "domains": one.domains} for one in summary.agents],
        "divergences": summary.divergences,
        "attributions": {name: findings.attributions[name] for name in get_args(Attribution)},
        "severities": {name: findings.severities[name] for name in ("low", "high")},
        "own_attributions": {name: agreement[name] for name in ("agrees", "disagrees")},
        "failure_modes": {name: by_label(findings, "failure_mode")[name] for name in get_args(FailureMode)},
        "receipts": dict(sorted(by_label(findings, "receipt").items())),
        "stray_receipts": by_label(findings, "stray_receipt").total(),
        "bad_confidences": findings.bad_confidences,
        "coverage": [
            msgspec.structs.asdict(one) | {"scope": findings.scopes.get(one.model_id)} for one in summary.coverage
        ],
        "drift": findings.drifts,
    }
    return {**brief(findings, summary), **_rounded(msgspec.to_builtins(extras))}


def by_label(findings: Findings, name: str) -> Counter[str]:
    """One of the core's counts by its label, over all agents."""
    counts: Counter[str] = Counter()
    for key, count in findings.counts.items():
        if key.name == name:
            counts[key.label] += count
    return counts


def ranked(counts: Counter[str]) -> list[tuple[str, int]]:
    return sorted(counts.items(), key=lambda item: (-item[1], item[0]))


def _rounded(value: Any) -> Any:
    """The last digits of a sum depend on the order of its terms."""
    if isinstance(value, dict):
        return {key: _rounded(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_rounded(item) for item in value]
    return round(value, DECIMALS) if isinstance(value, float) else value
