"""A view's contents for one window, ranked and indexed as the pages ask for them."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import cached_property
from math import inf

from msgspec import Struct

from monitor.core.outputs import Severity, Signature
from monitor.stats.drift.record import SIGNALS
from monitor.stats.rates.summary import AgentSummary, Figures, Point, Summary
from monitor.web.views.charts import combined
from monitor.web.views.episodes import Episode
from monitor.web.views.fleet import FleetView
from monitor.web.views.sessions import HeldSession

FEW = 30  # below this many judged actions, a rate is too rough to rank by


class Row(Struct):
    """A session in a list, with those of its signatures that the list is about."""

    session: HeldSession
    severity: Severity
    signatures: list[Signature]
    ts: float

    @classmethod
    def of(cls, session: HeldSession, signatures: list[Signature]) -> "Row":
        ts = signatures[-1].ts if signatures else session.flag.ts if session.flag else 0.0
        return cls(session, session.severity, signatures, ts)

    @property
    def telling(self) -> Signature | None:
        """The first severe signature, else the latest."""
        severe = (signature for signature in self.signatures if signature.severity == "high")
        return next(severe, self.signatures[-1] if self.signatures else None)


def tool_of(signature: Signature) -> str:
    """The action that a tally counts the signature's outcome under."""
    return (signature.predicted_action or "") if signature.observed_action is None else signature.observed_action


def surprises(figures: Figures) -> int:
    outcomes = figures.outcomes
    return outcomes["different_action"] + outcomes["different_args"] + outcomes["unpredicted_action"]


def judged(figures: Figures) -> int:
    """The divisor of the surprise rate."""
    return surprises(figures) + figures.outcomes["matched"]


def _worst_first(rows: Iterable[Row]) -> list[Row]:
    return sorted(rows, key=lambda row: (row.severity != "high", -len(row.signatures), -row.ts, row.session.id))


def _urgency(episode: Episode) -> tuple[bool, bool, bool, int, float]:
    drift = episode.first
    return episode.end is not None, not is_adverse(episode), bool(drift.domain), SIGNALS.index(drift.signal), -drift.ts


def is_adverse(episode: Episode) -> bool:
    return episode.first.signal != "surprise_rate" or episode.first.direction == "up"


class Snapshot:
    """Each part is worked out when a page first needs it."""

    def __init__(self, view: FleetView, window: int | None = None, now: float = 0.0) -> None:
        self.view, self.window, self.now = view, window, now
        self._since = -inf if window is None else now - window
        self._tools: dict[str, dict[str, list[Row]]] = {}

    @cached_property
    def summary(self) -> Summary:
        return self.view.totals.summary(self.window, self.now)

    @cached_property
    def agents(self) -> dict[str, AgentSummary]:
        return {agent.agent: agent for agent in self.summary.agents}

    @cached_property
    def timeline(self) -> list[Point]:
        return combined(agent.timeline for agent in self.summary.agents)

    @cached_property
    def ranking(self) -> list[AgentSummary]:
        return sorted(
            self.summary.agents,
            key=lambda each: (judged(each.figures) < FEW, -(each.figures.surprise_rate or 0), each.agent),
        )

    @cached_property
    def episodes(self) -> dict[str, list[Episode]]:
        """By agent; the agents and each one's episodes stand most urgent first."""
        by_agent: dict[str, list[Episode]] = {}
        current = (episode for episode in self.view.episodes if episode.end is None or episode.at >= self._since)
        for episode in sorted(current, key=_urgency):
            by_agent.setdefault(episode.first.agent, []).append(episode)
        return by_agent

    @cached_property
    def severe(self) -> Counter[str]:
        """How many sessions of high severity each agent has."""
        return Counter({agent: sum(row.severity == "high" for row in rows) for agent, rows in self._by_agent.items()})

    @cached_property
    def rows(self) -> list[Row]:
        """The sessions with a divergence or a failure mode."""
        rows = []
        for session in self.view.sessions:
            if session.at >= self._since:
                signatures = [each.signature for each in session.signatures if each.at >= self._since]
                if signatures or (session.flag and (session.flag.failure_modes or session.flag.severity != "none")):
                    rows.append(Row.of(session, signatures))
        return _worst_first(rows)

    def rows_of(self, agent: str | None, tool: str | None = None) -> list[Row]:
        if agent is None:
            return self.rows
        return self._by_agent.get(agent, []) if tool is None else self.tools_of(agent).get(tool, [])

    def tools_of(self, agent: str) -> dict[str, list[Row]]:
        if agent in self._by_agent and agent not in self._tools:
            tools = defaultdict(list)
            for row in self._by_agent[agent]:
                by_tool = defaultdict(list)
                for signature in row.signatures:
                    by_tool[tool_of(signature)].append(signature)
                for tool, signatures in by_tool.items():
                    tools[tool].append(Row.of(row.session, signatures))
            self._tools[agent] = {tool: _worst_first(rows) for tool, rows in tools.items()}
        return self._tools.get(agent, {})

    @cached_property
    def _by_agent(self) -> dict[str, list[Row]]:
        """A session that agents hand to each other is listed under each one that diverged in it."""
        by_agent = defaultdict(list)
        for row in self.rows:
            agents = {signature.agent for signature in row.signatures} or {row.session.agent}
            for agent in agents:
                own = row if len(agents) == 1 else Row.of(row.session, [s for s in row.signatures if s.agent == agent])
                by_agent[agent].append(own)
        return {agent: _worst_first(rows) for agent, rows in by_agent.items()}
