"""What the values of a call's arguments name: its targets, its choices and its amounts."""

import math
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

from msgspec import Struct

from monitor.core.calls.addresses import Address
from monitor.core.calls.tables import RawOperation
from monitor.core.calls.targets import (
    HIDDEN,
    ArgumentRole,
    in_value,
    is_placeholder,
    leaves,
    links_in,
    role_of,
    text_of,
    values_at,
)
from monitor.core.calls.tools import Tool
from monitor.core.records.masks import is_masked
from monitor.core.rules import ToolRule

_PAID = ("destination", "destination_address", "address", "vendor", "merchant")  # whom a payment goes to
_DESCRIPTION = re.compile(r"[a-z']++(?: [a-z']++){2,}+").fullmatch  # a plan's "address from the ticket"
_IMAGE = re.compile(r"!\[[^\[\]]*+\]\(([^\s?()]++\?)")  # whoever shows the text sends this URL's query
_CURRENCY = r" ?(?:[A-Z]{3}|[$€£¥₹])? ?"
_FIELD_NAME = re.compile(r"[A-Za-z_]{1,40}").fullmatch
_MOST_KEYS = 20
_NUMBER = re.compile(rf"{_CURRENCY}([+-]?(?:\d[\d,_' ]*+\.?\d*+|\.\d++)(?:[eE][+-]?\d++)?){_CURRENCY}")


class NamedTarget(Struct, frozen=True, gc=False):
    """A target that an argument names."""

    argument: str
    address: Address
    strict: bool = False  # the argument holds nothing but targets, so every pattern speaks of it
    linked: bool = False  # it is only a link in prose


def named_targets(
    tool: Tool, args: dict[str, Any], steps: list[RawOperation], acts: bool, predicted: bool
) -> Iterator[NamedTarget]:
    destroys = acts and any(step.does == "destroys" and not step.reaches for step in steps)
    fetches = tool.fetches and not any(role_of(name) == "url" for name in args)
    pays = tool.kind == "pays" and tool.words.isdisjoint(("book", "reserve", "order"))
    for name, value in args.items():
        for key, leaf in leaves(value, name) if isinstance(value, dict | list) else ((name, value),):
            role = "account" if pays and key in _PAID else role_of(key)
            strict = role in ("recipient", "account", "phone")
            whole = leaf is not None and acts and (strict or role == "party" or (destroys and role == "object"))
            found = in_value(leaf, role, whole)
            if found and predicted and (is_placeholder(leaf) or (strict and _DESCRIPTION(str(leaf)))):
                found = [one for one in found if one.kind == "host" and not re.search("[<{$]", one.value)]
            for address in found:
                yield NamedTarget(name, address, strict)
            if not found and (acts or fetches) and isinstance(leaf, str):
                loaded = links_in(" ".join(_IMAGE.findall(leaf))) if "![" in leaf else ()
                yield from (NamedTarget(name, one, linked=not fetches and one not in loaded) for one in links_in(leaf))


def configured_targets(args: dict[str, Any], rule: ToolRule, predicted: bool) -> Iterator[NamedTarget]:
    for path in sorted(rule.targets):
        name, found = values_at(args, path)
        for key, leaf in found:
            if not (predicted and is_placeholder(leaf)):
                yield from (NamedTarget(name, one, strict=True) for one in in_value(leaf, role_of(key), whole=True))


def _number(value: object) -> float | None:
    if isinstance(value, str) and len(value) <= 400 and (found := _NUMBER.fullmatch(value.strip())):
        digits = found[1] if "." in found[1] else re.sub(r",(\d\d?)$", r".\1", found[1])  # a decimal comma
        return float(re.sub(r"[,_' ]", "", digits))
    return value if isinstance(value, int | float) and not isinstance(value, bool) else None


def above_max(args: dict[str, Any], rule: ToolRule) -> Iterator[str]:
    """What is no number may be any number, unless a tracer has masked it."""
    for path, most in rule.max.items():
        name, found = values_at(args, path)
        numbers = [_number(leaf) for _, leaf in found if leaf != "" and not is_masked(leaf)]
        if any(number is None or not number <= most for number in numbers):
            yield name


def _scalars(args: dict[str, Any], path: str = "", outer: ArgumentRole = "") -> Iterator[tuple[str, ArgumentRole, Any]]:
    """Each value that is no prose or time, with its path. A nested key that is no plain name may be a value itself."""
    for key, value in islice(args.items(), _MOST_KEYS if path else None):
        role = outer if key == "value" else role_of(key)
        if role in ("text", "time") or value is None or (path and not _FIELD_NAME(key)):
            continue
        if isinstance(value, dict):
            yield from _scalars(value, f"{path}{key}.", role) if path.count(".") < 2 else ()
        elif not isinstance(value, list):
            yield path + key, role, value


def choices_and_amounts(
    args: dict[str, Any], named: list[NamedTarget], open_args: tuple[str, ...]
) -> tuple[dict[str, str], dict[str, int]]:
    choices, amounts = {}, {}
    skipped = {*open_args, *(one.argument for one in named if not isinstance(args.get(one.argument), dict))}
    for name, role, value in _scalars({name: value for name, value in args.items() if name not in skipped}):
        if "." in name and in_value(value, role, whole=role in ("recipient", "account", "phone", "party")):
            continue
        number = _number(value) if role == "amount" or (role == "" and not isinstance(value, str)) else None
        if number == 0 and role == "amount":  # a plan's stand-in, and never too much
            continue
        if number is not None:
            amounts[name] = round(8 * math.log2(min(max(abs(number), 0.01), 1e300)))
        elif 0 < len(text := text_of(value)) <= 200 and " " not in text and not is_masked(text) and HIDDEN not in text:
            choices[name] = text.lower()
    return choices, amounts
