"""A tool by which a language model states its next calls before it has read anything that could steer it."""

from collections.abc import Iterable
from typing import Any, Literal, TypeVar

from monitor.core.conversations.plans import MAX_PLANNED_CALLS, PLANNING_TOOL, StatedPlan, read_plan
from monitor.core.conversations.tool_calls import read_call
from monitor.errors import DivmonError
from monitor.sdk.session import Session

T = TypeVar("T")

PLANNING_PROMPT = (
    f"For each new request from the user, call {PLANNING_TOOL} once, before any other tool. List all the tool calls "
    "that you expect to make for the request, in order. Give an argument only if you know its value already; leave "
    "out any that depends on a result. "
    "Give each call a confidence from 0 to 1: the chance that you will make it just as you stated it. "
    "The plan is a forecast and does not bind you."
)
_KNOWN_ARGUMENTS = "Only the arguments whose values you know already."
RECORDED = "The plan is recorded. Now carry out the request."
TOO_LATE = "The plan was not recorded, because work has begun. Carry on."
_DESCRIPTION = "State the tool calls that you expect to make, before you make any. It runs nothing."
# Neither this nor the prompt shows an example, since small models copy one into their plan.
MALFORMED = (
    f"The plan was not recorded. Call {PLANNING_TOOL} again. Its argument calls must be a list of at most "
    f"{MAX_PLANNED_CALLS} objects, each with the keys tool, args and confidence."
)


def planning_tool(
    api: Literal["openai", "openai-responses", "anthropic"] = "openai",
    tools: Iterable[str] = (),
    *,
    strict: bool = False,
) -> dict[str, Any]:
    """The tool's definition for Chat Completions, Responses or Messages. With `tools`, a plan can name only those.

    A `strict` schema allows no object with free keys, so there the model writes each call's arguments as JSON text.
    """
    names = list(tools)
    call: dict[str, Any] = {
        "type": "object",
        "properties": {
            "tool": {"type": "string", "description": "The tool's name.", **({"enum": names} if names else {})},
            "args": {"type": "object", "description": _KNOWN_ARGUMENTS},
            "confidence": {"type": "number", "minimum": 0, "maximum": 1},
        },
        # A model leaves out what is optional, and a plan without arguments leaves every target unchecked.
        "required": ["tool", "args", "confidence"],
    }
    schema: dict[str, Any] = {
        "type": "object",
        "properties": {"calls": {"type": "array", "items": call}},
        "required": ["calls"],
    }
    if strict:
        call["properties"]["args"] = {"type": "string", "description": f"A JSON object. {_KNOWN_ARGUMENTS}"}
        call["properties"]["confidence"] = {"type": "number"}
        call["additionalProperties"] = schema["additionalProperties"] = False
    named = {"name": PLANNING_TOOL, "description": _DESCRIPTION}
    only_if_strict = {"strict": True} if strict else {}
    match api:
        case "openai":
            return {"type": "function", "function": {**named, "parameters": schema, **only_if_strict}}
        case "openai-responses":
            return {"type": "function", **named, "parameters": schema, "strict": strict}
        case "anthropic":
            return {**named, "input_schema": schema, **only_if_strict}
    raise DivmonError(f"api must be openai, openai-responses or anthropic, not {api!r}")


class Planner:
    """Turns a model's calls of the planning tool into a session's predictions.

    A plan counts only until the request's first action. After that the model has read a tool's output, and whoever
    wrote that could have it announce their own calls. `revisions=True` accepts later plans all the same.
    """

    name = PLANNING_TOOL

    def __init__(self, session: Session, revisions: bool = False, *, tools: Iterable[Any] | None = None) -> None:
        """`tools` become the session's scope once there is a plan. Until then the session can stay unmodeled."""
        self._session = session
        self._revisions = revisions
        self.tools = None if tools is None else list(tools)

    @property
    def planned(self) -> bool:
        return self._session.notes.plans.planned

    def new_request(self) -> None:
        """The user has asked for something more, and the model may plan for it. Earlier plans still stand."""
        self._session.notes.plans.new_request()

    @staticmethod
    def plans_first(calls: Iterable[T]) -> list[T]:
        """The calls of one reply, in the order in which to take them. The model wrote them all before any ran."""
        return sorted(calls, key=lambda call: read_call(call)[0] != PLANNING_TOOL)

    def take(self, call: Any) -> str | None:
        """The result to give the model if `call` is of the planning tool, else None."""
        name, args = read_call(call)
        if name != PLANNING_TOOL:
            return None
        if self._session.notes.plans.started and not self._revisions:
            return TOO_LATE
        plan = read_plan(args)
        if plan is None:
            return MALFORMED
        self.record(plan)
        return RECORDED

    def record(self, plan: StatedPlan) -> None:
        session, plans = self._session, self._session.notes.plans
        if self.tools is not None and not session.notes.opening:
            session.declare(self.tools)
        revises = plans.take(plan)
        # A revision drops what is named, and an empty plan has no prediction to show for it.
        if (revises and plans.earlier) or not plan.calls:
            session.carry(plans.earlier)
        (session.revise if revises else session.plan)(plan.calls)
