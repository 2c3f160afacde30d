"""A batch of outcomes in the compact form that travels to the fleet stage.

A tally keeps one row for each outcome: sums over a shard or a commit would make drift depend on how work was divided.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, compress, pairwise
from operator import attrgetter
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from monitor.core.results import OutcomeKey, Outcomes
from monitor.errors import DivmonError
from monitor.stats.arrays import Floats, Ints, compacted, numbered, run_starts

VERSION = 1
CERTAIN = 10**9  # confidences are held in billionths
BINS = 10
PIECE_BYTES = 480_000
_ROW_BYTES = 28  # at most, encoded


class _Encoded(msgspec.Struct, array_like=True):
    kinds: list[OutcomeKey]
    codes: bytes
    times: bytes
    confidences: bytes
    sessions: bytes  # one for each run of rows
    lengths: bytes


_decode = msgspec.msgpack.Decoder(_Encoded).decode


class Calibration(NamedTuple):
    """Sums over the predictions that state a confidence. Row i of each array belongs to `labels[i]`."""

    labels: list[tuple[str, str]]  # agent and domain
    counts: Ints  # these three have a column for each of the ten bins
    confidence_sums: Floats
    hits: Ints
    brier_sums: Floats


@dataclass(slots=True, eq=False)
class Tally:
    kinds: list[OutcomeKey]
    codes: Ints  # each row's index in `kinds`
    times: Floats
    confidences: NDArray[np.int32]  # negative where none is stated
    sessions: NDArray[np.uint64]  # hashes of the ids

    def __len__(self) -> int:
        return len(self.codes)

    @classmethod
    def of(cls, outcomes: Outcomes) -> Self:
        rows = len(outcomes.codes)
        stated = np.fromiter(outcomes.confidences, np.float64, rows)
        # Rounding must not lift a confidence into the next bin.
        ceiling = (np.floor(stated * BINS) + 1) * (CERTAIN // BINS) - 1
        hashes = map(xxh3_64_intdigest, map(str.encode, outcomes.sessions))
        ends = np.fromiter([0, *outcomes.ends], np.int64)
        return cls(
            list(outcomes.kinds),
            np.fromiter(outcomes.codes, np.int64, rows),
            np.fromiter(outcomes.times, np.float64, rows),
            np.minimum(np.rint(stated * CERTAIN), ceiling).astype(np.int32),
            np.fromiter(hashes, np.uint64, len(outcomes.sessions)).repeat(ends[1:] - ends[:-1]),
        )

    @classmethod
    def concat(cls, tallies: Iterable[Self]) -> Self:
        parts = list(tallies) or [cls.of(Outcomes())]
        if len(parts) == 1:
            return parts[0]
        kinds, codes = numbered(chain.from_iterable(part.kinds for part in parts))
        offsets = np.cumsum([0] + [len(part.kinds) for part in parts[:-1]]).repeat([len(part) for part in parts])
        return cls(
            kinds,
            codes[np.concatenate([part.codes for part in parts]) + offsets],
            np.concatenate([part.times for part in parts]),
            np.concatenate([part.confidences for part in parts]),
            np.concatenate([part.sessions for part in parts]),
        )

    def take(self, rows: NDArray[Any] | slice) -> Self:
        """Those rows, with only the kinds that they use."""
        used, codes = compacted(self.codes[rows], len(self.kinds))
        kinds = [self.kinds[code] for code in used.tolist()]
        return type(self)(kinds, codes, self.times[rows], self.confidences[rows], self.sessions[rows])

    def encode(self) -> bytes:
        starts = run_starts(self.sessions)
        columns = (
            self.codes.astype(_index_type(len(self.kinds))),
            self.times.astype("<f8", copy=False),
            self.confidences.astype("<i4", copy=False),
            self.sessions[starts].astype("<u8", copy=False),
            (np.concatenate([starts[1:], [len(self)]]) - starts).astype(_index_type(len(self))),
        )
        return bytes([VERSION]) + msgspec.msgpack.encode([self.kinds, *(column.tobytes() for column in columns)])

    @classmethod
    def decode(cls, data: bytes) -> Self:
        if data and data[0] > VERSION:
            raise DivmonError(
                f"a tally has format version {data[0]} and this release reads up to {VERSION}; upgrade divmon, "
                "and let no other program write to the tallies topic"
            )
        try:
            encoded = _decode(memoryview(data)[1:])
            times = np.frombuffer(encoded.times, "<f8")
            tally = cls(
                encoded.kinds,
                np.frombuffer(encoded.codes, _index_type(len(encoded.kinds))).astype(np.int64),
                times,
                np.frombuffer(encoded.confidences, "<i4"),
                np.frombuffer(encoded.sessions, "<u8").repeat(np.frombuffer(encoded.lengths, _index_type(len(times)))),
            )
            if not len(tally) == len(times) == len(tally.confidences) == len(tally.sessions):
                raise ValueError("its columns differ in length")
            if len(tally) and tally.codes.max() >= len(tally.kinds):
                raise ValueError("a row has no kind")
        except ValueError as error:
            raise DivmonError(
                f"a tally is damaged ({error}); let no other program write to the tallies topic"
            ) from None
        return tally

    def split(self, partition_of: Callable[[str], int]) -> Iterator[tuple[int, Self]]:
        """The rows by their agent's partition, in pieces that each fit a Kafka record."""
        agents, codes = numbered(map(attrgetter("agent"), self.kinds))
        partitions = np.array([partition_of(agent) for agent in agents], np.uint16)[codes][self.codes]
        order = partitions.argsort(kind="stable")
        for start, end in pairwise([*run_starts(partitions[order]).tolist(), len(self)]):
            for piece in self.take(order[start:end])._pieces():
                yield int(partitions[order[start]]), piece

    def _pieces(self) -> Iterator[Self]:
        size = len(self) * _ROW_BYTES + len(msgspec.msgpack.encode(self.kinds))
        if size <= PIECE_BYTES or len(self) == 1:
            yield self
        else:
            step = -(-len(self) // (size // PIECE_BYTES + 1))
            for start in range(0, len(self), step):
                yield from self.take(slice(start, start + step))._pieces()

    def counts(self) -> Iterator[tuple[OutcomeKey, int]]:
        """How many rows each kind has."""
        counts = np.bincount(self.codes, minlength=len(self.kinds)).tolist()
        return compress(zip(self.kinds, counts, strict=True), counts)

    def calibration(self) -> Calibration:
        labels, label_of = numbered(map(attrgetter("agent", "domain"), self.kinds))
        matched = np.array([kind.outcome == "matched" for kind in self.kinds], np.float64)
        stated = self.confidences >= 0
        codes, billionths = self.codes[stated], self.confidences[stated]
        label, hit, confidence = label_of[codes], matched[codes], billionths / CERTAIN
        cell = label * BINS + np.minimum(billionths // (CERTAIN // BINS), BINS - 1)
        cells = len(labels) * BINS
        return Calibration(
            labels,
            np.bincount(cell, minlength=cells).reshape(-1, BINS),
            np.bincount(cell, billionths, cells).reshape(-1, BINS) / CERTAIN,
            np.bincount(cell, hit, cells).reshape(-1, BINS).astype(np.int64),
            np.bincount(label, (confidence - hit) ** 2, len(labels)).astype(np.float64),
        )


def _index_type(largest: int) -> str:
    return "u1" if largest < 1 << 8 else "<u2" if largest < 1 << 16 else "<u4"
