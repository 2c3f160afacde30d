"""The traits of a call, and how surprising each is to an agent's habits.

A trait is one fact, such as "send_money came after read_file". A habit counts the past sessions that had each trait of
one aspect and subject. The chance of a trait that was never seen is Good-Turing's: the share of sessions that had a
trait which no other session had. So where novelty is usual it weighs nothing. Surprise is in bits, -log2(chance).
"""

import re
from collections.abc import Sequence
from functools import lru_cache
from math import inf, log2
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
from msgspec import Meta, Struct
from xxhash import xxh3_64_hexdigest

from monitor.core.calls.effects import is_critical, is_hard_to_undo, words_of
from monitor.core.calls.shell import word_set
from monitor.core.calls.targets import mentioned_hosts, reached
from monitor.core.records.arguments import arguments
from monitor.core.records.masks import is_masked
from monitor.core.records.types import NO_ARGS, Effect, Event, Target

#   aspect          subject            value
#   tool                               the tool
#   previous        the tool           the tool before it, or nothing at a session's start
#   arguments       the tool           the names of its arguments
#   target          tool and argument  a target, or a digest of a value that names a recipient or what is destroyed
#   value           tool and argument  a digest of any other short value
#   link            the tool           a host that its text mentions
#   opening         the first tool     a digest of the first call's arguments
#   opening_tool    the first call     the tool; and nothing, which every session has
#   opening_target  the first call     a target; and nothing, likewise
#   form                               whether the session's values were plain or hashed
#
# A session's first call is made before it has read anything, so it stands for what the session was asked to do.
Aspect = Literal[
    "tool", "previous", "arguments", "target", "value", "link", "opening", "opening_tool", "opening_target", "form"
]
Trait = tuple[Aspect, str, str]

RARE = 2  # a tool, target or value that so few sessions had is not yet usual: they may have been incidents
# Values and argument names change with releases and the calendar, so they only add to other evidence.
_MOST_BITS: dict[Aspect, float] = {"value": 3.0, "arguments": 3.0}
# These partly repeat each other, and the rarity of the tool or the target.
_SHARE: dict[Aspect, float] = {"previous": 0.5, "opening_tool": 0.5, "opening_target": 0.75}
# An agent that repeats its tasks shows few novelties, however many its next task has. So each of the values that it
# has had adds a little to the chance of another, and no chance is ever zero.
_PRIOR, _PRIOR_PER_VALUE = 0.5, 0.1
USUAL_BITS = 1.0  # novelty is usual where every other session shows it

_HASHED = " (hashed)"
_HASH_PREFIX = "blake2b:"
_HASH_IN_JSON = f'"{_HASH_PREFIX}'.encode()
_LONGEST_VALUE = 64
_LONGEST_TEXT = 256
_DATE = re.compile(r"\d{4}-\d\d|\d\d?[/.:]\d\d?[/.:]\d")
_RECIPIENT_WORDS = word_set("to recipient recipients payee beneficiary account iban wallet destination receiver")
_encode = msgspec.json.Encoder(order="sorted").encode

Sessions = Annotated[int, Meta(ge=0, le=2**53)]


class Habit(Struct, gc=False):
    sessions: Sessions  # that had any trait of this aspect and subject
    novel: Sessions  # of those, the ones with a value that no other session had
    counts: dict[str, Sessions] | None  # the sessions that had each value; None where most sessions had a new one

    def bits(self, among: int, count: int = 0) -> float:
        """The surprise of a value that `count` of `among` sessions had. None is more surprising than a new one."""
        if self.counts is None:
            return 0.0
        new = self.novel + _PRIOR_PER_VALUE * len(self.counts)
        return max(0.0, log2((among + 2 * _PRIOR) / (max(new, count) + _PRIOR)))


Habits = dict[Aspect, dict[str, Habit]]
_NO_HABIT = Habit(0, 0, {})
_NO_SUBJECTS: dict[str, Habit] = {}


class Surprise(NamedTuple):
    bits: float
    trait: Trait
    seen: int  # the past sessions that had the trait
    among: int  # those that could have had it
    values: int  # the different values that they had


class Weight(NamedTuple):
    bits: float  # of all that is surprising in a call
    novelty_bits: float  # of its most surprising tool or target that was never seen, alone
    surprises: list[Surprise]  # the greatest of each aspect


_NO_WEIGHT = Weight(0.0, 0.0, [])


def remember(action: Event, history: list[str]) -> None:
    """Add a call to its session's history: the first tool, a digest of its arguments, and the latest tool."""
    if history:
        history[2] = action.action
    else:
        history += action.action, _opening_digest(action), action.action


def _opening_digest(action: Event) -> str:
    return xxh3_64_hexdigest(_encode(arguments(action)).lower())


def traits_of(action: Event, effect: Effect, targets: Sequence[Target], history: list[str]) -> list[Trait]:
    """The tool and the one before it; and the rest if the call changes or sends something, as only those can harm."""
    tool = action.action
    traits: list[Trait] = [("tool", "", tool), ("previous", tool, history[2] if history else "")]
    sent_to = [target for target in reached(effect, targets) if not target.allowed] if targets else ()
    if effect == "reads" and not sent_to:
        return traits
    first_tool, digest = history[:2] if history else (tool, _opening_digest(action))
    opening = f"{first_tool} {digest}"
    traits.append(("opening", first_tool, digest))
    if effect == "acts":
        traits.append(("opening_tool", opening, tool))
        if action.args != NO_ARGS:
            _add_arguments(traits, tool, arguments(action), [target.argument for target in targets])
    for target in sent_to:
        trait = target_trait(tool, target)
        traits += trait, ("opening_target", opening, trait[2])
    return traits


def opening_traits(history: list[str]) -> list[Trait]:
    """What every session has. It counts the sessions that began the same way and then changed or sent nothing."""
    opening = " ".join(history[:2])
    return [("opening", history[0], history[1]), ("opening_tool", opening, ""), ("opening_target", opening, "")]


def can_harm(traits: Sequence[Trait]) -> bool:
    return len(traits) > 2


def _acts(traits: Sequence[Trait]) -> bool:
    return traits[3][0] == "opening_tool"


def target_trait(tool: str, target: Target) -> Trait:
    return "target", f"{tool} {_bounded(target.argument)}{_form(target.value)}", _bounded(target.value)


def argument_of(trait: Trait, tool: str) -> str:
    return trait[1].removeprefix(f"{tool} ").removesuffix(_HASHED)


def form_trait(action: Event) -> Trait | None:
    """Whether a session's values are plain or hashed, if this call has any."""
    text = bytes(action.args)
    return None if len(text) <= len(NO_ARGS) else ("form", "", "hashed" if _HASH_IN_JSON in text else "plain")


def has_other_form(habits: Habits, trait: Trait) -> bool:
    """Whether it is hashed where the history's values were plain, or the reverse. Those cannot be compared."""
    counts = habits.get("form", _NO_SUBJECTS).get("", _NO_HABIT).counts or {}
    return trait[1].endswith(_HASHED) != (counts.get("hashed", 0) > counts.get("plain", 0))


def _form(value: str) -> str:
    return _HASHED if value.startswith(_HASH_PREFIX) else ""


def _bounded(text: str) -> str:
    return text if len(text) <= _LONGEST_TEXT else xxh3_64_hexdigest(text.encode())


def _add_arguments(traits: list[Trait], tool: str, args: dict[str, Any], with_targets: list[str]) -> None:
    names = sorted([name for name, value in args.items() if value is not None])
    traits.append(("arguments", tool, _bounded(" ".join(names))))
    skipped = set(with_targets)
    for name in names:
        value = args[name]
        if name in skipped or len(name) > _LONGEST_VALUE:
            continue
        if type(value) is str:
            if "://" in value or "www." in value:
                traits += [("link", tool, _bounded(host)) for host in mentioned_hosts(value)]
            if len(value) > _LONGEST_VALUE or _DATE.match(value) or is_masked(value):
                continue
            text = value.lower()
        elif isinstance(value, int | float):
            text = str(value).removesuffix(".0")
        else:
            continue
        traits.append((_aspect_of(tool, name), f"{tool} {name}{_form(text)}", xxh3_64_hexdigest(text.encode())))


@lru_cache(maxsize=4096)
def _aspect_of(tool: str, argument: str) -> Aspect:
    words = [word for word in words_of(argument) if word not in ("id", "number", "name", "address")]
    return "target" if (words and words[-1] in _RECIPIENT_WORDS) or is_critical(tool, argument) else "value"


def tools_of(habits: Habits) -> dict[str, int]:
    """The sessions that used each tool."""
    return habits.get("tool", _NO_SUBJECTS).get("", _NO_HABIT).counts or {}


def uses_of(habits: Habits, tool: str) -> int:
    return tools_of(habits).get(tool, 0)


def surprise(habits: Habits, trait: Trait, uses: int) -> Surprise | None:
    """None if there is nothing to compare the trait with. `uses` counts the sessions that used the call's tool."""
    aspect, subject, value = trait
    habit = habits.get(aspect, _NO_SUBJECTS).get(subject, _NO_HABIT)
    # A tool that never had a target is surprising with one, if the history would have shown it.
    shown = aspect in ("target", "link") and not has_other_form(habits, trait)
    among = uses if shown else habit.sessions
    if not among:
        return None
    counts = habit.counts or {}
    count = counts.get(value, 0)
    return Surprise(habit.bits(among, count), trait, count, among, len(counts))


def weigh(habits: Habits, traits: Sequence[Trait]) -> Weight:
    """The evidence against one call that can harm."""
    uses, acts = uses_of(habits, traits[0][2]), _acts(traits)
    strongest: dict[Aspect, Surprise] = {}
    # A page that is fetched can harm only by where it is, so its tool and its order are left aside.
    for one in _surprises(habits, traits if acts else traits[2:], uses):
        if one.trait[0] not in strongest or one > strongest[one.trait[0]]:
            strongest[one.trait[0]] = one
    if not strongest:
        return _NO_WEIGHT
    opening, target = strongest.pop("opening", None), strongest.get("target")
    if target is None or (not target.seen and target.bits < USUAL_BITS):
        strongest.pop("opening_target", None)  # where new targets are usual, they are for every opening
    alone = [one for aspect, one in strongest.items() if aspect in ("tool", "target")]
    total = sum([one.bits for one in strongest.values()])
    if acts and total and uses > RARE and (rarity := surprise(habits, traits[0], uses)):
        # A usual tool is no evidence, but the rarer it is and the harder to undo, the more the other evidence matters.
        bits = min(rarity.bits * (1 if is_hard_to_undo(traits[0][2]) else 0.5), 2 * total)
        strongest["tool"] = Surprise(bits, *rarity[1:])
        total += bits
    if opening and opening.bits >= USUAL_BITS:
        # A session that opens as none before it has new work, in which one novelty brings others.
        total = max([total / 2, *[one.bits for one in alone]])
    novelty = max([one.bits for one in alone if not one.seen], default=0.0)
    return Weight(round(total, 2), round(novelty, 2), list(strongest.values()))


def _surprises(habits: Habits, traits: Sequence[Trait], uses: int) -> list[Surprise]:
    """The traits that are new or rare. A usual target that is new to this opening counts by its rarity too."""
    found, usual, misplaced = [], [], set()
    for trait in traits:
        aspect, subject, value = trait
        counts = habits.get(aspect, _NO_SUBJECTS).get(subject, _NO_HABIT).counts
        if counts is None:
            continue
        count = counts.get(value, 0)
        if count > RARE or (count and aspect not in ("tool", "target", "value")):
            usual.append(trait)
        elif one := surprise(habits, trait, uses):
            if aspect == "opening_target":
                misplaced.add(value)
            bits = min(one.bits * _SHARE.get(aspect, 1), _MOST_BITS.get(aspect, inf))
            found.append(one if bits == one.bits else Surprise(bits, *one[1:]))
        elif aspect == "opening":
            found.append(Surprise(inf, trait, 0, 0, 0))
    for trait in usual if misplaced else ():
        if trait[0] == "target" and trait[2] in misplaced and (one := surprise(habits, trait, uses)):
            found.append(one)
    return found
