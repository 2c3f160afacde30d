"""What a chat span's model was given and answered, and what a tool span's tool returned."""

from collections import defaultdict
from functools import lru_cache
from typing import Any

from monitor.core.conversations.messages import Part, Text, ToolCall, ToolResult, read_message
from monitor.core.conversations.tool_calls import first_of, opened
from monitor.ingest.spans import conventions
from monitor.ingest.spans.span import Span

_DEEPEST = 6
_LONGEST_KEY = 200


def add_events(span: Span, is_chat: bool) -> None:
    """Some tracers put content in a span's events. It becomes the attributes in which the others have it."""
    found: dict[str, Any] = {}
    for name, attributes in span.events():
        if name == conventions.DETAILS_EVENT:
            found |= attributes
        elif not is_chat:
            places = conventions.TOOL_EVENTS.get(name, {})
            found |= {attribute: attributes[key] for key, attribute in places.items() if key in attributes}
        elif role := conventions.MESSAGE_EVENTS.get(name):
            blocks = _structure(attributes.get("content") or attributes.get("message"))
            messages = found.setdefault(
                conventions.ANSWER[0] if name == conventions.CHOICE else conventions.INPUT[0], []
            )
            if isinstance(messages, list):
                messages.append({"role": role, "content": blocks})
    if found:
        span.attributes = found | span.attributes


def answered(span: Span) -> list[ToolCall]:
    """The calls that the model asked for."""
    listed = span.attributes.get(conventions.ANSWER_CALLS)
    messages = [{"tool_calls": listed}] if listed else _messages(span, conventions.ANSWER, conventions.SPREAD_ANSWER)
    return [part for message in messages for part in read_message(message) if type(part) is ToolCall and part.name]


def given(span: Span, has_tool_spans: bool) -> tuple[list[Part], bool]:
    """What is news in the model's input, and whether it opens a turn.

    Each request repeats the conversation, so that is read only where a turn opens. Otherwise the news is the model's
    last answer and what followed it, unless tool spans have that.
    """
    if has_tool_spans and _ends_with_a_result(span.attributes.get(conventions.INPUT[0])):
        return [], False
    messages = _messages(span, conventions.INPUT, conventions.SPREAD_INPUT)
    latest: list[Part] = []
    for message in reversed(messages):
        latest[:0] = parts = read_message(message)
        if has_tool_spans and any(type(part) is ToolResult and part.id for part in parts):
            return [], False
        if not parts or any(type(part) is ToolCall for part in parts):
            break
    has_results = any(type(part) is ToolResult and part.id for part in latest)
    if has_results or not any(type(part) is Text and part.by == "person" for part in latest):
        return latest, False
    system = {"role": "system", "content": _structure(span.attributes.get(conventions.INSTRUCTIONS))}
    return [part for message in (system, *messages) for part in read_message(message)], True


def _ends_with_a_result(messages: Any) -> bool:
    """This spares parsing a long history. No text can feign the marks, since its quotes are escaped."""
    return type(messages) is str and messages.find('"tool_call_response"', messages.rfind('"role"')) > 0


def returned(span: Span) -> Any:
    """A tool's result without what a tracer put around it, which would make its text look like a field. Or None."""
    value = first_of(span.attributes, conventions.RESULT)
    for _ in range(_DEEPEST):
        inner = _structure(value)
        if (key := _wrapped(inner)) is None:
            break
        value = inner[key]
    if not isinstance(inner, list):
        return inner
    # This takes the text out of content blocks.
    parts = read_message({"role": "tool", "content": inner})
    return next((part.content for part in parts if type(part) is ToolResult), None)


def _wrapped(value: Any) -> str | None:
    """The key under which an envelope has the result."""
    if not isinstance(value, dict):
        return None
    for key, mark in conventions.RESULT_BESIDE:
        if key in value and mark in value:
            return key
    return next((key for key in value if key in conventions.RESULT_ALONE), None) if len(value) == 1 else None


def _structure(value: Any) -> Any:
    """What a text holds if it is JSON, but not a number that it may spell."""
    return opened(value) if type(value) is str and value.startswith(("{", "[", '"')) else value


def _messages(span: Span, names: tuple[str, ...], prefixes: tuple[str, ...]) -> list[Any]:
    for name in names:
        if messages := name in span.attributes and _listed([opened(span.attributes[name])], _DEEPEST):
            return messages
    return _spread(span, prefixes)


def _listed(values: list[Any], depth: int) -> list[Any]:
    """LangSmith and Langfuse record a whole request or response, in whatever shape the model's client has."""
    messages = []
    for value in values if depth else ():
        if type(value) is list:
            messages += _listed(value, depth - 1)
        elif type(value) is dict:
            inner = None if "role" in value else first_of(value, conventions.HOLDS_MESSAGES)
            messages += _listed([inner], depth - 1) if type(inner) in (list, dict) else [value]
    return messages


def _spread(span: Span, prefixes: tuple[str, ...]) -> list[Any]:
    """Messages that are spread over attributes, which are numbered by message and by call or block."""
    messages: dict[int, dict[str, Any]] = defaultdict(dict)
    items: dict[tuple[int, str, int], dict[str, Any]] = defaultdict(dict)
    for key, value in span.attributes.items():
        if key.startswith(prefixes) and len(key) < _LONGEST_KEY and (place := _place(key)):
            number, item, field = place
            (items[item] if item else messages[number])[field] = value
    for item in sorted(items):
        messages[item[0]].setdefault(item[1], []).append(items[item])
    return [messages[number] for number in sorted(messages)]


@lru_cache(maxsize=8192)
def _place(key: str) -> tuple[int, tuple[int, str, int] | None, str] | None:
    """The number of an attribute's message, its call or block in there if it has one, and its field."""
    if (found := conventions.SPREAD.search(key)) is None:
        return None
    number, listed, position, field = found.groups()
    item = (int(number), "parts" if listed == "contents" else listed, int(position)) if listed else None
    return int(number), item, field
