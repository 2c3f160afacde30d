"""Reads a record's fields from wherever a team's own JSON keeps them."""

from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec import Raw

from monitor.core.records.types import RECEIPTS, Prediction, wire_fields
from monitor.errors import DivmonError

FIELDS = sorted({name for kind in RECEIPTS.values() for name in wire_fields(kind)}.union(wire_fields(Prediction)))

_members = msgspec.json.Decoder(dict[str, Raw]).decode
_level = msgspec.json.Decoder(dict[str, Raw] | list[Raw] | str | float | bool | None).decode


class FieldMap:
    """`paths` gives each field's place, as `a.b.0` or as the JSON Pointer `/a/b/0`; an empty path says it is absent.

    Fields that it does not name are read under their own names, from the object at the path of `*` or from the top.
    """

    def __init__(self, paths: Mapping[str, str]) -> None:
        for name in paths.keys() - {"*", *FIELDS}:
            raise DivmonError(f"[fields] maps {name!r}, which is not a field; the fields are {', '.join(FIELDS)}")
        self._base = split_path(paths.get("*", ""))
        self._paths = {name: split_path(path) for name, path in paths.items() if name != "*"}

    def __call__(self, value: bytes) -> bytes:
        opened: dict[tuple[str, ...], Any] = {(): _members(value)}

        def open_at(path: tuple[str, ...]) -> dict[str, Raw]:
            if path not in opened:
                found = open_at(path[:-1]).get(path[-1])
                level = None if found is None else _level(found)
                if isinstance(level, list):
                    level = {str(index): item for index, item in enumerate(level)}
                opened[path] = level if isinstance(level, dict) else {}
            return opened[path]  # type: ignore[no-any-return]

        named = {name: open_at(path[:-1]).get(path[-1]) if path else None for name, path in self._paths.items()}
        record = open_at(self._base) | named
        return msgspec.json.encode({name: raw for name, raw in record.items() if raw is not None})


def split_path(path: str) -> tuple[str, ...]:
    if path.startswith("/"):
        return tuple(part.replace("~1", "/").replace("~0", "~") for part in path[1:].split("/"))
    return tuple(path.split(".")) if path else ()
