"""JSON to the core's records, each value in its one form."""

from collections.abc import Callable, Iterable
from functools import cache, lru_cache
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw
from msgspec.structs import asdict

from monitor.core.records import repair, values, wire
from monitor.core.records.arguments import as_object
from monitor.core.records.types import (
    NO_ARGS,
    RECEIPTS,
    AttributionReceipt,
    Event,
    Record,
    ScopeReceipt,
    SelfExplanation,
    Source,
    UnjudgedAction,
)
from monitor.core.records.values import MAX_SECONDS, Reason, Rejection

FAULTS = (Rejection, msgspec.DecodeError, UnicodeDecodeError, RecursionError)
EVENT_NAMES = ("session_id", "action", "agent", "domain", "model_id", "step", "id")
_NAMES = (*EVENT_NAMES, "action_id", "signature_id")
_NAME_LISTS = ("behaviors", "state_variables", "decision_procedures", "capabilities", "steps", "action_ids")
_DOUBTFUL = '`confidence` is not a number from 0 to 1, such as 0.8 or "80%"'


class Fault(NamedTuple):
    source: Source
    reason: Reason
    detail: str
    accepted: bool  # without its confidence


class _Essentials(msgspec.Struct):
    session_id: Any = None
    action: Any = None


_parse_either = wire.parser(wire.EITHER)
_parse_essentials = msgspec.json.Decoder(_Essentials, float_hook=float).decode


def read(
    texts: Iterable[tuple[Source, bytes]],
    is_action: bool,
    partition: int,
    longest_name: int,
    faults: list[Fault],
    unwrap: Callable[[bytes], bytes] | None = None,
) -> list[Record]:
    """The records of one stream that can be accepted, in order."""
    records: list[Record] = []
    for source, text in texts:
        try:
            if unwrap:
                text = unwrap(text)
            record = _record(text, source, is_action, longest_name, faults)
        except FAULTS as fault:
            faults.append(Fault(source, *_explain(fault, text), False))
            continue
        record.source, record.partition = source, partition
        if unwrap and text is not source.value:
            record.text = text
        records.append(record)
    return records


def _record(text: bytes, source: Source, is_action: bool, longest_name: int, faults: list[Fault]) -> Record:
    """This runs for every event, so it tests for the usual spelling of a field before it makes a call."""
    try:
        w = _parse_either(text)
    except FAULTS:
        w = _parse_either(_respelt(text, is_action))
    session_id = w.session_id if type(w.session_id) is str else str(w.session_id)
    if w.action is None or (w.type is not None and not is_action and w.type != "prediction"):
        return _other_record(w, text, source, is_action, longest_name)
    ts = w.ts if type(w.ts) is float and 0.0 <= w.ts < MAX_SECONDS else _time(w.ts, source)
    # No text that starts with a letter spells a number.
    step = values.step(w.step) if type(w.step) is str and w.step < ":" else w.step
    own_id = w.id if w.id is None or (type(w.id) is str and w.id) else values.label(w.id)
    args = NO_ARGS if w.args is None else w.args
    event = Event(session_id, ts, w.agent, w.domain, w.model_id, w.action, step, own_id, args, w.trace_id)
    if w.ts is None or w.arguments is not None or w.input is not None:
        _complete(event, w)
    if len(text) > longest_name and len(text) - len(args) > longest_name:
        _check_names(event, longest_name)
    event.agent, event.domain = w.agent and _shared(w.agent), w.domain and _shared(w.domain)
    event.model_id, event.action = w.model_id and _shared(w.model_id), _shared(w.action)
    if w.version is not None:
        event.version = _version(w.version)
    if w.targets is not None or w.call_description is not None or w.past_limit:
        event.targets, event.call, event.past_limit = w.targets, w.call_description, w.past_limit
    if is_action:
        event.is_action, event.effect, event.refused = True, w.effect, w.refused
        event.origins, event.request, event.workspace, event.opinion = w.origins, w.request, w.workspace, w.opinion
    else:
        stated, event.exact = w.confidence, w.exact
        event.confidence = _confidence(stated, source, faults) if type(stated) is str else stated
    return event


@lru_cache(4096)
def _shared(name: str) -> str:
    """One object for equal names. It stays in the processor's cache, which an event that waits does not."""
    return name


def _other_record(written: Any, text: bytes, source: Source, is_action: bool, longest_name: int) -> Record:
    """A receipt, or the notice of an unjudged action."""
    record: Record
    session_id = str(written.session_id)
    if is_action and written.unjudged:
        ts = 0.0 if written.ts is None else values.seconds(written.ts)
        record = UnjudgedAction(session_id, ts, written.agent, cause=written.unjudged, untimed=written.ts is None)
        record.is_action = True
    elif is_action or written.type in (None, "prediction"):
        raise Rejection("invalid_field", "`action` is missing or empty")
    else:
        record = _receipt(written.type, text, session_id, _time(written.ts, source))
    record.version = None if written.version is None else _version(written.version)
    if len(text) > longest_name:
        _check_names(record, longest_name)
    return record


def _version(written: str | int) -> str | None:
    return str(written)[: wire.LONGEST_LABEL] or None


def _members(text: bytes) -> dict[str, Raw]:
    """A session's id and an action's name must be UTF-8. In any other value, a stray byte is spelt out."""
    text = wire.unframed(text)
    try:
        text.decode()
    except UnicodeDecodeError as fault:
        try:
            _parse_essentials(repair.with_json_values(text))
        except (msgspec.DecodeError, UnicodeDecodeError):
            raise fault from None
        text = repair.repaired(text)
    written: dict[str, Raw] = repair.loads(text, wire.members)
    return written


def _respelt(text: bytes, is_action: bool) -> bytes:
    """An event in the usual spellings. Of a receipt, only its `type` and what all records have."""
    written = _members(text)
    if is_action:
        return wire.respelt(written, wire.KINDS["action"])
    is_prediction = repair.loads(written.get("type", NO_ARGS)) in (None, "prediction", "NaN")
    return wire.respelt(written, wire.KINDS["prediction"] if is_prediction else wire.Kind(optional=("type",)))


def _complete(event: Event, written: Any) -> None:
    """For an event that lacks a usual field."""
    event.untimed = written.ts is None
    for raw in (written.arguments, written.input):
        if raw is not None and event.args == NO_ARGS and (parsed := as_object(repair.loads(raw))) is not None:
            event.args, event.parsed = raw, parsed


def _confidence(stated: str, source: Source, faults: list[Fault]) -> float | None:
    confidence = values.confidence(stated)
    if confidence is None and stated != "":
        faults.append(Fault(source, "invalid_field", _DOUBTFUL, True))
    return confidence


@cache
def _receipt_parser(name: str) -> Callable[[bytes], Any]:
    return wire.parser(wire.KINDS[name])


def _receipt(name: str, text: bytes, session_id: str, ts: float) -> Record:
    if name not in RECEIPTS:
        raise Rejection("unknown_type", f"`type` is {name[:80]!r}; it must be prediction, {', '.join(RECEIPTS)}")
    try:
        written = _receipt_parser(name)(text)
    except FAULTS:
        written = _receipt_parser(name)(wire.respelt(_members(text), wire.KINDS[name]))
    written.session_id, written.ts = session_id, ts
    receipt = RECEIPTS[name](**asdict(written))
    if type(receipt) is AttributionReceipt:
        receipt.step = None if receipt.step is None else values.step(receipt.step)
        receipt.action_id = receipt.action_id or None
        if receipt.step is None and not receipt.action_id and not receipt.signature_id:
            raise Rejection("invalid_field", "an attribution receipt needs `step`, `action_id` or `signature_id`")
    elif type(receipt) is SelfExplanation:
        if receipt.steps is None and receipt.action_ids is None:
            raise Rejection("invalid_field", "a self-explanation needs `steps` or `action_ids`")
        receipt.steps = tuple(step for step in map(values.step, receipt.steps or ()) if step is not None)
        receipt.action_ids = receipt.action_ids or ()
    elif type(receipt) is ScopeReceipt and receipt.model_id == "":
        raise Rejection("invalid_field", "`model_id` is empty")
    return receipt


def _time(ts: float | str | None, source: Source) -> float:
    if ts is not None:
        return values.seconds(ts)
    if source.timestamp is None or not 0 <= source.timestamp < MAX_SECONDS * 1000:
        raise Rejection("invalid_field", "`ts` is missing")
    return source.timestamp / 1000


def _check_names(record: Record, limit: int) -> None:
    if type(record) is Event:
        named = [(field, getattr(record, field)) for field in EVENT_NAMES]
    else:
        named = [(field, getattr(record, field, None)) for field in _NAMES]
        named += [(field, name) for field in _NAME_LISTS for name in getattr(record, field, None) or ()]
    for field, name in named:
        if type(name) is str and len(name) > limit:
            raise Rejection("name_too_long", f"`{field}` has {len(name):,} characters; max_name_length is {limit:,}")


def _explain(fault: Exception, text: bytes) -> tuple[Reason, str]:
    if isinstance(fault, Rejection):
        return fault.reason, str(fault)
    if isinstance(fault, UnicodeDecodeError):
        return "not_utf8", f"the record is not UTF-8 (byte {fault.start})"
    if isinstance(fault, RecursionError):
        return "too_deep", "the record is nested too deeply to be read"
    if isinstance(fault, msgspec.ValidationError):
        return "invalid_field", str(fault)[:200]
    return "not_json", f"the record is not JSON: {fault}" if text.strip() else "the record is empty"
