"""What one JSON value holds of a conversation, and which session that belongs to."""

from collections import OrderedDict
from collections.abc import Hashable
from typing import Any, NamedTuple, TypeVar

import msgspec
from xxhash import xxh3_64, xxh3_64_intdigest

from monitor.core.conversations.messages import Part, Text, ToolCall, ToolResult, from_no_person, read_message
from monitor.core.conversations.tool_calls import first_of, opened
from monitor.core.records.values import Rejection, seconds

_SESSION = ("session_id", "sessionId", "conversation_id", "conversationId", "thread_id", "threadId")
_LABELS = ("agent", "domain", "version", "model_id", "trace_id", "workspace")
_TIMES = ("ts", "timestamp", "created_at", "createdAt", "created", "startTime")
# A provider's ids are random and this long. Shorter ones, such as `call_0`, are used again.
_UNIQUE_ID = 20
_REMEMBERED = 100_000

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")
_encode = msgspec.json.Encoder(order="sorted").encode


class Recent(OrderedDict[K, V]):
    """Forgets its oldest keys."""

    def put(self, key: K, value: V) -> None:
        self[key] = value
        self.move_to_end(key)
        if len(self) > _REMEMBERED:
            self.popitem(last=False)


class Message(NamedTuple):
    ts: float | None
    parts: list[tuple[Part, int]]  # each with a digest, by which it is known when it is written again
    is_response: bool  # to the request that the messages before it made


class Segment(NamedTuple):
    session_id: Any
    labels: dict[str, Any]
    ts: float | None
    messages: list[Message]
    denied: list[str]  # the ids of calls, here or earlier, that never ran


def has_unique_id(part: Part) -> bool:
    return not isinstance(part, Text) and len(part.id or "") >= _UNIQUE_ID


class SegmentReader:
    """It sees the values in the order of their files, and so can tell a conversation without an id that goes on."""

    def __init__(self) -> None:
        self._sessions = Recent[Hashable, Any]()

    def read(self, conversation: dict[str, Any], default_id: str, problems: list[str]) -> Segment | None:
        """None if there is nothing in it. What cannot be read is added to `problems`."""
        if not isinstance(conversation.get("messages"), list):
            problems.append("this is not a conversation: it has no list of `messages`")
            return None
        began = _time(conversation, problems)
        messages = _messages(conversation, began, problems)
        if not messages:
            return None
        if _lacks_its_calls(conversation, messages):
            problems.append("the conversation has results of tools, but its calls are in no form that divmon reads")
        session_id = next((conversation[name] for name in _SESSION if conversation.get(name) not in (None, "")), None)
        if session_id is None:
            own = conversation.get("trace_id") if "response" in conversation else None
            session_id = self._continued(conversation, messages, own or default_id)
        labels = {name: conversation[name] for name in _LABELS if conversation.get(name) not in (None, "")}
        denied = [call_id for call_id in conversation.get("denied", ()) if isinstance(call_id, str)]
        return Segment(session_id, labels, next((one.ts for one in messages if one.ts), began), messages, denied)

    def _continued(self, conversation: dict[str, Any], messages: list[Message], own_id: Any) -> Any:
        """The session that shares a unique call with this, or whose whole history, or else whose end, this repeats."""
        # A system prompt may hold the time.
        said = [each for one in messages for each in one.parts if type(each[0]) is not Text or each[0].by == "person"]
        digests = [digest for _, digest in said]
        first_call = next((place for place, (part, _) in enumerate(said) if type(part) is ToolCall), len(said))
        chain, prefixes = xxh3_64(), list[int]()
        for digest in digests:
            chain.update(digest.to_bytes(8))
            prefixes.append(chain.intdigest())
        del prefixes[:first_call]  # many conversations open alike
        ends, own_ends = _ends(digests, first_call) if conversation.get("replies") else ([], [])
        calls = [digest for part, digest in said if type(part) is ToolCall and has_unique_id(part)]
        marks = [*calls, str(conversation.get("previous_response_id"))]
        session_id = next((self._sessions[mark] for mark in marks if mark in self._sessions), None)
        if session_id is None:
            passed = (*reversed(prefixes[:-1]), *ends)
            session_id = next((self._sessions.pop(mark) for mark in passed if mark in self._sessions), own_id)
        response_id = conversation.get("response_id")
        for mark in (*calls, *prefixes[-1:], *own_ends, *([response_id] if isinstance(response_id, str) else ())):
            self._sessions.put(mark, session_id)
        return session_id


def _ends(digests: list[int], first_call: int) -> tuple[list[Hashable], list[Hashable]]:
    """How earlier requests may have ended, the latest first, if this is a window on their history; and how it ends.

    An end is the last two parts. The window may have lost the first of them, or have put a summary in its place.
    """
    if first_call == len(digests):
        return [], []
    pairs = [tuple(digests[max(last - 1, 0) : last + 1]) for last in range(first_call, len(digests))]
    return [*reversed(pairs[:-1]), *[(digests[first_call],)] * (len(pairs) > 1)], [pairs[-1], (digests[-1],)]


def _messages(conversation: dict[str, Any], began: float | None, problems: list[str]) -> list[Message]:
    messages: list[Message] = []
    saved = conversation["messages"]
    in_reply = False
    for place, one in enumerate(saved, conversation.get("replies", 0) - len(saved)):
        if not isinstance(one, dict):
            continue
        ts, parts = _time(one, problems), read_message(one)
        if conversation.get("delegated") is True:
            parts = from_no_person(parts)
        digested = [(part, _digest(part, ts or (began if len(saved) == 1 else None))) for part in parts]
        # In OpenAI's Responses, each call of one reply is an item of its own.
        only_calls = "role" not in one and str(one.get("type")).endswith("_call")
        if in_reply and only_calls:
            messages[-1].parts.extend(digested)
        elif parts:
            messages.append(Message(ts, digested, is_response=place >= 0))
        in_reply = only_calls
    return messages


def _lacks_its_calls(conversation: dict[str, Any], messages: list[Message]) -> bool:
    """A request to a model, and a line of a log, may rightly begin with a result."""
    parts = [part for message in messages for part, _ in message.parts]
    if len(messages) == 1 or conversation.keys() & {"response", "previous_response_id"}:
        return False
    return ToolCall not in map(type, parts) and any(isinstance(part, ToolResult) and part.id for part in parts)


def _digest(part: Part, ts: float | None) -> int:
    """Clients write a call's arguments again in their own spelling."""
    if isinstance(part, ToolCall):
        part = ToolCall(part.id, part.name, opened(part.args))
    return xxh3_64_intdigest(_encode((type(part).__name__, part, None if has_unique_id(part) else ts)))


def _time(holder: dict[str, Any], problems: list[str]) -> float | None:
    if type(value := first_of(holder, _TIMES)) in (str, int, float) and value not in ("", "NaN"):
        try:
            return seconds(value)
        except Rejection as fault:
            problems[:] = problems or [f"{fault}; the calls are read without that time"]
    return None
