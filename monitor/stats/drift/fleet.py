"""The fleet stage: tallies in, drift records out.

Rows are held until they can be put in order, and then wait with their agent until it is looked at. When that happens
decides only how soon a record comes out, never what it says.
"""

import math
from collections.abc import Iterable
from itertools import pairwise

import numpy as np

from monitor.core.results import OutcomeKey
from monitor.core.rules import Rules
from monitor.stats.arrays import Floats, compacted, run_starts
from monitor.stats.drift import stored
from monitor.stats.drift.explain import Label
from monitor.stats.drift.feeding import drain
from monitor.stats.drift.hold import Batch, Hold
from monitor.stats.drift.record import Direction, Drift, Signal
from monitor.stats.drift.roster import SILENCE, Member, Roster
from monitor.stats.signals import RESULT_BITS, RESULTS, ROW, UNFULFILLED, UNIT, results_of
from monitor.stats.tally import CERTAIN, Tally

# A look has a fixed cost for each series. An agent with this many rows repays it; the others take turns.
WORTH_A_LOOK = 8192
SERIES_PER_ADVANCE = 16
# A backlog ripens all at once. An advance takes this many more rows than have just come, so that it is never long.
ROWS_PER_ADVANCE = 32_768
_MOST_KINDS = 200_000
_CODE_BITS = 16
_IGNORED = -1


class Fleet:
    def __init__(self, rules: Rules, *, ordered: bool = False) -> None:
        """`ordered` promises that no row added after `advance(progress)` has an earlier time, as in replay.

        All records then come from `finish`, in order of time.
        """
        self.behind = False  # ripe rows are waiting for the next advance
        self._added = 0
        self._rules = rules
        self._ordered = ordered
        self._hold = Hold(rules)
        self._roster = Roster()
        self._kinds: dict[OutcomeKey, int] = {}  # each one's slot and code
        self._turns: dict[Member, None] = {}
        self._open: dict[Member, list[tuple[str, str | None, Signal, Direction]]] = {}
        self._records: list[Drift] = []
        self._stored_batches: dict[int, int] = {}  # how many rows each had when it was stored

    def add(self, tally: Tally, at: float) -> None:
        """Holds a batch that arrived at `at`."""
        if len(self._kinds) > _MOST_KINDS:
            self._kinds.clear()
        if self._ordered:
            at = float(tally.times.max(initial=at))  # so that an agent with rows on hold is not evicted
        self._added += len(tally)
        known = self._kinds
        by_kind = [known.get(kind) or self._number(kind) for kind in tally.kinds]
        for slot in sorted({number >> _CODE_BITS for number in by_kind if number != _IGNORED}):
            self._roster.saw(self._roster.slots[slot], at)
        numbers = np.array(by_kind, np.int64)[tally.codes]
        rows = np.empty(len(tally), ROW)
        rows["time"], rows["code"], rows["session"] = tally.times, numbers, tally.sessions >> np.uint64(32)
        rows["confidence"] = np.maximum((tally.confidences + CERTAIN // UNIT // 2) // (CERTAIN // UNIT), -1)
        kept = ((numbers != _IGNORED) & ((results_of(rows) != UNFULFILLED) | (tally.confidences >= 0))).nonzero()[0]
        if len(kept):
            self._hold.add(numbers[kept] >> _CODE_BITS, rows.take(kept), at)

    def advance(self, progress: float) -> list[Drift]:
        """`progress` is the arrival time that the slowest shard has reached."""
        if self._ordered:
            self._release(np.full(self._roster.size, math.nextafter(progress, -math.inf)))
            self._evict(progress, -math.inf)
            return []
        limit = math.inf
        if (cuts := self._hold.cuts(progress, self._roster.size)) is not None:
            limit = self._hold.limit(cuts, ROWS_PER_ADVANCE + self._added)
            self._release(np.minimum(cuts, limit))
        self.behind, self._added = limit < math.inf, 0
        self._look(self._turns, SERIES_PER_ADVANCE)
        if not self.behind:
            self._evict(progress - self._hold.longest_wait, progress - SILENCE)
        records, self._records = self._records, []
        return records

    def finish(self) -> list[Drift]:
        """Takes all that is held, at the end of the input. Episodes that are open stay so."""
        self._release(np.full(self._roster.size, np.inf))
        self._look(self._turns)
        records, self._records = self._records, []
        if self._ordered:
            records.sort(key=lambda record: (record.ts, record.agent, record.domain or "", record.signal))
        return records

    def open_episodes(self) -> list[tuple[str, str | None, Signal, Direction]]:
        return [episode for episodes in self._open.values() for episode in episodes]

    def changes(self) -> dict[str, bytes | None]:
        """The entries that are new or changed since the last call, and None for those that are gone."""
        entries = self._roster.changes()
        batches = self._hold.batches
        entries.update((f"held/{number}", None) for number in self._stored_batches if number not in batches)
        for number, batch in batches.items():
            if self._stored_batches.get(number) != len(batch.rows):
                slots, agents = compacted(batch.agents, self._roster.size)
                names = [self._roster.slots[slot].agent.name for slot in slots.tolist()]
                held = stored.Held(names, agents.astype(np.int32), batch.rows.tobytes(), batch.ripe)
                entries[f"held/{number}"] = stored.encode(held)
        self._stored_batches = {number: len(batch.rows) for number, batch in batches.items()}
        return entries

    def restore(self, entries: dict[str, bytes]) -> None:
        """Makes a new fleet stage continue from all that `changes` has given."""
        self._roster.restore(entries)
        for member in list(self._roster.slots.values()):
            self._note_episodes(member)
            if member.agent.due:
                self._turns[member] = None
        for number in sorted(int(key.removeprefix("held/")) for key in entries if key.startswith("held/")):
            held = stored.decode(f"held/{number}", entries[f"held/{number}"], stored.Held)
            slots = np.array([self._roster.member(name).slot for name in held.names])
            self._hold.keep(Batch(slots[held.agents], np.frombuffer(held.rows, ROW), held.ripe), number)
            self._stored_batches[number] = len(held.ripe)

    def _number(self, kind: OutcomeKey) -> int:
        number = _IGNORED
        if kind.drifts and kind.outcome in RESULTS:
            member = self._roster.member(kind.agent)
            label = member.agent.number(Label(kind.domain, kind.action, kind.model_id))
            number = member.slot << _CODE_BITS | label << RESULT_BITS | RESULTS[kind.outcome]
        self._kinds[kind] = number
        return number

    def _release(self, cuts: Floats) -> None:
        slots, rows = self._hold.release(cuts)
        data, starts = rows.tobytes(), run_starts(slots)
        bounds = pairwise([*(starts * ROW.itemsize).tolist(), len(data)])
        worthy = []
        for slot, (start, end) in zip(slots[starts].tolist(), bounds, strict=True):
            member = self._roster.slots[slot]
            self._roster.give(member, data[start:end])
            if len(member.agent.pending) >= WORTH_A_LOOK * ROW.itemsize:
                worthy.append(member)
            elif member.agent.due:
                self._turns[member] = None
        self._look(worthy)

    def _look(self, members: Iterable[Member], allowance: float = math.inf) -> None:
        """Gives these members' pending rows to their series, in turn until `allowance` series have been reached."""
        feeds = {}
        for member in members:
            feeds[member] = member.agent.feeds()
            self._roster.count_series(member)
            if (allowance := allowance - member.series) <= 0:
                break
        drain([feed for own in feeds.values() for feed, _ in own], self._rules)
        for member, own in feeds.items():
            self._turns.pop(member, None)
            if records := [record for feed, domains in own for record in member.agent.records(feed.events, domains)]:
                self._records += records
                # Rows that are stored after the whole are looked at again on restore, so they must give no record.
                self._roster.store_whole(member)
                self._note_episodes(member)

    def _note_episodes(self, member: Member) -> None:
        self._open.pop(member, None)
        if episodes := list(member.agent.open_episodes()):
            self._open[member] = episodes

    def _evict(self, settled: float, silent: float) -> None:
        for member in self._roster.surplus(settled, silent):
            if member in self._turns:
                self._look([member])
                continue
            self._records += member.agent.abandon()
            self._open.pop(member, None)
            self._roster.remove(member)
            self._kinds.clear()
