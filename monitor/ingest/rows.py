"""What the readers of traces and conversations give the file commands."""

from msgspec import Struct

from monitor.core.results import Stream


class Row(Struct, gc=False):
    """A record under the monitor's own field names, or else what was wrong with a part of the file."""

    line: int
    stream: Stream
    text: bytes
    problem: str | None = None


def bad_row(line: int, problem: str) -> Row:
    return Row(line, "actions", b"", problem)
