"""The predictions in a model's call of the planning tool, and when they count."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from msgspec import Struct

from monitor.core.calls.tools import is_tool_search
from monitor.core.conversations.tool_calls import DEFAULT_NAMESPACE, opened
from monitor.core.records.arguments import as_object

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


class Plans(Struct, omit_defaults=True):
    """The plans of one conversation. As JSON it is a part of snapshots, a stored format.

    A plan counts only until the work on a request has `started`. After that the model has read a tool's output, and
    whoever wrote that could have it announce their own calls. What a plan named stays named in later turns.
    """

    started: bool = False
    current: list[PlannedCall] | None = None  # None until there is a plan for this request
    earlier: list[PlannedCall] = []

    @property
    def planned(self) -> bool:
        return self.current is not None

    def new_request(self) -> None:
        for call in self.current or ():
            if (named := call._replace(confidence=None)) not in self.earlier:
                self.earlier.append(named)
        del self.earlier[:-MAX_PLANNED_CALLS]
        self.started, self.current = False, None

    def called(self, name: str) -> None:
        """Take the plans of the same reply first, since the model wrote them all before any call ran."""
        self.started = self.started or not (name == PLANNING_TOOL or is_tool_search(name))

    def take(self, plan: StatedPlan) -> bool:
        """Whether the plan replaces one that was made for the same request."""
        before = self.current or []
        self.current = (before + plan.calls)[-MAX_PLANNED_CALLS:] if plan.piecemeal else plan.calls
        return bool(before) and not plan.piecemeal


def read_plan(args: Any) -> StatedPlan | None:
    """The plan in the planning tool's arguments, or None if they are malformed."""
    plan = opened(args)
    if not isinstance(plan, Mapping):
        return None
    piecemeal = "calls" not in plan
    calls = [plan] if piecemeal else opened(plan["calls"])
    if not isinstance(calls, list) or len(calls) > MAX_PLANNED_CALLS:
        return None
    calls = [opened(call) for call in calls]
    if not all(isinstance(call, Mapping) and isinstance(call.get("tool"), str) and call["tool"] for call in calls):
        return None
    # Without its arguments, a call would leave every target open.
    if any(call.get("args") not in (None, [], "null") and as_object(call["args"]) is None for call in calls):
        return None
    stated = [_planned(call) for call in calls]
    # Planning is never recorded as an action, so a prediction of it could only go unfulfilled.
    return StatedPlan([call for call in stated if call.action != PLANNING_TOOL], piecemeal)


def _planned(call: Mapping[str, Any]) -> PlannedCall:
    action = call["tool"].removeprefix(DEFAULT_NAMESPACE + ".") or call["tool"]
    return PlannedCall(action, as_object(call.get("args")) or None, call.get("confidence"))
