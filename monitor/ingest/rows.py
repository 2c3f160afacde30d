"""What the readers of traces and conversations give the file commands."""

from typing import Any

from msgspec import Struct

from monitor.core.conversations.messages import Part, Text, ToolCall, ToolResult
from monitor.core.results import Stream

_KINDS = (Text, ToolCall, ToolResult)


class Row(Struct, gc=False):
    """A record under the monitor's own field names, or else what was wrong with a part of the file."""

    line: int
    stream: Stream
    text: bytes
    problem: str | None = None


def bad_row(line: int, problem: str) -> Row:
    return Row(line, "actions", b"", problem)


def flat(part: Part) -> tuple[Any, ...]:
    """Parts wait on disk, and a plain tuple is pickled in a fraction of a named one's time."""
    return _KINDS.index(type(part)), *part


def unflat(fields: tuple[Any, ...]) -> Part:
    kind: type[Part] = _KINDS[fields[0]]
    return kind(*fields[1:])
