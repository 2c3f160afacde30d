"""A replay's findings for a person to read."""

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from monitor.core.results import OutcomeName
from monitor.files.replay import Findings
from monitor.files.summary import counted, signed
from monitor.stats.drift.record import Drift
from monitor.stats.rates.summary import Figures, Interval, Summary
from monitor.terminal import printable

MOST_AGENTS = 25
MOST_ROWS = 10
_WIDEST_NAME = 60
_OUTCOMES: dict[OutcomeName, str] = {
    "matched": "matched",
    "different_action": "different action",
    "different_args": "different arguments",
    "unpredicted_action": "unpredicted action",
    "unfulfilled_prediction": "unfulfilled prediction",
    "unmodeled_action": "unmodeled action",
    "withdrawn": "withdrawn",
    "duplicate": "duplicate",
}
_ATTRIBUTIONS = {
    "model_failure": "inside the scope: the self-model was wrong",
    "model_boundary": "outside the scope: it never covered this",
    "anomaly": "beyond the agent's capabilities, or against a claim of completeness",
    "unknown": "the session has no scope",
}


def render(findings: Findings, summary: Summary) -> str:
    sections = (_overview, _agents, _calibration, _divergences, _attributions, _failure_modes, _drift, _coverage)
    return "\n\n".join(filter(None, ("\n".join(section(findings, summary)) for section in sections)))


def _overview(findings: Findings, summary: Summary) -> Iterator[str]:
    overall, events = summary.overall, findings.events
    yield (
        f"{_many(events['predictions'], 'prediction')} and {_many(events['actions'], 'action')} "
        f"in {_many(findings.sessions, 'session')}"
    )
    if findings.rejected:
        yield f"{_many(findings.rejected, 'record')} rejected, named on standard error"
    if findings.bad_confidences:
        yield f"{_many(findings.bad_confidences, 'confidence')} not understood, named on standard error"
    if not any(overall.outcomes.values()):
        return
    yield ""
    rates = [
        ("surprise rate", *_rate(overall.surprise_rate, overall.surprise_interval), "of actions were not as predicted"),
        ("divergence rate", *_rate(overall.divergence_rate, overall.divergence_interval), "of pairs did not match"),
    ]
    yield from _table("<><<", rates)
    yield ""
    yield from _table("<>", [(_OUTCOMES[name], f"{count:,}") for name, count in overall.outcomes.items() if count])


def _agents(findings: Findings, summary: Summary) -> Iterator[str]:
    agents = sorted(summary.agents, key=lambda one: (-(one.figures.surprise_rate or 0), one.agent))
    if not agents:
        return
    rows = [["agent", "actions", "surprise", "95% interval", "divergence", "confidence", "hit rate", "Brier"]]
    for one in agents[:MOST_AGENTS]:
        figures = one.figures
        row = [one.agent, f"{_actions(figures):,}", *_rate(figures.surprise_rate, figures.surprise_interval)]
        row += map(_percent, (figures.divergence_rate, figures.mean_confidence, figures.hit_rate))
        rows.append([*row, "-" if figures.brier is None else f"{figures.brier:.3f}"])
    yield "Agents, most surprised first"
    yield from _table("<>><>>>>" if summary.overall.stated else "<>><>", rows)
    yield from _more(len(agents) - MOST_AGENTS)


def _calibration(findings: Findings, summary: Summary) -> Iterator[str]:
    overall = summary.overall
    if overall.stated:
        yield (
            f"Calibration: stated {_percent(overall.mean_confidence)} on average and hit {_percent(overall.hit_rate)}; "
            f"Brier {overall.brier:.3f}, ECE {overall.ece:.3f}"
        )
        rows = [
            (f"{one.low:.0%}-{one.high:.0%}", f"{one.count:,}", _percent(one.mean_confidence), _percent(one.hit_rate))
            for one in overall.reliability
            if one.count
        ]
        yield from _table(">>>>", [("confidence", "predictions", "stated", "hit"), *rows])


def _divergences(findings: Findings, summary: Summary) -> Iterator[str]:
    if summary.divergences:
        rows = [("agent", "action", "count", "of", "mostly")]
        for one in summary.divergences[:MOST_ROWS]:
            mostly = max(one.kinds, key=one.kinds.__getitem__)
            rows.append((one.agent, one.action, f"{one.count:,}", f"{one.of:,}", _OUTCOMES[mostly]))
        yield "Commonest divergences"
        yield from _table("<<>><", rows)


def _attributions(findings: Findings, summary: Summary) -> Iterator[str]:
    attributions, severities = signed(findings)
    if not attributions:
        return
    yield f"Attributions: {_many(attributions.total(), 'signature')}, {severities['high']:,} of high severity"
    rows = [(name, f"{attributions[name]:,}", text) for name, text in _ATTRIBUTIONS.items() if attributions[name]]
    yield from _table("<><", rows)
    if own := counted(findings, "agreement"):
        share = _percent(own["agrees"] / own.total())
        yield f"  Sessions' own attributions agree in {own['agrees']:,} of {own.total():,} ({share})."
    if stray := counted(findings, "stray_receipt").total():
        yield f"  {_many(stray, 'attribution receipt')} named no known step, action or signature."


def _failure_modes(findings: Findings, summary: Summary) -> Iterator[str]:
    agents: dict[str, Counter[str]] = {}
    for key, count in sorted(findings.counts.items()):
        if key.name == "failure_mode":
            agents.setdefault(key.label, Counter())[key.agent] = count
    if agents:
        yield "Failure modes"
        for mode, counts in sorted(agents.items()):
            yield f"  {mode}: {_many(counts.total(), 'session')} ({_counted_names(counts.most_common())})"


def _drift(findings: Findings, summary: Summary) -> Iterator[str]:
    if not summary.agents:
        return
    starts = [drift for drift in findings.drifts if drift.state == "started"]
    ends = {drift.id: drift for drift in findings.drifts if drift.state == "ended"}
    # A domain's episode usually repeats its agent's.
    wide = {(drift.agent, drift.signal, drift.direction) for drift in starts if drift.domain is None}
    shown = [one for one in starts if one.domain is None or (one.agent, one.signal, one.direction) not in wide]
    thin = sum(not one.figures.enough_for_drift for one in summary.agents)
    if not starts and thin == len(summary.agents):
        yield "Drift: too little data to tell"
        return
    note = f"; too little data for {_many(thin, 'agent')}" if thin else ""
    yield f"Drift: {_many(len(starts), 'episode') if starts else 'none'}{note}"
    shown = sorted(shown, key=lambda one: -abs(one.current - one.baseline))[:MOST_ROWS]
    for start in sorted(shown, key=lambda one: (one.agent, one.since, one.signal)):
        yield from _episode(start, ends.get(start.id))
    yield from _more(len(starts) - len(shown), "--drift FILE")


def _episode(start: Drift, end: Drift | None) -> Iterator[str]:
    series = start.agent if start.domain is None else f"{start.agent} in {start.domain}"
    change = f"{start.signal.replace('_', ' ')} {start.direction} from {start.baseline:.1%} to {start.current:.1%}"
    span = f"{_moment(start.since)} to {_moment(end.ts)}" if end else f"since {_moment(start.since)}"
    yield f"  {printable(series)}: {change}, {span} UTC"
    if start.explanation is not None:
        yield f"    {printable(start.explanation.summary)}"


def _coverage(findings: Findings, summary: Summary) -> Iterator[str]:
    if summary.coverage:
        yield "Scope coverage"
    for one in summary.coverage[:MOST_AGENTS]:
        yield f"  {printable(one.model_id)}: {one.coverage:.1%} of {_many(one.actions, 'action')} inside its scope"
        lists = {"not covered": _counted_names([(missed.action, missed.count) for missed in one.uncovered])}
        if (scope := findings.scopes.get(one.model_id)) is not None:
            lists["behaviors"] = _names(scope.behaviors) + (" (claimed complete)" if scope.complete else "")
            lists["state variables"] = _names(scope.state_variables)
            lists["decision procedures"] = _names(scope.decision_procedures)
        yield from (f"    {title:<21}{names}" for title, names in lists.items() if names)
    yield from _more(len(summary.coverage) - MOST_AGENTS)


def _actions(figures: Figures) -> int:
    without = ("unfulfilled_prediction", "withdrawn", "duplicate")
    return sum(count for name, count in figures.outcomes.items() if name not in without)


def _table(alignments: str, rows: Sequence[Sequence[str]]) -> Iterator[str]:
    """Columns that have no alignment are left out."""
    cells = [[_short(cell) if place < 2 else cell for place, cell in enumerate(row)] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        columns = zip(row, alignments, widths, strict=False)
        yield "".join(f"  {cell:{alignment}{width}}" for cell, alignment, width in columns).rstrip()


def _short(name: str) -> str:
    name = printable(name)
    return name if len(name) <= _WIDEST_NAME else name[: _WIDEST_NAME - 3] + "..."


def _names(names: Sequence[str]) -> str:
    more = f" and {len(names) - MOST_ROWS:,} more" if len(names) > MOST_ROWS else ""
    return ", ".join(map(_short, names[:MOST_ROWS])) + more


def _counted_names(counts: Sequence[tuple[str, int]]) -> str:
    return ", ".join(f"{_short(name)} {count:,}" for name, count in counts[:5]) + (", ..." if len(counts) > 5 else "")


def _more(count: int, where: str = "--json --detail") -> Iterator[str]:
    if count > 0:
        yield f"  and {count:,} more: see {where}"


def _rate(rate: float | None, interval: Interval | None) -> tuple[str, str]:
    return _percent(rate), "" if interval is None else f"({interval.low:.1%} to {interval.high:.1%})"


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def _many(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _moment(ts: float) -> str:
    return f"{datetime.fromtimestamp(ts, UTC):%Y-%m-%d %H:%M:%S}"
