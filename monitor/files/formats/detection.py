"""Tells a file's format by its content, and gives its records stream by stream."""

import os
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, compress, islice
from typing import Literal, NamedTuple, Self

import numpy as np

from monitor.config.settings import HttpSettings
from monitor.core.records.decode import Decoder
from monitor.core.records.mapping import split_path
from monitor.core.results import Received, Results, Stream
from monitor.core.rules import Rules
from monitor.files.formats import framing, tables
from monitor.files.formats.framing import LARGEST_RECORD, Pieces
from monitor.ingest.conversations import conversation_rows, is_conversation
from monitor.ingest.rows import Row
from monitor.ingest.spans.file import SpanFile, is_otlp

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
        elif stream != "predictions" and is_otlp(head):
            return self._converted(self._span_rows(blocks, name))
        else:
            framed = framing.records(blocks, max(self._rules.max_record_bytes, LARGEST_RECORD), name)
            first = next((some for some in framed if some.texts), Pieces([], np.zeros(0, np.int64)))
            if stream != "predictions" and self._holds_conversations(first.texts[:_TRIAL]):
                return self._converted(_conversation_rows(chain([first], framed), os.path.basename(name)))
            pieces = (("actions", some) for some in chain([first], framed))
        return self._by_stream(pieces, stream)

    def _holds_conversations(self, texts: list[bytes]) -> bool:
        """An action may have a field named `messages` too."""
        sources = [Received(text, timestamp=0) for text in texts]
        return any(map(is_conversation, texts)) and not self._decoder.decode("actions", sources, Results())

    def _span_rows(self, blocks: Iterable[bytes], name: str) -> Iterator[Row]:
        spans = SpanFile(self._rules, *self._spans)
        yield from spans.rows(blocks)
        self.warnings += [f"{name}: {warning}" for warning in spans.warnings()]

    def _converted(self, rows: Iterator[Row]) -> Labelled:
        for label, (texts, lines) in _labelled(rows):
            yield label, Pieces(texts if label == "rejected" else self._decoder.exempt_from_map(label, texts), lines)

    def _by_stream(self, pieces: Labelled, stream: Stream | None) -> Labelled:
        for label, some in pieces:
            if label == "rejected":
                yield label, some
            elif stream is None and (predicts := np.array(self._decoder.predicts(some.texts), bool)).any():
                yield "predictions", Pieces(list(compress(some.texts, predicts)), some.lines[predicts])
                yield "actions", Pieces(list(compress(some.texts, ~predicts)), some.lines[~predicts])
            else:
                yield stream or "actions", some


def _conversation_rows(framed: Iterable[Pieces], source: str) -> Iterator[Row]:
    for texts, lines in framed:
        for text, line in zip(texts, lines.tolist(), strict=True):
            yield from conversation_rows(text, line, source)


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
