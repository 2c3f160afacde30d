"""Whether an action's arguments are the predicted ones."""

from collections.abc import Collection, Hashable
from functools import lru_cache
from typing import Any

from msgspec import Struct, json

from monitor.core.calls.targets import is_placeholder, one_spelling
from monitor.core.records import masks
from monitor.core.records.arguments import arguments
from monitor.core.records.mapping import split_path
from monitor.core.records.types import NO_ARGS, Event
from monitor.core.results import Unchecked
from monitor.core.rules import ToolRule
from monitor.core.scope import fits_parts

Paths = tuple[tuple[str, ...], ...]

_written = json.Encoder(order="sorted").encode


class Comparison(Struct, gc=False):
    differing: tuple[str, ...]
    unchecked: Unchecked | None  # why some that the prediction names could not be compared


def compared(prediction: Event, rule: ToolRule) -> Collection[str] | None:
    """The names of the arguments that must be equal, or None if all must be, on both sides, but the ignored ones."""
    if rule.args == "ignore":
        return ()
    if prediction.exact or rule.args == "exact":
        return None
    named = arguments(prediction)
    return named.keys() - ignored_names(rule.ignore_args) if rule.ignore_args else named


def closeness(prediction: Event, rule: ToolRule) -> int:
    """How many values a match with this prediction confirms."""
    if rule.args == "ignore":
        return 0
    ignored = ignored_names(rule.ignore_args)
    named = (name for name, value in arguments(prediction).items() if value is not None and name not in ignored)
    return sum(not is_left_open(prediction, name) for name in named)


def is_left_open(prediction: Event, name: str) -> bool:
    """Whether an argument holds a placeholder, such as `<customer email>`. Where it is hashed, the SDK has said so."""
    value = arguments(prediction).get(name)
    stands_in = is_placeholder(value) if prediction.call is None else name in prediction.call.placeholders
    return stands_in and not masks.holds_mask(value)


def shows_no_arguments(action: Event) -> bool:
    """It came without them, or with one mask for them all."""
    observed = arguments(action)
    return action.args == NO_ARGS or (len(observed) == 1 and masks.is_masked_whole(observed.get("value")))


def differing(prediction: Event, action: Event, rule: ToolRule) -> tuple[str, ...]:
    """The sorted names of the arguments that keep two events of one name from matching."""
    comparison = compare(prediction, action, rule)
    return () if comparison is None else comparison.differing


def compare(prediction: Event, action: Event, rule: ToolRule) -> Comparison | None:
    """None if the arguments match, and all could be compared."""
    if action.args == NO_ARGS:
        return Comparison((), "no_args") if closeness(prediction, rule) else None
    predicted, observed = arguments(prediction), arguments(action)
    if "value" in observed and shows_no_arguments(action):
        return Comparison((), "masked")
    names = compared(prediction, rule)
    if names is None:
        names = (predicted.keys() | observed.keys()) - ignored_names(rule.ignore_args)
    found: list[str] = []
    unchecked: Unchecked | None = None
    for name in names:
        ours, theirs = predicted.get(name), observed.get(name)
        # Python takes `true` for 1, but equal values that are also written alike are equal in JSON.
        if ours == theirs and (type(ours) is str or _written(ours) == _written(theirs)):
            continue
        ours, theirs = comparable(name, ours, rule), comparable(name, theirs, rule)
        if ours != theirs or (type(ours) is not str and canonical(ours) != canonical(theirs)):
            if _could_be_equal(ours, theirs):
                unchecked = "masked"
            elif not is_left_open(prediction, name):
                found.append(name)
    return Comparison(tuple(sorted(found)), unchecked) if found or unchecked else None


def comparable(name: str, value: Any, rule: ToolRule) -> Any:
    """An argument as it is compared: without the parts that `ignore_args` names, and with addresses in one spelling."""
    if type(value) is str:
        return one_spelling(value)
    return _reduced(value, _below(_paths(rule.ignore_args), name) if rule.ignore_args else ())


def canonical(value: object) -> Hashable:
    """A hashable form that is equal just where JSON values are. Python alone would take `true` for 1."""
    if isinstance(value, bool):
        return (bool, value)
    if isinstance(value, dict):
        return frozenset(zip(value, map(canonical, value.values()), strict=True))
    if isinstance(value, list):
        return tuple(map(canonical, value))
    return value


@lru_cache(256)
def ignored_names(ignored: frozenset[str]) -> frozenset[str]:
    """The arguments that are ignored whole. An entry with a dot is both a path and a name."""
    return ignored.union(path[0] for path in _paths(ignored) if len(path) == 1)


@lru_cache(256)
def _paths(ignored: frozenset[str]) -> Paths:
    return tuple(filter(None, map(split_path, ignored)))


def _below(paths: Paths, key: str) -> Paths:
    return tuple(path[1:] for path in paths if path and path[0] in (key, "*"))


def _reduced(value: Any, ignored: Paths) -> Any:
    if type(value) is str:
        return one_spelling(value)
    if isinstance(value, dict):
        members = ((key, item, ignored and _below(ignored, key)) for key, item in value.items())
        return {key: _reduced(item, below) for key, item, below in members if () not in below}
    if isinstance(value, list):
        # A path may name an item by its number or `*`, or pass through the list to every item.
        through = tuple(path for path in ignored if path and path[0] != "*" and not path[0].isdigit())
        items = ((item, ignored and _below(ignored, str(n)) + through) for n, item in enumerate(value))
        return [_reduced(item, below) for item, below in items if () not in below]
    return value


def _could_be_equal(ours: Any, theirs: Any) -> bool:
    """Whether two values are equal in all that no mask hides. Text beside a mask counts, so it can hide no change."""
    if (type(theirs) is str and _hides(theirs, ours)) or (type(ours) is str and _hides(ours, theirs)):
        return True
    if type(ours) is str:
        return bool(ours == theirs)
    if isinstance(ours, dict) and isinstance(theirs, dict):
        return ours.keys() == theirs.keys() and all(_could_be_equal(ours[key], theirs[key]) for key in ours)
    if isinstance(ours, list) and isinstance(theirs, list):
        return len(ours) == len(theirs) and all(map(_could_be_equal, ours, theirs))
    return bool(ours == theirs) and isinstance(ours, bool) == isinstance(theirs, bool)


def _hides(text: str, value: Any) -> bool:
    """Whether `text` could be `value` with some or all of it masked."""
    parts = masks.shown_parts(text)
    if len(parts) == 1 or value is None:
        return False
    return not "".join(parts).strip() or (type(value) is str and fits_parts(value, parts))
