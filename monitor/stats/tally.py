"""A batch of outcomes in the compact form that travels to the fleet stage.

A tally keeps one row for each outcome: sums over a shard or a commit would make drift depend on how work was divided.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, compress, pairwise
from math import nan
from operator import attrgetter
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from monitor.core.records.outcomes import JUDGED, SURPRISING
from monitor.core.results import OutcomeKey, Outcomes
from monitor.errors import DivmonError, require_readable
from monitor.stats.arrays import Bools, Floats, Ints, compacted, numbered, run_starts

VERSION = 3
CERTAIN = 10**9  # confidences are held in billionths
BINS = 10
PIECE_BYTES = 480_000
_ROW_BYTES, _FRAME_BYTES = 48, 48  # at most, encoded


class _Encoded(msgspec.Struct, array_like=True):
    kinds: list[OutcomeKey]
    codes: bytes
    times: bytes
    confidences: bytes
    sessions: bytes  # one for each run of rows
    lengths: bytes
    # Format 1 ends here.
    starts: bytes | None = None  # one for each run
    waited: bytes = b""  # the rows whose stamp is not their time
    stamps: bytes = b""  # one for each of those


_plain_columns = attrgetter("times", "confidences", "sessions", "starts", "stamps")
_decode = msgspec.msgpack.Decoder(_Encoded).decode


class Calibration(NamedTuple):
    """The predictions that state a confidence."""

    rows: Bools  # which of the tally's rows they are
    bins: Ints
    # What each adds to the four sums that calibration is made of: 1, its confidence in billionths (so that the sum is
    # exact), whether it matched, and its squared error.
    addends: Floats


@dataclass(slots=True, eq=False)
class Tally:
    kinds: list[OutcomeKey]
    codes: Ints  # each row's index in `kinds`
    times: Floats  # the event time at which each settled
    confidences: NDArray[np.int32]  # negative where none is stated
    sessions: NDArray[np.uint64]  # `session_hash` of the ids
    starts: Floats  # the session's first `ts`, which tells apart runs that share an id; NaN in format 1
    stamps: Floats  # the event's own `ts`; in format 1, when it settled

    def __len__(self) -> int:
        return len(self.codes)

    @classmethod
    def of(cls, outcomes: Outcomes) -> Self:
        rows, runs = len(outcomes.codes), len(outcomes.sessions)
        stated = np.fromiter(outcomes.confidences, np.float64, rows)
        # Rounding must not lift a confidence into the next bin.
        ceiling = (np.floor(stated * BINS) + 1) * (CERTAIN // BINS) - 1
        hashes = map(xxh3_64_intdigest, map(str.encode, outcomes.sessions))
        ends = np.fromiter([0, *outcomes.ends], np.int64)
        lengths = ends[1:] - ends[:-1]
        times = np.fromiter(outcomes.times, np.float64, rows)
        stamps = times.copy()
        stamps[np.fromiter(outcomes.stamps, np.int64)] = np.fromiter(outcomes.stamps.values(), np.float64)
        used, codes = compacted(np.fromiter(outcomes.codes, np.int64, rows), len(outcomes.kinds))
        return cls(
            [outcomes.kinds[code] for code in used.tolist()],
            codes,
            times,
            np.minimum(np.rint(stated * CERTAIN), ceiling).astype(np.int32),
            np.fromiter(hashes, np.uint64, runs).repeat(lengths),
            np.fromiter(outcomes.starts or [nan] * runs, np.float64, runs).repeat(lengths),
            stamps,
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
            *map(np.concatenate, zip(*map(_plain_columns, parts), strict=True)),
        )

    def take(self, rows: NDArray[Any] | slice) -> Self:
        """Those rows, with only the kinds that they use."""
        used, codes = compacted(self.codes[rows], len(self.kinds))
        kinds = [self.kinds[code] for code in used.tolist()]
        return type(self)(kinds, codes, *[column[rows] for column in _plain_columns(self)])

    def encode(self) -> bytes:
        index = _index_type(len(self))
        runs = run_starts(self.sessions, self.starts.view(np.int64))  # as bits, since NaN does not equal itself
        waited = (self.stamps != self.times).nonzero()[0]
        columns = (
            self.codes.astype(_index_type(len(self.kinds))),
            self.times.astype("<f8", copy=False),
            self.confidences.astype("<i4", copy=False),
            self.sessions[runs].astype("<u8", copy=False),
            (np.concatenate([runs[1:], [len(self)]]) - runs).astype(index),
            self.starts[runs].astype("<f8", copy=False),
            waited.astype(index),
            self.stamps[waited].astype("<f8", copy=False),
        )
        return bytes([VERSION]) + msgspec.msgpack.encode([self.kinds, *[column.tobytes() for column in columns]])

    @classmethod
    def decode(cls, data: bytes) -> Self:
        if b"\x90" <= data[1:2] <= b"\x9f":  # every format is its number and then a MessagePack array
            require_readable("a tally", data[0], VERSION)
        try:
            return cls._of_encoded(_decode(memoryview(data)[1:]))
        except (ValueError, IndexError, RecursionError) as error:
            raise DivmonError(
                f"a tally is damaged ({error}); let no other program write to the tallies topic"
            ) from None

    @classmethod
    def _of_encoded(cls, encoded: _Encoded) -> Self:
        times, confidences = np.frombuffer(encoded.times, "<f8"), np.frombuffer(encoded.confidences, "<i4")
        index = _index_type(len(times))
        codes, lengths = (
            np.frombuffer(encoded.codes, _index_type(len(encoded.kinds))),
            np.frombuffer(encoded.lengths, index),
        )
        if not len(times) == len(codes) == len(confidences) == lengths.sum():
            raise ValueError("its columns differ in length")
        stamps = times.copy()
        stamps[np.frombuffer(encoded.waited, index)] = np.frombuffer(encoded.stamps, "<f8")
        if len(times) and not (codes.max() < len(encoded.kinds) and np.isfinite(times + stamps).all()):
            raise ValueError("a row has no kind or no time")
        starts = np.full(len(lengths), nan) if encoded.starts is None else np.frombuffer(encoded.starts, "<f8")
        sessions = np.frombuffer(encoded.sessions, "<u8").repeat(lengths)
        return cls(encoded.kinds, codes.astype(np.int64), times, confidences, sessions, starts.repeat(lengths), stamps)

    def split(self, partition_of: Callable[[str], int], max_bytes: int = PIECE_BYTES) -> Iterator[tuple[int, Self]]:
        """The rows by their agent's partition, in pieces that each fit a Kafka record."""
        agents, codes = numbered(map(attrgetter("agent"), self.kinds))
        partitions = np.array([partition_of(agent) for agent in agents], np.uint16)[codes][self.codes]
        order = partitions.argsort(kind="stable")
        for start, end in pairwise([*run_starts(partitions[order]).tolist(), len(self)]):
            for piece in self.take(order[start:end])._pieces(max_bytes):
                yield int(partitions[order[start]]), piece

    def _pieces(self, max_bytes: int) -> Iterator[Self]:
        size = len(self) * _ROW_BYTES + len(msgspec.msgpack.encode(self.kinds)) + _FRAME_BYTES
        if size <= max_bytes or len(self) == 1:
            yield self
        else:
            step = -(-len(self) // (size // max_bytes + 1))
            for start in range(0, len(self), step):
                yield from self.take(slice(start, start + step))._pieces(max_bytes)

    def counts(self) -> Iterator[tuple[OutcomeKey, int]]:
        """How many rows each kind has."""
        counts = np.bincount(self.codes, minlength=len(self.kinds)).tolist()
        return compress(zip(self.kinds, counts, strict=True), counts)

    def rated(self) -> Bools:
        """Two rows: which outcomes are in the surprise rate's divisor, and which are surprises."""
        by_kind = [[kind.rated and kind.outcome in names for kind in self.kinds] for names in (JUDGED, SURPRISING)]
        return np.array(by_kind, np.bool_)[:, self.codes]

    def calibration(self) -> Calibration:
        stated = self.confidences >= 0
        billionths = self.confidences[stated].astype(np.int64)
        hit = np.array([kind.outcome == "matched" for kind in self.kinds], np.float64)[self.codes[stated]]
        addends = np.array([np.ones(len(hit)), billionths, hit, (billionths / CERTAIN - hit) ** 2])
        return Calibration(stated, np.minimum(billionths // (CERTAIN // BINS), BINS - 1), addends)


def session_hash(session_id: str) -> int:
    return xxh3_64_intdigest(session_id.encode())


def _index_type(largest: int) -> str:
    return "u1" if largest < 1 << 8 else "<u2" if largest < 1 << 16 else "<u4"
