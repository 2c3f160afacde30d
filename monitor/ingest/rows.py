"""What the readers of traces and conversations give the file commands."""

from typing import NamedTuple

from monitor.core.results import Stream


class Row(NamedTuple):
    """A record with the contract's own field names, or else what was wrong with a part of the file."""

    line: int
    stream: Stream
    text: bytes
    problem: str | None = None
