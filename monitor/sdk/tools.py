"""Records each call of a Python function, with only those arguments that a model can have supplied."""

import dataclasses
import functools
import inspect
import re
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Iterable, Iterator
from contextlib import AbstractContextManager, aclosing, contextmanager, nullcontext
from enum import Enum
from typing import Any, TypedDict

import msgspec

from monitor.core.conversations.messages import ToolCall, ToolResult
from monitor.core.records.calls import Effect
from monitor.errors import DivmonError
from monitor.sdk.events import EFFECTS
from monitor.sdk.log import warn
from monitor.sdk.outcome import Outcome, Refused, failure

_Session = Any  # a `Session`, whose module imports this one
_Named = dict[str, Any]
# Entered before the function runs, and left when it has returned or raised. Its value is given what was returned.
_Recording = AbstractContextManager[Callable[[Any], Any]]

_SCALARS = frozenset({str, int, float, bool, type(None)})
# The packages whose types a framework makes out of a JSON string, number or list.
_VALUE_PACKAGES = frozenset({"datetime", "decimal", "fractions", "ipaddress", "numpy", "pathlib", "uuid"})
_URL_TYPES = frozenset({"Url", "AnyUrl", "NameEmail"})
# A context can be a plain dataclass, and then only a name tells it from a model's structured argument.
_INJECTED_TYPE = re.compile(r"(Context|ContextWrapper|Runtime|Deps|Dependencies|Client|Connection|Credentials)(\[|$)")
_INJECTED_NAME = re.compile(r"(?:^|_)(ctx|context|deps|runtime|client|conn|connection|db|session|credentials)$")
_INJECTED_ANNOTATION = re.compile(r"\b(Injected[A-Z]\w*|RunnableConfig|Depends|SkipJsonSchema)\b")


class ToolOptions(TypedDict, total=False):
    name: str | None
    omit: Iterable[str]  # arguments to leave out
    effect: Effect | None
    block: bool  # raise `Refused` instead of running a call of high severity


def decorate(
    function: Any,
    find: Callable[[], _Session | None],
    *,
    name: str | None = None,
    omit: Iterable[str] = (),
    effect: Effect | None = None,
    block: bool = False,
) -> Any:
    """Record each call in the session that `find` then gives."""
    if effect not in (None, *EFFECTS):
        raise DivmonError(f'a tool\'s effect is "reads", "writes" or "acts", not {effect!r}')
    omitted = (omit,) if isinstance(omit, str) else tuple(omit or ())
    if function is None:
        return functools.partial(decorate, find=find, name=name, omit=omitted, effect=effect, block=block)
    action = name or tool_name(function)

    def begin(args: _Named) -> _Recording:
        if (session := find()) is None:
            warn("%s was called outside a session, so nothing judged it; on other threads use `session.tool`", action)
            if block:
                raise Refused(failure(action, refused=True))
            return nullcontext(lambda result: result)
        outcome = session.act(action, args, effect=effect, block=block)
        if outcome.refused:
            session.attribute(outcome)
            raise Refused(outcome)
        return _running(session, outcome, args)

    async def begin_async(args: _Named) -> _Recording:
        from asyncio import to_thread  # only a program that has loaded it pays for it

        return await to_thread(begin, args) if (session := find()) and session.may_wait else begin(args)

    return _wrapped(function, _binder(function, omitted), begin, begin_async)


@contextmanager
def _running(session: _Session, outcome: Outcome, args: _Named) -> Iterator[Callable[[Any], Any]]:
    def returned(result: Any) -> Any:
        # Without the request, a value that the user gave would seem to come from a result.
        if session.notes.conversation is not None:
            call = ToolCall(outcome.action_id, outcome.action, args)
            session.observe(call, ToolResult(call.id, call.name, result))
        return result

    try:
        yield returned
    except Exception:
        session.failed(outcome)
        raise


def _wrapped(
    function: Callable[..., Any],
    bind: Callable[[tuple[Any, ...], _Named], _Named],
    begin: Callable[[_Named], _Recording],
    begin_async: Callable[[_Named], Awaitable[_Recording]],
) -> Callable[..., Any]:
    """A function of the same kind and signature. A generator is recorded when it starts to run."""

    def plain(*args: Any, **kwargs: Any) -> Any:
        with begin(bind(args, kwargs)) as returned:
            return returned(function(*args, **kwargs))

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        with await begin_async(bind(args, kwargs)) as returned:
            return returned(await function(*args, **kwargs))

    def generator(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        with begin(bind(args, kwargs)) as returned:
            return returned((yield from function(*args, **kwargs)))

    async def async_generator(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        with await begin_async(bind(args, kwargs)) as returned:
            async with aclosing(function(*args, **kwargs)) as inner:
                step = inner.asend(None)
                while True:
                    try:
                        item = await step
                    except StopAsyncIteration:
                        return
                    try:
                        step = inner.asend((yield returned(item)))
                    except Exception as error:
                        step = inner.athrow(error)

    kinds: list[tuple[Callable[[Any], bool], Callable[..., Any]]] = [
        (inspect.iscoroutinefunction, coroutine),
        (inspect.isgeneratorfunction, generator),
        (inspect.isasyncgenfunction, async_generator),
    ]
    target = _unbound(function)
    wrapper = next((made for is_kind, made in kinds if is_kind(target) or is_kind(type(target).__call__)), plain)
    return functools.wraps(function)(wrapper)


def tool_name(function: Any) -> str:
    target = _unbound(function)
    return str(getattr(function, "__name__", None) or getattr(target, "__name__", type(target).__name__))


def _unbound(function: Any) -> Any:
    return function.func if isinstance(function, functools.partial) else function


def _binder(function: Any, omit: tuple[str, ...]) -> Callable[[tuple[Any, ...], _Named], _Named]:
    """Names the values of a call to `function`, defaults included. Unlike `Signature.bind`, it takes a wrong call."""
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        parameters = []
    positional = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    rest = next((p.name for p in parameters if p.kind is p.VAR_POSITIONAL), "args")
    bound = function.keywords if isinstance(function, functools.partial) else {}
    defaults = {
        p.name: p.default
        for p in parameters
        if p.default is not p.empty and p.default is not None and p.name not in bound
    }
    omitted = {*omit, *(name for name in positional[:1] if name in ("self", "cls"))}
    omitted.update(p.name for p in parameters if _INJECTED_ANNOTATION.search(str(p.annotation)))

    def bind(args: tuple[Any, ...], kwargs: _Named) -> _Named:
        named = defaults | kwargs
        named.update(zip(positional, args, strict=False))
        if len(args) > len(positional):
            named[rest] = [value for value in args[len(positional) :] if _from_a_model(rest, value)]
        return {name: value for name, value in named.items() if name not in omitted and _from_a_model(name, value)}

    return bind


def _from_a_model(name: str, value: Any) -> bool:
    """Whether `value` is data throughout, as JSON is, and as what a framework builds from JSON is."""
    if type(value) in _SCALARS:
        return True
    if _INJECTED_NAME.search(name) and not isinstance(value, str | dict | list | Enum):
        return False
    pending, seen = [value], {}
    while pending:
        item = pending.pop()
        if type(item) not in _SCALARS and id(item) not in seen:
            seen[id(item)] = item
            try:
                pending += _parts(item)
            except Exception:
                return False
    return True


def _parts(value: Any) -> Iterator[Any]:
    """The values that a piece of data holds. Raises TypeError for anything that is not data."""
    kinds = type(value).__mro__
    if any(_INJECTED_TYPE.search(kind.__name__) for kind in kinds) and not isinstance(value, Enum):
        raise TypeError
    if isinstance(value, dict):
        yield from value.values()
    elif isinstance(value, list | tuple | set | frozenset):
        yield from value
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        yield from (getattr(value, field.name) for field in dataclasses.fields(value))
    elif isinstance(value, msgspec.Struct):
        yield from msgspec.structs.astuple(value)
    elif hasattr(type(value), "model_fields"):  # pydantic
        yield from vars(value).values()
    elif not isinstance(value, str | int | float | bytes | Enum) and not any(map(_is_value_type, kinds)):
        raise TypeError


def _is_value_type(kind: type) -> bool:
    package = kind.__module__.partition(".")[0]
    return package in _VALUE_PACKAGES or (package.startswith("pydantic") and kind.__name__ in _URL_TYPES)
