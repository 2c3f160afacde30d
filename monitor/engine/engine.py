"""All the sessions of one shard, or of one replay.

There are two kinds of time. Event time is a record's `ts`, on its producer's clock, and decides every outcome.
Arrival time is the caller's, the same for all sessions, and only says when it is safe to stop waiting. The caller
gives it as two bounds: the records of a batch arrived no later than `now`, and every record that arrived before
`watermark` has been handed over. Looser bounds delay results and never change them.
"""

from collections import defaultdict
from collections.abc import Iterable
from math import inf

from msgspec import Struct
from msgspec.structs import replace

from monitor.core.analyzer import Analyzer
from monitor.core.judging.baseline import Baselines
from monitor.core.pairing.labels import relabel
from monitor.core.profiles import Profiles
from monitor.core.records.flags import Flag, ReviewRecord
from monitor.core.records.types import Event, Record, UnjudgedAction, time_of
from monitor.core.results import Results
from monitor.core.rules import Rules
from monitor.core.session import HALTING, SessionState
from monitor.engine.entries import Entries
from monitor.engine.journal import LONGEST_WAIT, Journal
from monitor.engine.reorder import Order, Reorderer, is_keyed, keep_alive, receive, take_first
from monitor.engine.store import Store
from monitor.engine.timers import Timers, slot_width

# One call wakes no more sessions than this, so that its results fit in memory and in a transaction.
MOST_WOKEN = 4000

# Sessions' ids, each with its new records: those of the predictions stream, and then the actions.
Batch = Iterable[tuple[str, list[Record]]]


class _Call(Struct):
    """What all the visits of one call share."""

    analyzer: Analyzer
    now: float
    watermark: float
    order: Order
    results: Results
    live: bool = False  # the watermark is close behind, so it costs little to wait for it and trust no key
    trial: tuple[Analyzer, list[Flag]] | None = None  # an analyzer of which only the flags are looked at


class Engine:
    def __init__(
        self, rules: Rules, entries: Entries | None = None, baselines: Baselines | None = None, span_wait: float = 0.0
    ) -> None:
        """It goes on from `entries`, and keeps its sessions there. Baselines may be added between calls.

        `span_wait` is how long after the grace an action can still come, where actions are made from spans.
        """
        self.entries = entries or Entries()
        self.store = Store(self.entries)
        self.waiting = self.store.waiting  # the sessions with an applied action that has no outcome yet
        self.unreviewed = self.store.unreviewed  # by agent, how many high flags await a review
        self._rules = rules
        self._profiles = Profiles(rules)
        self._baselines = baselines
        self._reorderer = Reorderer(rules, span_wait)
        self._journal = Journal(self.entries, rules.lateness)
        self._timers = Timers()
        for session_id, wake in self.store.restore():
            self._timers.add(session_id, wake)

    def retime(self) -> None:
        """The sessions were stored under other waits, so each must work its deadlines out again."""
        for session_id in self._timers.take(inf, len(self.entries.stored)):
            session = self.store.take(session_id)
            session.clock.set_next_deadline(session.clock.newest)
            self._put(session, 0.0, 0.0)

    def next_wake(self) -> float:
        """`process` has work to do, even without records, once the watermark is past this."""
        return min(self._timers.next(), self._journal.next_due())

    def judged_before(self, watermark: float) -> float:
        """Every action that was handed over with a `now` below this has been applied."""
        lateness = self._rules.lateness
        return min(watermark, self.next_wake() - slot_width(lateness)) - lateness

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
        call = self._begin(now, watermark, order, results)
        journal, stored, urgent = self._journal, self.entries.stored, self.store.urgent
        # In a backlog the watermark trails far behind, and the records would only pile up.
        live = call.live = order is not Order.COMPLETE and 0 <= now - watermark < LONGEST_WAIT
        for session_id, records in batch:
            # A prediction could be for an action that waits, but another action gains nothing by haste.
            calm = session_id not in urgent or (records[0].is_action and session_id in self.waiting)
            if not (live and calm and session_id in stored and journal.add(session_id, records, now)):
                self._visit(call, session_id, records)
        for session_id in journal.due(watermark):
            self._visit(call, session_id, [], repeatable=True)
        for session_id in self._timers.take(watermark, MOST_WOKEN):
            self._visit(call, session_id, [])
        journal.store(now)

    def wants_checkpoint(self, now: float) -> bool:
        return self._journal.wants_checkpoint(now)

    def checkpoint(self, now: float, results: Results) -> None:
        """Store every session that has changed, so that a restore has no visit to repeat."""
        if self._journal.to_repeat:  # nothing has happened since the restore, and the baselines may not be known yet
            return
        call = self._begin(now, 0.0, Order.NONE, results)
        while self._journal.unstored:
            _, session = self._journal.unstored.popitem()
            try:
                self.store.put(session)
            except Exception as error:
                self._give_up(call, session, [], error)
        self._journal.restart(now)

    def review(self, record: ReviewRecord, now: float, results: Results) -> None:
        """Apply an operator's review, whether or not its session is over."""
        call = self._begin(now, 0.0, Order.NONE, results)
        session = self._journal.unstored.get(record.flag.session_id) or self.store.take(record.flag.session_id)
        if call.analyzer.flagger.review(session, record):
            if session.wake is None:
                self._keep_flag(session, now)
            else:
                self._store(session)
        self._journal.store(now)

    def finish(self, results: Results) -> bool:
        """There is no more input: end some of the sessions. Call it again, with new results, until it returns True."""
        self.process((), inf, inf, Order.COMPLETE, results)
        return self.next_wake() == inf

    def _begin(self, now: float, watermark: float, order: Order, results: Results) -> _Call:
        call = _Call(self._analyzer(results), now, watermark, order, results)
        if self._journal.to_repeat:
            self._repeat_visits(call)
        return call

    def _analyzer(self, results: Results) -> Analyzer:
        return Analyzer(self._rules, self._profiles, results, self._baselines)

    def _visit(self, call: _Call, session_id: str, records: list[Record], repeatable: bool = False) -> None:
        """Give a session its new records, apply those that can be, fire its deadlines, and store it.

        A visit is `repeatable` if the journal has all its records. If it only applies some, and writes nothing,
        the session is stored only at the next checkpoint.
        """
        journal, results, session, arrived = self._journal, call.results, None, call.now
        if session_id in journal.records:
            earlier = journal.take(session_id)
            arrived, records = (arrived, earlier + records) if records else (earlier[-1].arrived_at, earlier)
        written, released = len(results.signatures) + len(results.flags), []
        try:
            if (session := journal.unstored.get(session_id)) is None:
                # One that is seldom met would stay decoded for nothing.
                repeatable = repeatable and self.store.is_recent(session_id)
                session = self.store.take(session_id)
            records = receive(session, records, arrived) if records else session.buffer.records
            order = Order.NONE if call.live else call.order
            if records and (released := self._reorderer.release(session, call.watermark, order)):
                call.analyzer.apply(session, released, call.now)
            if session.buffer.records:
                # No deadline fires meanwhile, since records that precede the deadline may be missing too.
                wake = self._reorderer.hold(session, call.now)
                if session.standing.verdict is None and session.standing.announced is None:
                    self._announce(call, session)
                # A notice without a time could take another place among the records.
                repeatable = repeatable and UnjudgedAction not in map(type, session.buffer.records)
            elif (wake := self._next_deadline(session)) <= call.watermark:
                wake, repeatable = self._pass_time(call, session), False
            if wake == inf:
                self._drop(session)
            elif repeatable and written == len(results.signatures) + len(results.flags):
                self._timers.set(session, wake, call.now)
                self.store.count(session)
                journal.defer(session, len(released))
            else:
                self._put(session, wake, call.now)
        except Exception as error:
            self._give_up(call, session or SessionState(id=session_id), records, error)

    def _next_deadline(self, session: SessionState) -> float:
        """The arrival time at which the session's clock reaches it."""
        clock, lateness, ttl = session.clock, self._rules.lateness, self._rules.session_ttl
        unheard = session.buffer.last_arrival + lateness + ttl
        if clock.newest == -inf:  # it is over, and only its flag is kept
            return unheard
        wake = clock.newest_arrival + lateness + (clock.due - clock.newest)
        # A repeated delivery does not move the clock, but it keeps the session from ending in silence.
        return unheard if wake < unheard and clock.due >= clock.silent_at(ttl) else wake

    def _pass_time(self, call: _Call, session: SessionState) -> float:
        """Fire the deadlines that the session's clock has passed. Returns when the next is due; inf to drop it."""
        clock, watermark, lateness, ttl = session.clock, call.watermark, self._rules.lateness, self._rules.session_ttl
        start, is_unheard = clock.newest_arrival + lateness, watermark > session.buffer.last_arrival + lateness + ttl
        if clock.newest == -inf:
            return inf if is_unheard else watermark
        present = clock.newest + (watermark - start)
        until = present if is_unheard else min(present, clock.silent_at(ttl))
        if watermark > start and not call.analyzer.advance(session, until):
            if session.standing.severity not in HALTING:
                return inf
            session.forget()
            keep_alive(session.buffer, watermark)
            return watermark + lateness + ttl
        return max(self._next_deadline(session), watermark)  # rounding must not leave a session due for ever

    def _announce(self, call: _Call, session: SessionState) -> None:
        """Write a session's first flag now, though its first prediction may be buffered for a whole grace."""
        records = session.buffer.records if call.order is Order.BY_KEY else []
        for count, record in enumerate(records, 1):
            if record.is_action or not is_keyed(record):
                return
            if type(record) is Event:
                trial, flags = call.trial = call.trial or (self._analyzer(scratch := Results()), scratch.flags)
                flags.clear()
                trial.apply(session.copy_for_trial(), map(replace, records[:count]))
                if flags:
                    call.analyzer.flagger.announce(session, flags[-1])
                return

    def _put(self, session: SessionState, wake: float, now: float) -> None:
        self._timers.set(session, wake, now)
        self._store(session)

    def _store(self, session: SessionState) -> None:
        self.store.put(session)
        self._journal.stored(session.id)

    def _drop(self, session: SessionState) -> None:
        self._timers.cancel(session)
        self.store.drop(session)
        self._journal.stored(session.id)

    def _keep_flag(self, session: SessionState, now: float) -> None:
        keep_alive(session.buffer, now)
        self._put(session, now + self._rules.session_ttl, now)

    def _give_up(self, call: _Call, failed: SessionState, records: list[Record], error: Exception) -> None:
        """One session must not stop the others. Its state is dropped, its records are kept, and its flag says so."""
        call.results.outcomes.end_run(failed.id, failed.clock.started)
        # The error's own text may quote an argument.
        detail = f"the monitor failed on this record's session, with {type(error).__name__}; please report that"
        for record in records:
            relabel(failed.labels, record)
            if record.source is not None:
                call.results.reject(record, "internal_error", detail)
        call.results.failures.append(error)
        self._drop(failed)
        ts = max([failed.clock.newest, 0.0, *map(time_of, records)])
        call.analyzer.flagger.analysis_failed(failed, ts)
        call.analyzer.flagger.keep_until(failed, ts + self._rules.session_ttl)
        failed.forget()
        if call.now < inf:
            self._keep_flag(SessionState(standing=failed.standing, id=failed.id), call.now)

    def _repeat_visits(self, call: _Call) -> None:
        """Bring restored sessions up to date. The outcomes of these visits have been counted already.

        No signature or flag came of them. If one does now, under other rules, it is written.
        """
        analyzer = self._analyzer(Results(call.results.signatures, call.results.flags))
        while self._journal.to_repeat:
            session_id, visits = self._journal.to_repeat.popitem()
            session = None
            try:
                session = self.store.take(session_id)
                for fresh, count in visits:
                    receive(session, fresh, fresh[-1].arrived_at)
                    analyzer.apply(session, take_first(session.buffer, count), call.now)
                    wake = self._reorderer.hold(session, call.now)
                self._put(session, wake if session.buffer.records else self._next_deadline(session), call.now)
            except Exception as error:
                self._give_up(call, session or SessionState(id=session_id), [], error)
        self._journal.restart(call.now)
