"""Bytes to records, within the limits. Whatever cannot be accepted comes back as a `Problem`; nothing here raises."""

import re
from collections.abc import Iterable, Sequence
from functools import partial

import msgspec
from xxhash import xxh3_64_hexdigest

from monitor.core.records import nesting, repair, values, wire
from monitor.core.records.mapping import FieldMap
from monitor.core.records.reading import EVENT_NAMES, FAULTS, Fault, read
from monitor.core.records.types import NO_ARGS, RECEIPTS, Event, Record, Source, UnjudgedAction
from monitor.core.records.values import MAX_SECONDS, Reason, Rejection
from monitor.core.results import Problem, Received, Results, Stream
from monitor.core.rules import Rules

_LIMITS = ("record_too_large", "too_deep", "name_too_long")
# A record that the monitor made already has the monitor's field names. One that starts so is not mapped.
_OWN = b'{"divmon:'
_SAID_OF_A_CALL = ("confidence", "effect", "refused", "targets", "call_description", "workspace", "opinion")
_KEPT = (*EVENT_NAMES, "ts", "type", "version", "trace_id", *_SAID_OF_A_CALL)
_NOTICE_FIELDS = (("session_id", "agent", "ts"), ("session_id", "agent"), ("session_id", "ts"), ("session_id",))
_SESSION_ID = re.compile(rb'"session_id"\s*:\s*("[^"\\]{1,1024}"|[0-9]{1,20}(?=\s*,))')
_LONGEST_KEPT = 1 << 16
_PARSED_DEPTH = 64  # fields are found no deeper than this in a record that is too deep


class _Placed(msgspec.Struct, gc=False):
    session_id: str | int
    ts: float | int | str | None = None


class _Typed(msgspec.Struct, gc=False):
    type: object = None


_PREDICTING = ("prediction", *RECEIPTS)
_typed = msgspec.json.Decoder(_Typed).decode
_placed = msgspec.json.Decoder(_Placed).decode


class Decoder:
    def __init__(self, rules: Rules, notices: bool = False) -> None:
        """With `notices`, the actions stream also gives each `UnjudgedAction`, as an engine needs."""
        self._rules = rules
        self._notices = notices
        self._maps = {stream: FieldMap(paths) for stream, paths in rules.fields.items() if paths}

    def decode(self, stream: Stream, sources: Sequence[Source], results: Results, partition: int = 0) -> list[Record]:
        """The acceptable records among `sources`, in order. The others are added to `results.rejections`.

        An event that is past a limit is in both: it comes reduced, with a small source of its own, and is `paired`.
        """
        results.read[stream] += len(sources)
        faults: list[Fault] = []
        records = self._read(stream, sources, partition, faults)
        stand_ins: dict[int, Source] = {}
        for source, reason, detail, accepted in faults:
            paired = False
            if not accepted and (found := self._stand_in(stream, source, reason)):
                stand_ins[id(source)], paired = found
            problem = Problem(stream, partition, source, reason, detail, paired)
            (results.bad_confidences if accepted else results.rejections).append(problem)
        if stand_ins:
            records = self._read(stream, [stand_ins.get(id(one), one) for one in sources], partition, [])
        return records if self._notices else [record for record in records if type(record) is not UnjudgedAction]

    def places(self, stream: Stream, texts: Iterable[bytes]) -> tuple[list[str], list[float]]:
        """Each record's session and `ts` (0 without one), for sorting. They are "" and 0 if `decode` would not tell."""
        mapped = stream in self._maps
        sessions, times = [], []
        for text in texts:
            try:
                found = _placed(self._unwrap(stream, text) if mapped else text)
                session, ts = str(found.session_id), found.ts
                times.append(ts if type(ts) is float and 0.0 <= ts < MAX_SECONDS else values.seconds(ts or 0))
            except FAULTS:
                record = next(iter(self.decode(stream, [Received(text, timestamp=0)], Results())), Record(""))
                session = record.session_id
                times.append(record.ts)
            sessions.append(session)
        return sessions, times

    def predicts(self, texts: list[bytes]) -> list[bool]:
        """Whether each record's `type` says that it belongs to the predictions stream."""
        field_map = self._maps.get("predictions")
        if field_map is None and b'"type"' not in b"".join(texts):
            return [False] * len(texts)
        found = []
        for text in texts:
            try:
                found.append(repair.loads(field_map(text) if field_map else text, _typed).type in _PREDICTING)
            except FAULTS:
                found.append(False)
        return found

    def exempt_from_map(self, stream: Stream, texts: list[bytes]) -> list[bytes]:
        """Records that have the monitor's field names, in a form that any decoder with these rules leaves unmapped."""
        return [_OWN + b'made":true,' + text[1:] for text in texts] if stream in self._maps else texts

    def _read(self, stream: Stream, sources: Sequence[Source], partition: int, faults: list[Fault]) -> list[Record]:
        texts = [source.value or b"" for source in sources]
        unwrap = None if stream not in self._maps and self._all_plain(texts) else partial(self._unwrap, stream)
        given = zip(sources, texts)  # noqa: B905  # the keyword alone costs as much as a record
        return read(given, stream == "actions", partition, self._rules.max_name_length, faults, unwrap)

    def _all_plain(self, texts: list[bytes]) -> bool:
        """Whether all of `texts` are within the limits. It costs far less to ask once for a batch."""
        longest = max(map(len, texts), default=0)
        # `read` copes with a stray frame, but slowly. Where the first record has one, the others will.
        if not longest or longest > self._rules.max_record_bytes or texts[0][:1] != b"{":
            return False
        return nesting.none_exceeds(texts, longest, self._rules.max_depth)

    def _unwrap(self, stream: Stream, text: bytes) -> bytes:
        """The record's JSON, within the limits and with the monitor's field names."""
        rules = self._rules
        if len(text) > rules.max_record_bytes:
            limit = f"max_record_bytes is {rules.max_record_bytes:,}"
            raise Rejection("record_too_large", f"the record is too large; {limit}")
        text = wire.unframed(text)
        if nesting.exceeds(text, rules.max_depth):
            raise Rejection("too_deep", f"the record is nested too deeply; max_depth is {rules.max_depth}")
        return self._maps[stream](text) if stream in self._maps and not text.startswith(_OWN) else text

    def _stand_in(self, stream: Stream, source: Source, reason: Reason) -> tuple[Source, bool] | None:
        """A small record to take a rejected one's place, and whether it is the event itself.

        An event that is past a limit goes on without its arguments, if its session and name can be read. For any other
        action whose session can be read, a notice says that it went unjudged.
        """
        past_limit, noticed = reason in _LIMITS, self._notices and stream == "actions"
        kept = self._small_fields(stream, source) if past_limit or noticed else {}
        tries: list[dict[str, object]] = [{**kept, "past_limit": True}] if past_limit else []
        if noticed:
            tries += [{name: kept.get(name) for name in names} | {"unjudged": "rejected"} for names in _NOTICE_FIELDS]
        for fields in tries if kept else ():
            # The digest tells apart calls that differ only in what was left out.
            value = msgspec.json.encode({"divmon:reduced": xxh3_64_hexdigest(source.value or b""), **fields})
            smaller = Received(value, source.offset, source.key, source.timestamp)
            for record in self._read(stream, [smaller], 0, []):
                if type(record) in (Event, UnjudgedAction):
                    return smaller, type(record) is Event
        return None

    def _small_fields(self, stream: Stream, source: Source) -> dict[str, msgspec.Raw]:
        text = wire.unframed(source.value or b"")
        if nesting.exceeds(text, _PARSED_DEPTH):
            text = nesting.cut(text, _PARSED_DEPTH)
        try:
            mapped = stream in self._maps and not text.startswith(_OWN)
            written = repair.loads(self._maps[stream](text) if mapped else text, wire.members)
            small = {name: raw for name in _KEPT if len(raw := written.get(name, NO_ARGS)) <= _LONGEST_KEPT}
            return {name: raw for name, raw in small.items() if self._fits(name, raw)}
        except FAULTS:  # it may have been cut short
            found = _SESSION_ID.search(text) if stream not in self._maps else None
            return {"session_id": msgspec.Raw(found[1])} if found else {}

    def _fits(self, name: str, raw: msgspec.Raw) -> bool:
        if raw == NO_ARGS or nesting.exceeds(bytes(raw), self._rules.max_depth - 1):
            return False
        return name not in EVENT_NAMES or len(str(repair.loads(raw))) <= self._rules.max_name_length
