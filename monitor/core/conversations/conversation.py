"""What a conversation so far says about its next call: what the user asked for, and where each value came from."""

from typing import Any

from msgspec import Struct, field

from monitor.core.calls.origins import Sources
from monitor.core.conversations.messages import Part, Text, ToolCall
from monitor.core.conversations.plans import PLANNING_TOOL
from monitor.core.records.arguments import as_object
from monitor.core.records.types import Origin

MAX_REQUEST = 4000  # characters
_MAX_WAITING = 64
_CUT = " […] "


class Conversation(Struct, omit_defaults=True):
    """Its size is bounded. As JSON it is a part of snapshots, a stored format."""

    request: str = ""  # the person's messages, with the middle left out if they are long
    sources: Sources = field(default_factory=Sources)
    waiting: list[ToolCall] = []  # for their results

    def add(self, part: Part) -> None:
        if isinstance(part, ToolCall):
            self.waiting = [*self.waiting[1 - _MAX_WAITING :], part]
        elif isinstance(part, Text):
            self._add_text(part)
        else:
            call = self._answered(part.id, part.name)
            if call.name != PLANNING_TOOL:
                self.sources.add_result(call.name or "a tool", _arguments(call.args), part.content)

    def origins(self, name: str, args: Any, workspace: str | None = None) -> dict[str, Origin]:
        """With excerpts, which are as private as arguments."""
        return self.sources.origins(name, _arguments(args), workspace=workspace, excerpts=True)

    def delegate(self) -> "Conversation":
        """A sub-agent's, which inherits the request. Its task is no person's message."""
        return Conversation(self.request, self.sources.for_sub_agent())

    def _add_text(self, text: Text) -> None:
        if text.by == "other":
            self.sources.add_result("a summary or note", None, text.text)
            return
        self.sources.add_request(text.text)
        if text.by == "person" and not f"\n\n{self.request}".endswith(f"\n\n{text.text}"):
            request, half = f"{self.request}\n\n{text.text}".strip(), (MAX_REQUEST - len(_CUT)) // 2
            self.request = request if len(request) <= MAX_REQUEST else request[:half] + _CUT + request[-half:]

    def _answered(self, call_id: str | None, name: str | None) -> ToolCall:
        """Without an id, results come in the order of their calls."""
        for index, call in enumerate(self.waiting):
            if call.id == call_id if call_id and call.id else name in (None, call.name):
                return self.waiting.pop(index)
        return ToolCall(call_id, name, None)


def _arguments(args: Any) -> dict[str, Any] | None:
    """As a record's are read."""
    found = as_object(args)
    return {"value": args} if found is None and args is not None else found
