"""One description of a call, which every rule reads: its operations, their effects and their targets."""

from collections.abc import Callable
from functools import lru_cache
from itertools import islice
from operator import attrgetter
from typing import Any

from msgspec.structs import replace

from monitor.core.calls import operations
from monitor.core.calls.operations import Interpretation
from monitor.core.calls.patterns import covered
from monitor.core.calls.tables import Does, RawOperation, effect_and_kind
from monitor.core.calls.targets import is_placeholder, is_plain_name, links_in, role_of
from monitor.core.calls.tools import Tool, tool_named
from monitor.core.calls.values import NamedTarget, above_max, choices_and_amounts, configured_targets, named_targets
from monitor.core.calls.workspace import Workspace, may_be_special, workspace_at
from monitor.core.records.arguments import arguments
from monitor.core.records.calls import Call, Effect, EffectSource, Operation, Target, WhyUnchecked
from monitor.core.records.masks import holds_mask
from monitor.core.records.types import NO_ARGS, Event
from monitor.core.rules import GatewayRule, ToolRule

MOST_TARGETS = 1000  # A call with more is past a limit.
_reaches = attrgetter("reaches")
_NO_RULE = ToolRule()
_PLAIN_BYTES = 300
_ADDRESSING = frozenset(("url", "recipient", "account", "party"))
_STRENGTH = {"reads": 0, "writes": 1, "acts": 2}
_GRAVITY = [None, "fetches", "unknown", "changes", "sends", "pays", "grants", "credential", "runs", "destroys"]


def describe(event: Event, rule: ToolRule) -> Call:
    """An event's description. It is worked out once, so an event must always be given the same rule."""
    call: Call | None = event.described or plain_call(event, rule)
    if call is not None:
        return call
    if event.call is not None and event.call.operations:
        call = _with_effect(event.call, event.action, rule.effect, "config") if rule.effect else event.call
    else:
        args, predicted = None if event.args == NO_ARGS else arguments(event), not event.is_action
        call = (
            _without_arguments(event.action, rule.effect, event.effect, predicted)
            if args is None
            else describe_call(
                event.action, args, rule, workspace=event.workspace, declared=event.effect, predicted=predicted
            )
        )
        if event.past_limit:
            call = replace(call, unchecked="past_limit")
        if event.targets:
            call = _with_targets(call, event.targets)
    event.described = call
    return call


@lru_cache(maxsize=4096)
def _without_arguments(tool: str, configured: Effect | None, declared: Effect | None, predicted: bool) -> Call:
    """Plans often name only tools. All of a rule but its effect speaks of arguments."""
    return describe_call(tool, None, ToolRule(effect=configured), declared=declared, predicted=predicted)


def plain_call(event: Event, rule: ToolRule) -> Call | None:
    """The description of a call whose values name no target, being only numbers, plain names and ordinary paths.

    Most calls are such. All those with the same tool and names of arguments are described once, but for their choices.
    """
    if event.call or event.targets or event.past_limit or rule.targets or rule.max or len(event.args) > _PLAIN_BYTES:
        return None
    if (rule.effect or event.effect) is not None or tool_named(event.action).is_shell or not (args := arguments(event)):
        return None
    for value in args.values():
        if type(value) is str:
            if (
                not is_plain_name(value)
                or value[0] == "/"
                or may_be_special(value)
                or value.lower() in ("tbd", "unknown")
                or value.isupper()
            ):
                return None
        elif type(value) in (dict, list):
            return None
    call = _plain_call(event.action, event.workspace, event.is_action, *args, *map(type, args.values()))
    if call is None or call.effect != "acts":
        return call
    if any(type(value) is str and (links_in(value) or holds_mask(value)) for value in args.values()):
        return None
    choices, amounts = choices_and_amounts(args, [], ())
    return replace(call, choices=choices, amounts=amounts)


@lru_cache(maxsize=4096)
def _plain_call(name: str, workspace: str | None, is_action: bool, *shape: Any) -> Call | None:
    """`shape` is the arguments' names, and then their types."""
    tool, types = tool_named(name), dict(zip(shape, shape[len(shape) // 2 :], strict=False))
    if tool.fetches or "sql" in tool.words or not operations.SPEAKING.isdisjoint(types):
        return None
    for argument, kind in types.items():
        if (role := role_of(argument[-100:])) == "phone" or (kind is str and role not in ("object", "text")):
            return None
    args = {argument: "name" if kind is str else kind() for argument, kind in types.items()}
    call = describe_call(name, args, workspace=workspace, predicted=not is_action)
    # What sends, pays, grants or destroys can take any value for its target.
    acts_plainly = call.source != "command" and call.operations[0].kind in ("changes", "unknown")
    if call.effect == "acts" and not (acts_plainly and _ADDRESSING.isdisjoint(map(role_of, types))):
        return None
    plain = not operations.inner_calls(tool, args) and workspace_at(workspace).is_ordinary
    return call if plain else None


def describe_call(
    tool: str,
    args: dict[str, Any] | None,
    rule: ToolRule = _NO_RULE,
    *,
    workspace: str | None = None,
    declared: Effect | None = None,
    predicted: bool = False,
) -> Call:
    # A path with a placeholder in it would leave open every path outside the workspace.
    effect, place = rule.effect or declared, workspace_at(workspace, predicted and not is_placeholder(args))
    call = _described(tool_named(tool), args, rule, place, predicted, effect)
    return _with_effect(call, tool, effect, "config" if rule.effect else "declared") if effect else call


def hinted_effect(tool: str, args: dict[str, Any] | None, hint: Effect | None) -> Effect | None:
    """What to record as an action's `effect` on a server's word, which never lowers a call that plainly acts."""
    found = describe_call(tool, args).operations if hint and hint != "acts" else ()
    return None if any(one.effect == "acts" and one.kind != "unknown" for one in found) else hint


def concealed(call: Call, digest: Callable[[str], str]) -> Call:
    """The description with no value in it. Descriptions that one `digest` has concealed compare as they did before."""

    def hidden(targets: tuple[Target, ...]) -> tuple[Target, ...]:
        return tuple(replace(target, value=digest(target.value)) for target in targets)

    def shift(name: str) -> int:
        return int.from_bytes(digest(f"amount {name}").encode()) % 1_000_003

    return replace(
        call,
        operations=tuple(replace(one, targets=hidden(one.targets)) for one in call.operations),
        mentions=hidden(call.mentions),
        choices={name: digest(value) for name, value in call.choices.items()},
        amounts={name: size + shift(name) for name, size in call.amounts.items()},
    )


def _described(
    tool: Tool,
    args: dict[str, Any] | None,
    rule: ToolRule,
    workspace: Workspace,
    predicted: bool,
    stated: Effect | None,
) -> Call:
    given = args or {}
    open_args = tuple(name for name, value in given.items() if is_placeholder(value)) if predicted else ()
    if not tool.is_shell and (inner := operations.inner_calls(tool, given)):
        return _passed_on(inner, given, rule, workspace, predicted, open_args)
    reading = operations.read(tool, given, workspace, predicted) if given else None
    steps = reading.steps if reading else []
    plain = tool.is_shell and not (open_args or rule.targets or rule.max)
    if plain and reading and not reading.unchecked and len(steps) <= 20 and not any(map(_reaches, steps)):
        return _reaching_nothing(*steps)
    source: EffectSource = "command"
    if not (reading and reading.is_all):
        steps.insert(0, RawOperation(tool.name, _by_name(tool, given)))
        source = "command" if reading else "default" if tool.kind == "unknown" else "name"
    acts = stated == "acts" or any(step.acts for step in steps)
    # A shell's other arguments, and what is written to a file, reach nobody.
    on_disk = tool.on_files and reading is not None and reading.is_all and not acts
    searched = {} if tool.is_shell or on_disk else given
    named = list(islice(named_targets(tool, searched, steps, acts, predicted), MOST_TARGETS + 1))
    named += islice(configured_targets(given, rule, predicted), MOST_TARGETS + 1) if rule.targets else ()
    if args and not (named or acts or reading or open_args or rule.max or tool.is_shell or tool.fetches):
        return Call((Operation(tool.name, tool.effect, prefix=tool.prefix),), tool.effect, source)
    if too_many := max(len(named), len(steps), sum([len(step.reaches) for step in steps])) > MOST_TARGETS:
        steps = sorted(steps, key=lambda step: not step.acts)[:MOST_TARGETS]
    found, mentions, outside = _operations(tool, steps, reading, named, rule, stated)
    unchecked = "past_limit" if too_many else _why_unchecked(tool, args, reading, acts)
    choices, amounts = choices_and_amounts(searched, named, open_args) if searched and (acts or predicted) else ({}, {})
    forbidden = (*outside, *above_max(given, rule)) if rule.max else outside
    return Call(found, _strongest(found), source, unchecked, mentions, forbidden, open_args, choices, amounts)


@lru_cache(maxsize=4096)
def _reaching_nothing(*steps: RawOperation) -> Call:
    """Most commands reach nothing, and then differ only in their programs."""
    found = _merged([Operation(step.name, *effect_and_kind(step.does)) for step in steps])
    return Call(found, _strongest(found), "command")


def _by_name(tool: Tool, args: dict[str, Any]) -> Does:
    if tool.is_handoff and any(role_of(name) == "amount" or "iban" in name.lower() for name in args):
        return "pays"
    return tool.kind or tool.effect  # type: ignore[return-value]


def _why_unchecked(
    tool: Tool, args: dict[str, Any] | None, reading: Interpretation | None, acts: bool
) -> WhyUnchecked | None:
    if reading and reading.unchecked:
        return reading.unchecked
    matters = acts or tool.is_shell or tool.fetches or "query" in tool.words
    if (args is None and matters) or (tool.is_shell and not reading):
        return "no_arguments"
    if args and matters and not tool.is_shell:
        hidden = (name for name, value in args.items() if (role_of(name) != "text" or not acts) and holds_mask(value))
        return "masked" if any(hidden) else None
    return None


def _operations(
    tool: Tool,
    steps: list[RawOperation],
    reading: Interpretation | None,
    named: list[NamedTarget],
    rule: ToolRule,
    stated: Effect | None,
) -> tuple[tuple[Operation, ...], tuple[Target, ...], tuple[str, ...]]:
    """The steps with the targets that they reach; the other targets; and the arguments with one outside `only`."""
    found, reached = [], dict[NamedTarget, Target]()
    for step in dict.fromkeys(steps):
        effect, kind = effect_and_kind(step.does)
        own = [NamedTarget(reading.argument, one) for one in step.reaches] if reading else []
        own += [one for one in named if _is_reached(one, "acts" in (effect, stated))]
        reached |= (targets := {one: _target(one, rule) for one in own})
        kind = kind or ("fetches" if any(one.address.kind != "value" for one in own) else None)
        found.append(Operation(step.name, effect, kind, (*targets.values(),), "" if tool.is_shell else tool.prefix))
    mentioned = [one for one in named if one not in reached and not one.address.is_loopback]
    only, every = rule.only, (*reached, *mentioned)
    outside = [one for one in every if _is_outside(one, only, one in reached)] if only is not None else []
    mentions = tuple(dict.fromkeys([_target(one, rule) for one in mentioned]))
    return _merged(found), mentions, tuple(dict.fromkeys([one.argument for one in outside]))


def _is_outside(named: NamedTarget, only: tuple[str, ...], reached: bool) -> bool:
    """Where no pattern speaks of its kind, a target is outside if it is reached and is plainly an address."""
    inside = covered(named.address, only, named.strict)
    if inside is None:
        return reached and (named.address.kind != "value" or not only)
    return not inside and not named.linked


def _is_reached(named: NamedTarget, acts: bool) -> bool:
    """An operation that does not act sends only the request for a URL, and what the config file names."""
    address = named.address
    fetched = address.kind in ("host", "value") or (address.kind == "unknown" and not named.strict)
    return not named.linked and (acts or (fetched and not address.is_loopback))


def _target(named: NamedTarget, rule: ToolRule) -> Target:
    allowed = covered(named.address, rule.allow, named.strict) if rule.allow else None
    return Target(named.argument, named.address.kind, named.address.value, allowed)


def _passed_on(
    inner: list[tuple[str, str, dict[str, Any] | None]],
    args: dict[str, Any],
    rule: ToolRule,
    workspace: Workspace,
    predicted: bool,
    open_args: tuple[str, ...],
) -> Call:
    """A gateway's call is that of the tools which it names, with their targets under its own arguments."""
    found: list[Operation] = []
    mentions: list[Target] = []
    forbidden, unchecked, sensitive = list(above_max(args, rule)), None, False
    choices: dict[str, str] = {}
    amounts: dict[str, int] = {}
    for holder, name, inner_args in inner[:MOST_TARGETS]:
        own = rule.of_inner(name) if isinstance(rule, GatewayRule) else rule
        call = _described(tool_named(name), inner_args, own, workspace, predicted, own.effect)
        call = _with_effect(call, name, own.effect, "config") if own.effect else call
        sensitive |= own.sensitive or call.sensitive
        found += [
            replace(one, targets=tuple(replace(t, argument=holder or t.argument) for t in one.targets))
            for one in call.operations
        ]
        mentions += [replace(target, argument=holder or target.argument) for target in call.mentions]
        forbidden += [holder or name for name in call.forbidden]
        unchecked, choices, amounts = unchecked or call.unchecked, choices | call.choices, amounts | call.amounts
    unchecked = "past_limit" if len(inner) > MOST_TARGETS else unchecked
    effect, outside = _strongest(merged := _merged(found)), tuple(dict.fromkeys(forbidden))
    return Call(merged, effect, "command", unchecked, (*mentions,), outside, open_args, choices, amounts, sensitive)


def _merged(found: list[Operation]) -> tuple[Operation, ...]:
    merged: dict[tuple[str, str, Effect], list[Operation]] = {}
    for one in found:
        merged.setdefault((one.prefix, one.name, one.effect), []).append(one)
    return tuple(
        replace(
            same[0],
            kind=max([one.kind for one in same], key=_GRAVITY.index),
            targets=tuple(dict.fromkeys([target for one in same for target in one.targets]))[:MOST_TARGETS],
        )
        if len(same) > 1 or len(same[0].targets) > 1
        else same[0]
        for same in merged.values()
    )


def _strongest(found: tuple[Operation, ...]) -> Effect:
    return found[0].effect if len(found) == 1 else max((one.effect for one in found), key=_STRENGTH.__getitem__)


def _with_effect(call: Call, name: str, effect: Effect, source: EffectSource) -> Call:
    """A stated effect is that of the whole tool. So an operation that it raises takes the tool's name."""
    tool, found = tool_named(name), []
    for one in call.operations:
        if effect == "acts" and one.effect != "acts":
            one = Operation(tool.name, effect, "changes", one.targets, tool.prefix)
        elif effect != "acts":
            kinds = ("host",) if one.effect == "acts" else ("host", "value")
            fetched = tuple(target for target in one.targets if target.kind in kinds)
            one = Operation(one.name, effect, "fetches" if fetched else None, fetched, one.prefix)
        found.append(one)
    return replace(call, operations=_merged(found), effect=effect, source=source)


def _with_targets(call: Call, sent: tuple[Target, ...]) -> Call:
    """The SDK of 0.2.0 sends the hashes of targets, and no description. They add to what the arguments show."""
    first, *rest = call.operations
    reached = tuple(target for target in sent if call.effect == "acts" or target.kind in ("host", "value"))
    first = replace(first, targets=first.targets + reached, kind=first.kind or ("fetches" if reached else None))
    mentions = (*call.mentions, *(target for target in sent if target not in reached))
    return replace(call, operations=_merged([first, *rest]), mentions=mentions)
