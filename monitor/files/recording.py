"""A file of predictions and a file of actions, as decoded records in the order that a command needs."""

import gc
import os
from collections.abc import Callable, Collection, Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import NamedTuple, cast

import numpy as np
from msgspec import Struct
from numpy.typing import ArrayLike
from xxhash import xxh3_64_intdigest

from monitor.core.records.decode import Decoder
from monitor.core.records.types import Event, Record
from monitor.core.results import Problem, Received, Results, Stream
from monitor.core.rules import Rules
from monitor.errors import DivmonError
from monitor.files import framing, mistakes
from monitor.files.progress import ProgressBar
from monitor.files.sorting import Rows, Sorter
from monitor.stats.arrays import Floats
from monitor.terminal import printable

Path = str | os.PathLike[str]
STREAMS: tuple[Stream, ...] = ("predictions", "actions")
BATCH_BYTES = 8 << 20
_MOST_LINES = 1 << 40
_SAMPLE = 2000
_SAMPLE_BYTES = 16_384  # a longer record is left out of the sample
_TRIAL = 64


class Ordering(NamedTuple):
    key_type: str
    keys: Callable[[list[str], list[float]], ArrayLike]  # from records' sessions and times


def session_numbers(sessions: Collection[str]) -> Floats:
    """Hashes, cut to what a float holds exactly. Two sessions may share one."""
    hashes = np.fromiter(map(xxh3_64_intdigest, map(str.encode, sessions)), np.uint64, len(sessions))
    return (hashes >> np.uint64(11)).astype(np.float64)


BY_TIME = Ordering("f8", lambda _, times: times)
# Complex numbers sort by their real part, then by their imaginary part.
BY_SESSION = Ordering("c16", lambda sessions, times: session_numbers(sessions) + 1j * np.array(times))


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

    count: int = 0
    sample: list[Received] = []
    readable: bool = False
    problem: Problem | None = None  # the first, if it came before any readable record


class Recording:
    def __init__(
        self, predictions: Path | None, actions: Sequence[Path], rules: Rules, progress: ProgressBar, as_given: bool
    ) -> None:
        """`as_given` takes the files in this order even if they look swapped."""
        self._files: list[tuple[Stream, str]] = [("actions", os.fspath(path)) for path in actions]
        if predictions is not None:
            self._files.insert(0, ("predictions", os.fspath(predictions)))
        self._rules = rules
        self._decoder = Decoder(rules)
        self._progress = progress
        self._as_given = as_given or predictions is None

    def batches(self, title: str, ordering: Ordering, size: int) -> Generator[SortedBatch]:
        """Batches of about `size` bytes. If the files cannot be used, that is raised before the first.

        The problems in the batches' results, with any that the caller adds, are reported at the end, in file order.
        """
        paths = [path for _, path in self._files]
        if paths.count(framing.STANDARD_INPUT) > 1:
            raise DivmonError("only one of the files can be standard input")
        if not self._as_given and mistakes.swapped_names(*paths):
            raise _swapped("their names say so")
        with (
            closing(Sorter[Stream](ordering.key_type, STREAMS)) as records,
            closing(Sorter[None]("i8")) as problems,
            closing(self._progress),
            _uncollected(),
        ):
            self._progress.stage("Reading", _size(paths), "B")
            surveys = [self._read(number, ordering, records) for number in range(len(paths))]
            self._check(surveys)
            self._progress.stage(title, sum(survey.count for survey in surveys), " records")
            for batch in records.batches(size):
                results = Results()
                predictions, actions = (
                    self._decoder.decode(stream, _sources(batch[stream]), results) if stream in batch else []
                    for stream in STREAMS
                )
                yield SortedBatch(
                    predictions, actions, max(float(rows.keys[-1].real) for rows in batch.values()), results
                )
                self._note(results.rejections, "", problems)
                self._note(results.bad_confidences, "; the prediction is used without it", problems)
                self._progress.advance(results.read.total())
            self._progress.close()
            for noted in problems.batches(size):
                self._progress.warn([text.decode() for text in noted[None].texts])

    def _note(self, found: list[Problem], remark: str, problems: Sorter[None]) -> None:
        places, messages = [], []
        for problem in found:
            places.append(problem.source.offset + self._first(problem.stream))
            number, line = divmod(places[-1], _MOST_LINES)
            name = framing.name_of(self._files[number][1])
            messages.append(printable(f"{name} line {line}: {problem.detail}{remark}").encode())
        problems.add(None, places, messages)

    def _first(self, stream: Stream) -> int:
        """A record's `offset` is its line, counted on from the first file that can hold its stream."""
        return _MOST_LINES if stream == "actions" and self._files[0][0] == "predictions" else 0

    def _read(self, number: int, ordering: Ordering, sorter: Sorter[Stream]) -> _Survey:
        survey, (stream, path) = _Survey(), self._files[number]
        for texts, lines in framing.read(path, self._rules.max_record_bytes, self._progress.advance):
            offsets = lines + (number * _MOST_LINES - self._first(stream))
            sorter.add(stream, ordering.keys(*self._decoder.places(stream, texts)), texts, offsets)
            survey.count += len(texts)
            survey.sample += [
                Received(text) for text in texts[: _SAMPLE - len(survey.sample)] if len(text) < _SAMPLE_BYTES
            ]
            for start in range(0, len(texts), _TRIAL):
                if survey.readable:
                    break
                results = Results()
                sources = list(map(Received, texts[start : start + _TRIAL], lines[start : start + _TRIAL].tolist()))
                survey.readable = bool(self._decoder.decode(stream, sources, results))
                survey.problem = survey.problem or next(iter(results.rejections), None)
        return survey

    def _check(self, surveys: list[_Survey]) -> None:
        samples = (self._decoder.decode("predictions", survey.sample, Results()) for survey in surveys)
        if not self._as_given and (evidence := mistakes.swapped_records(*samples)):
            raise _swapped(evidence)
        for (_, path), survey in zip(self._files, surveys, strict=True):
            if survey.problem and not survey.readable:
                raise DivmonError(mistakes.unreadable(framing.name_of(path), survey.problem, self._rules))


def actions_by_session(paths: Sequence[Path], rules: Rules, progress: ProgressBar | None = None) -> Iterator[Event]:
    """The actions of these files, in bounded memory. Each session's come together, in order of `ts`."""
    recording = Recording(None, paths, rules, progress or ProgressBar(), as_given=True)
    for batch in recording.batches("Learning", BY_SESSION, BATCH_BYTES):
        yield from cast(list[Event], batch.actions)


def _swapped(evidence: str) -> DivmonError:
    remedy = "give the predictions first and the actions second, or add --as-given"
    return DivmonError(f"the two files look swapped ({evidence}); {remedy}")


def _size(paths: list[str]) -> int | None:
    for path in paths:
        if path != framing.STANDARD_INPUT and not os.path.exists(path):
            raise DivmonError(f"cannot read {path}: there is no such file")
    return sum(map(os.path.getsize, paths)) if all(map(os.path.isfile, paths)) else None


def _sources(rows: Rows) -> list[Received]:
    return list(map(Received, rows.texts, rows.lines.tolist()))


@contextmanager
def _uncollected() -> Iterator[None]:
    """Records form no cycles, so looking for them only costs time."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()
