"""An event's arguments as an object, however they were written."""

import ast
import json
import warnings
from typing import Any

import msgspec

from monitor.core.records import nesting, repair
from monitor.core.records.types import Event

# An object inside a string has not been held to `max_depth`. Past that setting's ceiling it stays a string.
_MAX_INNER_DEPTH = 256
_MOST_ENCODINGS = 3

_parse = msgspec.json.Decoder(float_hook=float).decode


def arguments(event: Event) -> dict[str, Any]:
    """An event's arguments, parsed at most once. They are safe to encode as JSON."""
    parsed: dict[str, Any] | None = event.parsed
    if parsed is None:
        try:
            value = _parse(event.args)
        except (msgspec.DecodeError, UnicodeDecodeError):
            value = repair.loads(event.args)
        parsed = value if type(value) is dict else {} if value is None else as_object(value)
        parsed = event.parsed = {"value": value} if parsed is None else parsed
    return parsed


def as_object(value: object) -> dict[str, Any] | None:
    """The object that `value` is, or that it holds as JSON (encoded again, perhaps) or as a Python literal."""
    for _ in range(_MOST_ENCODINGS):
        if type(value) is not str:
            break
        text = value.strip()
        if not text:
            return {}
        if text[0] not in '{"':
            return None
        if len(text) > _MAX_INNER_DEPTH and nesting.exceeds(text.encode(errors="replace"), _MAX_INNER_DEPTH):
            return None
        try:
            value = repair.loads(text)
        except (msgspec.DecodeError, RecursionError):
            value = _literal(text)
    return value if type(value) is dict else None


def _literal(text: str) -> object:
    try:
        # The compiler would print a warning that quotes the text.
        with warnings.catch_warnings(action="ignore"):
            return repair.loads(json.dumps(ast.literal_eval(text), default=_listed))
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError, OverflowError):
        return None


def _listed(value: object) -> object:
    return sorted(value, key=repr) if isinstance(value, set) else repr(value)
