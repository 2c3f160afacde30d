"""The fleet stage: tallies in, drift records out.

Rows are buffered until they can be put in order, and then wait with their agent until it is scored. When that happens
decides only how soon a record comes out, never what it says.
"""

import math
from collections.abc import Iterable

import numpy as np

from monitor.core.results import OutcomeKey
from monitor.core.rules import Rules
from monitor.stats.arrays import Floats, compacted, runs
from monitor.stats.drift.batching import score
from monitor.stats.drift.explain import RowLabel
from monitor.stats.drift.record import Direction, Drift, Signal
from monitor.stats.drift.reorder import RowBatch, RowBuffer
from monitor.stats.drift.store import SILENCE, AgentStore, StoredBatch, TrackedAgent, decode, encode
from monitor.stats.signals import (
    MISSED,
    NO_VERSION,
    RESULT_BITS,
    RESULT_MASK,
    RESULTS,
    ROW,
    UNFULFILLED,
    UNIT,
    UNPREDICTED,
    relabelled,
    results_of,
)
from monitor.stats.tally import CERTAIN, Tally

# Scoring has a fixed cost for each series. An agent with this many rows repays it; the others take turns.
SCORED_AT_ONCE = 8192
# Live, that cost would be most of the monitor's. So there is a round only so often, in seconds of progress, and it
# scores a tenth of the series, within these bounds.
ROUND_SECONDS = 3.0
SERIES_IN_A_ROUND = (16, 256)
# A backlog is due all at once. An advance takes this many more rows than have just come, so that it is never long.
ROWS_PER_ADVANCE = 32_768
_MOST_KINDS = 200_000
_CODE_BITS = 16
_IGNORED = -1


class Fleet:
    def __init__(self, rules: Rules, *, ordered: bool = False) -> None:
        """`ordered` promises that no row added after `advance(progress)` has an earlier time, as in replay.

        All records then come from `finish`, in order of time.
        """
        self.behind = False  # rows that are due wait for the next advance
        self._added = 0
        self._round_at = -math.inf
        self._rules = rules
        self._ordered = ordered
        self._buffer = RowBuffer(rules)
        self._store = AgentStore()
        self._kinds: dict[OutcomeKey, int] = {}  # each one's slot and code
        self._turns: dict[TrackedAgent, None] = {}
        self._open: dict[TrackedAgent, list[tuple[str, str | None, Signal, Direction]]] = {}
        self._records: list[Drift] = []
        self._stored_batches: dict[int, int] = {}  # how many rows each had when it was stored

    def add(self, tally: Tally, at: float) -> None:
        """Holds a batch that arrived at `at`."""
        if len(self._kinds) > _MOST_KINDS:
            self._kinds.clear()
        if self._ordered:
            at = float(tally.times.max(initial=at))  # so that an agent with buffered rows is not evicted
        self._added += len(tally)
        known = self._kinds
        by_kind = [known.get(kind) or self._number(kind) for kind in tally.kinds]
        for slot in sorted({number >> _CODE_BITS for number in by_kind if number != _IGNORED}):
            self._store.saw(self._store.slots[slot], at)
        numbers = np.array(by_kind, np.int64)[tally.codes]
        # An unpredicted action that had nothing to wait for is as prompt as a pair. Format 1, which has no starts, does
        # not say how long one waited; then all did.
        prompt = (tally.times - tally.stamps < self._rules.grace / 2) & ~np.isnan(tally.starts)
        numbers[prompt & (numbers & RESULT_MASK == UNPREDICTED)] += MISSED - UNPREDICTED
        rows = np.empty(len(tally), ROW)
        rows["time"], rows["code"], rows["session"] = tally.times, numbers, tally.sessions >> np.uint64(32)
        rows["confidence"] = np.maximum((tally.confidences + CERTAIN // UNIT // 2) // (CERTAIN // UNIT), -1)
        kept = ((numbers != _IGNORED) & ((results_of(rows) != UNFULFILLED) | (tally.confidences >= 0))).nonzero()[0]
        if len(kept):
            self._buffer.add(numbers[kept] >> _CODE_BITS, rows.take(kept), at)

    def advance(self, progress: float) -> list[Drift]:
        """`progress` is the arrival time that the slowest shard has reached."""
        if self._ordered:
            self._release(np.full(self._store.size, math.nextafter(progress, -math.inf)))
            self._evict(progress, -math.inf)
            return []
        if abs(progress - self._round_at) < ROUND_SECONDS and self._added < ROWS_PER_ADVANCE and not self.behind:
            return []
        self._round_at = progress
        limit = math.inf
        if (cuts := self._buffer.cuts(progress, self._store.size)) is not None:
            limit = self._buffer.limit(cuts, ROWS_PER_ADVANCE + self._added)
            self._release(np.minimum(cuts, limit))
        self.behind, self._added = limit < math.inf, 0
        fewest, most = SERIES_IN_A_ROUND
        self._score(self._turns, min(max(self._store.series // 10, fewest), most))
        if not self.behind:
            self._evict(progress - self._buffer.longest_wait, progress - SILENCE)
        records, self._records = self._records, []
        return records

    def finish(self) -> list[Drift]:
        """Takes all that is held, at the end of the input. Episodes that are open stay so."""
        self._release(np.full(self._store.size, np.inf))
        self._score(self._turns)
        records, self._records = self._records, []
        if self._ordered:
            records.sort(key=lambda record: (record.ts, record.agent, record.domain or "", record.signal))
        return records

    def open_episodes(self) -> list[tuple[str, str | None, Signal, Direction]]:
        return [episode for episodes in self._open.values() for episode in episodes]

    def changes(self) -> dict[str, bytes | None]:
        """The entries that are new or changed since the last call, and None for those that are gone."""
        entries = self._store.changes()
        batches = self._buffer.batches
        entries.update((f"held/{number}", None) for number in self._stored_batches if number not in batches)
        for number, batch in batches.items():
            if self._stored_batches.get(number) != len(batch.rows):
                slots, agents = compacted(batch.agents, self._store.size)
                names = [self._store.slots[slot].agent.name for slot in slots.tolist()]
                held = StoredBatch(names, agents.astype(np.int32), batch.rows.tobytes(), batch.release_at)
                entries[f"held/{number}"] = encode(held)
        self._stored_batches = {number: len(batch.rows) for number, batch in batches.items()}
        return entries

    def restore(self, entries: dict[str, bytes]) -> None:
        """Makes a new fleet stage continue from all that `changes` has given."""
        self._store.restore(entries)
        for tracked in list(self._store.slots.values()):
            self._note_episodes(tracked)
            if tracked.agent.due:
                self._turns[tracked] = None
        for number in sorted(int(key.removeprefix("held/")) for key in entries if key.startswith("held/")):
            held = decode(f"held/{number}", entries[f"held/{number}"], StoredBatch)
            slots = np.array([self._store.track(name).slot for name in held.names])
            self._buffer.keep(RowBatch(slots[held.agents], np.frombuffer(held.rows, ROW), held.release_at), number)
            self._stored_batches[number] = len(held.release_at)

    def _number(self, kind: OutcomeKey) -> int:
        number = _IGNORED
        if kind.drifts and kind.rated and kind.outcome in RESULTS:
            tracked = self._store.track(kind.agent)
            label = tracked.agent.number(RowLabel(kind.domain, kind.action, kind.model_id, kind.version or NO_VERSION))
            number = tracked.slot << _CODE_BITS | label << RESULT_BITS | RESULTS[kind.outcome]
        self._kinds[kind] = number
        return number

    def _release(self, cuts: Floats) -> None:
        slots, rows = self._buffer.release(cuts)
        data, large = rows.tobytes(), []
        for run in runs(slots):
            tracked = self._store.slots[slots.item(run.start)]
            self._store.give(tracked, data[run.start * ROW.itemsize : run.stop * ROW.itemsize])
            if len(tracked.agent.pending) >= SCORED_AT_ONCE * ROW.itemsize:
                large.append(tracked)
            elif tracked.agent.due:
                self._turns[tracked] = None
        self._score(large)

    def _score(self, agents: Iterable[TrackedAgent], allowance: float = math.inf) -> None:
        """Gives these agents' pending rows to their series, in turn until `allowance` series have been reached."""
        inputs = {}
        for tracked in agents:
            inputs[tracked] = tracked.agent.inputs()
            self._store.count_series(tracked)
            if (allowance := allowance - tracked.series) <= 0:
                break
        score([one for own in inputs.values() for one, _ in own], self._rules)
        for tracked, own in inputs.items():
            self._turns.pop(tracked, None)
            records = [record for one, domains in own for record in tracked.agent.records(one.transitions, domains)]
            if records:
                self._records += records
                # Rows that are stored after the whole are scored again on restore, so they must give no record.
                self._store.store_whole(tracked)
                self._note_episodes(tracked)
            if tracked.agent.crowded:
                self._merge_old_versions(tracked)

    def _merge_old_versions(self, tracked: TrackedAgent) -> None:
        batches = self._buffer.batches
        own = {
            number: rows
            for number, batch in batches.items()
            if len(rows := (batch.agents == tracked.slot).nonzero()[0])
        }
        numbers = tracked.agent.merge_old_versions(batches[number].rows[rows] for number, rows in own.items())
        for number, rows in own.items():
            batch = batches[number]
            batch.rows = batch.rows.copy()
            batch.rows[rows] = relabelled(batch.rows[rows], numbers)
            self._stored_batches[number] = -1  # so that it is stored again
        self._store.store_whole(tracked)
        self._kinds.clear()

    def _note_episodes(self, tracked: TrackedAgent) -> None:
        self._open.pop(tracked, None)
        if episodes := list(tracked.agent.open_episodes()):
            self._open[tracked] = episodes

    def _evict(self, settled: float, silent: float) -> None:
        for tracked in self._store.surplus(settled, silent):
            if tracked in self._turns:
                self._score([tracked])
                continue
            self._records += tracked.agent.abandon()
            self._open.pop(tracked, None)
            self._store.remove(tracked)
            self._kinds.clear()
