"""JSON to records, each value in its one form."""

import re
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import asdict

from monitor.core.records import values
from monitor.core.records.types import (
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
from monitor.core.records.values import MAX_SECONDS, Refusal
from monitor.core.results import Reason, Source

FAULTS = (Refusal, msgspec.DecodeError, UnicodeDecodeError, RecursionError)
_NAMES = ("session_id", "agent", "domain", "model_id", "action", "step", "id", "action_id", "signature_id")
_NAME_LISTS = ("behaviors", "state_variables", "decision_procedures", "capabilities", "steps", "action_ids")
_LONE_SURROGATE = re.compile(rb"\\u[dD][89a-fA-F]")
_DOUBTFUL = '`confidence` is not a number from 0 to 1, such as 0.8 or "80%"'
_UNFIT: Any = object()  # in place of a float, which would pass for a confidence that the parser has checked


class Fault(NamedTuple):
    source: Source
    reason: Reason
    detail: str
    accepted: bool  # without its confidence


class _Typed(msgspec.Struct):
    type: str | None = None


_event = msgspec.json.Decoder(Event).decode
_prediction = msgspec.json.Decoder(Prediction, float_hook=float).decode  # a confidence may be 1e999
_action = msgspec.json.Decoder(Action).decode
_receipt = msgspec.json.Decoder(Receipt).decode
_typed = msgspec.json.Decoder(_Typed).decode


def read(
    texts: Iterable[tuple[Source, bytes]],
    acts: bool,
    partition: int,
    longest_name: int,
    faults: list[Fault],
    unwrap: Callable[[bytes], bytes] | None = None,
) -> list[Record]:
    """The records of one stream that can be accepted, in order."""
    records = []
    record: Any
    # This loop runs for every event, so it tests for the usual spelling of a field before it makes a call.
    for source, text in texts:
        doubtful = False
        try:
            if unwrap:
                text = unwrap(text)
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
                if record.id is not None and not (type(record.id) is str and record.id):
                    record.id = values.label(record.id)
                if acts:
                    record.is_action = True
                elif type(record.confidence) is not float and record.confidence is not None:
                    record.confidence = values.confidence(record.confidence)
                    doubtful = record.confidence is None

            ts = record.ts
            if not (type(ts) is float and ts >= 0.0 and ts < MAX_SECONDS):
                record.ts = _time(ts, source)
                if ts is None and type(record) is Event:
                    record.untimed = True
            if type(record.session_id) is not str or not record.session_id:
                record.session_id = _session_id(record.session_id)
            if len(text) > longest_name:
                _check_names(record, longest_name)
        except FAULTS as fault:
            faults.append(Fault(source, *_explain(fault, text), False))
            continue
        if doubtful:
            faults.append(Fault(source, "invalid_field", _DOUBTFUL, True))
        record.source, record.partition, record.text = source, partition, text
        records.append(record)
    return records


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


def _spell_labels(record: Any) -> None:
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


def _check_names(record: Record, limit: int) -> None:
    named = [(field, getattr(record, field, None)) for field in _NAMES]
    if not isinstance(record, Event):
        named += [(field, name) for field in _NAME_LISTS for name in getattr(record, field, None) or ()]
    for field, name in named:
        if type(name) is str and len(name) > limit:
            raise Refusal("name_too_long", f"`{field}` has {len(name):,} characters; max_name_length is {limit:,}")


def _explain(fault: Exception, text: bytes) -> tuple[Reason, str]:
    if isinstance(fault, Refusal):
        return fault.reason, str(fault)
    if isinstance(fault, UnicodeDecodeError):
        return "not_utf8", f"the record is not UTF-8 (byte {fault.start})"
    if isinstance(fault, RecursionError):
        return "too_deep", "the record is nested too deeply to be read"
    if isinstance(fault, msgspec.ValidationError):
        return "invalid_field", str(fault)[:200]
    if not text.strip():
        return "not_json", "the record is empty"
    hint = ""
    if re.search(rb"[:,\[]\s*-?(NaN|Infinity)\b", text):
        hint = "; JSON has no NaN or Infinity"
    elif _LONE_SURROGATE.search(text):
        hint = r"; look for half of a surrogate pair (\ud800 to \udfff)"
    return "not_json", f"the record is not JSON: {fault}{hint}"
