"""The records as producers write them: which fields each has, and how each field may be spelt.

The parser admits a field's usual spellings. A record with any other is first written again, by `respelt`.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Annotated, Any, Literal, NamedTuple, get_args

import msgspec
from msgspec import NODEFAULT, Meta, Raw, Struct

from monitor.core.records import repair, values
from monitor.core.records.arguments import as_object
from monitor.core.records.calls import Call, Effect, Target
from monitor.core.records.types import MAX_STEP, NO_ARGS, EarlierCall, Opinion, Origin, OwnAttribution, Provenance

# `version` and `trace_id` get no record rejected, so they are cut to this.
LONGEST_LABEL = 1024

# Confluent's schema registry puts a magic byte before the JSON, and then a schema's id or its GUID.
_FRAMES = {b"\0": 1 + 4, b"\1": 1 + 16}
_EXACT_FLOATS = 2**53
_TRUTHS = {"true": True, "false": False, "yes": True, "no": False, "1": True, "0": False, "": None}
_NO_VALUE = (NO_ARGS, Raw(repair.NAN))  # a data frame writes NaN for a missing value


class Field(NamedTuple):
    usual: Any  # the type that the parser admits
    documented: Any  # the type in the JSON Schema
    meaning: str
    respell: Callable[[Any], Any] | None = None  # another spelling to a usual one. A value that is unfit stays.
    rejects: bool = True  # otherwise an unfit value counts as absent


def _id(value: Any) -> Any:
    whole = type(value) is int or (type(value) is float and value.is_integer() and abs(value) < _EXACT_FLOATS)
    return str(int(value)) if whole else value


def _label(value: Any) -> Any:
    return str(_id(value)) if type(value) in (int, float) else value


def _cut_label(value: Any) -> Any:
    return text[:LONGEST_LABEL] if type(text := _label(value)) is str else None


def _step(value: Any) -> Any:
    return values.step(value) if type(value) in (int, float) else value


def _truth(value: Any) -> Any:
    return _TRUTHS.get(str(_id(value)).strip().lower(), value)


def _each(respell: Callable[[Any], Any], value: Any) -> Any:
    return list(map(respell, value)) if type(value) is list else value


def _word(value: Any) -> Any:
    return value.strip().lower() if type(value) is str else value


def _text(value: Any) -> str | None:
    return value if type(value) is str and value else None


def _origins(value: Any) -> dict[str, Origin] | None:
    """One that cannot be read costs only itself. A bare word stands for its `from`."""
    origins = {}
    for name, given in (as_object(value) or {}).items():
        fields = given if type(given) is dict else {"from": given}
        if (source := _word(fields.get("from"))) in get_args(Provenance):
            origins[name] = Origin(source, _text(fields.get("action")), _text(fields.get("excerpt")))
    return origins or None


def _opinion(value: Any) -> dict[str, Any]:
    given = as_object(value) or {}
    return {"by": _word(given.get("by")), "serves": _truth(given.get("serves")), "reason": _text(given.get("reason"))}


def _chance(value: Any) -> Any:
    """What is no chance becomes text that is none either, which is reported and gets nothing rejected."""
    return value if value is None or type(value) is str or values.confidence(value) is not None else "unfit"


def _flag(meaning: str, rejects: bool = True) -> Field:
    spellings = Literal[0, 1] | Annotated[str, Meta(pattern="^([Tt]rue|TRUE|[Ff]alse|FALSE|yes|no|0|1|)$")]
    return Field(bool, bool | spellings, meaning, _truth, rejects)


_Name = Annotated[str, Meta(min_length=1)]
_Names = tuple[str, ...]
_Short = Annotated[str, Meta(min_length=1, max_length=LONGEST_LABEL)]
_Step = Annotated[int, Meta(ge=-MAX_STEP, le=MAX_STEP)] | str
_Chance = Annotated[float, Meta(ge=0, le=1)]
_Calls = tuple[EarlierCall, ...]
_Cause = Literal["lost", "rejected"]
_OBJECT = "An object, or a string that holds one as JSON or as a Python literal."
FIELDS = {
    "session_id": Field(_Name | int, _Name | int, 'One run of one agent. 7, 7.0 and "7" are the same.', _id),
    "ts": Field(float | int | str, float | str, "Epoch seconds, ms, µs or ns, or ISO 8601. Required in files."),
    "agent": Field(str, str | float, "A label: the agent that the session is a run of.", _label),
    "domain": Field(str, str | float, "A label: the kind of work.", _label),
    "model_id": Field(str, str | float, "The self-model's id.", _label),
    "version": Field(_Short | int, str | float, "A label: the agent's prompt, model or release.", _cut_label, False),
    "trace_id": Field(_Short, str | float, "Copied to signatures, for a link to the trace.", _cut_label, False),
    "type": Field(str, Literal["prediction"], "Any other type makes the record a receipt."),
    "step": Field(_Step, str | int, "Ties a prediction to its action.", _step),
    "id": Field(str | int, str | int, "The event's own id, such as a span id. A receipt can name it.", _id),
    "action": Field(_Name, _Name, "The behavior's name, usually a tool. Compared exactly."),
    "args": Field(Raw, Any, f"{_OBJECT} Any other value counts as one argument named `value`."),
    "arguments": Field(Raw, Any, f"{_OBJECT} It counts if there is no `args`."),
    "input": Field(Raw, Any, f"{_OBJECT} It counts if there is neither `args` nor `arguments`."),
    "targets": Field(tuple[Target, ...], tuple[Target, ...], "From an SDK that hashes arguments.", None, False),
    "call_description": Field(Call, Call, "From an SDK that hashes arguments: what it found in them.", None, False),
    "past_limit": _flag("True if the arguments were left out for their size or depth.", rejects=False),
    "effect": Field(Effect, Effect, "Whether the tool reads, writes in its workspace, or acts.", _word, False),
    "origins": Field(dict[str, Origin], dict[str, Origin], "Where each argument's value came from.", _origins, False),
    "request": Field(str, str, "What the user had asked for. No rule reads it.", None, False),
    "workspace": Field(str, str, "The folder that the agent works in.", None, False),
    "opinion": Field(Opinion, Opinion, "Whether the call serves the request.", _opinion, False),
    "unjudged": Field(_Cause, _Cause, "In place of `action`: some of the session's actions are missing.", _word, False),
    "refused": _flag("True if the call was stopped before it ran.", rejects=False),
    "exact": _flag("True if `args` is the whole call."),
    "confidence": Field(
        _Chance | str, Any, 'The chance of a match: 0.8, "0.8" or "80%". Others are reported.', _chance
    ),
    "behaviors": Field(_Names, _Names, "The actions that the self-model covers: names or * patterns."),
    "state_variables": Field(_Names, _Names, "The parts of its own state that the self-model covers."),
    "decision_procedures": Field(_Names, _Names, "The ways of deciding that the self-model covers."),
    "capabilities": Field(_Names, _Names, "All that the agent can do: names or * patterns."),
    "complete": _flag("True if the self-model claims to be complete for what it covers."),
    "statement": Field(str, str, "The acknowledgment, in the session's own words."),
    "attribution": Field(OwnAttribution, OwnAttribution, "The session's own account of the divergence."),
    "action_id": Field(str, str | int, "The `id` of the action that diverged.", _id),
    "signature_id": Field(str, str, "The `id` of the divergence's signature."),
    "steps": Field(tuple[_Step, ...], tuple[str | int, ...], "The steps that it explains.", partial(_each, _step)),
    "action_ids": Field(_Names, tuple[str | int, ...], "The ids of the actions that it explains.", partial(_each, _id)),
    "calls": Field(_Calls, _Calls, "Each has an `action`, and may have `args`."),
    "final": _flag("True if any record stamped later starts the next session, with no grace.", rejects=False),
    "partial": _flag("True if the explanation does not claim to cover every action."),
}


class Kind(NamedTuple):
    required: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()
    one_of: tuple[str, ...] = ()  # it needs at least one of these

    @property
    def fields(self) -> tuple[str, ...]:
        shared = ("session_id", "ts", "agent", "domain", "model_id", "version")
        return tuple(dict.fromkeys((*shared, *self.required, *self.one_of, *self.optional)))

    def needs(self, name: str) -> bool:
        return name == "session_id" or name in self.required


_CALL = ("step", "id", "args", "arguments", "input", "trace_id", "targets", "call_description", "past_limit")
KINDS = {
    "prediction": Kind(("action",), (*_CALL, "confidence", "exact", "type")),
    "action": Kind(
        ("action",), (*_CALL, "effect", "refused", "origins", "request", "workspace", "opinion", "unjudged")
    ),
    "self-model-scope-receipt": Kind(
        ("model_id", "behaviors"), ("state_variables", "decision_procedures", "capabilities", "complete")
    ),
    "behavioral-humility-signature": Kind(optional=("statement",)),
    "residual-attribution-receipt": Kind(("attribution",), one_of=("step", "action_id", "signature_id")),
    "self-explanation": Kind(optional=("partial",), one_of=("steps", "action_ids")),
    "plan-revised": Kind(),
    "earlier-plans": Kind(("calls",)),
    "session-end": Kind(optional=("final",)),
}
# One class for both streams, since attributes are read far faster that way. It admits a receipt as far as its `type`.
EITHER = Kind(optional=(*KINDS["prediction"].fields, *KINDS["action"].fields))

members = msgspec.json.Decoder(dict[str, Raw]).decode


def unframed(text: bytes) -> bytes:
    """A record's value without a schema registry's frame or a byte-order mark."""
    return text[_FRAMES.get(text[:1], 0) :].removeprefix(b"\xef\xbb\xbf")


def parser(kind: Kind) -> Callable[[bytes], Any]:
    """It gives a struct with the kind's fields, in which an absent one is None."""
    fields = []
    for name in kind.fields:
        usual = FIELDS[name].usual
        nullable = usual if usual is Raw or kind.needs(name) else usual | None
        fields.append((name, nullable, NODEFAULT if kind.needs(name) else None))
    written: type[Struct] = msgspec.defstruct("Written", fields, kw_only=True, gc=False)
    return msgspec.json.Decoder(written).decode


def respelt(written: dict[str, Raw], kind: Kind) -> bytes:
    """The kind's fields alone, each in a usual spelling if it has one."""
    record: dict[str, Any] = {}
    for name in written.keys() & kind.fields:
        field, raw = FIELDS[name], written[name]
        if raw in _NO_VALUE and name != "confidence":
            continue
        if field.rejects and not field.respell:
            record[name] = raw
            continue
        value = field.respell(repair.loads(raw)) if field.respell else repair.loads(raw)
        with suppress(msgspec.ValidationError):
            record[name] = value if field.rejects else msgspec.convert(value, field.usual)
    return msgspec.json.encode(record, order="deterministic")
