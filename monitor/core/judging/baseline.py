"""Judging the actions of a session that predicts nothing, by what its agent usually does."""

from bisect import bisect_right, insort
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
from msgspec import Struct

from monitor.core.judging.targets import reached
from monitor.core.outputs import Concern
from monitor.core.records.types import Effect, Target


class Unusual(Struct, frozen=True, gc=False):
    reason: str
    concerns: tuple[Concern, ...]


class Baseline(Struct, kw_only=True):
    """What is usual for one agent."""

    id: str
    agent: str
    valid_from: float = 0.0
    tools: dict[str, list[str]] = {}

    def judge(self, tool: str, effect: Effect, targets: Sequence[Target], history: list[Any]) -> Unusual | None:
        """What is unusual in a call, given the session's `history` before it."""
        if tool not in self.tools:
            return Unusual(f"{tool} was never used before", ("unusual_effect",) if effect == "acts" else ())
        if any(self.rules_out(tool, target) for target in reached(effect, targets)):
            return Unusual(f"{tool} went to a new target", ("unusual_effect",))
        return None

    @staticmethod
    def remember(tool: str, effect: Effect, targets: Sequence[Target], history: list[Any]) -> None:
        """Add a call to its session's history, which starts as an empty list."""
        history[:] = [tool]

    def rules_out(self, tool: str, target: Target) -> bool | None:
        """Whether a target that a prediction left open is one that the tool should not have. None if it cannot say."""
        return target.value not in self.tools[tool] if tool in self.tools else None


class Baselines:
    """Every agent's baselines, each valid from its time until the next one's."""

    def __init__(self, baselines: Iterable[Baseline] = ()) -> None:
        self._by_agent: dict[str, list[Baseline]] = {}
        for baseline in baselines:
            self.add(baseline)

    def __bool__(self) -> bool:
        return bool(self._by_agent)

    def add(self, baseline: Baseline) -> None:
        """The order of adding makes no difference, and nor does adding one twice."""
        known = self._by_agent.setdefault(baseline.agent, [])
        if not any((other.valid_from, other.id) == (baseline.valid_from, baseline.id) for other in known):
            insort(known, baseline, key=lambda one: (one.valid_from, one.id))

    def select(self, agent: str, first_ts: float) -> Baseline | None:
        known = self._by_agent.get(agent)
        if not known:
            return None
        place = bisect_right(known, first_ts, key=lambda one: one.valid_from)
        return known[place - 1] if place else None


def decode(data: bytes) -> Baseline:
    """One record of the baselines topic."""
    return msgspec.json.decode(data, type=Baseline)
