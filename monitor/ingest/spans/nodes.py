"""A span, reduced to its place in its trace, its labels and the calls that it reports.

Nodes wait for the rest of their trace in the spans topic and in a shard's state, so this is a stored format.
"""

from collections.abc import Iterable, Iterator
from operator import attrgetter

import msgspec
from msgspec import Raw, Struct

from monitor.core.records.types import Origin
from monitor.errors import DivmonError, require_readable
from monitor.ingest.spans.conventions import SpanRole

VERSION = 1
NO_ID = "?"  # begins the digest that stands in for a span's missing id. No record has it, since values feed it.
_RECORD_BYTES = 256 << 10
SHORT = 512  # bytes of arguments, or of digests
_CHAT, _PLAN = SpanRole.CHAT, SpanRole.PLAN


class ReportedCall(Struct, array_like=True, gc=False):
    name: str
    args: bytes | None = None  # as JSON
    unnamed: bytes | None = None  # a JSON list of further values, whose names the span does not give
    step: str | None = None
    effect: str | None = None
    past_limit: bool = False  # its arguments were left out for their size
    refused: bool = False
    origins: dict[str, Origin] | None = None  # once it is settled

    @property
    def size(self) -> int:
        return len(self.args or b"") + len(self.unnamed or b"")

    def cut(self) -> None:
        self.args, self.unnamed, self.past_limit = None, None, True


class Node(Struct, array_like=True, gc=False):
    id: str
    parent: str
    start: int  # epoch nanoseconds
    end: int
    role: SpanRole
    session: str | None = None
    agent: str | None = None
    version: str | None = None
    trace_id: str | None = None  # only where there are calls
    calls: tuple[ReportedCall, ...] = ()
    open: bool = False  # its calls are still to become actions
    agent_comes_last: bool = False
    opens_turn: bool = False  # a chat span whose last message is the user's
    refuses_parent: bool = False  # it says that its parent's call was stopped before it ran
    under_session: bool = False  # it is a root, filed beside those of its session's other traces
    revises: bool = False  # a plan that replaces an earlier one
    # What a person or a system prompt said, and what else the agent read. Each is packed, or None if there is none.
    asked: bytes | None = None
    read: bytes | None = None

    @property
    def called_at(self) -> int:
        """A model's calls can begin only when it has answered."""
        return (self.role is _CHAT and self.end) or self.start


class Fragment(Struct, array_like=True, gc=False):
    """Some nodes of one trace. They stay encoded until a call needs them."""

    key: str  # the trace id, or for calls outside any agent's trace, their session
    open: bool
    nodes: Raw


class _Versioned(Struct, array_like=True, gc=False):
    version: int


class SpansRecord(_Versioned, array_like=True):
    """The value of a record on the spans topic."""

    lasting: bool  # whether a span that comes minutes later could need any of it
    fragments: list[Fragment]


_is_open = attrgetter("open")
_encode = msgspec.msgpack.Encoder().encode
_decode_version = msgspec.msgpack.Decoder(_Versioned).decode
_decode_record = msgspec.msgpack.Decoder(SpansRecord).decode
decode_nodes = msgspec.msgpack.Decoder(list[Node]).decode


def fragments(key: str, nodes: list[Node]) -> list[Fragment]:
    """One, unless it would be too large for a record."""
    encoded = _encode(nodes)
    if len(encoded) <= _RECORD_BYTES or len(nodes) == 1:
        return [Fragment(key, any(map(_is_open, nodes)), Raw(encoded))]
    half = len(nodes) // 2
    return fragments(key, nodes[:half]) + fragments(key, nodes[half:])


def trimmed(encoded: Raw) -> Raw | None:
    """The nodes without their long arguments and results, or None if that leaves them as they are."""
    if len(encoded) <= SHORT:
        return None
    nodes = readable_nodes(encoded)
    for node in nodes:
        node.read = None if len(node.read or b"") > SHORT else node.read
        for call in node.calls if node.role is not _PLAN else ():
            if call.size > SHORT:
                call.cut()
    return Raw(shorter) if len(shorter := _encode(nodes)) < len(encoded) else None


def checked_nodes(encoded: Raw) -> list[Node]:
    """Raises `ValueError` for what no intake wrote."""
    nodes = decode_nodes(encoded)
    for node in nodes:
        if not node.calls and (node.open or node.role is _PLAN):
            raise ValueError("a span that waits has no call")
    return nodes


def readable_nodes(encoded: Raw) -> list[Node]:
    """A fragment without a call is not looked into when it is kept, so a stray one can get this far."""
    try:
        return checked_nodes(encoded)
    except ValueError:
        return []


def encode_records(lasting: bool, pieces: Iterable[Fragment]) -> Iterator[bytes]:
    held: list[Fragment] = []
    size = 0
    for piece in pieces:
        own = len(piece.key) + len(piece.nodes)
        if held and size + own > _RECORD_BYTES:
            yield _encode(SpansRecord(VERSION, lasting, held))
            held, size = [], 0
        held.append(piece)
        size += own
    if held:
        yield _encode(SpansRecord(VERSION, lasting, held))


def decode_record(value: bytes) -> SpansRecord:
    """Raises `ValueError` for anything else, and for a record of a later release."""
    try:
        require_readable("a record of the spans topic", _decode_version(value).version, VERSION)
        return _decode_record(value)
    except (DivmonError, RecursionError) as error:
        raise ValueError(str(error)) from None
