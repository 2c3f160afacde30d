"""Print the JSON Schema of a record that the monitor reads or writes. Without a name, list the names."""

import argparse
import json
from pathlib import Path

from msgspec import Struct

from monitor.config.settings import suggestion
from monitor.core.records import schemas
from monitor.core.records.flags import Flag, ReviewRecord
from monitor.core.records.signatures import Signature
from monitor.core.records.wire import KINDS
from monitor.errors import DivmonError
from monitor.stats.drift.record import Drift

GROUPS = ()

INPUTS = tuple(KINDS)
OUTPUTS: dict[str, type[Struct]] = {
    str(kind.__struct_config__.tag): kind for kind in (Signature, Flag, Drift, ReviewRecord)
}
_SHORT_NAMES = {"signature": "residual-detection-signature", "flag": "residual-flag", "review": "residual-review"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("name", nargs="?", metavar="NAME", help="a record's type, or action, signature, flag or review")
    choice.add_argument("--write", metavar="FOLDER", type=Path, help="write every schema to FOLDER/NAME.json")


def text_of(name: str) -> str:
    schema = schemas.of_input(name) if name in INPUTS else schemas.of_output(name, OUTPUTS[name])
    return json.dumps(schema, indent=2) + "\n"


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
