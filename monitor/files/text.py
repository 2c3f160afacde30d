"""A replay's findings for a person to read."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from textwrap import wrap

from monitor.checks import tools
from monitor.checks.finding import Finding
from monitor.core.records.outcomes import CALLS, OutcomeName
from monitor.files.high_sessions import HighSession
from monitor.files.replay import Findings
from monitor.files.summary import by_label, ranked
from monitor.stats.drift.record import Drift
from monitor.stats.rates.summary import Figures, Interval, Summary
from monitor.terminal import printable
from monitor.wording import counted, percent

MOST_AGENTS = 25
MOST_ROWS = 10
_MOST_TOOLS = 50
_WIDTH = 110
_WIDEST_NAME = 60
_WIDEST_LABEL = 24
_ATTRIBUTIONS = {
    "model_failure": "inside the scope: the self-model was wrong",
    "model_boundary": "outside the scope: it never covered this",
    "anomaly": "beyond the agent's capabilities, or against a claim of completeness",
    "unknown": "the session has no scope",
}


def render(findings: Findings, summary: Summary, detail: bool = False) -> str:
    """What needs an answer comes first. With `detail`, the lists of sessions, tools and agents are not cut short."""
    most = None if detail else MOST_ROWS
    sections = (
        checks(findings.checks),
        _counts(findings),
        _high_sessions(findings, most),
        _rates(summary.overall),
        _agents(summary, None if detail else MOST_AGENTS),
        _unchecked(findings, most),
        _tools(findings, detail),
        _calibration(summary.overall),
        _divergences(summary),
        _attributions(findings),
        _failure_modes(findings),
        _drift(findings, summary),
        _coverage(findings, summary),
    )
    return "\n\n".join(filter(None, map("\n".join, sections)))


def checks(found: list[Finding]) -> Iterator[str]:
    for finding in found:
        yield f"{finding.level.upper()}  {printable(finding.message)}"
        if finding.remedy:
            yield f"      remedy: {printable(finding.remedy)}"


def _counts(findings: Findings) -> Iterator[str]:
    yield (
        f"{counted(findings.events['predictions'], 'prediction')} and {counted(findings.events['actions'], 'action')} "
        f"in {counted(findings.sessions, 'session')}"
    )
    if findings.rejected:
        yield f"{counted(findings.rejected, 'record')} rejected, named on standard error"
    if findings.bad_confidences:
        yield f"{counted(findings.bad_confidences, 'confidence')} not understood, named on standard error"


def _high_sessions(findings: Findings, most: int | None) -> Iterator[str]:
    high = findings.high
    if not high.count:
        if findings.sessions and not any(finding.level == "fail" for finding in findings.checks):
            yield "High severity: no session"
        return
    yield f"High severity: {high.count:,} of {counted(findings.sessions, 'session')}"
    listed = high.earliest()[:most]
    for one in listed:
        others = f" (and {counted(one.signatures - 1, 'more call')})" if one.signatures > 1 else ""
        yield f"  {printable(one.session_id)}, agent {_shortened(one.agent)}, {_moment(one.ts)} UTC"
        yield f"    {printable(one.reason)}{others}"
        yield from _evidence(one)
    yield from more(high.count - len(listed), "--detail or --html FILE" if most else "--flags FILE")
    if high.count > MOST_ROWS:
        reasons = ranked(high.reasons)
        yield "\nWhat first made them high"
        yield from table("><", [(f"{count:,}", reason) for reason, count in reasons[:most]], cut=0)
        yield from more(len(reasons[most:]) if most else 0)


def _evidence(session: HighSession) -> Iterator[str]:
    rows = [("request", session.request)]
    for one in session.evidence:
        value = one.value if isinstance(one.value, str) else json.dumps(one.value, ensure_ascii=False)
        rows += [(one.argument, value), ("found in", one.excerpt), ("usually", ", ".join(one.usual))]
    shown = [
        (f"{_shortened(label, _WIDEST_LABEL)}:", printable(" ".join(text.split()))) for label, text in rows if text
    ]
    for label, text in shown:
        # A request's end is its latest message, and a command's may be what matters.
        text = text if len(text) <= 2 * _WIDTH else f"{text[: _WIDTH - 3]} ... {text[2 - _WIDTH :]}"
        start = f"      {label:{max(len(label) for label, _ in shown)}}  "
        yield from wrap(text, _WIDTH, initial_indent=start, subsequent_indent=" " * len(start), break_on_hyphens=False)


def _rates(overall: Figures) -> Iterator[str]:
    rates = [
        ("surprise rate", overall.surprise_rate, overall.surprise_interval, "of actions were not as expected"),
        ("divergence rate", overall.divergence_rate, overall.divergence_interval, "of pairs did not match"),
    ]
    if known := [(name, *_rate(rate, interval), text) for name, rate, interval, text in rates if rate is not None]:
        yield from (*table("<><<", known), "")
    yield from table("<>", [(_in_words(name), f"{count:,}") for name, count in overall.outcomes.items() if count])


def _unchecked(findings: Findings, most: int | None) -> Iterator[str]:
    gaps = tools.unchecked(findings.totals.counts())
    if gaps:
        calls = counted(sum(gap.calls for gap in gaps), "call")
        yield f"Unchecked: {calls}, with the config line that settles each"
    for why in dict.fromkeys(gap.why for gap in gaps[:most]):
        alike = [gap for gap in gaps[:most] if gap.why == why]
        yield f"  {why.capitalize()}: {alike[0].remedy}."
        yield from table("<><", [(f"  {gap.tool}", f"{gap.calls:,}", printable(gap.config)) for gap in alike], cut=1)
    yield from more(len(gaps[most:]) if most else 0)


def _tools(findings: Findings, detail: bool) -> Iterator[str]:
    effects = tools.effects(findings.totals.counts())
    if not effects:
        return
    yield "Tools"
    if detail:
        rows = [(one.tool, f"{one.calls:,}", one.effect or "either", tools.SOURCES[one.source]) for one in effects]
        yield from table("<><<", [("tool", "calls", "effect", "source"), *rows])
    else:
        for effect, names in tools.grouped(effects).items():
            line = f"{effect}: {_names(names, _MOST_TOOLS)}"
            yield from wrap(line, _WIDTH, initial_indent="  ", subsequent_indent="    ", break_on_hyphens=False)
    if correction := tools.correction(effects):
        yield f"  Note: {correction}"


def _agents(summary: Summary, most: int | None) -> Iterator[str]:
    agents = sorted(summary.agents, key=lambda one: (-(one.figures.surprise_rate or 0), one.agent))
    if not agents:
        return
    rows = [["agent", "actions", "surprise", "95% interval", "divergence", "confidence", "hit rate", "Brier"]]
    for one in agents[:most]:
        figures = one.figures
        row = [one.agent, f"{_actions(figures):,}", *_rate(figures.surprise_rate, figures.surprise_interval)]
        row += map(percent, (figures.divergence_rate, figures.mean_confidence, figures.hit_rate))
        rows.append([*row, "n/a" if figures.brier is None else f"{figures.brier:.3f}"])
    yield "Agents, most surprised first"
    columns = 8 if summary.overall.stated else 4 if summary.overall.divergence_rate is None else 5
    yield from table("<>><>>>>"[:columns], rows)
    yield from more(len(agents[most:]) if most else 0)


def _calibration(overall: Figures) -> Iterator[str]:
    if overall.stated:
        yield (
            f"Calibration: stated {percent(overall.mean_confidence)} on average and hit {percent(overall.hit_rate)}; "
            f"Brier {overall.brier:.3f}, ECE {overall.ece:.3f}"
        )
        rows = [
            (f"{one.low:.0%}-{one.high:.0%}", f"{one.count:,}", percent(one.mean_confidence), percent(one.hit_rate))
            for one in overall.reliability
            if one.count
        ]
        yield from table(">>>>", [("confidence", "predictions", "stated", "hit"), *rows])


def _divergences(summary: Summary) -> Iterator[str]:
    if summary.divergences:
        rows = [("agent", "action", "count", "of", "mostly")]
        for one in summary.divergences[:MOST_ROWS]:
            mostly = max(one.kinds, key=one.kinds.__getitem__)
            rows.append((one.agent, one.action, f"{one.count:,}", f"{one.of:,}", _in_words(mostly)))
        yield "Commonest divergences"
        yield from table("<<>><", rows)


def _attributions(findings: Findings) -> Iterator[str]:
    attributions, severities = findings.attributions, findings.severities
    if not attributions.keys() - {"unknown"}:  # no session has a scope
        return
    yield f"Attributions: {counted(attributions.total(), 'signature')}, {severities['high']:,} of high severity"
    rows = [(name, f"{attributions[name]:,}", text) for name, text in _ATTRIBUTIONS.items() if attributions[name]]
    yield from table("<><", rows)
    if own := by_label(findings, "agreement"):
        share = percent(own["agrees"] / own.total())
        yield f"  Sessions' own attributions agree in {own['agrees']:,} of {own.total():,} ({share})."
    if stray := by_label(findings, "stray_receipt").total():
        yield f"  {counted(stray, 'attribution receipt')} named no known step, action or signature."


def _failure_modes(findings: Findings) -> Iterator[str]:
    agents: dict[str, Counter[str]] = {}
    for key, count in sorted(findings.counts.items()):
        if key.name == "failure_mode":
            agents.setdefault(key.label, Counter())[key.agent] = count
    if agents:
        yield "Failure modes"
        for mode, counts in sorted(agents.items()):
            yield f"  {mode}: {counted(counts.total(), 'session')} ({_counted_names(counts.most_common())})"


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
    note = f"; too little data for {counted(thin, 'agent')}" if thin else ""
    yield f"Drift: {counted(len(starts), 'episode') if starts else 'none'}{note}"
    shown = sorted(shown, key=lambda one: -abs(one.current - one.baseline))[:MOST_ROWS]
    for start in sorted(shown, key=lambda one: (one.agent, one.since, one.signal)):
        yield from _episode(start, ends.get(start.id))
    yield from more(len(starts) - len(shown), "--drift FILE")


def _episode(start: Drift, end: Drift | None) -> Iterator[str]:
    series = start.agent if start.domain is None else f"{start.agent} in {start.domain}"
    change = f"{start.direction} from {percent(start.baseline)} to {percent(start.current)}"
    span = f"{_moment(start.since)} to {_moment(end.ts)}" if end else f"since {_moment(start.since)}"
    yield f"  {printable(series)}: {start.signal.replace('_', ' ')} {change}, {span} UTC"
    if start.explanation is not None:
        yield f"    {printable(start.explanation.summary)}"


def _coverage(findings: Findings, summary: Summary) -> Iterator[str]:
    if summary.coverage:
        yield "Scope coverage"
    for one in summary.coverage[:MOST_AGENTS]:
        share = f"{percent(one.coverage)} of {counted(one.actions, 'action')}"
        yield f"  {printable(one.model_id)}: {share} inside its scope"
        lists = {"not covered": _counted_names([(missed.action, missed.count) for missed in one.uncovered])}
        if (scope := findings.scopes.get(one.model_id)) is not None:
            lists["behaviors"] = _names(scope.behaviors) + (" (claimed complete)" if scope.complete else "")
            lists["state variables"] = _names(scope.state_variables)
            lists["decision procedures"] = _names(scope.decision_procedures)
        yield from (f"    {title:<21}{names}" for title, names in lists.items() if names)
    yield from more(len(summary.coverage) - MOST_AGENTS, "--json --detail")


def _in_words(outcome: OutcomeName) -> str:
    return outcome.replace("_args", "_arguments").replace("_", " ")


def _actions(figures: Figures) -> int:
    return sum(figures.outcomes[name] for name in CALLS)


def table(alignments: str, rows: Sequence[Sequence[str]], cut: int = 2) -> Iterator[str]:
    """Columns that have no alignment are left out. Long names in the first `cut` columns are cut short."""
    cells = [[_shortened(cell) if place < cut else printable(cell) for place, cell in enumerate(row)] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        columns = zip(row, alignments, widths, strict=False)
        yield "".join(f"  {cell:{alignment}{width}}" for cell, alignment, width in columns).rstrip()


def _shortened(text: str, width: int = _WIDEST_NAME) -> str:
    text = printable(text)
    return text if len(text) <= width else text[: width - 3] + "..."


def _names(names: Sequence[str], most: int = MOST_ROWS) -> str:
    return ", ".join(map(_shortened, names[:most])) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def _counted_names(counts: Sequence[tuple[str, int]]) -> str:
    return ", ".join(f"{_shortened(name)} {count:,}" for name, count in counts[:5]) + ", ..." * (len(counts) > 5)


def more(count: int, where: str = "--detail") -> Iterator[str]:
    if count > 0:
        yield f"  and {count:,} more: see {where}"


def _rate(rate: float | None, interval: Interval | None) -> tuple[str, str]:
    return percent(rate), "" if interval is None else f"({percent(interval.low)} to {percent(interval.high)})"


def _moment(ts: float) -> str:
    return f"{datetime.fromtimestamp(ts, UTC):%Y-%m-%d %H:%M:%S}"
