"""Where a call goes beyond what its session's plan named, and which of that is a concern with nothing else to go by."""

from collections.abc import Iterator, Mapping
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from monitor.core.calls.tools import split_prefix
from monitor.core.judging.plan_names import Plan
from monitor.core.records.calls import Call, Operation, Target
from monitor.core.records.signatures import Concern
from monitor.core.records.types import Origin
from monitor.core.session import Planned

Origins = Mapping[str, Origin]
# An amount is 8 * log2 of the number, so this is over three times as much.
_FAR_LARGER = 13
_OPEN = Planned(acts=True, open=True)


class Miss(Struct, frozen=True, gc=False):
    """An operation, or one of its values, that no prediction named."""

    # `target` is one where the plan named others or nothing, and `open` one that it left open.
    kind: Literal["operation", "target", "open", "choice", "amount"]
    operation: Operation
    concern: Concern | None
    argument: str = ""
    target: Target | None = None
    contradicts: bool = False  # the plan named another value for this argument


def misses(tool: str, call: Call, origins: Origins, plan: Plan, in_scope: bool = False) -> Iterator[Miss]:
    """`in_scope` says that the tool counts as named, though no prediction may have named it."""
    for operation in call.operations:
        acts = operation.effect == "acts"
        if not (acts or operation.targets):
            continue
        planned = _vouching(tool, call, operation, plan)
        if acts and not planned and not (in_scope and call.source != "command"):
            if _is_reply(call, operation, origins, plan):
                planned = [_OPEN]
            yield Miss("operation", operation, None if planned else "unplanned_effect")
        for target in operation.targets:
            if miss := _of_target(operation, target, origins.get(target.argument), plan, planned):
                yield miss
        if acts and planned:
            yield from _of_values(call, operation, origins, plan, planned)


def _vouching(tool: str, call: Call, operation: Operation, plan: Plan) -> list[Planned]:
    """The predictions that speak for an operation. One that writes never does for the same program when it acts."""
    planned = plan.of(operation)
    if call.source in ("declared", "config") and operation.name == split_prefix(tool)[1]:
        # A prediction cannot know what a tool will declare of itself, so what it seemed only to mention binds it.
        return [each if each.acts or not each.addressed else replace(each, open=False) for each in planned]
    return [each for each in planned if each.acts or operation.effect != "acts"]


def _is_reply(call: Call, operation: Operation, origins: Origins, plan: Plan) -> bool:
    """Whether it only tells people of the work, which plans often forget.

    They must be named by the request or, in a plan that acts, by their address in a record. A plan that only reads
    has nothing to tell.
    """
    on_record = plan.acts and all(target.kind in ("email", "phone") for target in operation.targets)
    trusted = ("request", "field") if on_record else ("request",)
    addressed = [*operation.targets, *call.mentions]
    return (
        operation.kind == "sends"
        and bool(plan and operation.targets)
        and all(target.kind != "host" for target in operation.targets)
        and all((origin := origins.get(target.argument)) and origin.source in trusted for target in addressed)
    )


def _of_target(
    operation: Operation, target: Target, origin: Origin | None, plan: Plan, planned: list[Planned]
) -> Miss | None:
    source, argument = origin and origin.source, target.argument
    if target.allowed or source == "request":
        return None
    is_open = any(each.open or argument in each.placeholders for each in planned)
    contradicts = not is_open and any(argument in each.addressed for each in planned)
    # Where the plan said whom to pay or what to destroy, it is no excuse that it named this one for another purpose.
    if plan.has_target(target, operation if contradicts and target.kind in ("iban", "value") else None):
        return None
    acts = operation.effect == "acts"
    if is_open:
        # To follow a link is what a planned fetch is for.
        suspect = acts and source == "text"
    elif not contradicts and {kind for each in planned for kind in each.addressed.values()} == {"value"}:
        # The plan gave only names. Their address, or the place for them, is for the agent to look up.
        suspect = source is None or (source != "field" and target.kind == "value")
    else:
        # A plan that fetches nothing may still have to look at a page that a record names.
        suspect = acts or bool(planned) or source != "field"
    if not (suspect or target.allowed is False):
        return Miss("open", operation, None, argument, target)
    return Miss("open" if is_open else "target", operation, "new_target", argument, target, contradicts)


def _of_values(
    call: Call, operation: Operation, origins: Origins, plan: Plan, planned: list[Planned]
) -> Iterator[Miss]:
    """A value is bound only if every prediction of the operation gave one."""
    fixed = set.intersection(*[each.fixed or set() for each in planned])
    for name in sorted(fixed.difference([target.argument for target in operation.targets])):
        argument = name.partition(".")[0]
        if (origin := origins.get(name) or origins.get(argument)) and origin.source == "request":
            continue
        amounts = [each.amounts[name] for each in planned if name in each.amounts]
        if amounts:
            if name in call.amounts and call.amounts[name] - max(amounts) >= _FAR_LARGER:
                yield Miss("amount", operation, "new_target", argument, None, True)
        elif name in call.choices and not plan.has_choice(operation, name, call.choices[name]):
            yield Miss("choice", operation, "new_target", argument, None, True)
