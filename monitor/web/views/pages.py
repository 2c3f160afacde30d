"""Each page's data. The browser draws it, with scripts/pages.js."""

from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Any
from unicodedata import normalize

from msgspec import Struct
from msgspec.structs import replace

from monitor.checks.finding import Finding
from monitor.checks.tools import SOURCES, ToolEffect, UncheckedCalls, config_line
from monitor.core.records.flags import Flag, Review
from monitor.stats.rates.summary import AgentSummary, ToolSummary
from monitor.stats.rates.totals import OTHER
from monitor.web.views.calls import RunRows, SessionCalls
from monitor.web.views.episodes import Episode
from monitor.web.views.lists import MOST_REASONS, PAGE_ROWS, QUEUE_ROWS, Listing, Paged, awaits_review
from monitor.web.views.reviews import FlagCause, false_flags
from monitor.web.views.sessions import HeldSession
from monitor.web.views.signatures import HeldSignature
from monitor.web.views.snapshot import FEW, Snapshot
from monitor.wording import counted

Page = dict[str, Any]  # `view` names the function of scripts/pages.js that draws the rest

_TOP_AGENTS, _TOP_TOOLS, _TOP_DRIFTING = 15, 10, 8
_MOST_ROWS = 100  # of any other table


class HighSessions(Struct, gc=False):
    """Those that a gate would stop."""

    total: int
    unreviewed: int

    @classmethod
    def among(cls, sessions: Sequence[HeldSession]) -> "HighSessions":
        return cls(sum(session.stopped for session in sessions), sum(map(awaits_review, sessions)))


class AgentData(Struct):
    name: str
    summary: AgentSummary | None  # None if it has no outcome in the window
    episodes: list[Episode]
    high: HighSessions
    unranked: list[str]  # tools that its sessions diverged on, but its summary does not name


class ToolData(Struct):
    name: str
    summary: ToolSummary | None
    effects: list[tuple[ToolEffect, str | None]]  # each with the line of config that gives the other effect
    unchecked: list[UncheckedCalls]


class SessionData(Struct, omit_defaults=True):
    id: str
    agent: str
    severity: str
    flag: Flag | None
    signed: int
    signatures: list[HeldSignature]
    runs: list[RunRows]
    calls_lost: bool = False
    partial: bool = False
    review: Review | None = None
    spares: list[FlagCause] | None = None  # if a review cleared it
    revision: str = ""  # the flag's, as text: a browser would round a large number
    pending: bool = False  # a review is written, and the flag does not carry it yet


def site(snapshot: Snapshot, trace_url: str | None, whole: bool = True) -> dict[str, Any]:
    """What every page needs. `whole` says that the view was given all the signatures and flags that there are."""
    left_out = snapshot.view.sessions.left_out
    return {
        "window": snapshot.window,
        "now": snapshot.now,
        "partial": not whole or bool(left_out),
        "lacks_high": not whole or bool(left_out & {"high", "unknown"}),
        "trace_url": trace_url,
        "effect_sources": SOURCES,
        "other": OTHER,
        "few": FEW,
        "page_rows": PAGE_ROWS,
        "queue_rows": QUEUE_ROWS,
        "most_reasons": MOST_REASONS,
    }


def fleet(snapshot: Snapshot, findings: Sequence[Finding]) -> Page:
    agents, episodes = snapshot.agents, snapshot.episodes
    return {
        "view": "fleet",
        "heading": f"Fleet of {counted(len(agents), 'agent')}" if agents else "Fleet",
        "findings": [finding._asdict() for finding in findings],
        "figures": snapshot.summary.overall,
        "timeline": snapshot.timeline,
        "high": HighSessions.among(snapshot.queue),
        "listing": _listing(snapshot),
        "episodes": [own[:_MOST_ROWS] for own in islice(episodes.values(), _TOP_DRIFTING)],
        "changed": len(episodes),
        "drifting": sum(own[0].alarming for own in episodes.values()),
        "agents": [_agent_row(snapshot, name) for name in islice(agents, _TOP_AGENTS)],
        "agent_count": len(agents),
        "tools": [tool_data(snapshot, name, most_agents=2) for name in islice(snapshot.tools, _TOP_TOOLS)],
        "tool_count": len(snapshot.tools),
        "unchecked": snapshot.unchecked[:_MOST_ROWS],
        "false_flags": false_flags(snapshot.view.sessions),
    }


def listed(snapshot: Snapshot, all_time: Snapshot, path: str, query: Mapping[str, str]) -> Page:
    """The page of any address but the fleet's, a session's and a search's."""
    name, number = query.get("name", ""), query.get("page", "")
    match path:
        case "agents":
            paged = Paged.of(list(snapshot.agents), number)
            return {"view": path, "paged": replace(paged, items=[_agent_row(snapshot, each) for each in paged.items])}
        case "tools":
            paged = Paged.of(list(snapshot.tools), number)
            return {"view": path, "paged": replace(paged, items=[tool_data(snapshot, each, 2) for each in paged.items])}
        case "agent" if name in snapshot.agents or name in all_time.agent_names:
            return {"view": path, "agent": agent_data(snapshot, name), "listing": _listing(snapshot, agent=name)}
        case "tool" if name in snapshot.tools or name in all_time.tool_names:
            reviewed, listing = false_flags(snapshot.view.sessions, name), _listing(snapshot, tool=name)
            return {"view": path, "tool": tool_data(snapshot, name), "listing": listing, "false_flags": reviewed}
        case "agent" | "tool":
            return search(all_time, name, missing=path)
        case "sessions":
            listing = _listing(snapshot, query.get("agent") or None, query.get("tool") or None, number, PAGE_ROWS)
            return {"view": path, "listing": listing}
    return {"view": "unknown", "missing": "page"}


def search(all_time: Snapshot, asked: str, number: str = "", missing: str | None = None) -> Page:
    """`missing` says that `asked` was given as the name of an agent, a tool or a session, and none has it."""
    part = _search_key(asked.strip())
    names = {"agent": all_time.agent_names, "tool": all_time.tool_names, "session": session_ids(all_time)}
    found = [(kind, name) for kind, own in names.items() for name in own if part and part in _search_key(name)]
    return {"view": "search", "asked": asked, "missing": missing, "paged": Paged.of(found, number)}


def session_ids(snapshot: Snapshot) -> list[str]:
    """Most recently heard from first."""
    return [session.id for session in snapshot.view.sessions][::-1]


def agent_data(snapshot: Snapshot, name: str) -> AgentData:
    summary, sessions = snapshot.agents.get(name), snapshot.sessions(name)
    ranked = {each.action for each in summary.divergences} if summary else set()
    # A rare tool may be the one that matters. The queue's order puts those of high sessions first.
    diverged = dict.fromkeys(each.tool for session in sessions for each in session.signatures if each.agent == name)
    unranked = [tool for tool in diverged if tool not in ranked][:20]
    episodes = snapshot.episodes.get(name, [])[:_MOST_ROWS]
    return AgentData(name, summary, episodes, HighSessions.among(sessions), unranked)


def tool_data(snapshot: Snapshot, name: str, most_agents: int = _MOST_ROWS) -> ToolData:
    summary = snapshot.tools.get(name)
    effects = [(each, _correction(each)) for each in snapshot.effects.get(name, [])]
    summary = summary and replace(summary, agents=summary.agents[:most_agents])
    return ToolData(name, summary, effects, snapshot.unchecked_by_tool.get(name, []))


def session_data(session: HeldSession, calls: SessionCalls) -> SessionData:
    review = session.review
    return SessionData(
        session.id,
        session.agent,
        session.severity,
        session.flag,
        session.signed,
        session.signatures,
        calls.runs,
        calls.lost,
        session.partial,
        review,
        false_flags([session]).causes if review and review.decision == "cleared" else None,
    )


def _correction(found: ToolEffect) -> str | None:
    if found.effect is None or found.source == "config":
        return None
    return config_line(found.tool, 'effect = "reads"' if found.effect == "acts" else 'effect = "acts"')


def _agent_row(snapshot: Snapshot, name: str) -> AgentData:
    """Only what the table of agents shows."""
    whole = snapshot.agents[name]
    summary = replace(whole, domains=[], divergences=whole.divergences[:1], coverage=[], versions=[])
    episodes = snapshot.episodes.get(name, [])[:1]
    return AgentData(name, summary, episodes, HighSessions.among(snapshot.sessions(name)), [])


def _listing(
    snapshot: Snapshot, agent: str | None = None, tool: str | None = None, number: str = "", size: int = QUEUE_ROWS
) -> Listing:
    sessions = snapshot.sessions(agent, tool)
    return Listing.of(sessions, agent, tool, Paged.of(sessions, number, size))


def _search_key(text: str) -> str:
    """The same whatever the case, and however an accent is encoded."""
    return normalize("NFKD", text).upper()
