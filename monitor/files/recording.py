"""Files of predictions and actions, as decoded records in the order that a command needs."""

import os
import re
from collections.abc import Callable, Collection, Generator, Iterator, Sequence
from contextlib import closing
from typing import NamedTuple, cast

import numpy as np
from msgspec import Struct
from numpy.typing import ArrayLike
from xxhash import xxh3_64_intdigest

from monitor.checks.finding import Finding
from monitor.core.records.decode import Decoder
from monitor.core.records.types import Event, Record
from monitor.core.results import Problem, Received, Results, Stream
from monitor.core.rules import Rules
from monitor.errors import DivmonError
from monitor.files.formats import framing, mistakes
from monitor.files.formats.detection import LABELS, FileReader, Label, SpanAttributes
from monitor.files.formats.framing import Pieces
from monitor.files.progress import ProgressBar
from monitor.files.sorting import SortedRows, Sorter
from monitor.garbage import uncollected
from monitor.stats.arrays import Floats
from monitor.terminal import printable

Path = str | os.PathLike[str]
STREAMS: tuple[Stream, ...] = ("predictions", "actions")
BATCH_BYTES = 8 << 20
_MOST_LINES = 1 << 40
_SAMPLE = 2000
_SAMPLE_BYTES = 16_384  # a longer record is left out of the sample
_TRIAL = 64
# `export` puts this before a record that had no `ts` of its own.
_KAFKA_TIME = re.compile(rb'\{"ts":([0-9]+)\.([0-9]{3}),"ts_from":"kafka",')


class SortOrder(NamedTuple):
    key_type: str
    keys: Callable[[list[str], list[float]], ArrayLike]  # from records' sessions and times


def session_numbers(sessions: Collection[str]) -> Floats:
    """Hashes, cut to what a float holds exactly. Two sessions may share one."""
    hashes = np.fromiter(map(xxh3_64_intdigest, map(str.encode, sessions)), np.uint64, len(sessions))
    return (hashes >> np.uint64(11)).astype(np.float64)


BY_TIME = SortOrder("f8", lambda _, times: times)
# Complex numbers sort by their real part, then by their imaginary part.
BY_SESSION = SortOrder("c16", lambda sessions, times: session_numbers(sessions) + 1j * np.array(times))


class SortedBatch(NamedTuple):
    """No later batch has a record that precedes one of these. At a tie, predictions come first, then file order."""

    predictions: list[Record]  # and receipts
    actions: list[Record]
    last: float  # the greatest time, or by session the greatest session number
    results: Results  # what decoding found

    def streams(self) -> list[tuple[Stream, list[Record]]]:
        return [("predictions", self.predictions), ("actions", self.actions)]


class _Survey(Struct):
    """What the first pass found in a file."""

    name: str
    count: int = 0
    sample: list[bytes] = []
    readable: bool = False
    problem: Problem | None = None  # the first, if it came before any readable record


class Recording:
    def __init__(
        self,
        predictions: Path | None,
        actions: Sequence[Path],
        rules: Rules,
        progress: ProgressBar,
        as_given: bool = False,
        spans: SpanAttributes | None = None,
    ) -> None:
        """Without `predictions`, the other files may hold them. `as_given` takes two files that look swapped."""
        self._paths = [os.fspath(path) for path in (predictions, *actions) if path is not None]
        self._apart = predictions is not None
        self._decoder = Decoder(rules)
        self._reader = FileReader(rules, spans or SpanAttributes(), progress.advance)
        self._progress = progress
        self._may_be_swapped = self._apart and not as_given
        self._surveys: list[_Survey] = []
        self._has_kafka_times = False

    def batches(self, title: str, ordering: SortOrder, size: int) -> Generator[SortedBatch]:
        """Batches of about `size` bytes. If the files cannot be used, that is raised before the first.

        The problems in the batches' results, with any that the caller adds, are reported at the end, in file order.
        """
        if self._paths.count(framing.STANDARD_INPUT) > 1:
            raise DivmonError("only one of the files can be standard input")
        if self._may_be_swapped and mistakes.swapped_names(*self._paths):
            raise _swapped("their names say so")
        with (
            closing(Sorter[Label](ordering.key_type, LABELS)) as records,
            closing(Sorter[None]("i8")) as problems,
            closing(self._progress),
            uncollected(),
        ):
            self._progress.stage("Reading", _size(self._paths), "B")
            self._surveys = [self._read(number, ordering, records) for number in range(len(self._paths))]
            self._refuse_unusable()
            self._progress.stage(title, sum(survey.count for survey in self._surveys), " records")
            for rows in records.batches(size):
                batch = self._decoded(rows, restore_times=self._has_kafka_times and ordering is BY_SESSION)
                yield batch
                self._note(batch.results, problems)
                self._progress.advance(batch.results.read.total())
            self._progress.close()
            for noted in problems.batches(size):
                self._progress.warn([text.decode() for text in noted[None].texts])

    def check(self, needs_predictions: bool = False) -> Iterator[Finding]:
        """What is amiss with the files as wholes, once they have been read."""
        first, last = self._surveys[0], self._surveys[-1]
        if self._apart and first.count and (first.count, first.sample) == (last.count, last.sample):
            message = f"{first.name} and {last.name} hold the same records, so each was compared with itself"
            yield Finding("fail", "files", message, "give the predictions and then the actions, or one file just once")
        for survey in self._surveys[0 if needs_predictions else self._apart :]:
            if not survey.count:
                yield Finding(
                    "fail", "files", f"{survey.name} holds no record or tool call", "check what was meant to write it"
                )
        yield from (Finding("warn", "files", warning) for warning in self._reader.warnings)

    def _read(self, number: int, ordering: SortOrder, sorter: Sorter[Label]) -> _Survey:
        survey = _Survey(framing.name_of(self._paths[number]))
        stream = STREAMS[number] if self._apart else None
        for label, pieces in self._reader.read(self._paths[number], stream):
            texts, offsets = pieces.texts, pieces.lines + (number * _MOST_LINES - self._first(label))
            sorter.add(label, ordering.keys(*self._places(label, texts)), texts, offsets)
            survey.count += len(texts)
            if label == stream:
                survey.sample += [text for text in texts[: _SAMPLE - len(survey.sample)] if len(text) < _SAMPLE_BYTES]
            self._try(label, pieces, survey)
        return survey

    def _places(self, label: Label, texts: list[bytes]) -> tuple[list[str], list[float]]:
        if label == "rejected":
            return [""] * len(texts), [0.0] * len(texts)
        sessions, times = self._decoder.places(label, texts)
        if b'"ts_from":"kafka"' in b"".join(texts):
            self._has_kafka_times = True
            sources = (_with_kafka_time(text, 0) for text in texts)
            times = [ts or (source.timestamp or 0) / 1000 for ts, source in zip(times, sources, strict=True)]
        return sessions, times

    def _try(self, label: Label, pieces: Pieces, survey: _Survey) -> None:
        """Decode records until one is readable."""
        for start in range(0, len(pieces.texts), _TRIAL):
            if survey.readable:
                break
            texts, lines = pieces.texts[start : start + _TRIAL], pieces.lines[start : start + _TRIAL]
            batch = self._decoded({label: SortedRows(lines, texts, lines)}, self._has_kafka_times)
            survey.readable = bool(batch.predictions or batch.actions)
            survey.problem = survey.problem or next(iter(batch.results.rejections), None)

    def _refuse_unusable(self) -> None:
        if self._may_be_swapped:
            samples = (list(map(Received, survey.sample)) for survey in self._surveys)
            decoded = (self._decoder.decode("predictions", sample, Results()) for sample in samples)
            if evidence := mistakes.swapped_records(*decoded):
                raise _swapped(evidence)
        for survey in self._surveys:
            if survey.problem and not survey.readable:
                raise DivmonError(printable(mistakes.unreadable(survey.name, survey.problem)))

    def _decoded(self, rows: dict[Label, SortedRows], restore_times: bool) -> SortedBatch:
        results = Results()
        records: dict[Label, list[Record]] = {"predictions": [], "actions": []}
        for label, (_, texts, lines) in rows.items():
            if label == "rejected":
                self._reject(texts, lines.tolist(), results)
            else:
                sources = list(map(_with_kafka_time if restore_times else Received, texts, lines.tolist()))
                records[label] = self._decoder.decode(label, sources, results)
        last = max(float(some.keys[-1].real) for some in rows.values())
        return SortedBatch(records["predictions"], records["actions"], last, results)

    def _reject(self, causes: list[bytes], places: list[int], results: Results) -> None:
        """For rows, spans and conversations that gave no record."""
        for cause, place in zip(causes, places, strict=True):
            stream: Stream = "predictions" if self._apart and place < _MOST_LINES else "actions"
            source = Received(b"", place - self._first(stream))
            results.read[stream] += 1
            results.rejections.append(Problem(stream, 0, source, "invalid_field", cause.decode()))

    def _note(self, results: Results, problems: Sorter[None]) -> None:
        remarks = [(one, "; it is paired by its name alone" if one.paired else "") for one in results.rejections]
        remarks += [(one, "; the prediction is used without it") for one in results.bad_confidences]
        places, messages = [], []
        for problem, remark in remarks:
            places.append(problem.source.offset + self._first(problem.stream))
            number, line = divmod(places[-1], _MOST_LINES)
            messages.append(printable(f"{self._surveys[number].name} line {line}: {problem.detail}{remark}").encode())
        problems.add(None, places, messages)

    def _first(self, label: Label) -> int:
        """A record's `offset` is its line, counted on from the first file that is meant for its stream."""
        return _MOST_LINES if self._apart and label == "actions" else 0


def actions_by_session(
    paths: Sequence[Path], rules: Rules, progress: ProgressBar | None = None, spans: SpanAttributes | None = None
) -> Iterator[Event]:
    """The actions of these files, in bounded memory. Each session's come together, in order of `ts`."""
    progress = progress or ProgressBar()
    recording = Recording(None, paths, rules, progress, spans=spans)
    for batch in recording.batches("Learning", BY_SESSION, BATCH_BYTES):
        yield from cast(list[Event], batch.actions)
    progress.warn([printable(finding.message) for finding in recording.check()])


def _with_kafka_time(text: bytes, line: int) -> Received:
    """The record as a worker received it."""
    found = _KAFKA_TIME.match(text)
    return Received(b"{" + text[found.end() :], line, None, int(found[1] + found[2])) if found else Received(text, line)


def _swapped(evidence: str) -> DivmonError:
    remedy = "give the predictions first and the actions second, or add --as-given"
    return DivmonError(f"the two files look swapped ({evidence}); {remedy}")


def _size(paths: list[str]) -> int | None:
    for path in paths:
        if path != framing.STANDARD_INPUT and not os.path.exists(path):
            raise DivmonError(f"cannot read {path}: there is no such file")
    return sum(map(os.path.getsize, paths)) if all(map(os.path.isfile, paths)) else None
