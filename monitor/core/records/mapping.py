"""Reads a record's fields from wherever a team's own JSON keeps them."""

from collections.abc import Mapping

import msgspec
from msgspec import Raw

from monitor.core.records import repair
from monitor.core.records.wire import FIELDS, members
from monitor.errors import DivmonError

_items = msgspec.json.Decoder(list[Raw]).decode


class FieldMap:
    """`paths` gives each field's place, as `a.b.0` or as the JSON Pointer `/a/b/0`; an empty path says it is absent.

    Fields that it does not name are read under their own names, from the object at the path of `*` or from the top.
    """

    def __init__(self, paths: Mapping[str, str]) -> None:
        for name in paths.keys() - {"*", *FIELDS}:
            raise DivmonError(
                f"[fields] maps {name!r}, which is not a field; the fields are {', '.join(sorted(FIELDS))}"
            )
        self._base = split_path(paths.get("*", ""))
        self._paths = {name: split_path(path) for name, path in paths.items() if name != "*"}
        if "args" in paths:
            self._paths = {"arguments": (), "input": (), **self._paths}

    def __call__(self, value: bytes) -> bytes:
        mapped: bytes = repair.loads(value, self._mapped)
        return mapped

    def _mapped(self, value: bytes) -> bytes:
        opened: dict[tuple[str, ...], dict[str, Raw]] = {(): members(value)}

        def open_at(path: tuple[str, ...]) -> dict[str, Raw]:
            if path not in opened:
                opened[path] = _level(open_at(path[:-1]).get(path[-1]))
            return opened[path]

        named = {name: open_at(path[:-1]).get(path[-1]) if path else None for name, path in self._paths.items()}
        record = open_at(self._base) | named
        return msgspec.json.encode({name: raw for name, raw in record.items() if raw is not None})


def _level(found: Raw | None) -> dict[str, Raw]:
    """An object's members, or an array's items by their numbers."""
    if found is None or (opener := memoryview(found)[0]) not in b"{[":
        return {}
    return members(found) if opener == ord("{") else {str(index): item for index, item in enumerate(_items(found))}


def split_path(path: str) -> tuple[str, ...]:
    if path.startswith("/"):
        return tuple(part.replace("~1", "/").replace("~0", "~") for part in path[1:].split("/"))
    return tuple(path.split(".")) if path else ()
