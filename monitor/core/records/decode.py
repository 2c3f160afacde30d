"""Bytes to records, within the limits. Whatever cannot be accepted comes back as a `Problem`; nothing here raises."""

from collections.abc import Iterable, Sequence
from functools import partial

import msgspec

from monitor.core.records import nesting, values
from monitor.core.records.mapping import FieldMap
from monitor.core.records.reading import FAULTS, Fault, read
from monitor.core.records.types import (
    Record,
)
from monitor.core.records.values import MAX_SECONDS, Refusal
from monitor.core.results import Problem, Results, Source, Stream
from monitor.core.rules import Rules

# Confluent's schema registry puts a zero byte and a four-byte schema id before the JSON.
_FRAME = 5
_BRACE = ord("{")


class _Placed(msgspec.Struct, gc=False):
    session_id: str | int
    ts: float | int | str | None = None


_placed = msgspec.json.Decoder(_Placed).decode


class Decoder:
    def __init__(self, rules: Rules) -> None:
        self._rules = rules
        self._maps = {stream: FieldMap(paths) for stream, paths in rules.fields.items() if paths}

    def decode(self, stream: Stream, sources: Sequence[Source], results: Results, partition: int = 0) -> list[Record]:
        """The acceptable records among `sources`, in order. The others are added to `results.rejections`."""
        results.read[stream] += len(sources)
        texts = [source.value or b"" for source in sources]
        unwrap = None if stream not in self._maps and self._all_plain(texts) else partial(self._unwrap, stream)
        faults: list[Fault] = []
        given = zip(sources, texts, strict=True)
        records = read(given, stream == "actions", partition, self._rules.max_name_length, faults, unwrap)
        for source, reason, detail, accepted in faults:
            problem = Problem(stream, partition, source, reason, detail)
            (results.bad_confidences if accepted else results.rejections).append(problem)
        return records

    def places(self, stream: Stream, texts: Iterable[bytes]) -> tuple[list[str], list[float]]:
        """Each record's session and `ts`, for sorting. They are "" and 0 if either is unfit; `decode` says why."""
        mapped = stream in self._maps
        sessions, times = [], []
        for text in texts:
            try:
                found = _placed(self._unwrap(stream, text) if mapped or text[0] != _BRACE else text)
                ts = found.ts
                times.append(ts if type(ts) is float and 0.0 <= ts < MAX_SECONDS else values.seconds(ts or 0))
                sessions.append(str(found.session_id))
            except FAULTS:
                times.append(0.0)
                sessions.append("")
        return sessions, times

    def _all_plain(self, texts: list[bytes]) -> bool:
        """Whether `_unwrap` would pass all of `texts` as they are. It costs far less to ask once for a batch."""
        joined = b"\0".join(texts)
        if len(joined) > self._rules.max_record_bytes and max(map(len, texts)) > self._rules.max_record_bytes:
            return False
        if not joined.isascii():
            try:
                if "\ufeff" in joined.decode():
                    return False
            except UnicodeDecodeError:
                return False
        openers = b"\0" + nesting.openers(joined)
        framed = b"\0\0" in openers
        return not framed and b"{" * (self._rules.max_depth + 1) not in openers

    def _unwrap(self, stream: Stream, text: bytes) -> bytes:
        """The record's JSON, within the limits and with the monitor's field names."""
        rules = self._rules
        if len(text) > rules.max_record_bytes:
            limit = f"max_record_bytes is {rules.max_record_bytes:,}"
            raise Refusal("record_too_large", f"the record has {len(text):,} bytes; {limit}")
        if text.startswith(b"\0"):
            text = text[_FRAME:]
        text = text.removeprefix(b"\xef\xbb\xbf")
        text.decode()  # the parser does not check the parts that it skips
        if nesting.exceeds(text, rules.max_depth):
            raise Refusal("too_deep", f"the record is nested too deeply; max_depth is {rules.max_depth}")
        return self._maps[stream](text) if stream in self._maps else text
