"""The fleet stage's state as entries to store. Each begins with the version of its format.

| Key                      | Holds                                                                     |
|--------------------------|---------------------------------------------------------------------------|
| `agent/<name>`           | an `Agent`, whole                                                         |
| `since/<index>/<name>`   | a `Since`: what it has been given after that, which is far less to write  |
| `held/<number>`          | a `Held`                                                                  |
"""

from typing import Any, TypeVar

import msgspec
import numpy as np
from msgspec import Struct

from monitor.errors import DivmonError
from monitor.stats.arrays import Floats, Ints
from monitor.stats.drift.agent import Agent
from monitor.stats.drift.explain import Label

VERSION = 1
Entry = TypeVar("Entry", bound=Struct)


class Whole(Struct, array_like=True):
    seen: float
    agent: Agent


class Since(Struct, array_like=True):
    seen: float
    labels: list[Label]
    rows: bytes


class Held(Struct, array_like=True):
    names: list[str]
    agents: Ints  # each row's index in `names`
    rows: bytes
    ripe: Floats


def encode(entry: Struct) -> bytes:
    return bytes([VERSION]) + msgspec.msgpack.encode(entry, enc_hook=_from_array)


def decode(key: str, data: bytes, kind: type[Entry]) -> Entry:
    if data and data[0] > VERSION:
        raise DivmonError(
            f"the drift state has format version {data[0]} and this release reads up to {VERSION}; upgrade divmon"
        )
    try:
        return msgspec.msgpack.decode(memoryview(data)[1:], type=kind, dec_hook=_to_array)
    except ValueError as error:
        raise DivmonError(
            f"the drift state {key!r} is damaged ({error}); let no other program write to the state topics"
        ) from None


def _from_array(array: np.ndarray[Any, Any] | np.generic) -> Any:
    return array.item() if isinstance(array, np.generic) else (array.dtype.str, array.shape, array.tobytes())


def _to_array(_: Any, parts: Any) -> Any:
    dtype, shape, data = parts
    return np.frombuffer(data, dtype).reshape(shape).copy()
