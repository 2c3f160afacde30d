"""Makes writing to a struct as quick as writing to a plain slot."""

from contextlib import suppress
from typing import TypeVar

from msgspec import Struct

S = TypeVar("S", bound=type[Struct])


def often_written(kind: S) -> S:
    """msgspec intercepts each write for the garbage collector's sake, even where the struct is never collected.

    It does not promise that this can be undone. This is the one place that tries, and a refusal only costs speed.
    """
    assert not kind.__struct_config__.gc
    with suppress(TypeError):
        kind.__setattr__, kind.__delattr__ = object.__setattr__, object.__delattr__  # type: ignore[method-assign]
    return kind
