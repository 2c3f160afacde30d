"""What the browser is given: the fleet's figures for one window, a row for each session, and stories."""

from collections import Counter
from collections.abc import Collection, Sequence
from math import inf
from operator import attrgetter
from typing import Any

from msgspec import Struct

from monitor.checks import outcomes
from monitor.checks.finding import Finding
from monitor.checks.tools import SOURCES, ToolEffect, UncheckedCalls, config_line, effects, unchecked
from monitor.core.records.flags import Flag
from monitor.core.results import OutcomeKey
from monitor.stats.arrays import indexed
from monitor.stats.rates.summary import AgentSummary, ToolSummary
from monitor.stats.rates.totals import combined
from monitor.web.views.calls import RunRows, SessionCalls
from monitor.web.views.fleet import Episode, FleetView
from monitor.web.views.sessions import HeldSession
from monitor.web.views.signatures import HeldSignature
from monitor.wording import counted

_MOST_EPISODES = 100  # of one agent
_ROW_CHARACTERS = 200  # of a request


class AgentData(Struct):
    name: str
    summary: AgentSummary | None  # None if it has no outcome in the window
    episodes: list[Episode]  # most urgent first
    findings: list[dict[str, Any]]


class ToolData(Struct):
    name: str
    summary: ToolSummary | None
    effects: list[ToolEffect]
    correction: str | None  # a line of config, if its effect was guessed and may be wrong
    unchecked: list[UncheckedCalls]


class AlikeSignatures(Struct, omit_defaults=True, gc=False):
    """Those of a session's signatures that read alike."""

    agent: str
    tool: str
    reason: str
    count: int = 0
    group: str | None = None
    concerns: tuple[str, ...] = ()
    lifted: tuple[str, ...] = ()
    ran: bool = False  # it is high, and was not refused


class SessionRow(Struct, omit_defaults=True, gc=False):
    """Every list of sessions is made of these."""

    id: str
    agent: str
    severity: str
    ts: float
    at: float
    signed: list[AlikeSignatures]  # those that are high first, earliest first; then the latest first
    partial: bool = False  # it has had more signatures than these
    reason: str | None = None  # the flag's
    failure_modes: list[str] = []
    unjudged: str | None = None
    groups: dict[str, list[str]] = {}  # with the values that raised each one's concerns
    variant: str | None = None
    decision: str | None = None
    revision: str | None = None  # as text, since a browser would round a large number
    request: str | None = None

    @classmethod
    def of(cls, session: HeldSession) -> "SessionRow":
        flag, held = session.flag, session.signatures
        high = [each for each in held if each.high]
        signed: dict[tuple[str, str, str, str | None], AlikeSignatures] = {}
        for each in high + [each for each in reversed(held) if not each.high]:
            key = each.agent, each.tool, each.reason, each.group
            alike = signed.setdefault(key, AlikeSignatures(*key[:3], 0, each.group, each.concerns, each.lifted))
            alike.count += 1
            alike.ran |= each.high and not each.refused
        row = cls(session.id, session.agent, session.severity, session.ts, session.at, list(signed.values()))
        row.partial, row.groups, row.decision = not session.complete, session.values, session.decision
        row.variant = session.variant if row.groups else None
        if high and (request := high[0].request):
            row.request = request[:_ROW_CHARACTERS] + "…" * (len(request) > _ROW_CHARACTERS)
        if flag:
            row.reason, row.failure_modes, row.unjudged = flag.reason, [*flag.failure_modes], flag.unjudged
            row.revision = str(flag.revision) if row.groups else None
        return row


class Story(Struct, omit_defaults=True):
    row: SessionRow
    flag: Flag | None
    signed: int
    signatures: list[HeldSignature]
    runs: list[RunRows]
    calls_lost: bool = False
    partial: bool = False

    @classmethod
    def of(cls, session: HeldSession, calls: SessionCalls) -> "Story":
        row = SessionRow.of(session)
        return cls(row, session.flag, session.signed, session.signatures, calls.runs, calls.lost, session.partial)


def fleet(
    view: FleetView,
    window: int | None = None,
    now: float = 0.0,
    baselined: Collection[str] = (),
    findings: Sequence[Finding] | None = None,
) -> dict[str, Any]:
    """Every agent and tool of any time, with its figures in the window.

    `baselined` has agents that are known to have a baseline now. `findings` take the place of those of the counts.
    """
    summary, counts = view.totals.summary(window, now), view.totals.counts(window, now)
    ever = view.totals.counts()
    baselined = {*baselined, *(kind.agent for kind, _ in ever if kind.outcome == "usual_action")}
    learn = next((each.remedy for each in findings or () if each.check == "unmodeled"), None) or outcomes.LEARN
    if findings is None or any(outcomes.is_unmodeled(kind) and kind.agent in baselined for kind, _ in counts):
        others = [each for each in findings or () if each.check != "unmodeled"]
        findings = list(dict.fromkeys([*others, *_checked(counts, baselined, learn)]))

    since = -inf if window is None else now - window
    current = (episode for episode in view.episodes if episode.end is None or episode.at >= since)
    episodes = indexed(sorted(current, key=attrgetter("urgency")), lambda episode: episode.first.agent)
    drifts = [episode.first for episode in view.episodes]
    # Some have no outcome, such as an agent that has only predicted so far, or came after the totals ran out of names.
    agents = {kind.agent for kind, _ in ever} | {each.agent for each in (*drifts, *view.sessions)}
    tools = {kind.action for kind, _ in ever}
    tools.update(tool.name for drift in drifts if drift.explanation for tool in drift.explanation.tools)
    for agent, tool in {(each.agent, each.tool) for session in view.sessions for each in session.signatures}:
        agents.add(agent)
        tools.add(tool)

    of_agent, of_tool = {each.agent: each for each in summary.agents}, {each.action: each for each in summary.tools}
    own_counts = indexed(counts, lambda count: count[0].agent)
    own_effects = indexed(effects(counts), attrgetter("tool"))
    own_gaps = indexed(unchecked(counts), attrgetter("tool"))
    return {
        "window": window,
        "now": now,
        "findings": [each._asdict() for each in findings],
        "figures": summary.overall,
        "timeline": combined([point for agent in summary.agents for point in agent.timeline]),
        "drifted": [name for name, own in episodes.items() if own],
        "effect_sources": SOURCES,
        "agents": [
            AgentData(
                name,
                of_agent.get(name),
                episodes[name][:_MOST_EPISODES],
                [each._asdict() for each in _checked(own_counts[name], baselined, learn)],
            )
            for name in sorted(agents)
        ],
        "tools": [_tool_data(name, of_tool.get(name), own_effects[name], own_gaps[name]) for name in sorted(tools)],
    }


def left_out(view: FleetView) -> dict[str, Any]:
    counts = view.sessions.left_out
    waiting = [(each.agent, count) for each, count in counts.items() if each.waiting and count]
    return {"held": len(view.sessions), "sessions": counts.total(), "high": waiting, "episodes": view.episodes.left_out}


def _checked(counts: Sequence[tuple[OutcomeKey, int]], baselined: Collection[str], learn: str) -> list[Finding]:
    """An action that nothing judged calls for a baseline only if its agent has none by now."""
    is_early = Counter({kind: n for kind, n in counts if outcomes.is_unmodeled(kind) and kind.agent in baselined})
    found = outcomes.check([count for count in counts if count[0] not in is_early], learn)
    if is_early:
        message = f"{counted(is_early.total(), 'action')} went unjudged, in sessions older than their agent's baseline"
        found.append(Finding("warn", "unmodeled", message, "later sessions are judged by it"))
    return found


def _tool_data(name: str, summary: ToolSummary | None, found: list[ToolEffect], gaps: list[UncheckedCalls]) -> ToolData:
    """A tool that plainly acts is never offered a line that says otherwise."""
    guesses = {(each.effect == "acts", each.source) for each in found}
    effect = "writes" if guesses == {(True, "default")} else "acts" if guesses == {(False, "name")} else None
    return ToolData(name, summary, found, effect and config_line(name, f'effect = "{effect}"'), gaps)
