"""Drift over outcomes that come session by session. The fleet stage needs them in order of time."""

from monitor.core.rules import Rules
from monitor.files.progress import ProgressBar
from monitor.files.sorting import Sorter
from monitor.stats.drift.fleet import Fleet
from monitor.stats.drift.record import Drift
from monitor.stats.tally import Tally

RUN_ROWS = 1 << 18
PIECE_ROWS = 1 << 14
_BATCH_BYTES = 2 << 20


class Backlog:
    """Each run of rows is sorted and cut into pieces, which are stored under their first times."""

    def __init__(self) -> None:
        self._pieces = Sorter[None]("f8")
        self._run: list[Tally] = []
        self._rows = self._stored = 0

    def close(self) -> None:
        self._pieces.close()

    def add(self, tally: Tally) -> None:
        self._run.append(tally)
        self._rows += len(tally)
        if self._rows >= RUN_ROWS:
            self._store_run()

    def drift(self, rules: Rules, progress: ProgressBar) -> list[Drift]:
        self._store_run()
        fleet = Fleet(rules, ordered=True)
        drifts = []
        progress.stage("Looking for drift", self._stored, " outcomes")
        for batch in self._pieces.batches(_BATCH_BYTES):
            firsts, pieces, _ = batch[None]
            tally = Tally.concat(map(Tally.decode, pieces))
            fleet.add(tally, float(firsts[0]))
            drifts += fleet.advance(float(firsts[-1]))
            progress.advance(len(tally))
        return drifts + fleet.finish()

    def _store_run(self) -> None:
        run, self._run, self._rows = Tally.concat(self._run), [], 0
        self._stored += len(run)
        order = run.times.argsort(kind="stable")
        pieces = [run.take(order[start : start + PIECE_ROWS]) for start in range(0, len(order), PIECE_ROWS)]
        self._pieces.add(None, [piece.times[0] for piece in pieces], [piece.encode() for piece in pieces])
