"""A call's name and arguments, from the forms in which agents have them."""

import inspect
from collections.abc import Callable
from typing import Any

Arguments = Callable[[tuple[Any, ...], dict[str, Any]], dict[str, Any]]


def binder(function: Callable[..., Any], omit: tuple[str, ...]) -> Arguments:
    """Names the values of a call to `function`, defaults included. Unlike `Signature.bind`, it takes a wrong call."""
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        parameters = []
    positional = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    rest = next((p.name for p in parameters if p.kind is p.VAR_POSITIONAL), "args")
    defaults = {p.name: p.default for p in parameters if p.default is not p.empty and p.default is not None}
    omit += tuple(name for name in positional[:1] if name in ("self", "cls"))

    def bind(args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        named = defaults | kwargs
        named.update(zip(positional, args, strict=False))
        if len(args) > len(positional):
            named[rest] = args[len(positional) :]
        for name in omit:
            named.pop(name, None)
        return named

    return bind
