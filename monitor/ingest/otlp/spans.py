"""What the monitor needs of a span, whichever way it was encoded."""

from collections.abc import Callable, Iterator, Set
from typing import Any, NamedTuple

# A parser holds the interpreter, and many times a message's size, while it works. So it gets one span at a time.
MAX_SPAN_BYTES = 16 << 20


class Span(NamedTuple):
    trace_id: str  # hexadecimal, like `span_id`
    span_id: str
    name: str
    kind: int
    start: int  # epoch nanoseconds
    attributes: dict[str, Any]  # the wanted ones, as JSON values; its own come before its resource's


class Oversized(NamedTuple):
    """A span that was not parsed."""

    data: bytes


class Malformed(Exception):
    """The request is not what its content type says. The message quotes none of it."""


# Takes a request and the names of the wanted attributes.
SpanReader = Callable[[bytes, Set[str]], Iterator[Span | Oversized]]
