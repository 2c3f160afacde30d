"""The actions in files of OTLP JSON. A trace's spans may be far apart, so the caller gathers them by their keys."""

from collections.abc import Iterable
from math import inf

from msgspec.structs import replace

from monitor.core.rules import Rules
from monitor.ingest.rows import Row
from monitor.ingest.spans import json
from monitor.ingest.spans.actions import RecordWriter
from monitor.ingest.spans.converter import NO_CALLS, NOT_WHOLE, Converter
from monitor.ingest.spans.nodes import decode_nodes
from monitor.ingest.spans.span import Malformed
from monitor.ingest.spans.trace import NO_SESSION, Trace, Waits
from monitor.wording import counted


class SpanFile:
    def __init__(self, rules: Rules, session_attribute: str | None = None, step_attribute: str | None = None) -> None:
        self._converter = Converter(rules, session_attribute, step_attribute)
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

    def settle(self, fragments: Iterable[bytes]) -> list[Row]:
        """The actions and predictions in all the fragments of one key."""
        nodes = [node for fragment in fragments for node in decode_nodes(fragment)]
        if not any(node.open for node in nodes):
            return []
        trace = Trace(Waits(0, 0))
        for node in nodes:
            trace.add(node, 0)
        settled = [node for node in trace.settle(inf) if node.start]  # in a file, every record needs a time
        self._actions += len(settled)
        self._without_session |= not all(node.session for node in settled)
        return [Row(0, record.stream, record.value) for node in settled for record in self._writer.records(node)]


def _problem(cause: str) -> Row:
    return Row(0, "actions", b"", cause)
