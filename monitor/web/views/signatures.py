"""A signature as the pages hold it: without its hashes, and with excerpts of bounded length for its arguments."""

from itertools import islice
from os.path import commonprefix
from typing import Any
from unicodedata import normalize

import msgspec
from msgspec import Struct

from monitor.core.records.signatures import Signature

MOST_ARGUMENTS = 40  # of one call
MOST_CHARACTERS = 400  # of a name, of a value, or of the part of a value that differs
_CONTEXT = 60  # characters on each side of the part that differs
_FIXED_BYTES = 800

Excerpt = tuple[str, str, str]  # a value's JSON text before, within and after the part that differs


class Argument(Struct, gc=False):
    name: str
    differs: bool
    predicted: Excerpt | None
    observed: Excerpt | None


class HeldSignature(Struct, omit_defaults=True, gc=False):
    """Kinds, severities and concerns are plain text, since a later release may add some."""

    id: str
    ts: float
    agent: str
    kind: str
    reason: str
    attribution: str
    severity: str
    step: str | None = None
    predicted_action: str | None = None
    observed_action: str | None = None
    differing_args: tuple[str, ...] = ()
    confidence: float | None = None
    concerns: tuple[str, ...] = ()
    effect: str | None = None
    refused: bool = False
    version: str | None = None
    trace_id: str | None = None
    session_start: float | None = None
    sequence: int | None = None
    # A signature has none of these.
    arguments: list[Argument] | None = None
    more_arguments: int = 0  # names past `MOST_ARGUMENTS`
    at: float = 0.0  # when it arrived

    @classmethod
    def of(cls, signature: Signature, at: float) -> "HeldSignature":
        held = msgspec.convert(signature, cls, from_attributes=True)
        held.at = at
        differing = signature.differing_args
        predicted, observed = signature.predicted_args or {}, signature.observed_args or {}
        if differing or predicted or observed:
            names = dict.fromkeys([*differing, *predicted, *observed])
            held.more_arguments = max(len(names) - MOST_ARGUMENTS, 0)
            held.differing_args = tuple(map(_clipped, differing[:MOST_ARGUMENTS]))
            if predicted or observed:
                shown = enumerate(islice(names, MOST_ARGUMENTS))
                held.arguments = [_argument(name, at < len(differing), predicted, observed) for at, name in shown]
        return held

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
        return size + 400 * len(self.arguments) + len(msgspec.json.encode(self.arguments)) if self.arguments else size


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


def _clipped(text: str) -> str:
    if len(text) <= MOST_CHARACTERS:
        return text
    half = MOST_CHARACTERS // 2
    return f"{text[:half]}… ({len(text) - 2 * half:,} more characters) …{text[-half:]}"
