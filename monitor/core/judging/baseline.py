"""Judging a call by what its agent usually does, and by what its plans usually miss."""

from bisect import bisect_left, bisect_right, insort
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property
from math import inf

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from monitor.core.calls.tools import is_shell, split_prefix
from monitor.core.judging import habits, reasons
from monitor.core.judging.habits import NOTEWORTHY_BITS, RARE, Habit, Habits, Surprise, Use, Value
from monitor.core.judging.misses import Miss
from monitor.core.records.arguments import arguments
from monitor.core.records.calls import Call, Operation
from monitor.core.records.signatures import Usual
from monitor.core.records.types import Event
from monitor.errors import DivmonError, require_readable

FORMAT = 2
FEWEST_SESSIONS = 20  # from fewer, little can be told apart but an operation that is new
_EXAMPLES = 5
_OTHER_FORM = "and its baseline differ in whether values are hashed, so they cannot be compared; learn it again"


class Unusual(Struct, frozen=True, gc=False):
    reason: str
    high: bool = False
    operation: Operation | None = None
    argument: str = ""


class Baseline(Struct, kw_only=True, dict=True, tag="residual-baseline"):
    """What is usual for one agent. This is a stored format, and so is the meaning of each habit."""

    schema: int
    id: str
    agent: str
    valid_from: float
    sessions: int
    budget: float
    threshold: float  # a call is high above so many bits. The learner sets it so that the budget holds.
    habits: Habits
    by_tool: bool = False  # it was learned in format 1, which knew tools and no operations

    def is_high(self, found: Surprise) -> bool:
        never_acted = found.value is None and not found.seen and found.operation.effect == "acts"
        return never_acted or found.bits > self.threshold

    def lacks_arguments(self, action: Event, call: Call) -> bool:
        """Whether a call came without the arguments by which it would be judged. A new tool is judged by its name."""
        name = call.operations[0].name
        if call.unchecked == "no_arguments":
            return is_shell(action.action) or habits.habit(self.habits, "prefix", name).sessions > 0
        # An empty column of a table reads as a call that had no arguments.
        return name in self._always_addressed and not call.targets and not arguments(action)

    def unusual(self, action: Event, call: Call) -> Unusual | None:
        """What is unusual in a call of a session that has no plan."""
        if habits.harmful(call) and (unusual := self._unusual_use(action, call)):
            return unusual
        for operation in call.operations:
            if not habits.sessions_with(self.habits, operation) and self._is_news(action, operation):
                return Unusual(reasons.of_surprise(action.action, Surprise(0.0, operation, None, 0, self.sessions), {}))
        return None

    def sift(self, action: Event, call: Call, misses: Sequence[Miss], predicted: Collection[str]) -> list[Miss]:
        """What a call has beyond its plan, less what is usual for the agent, and with the open values that are not.

        The arguments that are as `predicted` are not weighed.
        """
        uses, comparable = self._uses(action, call)
        left = []
        for operation, use in zip(habits.harmful(call), uses, strict=True):
            own = [miss for miss in misses if miss.operation == operation]
            among = habits.sessions_with(self.habits, use.operation)
            if among <= RARE or not comparable:
                left += own
                continue
            unnamed = _unnamed(use, own, predicted)
            found = habits.weigh_values(self.habits, self.sessions, unnamed, among)
            bits = found.bits if found else 0.0
            concerns = [miss for miss in own if miss.concern]
            if concerns and (bits > NOTEWORTHY_BITS or not self._excuses(concerns, unnamed)):
                left += concerns
            elif found and found.value and bits > self.threshold:
                left.append(Miss("open", operation, "new_target", found.value.argument, found.value.target))
            elif strange := self._unseen(unnamed):
                left.append(Miss("open", operation, None, strange[0].argument, strange[0].target))
        return left

    def usual(self, operation: Operation, argument: str, examples: bool) -> Usual | None:
        subject = f"{operation.name} {argument}"
        targets = habits.habit(self.habits, "target", subject)
        known = targets if targets.sessions else habits.habit(self.habits, "value", subject)
        if not known.sessions:
            return None
        counts = known.counts or {}
        shown = examples and known is targets and not self._is_hashed
        commonest = tuple(counts)[:_EXAMPLES] if shown else ()
        return Usual(known.sessions, None if known.partial else len(counts), commonest)

    def _unusual_use(self, action: Event, call: Call) -> Unusual | None:
        uses, comparable = self._uses(action, call)
        weighed = [one for use in uses if (one := habits.weigh(self.habits, self.sessions, use))]
        found = max(weighed, key=lambda one: (self.is_high(one), one.bits), default=None)
        if found and (self.is_high(found) or (found.bits >= NOTEWORTHY_BITS and not found.seen)):
            reason = reasons.of_surprise(action.action, found, action.origins or {})
            return Unusual(reason, self.is_high(found), found.operation, found.value.argument if found.value else "")
        return None if comparable else Unusual(f"{action.action} {_OTHER_FORM}")

    @cached_property
    def _always_addressed(self) -> set[str]:
        """The operations that had a target in nearly every session."""
        used = habits.sessions_by_operation(self.habits)
        named = ((subject.rpartition(" ")[0], habit) for subject, habit in self.habits.get("target", {}).items())
        return {name for name, habit in named if habit.sessions >= 0.9 * used.get(name, inf)}

    @property
    def _is_hashed(self) -> bool:
        form = habits.habit(self.habits, "form", "")
        return form.count("hashed") > form.count("plain")

    def _uses(self, action: Event, call: Call) -> tuple[list[Use], bool]:
        """And whether their values can be compared with the history's. If not, they are left out."""
        uses = habits.uses_in(action, call)
        if self.by_tool:
            uses = [self._as_format_1(action.action, use) for use in uses]
        if any(use.values for use in uses) and habits.is_hashed(action) != self._is_hashed:
            return [replace(use, values=()) for use in uses], False
        return uses, True

    def _as_format_1(self, tool: str, use: Use) -> Use:
        """It vouches for all that a tool does but the gravest, and held a target that is no address as a digest."""
        operation, values = use.operation, []
        if operation.kind not in ("destroys", "credential", "runs"):
            operation = replace(operation, name=split_prefix(tool)[1])
        for value in use.values:
            is_address = value.target is not None and value.target.kind != "value"
            known = habits.habit(self.habits, value.aspect, f"{operation.name} {value.argument}")
            if value.aspect == "link":
                values += [replace(value, argument="")] if value.target and value.target.kind == "host" else []
            elif is_address or known.count(value.text):
                values.append(value)
            elif known.sessions:
                values.append(replace(value, text=habits.digest(value.text)) if value.target else value)
        return Use(operation, tuple(values))

    def _is_news(self, action: Event, operation: Operation) -> bool:
        """A new tool always is. A shell meets new programs all the time."""
        if operation.name == split_prefix(action.action)[1]:
            return True
        known = habits.habit(self.habits, "operation", operation.effect)
        return not self.by_tool and known.bits(self.sessions) >= NOTEWORTHY_BITS

    def _excuses(self, misses: Sequence[Miss], use: Use) -> bool:
        """Whether misses are the agent's usual residual, given that none of their values is noteworthy."""
        if any(miss.kind == "amount" or (miss.target and miss.target.allowed is False) for miss in misses):
            return False
        if "origin" not in self.habits and any(value.source == "text" for value in self._unseen(use)):
            return False
        # One past miss may have been an incident, so it excuses no call that could have come from an injected text.
        fewest = 2 if any(value.source in ("text", "") for value in use.values) else 1
        missed = [habits.missed_trait(miss) for miss in misses if miss.kind == "operation" or miss.contradicts]
        return all(habits.habit(self.habits, *trait[:2]).count(trait[2]) >= fewest for trait in missed)

    def _unseen(self, use: Use) -> list[Value]:
        """The targets that no past session gave to its operation."""
        return [
            value
            for value in use.values
            if value.aspect == "target"
            and not habits.habit(self.habits, "target", f"{use.operation.name} {value.argument}").count(value.text)
        ]


def _unnamed(use: Use, misses: Sequence[Miss], predicted: Collection[str]) -> Use:
    """With only the values that the plan does not vouch for. It does for most of an operation that it named."""
    targets, unplanned = {miss.target for miss in misses}, any(miss.kind == "operation" for miss in misses)

    def is_unnamed(value: Value) -> bool:
        if value.aspect == "target":
            return value.target in targets
        return value.argument not in predicted and (unplanned or value.source == "text")

    return Use(use.operation, tuple(filter(is_unnamed, use.values)))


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


class _Format1(Struct, tag="residual-baseline"):
    id: str
    agent: str
    valid_from: float
    sessions: int
    budget: float
    thresholds: dict[str, float]
    habits: dict[str, dict[str, Habit]]

    def upgraded(self) -> Baseline:
        """Its order of calls and its openings are no longer weighed."""
        tools = self.habits.get("tool", {}).get("", habits.NO_HABIT)
        names = {tool: split_prefix(tool) for tool in tools.counts or ()}
        counts: Counter[str] = Counter()
        prefixes: dict[str, Habit] = {}
        for tool, (prefix, name) in names.items():
            counts[name] += tools.count(tool)
            prefixes[name] = Habit(counts[name], 0, (prefixes.get(name, habits.NO_HABIT).counts or {}) | {prefix: 1})

        def renamed(aspect: str) -> dict[str, Habit]:
            found = {}
            for subject, habit in self.habits.get(aspect, {}).items():
                tool, _, argument = subject.removesuffix(" (hashed)").partition(" ")
                found[f"{split_prefix(tool)[1]} {argument}"] = replace(habit, partial=habit.counts is None)
            return found

        known: Habits = {
            "operation": dict.fromkeys(("reads", "writes", "acts"), replace(tools, counts=dict(counts))),
            "prefix": prefixes,
            "target": renamed("value") | renamed("target"),
            "value": renamed("value") | renamed("target"),
            "link": renamed("link"),
            "form": self.habits.get("form", {}),
        }
        shared = {name: getattr(self, name) for name in ("id", "agent", "valid_from", "sessions", "budget")}
        threshold = min(self.thresholds.values(), default=inf)
        return Baseline(schema=FORMAT, **shared, threshold=threshold, habits=known, by_tool=True)


def decode(data: bytes | msgspec.Raw) -> Baseline:
    """One record of the baselines topic, or one item of a file."""
    try:
        schema = msgspec.json.decode(data, type=_Header).schema
        require_readable("the baseline", schema, FORMAT)
        if schema == 1:
            return msgspec.json.decode(data, type=_Format1).upgraded()
        return msgspec.json.decode(data, type=Baseline)
    except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
        raise DivmonError(f"this is no baseline from `divmon learn`: {error}") from None
