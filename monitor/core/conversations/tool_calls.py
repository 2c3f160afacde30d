"""A call's name and arguments, from the forms in which models' APIs and agent frameworks have them."""

from collections.abc import Mapping
from typing import Any

# OpenAI's Chat Completions (two), Gemini (two spellings), Bedrock, and an MCP request.
_WRAPPERS = ("function", "custom", "function_call", "functionCall", "toolUse", "params")
_NAMES = ("name", "tool_name", "toolName")
_NAMESPACES = ("namespace", "toolset_name", "server_label", "server_name")
_ARGUMENTS = ("arguments", "input", "args")
DEFAULT_NAMESPACE = "functions"  # where OpenAI's models see the tools that were given none

# A built-in tool of OpenAI's Responses has no name, only a type such as `shell_call`.
_BUILT_IN = "_call"
_BUILT_IN_ARGUMENTS = ("action", "operation", "arguments")
_NOT_ARGUMENTS = frozenset(
    {"type", "id", "call_id", "status", "caller", "created_by", "execution", "container_id", "pending_safety_checks"}
    | {"result", "results", "output", "outputs", "error", "sources"}
)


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
    if isinstance(call, list | tuple) and not hasattr(call, "_fields"):
        named = 0 < len(call) <= 2 and isinstance(call[0], str)
        return (call[0], call[1] if len(call) == 2 else None) if named else (None, None)
    if _first(call, _NAMES) is None:
        call = _first(call, _WRAPPERS) or call
    name = _first(call, _NAMES)
    if isinstance(name, str) and name:
        # A tool's definition has a description, and its `args` are a schema.
        args = None if _first(call, ("description",)) is not None else _first(call, _ARGUMENTS)
        return qualified(_first(call, _NAMESPACES), name), _dumped(args)
    kind = _first(call, ("type",))
    if isinstance(kind, str) and kind.endswith(_BUILT_IN) and kind not in ("function_call", "tool_call"):
        return kind.removesuffix(_BUILT_IN), _built_in_arguments(call)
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


def _first(holder: Any, names: tuple[str, ...]) -> Any:
    is_mapping = isinstance(holder, Mapping)
    for name in names:
        value = holder.get(name) if is_mapping else getattr(holder, name, None)
        if value is not None:
            return value
    return None


def _dumped(value: Any) -> Any:
    """A client library's model, as the JSON that it was read from."""
    dump = getattr(value, "model_dump", None)
    return dump(mode="json", by_alias=True, exclude_unset=True, warnings=False) if callable(dump) else value


def _without_nulls(value: Any) -> Any:
    """A dumped model has a null for each field that the API left out."""
    if isinstance(value, Mapping):
        return {name: _without_nulls(item) for name, item in value.items() if item is not None}
    return [_without_nulls(item) for item in value] if isinstance(value, list) else value
