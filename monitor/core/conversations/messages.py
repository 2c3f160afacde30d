"""Who said what in a message, in the forms of models' APIs and agent frameworks, as an object or as its JSON."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from monitor.core.conversations.tool_calls import CALL_IDS, TYPED_TOOL, first_of, opened, read_call

Speaker = Literal["system", "person", "other"]


class Text(NamedTuple):
    """`other` is in the user's role but from no person: a summary, a sub-agent's task, or a note of the host's."""

    by: Speaker
    text: str


class ToolCall(NamedTuple):
    id: str | None
    name: str | None  # None for what stands among the calls, and cannot be read as one
    args: Any


class ToolResult(NamedTuple):
    id: str | None
    name: str | None
    content: Any


Part = Text | ToolCall | ToolResult

_SPEAKERS: dict[str, Speaker] = {"system": "system", "developer": "system", "user": "person", "human": "person"}
_TOOL_ROLES = ("tool", "function", "ipython", "observation")
# How the type of a part, or of an item of OpenAI's Responses, ends.
_CALL_TYPES = ("tool_use", "_call", "tool-call", "dynamic-tool")
_RESULT_TYPES = ("tool_result", "_output", "tool-result", "tool-return", "retry-prompt", "tool_call_response")
# Gemini and Bedrock tell a part by its one key.
_CALL_KEYS = ("functionCall", "function_call", "toolUse")
_RESULT_KEYS = ("functionResponse", "function_response", "toolResult")
_OUTPUTS = ("output", "outputs", "result", "results")
_CONTENTS = ("content", "response", *_OUTPUTS, "text")
_NAMES = ("name", "tool_name", "toolName")

# What frameworks and coding agents write in the user's role.
_RESULT = re.compile(
    r"\s*+(<(tool_(response|result|output)|function_results?|bash-std|local-command-std|user_shell_command|returncode"
    r"|(task-|subagent_)notification)|(observation|tool (output|result)|api output):)",
    re.IGNORECASE,
)
_NOTE = re.compile(
    r"\s*+(<(environment_context|session_context|state_snapshot|turn_aborted|local-command-caveat)>"
    r"|\[Request interrupted by user|This session is being continued from a previous conversation"
    r"|Another language model started to solve this problem|Here is a summary of the conversation"
    r"|You are in the middle of a conversation that has been summarized)"
)
_INSTRUCTIONS = re.compile(r"\s*+(<user_instructions>|# AGENTS\.md instructions)")
_REMINDER = "<system-reminder>", "</system-reminder>"


def read_message(message: Any) -> list[Part]:
    """The agent's own words are left out."""
    message = _fields(message)
    if first_of(message, ("role", "content")) is None:
        message = first_of(message, ("kwargs", "data")) or message  # LangChain saves a message's fields there
    role, blocks = first_of(message, ("role", "type", "kind")), _blocks(message)
    if role in _TOOL_ROLES and not any(_is_result(block, _kind(block)) for block in blocks):
        return [_result(message)]
    if speaker := "person" if role == "request" else _SPEAKERS.get(str(role)):
        parts = _spoken(speaker, message, blocks)
        # Tools can add text beside their results, and LangChain marks what its middleware wrote.
        marks = first_of(message, ("additional_kwargs",))
        return (
            from_no_person(parts) if ToolResult in map(type, parts) or first_of(marks or {}, ("lc_source",)) else parts
        )
    return _replied(message, blocks)


def from_no_person(parts: list[Part]) -> list[Part]:
    return [Text("other", part.text) if type(part) is Text and part.by == "person" else part for part in parts]


def _fields(message: Any) -> Any:
    """A Pydantic model takes long to say that it lacks an attribute."""
    if type(message) is dict or not hasattr(message, "__pydantic_extra__"):
        return message
    return vars(message) | (message.__pydantic_extra__ or {})


def _spoken(speaker: Speaker, message: Any, blocks: Sequence[Any]) -> list[Part]:
    parts: list[Part] = []
    for block in (message, *blocks):
        if _is_result(block, _kind(block)):
            parts.append(_result(first_of(block, _RESULT_KEYS) or block))
        elif block is not message:
            parts += _said(speaker, block)
    return parts + _listed_calls(message)


def _replied(message: Any, blocks: Sequence[Any]) -> list[Part]:
    listed = _listed_calls(message)
    parts: list[Part] = []
    for block in (message, *blocks):
        if isinstance(block, str):
            continue
        if _is_result(block, kind := _kind(block)):
            parts.append(_result(first_of(block, _RESULT_KEYS) or block))
        # LangChain keeps a provider's own blocks beside its list, which lacks only the calls that the provider ran.
        elif _is_call(block, kind) and not (listed and _id(block) in (None, *(part[0] for part in listed))):
            parts += _call(first_of(block, ("function_call",)) or block)
    return parts + listed


def _blocks(message: Any) -> Sequence[Any]:
    content = first_of(message, ("parts", "content", "text"))
    return content if isinstance(content, (list, tuple)) else () if content is None else (content,)


def _kind(block: Any) -> str:
    return "" if isinstance(block, str) else str(first_of(block, ("type", "part_kind")))


def _is_result(block: Any, kind: str) -> bool:
    return bool(kind and (kind.endswith(_RESULT_TYPES) or first_of(block, _RESULT_KEYS)))


def _is_call(block: Any, kind: str) -> bool:
    return bool(
        kind.endswith(_CALL_TYPES) or (kind.startswith(TYPED_TOOL) and _id(block)) or first_of(block, _CALL_KEYS)
    )


def _listed_calls(message: Any) -> list[Part]:
    calls = first_of(message, ("tool_calls", "toolCalls", "toolInvocations"))
    if not calls or not (calls := opened(calls)) or calls == "NaN":
        return []
    calls = calls if isinstance(calls, (list, tuple)) else [calls]
    return [part for call in calls for part in _call({} if isinstance(call, str) else call)]


def _call(call: Any) -> list[Part]:
    name, args = read_call(call)
    call_id = _id(first_of(call, _CALL_KEYS) or call)
    # A provider's own tools, and Gemini CLI's, keep the result in the call.
    if (output := first_of(call, _OUTPUTS)) is None:
        return [ToolCall(call_id, name, args)]
    return [ToolCall(call_id, name, args), ToolResult(call_id, name, _content(output))]


def _result(holder: Any) -> ToolResult:
    name = first_of(holder, _NAMES)
    return ToolResult(_id(holder), name if isinstance(name, str) else None, _content(first_of(holder, _CONTENTS)))


def _content(content: Any) -> Any:
    """A result without the blocks around it, which would make all its text look like the value of a field."""
    if isinstance(content, str):
        return content
    if isinstance(content, list) and len(content) == 1 and (inner := first_of(content[0], _RESULT_KEYS)):
        content = first_of(inner, _CONTENTS)
    if isinstance(content, list) and content and all(map(_is_block, content)):
        texts = [block["text"] for block in content if isinstance(block.get("text"), str)]
        return texts[0] if len(texts) == 1 else list(map(opened, texts))
    if isinstance(content, dict) and content.keys() in ({"output"}, {"type", "value"}):
        return first_of(content, ("output", "value"))
    return content


def _is_block(block: Any) -> bool:
    return isinstance(block, Mapping) and (block.keys() == {"text"} or _kind(block).endswith(("text", "image")))


def _said(speaker: Speaker, block: Any) -> Iterator[Part]:
    text = block if isinstance(block, str) else first_of(block, ("text", "content"))
    if isinstance(text, (list, tuple)):
        yield from (part for item in text for part in _said(speaker, item))
    elif not isinstance(text, str) or not text.strip():
        return
    elif speaker == "system" or _kind(block) == "system-prompt" or _INSTRUCTIONS.match(text):
        yield Text("system", text)
    elif _RESULT.match(text):
        yield ToolResult(None, None, text)
    elif _NOTE.match(text):
        yield Text("other", text)
    else:
        # A reminder may quote a file, which may hold the closing tag. So only the last one closes it.
        before, _, rest = text.partition(_REMINDER[0])
        note, closed, after = rest.rpartition(_REMINDER[1])
        note, own = (note, before + after) if closed else (rest, before)
        yield from [Text("other", note)] if note else ()
        yield from [Text("person", own.strip())] if own.strip() else ()


def _id(holder: Any) -> str | None:
    found = first_of(holder, CALL_IDS)
    return found if isinstance(found, str) else None
