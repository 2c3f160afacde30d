"""The tables of this package, and the terms in which they say what verbs and programs do."""

import pkgutil
import tomllib
from typing import Literal, TypeVar

import msgspec

from monitor.core.calls.addresses import Address
from monitor.core.records.calls import Effect, OperationKind

Table = TypeVar("Table")
Does = Literal["reads", "writes", OperationKind]


class RawOperation(msgspec.Struct, frozen=True, gc=False):
    """An operation, before its targets are tied to an argument."""

    name: str
    does: Does
    reaches: tuple[Address, ...] = ()

    @property
    def acts(self) -> bool:
        return self.does not in ("reads", "writes")


class Words(frozenset[str]):
    """In a table, one string with spaces between them."""


def load(name: str, shape: type[Table]) -> Table:
    text = (pkgutil.get_data(__package__, name) or b"").decode()
    return msgspec.convert(tomllib.loads(text), shape, dec_hook=lambda _, words: Words(words.split()))


def effect_and_kind(does: Does) -> tuple[Effect, OperationKind | None]:
    return (does, None) if does in ("reads", "writes") else ("acts", does)
