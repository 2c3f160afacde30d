"""Judging the actions of a session that predicts nothing, by what its agent usually does."""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, lru_cache
from math import inf
from typing import Any

import msgspec
from msgspec import Struct

from monitor.core.calls.targets import TARGET_WORDS
from monitor.core.judging import habits
from monitor.core.judging.habits import Habits, Surprise, Trait, Weight
from monitor.core.records.signatures import Concern
from monitor.core.records.types import Effect, Event, Target
from monitor.errors import DivmonError, require_readable
from monitor.wording import counted

FORMAT = 1
# Below this a novelty is too common to be worth a signature: one session in 16 has one like it.
_NOTEWORTHY_BITS = 4.0
_OTHER_FORM = "and its baseline differ in whether targets are hashed, so they cannot be compared; learn it again"


class Unusual(Struct, frozen=True, gc=False):
    reason: str
    concerns: tuple[Concern, ...]


class Thresholds(Struct, frozen=True, gc=False):
    """A call is high if it passes either. The learner sets them so that the budget holds."""

    bits: float
    novelty_bits: float

    def are_passed(self, bits: float, novelty_bits: float) -> bool:
        return bits > self.bits or novelty_bits > self.novelty_bits


class Baseline(Struct, kw_only=True, dict=True, tag="residual-baseline"):
    """What is usual for one agent. This is a stored format, and so is the meaning of each habit."""

    schema: int
    id: str
    agent: str
    valid_from: float
    sessions: int
    budget: float
    thresholds: Thresholds
    habits: Habits

    @staticmethod
    def remember(action: Event, history: list[Any]) -> None:
        """Add a call to its session's history, which starts as an empty list and suits any baseline."""
        habits.remember(action, history)

    def judge(self, action: Event, effect: Effect, targets: Sequence[Target], history: list[Any]) -> Unusual | None:
        """What is unusual in a call, given its session's `history` before it."""
        tool, traits = action.action, habits.traits_of(action, effect, targets, history)
        noteworthy = self._noteworthy_order(traits[0], traits[1])
        if habits.can_harm(traits):
            weight = habits.weigh(self.habits, traits)
            if self.thresholds.are_passed(weight.bits, weight.novelty_bits):
                return Unusual(reason(tool, weight, targets), ("unusual_effect",))
            for trait in traits:
                if trait[0] == "target" and self._cannot_compare(trait):
                    return Unusual(f"{tool} {_OTHER_FORM}", ())
            if weight.surprises:
                noteworthy += tuple(filter(_is_noteworthy, weight.surprises))
        return Unusual(_in_words(tool, max(noteworthy), targets), ()) if noteworthy else None

    @cached_property
    def _noteworthy_order(self) -> Callable[[Trait, Trait], tuple[Surprise, ...]]:
        known = self.habits

        @lru_cache(4096)
        def find(tool: Trait, previous: Trait) -> tuple[Surprise, ...]:
            uses = habits.uses_of(known, tool[2])
            found = habits.surprise(known, previous if uses else tool, uses)
            return (found,) if found and _is_noteworthy(found) else ()

        return find

    def _cannot_compare(self, target: Trait) -> bool:
        return target[1] not in self.habits.get("target", ()) and habits.has_other_form(self.habits, target)

    def rules_out(self, tool: str, target: Target) -> bool | None:
        """Whether a target that a prediction left open is one that the tool should not have. None if it cannot say."""
        found = habits.surprise(self.habits, habits.target_trait(tool, target), habits.uses_of(self.habits, tool))
        if found and found.seen:
            return False
        return True if found and round(found.bits, 2) > self.thresholds.novelty_bits else None


def _is_noteworthy(found: Surprise) -> bool:
    return not found.seen and (found.bits >= _NOTEWORTHY_BITS or found.trait[0] == "tool")


def reason(tool: str, weight: Weight, targets: Sequence[Target] = ()) -> str:
    """The strongest evidence in words, which hold no target or value. The next is added if it matters."""
    first, *rest = sorted(weight.surprises, reverse=True)
    text = _in_words(tool, first, targets)
    # What is new to the agent is also new to the session's opening, which goes without saying.
    rest = [one for one in rest if first.seen or one.trait[0] != f"opening_{first.trait[0]}"]
    if rest and rest[0].bits >= first.bits / 2:
        text += ". It also" + _in_words(tool, rest[0], targets).removeprefix(tool)
    return text


def _in_words(tool: str, found: Surprise, targets: Sequence[Target]) -> str:
    aspect, subject, value = found.trait
    sessions, argument = counted(found.among, "session"), habits.argument_of(found.trait, tool)
    kind = next((target.kind for target in targets if target.value == value), None)
    a_target = TARGET_WORDS[kind] if kind else f"a value of {argument}" if aspect == "target" else "a target"
    same_opening = f"{sessions} that began with the same call of {subject.split(' ')[0]}"
    if aspect == "target" and not found.seen and found.values:
        return f"{tool} went to a new {a_target.partition(' ')[2]}; it has used {found.values:,} in {sessions}"
    seldom = f"only {found.seen:,} of {sessions}" if found.seen else f"none of {sessions}"
    return (
        f"{tool} "
        + {
            "tool": f"was used, as in {seldom} before",
            "previous": f"came {f'after {value}' if value else 'first'}, as in {seldom} that used it",
            "arguments": f"had a set of arguments that it had in {seldom}",
            "target": f"went to {a_target} that it used in {seldom}",
            "value": f"had a value of {argument} that it had in {seldom}",
            "link": f"linked to a site that it linked to in {seldom}",
            "opening_tool": f"was used in none of {same_opening}",
            "opening_target": f"went to {a_target} that was used in none of {same_opening}",
        }[aspect]
    )


class Baselines:
    """Every agent's baselines, each valid from its time until the next one's."""

    def __init__(self, baselines: Iterable[Baseline] = ()) -> None:
        self._by_agent: dict[str, list[Baseline]] = {}
        self._first: dict[str, float] = {}  # since when an agent has had a baseline, if that one has been dropped
        for baseline in baselines:
            self.add(baseline)

    def __bool__(self) -> bool:
        return bool(self._by_agent)

    def __iter__(self) -> Iterator[Baseline]:
        return (baseline for known in self._by_agent.values() for baseline in known)

    def add(self, baseline: Baseline) -> None:
        """The order of adding makes no difference, and nor does adding one twice."""
        known = self._by_agent.setdefault(baseline.agent, [])
        if not any((other.valid_from, other.id) == (baseline.valid_from, baseline.id) for other in known):
            insort(known, baseline, key=lambda one: (one.valid_from, one.id))

    def discard_before(self, ts: float) -> None:
        """Drop those that were superseded before `ts`. A session that is older yet takes the oldest that is kept."""
        for agent, known in self._by_agent.items():
            if (superseded := bisect_left(known, ts, key=lambda one: one.valid_from) - 1) > 0:
                self._first[agent] = min(known[0].valid_from, self._first.get(agent, inf))
                del known[:superseded]

    def replace_with(self, other: "Baselines") -> None:
        """Each agent of `other` loses its own baselines and takes the latest of those, valid for every session."""
        for agent, known in other._by_agent.items():
            self._by_agent[agent] = [msgspec.structs.replace(known[-1], valid_from=0.0)]

    def select(self, agent: str, first_ts: float) -> Baseline | None:
        known = self._by_agent.get(agent)
        if not known:
            return None
        if known[-1].valid_from <= first_ts:
            return known[-1]
        place = bisect_right(known, first_ts, key=lambda one: one.valid_from)
        return known[max(0, place - 1)] if place or first_ts >= self._first.get(agent, inf) else None


class _Header(Struct):
    schema: int


def decode(data: bytes | msgspec.Raw) -> Baseline:
    """One record of the baselines topic, or one item of a file."""
    try:
        require_readable("the baseline", msgspec.json.decode(data, type=_Header).schema, FORMAT)
        return msgspec.json.decode(data, type=Baseline)
    except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
        raise DivmonError(f"this is no baseline from `divmon learn`: {error}") from None
