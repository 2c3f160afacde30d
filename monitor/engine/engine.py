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

from monitor.core.flags.flagger import Flagger
from monitor.core.judging.baseline import Baselines
from monitor.core.pairing.pairer import Pairer, stream_of
from monitor.core.profiles import Profiles
from monitor.core.records.flags import ReviewRecord
from monitor.core.records.types import Event, Record, SessionEnd, time_of
from monitor.core.results import Problem, Results
from monitor.core.rules import Rules
from monitor.core.session import HALTING, SessionState
from monitor.engine.entries import Entries
from monitor.engine.journal import LONGEST_WAIT, Journal
from monitor.engine.reorder import Order, held_revision, is_keyed, receive, releasable, release_at
from monitor.engine.store import Store
from monitor.engine.timers import FAR_WIDTH, Timers, slot, slot_width

# One call wakes no more sessions than this, so that its results fit in memory and in a transaction.
MOST_WOKEN = 4000
_FAR_SECONDS = 60.0
_COMPLETE = Order.COMPLETE

# Sessions' ids, each with its new records: those of the predictions stream, and then the actions.
Batch = Iterable[tuple[str, list[Record]]]


class Engine:
    def __init__(
        self, rules: Rules, entries: Entries | None = None, baselines: Baselines | None = None, span_wait: float = 0.0
    ) -> None:
        """It goes on from `entries`, and keeps its sessions there. Baselines may be added between calls.

        `span_wait` is how long after the grace an action can still come, where actions are made from spans.
        """
        self._span_wait = span_wait
        self.entries = entries or Entries()
        self.store = Store(self.entries)
        self.waiting = self.store.waiting  # the sessions with an applied action that has no outcome yet
        self._rules = rules
        self._profiles = Profiles(rules, baselines)
        self._journal = Journal(self.entries, rules.lateness)
        self._timers = Timers()
        for session_id, wake in self.store.restore():
            self._timers.set(session_id, wake)

    def retime(self) -> None:
        """The sessions were stored under other waits, so each must work its deadlines out again."""
        for session_id in self._timers.take(inf, len(self.entries.stored)):
            session = self.store.take(session_id)
            session.due = session.newest
            self._set_timer(session, 0.0, 0.0)
            self.store.put(session)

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
        pairer = Pairer(self._rules, self._profiles, results)
        journal, stored, urgent = self._journal, self.entries.stored, self.store.urgent
        if journal.to_repeat:
            self._repeat_visits(now, results)
        # In a backlog the watermark trails far behind, and the records would only pile up.
        live = order is not _COMPLETE and now - watermark < LONGEST_WAIT
        for session_id, records in batch:
            # A prediction could be for an action that waits, but another action gains nothing by haste.
            calm = session_id not in urgent or (records[0].is_action and session_id in self.waiting)
            if not (live and calm and session_id in stored and journal.add(session_id, records, now)):
                self._visit(pairer, session_id, records, now, watermark, order, results)
        for session_id in journal.due(watermark):
            self._visit(pairer, session_id, [], now, watermark, order, results, True)
        for session_id in self._timers.take(watermark, MOST_WOKEN):
            self._visit(pairer, session_id, [], now, watermark, order, results)
        for session in journal.due_to_store(watermark):
            self._put(session)
        journal.store()

    def review(self, record: ReviewRecord, now: float, results: Results) -> None:
        """Apply an operator's review, whether or not its session is over."""
        self._repeat_visits(now, results)
        session = self._journal.unstored.get(record.flag.session_id) or self.store.take(record.flag.session_id)
        if Flagger(self._profiles, results).review(session, record):
            if session.wake is None:
                session.last_arrival = now
                self._set_timer(session, now + self._rules.session_ttl, now)
            self._put(session)
        self._journal.store()

    def finish(self, results: Results) -> bool:
        """There is no more input: end some of the sessions. Call it again, with new results, until it returns True."""
        self.process((), inf, inf, Order.COMPLETE, results)
        return self.next_wake() == inf

    def _visit(
        self,
        pairer: Pairer,
        session_id: str,
        fresh: list[Record],
        now: float,
        watermark: float,
        order: Order,
        results: Results,
        may_defer: bool = False,
    ) -> None:
        """Give a session its new records, apply those that can be, fire its deadlines, and store it."""
        journal, session, arrived, count = self._journal, None, now, 0
        if session_id in journal.records:
            earlier = journal.take(session_id)
            arrived, fresh = (now, earlier + fresh) if fresh else (earlier[-1].arrived_at, earlier)
        records, written = fresh, len(results.signatures) + len(results.flags)
        try:
            session = journal.unstored.get(session_id) or self.store.take(session_id)
            if records := receive(session, fresh, arrived):
                revision = held_revision(session, records, self._span_wait) if self._span_wait else None
                count = releasable(session, records, self._rules, watermark, order, revision)
                session.reorder_buffer = records[count:]
                if count:
                    pairer.apply(session, records[:count], now)
            # A restore repeats only what has been done so far, and expects no new status from it.
            may_defer = may_defer and not session.unpaired_actions and session.status == 0

            if session.reorder_buffer:
                # No deadline fires meanwhile, since records that precede the deadline may be missing too.
                wake = self._buffer(session, now)
                if session.verdict is None and session.announced is None and order is Order.BY_KEY:
                    self._announce(session, results)
            else:
                wake = self._pass_time(pairer, session, watermark)
            if wake == inf:
                self._drop(session)
                return
            self._set_timer(session, wake, now)
            quiet = may_defer and session.verdict and written == len(results.signatures) + len(results.flags)
            if not (quiet and journal.defer(session, count)):
                self._put(session)
        except Exception as error:
            self._give_up(pairer, session or SessionState(id=session_id), records, now, error, results)

    def _repeat_visits(self, now: float, results: Results) -> None:
        """Bring restored sessions up to date. Their outcomes have been counted already.

        No signature or flag came of these visits. If one does now, under other settings, it is written.
        """
        pairer = Pairer(self._rules, self._profiles, Results(results.signatures, results.flags))
        while self._journal.to_repeat:
            session_id, visits = self._journal.to_repeat.popitem()
            session = self._journal.unstored[session_id] = self.store.take(session_id)
            try:
                for fresh, count in visits:
                    records = receive(session, fresh, fresh[-1].arrived_at)
                    session.reorder_buffer = records[count:]
                    pairer.apply(session, records[:count], now)
                    wake = self._buffer(session, now) if session.reorder_buffer else self._pass_time(pairer, session, 0)
                    self._set_timer(session, wake, now)
                self._put(session)
            except Exception as error:
                self._give_up(pairer, session, [], now, error, results)

    def _set_timer(self, session: SessionState, wake: float, now: float) -> None:
        # A timer that is far off need not move with every record: waking too soon costs one visit.
        if session.wake is None or not now + _FAR_SECONDS < session.wake < wake + FAR_WIDTH:
            if session.wake is not None:
                self._timers.cancel(session.id, session.wake)
            session.wake = slot(wake, now)
            self._timers.set(session.id, session.wake)

    def _put(self, session: SessionState) -> None:
        self.store.put(session)
        if self._journal.unstored:
            self._journal.stored(session.id)

    def _drop(self, session: SessionState) -> None:
        if session.wake is not None:
            self._timers.cancel(session.id, session.wake)
        self.store.drop(session.id)
        self._journal.stored(session.id)

    def _buffer(self, session: SessionState, now: float) -> float:
        """Note the arrival of the records that have to wait. Returns when the first is released."""
        rules, wake = self._rules, inf
        revision = held_revision(session, session.reorder_buffer, self._span_wait) if self._span_wait else None
        for record in session.reorder_buffer:
            if not record.arrival_order:
                record.arrived_at = record.arrived_at or now
                record.arrival_order = session.buffered = session.buffered + 1
            release = release_at(record, rules, revision)
            if type(record) is SessionEnd:
                release += rules.lateness  # the session is over only then, and one visit does for both
            if release < wake:
                wake = release
        return wake

    def _pass_time(self, pairer: Pairer, session: SessionState, watermark: float) -> float:
        """Fire the deadlines that the session's clock has passed. Returns when the next is due; inf to drop it."""
        rules = self._rules
        unheard = session.last_arrival + rules.lateness + rules.session_ttl
        if session.newest == -inf:  # it is over, and only its flag is kept
            return inf if watermark > unheard else unheard
        start = session.newest_arrival + rules.lateness
        clock = session.newest + (watermark - start)
        # A repeated delivery does not move the clock, but it keeps the session from ending in silence.
        silent = (session.late if session.late > session.newest else session.newest) + rules.session_ttl
        is_due = clock > session.due and watermark > start
        if is_due and not pairer.advance(session, clock if watermark > unheard else min(clock, silent)):
            if session.severity not in HALTING:
                return inf
            session.forget()
            session.last_arrival = watermark
            return watermark + rules.lateness + rules.session_ttl
        wake = start + (session.due - session.newest)
        if session.due >= silent and wake < unheard:
            wake = unheard
        return wake if wake > watermark else watermark  # rounding must not leave a session due for ever

    def _announce(self, session: SessionState, results: Results) -> None:
        """Write a session's first flag now, though its first prediction may be buffered for a whole grace."""
        for count, record in enumerate(session.reorder_buffer, 1):
            if record.is_action or not is_keyed(record):
                return
            if type(record) is Event:
                trial, scratch = session.copy_for_trial(), Results()
                Pairer(self._rules, self._profiles, scratch).apply(trial, map(replace, session.reorder_buffer[:count]))
                for flag in scratch.flags[-1:]:
                    session.announced = [flag.ts, flag.agent, flag.model_id, flag.verdict]
                    session.revision = flag.revision
                    results.flags.append(flag)
                return

    def _give_up(
        self,
        pairer: Pairer,
        failed: SessionState,
        records: list[Record],
        now: float,
        error: Exception,
        results: Results,
    ) -> None:
        """One session must not stop the others. Its state is dropped, its records are kept, and its flag says so."""
        pairer.end_run(failed)
        # The error's own text may quote an argument.
        detail = f"the monitor failed on this record's session, with {type(error).__name__}; please report that"
        for record in records:
            if record.source is not None:
                problem = Problem(stream_of(record), record.partition, record.source, "internal_error", detail)
                results.rejections.append(problem)
        results.failures.append(error)
        self._drop(failed)
        ts = max([failed.newest, 0.0, *map(time_of, records)])
        failed.agent = failed.agent or next((record.agent for record in records if record.agent), None)
        Flagger(self._profiles, results).analysis_failed(failed, ts)
        failed.forget()
        failed.reorder_buffer, failed.open_events, failed.status, failed.wake = [], 0, None, None
        failed.last_arrival, failed.flag_expires = now, ts + self._rules.session_ttl
        if now < inf:
            self._set_timer(failed, now + self._rules.session_ttl, now)
            self._put(failed)
