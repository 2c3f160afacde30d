"""Conversations and traces, in every form. A session's parts may be far apart, so they are sorted on disk."""

import pickle
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import groupby
from typing import Any

import msgspec
import numpy as np
from xxhash import xxh3_64_hexdigest, xxh3_128_digest

from monitor.config.settings import HttpSettings
from monitor.core.records import repair
from monitor.core.rules import Rules
from monitor.files.formats import framing
from monitor.files.progress import ProgressBar
from monitor.files.sorting import Sorter, sortable
from monitor.ingest.conversations import forms
from monitor.ingest.conversations.forms import ConversationForm, LogFile, Object
from monitor.ingest.conversations.records import SessionReader
from monitor.ingest.conversations.segments import Segment, SegmentReader
from monitor.ingest.rows import Row, bad_row
from monitor.ingest.spans import downloads, json
from monitor.ingest.spans.downloads import SpanForm
from monitor.ingest.spans.file import SpanFile
from monitor.ingest.spans.span import Malformed, Span
from monitor.wording import counted

MOST_LINES = 1 << 40  # a row's place is its line, plus this for each earlier file
_BATCH_BYTES, _ADDED_BYTES = 4 << 20, 256 << 10
# Without times, a file's conversations follow one another from the start of the year 2000.
_FIRST_TIME = 946_684_800
_SECONDS_A_LINE = 10
# A Collector may write its metrics and logs to the same file.
_OTLP = re.compile(rb'\{\s*"resource_?([sS]pans|Metrics|Logs)"\s*:')


Form = ConversationForm | SpanForm
FORMS: tuple[Form, ...] = (*downloads.FORMS, *forms.FORMS)
_BY_LINE = tuple(form for form in forms.FORMS if form.by_line)
_PLAN_FORM = '{"calls": [{"tool": …, "args": {…}}]}'


def form_of(texts: Iterable[bytes]) -> Form | None:
    """That of the first value which has one."""
    for text in texts:
        with suppress(msgspec.DecodeError, RecursionError):
            if form := FORMS[0] if _OTLP.match(text) else _form(repair.loads(text)):
                return form
    return None


def _form(value: object, among: tuple[Form, ...] = FORMS, otherwise: Form | None = None) -> Form | None:
    return next((form for form in among if form.is_it(value)), otherwise) if isinstance(value, dict) else None


class _Groups:
    """Values that come back key by key, each key's in order of time and then of adding."""

    def __init__(self, title: str) -> None:
        self._title, self._count = title, 0
        self._sorter = Sorter[None]("S24")
        self._added: list[tuple[bytes, bytes, int]] = []  # the sorter takes a batch for the price of a row
        self._size = 0

    def close(self) -> None:
        self._sorter.close()

    def add(self, key: str, time: float, value: object, place: int) -> None:
        text = pickle.dumps(value)  # only this process can open the sorter's file
        self._added.append((xxh3_128_digest(key.encode()) + sortable(time), text, place))
        self._count += 1
        self._size += len(text)
        if self._size >= _ADDED_BYTES:
            self._flush()

    def groups(self, progress: ProgressBar) -> Iterator[Iterator[tuple[int, Any]]]:
        """Each has its values with their places."""
        self._flush()
        if self._count:
            progress.stage(self._title, self._count, " parts")
        for _, rows in groupby(self._rows(progress), lambda row: row[0].ljust(16, b"\0")[:16]):
            yield ((place, pickle.loads(text)) for _, place, text in rows)

    def _flush(self) -> None:
        if self._added:
            keys, texts, places = zip(*self._added, strict=True)
            self._sorter.add(None, keys, list(texts), np.array(places))
        self._added, self._size = [], 0

    def _rows(self, progress: ProgressBar) -> Iterator[tuple[bytes, int, bytes]]:
        for batch in self._sorter.batches(_BATCH_BYTES):
            keys, texts, places = batch[None]
            yield from zip(keys.tolist(), places.tolist(), texts, strict=True)
            progress.advance(len(texts))


class LogReader:
    def __init__(self, rules: Rules, http: HttpSettings) -> None:
        self.has_untimed = False  # whether a conversation has come without a time
        self._spans = SpanFile(rules, http.otlp_session_attribute, http.otlp_step_attribute)
        self._segments = SegmentReader()
        self._sessions, self._traces = _Groups("Following sessions"), _Groups("Joining traces")
        self._settled = _Groups("Following traced sessions")
        self._latest = 0.0
        self._cut_off: list[str] = []
        self._unread_plans: list[str] = []  # their sessions

    def close(self) -> None:
        for groups in (self._sessions, self._traces, self._settled):
            groups.close()

    def add(self, values: Iterator[Row], form: Form, path: str) -> Iterator[Row]:
        """Take a file's values. The rows that it gives at once are mostly problems; `rows` has the others."""
        log, self._latest = LogFile(framing.name_of(path)), 0.0
        by_line = form in _BY_LINE
        last: Row | None = None  # a value that breaks off, as the last one of a log that is being written does
        place = 0
        try:
            for value in values:
                yield from [last] if last else ()
                last, place = None, value.line
                try:
                    problems = [value.problem] if value.problem else self._add(value, log, form if by_line else None)
                    yield from (bad_row(place, problem) for problem in problems) if problems else ()
                except msgspec.DecodeError as error:
                    last = bad_row(place, f"this is not JSON ({error})")
                except RecursionError:
                    yield bad_row(place, "this is nested too deeply to be read")
                except Malformed as error:
                    yield bad_row(place, str(error))
        except framing.CutShort as error:
            last = bad_row(place, f"what follows is left out: {error}")
        if last and by_line:
            self._cut_off.append(str(log.path))
        elif last:
            yield last

    def begin_after(self, sessions: list[str], times: list[float]) -> None:
        """A conversation without times follows the predictions that another file has for its session."""
        for session, time in zip(sessions, times, strict=True):
            self._sessions.add(session, 0.0, time, 0)

    def rows(self, progress: ProgressBar) -> Iterator[Row]:
        for group in self._sessions.groups(progress):
            yield from self._session_rows(group)
        for group in self._traces.groups(progress):
            places, fragments = zip(*group, strict=True)
            for session, time, item in self._spans.settle(fragments):
                self._settled.add(session, time / 1e9, item, places[0])
        for group in self._settled.groups(progress):
            yield from self._spans.follow(group)

    def warnings(self) -> list[str]:
        found = self._spans.warnings()
        if self._cut_off:
            logs = f"{counted(len(self._cut_off), 'log')}, such as {self._cut_off[0]},"
            found.append(f"{logs} broke off inside a line, and all before that line was read")
        if self._unread_plans:
            sessions = f"{counted(len(self._unread_plans), 'session')}, such as {self._unread_plans[0]},"
            found.append(f"in {sessions} a call of state_plan gave no predictions; its form is {_PLAN_FORM}")
        return found

    def _add(self, row: Row, log: LogFile, usual: Form | None) -> list[str]:
        """What is wrong with the value."""
        if _OTLP.match(row.text):
            return self._add_spans(json.read(row.text, self._spans.wanted), row.line)
        if len(row.text) > framing.LARGEST_RECORD:
            return [f"this value is larger than {framing.LARGEST_RECORD >> 20} MiB; split it"]
        value = repair.loads(row.text)
        form = _form(value, _BY_LINE, usual) if usual else _form(value)
        if form is None:
            return ["this is neither a conversation with `messages` nor a trace"]
        if isinstance(form, SpanForm):
            return self._add_spans(form.read(value), row.line)
        return self._add_conversations(form, value, row, log)

    def _add_spans(self, spans: Iterable[Span], place: int) -> list[str]:
        problems, fragments = self._spans.add(spans)
        for key, fragment in fragments:
            self._traces.add(key, 0.0, fragment, place)
        return problems

    def _add_conversations(self, form: ConversationForm, value: Object, row: Row, log: LogFile) -> list[str]:
        problems: list[str] = []
        log.digest = xxh3_64_hexdigest(row.text)[:8]
        default_id = f"{log.path.name}:{row.line % MOST_LINES}:{log.digest}"
        for conversation in form.read(value, log):
            if segment := self._segments.read(conversation, default_id, problems):
                self.has_untimed |= segment.ts is None
                # A log's lines keep their order, even where its clock goes back.
                self._latest = max(segment.ts or 0.0, self._latest if form.by_line else 0.0)
                # One is added, so that the times of `begin_after` come first.
                self._sessions.add(str(segment.session_id), self._latest + 1, segment, row.line)
        return problems

    def _session_rows(self, group: Iterator[tuple[int, Segment | float]]) -> Iterator[Row]:
        reader, predicted = None, list[float]()
        for place, segment in group:
            if isinstance(segment, float):
                predicted.append(segment)
                continue
            if reader is None:
                start = max(predicted, default=_FIRST_TIME + place % MOST_LINES * _SECONDS_A_LINE)
                reader, name = SessionReader(segment.session_id, start), str(segment.session_id)
            yield from reader.read(segment, place)
        if reader:
            yield from reader.end()
            self._unread_plans += [name] * reader.has_unread_plan
