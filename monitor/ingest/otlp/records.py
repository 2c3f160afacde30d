"""The body of `POST /v1/records`: JSON Lines, read as one file that holds both streams is."""

import time
from collections import Counter
from collections.abc import Iterator
from http import HTTPStatus
from operator import attrgetter
from typing import Any

from msgspec.structs import replace

from monitor.core.decode import Decoder
from monitor.core.records.types import NO_ARGS, Event, Record
from monitor.core.results import Received, Results, Stream
from monitor.core.rules import Rules
from monitor.ingest.otlp.delivery import Keyed, Load, dead_letter
from monitor.ingest.spans.span import Malformed, RequestRefused
from monitor.sdk.delivery.sender import Buffered, Ordering
from monitor.sdk.delivery.waves import waves

MOST_ROWS = 100_000
_MOST_ERRORS = 10
_STREAMS: tuple[Stream, ...] = ("predictions", "actions")
_call = attrgetter("action", "args", "step", "agent")


class RecordReader:
    def __init__(self, rules: Rules) -> None:
        self._decoder = Decoder(replace(rules, fields={}), notices=True)
        self._unmapped = Decoder(rules).exempt_from_map
        self._most_bytes = rules.max_record_bytes

    def read(self, body: bytes) -> tuple[Load, dict[str, Any]]:
        """What goes to Kafka, and the answer. A bad row goes too, since the worker makes the dead letters."""
        lines = body.removeprefix(b"\xef\xbb\xbf").split(b"\n", MOST_ROWS)
        if len(lines) > MOST_ROWS and lines[-1].strip():
            message = f"the request has more than {MOST_ROWS:,} lines; send smaller batches"
            raise RequestRefused(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, message)
        now = int(time.time() * 1000)
        rows = [Received(text, line, None, now) for line, text in enumerate(map(bytes.strip, lines), 1) if text]
        if rows and not any(line.lstrip().startswith(b"{") and line.rstrip().endswith(b"}") for line in lines):
            raise Malformed("no line of the body is a JSON object; send JSON Lines, with one record on each line")
        predicts = self._decoder.predicts([row.value or b"" for row in rows])
        results, ordered, letters = Results(), dict[int, Buffered](), list[Keyed]()
        records: dict[int, Record] = {}
        for stream in _STREAMS:
            own = [row for row, kind in zip(rows, predicts, strict=True) if kind == (stream == "predictions")]
            records |= {record.source.offset: record for record in self._decoder.decode(stream, own, results)}
            ordered |= self._buffered(stream, own, records)
        for line in _hits([records[line] for line in sorted(records)]):
            ordered[line].ordering = Ordering.LOOSE
        problems = sorted(results.rejections, key=lambda problem: problem.source.offset)
        for problem in problems:
            if len(text := problem.source.value or b"") > self._most_bytes:
                letters.append(dead_letter("", text, problem.reason, problem.detail, self._most_bytes // 2))
        errors = [{"line": problem.source.offset, "detail": problem.detail} for problem in problems[:_MOST_ERRORS]]
        rejected = Counter(problem.stream for problem in problems)
        answer: dict[str, Any] = {stream: results.read[stream] - rejected[stream] for stream in _STREAMS}
        answer |= {"rejected": len(problems), "errors": errors}
        return Load([letters, *_steps([ordered[line] for line in sorted(ordered)])], [], []), answer

    def _buffered(self, stream: Stream, rows: list[Received], records: dict[int, Record]) -> dict[int, Buffered]:
        """By line. A row that is too large for its topic goes as the decoder's stand-in for it, if there is one."""
        found = {}
        for row in rows:
            record, text = records.get(row.offset), row.value or b""
            if len(text) > self._most_bytes:
                text = record.source.value if record else b""
            if text:
                (text,) = self._unmapped(stream, [text]) if text.startswith(b'{"') else (text,)
                key = record.session_id.encode() if record else b""
                found[row.offset] = Buffered(key, stream == "actions", text, Ordering.FIXED)
        return found


def _hits(records: list[Record]) -> Iterator[int]:
    """The lines of each prediction that its very call follows. A run of those needs no round trip for each row."""
    steps = Counter((one.session_id, one.step) for one in records if type(one) is Event and one.step is not None)
    latest: dict[str, Record] = {}
    for record in records:
        before, latest[record.session_id] = latest.get(record.session_id), record
        if type(before) is Event and type(record) is Event and record.is_action and not before.is_action:
            # A prediction with the same step could replace this one, if it got ahead of the call.
            is_alone = record.step is None or steps[record.session_id, record.step] == 2
            if is_alone and _call(before) == _call(record) and record.args != NO_ARGS and not record.refused:
                yield from (before.source.offset, record.source.offset)


def _steps(records: list[Buffered]) -> list[list[Keyed]]:
    """The SDK's order: each wave's predictions, and then its actions."""
    return [
        [Keyed(stream, one.key.decode(), one.value) for one in wave if one.is_action == (stream == "actions")]
        for wave in waves(records)
        for stream in _STREAMS
    ]
