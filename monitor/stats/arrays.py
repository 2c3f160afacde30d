"""Grouping operations that numpy lacks."""

from collections.abc import Hashable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]
Item = TypeVar("Item", bound=Hashable)


def numbered(items: list[Item]) -> tuple[list[Item], Ints]:
    """The distinct items in order of appearance, and each item's index among them."""
    index: dict[Item, int] = {}
    codes = np.array([index.setdefault(item, len(index)) for item in items], np.int64)
    return list(index), codes


def compacted(codes: Ints, size: int) -> tuple[Ints, Ints]:
    """The distinct values among codes below `size`, ascending, and each code's index among them."""
    if size > 8 * len(codes):
        return np.unique(codes, return_inverse=True)
    present = np.zeros(size, np.bool_)
    present[codes] = True
    return present.nonzero()[0], (present.cumsum() - 1)[codes]


def run_starts(values: NDArray[Any]) -> Ints:
    """The index at which each run of equal values begins."""
    first = np.ones(len(values), np.bool_)
    first[1:] = values[1:] != values[:-1]
    return first.nonzero()[0]


def stable_order(keys: NDArray[Any]) -> Ints:
    """A stable argsort of whole numbers below 2^32. A plain sort of key and index is several times quicker."""
    packed = keys.astype(np.int64, copy=False) << 31 | np.arange(len(keys))
    packed.sort()
    return packed & ((1 << 31) - 1)


def narrowed(values: Ints) -> NDArray[Any]:
    """In the smallest signed type that holds them."""
    return values.astype(np.min_scalar_type(-1 - int(abs(values).max(initial=0))))
