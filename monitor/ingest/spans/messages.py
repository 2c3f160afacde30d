"""What a chat span's model was given and answered, and what a tool span's tool returned."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from monitor.core.conversations.messages import Part, Text, ToolCall, ToolResult, read_message
from monitor.core.conversations.tool_calls import opened
from monitor.ingest.spans import conventions
from monitor.ingest.spans.span import Span

_DEEPEST = 6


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


def returned(span: Span) -> Any:
    """A tool's result without what a tracer put around it, which would make its text look like a field. Or None."""
    value = next((span.attributes[name] for name in conventions.RESULT if name in span.attributes), None)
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
    marked = (key for key, mark in conventions.RESULT_BESIDE if key in value and mark in value)
    return next(marked, None) or next((key for key in conventions.RESULT_ALONE if value.keys() == {key}), None)


def _structure(value: Any) -> Any:
    """What a text holds if it is JSON, but not a number that it may spell."""
    return opened(value) if type(value) is str and value.startswith(("{", "[", '"')) else value


def _messages(span: Span, names: tuple[str, ...], prefixes: tuple[str, ...]) -> list[Any]:
    for name in names:
        if messages := list(_listed(opened(span.attributes.get(name)), _DEEPEST)):
            return messages
    return _spread(span, prefixes)


def _listed(value: Any, depth: int) -> Iterator[Any]:
    """LangSmith and Langfuse record a whole request or response, in whatever shape the model's client has."""
    if isinstance(value, list) and depth:
        for item in value:
            yield from _listed(item, depth - 1)
    elif isinstance(value, dict) and depth:
        inner = next((value[key] for key in conventions.HOLDS_MESSAGES if key in value), None)
        yield from _listed(inner, depth - 1) if isinstance(inner, list | dict) and "role" not in value else [value]


def _spread(span: Span, prefixes: tuple[str, ...]) -> list[Any]:
    """Messages that are spread over attributes, which are numbered by message and by call or block."""
    messages: dict[int, dict[str, Any]] = defaultdict(dict)
    items: dict[tuple[int, str, int], dict[str, Any]] = defaultdict(dict)
    for key, value in span.attributes.items():
        if key.startswith(prefixes) and (found := conventions.SPREAD.search(key)):
            number, listed, position, field = found.groups()
            (items[int(number), listed, int(position)] if listed else messages[int(number)])[field] = value
    for (number, listed, _), item in sorted(items.items()):
        messages[number].setdefault("parts" if listed == "contents" else listed, []).append(item)
    return [messages[number] for number in sorted(messages)]
