"""Bytes to records. Whatever cannot be accepted comes back as a `Problem`; nothing here raises."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
from msgspec.structs import asdict

from monitor.core import nesting, values
from monitor.core.mapping import FieldMap
from monitor.core.records import (
    RECEIPTS,
    Action,
    AttributionReceipt,
    Event,
    Prediction,
    Receipt,
    Record,
    ScopeReceipt,
    SelfExplanation,
)
from monitor.core.results import Problem, Results, Source, Stream
from monitor.core.rules import Rules
from monitor.core.values import MAX_SECONDS, Refusal

_FAULTS = (Refusal, msgspec.DecodeError, UnicodeDecodeError, RecursionError)
_NAMES = ("session_id", "agent", "domain", "model_id", "action", "step", "id", "action_id", "signature_id")
_NAME_LISTS = ("behaviors", "state_variables", "decision_procedures", "capabilities", "steps", "action_ids")
_LONE_SURROGATE = re.compile(rb"\\u[dD][89a-fA-F]")
# Confluent's schema registry puts a zero byte and a four-byte schema id before the JSON.
_FRAME = 5
_BRACE = ord("{")
_UNFIT: Any = object()  # in place of a float, which would pass for a confidence that the parser has checked


class _Typed(msgspec.Struct):
    type: str | None = None


class _Placed(msgspec.Struct, gc=False):
    session_id: str | int
    ts: float | int | str | None = None


_placed = msgspec.json.Decoder(_Placed).decode
_event = msgspec.json.Decoder(Event).decode
_prediction = msgspec.json.Decoder(Prediction, float_hook=float).decode  # a confidence may be 1e999
_action = msgspec.json.Decoder(Action).decode
_receipt = msgspec.json.Decoder(Receipt).decode
_typed = msgspec.json.Decoder(_Typed).decode


class Decoder:
    def __init__(self, rules: Rules) -> None:
        self._rules = rules
        self._maps = {stream: FieldMap(paths) for stream, paths in rules.fields.items() if paths}

    def decode(self, stream: Stream, sources: Sequence[Source], results: Results, partition: int = 0) -> list[Record]:
        """The acceptable records among `sources`, in order. The others are added to `results.rejections`."""
        results.read[stream] += len(sources)
        texts = [source.value or b"" for source in sources]
        unwrap = None if stream not in self._maps and self._all_plain(texts) else self._unwrap
        acts = stream == "actions"
        long = self._rules.max_name_length
        records = []
        record: Any
        # This loop runs for every event, so it tests for the usual spelling of a field before it makes a call.
        for source, text in zip(sources, texts, strict=True):
            doubtful = False
            try:
                if unwrap:
                    text = unwrap(stream, text)
                try:
                    record = _event(text)
                except msgspec.ValidationError:
                    record = _rarely_spelt(text, acts)
                if record.type is not None and not acts and record.type != "prediction":
                    record = _parse_receipt(record.type, text)
                else:
                    if not record.action:
                        raise Refusal("invalid_field", "`action` is missing or empty")
                    if type(record.step) is str:
                        record.step = values.step(record.step)
                    if record.id is not None:
                        record.id = values.label(record.id)
                    if acts:
                        record.acts = True
                    elif type(record.confidence) is not float and record.confidence is not None:
                        record.confidence = values.confidence(record.confidence)
                        doubtful = record.confidence is None

                ts = record.ts
                if type(ts) is not float or not 0.0 <= ts < MAX_SECONDS:
                    record.ts = _time(ts, source)
                    if ts is None and type(record) is Event:
                        record.untimed = True
                if type(record.session_id) is not str or not record.session_id:
                    record.session_id = _session_id(record.session_id)
                if len(text) > long:
                    self._check_names(record)
            except _FAULTS as fault:
                refusal = _explain(fault, text)
                results.rejections.append(Problem(stream, partition, source, refusal.reason, str(refusal)))
                continue
            if doubtful:
                detail = '`confidence` is not a number from 0 to 1, such as 0.8 or "80%"'
                results.bad_confidences.append(Problem(stream, partition, source, "invalid_field", detail))
            record.source = source
            record.partition = partition
            records.append(record)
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
            except _FAULTS:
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

    def _check_names(self, record: Record) -> None:
        limit = self._rules.max_name_length
        named = [(field, getattr(record, field, None)) for field in _NAMES]
        if not isinstance(record, Event):
            named += [(field, name) for field in _NAME_LISTS for name in getattr(record, field, None) or ()]
        for field, name in named:
            if type(name) is str and len(name) > limit:
                raise Refusal("name_too_long", f"`{field}` has {len(name):,} characters; max_name_length is {limit:,}")


def _rarely_spelt(text: bytes, acts: bool) -> Event | _Typed:
    """An event that `Event`'s own types do not admit. Of a receipt, which may use their names otherwise, its type."""
    if not acts and (typed := _typed(text)).type not in (None, "prediction"):
        return typed
    event = Event(**asdict(_action(text) if acts else _prediction(text)))
    _spell_labels(event)
    if event.step is not None:
        event.step = values.step(event.step)
    if type(event.confidence) is float and values.confidence(event.confidence) is None:
        event.confidence = _UNFIT
    return event


def _spell_labels(record: Record) -> None:
    if type(record.agent) is int or type(record.domain) is int or type(record.model_id) is int:
        record.agent, record.domain, record.model_id = map(values.label, (record.agent, record.domain, record.model_id))


def _parse_receipt(kind: str, text: bytes) -> Record:
    if kind not in RECEIPTS:
        raise Refusal("unknown_type", f"`type` is {kind[:80]!r}; it must be prediction, {', '.join(RECEIPTS)}")
    receipt: Record = _receipt(text)
    _spell_labels(receipt)
    if isinstance(receipt, AttributionReceipt):
        receipt.step = None if receipt.step is None else values.step(receipt.step)
        receipt.action_id = values.label(receipt.action_id)
        if receipt.step is None and not receipt.action_id and not receipt.signature_id:
            raise Refusal("invalid_field", "an attribution receipt needs `step`, `action_id` or `signature_id`")
    elif isinstance(receipt, SelfExplanation):
        if receipt.steps is None and receipt.action_ids is None:
            raise Refusal("invalid_field", "a self-explanation needs `steps` or `action_ids`")
        receipt.steps = tuple(step for step in map(values.step, receipt.steps or ()) if step is not None)
        receipt.action_ids = tuple(map(str, receipt.action_ids or ()))
    elif isinstance(receipt, ScopeReceipt) and receipt.model_id == "":
        raise Refusal("invalid_field", "`model_id` is empty")
    return receipt


def _time(ts: float | str | None, source: Source) -> float:
    if ts is not None:
        return values.seconds(ts)
    if source.timestamp is None or not 0 <= source.timestamp < MAX_SECONDS * 1000:
        raise Refusal("invalid_field", "`ts` is missing")
    return source.timestamp / 1000


def _session_id(value: int | str) -> str:
    if value == "":
        raise Refusal("invalid_field", "`session_id` is empty")
    return str(value)


def _explain(fault: Exception, text: bytes) -> Refusal:
    if isinstance(fault, Refusal):
        return fault
    if isinstance(fault, UnicodeDecodeError):
        return Refusal("not_utf8", f"the record is not UTF-8 (byte {fault.start})")
    if isinstance(fault, RecursionError):
        return Refusal("too_deep", "the record is nested too deeply to be read")
    if isinstance(fault, msgspec.ValidationError):
        return Refusal("invalid_field", str(fault)[:200])
    if not text.strip():
        return Refusal("not_json", "the record is empty")
    hint = ""
    if re.search(rb"[:,\[]\s*-?(NaN|Infinity)\b", text):
        hint = "; JSON has no NaN or Infinity"
    elif _LONE_SURROGATE.search(text):
        hint = r"; look for half of a surrogate pair (\ud800 to \udfff)"
    return Refusal("not_json", f"the record is not JSON: {fault}{hint}")
