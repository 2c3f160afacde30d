"""The actions and plans in a conversation: an object with `messages`, as a model's API takes them."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec
from xxhash import xxh3_64_hexdigest

from monitor.core.conversations.plans import PLANNING_TOOL, read_plan
from monitor.core.conversations.tool_calls import read_call
from monitor.core.records import repair
from monitor.core.records.values import Rejection, seconds
from monitor.core.results import Stream
from monitor.ingest.rows import Row

_SESSION = ("session_id", "conversation_id", "thread_id")
_LABELS = ("agent", "domain", "version", "model_id", "trace_id")
_TIMES = ("ts", "timestamp", "created_at", "created")
_CALL_TYPES = ("tool_use", "_call", "tool-call")  # how the type of a part, or of an item of OpenAI's Responses, ends
_CALL_KEYS = frozenset({"functionCall", "function_call", "toolUse"})
_RESULT_KEYS = frozenset({"tool_use_id", "functionResponse", "function_response", "toolResult"})

# Without times, a file's conversations follow one another from the start of the year 2000.
_FIRST_TIME = 946_684_800
_SECONDS_A_LINE = 10
_SECONDS_A_RECORD = 0.001


class _Outline(msgspec.Struct):
    messages: list[msgspec.Raw]
    action: None = None  # an action may carry the messages that led to it


_outline = msgspec.json.Decoder(_Outline).decode


def is_conversation(text: bytes) -> bool:
    if b'"messages"' in text:
        with suppress(msgspec.DecodeError, RecursionError):
            return repair.loads(text, _outline) is not None
    return False


def conversation_rows(text: bytes, line: int, source: str) -> list[Row]:
    """`source` names the file. With `line`, it gives an id to a conversation that has none."""
    try:
        conversation = repair.loads(text)
        if not isinstance(conversation, dict) or not isinstance(conversation.get("messages"), list):
            return [Row(line, "actions", b"", "this is not a conversation: it has no list of `messages`")]
        session_id = _first(conversation, _SESSION)
        if session_id is None:
            session_id = f"{source}:{line}:{xxh3_64_hexdigest(text)[:8]}"
        return _Reader(conversation, session_id, line).read(_objects(conversation["messages"]))
    except msgspec.DecodeError as error:
        return [Row(line, "actions", b"", f"this is not JSON ({error})")]
    except RecursionError:
        return [Row(line, "actions", b"", "the conversation is nested too deeply to be read")]


class _Reader:
    def __init__(self, conversation: dict[str, Any], session_id: Any, line: int) -> None:
        self._shared = {"session_id": session_id} | {name: conversation.get(name) for name in _LABELS}
        self._line = line
        self._rows: list[Row] = []
        self._has_bad_time = False
        self._began = self._time(conversation)
        self._ts = 0.0
        # In the user's latest request:
        self._has_acted = self._has_planned = False

    def read(self, messages: list[dict[str, Any]]) -> list[Row]:
        times = list(map(self._time, messages))
        self._ts = next(filter(None, times), self._began) or _FIRST_TIME + self._line * _SECONDS_A_LINE
        for message, ts in zip(messages, times, strict=True):
            self._ts = max(self._ts, ts or 0.0)
            if message.get("role") not in ("user", "human"):
                self._answer(list(_calls(message)))
            elif all(_RESULT_KEYS.isdisjoint(part) for part in _parts(message)):
                self._has_acted = self._has_planned = False
        if any(row.stream == "predictions" for row in self._rows):
            self._add("predictions", type="session-end")
        return self._rows

    def _time(self, holder: dict[str, Any]) -> float | None:
        if type(value := _first(holder, _TIMES)) in (str, int, float) and value not in ("", "NaN"):
            try:
                return seconds(value)
            except Rejection as fault:
                if not self._has_bad_time:
                    self._rows.append(Row(self._line, "actions", b"", f"{fault}; the calls are read without that time"))
                self._has_bad_time = True
        return None

    def _answer(self, calls: list[dict[str, Any]]) -> None:
        named = [(call, *read_call(call)) for call in calls]
        # A plan counts only until the model has read a tool's output, and it has not read those of its own message.
        for _, name, args in named:
            if name == PLANNING_TOOL and not self._has_acted and (plan := read_plan(args)):
                if self._has_planned and not plan.piecemeal:
                    self._add("predictions", type="plan-revised")
                self._has_planned = True
                for planned in plan.calls:
                    self._add("predictions", **planned._asdict())
        for call, name, args in named:
            if name is None:
                self._rows.append(Row(self._line, "actions", b"", "a tool call has no name"))
            elif name != PLANNING_TOOL:
                self._has_acted = True
                call_id = _first(call, ("call_id", "id"))
                self._add("actions", action=name, args=args, id=call_id if isinstance(call_id, str) else None)

    def _add(self, stream: Stream, **fields: Any) -> None:
        record = {name: value for name, value in (self._shared | fields).items() if value is not None}
        self._rows.append(Row(self._line, stream, msgspec.json.encode(record | {"ts": self._ts})))
        self._ts = round(self._ts + _SECONDS_A_RECORD, 6)


def _calls(message: dict[str, Any]) -> Iterator[dict[str, Any]]:
    if message.get("role") in ("tool", "function", "system", "developer"):
        return
    listed = _listed_calls(message.get("tool_calls"))
    yield from listed
    if not listed:  # LangChain keeps a provider's own blocks beside its list
        for part in (message, *_parts(message)):
            if str(part.get("type")).endswith(_CALL_TYPES) or any(part.get(key) for key in _CALL_KEYS):
                yield next(iter(_objects([part.get("function_call")])), part)


def _listed_calls(calls: Any) -> list[dict[str, Any]]:
    """A database may keep the list as text. Whatever is no call counts as one without a name, so it is reported."""
    if isinstance(calls, str) and calls:
        with suppress(msgspec.DecodeError):
            calls = repair.loads(calls)
    if not calls or calls == "NaN":
        return []
    return [call if isinstance(call, dict) else {} for call in (calls if isinstance(calls, list) else [calls])]


def _parts(message: dict[str, Any]) -> list[dict[str, Any]]:
    return _objects(message.get("content")) or _objects(message.get("parts"))


def _objects(items: Any) -> list[dict[str, Any]]:
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []


def _first(holder: dict[str, Any], names: tuple[str, ...]) -> Any:
    return next((holder[name] for name in names if holder.get(name) is not None), None)
