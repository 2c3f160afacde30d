"""Grouping operations that numpy lacks."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]
Item = TypeVar("Item", bound=Hashable)
Value = TypeVar("Value")


def indexed(values: Iterable[Value], key: Callable[[Value], Item]) -> defaultdict[Item, list[Value]]:
    index = defaultdict(list)
    for value in values:
        index[key(value)].append(value)
    return index


def numbered(items: Iterable[Item]) -> tuple[list[Item], Ints]:
    """The distinct items in order of appearance, and each item's index among them."""
    index: defaultdict[Item, int] = defaultdict(itertools.count().__next__)
    codes = np.fromiter(map(index.__getitem__, items), np.int64)
    return list(index), codes


def compacted(codes: Ints, size: int) -> tuple[Ints, Ints]:
    """The distinct values among codes below `size`, ascending, and each code's index among them."""
    if size > 8 * len(codes):
        return np.unique(codes, return_inverse=True)
    present = np.zeros(size, np.bool_)
    present[codes] = True
    return present.nonzero()[0], (present.cumsum() - 1)[codes]


def run_starts(values: NDArray[Any], *others: NDArray[Any]) -> Ints:
    """The index at which each run of rows begins that are equal in all these columns."""
    first = np.empty(len(values), np.bool_)
    first[:1] = True
    np.not_equal(values[1:], values[:-1], out=first[1:])
    for other in others:
        first[1:] |= other[1:] != other[:-1]
    return first.nonzero()[0]


def runs(values: NDArray[Any], *others: NDArray[Any]) -> Iterator[slice]:
    return itertools.starmap(slice, itertools.pairwise([*run_starts(values, *others).tolist(), len(values)]))


def grouped(keys: Ints) -> Iterator[tuple[int, Ints]]:
    """Each distinct key, ascending, with the indexes at which it stands."""
    order = stable_order(keys)
    return ((int(keys[order[run.start]]), order[run]) for run in runs(keys[order]))


def stable_order(keys: NDArray[Any]) -> Ints:
    """A stable argsort of whole numbers that fit 63 bits with their index. A plain sort of the two is much quicker."""
    bits = len(keys).bit_length()
    packed = keys.astype(np.int64, copy=False) << bits | np.arange(len(keys))
    packed.sort()
    return packed & ((1 << bits) - 1)


def binned(index: Ints, planes: NDArray[Any], size: int) -> Floats:
    """The planes summed along their last axis, each value in the bin of its index, in `size` bins."""
    count = math.prod(planes.shape[:-1])
    sums = np.bincount((index + size * np.arange(count)[:, None]).ravel(), planes.ravel(), count * size)
    return sums.astype(np.float64, copy=False).reshape(*planes.shape[:-1], size)


def narrowed(values: Ints) -> NDArray[Any]:
    """In the smallest signed type that holds them."""
    return values.astype(np.min_scalar_type(-1 - int(abs(values).max(initial=0))))
