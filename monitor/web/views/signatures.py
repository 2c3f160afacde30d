"""A signature as the pages hold it: without its hashes, and with excerpts of bounded length for its arguments."""

from hashlib import blake2s
from itertools import islice
from os.path import commonprefix
from typing import Any, NamedTuple
from unicodedata import normalize

import msgspec
from msgspec import UNSET, Struct
from msgspec.structs import astuple

from monitor.core.calls.describe import describe_call
from monitor.core.records.calls import Target
from monitor.core.records.signatures import Signature
from monitor.core.rules import ToolRule

MOST_ARGUMENTS = 40  # of one call
MOST_CHARACTERS = 400  # of a name, of a value, or of the part of a value that differs
MOST_REQUEST_CHARACTERS = 4000
_CONTEXT = 60  # characters on each side of the part that differs
_FIXED_BYTES = 1000

Excerpt = tuple[str, str, str]  # a value's JSON text before, within and after the part that differs


class Shape(NamedTuple):
    """What the flags of one group have in common."""

    agent: str
    operation: str | None  # None where the monitor has no call to show
    concerns: tuple[str, ...]
    origin: str | None = None  # of the value that raised a concern
    unjudged: str | None = None  # why the monitor could not judge the session

    @property
    def id(self) -> str:
        return digest(self)


class Argument(Struct, gc=False):
    name: str
    differs: bool
    predicted: Excerpt | None
    observed: Excerpt | None


class HeldSignature(Signature, omit_defaults=True, gc=False):
    """A later release may write kinds, severities and concerns that the types do not list."""

    group: str | None = None  # the id of its shape, if it is high
    allow: tuple[str, ...] = ()  # the `allow` patterns that would have spared it, if any would
    arguments: list[Argument] | None = None
    more_arguments: int = 0  # names past `MOST_ARGUMENTS`

    @classmethod
    def of(cls, signature: Signature) -> "HeldSignature":
        held = cls(*astuple(signature))
        held.predicted_hash = held.observed_hash = held.directive = held.manifest_digest = ""
        held.predicted_args, held.observed_args, held.scope_hash = UNSET, UNSET, None
        differing = signature.differing_args
        predicted, observed = signature.predicted_args or {}, signature.observed_args or {}
        if differing or predicted or observed:
            telling = [name for name in (*signature.concern_args, *signature.target_args) if name in observed]
            names = dict.fromkeys([*telling, *differing, *predicted, *observed])
            held.more_arguments = max(len(names) - MOST_ARGUMENTS, 0)
            held.differing_args = tuple(map(_clipped, differing[:MOST_ARGUMENTS]))
            if predicted or observed:
                shown = islice(names, MOST_ARGUMENTS)
                held.arguments = [_argument(name, name in differing, predicted, observed) for name in shown]
        if not (held.high or held.lifted):  # evidence is held only for a call that has had a concern
            held.origins, held.usual, held.targets, held.request = None, None, UNSET, UNSET
        elif signature.request:
            held.request = _clipped(signature.request, MOST_REQUEST_CHARACTERS)
        if held.high:
            held.group, held.allow = held.shape.id, _sparing_patterns(signature)
        return held

    @property
    def shape(self) -> Shape:
        origin = (self.origins or {}).get(self.concern_args[0]) if self.concern_args else None
        operation = self.operations[0] if self.operations else self.tool
        return Shape(self.agent, operation, self.concerns, origin.source if origin else None)

    @property
    def values(self) -> list[str]:
        """Those that raised its concerns: each argument's targets, or else its text. None without `--include-args`."""
        texts = {each.name: ["".join(each.observed).strip('"')] for each in self.arguments or () if each.observed}
        texts |= self.targets or {}
        return [value for name in self.concern_args for value in texts.get(name, ())]

    @property
    def tool(self) -> str:
        """The action that a tally counts its outcome under."""
        return (self.predicted_action or "") if self.observed_action is None else self.observed_action

    @property
    def high(self) -> bool:
        """A gate holds on a severity that it does not know, too."""
        return self.severity != "low"

    @property
    def size(self) -> int:
        """About how many bytes it takes."""
        size = _FIXED_BYTES + 2 * (len(self.reason) + len(self.agent)) + sum(map(len, self.differing_args))
        if self.arguments or self.origins:
            size += 400 * len(self.arguments or ()) + 2 * len(msgspec.json.encode(self))
        return size


def digest(value: object) -> str:
    return blake2s(msgspec.json.encode(value, order="sorted"), digest_size=6).hexdigest()


def _sparing_patterns(signature: Signature) -> tuple[str, ...]:
    """Its own targets, if the rules that read a call find them all covered by those patterns.

    A target that raised no concern is among them unless the user named it, since `allow` speaks against the rest.
    """
    if not (signature.observed_action and signature.observed_args and signature.concern_args):
        return ()
    tool, args = signature.observed_action, signature.observed_args
    sources = {name: origin.source for name, origin in (signature.origins or {}).items()}
    raising = set(signature.concern_args)
    asked = {name for name, source in sources.items() if source == "request"} - raising

    def targets(rule: ToolRule) -> list[Target]:
        call = describe_call(tool, args, rule)
        return [target for target in (*call.targets, *call.mentions) if target.argument not in asked]

    found = targets(ToolRule())
    patterns = tuple(dict.fromkeys(target.value for target in found))
    if signature.usual or "unusual_effect" in signature.concerns:
        # A baseline names only the most unusual value. Another that came from free text would take its place.
        raising.update(name for name, source in sources.items() if source == "text")
    # A `*` in a value would make a pattern that lets far more through than was seen.
    if any("*" in each for each in patterns) or not {each.argument for each in found} >= raising:
        return ()
    return patterns if all(target.allowed for target in targets(ToolRule(allow=patterns))) else ()


def _argument(name: str, differs: bool, predicted: dict[str, Any], observed: dict[str, Any]) -> Argument:
    texts = [
        msgspec.json.encode(side[name], order="sorted").decode() if name in side else None
        for side in (predicted, observed)
    ]
    first, second = texts
    if differs and first and second:
        return Argument(_clipped(name), True, *_contrasted(first, second))
    return Argument(_clipped(name), differs, *((_clipped(text), "", "") if text else None for text in texts))


def _contrasted(first: str, second: str) -> tuple[Excerpt, Excerpt]:
    """Each text from its first difference to its last, with a little on each side."""
    if normalize("NFC", first) == normalize("NFC", second):  # they would look the same
        first, second = (text.encode("ascii", "backslashreplace").decode() for text in (first, second))
    head = len(commonprefix([first, second]))  # noqa: RUF071, it compares characters
    tail = len(commonprefix([first[head:][::-1], second[head:][::-1]]))  # noqa: RUF071
    before = first[:head] if head <= _CONTEXT else "…" + first[head - _CONTEXT : head]
    after = first[len(first) - tail :][:_CONTEXT] + "…" * (tail > _CONTEXT)
    parts = [text[head : len(text) - tail] for text in (first, second)]
    if parts[0].split() == parts[1].split():
        parts = [part.replace(" ", "␣") for part in parts]
    return (before, _clipped(parts[0]), after), (before, _clipped(parts[1]), after)


def _clipped(text: str, most: int = MOST_CHARACTERS) -> str:
    if len(text) <= most:
        return text
    half = most // 2
    return f"{text[:half]}… ({len(text) - 2 * half:,} more characters) …{text[-half:]}"
