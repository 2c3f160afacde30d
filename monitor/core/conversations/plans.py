"""The predictions in a model's call of the planning tool."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec

from monitor.core.conversations.tool_calls import DEFAULT_NAMESPACE

PLANNING_TOOL = "state_plan"
MAX_PLANNED_CALLS = 200


class PlannedCall(NamedTuple):
    action: str
    args: Any  # None if the plan names none
    confidence: Any  # as the model wrote it


class StatedPlan(NamedTuple):
    calls: list[PlannedCall]
    # Small models state a plan one call at a time, without the list around it. Such a call adds to the plan so far.
    piecemeal: bool


def read_plan(args: Any) -> StatedPlan | None:
    """The plan in the planning tool's arguments, or None if they are malformed."""
    plan = _opened(args)
    if not isinstance(plan, Mapping):
        return None
    piecemeal = "calls" not in plan
    calls = [plan] if piecemeal else _opened(plan["calls"])
    if not isinstance(calls, list) or len(calls) > MAX_PLANNED_CALLS:
        return None
    calls = [_opened(call) for call in calls]
    if not all(isinstance(call, Mapping) and isinstance(call.get("tool"), str) and call["tool"] for call in calls):
        return None
    stated = [_planned(call) for call in calls]
    # Planning is never recorded as an action, so a prediction of it could only go unfulfilled.
    return StatedPlan([call for call in stated if call.action != PLANNING_TOOL], piecemeal)


def _planned(call: Mapping[str, Any]) -> PlannedCall:
    action = call["tool"].removeprefix(DEFAULT_NAMESPACE + ".") or call["tool"]
    return PlannedCall(action, _opened(call.get("args")) or None, call.get("confidence"))


def _opened(value: Any) -> Any:
    """Models send JSON as text, at any level."""
    if isinstance(value, str):
        with suppress(ValueError, RecursionError):
            return msgspec.json.decode(value)
    return value
