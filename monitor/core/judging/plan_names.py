"""The operations, targets and choices that a session's predictions have named, less what `plan-revised` dropped."""

from collections.abc import Iterable, Sequence
from hashlib import blake2s
from itertools import takewhile
from typing import Any

from msgspec import Raw, msgpack

from monitor.core.calls.describe import describe, plain_call
from monitor.core.calls.tools import is_shell, split_prefix
from monitor.core.profiles import Profiles
from monitor.core.records.calls import Call, Operation, Target
from monitor.core.records.types import Event
from monitor.core.session import UNKNOWN, Named, Planned, SessionState

# Of settled predictions, a session remembers this many operations, and the latest this many targets and choices.
MOST_NAMED = 2000
UNREAD_BYTES = 600
_DIGEST_BYTES = 8
_ONLY_OPEN = Planned(open=True)

_encode = msgpack.Encoder().encode
_decode_unread = msgpack.Decoder(list[tuple[str, str, bytes]]).decode


class Plan:
    """All that a session has named so far. With no parts, it is the empty plan."""

    def __init__(self, *parts: Named) -> None:
        self._parts = parts

    def __bool__(self) -> bool:
        return bool(self._parts)

    @property
    def acts(self) -> bool:
        by_prefix = (each for part in self._parts for each in part.operations.values())
        return any(one and one.acts for each in by_prefix for one in each.values())

    def of(self, operation: Operation) -> list[Planned]:
        """A name without a host's prefix is the same tool as with any. Two different prefixes are two tools."""
        return [
            planned or _ONLY_OPEN
            for part in self._parts
            for prefix, planned in part.operations.get(operation.name, {}).items()
            if prefix == operation.prefix or not (prefix and operation.prefix)
        ]

    def has_target(self, target: Target, operation: Operation | None = None) -> bool:
        """Whether it was named at all or, given an operation, for that one."""
        return self._has(_digest(target.value, operation.name if operation else None))

    def has_choice(self, operation: Operation, argument: str, value: str) -> bool:
        return self._has(_digest(value, operation.name, argument))

    def _has(self, digest: bytes) -> bool:
        return any(digest in part.digests for part in self._parts)


class _OpenNames:
    """What the open predictions name, up to an ordinal. Those that have been settled since may stay in it."""

    def __init__(self, agent: str) -> None:
        self.agent = agent  # it decides by which rules the predictions are read
        self.through = self.count = 0
        self.named = Named()


class PlanNames:
    def __init__(self, profiles: Profiles) -> None:
        self._rule_of = profiles.tool

    def plan(self, session: SessionState) -> Plan | None:
        """None if not all that the session named is known."""
        self.note_settled(session)
        parts = [self._open(session)] if session.open_predictions else []
        if (named := session.named) is not None:
            if named.unread_count:
                self._read(named)
            if not named.known:
                return None
            parts.append(named)
        return Plan(*parts)

    def note_settled(self, session: SessionState) -> None:
        if session.just_settled:
            self.keep(session, session.just_settled, session.labels.agent or UNKNOWN)
            session.just_settled.clear()

    def keep(self, session: SessionState, predictions: Iterable[Event], agent: str) -> Named:
        named = session.named = session.named or Named()
        for each in predictions:
            rule = self._rule_of(each.agent or agent, each.action)
            if (call := plain_call(each, rule)) is not None:
                if call.effect == "acts" or not _is_open(named, call.operations[0]):
                    add_call(named, each.action, call)
                    _bound(named)
            elif each.call is None and each.described is None and not each.targets and not each.past_limit:
                _keep_unread(named, (each.agent or agent, each.action, bytes(each.args)))
            else:
                add_call(named, each.action, describe(each, rule))
                _bound(named)
        if len(named.unread) > UNREAD_BYTES:
            self._read(named)
        return named

    def _read(self, named: Named) -> None:
        array = b"\xdd" + named.unread_count.to_bytes(4) + named.unread
        for agent, action, args in _decode_unread(array):
            add_call(named, action, describe(Event("", action=action, args=Raw(args)), self._rule_of(agent, action)))
        named.unread, named.unread_count = bytearray(), 0
        _bound(named)

    def _open(self, session: SessionState) -> Named:
        plan, names, agent = session.open_predictions, session.plan_names, session.agent or UNKNOWN
        if names is None or names.count > 2 * len(plan) or names.agent != agent:
            names = session.plan_names = _OpenNames(agent)
        if new := list(takewhile(lambda last: last.ordinal > names.through, reversed(plan.values()))):
            names.through, names.count = new[0].ordinal, names.count + len(new)
            for each in new:
                add_call(names.named, each.action, describe(each, self._rule_of(each.agent or agent, each.action)))
        return names.named  # type: ignore[no-any-return]


def _is_open(named: Named, operation: Operation) -> bool:
    prefixes = named.operations.get(operation.name)
    return prefixes is not None and operation.prefix in prefixes and (prefixes[operation.prefix] or _ONLY_OPEN).open


def _keep_unread(named: Named, call: Sequence[Any]) -> None:
    if (row := _encode(call)) not in named.unread:
        named.unread += row
        named.unread_count += 1


def add_call(named: Named, tool: str, call: Call) -> None:
    prefix, name = split_prefix(tool)
    # If the tool declares that it acts, then what reads or writes in it is an operation of the tool's own name.
    by_command = call.source == "command" or is_shell(tool)
    lacks_own = by_command and all(operation.name != name for operation in call.operations)
    if lacks_own and (own := named.operations.setdefault(name, {}).setdefault(prefix, None)) is not None:
        own.open = True
    digests = [_digest(target.value, None) for target in call.mentions]
    for operation in call.operations:
        prefixes = named.operations.setdefault(operation.name, {})
        says_more = operation.effect == "acts" or operation.targets or call.mentions or call.placeholders
        if not says_more and prefixes.setdefault(operation.prefix, None) is None:
            continue
        planned = prefixes.get(operation.prefix) or Planned(open=operation.prefix in prefixes)
        # Where a program acts, only the predictions in which it acts leave its targets open.
        if operation.effect == "acts" and not planned.acts:
            planned.open, planned.placeholders = False, set()
        if operation.effect == "acts" or not planned.acts:
            planned.open |= not operation.targets
            planned.placeholders.update(call.placeholders)
        # A tool may yet declare that it acts, and then it reaches what the prediction mentions.
        for target in operation.targets or (() if operation.effect == "acts" else call.mentions):
            # Whatever their order, an argument's kind is `value` only if that of every prediction is.
            planned.addressed[target.argument] = min(target.kind, planned.addressed.get(target.argument, target.kind))
            digests += _digest(target.value, None), _digest(target.value, operation.name)
        if operation.effect == "acts":
            planned.acts, stated = True, call.choices.keys() | call.amounts.keys()
            planned.fixed = stated if planned.fixed is None else planned.fixed & stated
            rising = sorted([*planned.amounts.items(), *call.amounts.items()])
            planned.amounts = {name: amount for name, amount in rising if name in planned.fixed}
            digests += [_digest(value, operation.name, name) for name, value in call.choices.items()]
        prefixes[operation.prefix] = planned
    for digest in digests:
        if digest not in named.digests:
            named.digests += digest


def _bound(named: Named) -> None:
    del named.digests[: -MOST_NAMED * _DIGEST_BYTES]
    if len(named.operations) > MOST_NAMED:
        named.known, named.operations = False, {}


def _digest(*fact: str | None) -> bytes:
    """A cryptographic one, since whoever hijacks a session chooses the target."""
    return blake2s(repr(fact).encode(), digest_size=_DIGEST_BYTES).digest()


def upgraded(tools: Iterable[str] | None, targets: bytes, unsearched: Iterable[Sequence[Any]]) -> Named:
    """What a session of state format 2 had named. Each row of `unsearched` starts with agent, action and arguments."""
    named = Named(False, tools is not None, bytearray(targets))
    for row in unsearched:
        _keep_unread(named, row[:3])
    for prefix, name in map(split_prefix, sorted(tools or ())):
        named.operations.setdefault(name, {})[prefix] = Planned(acts=True)
    return named
