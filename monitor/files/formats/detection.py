"""Tells a file's form by its content, and gives its records stream by stream."""

import os
import re
from collections.abc import Iterator
from itertools import chain, compress, islice
from typing import Literal

import numpy as np
from msgspec.structs import replace

from monitor.config.settings import HttpSettings
from monitor.core.decode import Decoder
from monitor.core.records.mapping import split_path
from monitor.core.results import Received, Results, Stream
from monitor.core.rules import Rules
from monitor.errors import DivmonError
from monitor.files.formats import framing, tables
from monitor.files.formats.framing import LARGEST_RECORD, Pieces
from monitor.files.formats.logs import LogReader, form_of
from monitor.files.progress import ProgressBar
from monitor.ingest.rows import Row, bad_row

# What a piece of a file is. The text of a `rejected` one says why it gave no record.
Label = Stream | Literal["rejected"]
LABELS: tuple[Label, ...] = ("predictions", "actions", "rejected")
Labelled = Iterator[tuple[Label, Pieces]]

BASELINES, REVIEWS = "baselines.jsonl", "reviews.jsonl"  # in the folder that `divmon export` writes
_MOST_ROWS = 4096
_TRIAL = 16
# A rotated log has a number or a date after its ending. Other compressions are listed so that they get a warning.
_READ_IN_FOLDERS = re.compile(r"(?i).+\.((jsonl?|ndjson|csv|tsv|log)([.-]\d[\d_-]*)?(\.(gz|zst|bz2|xz|zip))?|eval)")
# What coding agents and `divmon export` keep beside their logs. A tool's saved result could pass for a log.
_BESIDE_LOGS = re.compile(rf"\..*|tool-results|tool-outputs|.*\.meta\.json|sessions-index\.json|{BASELINES}|{REVIEWS}")


class UnknownForm(DivmonError):
    """A file in a folder begins with nothing that can be read."""


def exported(folder: str, name: str) -> str | None:
    """The path of an export's baselines or reviews, if `folder` is one that has any."""
    path = os.path.join(folder, name)
    return path if os.path.isfile(path) and os.path.getsize(path) else None


def with_published(rules: Rules, folder: str) -> Rules:
    """Rules that name no baselines take those of the export."""
    return replace(rules, baseline=rules.baseline or exported(folder, BASELINES))


def files_in(folder: str) -> list[str]:
    """Each once, however many links lead to it."""

    def refuse(error: OSError) -> None:
        raise DivmonError(f"cannot read {error.filename}: {error.strerror}")

    def is_new(parent: str, name: str) -> bool:
        real = os.path.realpath(os.path.join(parent, name))
        if real in seen or _BESIDE_LOGS.fullmatch(name):
            return False
        seen.add(real)
        return True

    found: list[str] = []
    seen = {os.path.realpath(folder)}
    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        folders[:] = (name for name in sorted(folders) if is_new(parent, name))
        wanted = (name for name in sorted(names) if _READ_IN_FOLDERS.fullmatch(name) and is_new(parent, name))
        found += filter(os.path.isfile, (os.path.join(parent, name) for name in wanted))
    return sorted(found)


class FileReader:
    """A piece's `lines` are its places: its line, plus the `origin` that was given for its file."""

    def __init__(self, rules: Rules, http: HttpSettings, progress: ProgressBar) -> None:
        self.logs = LogReader(rules, http)
        self._rules = rules
        self._decoder = Decoder(rules)
        self._progress = progress
        mapped = (split_path(paths.get("session_id") or paths.get("*", "")) for paths in rules.fields.values())
        self._session_columns = {"session_id", "messages", *(path[0] for path in mapped if path)}
        self._time_fields = {"ts", *(paths.get("ts", "ts") for paths in rules.fields.values())}

    def read(self, path: str, stream: Stream | None, origin: int, in_folder: bool = False) -> Labelled:
        """A file of one stream, or with None a file of actions in which a row's `type` can make it a prediction."""
        try:
            pieces = self._framed(path, origin)
            head = list(_until_a_value(pieces))
        except DivmonError as error:
            raise UnknownForm(str(error)) if in_folder else error from None
        first = head[-1][1].texts if head and head[-1][0] != "rejected" else []
        pieces = chain(head, pieces)
        # Such a number could also be seconds since some start, so a file's first record decides for all.
        if first and tables.with_epoch_time(first[0], self._time_fields):
            pieces = self._dated(pieces)
        # An action may have a field named `messages` too.
        if stream != "predictions" and not self._has_record(first[:_TRIAL]) and (form := form_of(first)):
            return self._converted(self.logs.add(_rows(pieces), form, path))
        if in_folder and head and not self._has_record(first):
            raise UnknownForm(f"{path} is in no form that divmon reads")
        return self._by_stream(pieces, stream)

    def finish(self) -> Labelled:
        """The records of conversations and traces, which may be spread over several files."""
        return self._converted(self.logs.rows(self._progress))

    def _framed(self, path: str, origin: int) -> Labelled:
        name, blocks = framing.name_of(path), framing.blocks_of(path, self._progress.advance)
        head = next(blocks, b"")
        blocks = chain([head], blocks)
        if found := tables.header(head, self._session_columns):
            pieces = _labelled(tables.rows(blocks, found, name))
        else:
            limit = max(self._rules.max_record_bytes, LARGEST_RECORD)
            pieces = (("actions", some) for some in framing.records(blocks, limit, name))
        return ((label, Pieces(texts, lines + origin)) for label, (texts, lines) in pieces if texts)

    def _dated(self, pieces: Labelled) -> Labelled:
        for label, (texts, lines) in pieces:
            yield label, Pieces([tables.with_epoch_time(text, self._time_fields) or text for text in texts], lines)

    def _has_record(self, texts: list[bytes]) -> bool:
        sources = [Received(text, timestamp=0) for text in texts]
        return any(self._decoder.decode(stream, sources, Results()) for stream in ("actions", "predictions"))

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


def _until_a_value(pieces: Labelled) -> Labelled:
    for label, some in islice(pieces, _TRIAL):
        yield label, some
        if label != "rejected":
            return


def _rows(pieces: Labelled) -> Iterator[Row]:
    for label, (texts, lines) in pieces:
        for text, line in zip(texts, lines.tolist(), strict=True):
            yield bad_row(line, text.decode()) if label == "rejected" else Row(line, "actions", text)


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
