"""Whether an action's arguments are the predicted ones."""

from collections.abc import Hashable, Iterable
from contextlib import suppress
from typing import Any

import msgspec

from monitor.core.records import nesting
from monitor.core.records.types import NO_ARGS, Event
from monitor.core.rules import ToolRule

# An object inside a string has not been held to `max_depth`. Past that setting's ceiling it stays a string.
_MAX_INNER_DEPTH = 256

_parse = msgspec.json.Decoder(float_hook=float).decode


def arguments(event: Event) -> dict[str, Any]:
    """An event's arguments, parsed at most once."""
    parsed: dict[str, Any] | None = event.parsed
    if parsed is None:
        try:
            value = _parse(event.args)
        except msgspec.ValidationError:  # an integer of thousands of digits
            value = bytes(event.args).decode()
        if type(value) is not dict:
            value = _as_object(value)
        parsed = event.parsed = value
    return parsed


def _as_object(value: object) -> dict[str, Any]:
    if value is None:
        return {}
    if isinstance(value, str) and not nesting.exceeds(value.encode(), _MAX_INNER_DEPTH):
        with suppress(msgspec.DecodeError):
            inner = _parse(value)
            if isinstance(inner, dict):
                return inner
    return {"value": value}


def canonical(value: object) -> Hashable:
    """A hashable form that is equal just where JSON values are. Python alone would take `true` for 1."""
    if isinstance(value, bool):
        return (bool, value)
    if isinstance(value, dict):
        return frozenset(zip(value, map(canonical, value.values()), strict=True))
    if isinstance(value, list):
        return tuple(map(canonical, value))
    return value


def compared(prediction: Event, rule: ToolRule) -> Iterable[str] | None:
    """The names of the arguments that must be equal, or None if all must be, on both sides, but the ignored ones."""
    if rule.args == "ignore":
        return ()
    if prediction.exact or rule.args == "exact":
        return None
    named = arguments(prediction)
    return named.keys() - rule.ignore_args if rule.ignore_args else named


def differing(prediction: Event, action: Event, rule: ToolRule) -> tuple[str, ...]:
    """The sorted names of the arguments that keep two events of one name from matching."""
    if prediction.args == action.args or action.args == NO_ARGS:
        return ()
    predicted, observed = arguments(prediction), arguments(action)
    names = compared(prediction, rule)
    if names is None:
        names = (predicted.keys() | observed.keys()) - rule.ignore_args
    found = []
    for name in names:
        ours, theirs = predicted.get(name), observed.get(name)
        if ours != theirs or (type(ours) is not str and canonical(ours) != canonical(theirs)):
            found.append(name)
    found.sort()
    return tuple(found)
