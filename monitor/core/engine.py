"""All the sessions of one shard, or of one replay.

There are two kinds of time. Event time is a record's `ts`, on its producer's clock, and decides every outcome.
Arrival time is the caller's, the same for all sessions, and only says when it is safe to stop waiting. The caller
gives it as two bounds: the records of a batch arrived no later than `now`, and every record that arrived before
`watermark` has been handed over. Looser bounds delay results and never change them.
"""

from collections import defaultdict
from collections.abc import Iterable
from math import inf

from msgspec.structs import replace

from monitor.core.ordering.reorder import Order, is_keyed, merge, ready, ripe_at
from monitor.core.ordering.timers import Timers, slot
from monitor.core.pairing.pairer import Pairer
from monitor.core.profiles import Profiles
from monitor.core.records.types import Event, Record, SessionEnd, time_of
from monitor.core.results import Results
from monitor.core.rules import Rules
from monitor.core.session import SessionState
from monitor.core.state.entries import Entries
from monitor.core.state.store import Store

# One call wakes no more sessions than this, so that its results fit in memory and in a transaction.
MOST_WOKEN = 4000

# Sessions' ids, each with its new records: those of the predictions stream, and then the actions.
Batch = Iterable[tuple[str, list[Record]]]


class Engine:
    def __init__(self, rules: Rules, entries: Entries | None = None) -> None:
        """It goes on from `entries`, and keeps its sessions there."""
        self.entries = entries or Entries()
        self.store = Store(self.entries)
        self._rules = rules
        self._profiles = Profiles(rules)
        self._timers = Timers()
        for session_id, wake in self.store.restore():
            self._timers.set(session_id, wake)

    def retime(self) -> None:
        """The sessions were stored under other waits, so each must work its deadlines out again."""
        for session_id in self._timers.take(inf, len(self.store)):
            session = self.store.take(session_id)
            session.due, session.wake = session.newest, 0.0
            self.store.put(session)
            self._timers.set(session_id, session.wake)

    def next_wake(self) -> float:
        """`process` has work to do, even without records, once the watermark is past this."""
        return self._timers.next()

    @staticmethod
    def by_session(predictions: Iterable[Record], actions: Iterable[Record]) -> dict[str, list[Record]]:
        """Its items are a `Batch`. Each stream is given in the order of its arrival."""
        batch: dict[str, list[Record]] = defaultdict(list)
        for stream in (predictions, actions):
            for record in stream:
                batch[record.session_id].append(record)
        return batch

    def process(self, batch: Batch, now: float, watermark: float, order: Order, results: Results) -> None:
        """Take in a batch, and act on all that the watermark has made due. `now` is positive and never falls."""
        pairing = Pairer(self._rules, self._profiles, results)
        for session_id, records in batch:
            self._visit(pairing, session_id, records, now, watermark, order, results)
        for session_id in self._timers.take(watermark, MOST_WOKEN):
            self._visit(pairing, session_id, [], now, watermark, order, results)

    def finish(self, results: Results) -> bool:
        """There is no more input: end some of the sessions. Call it again, with new results, until it returns True."""
        self.process((), inf, inf, Order.COMPLETE, results)
        return not self.store

    def _visit(
        self,
        pairing: Pairer,
        session_id: str,
        fresh: list[Record],
        now: float,
        watermark: float,
        order: Order,
        results: Results,
    ) -> None:
        rules = self._rules
        session = self.store.take(session_id)
        if session.wake is not None:
            self._timers.cancel(session_id, session.wake)

        if fresh:
            session.heard = now
            if fresh[-1].ts > session.newest or max(map(time_of, fresh)) > session.newest:
                session.anchor = now
        if records := merge(session.held, fresh):
            count = ready(session, records, rules, watermark, order)
            session.held = records[count:]
            if count:
                pairing.apply(session, records[:count], now)

        if session.held:
            wake = inf
            for record in session.held:
                if not record.arrived_at:
                    record.arrived_at = now
                    record.ordinal = session.holds = session.holds + 1
                ripe = ripe_at(record, rules)
                if type(record) is SessionEnd:
                    ripe += rules.lateness  # the session is over only then, and one visit does for both
                if ripe < wake:
                    wake = ripe
            if session.verdict is None and session.announced is None and order is Order.BY_KEY:
                self._announce(session, results)
        else:
            # No deadline fires while a record is held, since others that precede the deadline may be missing too.
            wake = self._pass_time(pairing, session, watermark)
            if wake == inf:
                self.store.drop(session)
                return
        session.wake = slot(wake, now)
        self._timers.set(session_id, session.wake)
        self.store.put(session)

    def _pass_time(self, pairing: Pairer, session: SessionState, watermark: float) -> float:
        """Fire the deadlines that the session's clock has passed. Returns when the next is due; inf if it is over."""
        rules = self._rules
        start = session.anchor + rules.lateness
        clock = session.newest + (watermark - start)
        # A repeated delivery does not move the clock, but it keeps the session from ending in silence.
        silent = max(session.newest, session.late) + rules.session_ttl
        unheard = session.heard + rules.lateness + rules.session_ttl
        if watermark > start and not pairing.advance(session, clock if watermark > unheard else min(clock, silent)):
            return inf
        # Not before the watermark: rounding must not leave a session due for ever.
        return max(start + (session.due - session.newest), unheard if session.due >= silent else 0.0, watermark)

    def _announce(self, session: SessionState, results: Results) -> None:
        """Write a session's first flag now, though its first prediction may be held for a whole grace."""
        for count, record in enumerate(session.held, 1):
            if record.is_action or not is_keyed(record):
                return
            if type(record) is Event:
                trial, scratch = session.copy_for_trial(), Results()
                Pairer(self._rules, self._profiles, scratch).apply(trial, map(replace, session.held[:count]))
                flag = scratch.flags[-1]
                session.announced = [flag.ts, flag.agent, flag.model_id, flag.verdict]
                results.flags.append(flag)
                return
