"""The records in files of OTLP JSON.

Spans may be far apart, so the caller gathers them twice: by trace, to settle the calls, and by session, for origins.
What is pickled on the way stays in the caller's private files.
"""

import pickle
from collections import defaultdict
from collections.abc import Iterable, Iterator
from math import inf

import msgspec

from monitor.core.conversations.conversation import Conversation
from monitor.core.conversations.messages import Text
from monitor.core.rules import Rules
from monitor.ingest.rows import Row
from monitor.ingest.spans.actions import RecordWriter
from monitor.ingest.spans.converter import NO_CALLS, NOT_WHOLE, Converter
from monitor.ingest.spans.nodes import Node, decode_nodes
from monitor.ingest.spans.origins import Completeness, Reading, Readings, arguments_of
from monitor.ingest.spans.span import Span
from monitor.ingest.spans.trace import NO_SESSION, Trace, Waits, key_of
from monitor.wording import counted

_encode = msgspec.msgpack.Encoder().encode
_decode_settled = msgspec.msgpack.Decoder(tuple[Node | None, Reading | None]).decode


class SpanFile:
    def __init__(self, rules: Rules, session_attribute: str | None = None, step_attribute: str | None = None) -> None:
        self._converter = Converter(rules, session_attribute, step_attribute, pickle.dumps)
        self.wanted = self._converter.wanted
        self._writer = RecordWriter(Rules())
        self._requests = self._spans = self._actions = self._withheld = 0
        self._without_session = False

    def warnings(self) -> list[str]:
        """What the user should know of the file, once its rows have been read."""
        found = []
        if self._requests and not self._actions:
            found.append(f"The file has {counted(self._spans, 'span')}, and none {NO_CALLS}.")
        if self._without_session:
            found.append(f"{NO_SESSION[0].upper()}{NO_SESSION[1:]}.")
        if self._withheld:
            found.append(f"In {counted(self._withheld, 'span')}, {NOT_WHOLE}.")
        return found

    def add(self, spans: Iterable[Span]) -> tuple[list[str], list[tuple[str, bytes]]]:
        """What is wrong with some spans, and their fragments, each with the key of its trace."""
        self._requests += 1
        converted = self._converter.convert(spans)
        self._spans += converted.spans
        self._withheld += converted.withheld
        pieces = [(piece.key, bytes(piece.nodes)) for piece in converted.lasting + converted.passing]
        return [bad.cause for bad in converted.bad], pieces

    def settle(self, fragments: Iterable[bytes]) -> list[tuple[str, int, bytes]]:
        """The calls and readings in all the fragments of one key, each with its session and time."""
        nodes = [node for fragment in fragments for node in decode_nodes(fragment)]
        if not (telling := {key_of(node): node for node in nodes if node.open or node.asked or node.read}):
            return []
        trace = Trace(Waits(0, 0))
        for node in nodes:
            trace.add(node, 0)
        readings: dict[str, Readings] = defaultdict(Readings)
        for node in telling.values():
            readings[trace.session_of(node) or node.trace_id or ""].add(node)
        settled = [node for node in trace.settle(inf) if node.start]  # in a file, every record needs a time
        self._actions += len(settled)
        self._without_session |= not all(node.session for node in settled)
        read = [(name, one.time, _encode((None, one))) for name, own in readings.items() for one in own.until(inf)]
        return read + [(node.session or node.trace_id or "", node.called_at, _encode((node, None))) for node in settled]

    def follow(self, settled: Iterable[tuple[int, bytes]]) -> Iterator[Row]:
        """The records of one session, given what `settle` made of it in order of time, each with its line."""
        conversation, completeness = Conversation(), Completeness()
        said: set[int] = set()  # each turn's first chat span repeats what was said before
        for line, item in settled:
            node, reading = _decode_settled(item)
            if reading:
                completeness.add(reading)
                for part in pickle.loads(reading.packed) if reading.packed else ():
                    if type(part) is not Text or hash(part) not in said:
                        conversation.add(part)
                    if type(part) is Text:
                        said.add(hash(part))
            elif node:
                for call in node.calls if conversation.sources.requests or conversation.sources.results else ():
                    call.origins = completeness.certain(conversation.origins(call.name, arguments_of(call)))
                for record in self._writer.records(node, conversation.request or None):
                    yield Row(line, record.stream, record.value)
