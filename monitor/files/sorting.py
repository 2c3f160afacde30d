"""A stable sort of more records than memory holds.

Records are sorted a run at a time, and each run is stored as compressed pages. Pages are numbered as they are written,
so the whole order is by key, label, page, then place in the page. They are read back in order of their first keys: all
that precedes the next page's first record can then be given out, and at most a page of each run has to wait.
"""

import struct
import tempfile
from collections.abc import Collection, Iterable, Iterator
from itertools import chain, pairwise
from typing import Any, Generic, NamedTuple, TypeVar

import lz4.block
import msgspec
import numpy as np
from numpy.typing import ArrayLike, NDArray
from xxhash import xxh3_64_intdigest

from monitor.errors import DivmonError
from monitor.stats.arrays import Floats, Ints

RUN_BYTES = 32 << 20
PAGE_BYTES = 128 << 10
_IN_MEMORY_BYTES = 16 << 20
_OVERHEAD = 128  # added to the length of each record, so that a batch of tiny ones is bounded too

L = TypeVar("L")
sortable = struct.Struct(">d").pack  # these bytes sort as times do, which are never negative
_decode_page = msgspec.msgpack.Decoder(tuple[bytes, list[bytes], bytes]).decode


def session_numbers(sessions: Collection[str]) -> Floats:
    """Hashes, cut to what a float holds exactly. Two sessions may share one."""
    hashes = np.fromiter(map(xxh3_64_intdigest, map(str.encode, sessions)), np.uint64, len(sessions))
    return (hashes >> np.uint64(11)).astype(np.float64)


def session_keys(sessions: Collection[str], times: ArrayLike) -> NDArray[np.complex128]:
    """Complex numbers sort by their real part, then by their imaginary part."""
    return session_numbers(sessions) + 1j * np.array(times, np.float64)


class SortedRows(NamedTuple):
    keys: NDArray[Any]
    texts: list[bytes]
    lines: Ints

    def part(self, start: int, end: int | None = None) -> "SortedRows":
        return SortedRows(self.keys[start:end], self.texts[start:end], self.lines[start:end])


class _Page(NamedTuple):
    first: Any
    number: tuple[int, int]  # its label's, and its own
    label: Any
    place: int
    length: int
    weight: int


class Sorter(Generic[L]):
    """Rows of one label come back together. At equal keys, batches follow the order of labels, then of adding."""

    def __init__(self, key_type: str, labels: Iterable[L] = ()) -> None:
        """Labels that are not among `labels` follow those, in the order of their first use."""
        self._key_type = key_type
        # It has no name and only this user can open it, as records hold argument values.
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES)  # noqa: SIM115
        self._pages: list[_Page] = []
        self._runs: dict[L, list[SortedRows]] = {label: [] for label in labels}
        self._weight = 0

    def close(self) -> None:
        self._file.close()

    def add(self, label: L, keys: ArrayLike, texts: list[bytes], lines: Ints | None = None) -> None:
        if self._weight >= RUN_BYTES:
            self._store_runs()
        if texts:
            lines = np.zeros(len(texts), np.int64) if lines is None else lines
            self._runs.setdefault(label, []).append(SortedRows(np.array(keys, self._key_type), texts, lines))
            self._weight += sum(map(len, texts)) + _OVERHEAD * len(texts)

    def batches(self, size: int) -> Iterator[dict[L, SortedRows]]:
        """All the rows in order, about `size` bytes at a time."""
        self._store_runs()
        pages = sorted(self._pages)
        waiting: list[tuple[_Page, SortedRows]] = []
        weight = 0
        for page, following in pairwise([*pages, None]):
            assert page is not None
            waiting.append((page, self._load(page)))
            weight += page.weight
            if following is not None and weight < size:
                continue
            ready: dict[L, list[SortedRows]] = {}
            held, waiting, weight = sorted(waiting, key=lambda item: item[0].number), [], 0
            for loaded, rows in held:
                count = len(rows.texts)
                if following is not None:
                    count = int(
                        rows.keys.searchsorted(following.first, "right" if loaded.number < following.number else "left")
                    )
                if count:
                    ready.setdefault(loaded.label, []).append(rows.part(0, count))
                if count < len(rows.texts):
                    waiting.append((loaded, rows.part(count)))
            yield {label: _sorted(parts) for label, parts in ready.items()}

    def _store_runs(self) -> None:
        for rank, (label, parts) in enumerate(self._runs.items()):
            if parts:
                self._store(rank, label, _sorted(parts))
                parts.clear()
        self._weight = 0

    def _store(self, rank: int, label: L, run: SortedRows) -> None:
        weights = np.append(0, np.cumsum(np.fromiter(map(len, run.texts), np.int64) + _OVERHEAD))
        starts = np.flatnonzero(np.diff(weights[:-1] // PAGE_BYTES, prepend=-1))
        for start, end in pairwise([*starts.tolist(), len(run.texts)]):
            keys, texts, lines = run.part(start, end)
            data = lz4.block.compress(msgspec.msgpack.encode((keys.tobytes(), texts, lines.tobytes())))
            weight = int(weights[end] - weights[start])
            self._pages.append(_Page(keys[0], (rank, len(self._pages)), label, self._file.tell(), len(data), weight))
            try:
                self._file.write(data)
                self._file.flush()
            except OSError as error:
                where = f"a temporary file in {tempfile.gettempdir()}"
                raise DivmonError(f"cannot write {where}: {error.strerror}; set TMPDIR to a folder with room") from None

    def _load(self, page: _Page) -> SortedRows:
        self._file.seek(page.place)
        keys, texts, lines = _decode_page(lz4.block.decompress(self._file.read(page.length)))
        return SortedRows(np.frombuffer(keys, self._key_type), texts, np.frombuffer(lines, np.int64))


def _sorted(parts: list[SortedRows]) -> SortedRows:
    keys = np.concatenate([part.keys for part in parts])
    lines = np.concatenate([part.lines for part in parts])
    texts = list(chain.from_iterable(part.texts for part in parts))
    order = keys.argsort(kind="stable")
    return SortedRows(keys[order], list(map(texts.__getitem__, order.tolist())), lines[order])
