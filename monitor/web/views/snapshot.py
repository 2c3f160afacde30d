"""A view's contents for one window, ranked and indexed as the pages ask for them."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from math import inf
from operator import attrgetter
from typing import TypeVar

import numpy as np

from monitor.checks import outcomes
from monitor.checks.finding import Finding
from monitor.checks.tools import ToolEffect, UncheckedCalls, effects, unchecked
from monitor.core.results import OutcomeKey
from monitor.stats.rates.summary import AgentSummary, Point, Summary, ToolSummary
from monitor.stats.rates.timeline import plottable
from monitor.web.views.episodes import Episode
from monitor.web.views.fleet import FleetView
from monitor.web.views.lists import awaits_review, queue_order
from monitor.web.views.sessions import HeldSession

FEW = 30  # below this many judged actions, a rate is too rough to rank by

Item = TypeVar("Item")


class Snapshot:
    """Each part is worked out when a page first needs it."""

    def __init__(self, view: FleetView, window: int | None = None, now: float = 0.0) -> None:
        self.view, self.window, self.now = view, window, now
        self._since = -inf if window is None else now - window

    @cached_property
    def summary(self) -> Summary:
        return self.view.totals.summary(self.window, self.now)

    @cached_property
    def agents(self) -> dict[str, AgentSummary]:
        """Most surprised first."""
        ranked = sorted(
            self.summary.agents,
            key=lambda each: (each.figures.judged < FEW, -(each.figures.surprise_rate or 0), each.agent),
        )
        return {each.agent: each for each in ranked}

    @cached_property
    def tools(self) -> dict[str, ToolSummary]:
        return {each.action: each for each in self.summary.tools}

    @cached_property
    def timeline(self) -> list[Point]:
        return _combined([point for agent in self.summary.agents for point in agent.timeline])

    @cached_property
    def findings(self) -> list[Finding]:
        return outcomes.check(self._counts)

    @cached_property
    def effects(self) -> dict[str, list[ToolEffect]]:
        return _indexed(effects(self._counts), lambda each: [each.tool])

    @cached_property
    def unchecked(self) -> list[UncheckedCalls]:
        return unchecked(self._counts)

    @cached_property
    def unchecked_by_tool(self) -> dict[str, list[UncheckedCalls]]:
        return _indexed(self.unchecked, lambda each: [each.tool])

    @cached_property
    def episodes(self) -> dict[str, list[Episode]]:
        """By agent; the agents and each one's episodes stand most urgent first."""
        current = (episode for episode in self.view.episodes if episode.end is None or episode.at >= self._since)
        return _indexed(sorted(current, key=attrgetter("urgency")), lambda episode: [episode.first.agent])

    @cached_property
    def queue(self) -> list[HeldSession]:
        """The sessions with a divergence or a failure mode. One that awaits a review is in every window."""
        listed = (
            session
            for session in self.view.sessions
            if (session.at >= self._since or awaits_review(session))
            and (session.severity != "none" or (session.flag and session.flag.failure_modes))
        )
        return sorted(listed, key=queue_order)

    def sessions(self, agent: str | None = None, tool: str | None = None) -> Sequence[HeldSession]:
        """The queue's sessions in which that agent diverged on that tool. Either may be left open."""
        if agent is None:
            return self.queue if tool is None else self._by_tool.get(tool, [])
        own = self._by_agent.get(agent, [])
        if tool is None:
            return own
        return [
            session for session in own if any((each.agent, each.tool) == (agent, tool) for each in session.signatures)
        ]

    @cached_property
    def agent_names(self) -> dict[str, None]:
        """Also those without an outcome, such as an agent that has only predicted so far."""
        flagged = (session.agent for session in self.view.sessions)
        return dict.fromkeys([*self.agents, *self.episodes, *self._by_agent, *flagged])

    @cached_property
    def tool_names(self) -> dict[str, None]:
        """Also those that came after the totals ran out of names."""
        explained = (each.first.explanation for own in self.episodes.values() for each in own)
        drifted = (tool.name for each in explained if each for tool in each.tools)
        return dict.fromkeys([*self.tools, *self._by_tool, *drifted])

    @cached_property
    def _counts(self) -> list[tuple[OutcomeKey, int]]:
        return self.view.totals.counts(self.window, self.now)

    @cached_property
    def _by_agent(self) -> dict[str, list[HeldSession]]:
        """A session that agents hand to each other is listed under each one that diverged in it."""
        return _indexed(self.queue, lambda session: {each.agent for each in session.signatures} or [session.agent])

    @cached_property
    def _by_tool(self) -> dict[str, list[HeldSession]]:
        return _indexed(self.queue, lambda session: {each.tool for each in session.signatures})


def _indexed(items: Iterable[Item], keys: Callable[[Item], Iterable[str]]) -> dict[str, list[Item]]:
    index = defaultdict(list)
    for item in items:
        for key in keys(item):
            index[key].append(item)
    return dict(index)


def _combined(points: Sequence[Point]) -> list[Point]:
    """The timeline of a fleet. Its agents' widths are equal or powers of two, so their points nest in the widest."""
    if not points:
        return []
    times, widths, counts, rates = (
        np.fromiter(map(attrgetter(name), points), np.float64) for name in ("ts", "seconds", "count", "surprise_rate")
    )
    width = float(widths.max())
    starts, index = np.unique((times - times % width).astype(np.int64), return_inverse=True)
    judged, surprises = np.bincount(index, counts), np.bincount(index, np.rint(counts * rates))
    return [
        Point(float(starts[at]), width, int(judged[at]), float(surprises[at] / judged[at]))
        for at in plottable(starts, judged.astype(np.float64)).nonzero()[0]
    ]
