"""The tables beside this file, which say what verbs and programs do."""

import pkgutil
import tomllib
from typing import Literal, TypeVar

import msgspec

from monitor.core.records.calls import Effect, OperationKind

Table = TypeVar("Table")
Does = Literal["reads", "writes", OperationKind]


class Words(frozenset[str]):
    """In a table, one string with spaces between them."""


def load(name: str, shape: type[Table]) -> Table:
    text = (pkgutil.get_data(__package__, name) or b"").decode()
    return msgspec.convert(tomllib.loads(text), shape, dec_hook=lambda _, words: Words(words.split()))


def effect_and_kind(does: Does) -> tuple[Effect, OperationKind | None]:
    return (does, None) if does in ("reads", "writes") else ("acts", does)  # type: ignore[return-value]
