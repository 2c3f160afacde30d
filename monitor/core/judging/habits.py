"""The traits of a call, and how surprising each is to an agent's habits.

A trait is one fact, such as "send_money went to this account". A habit counts the past sessions that had each trait of
one aspect and subject. The chance of a trait that was never seen is Good-Turing's: the share of sessions that had a
trait which no other session had. So where novelty is usual it weighs nothing. Surprise is in bits, -log2(chance).
"""

from collections.abc import Iterator
from math import log2
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct
from xxhash import xxh3_64_hexdigest

from monitor.core.calls.targets import leaves, role_of, text_of
from monitor.core.judging.misses import Miss
from monitor.core.records.arguments import arguments
from monitor.core.records.calls import Call, Operation, Target
from monitor.core.records.masks import is_masked
from monitor.core.records.types import Event

#   aspect      subject                  value
#   operation   its effect               the operation
#   prefix      the operation            the prefix that a host gave it, or nothing
#   target      operation and argument   a target
#   link        the same                 an address or a site that is only mentioned
#   value       the same                 a digest of any other short value
#   origin      the same                 where its value came from
#   missed      the operation            what the session's plan did not name: the argument, or nothing for all of it
#   form                                 whether the session's values were plain or hashed
#
# Targets, links and values are counted once more for each origin, which is then added to the subject, and all
# together under `value` with no subject.
Aspect = Literal["operation", "prefix", "target", "link", "value", "origin", "missed", "form"]
Trait = tuple[Aspect, str, str]

RARE = 2  # what so few sessions had is not yet usual: they may have been incidents
NOTEWORTHY_BITS = 4.0  # one session in 16
# Injected instructions are free text. Unless novelty from there is common, a value from it is taken as four times as
# rare, and as four times again if no call of the history had it in any argument. One from elsewhere weighs less.
TEXT_BITS = _STRANGER_BITS = 2.0
_SHARE_IF_NOT_TEXT = 0.75
_PRIOR = 0.5  # no chance is ever zero
_LONGEST_VALUE, _LONGEST_TEXT, _MOST_VALUES = 80, 256, 100
_HASH_IN_JSON = b'"blake2b:'

Sessions = Annotated[int, Meta(ge=0, le=2**53)]


class Habit(Struct, gc=False):
    sessions: Sessions  # that had any trait of this aspect and subject
    novel: Sessions  # of those, the ones with a value that no other session had
    counts: dict[str, Sessions] | None  # the sessions that had each value; None in format 1 where most were new
    partial: bool = False  # there were too many values to list them all

    def count(self, value: str) -> int:
        return self.counts.get(value, 0) if self.counts else 0

    def bits(self, among: int, count: int = 0) -> float:
        """The surprise of a value that `count` of `among` sessions had. None is more surprising than a new one."""
        return 0.0 if count > RARE else max(0.0, log2((among + 2 * _PRIOR) / (max(self.novel, count) + _PRIOR)))


Habits = dict[Aspect, dict[str, Habit]]
NO_HABIT = Habit(0, 0, {})
_NO_SUBJECTS: dict[str, Habit] = {}


class Value(Struct, frozen=True, array_like=True, gc=False):
    """One value of a call. For a text, or a number, only its origin counts."""

    aspect: Literal["target", "link", "value", "origin"]
    argument: str
    text: str
    source: str  # its origin, or nothing if that is not known
    target: Target | None = None


class Use(Struct, frozen=True, array_like=True, gc=False):
    """An operation that can harm, because it acts or reaches a target, with the values that it was given."""

    operation: Operation
    values: tuple[Value, ...]


class Surprise(Struct, gc=False):
    bits: float
    operation: Operation
    value: Value | None  # None if it is the operation that is rare
    seen: int  # the past sessions that had it,
    among: int  # of those that could have


def habit(habits: Habits, aspect: Aspect, subject: str) -> Habit:
    return habits.get(aspect, _NO_SUBJECTS).get(subject, NO_HABIT)


def is_hashed(action: Event) -> bool:
    return _HASH_IN_JSON in bytes(action.args)


def digest(text: str) -> str:
    return xxh3_64_hexdigest(text.lower().encode())


def harmful(call: Call) -> list[Operation]:
    return [operation for operation in call.operations if operation.effect == "acts" or operation.targets]


def uses_in(action: Event, call: Call) -> list[Use]:
    return [Use(operation, tuple(_values(action, call, operation))) for operation in harmful(call)]


def _values(action: Event, call: Call, operation: Operation) -> Iterator[Value]:
    sources = {name: origin.source for name, origin in action.origins.items()} if action.origins else {}
    acts, taken = operation.effect == "acts", set()
    for aspect, targets in (("target", operation.targets), ("link", call.mentions if acts else ())):
        for target in targets:
            taken.add(name := target.argument)
            if not target.allowed:
                yield Value(aspect, _bounded(name), _bounded(target.value), sources.get(name, ""), target)  # type: ignore[arg-type]
    if not acts:
        return
    taken.update([target.argument for target in call.targets])
    for name, text in _short_values(arguments(action), taken | call.amounts.keys()) if call.source != "command" else ():
        taken.add(name)
        yield Value("value", name, digest(text), sources.get(name, ""))
    yield from (Value("origin", _bounded(name), "", source) for name, source in sources.items() if name not in taken)


def _short_values(args: dict[str, Any], skipped: set[str]) -> list[tuple[str, str]]:
    found = [
        (name, text)
        for name, value in args.items()
        if name not in skipped and len(name) <= _LONGEST_VALUE and role_of(name) not in ("text", "time", "amount")
        for _, leaf in leaves(value, name)
        if type(leaf) is not bool and 0 < len(text := text_of(leaf)) <= _LONGEST_VALUE and not is_masked(text)
    ]
    return found[:_MOST_VALUES]


def _bounded(text: str) -> str:
    return text if len(text) <= _LONGEST_TEXT else digest(text)


def operation_traits(operation: Operation) -> tuple[Trait, Trait]:
    return ("operation", operation.effect, operation.name), ("prefix", operation.name, operation.prefix)


def value_traits(use: Use) -> Iterator[Trait]:
    for value in use.values:
        subject = f"{use.operation.name} {value.argument}"
        if value.source:
            yield "origin", subject, value.source
        if value.aspect != "origin":
            yield value.aspect, subject, value.text
            yield "value", "", value.text
            if value.source not in ("", "request"):
                yield value.aspect, f"{subject} from {value.source}", value.text


def missed_trait(miss: Miss) -> Trait:
    return "missed", miss.operation.name, _bounded(miss.argument)


def sessions_with(habits: Habits, operation: Operation) -> int:
    """A name without a host's prefix is the same tool as with any. Two different prefixes are two tools."""
    if operation.prefix:
        prefixes = habit(habits, "prefix", operation.name)
        if prefixes.counts and not (prefixes.count(operation.prefix) or prefixes.count("")):
            return 0
    return habit(habits, "operation", operation.effect).count(operation.name)


def sessions_by_operation(habits: Habits) -> dict[str, int]:
    """Of an operation with several effects, those of its strongest."""
    effects = (habit(habits, "operation", effect).counts or {} for effect in ("reads", "writes", "acts"))
    return {name: count for counts in effects for name, count in counts.items()}


def weigh(habits: Habits, sessions: int, use: Use) -> Surprise | None:
    """The strongest evidence against one use, by the habits of so many `sessions`."""
    operation, among = use.operation, sessions_with(habits, use.operation)
    if among > RARE:
        return weigh_values(habits, sessions, use, among)
    # To fetch what the user asked for is harmless, however seldom the agent fetches.
    if operation.effect != "acts" and all(value.source == "request" for value in use.values):
        return None
    return Surprise(round(NO_HABIT.bits(sessions, among), 2), operation, None, among, sessions)


def weigh_values(habits: Habits, sessions: int, use: Use, among: int) -> Surprise | None:
    """The most surprising of its values, to the `among` sessions that had its operation."""
    rarity = log2(max(sessions, among) / among)
    found = [
        _weigh_value(habits, use.operation, value, among, rarity) for value in use.values if value.source != "request"
    ]
    return max([one for one in found if one and one.bits], key=lambda one: one.bits, default=None)


def _weigh_value(habits: Habits, operation: Operation, value: Value, among: int, rarity: float) -> Surprise | None:
    subject = f"{operation.name} {value.argument}"
    origins, known = habit(habits, "origin", subject), habit(habits, value.aspect, subject)
    # An origin counts only if the history has them: for this argument or, if it never had the argument, at all.
    source = value.source if origins.sessions or ("origin" in habits and not known.sessions) else ""
    # Other values change with releases and the calendar, so they count only if they come from text.
    is_critical = value.target is not None or (value.aspect == "value" and operation.kind in ("credential", "grants"))
    seen = origins.count(source) if value.aspect == "origin" else known.count(value.text)
    if seen > RARE or not (is_critical or source == "text"):
        return None
    if value.aspect == "origin":
        alike, count = NO_HABIT, seen
    else:
        alike = habit(habits, value.aspect, f"{subject} from {source}") if source else known
        count = alike.count(value.text)
    bits = alike.bits(among, count)
    if source == "field" and value.aspect != "origin":
        # Where new values from less trusted places are usual, so is one from a record.
        bits = min(
            bits, *(habit(habits, value.aspect, f"{subject} from {one}").bits(among) for one in ("text", "none"))
        )
    if not source:
        # With no origin to go by, a novelty counts for more in an operation that few sessions have.
        bits += min(rarity / 2, bits)
    elif source != "text":
        bits *= _SHARE_IF_NOT_TEXT
    elif alike.novel <= RARE or bits >= NOTEWORTHY_BITS:
        is_stranger = value.aspect != "origin" and not habit(habits, "value", "").count(value.text)
        bits += TEXT_BITS + _STRANGER_BITS * is_stranger
    return Surprise(round(bits, 2), operation, value, seen, among)
