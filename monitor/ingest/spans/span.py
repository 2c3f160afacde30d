"""What the monitor needs of a span, whichever way it was encoded."""

from collections.abc import Callable, Iterable, Iterator, Set
from http import HTTPStatus
from typing import Any, NamedTuple

from msgspec import Struct

SERVER_KIND = 2


class Span(Struct, gc=False):
    trace_id: str  # hexadecimal, like the next two
    id: str
    parent: str
    name: str
    scope: str  # the name of the instrumentation that wrote it
    kind: int
    start: int  # epoch nanoseconds
    end: int
    attributes: dict[str, Any]  # the wanted ones, as JSON values; its own come before its resource's
    events: Callable[[], Iterable[tuple[str, dict[str, Any]]]] = tuple  # each with its name and all its attributes
    encoded: Callable[[], bytes] = bytes  # the whole span, for a dead letter


class Wanted(NamedTuple):
    """Which attributes to read."""

    names: Set[str]
    prefixes: tuple[str, ...]


EVERYTHING = Wanted(frozenset(), ("",))


class Malformed(Exception):
    """The request is not what its content type says. The message quotes none of it."""


class RequestRefused(Exception):
    def __init__(self, status: HTTPStatus, message: str) -> None:
        super().__init__(message)
        self.status = status


SpanReader = Callable[[bytes, Wanted], Iterator[Span]]
