"""The tallies' rows, kept so that a session's story can show the calls that left no signature."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from msgspec import Struct

from monitor.stats.arrays import Bools, runs
from monitor.stats.tally import CERTAIN, Tally, session_hash
from monitor.web.views.sessions import FORGOTTEN_SLOTS, HeldSession, HeldSessions

MOST_ROWS = 1_000_000
MOST_SESSION_ROWS = 5000  # its latest
_KEPT = 0.7  # the share of `MOST_ROWS` that is in use after rows have been let go
_KIND_ROWS = 10  # a kind takes as much memory as this many rows
_MOST_PARTS = 500


class RunRows(Struct, gc=False):
    """The rows of one run of a session, in the order in which they were read."""

    start: float  # 0 if it is not known
    codes: list[int]  # indexes of kinds
    stamps: list[float]
    confidences: list[int]  # in thousandths; negative where none was stated


class SessionCalls(Struct):
    runs: list[RunRows] = []
    lost: bool = False  # some of its rows may have been let go


class Calls:
    def __init__(self, sessions: HeldSessions, finished: bool) -> None:
        """`finished` says that the sessions are over by the time that their rows are added, as in a replay."""
        self._sessions, self._finished = sessions, finished
        self._parts: list[Tally] = []
        self._weight = 0  # in rows
        self._joined = 0  # how many of the first parts are each many small ones joined
        self._forgotten = np.zeros(FORGOTTEN_SLOTS, np.bool_)  # by hash, so it can err toward more being lost

    def add(self, tally: Tally) -> None:
        self._parts.append(tally)
        self._weight += _weight(tally)
        if len(self._parts) - self._joined > _MOST_PARTS:
            self._join(self._joined)
        if self._weight > MOST_ROWS:
            self._join(0)
            if self._weight > MOST_ROWS * (1 + _KEPT) / 2:
                self._let_go()

    def of(self, session_ids: Sequence[str]) -> tuple[list[dict[str, Any]], list[SessionCalls]]:
        """The calls of each of these sessions, and the kinds that their codes stand for."""
        hashes = np.fromiter(map(session_hash, session_ids), np.uint64)
        picked = (part.take(rows) for part in self._parts if (rows := np.isin(part.sessions, hashes)).any())
        tally = Tally.concat(picked)
        found = {key: SessionCalls(lost=bool(self._forgotten[key % FORGOTTEN_SLOTS])) for key in hashes.tolist()}

        surplus = _surplus(tally)
        for key in np.unique(tally.sessions[surplus]).tolist():
            found[key].lost = True
        starts = np.nan_to_num(tally.starts)
        order = np.lexsort((starts, tally.sessions))
        order = order[~surplus[order]]
        sessions, starts = tally.sessions[order], starts[order]
        thousandths = np.rint(tally.confidences[order] / (CERTAIN // 1000)).astype(np.int64).clip(-1)
        codes, stamps, confidences = tally.codes[order].tolist(), tally.stamps[order].tolist(), thousandths.tolist()
        for run in runs(sessions, starts):
            own = RunRows(float(starts[run.start]), codes[run], stamps[run], confidences[run])
            found[int(sessions[run.start])].runs.append(own)
        return [kind._asdict() for kind in tally.kinds], [found[key] for key in hashes.tolist()]

    def _join(self, first: int) -> None:
        self._parts[first:] = [Tally.concat(self._parts[first:])]
        self._joined, self._weight = len(self._parts), sum(map(_weight, self._parts))

    def _let_go(self) -> None:
        """Keep whole sessions. Those that a gate would stop, or that someone has reviewed, have half the room first.

        The latest come next, since a session that still runs may yet turn high. Where none runs, the held ones do.
        """
        (tally,) = self._parts
        surplus = _surplus(tally)
        hashes, index = np.unique(tally.sessions, return_inverse=True)
        latest = np.full(len(hashes), -np.inf)
        np.maximum.at(latest, index, tally.times)
        # Each row bears a share of its kind's weight.
        weights = np.bincount(index, ~surplus * (1 + _KIND_ROWS / np.bincount(tally.codes)[tally.codes]))

        def among(sessions: Iterable[HeldSession]) -> Bools:
            return np.isin(hashes, np.fromiter((session_hash(each.id) for each in sessions), np.uint64))

        def fitting(room: float, *favoured: Bools) -> Bools:
            ranked = np.lexsort((-latest, *(~each for each in reversed(favoured))))
            fits = np.empty(len(hashes), np.bool_)
            fits[ranked] = weights[ranked].cumsum() <= room
            return fits

        room = MOST_ROWS * _KEPT
        urgent = among(each for each in self._sessions if each.stopped or each.decision)
        favoured = [urgent, among(self._sessions)] if self._finished else [urgent & fitting(room / 2, urgent)]
        kept = fitting(room, *favoured)[index] & ~surplus
        self._forgotten[tally.sessions[~kept] % np.uint64(FORGOTTEN_SLOTS)] = True
        self._parts = [tally.take(kept)]
        self._weight = _weight(self._parts[0])


def _weight(tally: Tally) -> int:
    return len(tally) + _KIND_ROWS * len(tally.kinds)


def _surplus(tally: Tally) -> Bools:
    """Which rows are older than the latest `MOST_SESSION_ROWS` of their session."""
    surplus = np.zeros(len(tally), np.bool_)
    hashes, counts = np.unique(tally.sessions, return_counts=True)
    for key in hashes[counts > MOST_SESSION_ROWS]:
        rows = (tally.sessions == key).nonzero()[0]
        surplus[rows[tally.stamps[rows].argsort(kind="stable")[:-MOST_SESSION_ROWS]]] = True
    return surplus
