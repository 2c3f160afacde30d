"""Print the JSON Schema of a record that the monitor reads or writes. Without a name, list the names."""

import argparse
import json
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import NODEFAULT, Meta, Struct

from monitor.config.settings import suggestion
from monitor.core.records.flags import Flag, ReviewRecord
from monitor.core.records.signatures import Signature
from monitor.core.records.types import RECEIPTS
from monitor.core.records.wire import FIELDS, KINDS
from monitor.errors import DivmonError
from monitor.stats.drift.record import Drift

GROUPS = ()

INPUTS = tuple(KINDS)
OUTPUTS: dict[str, type[Struct]] = {
    str(kind.__struct_config__.tag): kind for kind in (Signature, Flag, Drift, ReviewRecord)
}
_SHORT_NAMES = {"signature": "residual-detection-signature", "flag": "residual-flag", "review": "residual-review"}
_EVENTS = {"prediction": "What a session expects that it will do.", "action": "What a session did."}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("name", nargs="?", metavar="NAME", help="a record's type, or action, signature, flag or review")
    choice.add_argument("--write", metavar="FOLDER", type=Path, help="write every schema to FOLDER/NAME.json")


def text_of(name: str) -> str:
    schema = _of_input(name) if name in INPUTS else _of_output(name, OUTPUTS[name])
    return json.dumps(schema, indent=2) + "\n"


def _of_input(name: str) -> dict[str, Any]:
    """The limits of size and depth are settings, so they are not in it."""
    kind, fields = KINDS[name], []
    for field in kind.fields:
        documented = FIELDS[field].documented if kind.needs(field) else FIELDS[field].documented | None
        meaning = FIELDS[field].meaning + ("" if FIELDS[field].rejects else " Any other value is ignored.")
        fields.append(
            (field, Annotated[documented, Meta(description=meaning)], NODEFAULT if kind.needs(field) else None)
        )
    tag, meaning = (None, _EVENTS[name]) if name in _EVENTS else (name, str(RECEIPTS[name].__doc__))
    schema = _of_output(name, msgspec.defstruct("Input", fields, kw_only=True, tag=tag, namespace={"__doc__": meaning}))
    if kind.one_of:
        present = {"not": {"type": "null"}}
        schema["anyOf"] = [{"required": [field], "properties": {field: present}} for field in kind.one_of]
    return schema


def _of_output(name: str, kind: type[Struct]) -> dict[str, Any]:
    """Further fields are allowed, since a later release may add some."""
    definitions = msgspec.json.schema(kind)["$defs"]
    schema = {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **definitions.pop(kind.__name__),
        "title": name,
    }
    return schema | ({"$defs": definitions} if definitions else {})


def main(args: argparse.Namespace) -> int:
    names = [*INPUTS, *OUTPUTS]
    if args.write:
        try:
            args.write.mkdir(parents=True, exist_ok=True)
            for name in names:
                (args.write / f"{name}.json").write_text(text_of(name))
        except OSError as error:
            raise DivmonError(f"cannot write to {args.write}: {error.strerror}") from None
    elif args.name is None:
        print("\n".join(names))
    else:
        name = args.name.removesuffix("s")  # as the topics are called
        name = _SHORT_NAMES.get(name, name)
        if name not in names:
            hint = suggestion(name, [*names, *_SHORT_NAMES]) or "; `divmon schema` lists them"
            raise DivmonError(f"there is no record called {args.name!r}{hint}")
        print(text_of(name), end="")
    return 0
