"""JSON Schemas of the records."""

from typing import Annotated, Any

import msgspec
from msgspec import NODEFAULT, Meta, Struct

from monitor.core.records.types import RECEIPTS
from monitor.core.records.wire import FIELDS, KINDS

Schema = dict[str, Any]

_EVENTS = {"prediction": "What a session expects that it will do.", "action": "What a session did."}


def of_input(name: str) -> Schema:
    """The limits of size and depth are settings, so they are not in it."""
    kind, fields = KINDS[name], []
    for field in kind.fields:
        documented = FIELDS[field].documented if kind.needs(field) else FIELDS[field].documented | None
        meaning = FIELDS[field].meaning + ("" if FIELDS[field].rejects else " Any other value is ignored.")
        fields.append(
            (field, Annotated[documented, Meta(description=meaning)], NODEFAULT if kind.needs(field) else None)
        )
    tag, meaning = (None, _EVENTS[name]) if name in _EVENTS else (name, str(RECEIPTS[name].__doc__))
    schema = of_output(name, msgspec.defstruct("Input", fields, kw_only=True, tag=tag, namespace={"__doc__": meaning}))
    if kind.one_of:
        present = {"not": {"type": "null"}}
        schema["anyOf"] = [{"required": [field], "properties": {field: present}} for field in kind.one_of]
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
