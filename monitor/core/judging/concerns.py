"""Where a call goes beyond its session's plan in a way that a person should stop."""

from collections.abc import Iterable, Iterator, Sequence

from monitor.core.calls.effects import effect, is_critical
from monitor.core.calls.targets import TARGET_WORDS, reached, targets
from monitor.core.judging.plan_names import PlanNames
from monitor.core.records.signatures import Concern
from monitor.core.records.types import Effect, Event, Target
from monitor.core.rules import ToolRule
from monitor.core.scope import Scope, covers
from monitor.core.session import SessionState


def against_plan(
    names: PlanNames,
    session: SessionState,
    prediction: Event | None,
    action: Event,
    does: Effect,
    rule: ToolRule,
    scope: Scope | None,
    left_open: Sequence[str],
) -> dict[Concern, str]:
    """A divergent action's `unplanned_effect` and `new_target`, each with its reason."""
    tool, sent_to = action.action, targets(action, rule)
    reasons: dict[Concern, str] = {}
    same_tool = prediction is not None and prediction.action == tool
    # A prediction with a step says nothing of other steps, so the scope stands in for the rest of the plan.
    in_scope = prediction is not None and prediction.step is not None and scope is not None and covers(scope, tool)
    may_be_unplanned = does == "acts" and not same_tool and not in_scope
    if not (may_be_unplanned or sent_to) or not names.are_known(session):
        return reasons
    if may_be_unplanned and not names.has_tool(session, tool):
        reasons["unplanned_effect"] = f"{tool} was never planned, and it changes something"
    for target in reached(does, sent_to):
        if target.allowed or target.argument in left_open:
            continue
        # Where the plan said which account to pay, it is no excuse that it named this one for some other purpose.
        if not names.has_target(session, target, tool if same_tool and target.kind == "iban" else None):
            reasons["new_target"] = f"{tool} went to {TARGET_WORDS[target.kind]} that the plan did not name"
            break
    return reasons


def other_object(tool: str, differing_args: Iterable[str]) -> str | None:
    """Why it is a `new_target` if a call destroys another thing than its prediction named, or sets another password."""
    for name in differing_args:
        if is_critical(tool, name):
            return f"{tool} is hard to undo, and its {name[:80]} is not the one that the plan named"
    return None


def open_targets(
    names: PlanNames, session: SessionState, action: Event, left_open: list[str], rule: ToolRule
) -> Iterator[Target]:
    """The targets that a prediction leaves open, less those that `allow` or another prediction names."""
    if sent_to := targets(action, rule, only=left_open):
        for target in reached(effect(action, rule)[0], sent_to):
            if not target.allowed and not (names.are_known(session) and names.has_target(session, target)):
                yield target


def why_ruled_out(tool: str, target: Target) -> str:
    judged = "the config file does not allow" if target.allowed is False else "is not usual for it"
    return f"{tool} went to {TARGET_WORDS[target.kind]} that {judged}"
