"""The actions in a file of OTLP JSON. A trace's spans may be far apart in it, so they are sorted on disk."""

import re
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import groupby
from math import inf
from operator import itemgetter

from msgspec.structs import replace

from monitor.core.rules import Rules
from monitor.errors import DivmonError
from monitor.ingest.rows import Row
from monitor.ingest.spans import framing, json
from monitor.ingest.spans.converter import NO_CALLS, NOT_WHOLE, Converted, Converter
from monitor.ingest.spans.nodes import decode_nodes
from monitor.ingest.spans.span import Malformed
from monitor.ingest.spans.trace import NO_SESSION, Trace, Waits
from monitor.wording import counted

_OPENING = re.compile(rb'^[\s\[]{0,200}\{\s*"resource_?[sS]pans"\s*:', re.MULTILINE)
# A Collector may write its metrics and logs to the same file.
_OTHER_SIGNAL = re.compile(rb'[\s\[]*\{\s*"resource(Metrics|Logs)"\s*:')


def is_otlp(head: bytes) -> bool:
    """Whether a file that starts so holds OTLP. Its first line may be damaged."""
    second = head.find(b"\n") + 1
    return bool(_OPENING.match(head) or _OPENING.match(head, second) or _OTHER_SIGNAL.match(head))


class SpanFile:
    def __init__(self, rules: Rules, session_attribute: str | None = None, step_attribute: str | None = None) -> None:
        self._converter = Converter(replace(rules, fields={}), session_attribute, step_attribute)
        self._spans = self._actions = self._withheld = 0
        self._without_session = False

    def rows(self, blocks: Iterable[bytes]) -> Iterator[Row]:
        """In no order. An action's line is where the first request with a span of its trace starts."""
        try:
            with closing(sqlite3.connect("")) as table:  # a private file, deleted as it is closed
                table.execute("CREATE TABLE fragments (key, line, open, nodes)")
                for line, request in framing.requests(blocks):
                    try:
                        converted = self._convert(request)
                    except Malformed as error:
                        yield Row(line, "actions", b"", str(error))
                        continue
                    yield from (Row(line, "actions", action.value) for action in converted.actions)
                    yield from (Row(line, "actions", b"", bad.cause) for bad in converted.bad)
                    pieces = converted.lasting + converted.passing
                    rows = ((piece.key, line, piece.open, bytes(piece.nodes)) for piece in pieces)
                    table.executemany("INSERT INTO fragments VALUES (?, ?, ?, ?)", rows)
                for _, trace in groupby(table.execute("SELECT * FROM fragments ORDER BY key, rowid"), itemgetter(0)):
                    yield from self._settled(list(trace))
        except sqlite3.OperationalError as error:
            raise DivmonError(f"cannot sort the spans on disk ({error}); set TMPDIR to a folder with room") from None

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

    def _convert(self, request: bytes | Malformed) -> Converted:
        if isinstance(request, Malformed):
            raise request
        converted = self._converter.convert(json.read(request, self._converter.wanted))
        self._spans += converted.spans
        self._actions += len(converted.actions)
        self._withheld += converted.withheld
        return converted

    def _settled(self, fragments: list[tuple[str, int, bool, bytes]]) -> Iterator[Row]:
        if any(is_open for _, _, is_open, _ in fragments):
            trace = Trace(Waits(0, 0))
            for *_, nodes in fragments:
                for node in decode_nodes(nodes):
                    trace.add(node, 0)
            for node in trace.settle(inf):
                self._actions += 1
                self._without_session |= not node.session
                for action in self._converter.writer.actions(node):
                    yield Row(fragments[0][1], "actions", action.value)
