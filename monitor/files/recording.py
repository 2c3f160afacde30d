"""Files of predictions and actions, as decoded records in the order that a command needs."""

import os
import re
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from itertools import compress
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from numpy.typing import ArrayLike

from monitor.checks.finding import Finding
from monitor.config.settings import HttpSettings
from monitor.core.decode import Decoder
from monitor.core.records.types import Event, Record
from monitor.core.results import Problem, Received, Results, Stream
from monitor.core.rules import Rules
from monitor.errors import DivmonError
from monitor.files.formats import framing, mistakes
from monitor.files.formats.detection import LABELS, FileReader, Label, Labelled, UnknownForm, files_in
from monitor.files.formats.framing import Pieces
from monitor.files.formats.logs import MOST_LINES
from monitor.files.progress import ProgressBar
from monitor.files.sorting import SortedRows, Sorter, session_keys
from monitor.garbage import uncollected
from monitor.terminal import printable
from monitor.wording import counted

Path = str | os.PathLike[str]
STREAMS: tuple[Stream, ...] = ("predictions", "actions")
BATCH_BYTES = 8 << 20
_SAMPLE = 2000
_SAMPLE_BYTES = 16_384  # a longer record is left out of the sample
_TRIAL = 64
# `export` puts this before a record that had no `ts` of its own.
_KAFKA_TIME = re.compile(rb'\{"ts":([0-9]+)\.([0-9]{3}),"ts_from":"kafka",')


class SortOrder(NamedTuple):
    key_type: str
    keys: Callable[[list[str], list[float]], ArrayLike]  # from records' sessions and times


BY_TIME = SortOrder("f8", lambda _, times: times)
BY_SESSION = SortOrder("c16", session_keys)


class SortedBatch(NamedTuple):
    """No later batch has a record that precedes one of these. At a tie, predictions come first, then file order."""

    predictions: list[Record]  # and receipts
    actions: list[Record]
    last: float  # the greatest time, or by session the greatest session number
    results: Results  # what decoding found

    def streams(self) -> list[tuple[Stream, list[Record]]]:
        return [("predictions", self.predictions), ("actions", self.actions)]


class _Survey(Struct):
    """What the first pass found in a file or a folder."""

    name: str
    count: int = 0
    sample: list[bytes] = []
    readable: bool = False
    problem: Problem | None = None  # the first, if it came before any readable record


class _File(NamedTuple):
    path: str
    given: int  # which of the recording's paths it is, or lies in
    stream: Stream | None
    in_folder: bool


class Recording:
    def __init__(
        self,
        predictions: Path | None,
        actions: Sequence[Path],
        rules: Rules,
        progress: ProgressBar,
        as_given: bool = False,
        http: HttpSettings | None = None,
    ) -> None:
        """Without `predictions`, the other files may hold them. `as_given` takes two files that look swapped.

        `http` may name the attributes that hold a span's session and step.
        """
        self._paths = [os.fspath(path) for path in (predictions, *actions) if path is not None]
        self._apart = predictions is not None
        self._decoder = Decoder(rules, notices=True)
        self._reader = FileReader(rules, http or HttpSettings(), progress)
        self._progress = progress
        self._may_be_swapped = self._apart and not as_given
        self._surveys = [_Survey(framing.name_of(path)) for path in self._paths]
        self._files = [file for number in range(len(self._paths)) for file in self._listed(number)]
        self._given = np.array([file.given for file in self._files], np.int64)
        self._skipped: list[str] = []
        self._has_kafka_times = False

    def batches(
        self, title: str, ordering: SortOrder, size: int, study: Callable[[Iterator[Event]], object] | None = None
    ) -> Generator[SortedBatch]:
        """Batches of about `size` bytes. If the files cannot be used, that is raised before the first.

        The problems in the batches' results, with any that the caller adds, are reported at the end, in file order.
        `study` is given all the events before that, session by session, so that the files are read only once.
        """
        if self._paths.count(framing.STANDARD_INPUT) > 1:
            raise DivmonError("only one of the files can be standard input")
        if self._may_be_swapped and mistakes.swapped_names(*self._paths):
            raise _swapped("their names say so")
        with (
            closing(Sorter[Label](ordering.key_type, LABELS)) as records,
            closing(Sorter[None]("i8")) as problems,
            closing(self._reader.logs),
            closing(self._progress),
            uncollected(),
        ):
            self._read(ordering, records)
            self._refuse_unusable()
            if study is not None:
                study(_events(self._batches("Learning", ordering, records, size)))
            for batch in self._batches(title, ordering, records, size):
                yield batch
                self._note(batch.results, problems)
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
                message = f"{survey.name} holds no record or tool call"
                yield Finding("fail", "files", message, "check what was meant to write it")
        yield from (Finding("warn", "files", warning) for warning in self._reader.logs.warnings())
        if self._skipped:
            message = f"{counted(len(self._skipped), 'file')} left out; the first: {self._skipped[0]}"
            yield Finding("warn", "files", message, "give such a file alone, to be told more")

    def _batches(self, title: str, ordering: SortOrder, records: Sorter[Label], size: int) -> Iterator[SortedBatch]:
        self._progress.stage(title, sum(survey.count for survey in self._surveys), " records")
        for rows in records.batches(size):
            batch = self._decoded(rows, restore_times=self._has_kafka_times and ordering is BY_SESSION)
            yield batch
            self._progress.advance(batch.results.read.total())

    def _listed(self, number: int) -> list[_File]:
        path = self._paths[number]
        stream = STREAMS[number] if self._apart else None
        if stream != "predictions" and path != framing.STANDARD_INPUT and os.path.isdir(path):
            predicts = {one: os.path.basename(one).lower().startswith("predictions") for one in files_in(path)}
            stream = "actions" if any(predicts.values()) else stream
            return [_File(one, number, "predictions" if own else stream, True) for one, own in predicts.items()]
        if path != framing.STANDARD_INPUT and not os.path.exists(path):
            raise DivmonError(f"cannot read {path}: there is no such file")
        return [_File(path, number, stream, False)]

    def _read(self, ordering: SortOrder, sorter: Sorter[Label]) -> None:
        paths = [file.path for file in self._files]
        size = sum(map(os.path.getsize, paths)) if all(map(os.path.isfile, paths)) else None
        self._progress.stage("Reading", size, "B")
        # Predictions come last, when it is known whether a conversation needs their times.
        for number, file in sorted(enumerate(self._files), key=lambda item: item[1].stream == "predictions"):
            try:
                pieces = self._reader.read(file.path, file.stream, number * MOST_LINES, file.in_folder)
            except UnknownForm as error:
                self._skipped.append(str(error))
            else:
                self._sort(pieces, ordering, sorter, file.stream == "predictions" and self._reader.logs.has_untimed)
        self._sort(self._reader.finish(), ordering, sorter)

    def _sort(self, pieces: Labelled, ordering: SortOrder, sorter: Sorter[Label], set_times: bool = False) -> None:
        for label, (texts, places) in pieces:
            sessions, times = self._places(label, texts)
            sorter.add(label, ordering.keys(sessions, times), texts, places - self._first(label))
            if set_times:
                opening = [b"session-end" not in text for text in texts]
                self._reader.logs.begin_after(list(compress(sessions, opening)), list(compress(times, opening)))
            given = self._given[places // MOST_LINES]
            for number in np.flatnonzero(np.bincount(given)).tolist():
                own = given == number
                self._survey(label, Pieces(list(compress(texts, own.tolist())), places[own] % MOST_LINES), number)

    def _places(self, label: Label, texts: list[bytes]) -> tuple[list[str], list[float]]:
        if label == "rejected":
            return [""] * len(texts), [0.0] * len(texts)
        sessions, times = self._decoder.places(label, texts)
        if b'"ts_from":"kafka"' in b"".join(texts):
            self._has_kafka_times = True
            sources = (_with_kafka_time(text, 0) for text in texts)
            times = [ts or (source.timestamp or 0) / 1000 for ts, source in zip(times, sources, strict=True)]
        return sessions, times

    def _survey(self, label: Label, pieces: Pieces, number: int) -> None:
        survey = self._surveys[number]
        survey.count += len(pieces.texts)
        if self._apart and label == STREAMS[number]:
            survey.sample += [one for one in pieces.texts[: _SAMPLE - len(survey.sample)] if len(one) < _SAMPLE_BYTES]
        # Records are decoded until one is readable.
        for start in range(0, len(pieces.texts), _TRIAL):
            if survey.readable:
                break
            texts, lines = pieces.texts[start : start + _TRIAL], pieces.lines[start : start + _TRIAL]
            batch = self._decoded({label: SortedRows(lines, texts, lines)}, self._has_kafka_times)
            problems = batch.results.rejections
            survey.readable = sum(not problem.paired for problem in problems) < len(texts)
            survey.problem = survey.problem or next(iter(problems), None)

    def _refuse_unusable(self) -> None:
        if self._may_be_swapped:
            samples = (list(map(Received, survey.sample)) for survey in self._surveys)
            decoded = (self._decoder.decode("predictions", sample, Results()) for sample in samples)
            if evidence := mistakes.swapped_records(*decoded):
                raise _swapped(evidence)
        for survey in self._surveys:
            if survey.problem and not survey.readable:
                raise DivmonError(printable(mistakes.unreadable(survey.name, survey.problem)))
        if self._skipped and len(self._skipped) == sum(file.in_folder for file in self._files):
            raise DivmonError(printable(f"no file can be read: {self._skipped[0]}; it reads {mistakes.KNOWN_FORMS}"))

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
            stream: Stream = "predictions" if self._apart and place < MOST_LINES else "actions"
            source = Received(b"", place - self._first(stream))
            results.read[stream] += 1
            results.rejections.append(Problem(stream, 0, source, "invalid_field", cause.decode()))

    def _note(self, results: Results, problems: Sorter[None]) -> None:
        remarks = [(one, "; it is paired by its name alone" if one.paired else "") for one in results.rejections]
        remarks += [(one, "; the prediction is used without it") for one in results.bad_confidences]
        places, messages = [], []
        for problem, remark in remarks:
            places.append(problem.source.offset + self._first(problem.stream))
            number, line = divmod(places[-1], MOST_LINES)
            message = f"{framing.name_of(self._files[number].path)} line {line}: {problem.detail}{remark}"
            messages.append(printable(message).encode())
        problems.add(None, places, messages)

    def _first(self, label: Label) -> int:
        """A record's `offset` is its line, counted on from the first file that is meant for its stream."""
        return MOST_LINES if self._apart and label == "actions" else 0


def actions_by_session(
    paths: Sequence[Path],
    rules: Rules,
    progress: ProgressBar | None = None,
    http: HttpSettings | None = None,
    *,
    predictions: bool = False,
) -> Iterator[Event]:
    """The actions of these files, and perhaps their `predictions`. Each session's come together, in order of `ts`."""
    progress = progress or ProgressBar()
    recording = Recording(None, paths, rules, progress, http=http)
    events = _events(recording.batches("Learning", BY_SESSION, BATCH_BYTES))
    yield from (event for event in events if predictions or event.is_action)
    progress.warn([finding.message for finding in recording.check()])


def _events(batches: Iterator[SortedBatch]) -> Iterator[Event]:
    for batch in batches:
        records = batch.predictions + batch.actions
        keys = session_keys([record.session_id for record in records], [record.ts for record in records])
        for record in map(records.__getitem__, keys.argsort(kind="stable").tolist()):
            if isinstance(record, Event):
                yield record


def _with_kafka_time(text: bytes, line: int) -> Received:
    """The record as a worker received it."""
    found = _KAFKA_TIME.match(text)
    return Received(b"{" + text[found.end() :], line, None, int(found[1] + found[2])) if found else Received(text, line)


def _swapped(evidence: str) -> DivmonError:
    remedy = "give the predictions first and the actions second, or add --as-given"
    return DivmonError(f"the two files look swapped ({evidence}); {remedy}")
