"""Writes actions in the shape that workers expect of the actions topic, which `[fields.actions]` can change."""

from collections.abc import Mapping
from typing import Any

import msgspec

from monitor.core.records.mapping import FieldMap, split_path
from monitor.errors import DivmonError

_encode = msgspec.json.encode


class Shape:
    def __init__(self, paths: Mapping[str, str], stepped: bool) -> None:
        """Raises `DivmonError` unless what is written by `paths` is read back the same."""
        names = ["session_id", "action", "id", "ts", "args", "agent", *(["step"] if stepped else [])]
        base = split_path(paths.get("*", ""))
        self._paths = {name: split_path(paths[name]) if name in paths else (*base, name) for name in names}
        written = {name: name for name in names}
        try:
            read = msgspec.json.decode(FieldMap(paths)(self.encode(written)))
        except (TypeError, AttributeError):
            raise _refusal("puts one field inside another") from None
        for name in ("session_id", "action", "id", "ts", "args", "step"):
            if read.get(name) != written.get(name):
                raise _refusal(f"gives `{name}` no place of its own")

    def encode(self, fields: Mapping[str, Any]) -> bytes:
        record: dict[str, Any] = {}
        for name, value in fields.items():
            if path := self._paths[name]:
                level = record
                for part in path[:-1]:
                    level = level.setdefault(part, {})
                level[path[-1]] = value
        return _encode(record)


def _refusal(fault: str) -> DivmonError:
    return DivmonError(
        f"--otlp-port cannot write actions that workers would understand, since [fields.actions] {fault};"
        " change that table, or take spans in a deployment with another --prefix"
    )
