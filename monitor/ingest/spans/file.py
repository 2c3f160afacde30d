"""The records in files of OTLP JSON.

Spans may be far apart, so the caller gathers them twice: by trace, to settle the calls, and by session, for origins.
What is pickled on the way stays in the caller's private files.
"""

import pickle
from collections import defaultdict
from collections.abc import Iterable, Iterator
from math import inf

from msgspec.structs import replace

from monitor.core.conversations.conversation import Conversation
from monitor.core.conversations.messages import Text
from monitor.core.rules import Rules
from monitor.ingest.rows import Row
from monitor.ingest.spans import json
from monitor.ingest.spans.actions import RecordWriter
from monitor.ingest.spans.converter import NO_CALLS, NOT_WHOLE, Converter
from monitor.ingest.spans.nodes import Node, decode_nodes
from monitor.ingest.spans.origins import Completeness, Reading, Readings, arguments_of
from monitor.ingest.spans.span import Malformed
from monitor.ingest.spans.trace import NO_SESSION, Trace, Waits, key_of
from monitor.wording import counted


class SpanFile:
    def __init__(self, rules: Rules, session_attribute: str | None = None, step_attribute: str | None = None) -> None:
        self._converter = Converter(rules, session_attribute, step_attribute, pickle.dumps)
        self._writer = RecordWriter(replace(rules, fields={}))
        self._spans = self._actions = self._withheld = 0
        self._without_session = False

    def warnings(self) -> list[str]:
        """What the user should know of the file, once its rows have been read."""
        found = []
        if not self._actions:
            found.append(f"The file has {counted(self._spans, 'span')}, and none {NO_CALLS}.")
        if self._without_session:
            found.append(f"{NO_SESSION[0].upper()}{NO_SESSION[1:]}.")
        if self._withheld:
            found.append(f"In {counted(self._withheld, 'span')}, {NOT_WHOLE}.")
        return found

    def add(self, request: bytes) -> tuple[list[Row], list[tuple[str, bytes]]]:
        """What is wrong with a request in OTLP's JSON, and its fragments, each with the key of its trace."""
        try:
            converted = self._converter.convert(json.read(request, self._converter.wanted))
        except Malformed as error:
            return [_problem(str(error))], []
        self._spans += converted.spans
        self._withheld += converted.withheld
        pieces = [(piece.key, bytes(piece.nodes)) for piece in converted.lasting + converted.passing]
        return [_problem(bad.cause) for bad in converted.bad], pieces

    def settle(self, fragments: Iterable[bytes]) -> list[tuple[str, float, Node | Reading]]:
        """The calls and readings in all the fragments of one key, each with its session and time."""
        nodes = [node for fragment in fragments for node in decode_nodes(fragment)]
        if not any(node.open or node.asked or node.read for node in nodes):
            return []
        trace = Trace(Waits(0, 0))
        for node in nodes:
            trace.add(node, 0)
        readings: dict[str, Readings] = defaultdict(Readings)
        for node in {key_of(node): node for node in nodes if node.open or node.asked or node.read}.values():
            readings[trace.session_of(node) or node.trace_id or ""].add(node)
        settled = [node for node in trace.settle(inf) if node.start]  # in a file, every record needs a time
        self._actions += len(settled)
        self._without_session |= not all(node.session for node in settled)
        found: list[tuple[str, float, Node | Reading]] = []
        found += ((name, each.time / 1e9, each) for name, own in readings.items() for each in own.until(inf))
        return found + [(node.session or node.trace_id or "", node.called_at / 1e9, node) for node in settled]

    def follow(self, settled: Iterable[tuple[int, str, Node | Reading]]) -> Iterator[Row]:
        """The records of some sessions, given what `settle` made of them in order of time, each with its line."""
        sessions: dict[str, _Session] = defaultdict(_Session)
        for line, name, item in settled:
            session = sessions[name]
            if isinstance(item, Reading):
                session.add(item)
                continue
            session.note_origins(item)
            for record in self._writer.records(item, session.conversation.request or None):
                yield Row(line, record.stream, record.value)


class _Session:
    def __init__(self) -> None:
        self.conversation = Conversation()
        self._completeness = Completeness()
        self._said: set[int] = set()  # each turn's first chat span repeats what was said before

    def add(self, reading: Reading) -> None:
        self._completeness.add(reading)
        for part in pickle.loads(reading.packed) if reading.packed else ():
            if type(part) is not Text or hash(part) not in self._said:
                self.conversation.add(part)
            if type(part) is Text:
                self._said.add(hash(part))

    def note_origins(self, node: Node) -> None:
        if self.conversation.sources.requests or self.conversation.sources.results:
            for call in node.calls:
                call.origins = self._completeness.certain(self.conversation.origins(call.name, arguments_of(call)))


def _problem(cause: str) -> Row:
    return Row(0, "actions", b"", cause)
