"""What a trace's spans say that the agent was asked and has read, from which its calls get their origins.

The intake packs that as digests of the targets in it, so no request or result reaches Kafka. Files keep the text.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from typing import Any

import msgspec

from monitor.core.calls.origins import SourceDigests
from monitor.core.conversations.messages import Part, Text, ToolCall, ToolResult
from monitor.core.conversations.plans import PLANNING_TOOL
from monitor.core.records.arguments import as_object
from monitor.core.records.types import Origin
from monitor.ingest.spans.conventions import SpanRole
from monitor.ingest.spans.nodes import Node, ReportedCall

Pack = Callable[[list[Part]], bytes]

_CHAT, _TOOL = SpanRole.CHAT, SpanRole.TOOL
_LONGEST_NAME = 128  # each digest has the name of its tool
_decode_digests = msgspec.msgpack.Decoder(SourceDigests).decode


class Reading(msgspec.Struct, array_like=True, gc=False):
    time: int
    packed: bytes | None  # None for a result that the tracer did not record
    is_request: bool


class Completeness:
    """Whether the spans so far hold all that the agent was told. If not, a value that they lack has no known origin."""

    def __init__(self) -> None:
        self._has_request = self._has_gap = False

    def add(self, reading: Reading) -> None:
        self._has_request |= reading.is_request
        self._has_gap |= reading.packed is None

    @property
    def is_whole(self) -> bool:
        return self._has_request and not self._has_gap

    def certain(self, origins: dict[str, Origin]) -> dict[str, Origin] | None:
        return {name: origin for name, origin in origins.items() if self.is_whole or origin.source != "none"} or None


class Readings:
    """Those of one trace, in order of time."""

    def __init__(self) -> None:
        self._nodes: list[Node] = []
        self._rewind()

    def _rewind(self) -> None:
        self._taken = 0
        self._has_read = self._has_results = False
        self._digests, self._completeness = SourceDigests(), Completeness()

    def add(self, node: Node) -> None:
        if node.asked is not None or node.read is not None or (node.role is _TOOL and node.calls):
            place = bisect_right(self._nodes, _known_at(node), key=_known_at)
            self._nodes.insert(place, node)
            if place < self._taken:
                self._rewind()

    def until(self, time: float) -> Iterator[Reading]:
        """Those that have not been given yet."""
        while self._taken < len(self._nodes) and (at := _known_at(node := self._nodes[self._taken])) <= time:
            self._taken += 1
            # Once something has been read, a message in the user's role may be a summary or a sub-agent's task.
            if node.asked is not None and not (self._has_read and node.parent):
                yield Reading(at, node.asked, True)
            if node.role > _CHAT:
                self._has_read, self._has_results = True, self._has_results or node.read is not None
                yield Reading(at, node.read, False)
            elif node.read is not None and (node.opens_turn or not self._has_results):
                self._has_read = True
                yield Reading(at, node.read, False)

    def note_origins(self, node: Node) -> None:
        """Give a settled node's calls the origins of their targets. The readings must be packed as digests."""
        if self._taken and _known_at(self._nodes[self._taken - 1]) > node.called_at:
            self._rewind()
        for reading in self.until(node.called_at):
            self._completeness.add(reading)
            if reading.packed:
                self._digests.merge(_unpacked(reading.packed))
        if self._digests.seen or self._completeness.is_whole:
            for call in node.calls:
                call.origins = self._completeness.certain(self._digests.origins(call.name, arguments_of(call)))


def as_digests(parts: list[Part]) -> bytes:
    """Empty if there is no target in them."""
    digests = SourceDigests()
    calls = {part.id: part for part in parts if type(part) is ToolCall}
    for part in parts:
        if type(part) is Text and part.by == "other":
            digests.add_result("a summary or note", None, part.text)
        elif type(part) is Text:
            digests.add_request(part.text)
        elif type(part) is ToolResult:
            _, name, args = calls.get(part.id) or (None, part.name, None)
            if name != PLANNING_TOOL:
                digests.add_result((name or "a tool")[:_LONGEST_NAME], args, part.content)
    return msgspec.msgpack.encode(digests) if digests.seen else b""


def arguments_of(call: ReportedCall) -> dict[str, Any] | None:
    return as_object(call.args.decode(errors="replace")) if call.args else None


def _known_at(node: Node) -> int:
    """A tool's result is known when it ends, and a model's input when it is asked."""
    return max(node.end, node.start + 1) if node.role > _CHAT else node.start


def _unpacked(packed: bytes) -> SourceDigests:
    """A stray record's nodes can get this far."""
    try:
        return _decode_digests(packed)
    except ValueError:
        return SourceDigests()
