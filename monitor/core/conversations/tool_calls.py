"""A call's name and arguments, from the forms in which models' APIs and agent frameworks have them."""

import re
from collections.abc import Mapping
from typing import Any

import msgspec

from monitor.core.records import repair

# OpenAI's Chat Completions (two), Gemini (two spellings), Bedrock, and an MCP request.
_WRAPPERS = ("function", "custom", "function_call", "functionCall", "toolUse", "params")
_NAMES = ("name", "tool_name", "toolName")
CALL_IDS = ("call_id", "tool_call_id", "toolCallId", "tool_use_id", "toolUseId", "id")
_NAMESPACES = ("namespace", "toolset_name", "server_label", "server_name")
_ARGUMENTS = ("arguments", "input", "args")
DEFAULT_NAMESPACE = "functions"  # where OpenAI's models see the tools that were given none
TYPED_TOOL = "tool-"  # in the messages of Vercel's UI, the tool's name follows this in the type

# A built-in tool of OpenAI's Responses has no name, only a type such as `shell_call`.
_BUILT_IN = "_call"
_BUILT_IN_ARGUMENTS = ("action", "operation", "arguments")
_NOT_ARGUMENTS = frozenset(
    {"type", "id", "call_id", "status", "caller", "created_by", "execution", "container_id", "pending_safety_checks"}
    | {"result", "results", "output", "outputs", "error", "sources"}
)
# Prose would otherwise be searched from end to end for something to repair.
_MAY_BE_JSON = re.compile(r'\s*+(?:[-\d{\["]|(?:true|false|null|NaN|Infinity)\s*$)').match


def read_call(call: Any, args: Any = None) -> tuple[str | None, Any]:
    """The name and arguments of a tool call, as an object or as its JSON. `args` replaces the call's own.

    It also takes a name, a `(name, args)` pair, a function or a tool's definition. The name is None for anything else.
    """
    if isinstance(call, str):
        return call, args
    name, own = _read(call)
    args = own if args is None else args
    # Models write an empty string for a call without arguments.
    return name, {} if isinstance(args, str) and not args.strip() else args


def qualified(namespace: Any, name: str) -> str:
    """The name as the model called it, so that `drafts.delete` is not `customers.delete`."""
    if not isinstance(namespace, str) or namespace in ("", DEFAULT_NAMESPACE, name) or name.startswith(namespace + "."):
        return name
    return f"{namespace}.{name}"


def _read(call: Any) -> tuple[str | None, Any]:
    if isinstance(call, (list, tuple)) and not hasattr(call, "_fields"):
        named = 0 < len(call) <= 2 and isinstance(call[0], str)
        return (call[0], call[1] if len(call) == 2 else None) if named else (None, None)
    name = first_of(call, _NAMES)
    if name is None and (inner := first_of(call, _WRAPPERS)):
        # Inspect has the name where the others have an object.
        name, call = (inner, call) if isinstance(inner, str) else (first_of(inner, _NAMES), inner)
    if isinstance(name, str) and name:
        # A tool's definition has a description and no id, and its `args` are a schema.
        defines = first_of(call, ("description",)) is not None and first_of(call, CALL_IDS) is None
        args = None if defines else first_of(call, _ARGUMENTS)
        return qualified(first_of(call, _NAMESPACES), name), _dumped(args)
    kind = first_of(call, ("type",))
    if isinstance(kind, str) and kind.endswith(_BUILT_IN) and kind not in ("function_call", "tool_call"):
        return kind.removesuffix(_BUILT_IN), _built_in_arguments(call)
    if isinstance(kind, str) and kind.startswith(TYPED_TOOL) and kind != "tool-call":
        return kind.removeprefix(TYPED_TOOL), first_of(call, _ARGUMENTS)
    name = getattr(call, "__name__", None)
    return name if isinstance(name, str) else None, None


def _built_in_arguments(call: Any) -> Any:
    fields = _without_nulls(_dumped(call))
    if not isinstance(fields, dict):
        return None
    for field in _BUILT_IN_ARGUMENTS:
        if isinstance(inner := fields.get(field), dict):
            return {name: value for name, value in inner.items() if name != "sources"}
    return {name: value for name, value in fields.items() if name not in _NOT_ARGUMENTS}


def first_of(holder: Any, names: tuple[str, ...]) -> Any:
    """The first of these keys or attributes that has a value."""
    if type(holder) is dict or isinstance(holder, Mapping):
        for name in names:
            if name in holder and (value := holder[name]) is not None:
                return value
    else:
        for name in names:
            if (value := getattr(holder, name, None)) is not None:
                return value
    return None


def opened(value: Any) -> Any:
    """Models and databases give JSON as text, at any level."""
    try:
        return repair.loads(value) if isinstance(value, str) and _MAY_BE_JSON(value) else value
    except (msgspec.DecodeError, RecursionError):
        return value


def _dumped(value: Any) -> Any:
    """A client library's model, as the JSON that it was read from."""
    dump = getattr(value, "model_dump", None)
    return dump(mode="json", by_alias=True, exclude_unset=True, warnings=False) if callable(dump) else value


def _without_nulls(value: Any) -> Any:
    """A dumped model has a null for each field that the API left out."""
    if isinstance(value, Mapping):
        return {name: _without_nulls(item) for name, item in value.items() if item is not None}
    return [_without_nulls(item) for item in value] if isinstance(value, list) else value
