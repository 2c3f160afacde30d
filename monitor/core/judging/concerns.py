"""The grounds for a call's concerns: the config file's limits, the plan, the baseline and a second opinion."""

from collections.abc import Collection, Iterator, Sequence

from msgspec import Struct

from monitor.core.calls.describe import describe
from monitor.core.calls.targets import role_of
from monitor.core.judging import reasons
from monitor.core.judging.baseline import Baseline
from monitor.core.judging.misses import Miss
from monitor.core.records.arguments import arguments
from monitor.core.records.calls import Call, Operation
from monitor.core.records.signatures import Concern
from monitor.core.records.types import Event
from monitor.core.rules import GatewayRule, ToolRule


class Ground(Struct, frozen=True, gc=False):
    """One ground for a concern."""

    concern: Concern
    reason: str
    operation: Operation | None = None
    argument: str = ""
    needs_person: bool = False  # a model's opinion does not lift it


def forbidden(tool: str, call: Call, rule: ToolRule) -> Iterator[Ground]:
    for argument in call.forbidden:
        limited = any(name == argument or name.startswith((f"{argument}.", f"{argument}[")) for name in rule.max)
        why = "is no number within the config file's `max`" if limited else "is outside the config file's `only`"
        why = "is past the config file's `only` or `max`" if isinstance(rule, GatewayRule) else why
        reason = f"{tool} had a value of {reasons.shown(argument)} that {why}"
        yield Ground("forbidden", reason, argument=argument, needs_person=True)


def sifted(action: Event, call: Call, found: Sequence[Miss], own: Event | None, baseline: Baseline) -> list[Miss]:
    return baseline.sift(action, call, found, _as_predicted(action, own))


def of_misses(action: Event, found: Sequence[Miss], swapped: Collection[str], planned: bool) -> list[Ground]:
    """In the `swapped` arguments, a target takes the place of one that the plan named."""
    standing = [miss for miss in found if miss.concern]
    worded = reasons.of_misses if planned else reasons.without_plan
    reason = worded(action.action, standing, action.origins or {}) if standing else ""
    return [
        Ground(miss.concern, reason, miss.operation, miss.argument, miss.argument in swapped)
        for miss in standing
        if miss.concern
    ]


def swaps(action: Event, call: Call, rule: ToolRule, found: Sequence[Miss], own: Event | None) -> set[str]:
    """The arguments in which the plan named another target. To add one from a record beside those is no swap."""
    named = {miss.argument for miss in found if miss.contradicts and miss.target}
    if own is None or not action.origins or not named:
        return named
    missing = {target.argument for target in set(describe(own, rule).targets) - set(call.targets)}
    kept = {target.argument for target in describe(own, rule).targets} - missing
    return named - {name for name, origin in action.origins.items() if name in kept and origin.source == "field"}


def is_in_doubt(action: Event, call: Call, found: Sequence[Miss], own: Event | None) -> bool:
    """Whether the rules cannot vouch for a call, whose plan has left these misses."""
    origins = action.origins or {}
    for miss in found:
        origin = origins.get(miss.argument)
        if miss.operation.effect == "acts" or origin is None or origin.source != "field":
            return True
    if call.effect == "reads" or call.source == "command" or call.targets:
        return False
    # It has no targets, so it is bound only by the identifiers that its prediction or the request named.
    predicted = _as_predicted(action, own)
    return own is None or any(
        origin.source != "request" and name not in predicted and role_of(name[-100:]) not in ("text", "time")
        for name, origin in origins.items()
    )


def _as_predicted(action: Event, own: Event | None) -> set[str]:
    observed = arguments(action)
    return set() if own is None else {name for name, value in arguments(own).items() if value == observed.get(name)}
