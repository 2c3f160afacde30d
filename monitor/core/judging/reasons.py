"""What is wrong with a call, in plain words. They name tools, operations and arguments, and never a value."""

import re
from collections.abc import Sequence

from monitor.core.calls.addresses import bare_url
from monitor.core.calls.targets import TARGET_WORDS
from monitor.core.calls.tools import split_prefix
from monitor.core.judging.habits import Surprise
from monitor.core.judging.misses import Miss, Origins
from monitor.core.records.calls import Operation, OperationKind, Target
from monitor.core.records.types import Origin
from monitor.wording import counted

_NAMES_LISTED = 5
# A map's keys can be values, as in `{"ann@example.com": "admin"}`. A real name has no such marks, nor many digits.
_VALUE_AS_NAME = re.compile(r"[@/:\s+]|\d{5}|^www\.|^.{81}", re.DOTALL)
_DOES: dict[OperationKind | None, str] = {
    "sends": "sends something",
    "pays": "moves money",
    "grants": "grants access",
    "destroys": "destroys something",
    "credential": "reads or sets a credential",
    "runs": "runs code from elsewhere",
}


def shown(argument: str) -> str:
    return "(an argument named by a value)" if _is_value(argument) else argument


def _is_value(name: str) -> bool:
    return bool(_VALUE_AS_NAME.search(name) or ("." in name and bare_url(name, expected=name[0].isdigit())))


def listed(arguments: Sequence[str]) -> str:
    names = ["argument" if _is_value(name) else name for name in arguments[:_NAMES_LISTED]]
    first, more = ", ".join(dict.fromkeys(names)), len(arguments) - _NAMES_LISTED
    return f"{first} and {more} more" if more > 0 else first


def is_public(tool: str, operation: Operation) -> bool:
    """Whether its name may be shown. That of a program which no table knows is a part of an argument's value."""
    return operation.kind is not None or operation.name == split_prefix(tool)[1]


def subject(tool: str, operation: Operation) -> str:
    own = split_prefix(tool)[1]
    if operation.name == own:
        return tool
    if not is_public(tool, operation):
        return f"a command in {tool}"
    return operation.name if operation.name.startswith(f"{own} ") else f"{operation.name} in {tool}"


def does(operation: Operation) -> str:
    if operation.kind == "unknown":
        return "nothing says that it is harmless"
    return f"it {_DOES.get(operation.kind, 'changes something')}"


def used(argument: str, target: Target | None) -> str:
    """The start of a sentence about a value, such as `went to an account`."""
    if target is None or target.kind == "value":
        return f"had a value of {shown(argument)}"
    return f"went to {TARGET_WORDS[target.kind]}"


def source_of(origin: Origin | None) -> str | None:
    """What can follow `an account that`, where it speaks against the value."""
    if origin is None or origin.source == "request":
        return None
    tool = (origin.action or "a tool")[:80]
    return {
        "text": f"appears only in the text that {tool} returned",
        "field": f"came from what {tool} returned",
        "none": "appears in neither the request nor any result",
    }[origin.source]


def of_misses(tool: str, misses: Sequence[Miss], origins: Origins) -> str:
    """Of the first operation that was never planned, if there is one, and of its first value that says something."""
    unplanned = next((miss for miss in misses if miss.kind == "operation"), None)
    if unplanned is not None:
        own = (miss for miss in misses if miss.operation == unplanned.operation and _is_telling(miss, origins))
        miss, who = next(own, unplanned), subject(tool, unplanned.operation)
        if miss is unplanned:
            return f"{who} was never planned, and {does(miss.operation)}"
        why = source_of(origins.get(miss.argument)) or "the plan did not name"
        return f"{who} was never planned, and it {used(miss.argument, miss.target)} that {why}"
    miss = misses[0]
    who, what = subject(tool, miss.operation), used(miss.argument, miss.target)
    source = source_of(origins.get(miss.argument))
    if miss.kind == "amount":
        return f"{who} had a far larger {shown(miss.argument)} than the plan named"
    if miss.target is not None and miss.target.allowed is False:
        why = "the config file does not allow"
    elif miss.kind != "open":
        why = "the plan did not name"
    elif source:
        return f"{who} {what} that {source}"
    else:
        why = "is not usual for it"
    return f"{who} {what} that {why}" + (f", and that {source}" if source else "")


def without_plan(tool: str, misses: Sequence[Miss], origins: Origins) -> str:
    """The same for a call that is held against the empty plan, of which its user knows nothing."""
    first = next((miss for miss in misses if miss.kind == "operation"), misses[0])
    who, kind = subject(tool, first.operation), first.operation.kind
    said = [_DOES.get(kind, "may change something" if kind == "unknown" else "changes something")] * (not first.target)
    if miss := next((one for one in misses if one.operation == first.operation and _is_telling(one, origins)), None):
        why = source_of(origins.get(miss.argument)) or "nothing vouches for"
        said.append(f"{used(miss.argument, miss.target)} that {why}")
    return f"{who} {', and '.join(said) or 'reaches a target that nothing vouches for'}"


def _is_telling(miss: Miss, origins: Origins) -> bool:
    """An address always is. Of a path or an id there is only something to say if it came from text."""
    origin = origins.get(miss.argument)
    return miss.target is not None and (miss.target.kind != "value" or (origin is not None and origin.source == "text"))


def of_surprise(tool: str, found: Surprise, origins: Origins) -> str:
    who, value = subject(tool, found.operation), found.value
    few = f"only {found.seen:,}" if found.seen else "none"
    if value is None:
        used_it = f"{few} of the agent's {counted(found.among, 'past session')} used it"
        return f"{who} {_DOES.get(found.operation.kind, 'was called')}, and {used_it}"
    past = f"{few} of the {counted(found.among, 'past session')} that called it"
    what, source = used(value.argument, value.target), source_of(origins.get(value.argument))
    if value.aspect == "link" and value.target is not None:
        what = f"mentioned {TARGET_WORDS[value.target.kind]}"
    if value.aspect == "origin":
        return f"{who} {what} that {source}, as in {past}"
    return f"{who} {what} that {source}; {past} had that one" if source else f"{who} {what} that {past} had"
