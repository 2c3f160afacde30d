"""Tells a file's format by its content, and gives its records stream by stream."""

from collections.abc import Callable, Iterator
from itertools import chain, compress, islice
from typing import Literal, NamedTuple, Self

import numpy as np

from monitor.config.settings import HttpSettings
from monitor.core.records.decode import Decoder
from monitor.core.records.mapping import split_path
from monitor.core.results import Stream
from monitor.core.rules import Rules
from monitor.files.formats import framing, tables
from monitor.files.formats.framing import LARGEST_RECORD, Pieces
from monitor.files.formats.tables import Row

# What a piece of a file is. The text of a `rejected` one says why it gave no record.
Label = Stream | Literal["rejected"]
LABELS: tuple[Label, ...] = ("predictions", "actions", "rejected")
Labelled = Iterator[tuple[Label, Pieces]]

_MOST_ROWS = 4096
_TRIAL = 16


class SpanAttributes(NamedTuple):
    """The attributes that hold a span's session and step, where they are not the usual ones."""

    session: str | None = None
    step: str | None = None

    @classmethod
    def of(cls, http: HttpSettings) -> Self:
        return cls(http.otlp_session_attribute, http.otlp_step_attribute)


class FileReader:
    def __init__(self, rules: Rules, spans: SpanAttributes, advance: Callable[[int], object]) -> None:
        """`advance` is told how many more of a file's own bytes have been read."""
        self.warnings: list[str] = []
        self._rules = rules
        self._decoder = Decoder(rules)
        self._spans = spans
        self._advance = advance
        mapped = (split_path(paths.get("session_id") or paths.get("*", "")) for paths in rules.fields.values())
        self._session_columns = {"session_id", *(path[0] for path in mapped if path)}

    def read(self, path: str, stream: Stream | None) -> Labelled:
        """A file of one stream, or with None a file of actions in which a row's `type` can make it a prediction."""
        name, blocks = framing.name_of(path), framing.blocks_of(path, self._advance)
        head = next(blocks, b"")
        blocks = chain([head], blocks)
        if found := tables.header(head, self._session_columns):
            pieces = _labelled(tables.rows(blocks, found, name))
        else:
            framed = framing.records(blocks, max(self._rules.max_record_bytes, LARGEST_RECORD), name)
            pieces = (("actions", some) for some in framed)
        return self._by_stream(pieces, stream)

    def _by_stream(self, pieces: Labelled, stream: Stream | None) -> Labelled:
        for label, some in pieces:
            if label == "rejected":
                yield label, some
            elif stream is None and (predicts := np.array(self._decoder.predicts(some.texts), bool)).any():
                yield "predictions", Pieces(list(compress(some.texts, predicts)), some.lines[predicts])
                yield "actions", Pieces(list(compress(some.texts, ~predicts)), some.lines[~predicts])
            else:
                yield stream or "actions", some


def _labelled(rows: Iterator[Row]) -> Labelled:
    while True:
        found: dict[Label, tuple[list[bytes], list[int]]] = {}
        room = framing.BLOCK_BYTES
        for row in islice(rows, _MOST_ROWS):
            texts, lines = found.setdefault("rejected" if row.problem else row.stream, ([], []))
            texts.append(row.problem.encode(errors="replace") if row.problem else row.text)
            lines.append(row.line)
            if (room := room - len(row.text)) < 0:
                break
        if not found:
            return
        for label, (texts, lines) in found.items():
            yield label, Pieces(texts, np.array(lines, np.int64))
