"""A file of predictions and a file of actions, as decoded records in the order that a command needs."""

import gc
import os
from collections.abc import Callable, Collection, Generator, Iterator
from contextlib import closing, contextmanager
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from numpy.typing import ArrayLike
from xxhash import xxh3_64_intdigest

from monitor.core.records.decode import Decoder
from monitor.core.records.types import Record
from monitor.core.results import Problem, Received, Results, Stream
from monitor.core.rules import Rules
from monitor.errors import DivmonError
from monitor.files import framing, mistakes
from monitor.files.progress import ProgressBar
from monitor.files.sorting import Rows, Sorter
from monitor.stats.arrays import Floats
from monitor.terminal import printable

Path = str | os.PathLike[str]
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
    """No later slab has a record that precedes one of these. At a tie, predictions come first, then file order."""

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
    def __init__(self, predictions: Path, actions: Path, rules: Rules, progress: ProgressBar, as_given: bool) -> None:
        """`as_given` takes the files in this order even if they look swapped."""
        self._paths: dict[Stream, str] = {"predictions": os.fspath(predictions), "actions": os.fspath(actions)}
        self._rules = rules
        self._decoder = Decoder(rules)
        self._progress = progress
        self._as_given = as_given

    def slabs(self, title: str, ordering: Ordering, size: int) -> Generator[SortedBatch]:
        """Slabs of about `size` bytes. If the files cannot be used, that is raised before the first.

        The problems in the slabs' results, with any that the caller adds, are reported at the end, in file order.
        """
        if all(path == framing.STANDARD_INPUT for path in self._paths.values()):
            raise DivmonError("only one of the two files can be standard input")
        if mistakes.swapped_names(*self._paths.values()):
            self._refuse_swap("their names say so")
        with (
            closing(Sorter[Stream](ordering.key_type)) as records,
            closing(Sorter[None]("i8")) as problems,
            closing(self._progress),
            _uncollected(),
        ):
            self._progress.stage("Reading", self._size(), "B")
            surveys = {stream: self._read(stream, ordering, records) for stream in self._paths}
            self._check(surveys)
            self._progress.stage(title, sum(survey.count for survey in surveys.values()), " records")
            for batch in records.batches(size):
                results = Results()
                predictions, actions = (
                    self._decoder.decode(stream, _sources(batch[stream]), results) if stream in batch else []
                    for stream in self._paths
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
        places = [(problem.stream == "actions") << 62 | problem.source.offset for problem in found]
        messages = (f"{self._name(one.stream)} {mistakes.described(one, self._rules)}{remark}" for one in found)
        problems.add(None, places, [printable(message).encode() for message in messages])

    def _name(self, stream: Stream) -> str:
        return framing.name_of(self._paths[stream])

    def _size(self) -> int | None:
        for path in self._paths.values():
            if path != framing.STANDARD_INPUT and not os.path.exists(path):
                raise DivmonError(f"cannot read {path}: there is no such file")
        paths = self._paths.values()
        return sum(map(os.path.getsize, paths)) if all(map(os.path.isfile, paths)) else None

    def _read(self, stream: Stream, ordering: Ordering, sorter: Sorter[Stream]) -> _Survey:
        survey = _Survey()
        for texts, lines in framing.read(self._paths[stream], self._rules.max_record_bytes, self._progress.advance):
            sorter.add(stream, ordering.keys(*self._decoder.places(stream, texts)), texts, lines)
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

    def _check(self, surveys: dict[Stream, _Survey]) -> None:
        samples = (self._decoder.decode("predictions", survey.sample, Results()) for survey in surveys.values())
        if evidence := mistakes.swapped_records(*samples):
            self._refuse_swap(evidence)
        for stream, survey in surveys.items():
            if survey.problem and not survey.readable:
                raise DivmonError(mistakes.unreadable(self._name(stream), survey.problem, self._rules))

    def _refuse_swap(self, evidence: str) -> None:
        if not self._as_given:
            raise DivmonError(
                f"the two files look swapped ({evidence}); give the predictions first and the actions second, "
                "or add --as-given"
            )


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
