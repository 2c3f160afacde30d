"""A file of predictions and a file of actions, as decoded records in order of time."""

import gc
import os
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from typing import NamedTuple

from msgspec import Struct

from monitor.core.decode import Decoder
from monitor.core.records import Record
from monitor.core.results import Problem, Received, Results, Stream
from monitor.core.rules import Rules
from monitor.errors import DivmonError
from monitor.files import framing, mistakes
from monitor.files.progress import Progress
from monitor.files.sorting import Rows, Sorter

Path = str | os.PathLike[str]
_SAMPLE = 2000
_SAMPLE_BYTES = 16_384  # a longer record is left out of the sample
_TRIAL = 64


class Slab(NamedTuple):
    """The records of one stretch of time. No later slab has a record that precedes one of these."""

    predictions: list[Record]  # and receipts
    actions: list[Record]
    start: float
    end: float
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
    def __init__(self, predictions: Path, actions: Path, rules: Rules, progress: Progress, as_given: bool) -> None:
        """`as_given` takes the files in this order even if they look swapped."""
        self._paths: dict[Stream, str] = {"predictions": os.fspath(predictions), "actions": os.fspath(actions)}
        self._rules = rules
        self._decoder = Decoder(rules)
        self._progress = progress
        self._as_given = as_given

    def slabs(self, title: str, size: int) -> Generator[Slab]:
        """Slabs of about `size` bytes. If the files cannot be used, that is raised before the first.

        The problems in a slab's results, with any that the caller adds, are reported when it asks for the next.
        """
        if all(path == framing.STANDARD_INPUT for path in self._paths.values()):
            raise DivmonError("only one of the two files can be standard input")
        if mistakes.swapped_names(*self._paths.values()):
            self._refuse_swap("their names say so")
        with closing(Sorter[Stream]("f8")) as sorter, closing(self._progress), _uncollected():
            self._progress.stage("Reading", self._size(), "B")
            surveys = {stream: self._read(stream, sorter) for stream in self._paths}
            self._check(surveys)
            self._progress.stage(title, sum(survey.count for survey in surveys.values()), " records")
            del surveys
            for batch in sorter.batches(size):
                results = Results()
                predictions, actions = (
                    self._decoder.decode(stream, _sources(batch[stream]), results) if stream in batch else []
                    for stream in self._paths
                )
                start = min(float(rows.keys[0]) for rows in batch.values())
                end = max(float(rows.keys[-1]) for rows in batch.values())
                yield Slab(predictions, actions, start, end, results)
                self._report(results)
                self._progress.advance(results.read.total())

    def _report(self, results: Results) -> None:
        problems = [(problem, "") for problem in results.rejections]
        problems += [(problem, "; the prediction is used without it") for problem in results.bad_confidences]
        if problems:
            problems.sort(key=lambda item: (item[0].stream == "actions", item[0].source.offset))
            self._progress.warn([self._describe(problem) + note for problem, note in problems])

    def _describe(self, problem: Problem) -> str:
        return f"{self._name(problem.stream)} {mistakes.described(problem, self._rules)}"

    def _name(self, stream: Stream) -> str:
        return framing.name_of(self._paths[stream])

    def _size(self) -> int | None:
        for path in self._paths.values():
            if path != framing.STANDARD_INPUT and not os.path.exists(path):
                raise DivmonError(f"cannot read {path}: there is no such file")
        paths = self._paths.values()
        return sum(map(os.path.getsize, paths)) if all(map(os.path.isfile, paths)) else None

    def _read(self, stream: Stream, sorter: Sorter[Stream]) -> _Survey:
        survey = _Survey()
        for texts, lines in framing.read(self._paths[stream], self._rules.max_record_bytes, self._progress.advance):
            times = self._decoder.times(stream, texts)
            sorter.add(stream, times, texts, lines)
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
    """Records form no cycles, and looking for them would take a tenth of the time."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()
