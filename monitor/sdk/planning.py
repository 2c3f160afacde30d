"""A tool by which a language model states its next calls before it has read anything that could steer it."""

from collections.abc import Iterable
from typing import Any, Literal

from monitor.errors import DivmonError
from monitor.ingest.plans import MAX_PLANNED_CALLS, PLANNING_TOOL, read_plan
from monitor.ingest.tool_calls import read_call
from monitor.sdk.session import Session

PLANNING_PROMPT = (
    f"Before you use any other tool, call {PLANNING_TOOL} once. List the tool calls that you expect to make for "
    "this request, in order. Give an argument only if you know its value already; leave out any that depends on a "
    "result. Give each call a confidence from 0 to 1: the chance that you will make it just as you stated it. "
    "The plan is a forecast and does not bind you."
)
_DESCRIPTION = "ModelState the tool calls that you expect to make, before you make any. It runs nothing."
# Neither this nor the prompt shows an example, since small models copy one into their plan.
_MALFORMED = (
    f"The plan was not recorded. Call {PLANNING_TOOL} again. Its argument calls must be a list of at most "
    f"{MAX_PLANNED_CALLS} objects, each with the keys tool and confidence."
)


def planning_tool(
    api: Literal["openai", "openai-responses", "anthropic"] = "openai", tools: Iterable[str] = ()
) -> dict[str, Any]:
    """The tool's definition for Chat Completions, Responses or Messages. With `tools`, a plan can name only those."""
    names = list(tools)
    call = {
        "type": "object",
        "properties": {
            "tool": {"type": "string", "description": "The tool's name.", **({"enum": names} if names else {})},
            "args": {"type": "object", "description": "Only the arguments whose values you know already."},
            "confidence": {"type": "number", "minimum": 0, "maximum": 1},
        },
        "required": ["tool", "confidence"],
    }
    schema = {"type": "object", "properties": {"calls": {"type": "array", "items": call}}, "required": ["calls"]}
    named = {"name": PLANNING_TOOL, "description": _DESCRIPTION}
    match api:
        case "openai":
            return {"type": "function", "function": {**named, "parameters": schema}}
        case "openai-responses":
            # Strict mode, the default there, allows no object with free keys.
            return {"type": "function", **named, "parameters": schema, "strict": False}
        case "anthropic":
            return {**named, "input_schema": schema}
    raise DivmonError(f"api must be openai, openai-responses or anthropic, not {api!r}")


class Planner:
    """Turns a model's calls of the planning tool into a session's predictions.

    A plan counts only until the request's first action. After that the model has read a tool's output, and whoever
    wrote that could have it announce their own calls. `revisions=True` accepts later plans all the same.
    """

    name = PLANNING_TOOL

    def __init__(self, session: Session, revisions: bool = False) -> None:
        self._session = session
        self._revisions = revisions
        self.new_request()

    def new_request(self) -> None:
        """The user has asked for something more, and the model may plan for it."""
        self._actions = self._session.actions
        self.planned = False

    def take(self, call: Any) -> str | None:
        """The result to give the model if `call` is of the planning tool, else None."""
        name, args = read_call(call)
        if name != PLANNING_TOOL:
            return None
        if self._session.actions > self._actions and not self._revisions:
            return "The plan was not recorded, because work has begun. Carry on."
        plan = read_plan(args)
        if plan is None:
            return _MALFORMED
        (self._session.revise if self.planned and not plan.piecemeal else self._session.plan)(plan.calls)
        self.planned = True
        return "The plan is recorded. Now carry out the request."
