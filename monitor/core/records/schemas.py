"""JSON Schemas of the records, made from their types."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import NODEFAULT, Meta, Raw, Struct

from monitor.core.records.types import AttributionReceipt, Record, SelfExplanation, wire_fields

Schema = dict[str, Any]

_Name = Annotated[str, Meta(min_length=1)]
# What the decoder accepts, where that is narrower than the type that it parses into. To a schema, 3.0 is an integer.
_ACCEPTED: dict[str, Any] = {
    "session_id": _Name | int,
    "action": _Name,
    "step": str | int | None,
    "steps": tuple[str | int, ...] | None,
    "type": Literal["prediction"] | None,
}
_ONE_OF = {AttributionReceipt: ("step", "action_id", "signature_id"), SelfExplanation: ("steps", "action_ids")}
_MEANINGS = {
    "session_id": 'One run of one agent. 7 and "7" are the same.',
    "action": "The behavior's name, usually a tool. Compared exactly.",
    "step": "Ties a prediction to its action.",
    "id": "The event's own id, such as a span id. It marks a repeated delivery.",
    "args": "An object, or a string that holds one. Any other value counts as one argument named `value`.",
    "model_id": "The self-model's id.",
    "exact": "True if `args` is the whole call.",
    "confidence": 'The stated chance of a match: 0.8, "0.8" or "80%". Any other value is reported and left out.',
    "behaviors": "The actions that the self-model covers: names or * patterns.",
    "capabilities": "All that the agent can do: names or * patterns.",
    "complete": "True if the self-model claims to be complete for what it covers.",
    "partial": "True if the explanation does not claim to cover every action.",
}


def of_input(name: str, kind: type[Record]) -> Schema:
    """Without the core's own notes. The limits of size and depth are settings, so they are not in it."""
    fields = []
    for field in msgspec.structs.fields(kind):
        if field.encode_name in wire_fields(kind):
            accepted = _ACCEPTED.get(field.name, Any if field.type is Raw else field.type)
            if field.name in _MEANINGS:
                accepted = Annotated[accepted, Meta(description=_MEANINGS[field.name])]
            fields.append((field.name, accepted, NODEFAULT if field.required or field.name == "action" else None))
    tag = kind.__struct_config__.tag
    public = msgspec.defstruct(kind.__name__, fields, kw_only=True, tag=tag, namespace={"__doc__": kind.__doc__})
    schema = of_output(name, public)
    if kind in _ONE_OF:
        present = {"not": {"type": "null"}}
        schema["anyOf"] = [{"required": [field], "properties": {field: present}} for field in _ONE_OF[kind]]
    return schema


def of_output(name: str, kind: type[Struct]) -> Schema:
    """Further fields are allowed, since a later release may add some."""
    definitions = msgspec.json.schema(kind)["$defs"]
    schema = {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **definitions.pop(kind.__name__),
        "title": name,
    }
    return schema | ({"$defs": definitions} if definitions else {})
