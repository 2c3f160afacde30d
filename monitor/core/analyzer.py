"""Takes a session's records, which are in order already, through its clock, pairing, judging and flags.

It writes no part of the session itself. The worker, replay and the SDK all drive this one class.
"""

from collections.abc import Iterable
from math import inf
from typing import Any

from monitor.core.clock import TOLERANCE
from monitor.core.flags import overcommitment
from monitor.core.flags.flagger import Flagger
from monitor.core.flags.receipts import Receipts
from monitor.core.judging import signer
from monitor.core.judging.baseline import Baselines
from monitor.core.judging.judge import Judge, Judgement
from monitor.core.pairing import pairer, plan, repeats
from monitor.core.pairing.labels import Labeler, Labels, brings_new_label, relabel
from monitor.core.pairing.matching import compare
from monitor.core.profiles import Profiles
from monitor.core.records.outcomes import OutcomeName
from monitor.core.records.types import (
    RECEIPTS,
    EarlierPlans,
    Event,
    HumilitySignature,
    PlanRevised,
    Record,
    ScopeReceipt,
    SessionEnd,
    UnjudgedAction,
)
from monitor.core.records.values import Rejection
from monitor.core.results import Count, Results, stream_of
from monitor.core.rules import Rules
from monitor.core.session import UNKNOWN, SessionState

_RECEIVED = {kind: Count("receipt", "", tag) for tag, kind in RECEIPTS.items()}


class Analyzer:
    """Adds all that comes of the records to one `Results`."""

    def __init__(self, rules: Rules, profiles: Profiles, results: Results, baselines: Baselines | None = None) -> None:
        self.flagger = Flagger(profiles, results)
        self._rules = rules
        self._profiles = profiles
        self._results = results
        self._outcomes = results.outcomes
        self._labeler = Labeler(profiles, results)
        self._judge = Judge(profiles, baselines)
        self._pairer = pairer.Pairer(rules, profiles, self._judge.has_model)
        self._receipts = Receipts(rules, self.flagger, results)

    def apply(
        self, session: SessionState, records: Iterable[Record], arrived: float = 0.0, previewed: Judgement | None = None
    ) -> None:
        """Apply records in the order given. `arrived` is the arrival time of those that carry none.

        One action can come with what `preview` just made of it, which stands unless a deadline or a label changes.
        """
        for record in records:
            if type(record) is Event:
                self._apply_event(session, record, arrived, previewed)
            elif type(record) is UnjudgedAction:
                self._apply_notice(session, record, arrived)
            else:
                self._apply_receipt(session, record, arrived)
        if session.just_settled:
            self._judge.note_settled(session)
        self._outcomes.end_run(session.id, session.clock.started)

    def preview(self, session: SessionState, action: Event, blocking: bool = False) -> Judgement:
        """What would come of `action` if it were applied now, and no prediction came during its wait.

        With `blocking`, a session that has neither plan nor baseline is judged against an empty plan.
        """
        prediction = plan.choose(session, action, self._profiles) if session.pairing.open else None
        if prediction is None:
            return self._judge.unpaired(session, action, self._labeler.of(session, action, action), blocking)
        labels = self._labeler.of(session, prediction, action)
        if self._plain_match(prediction, action, labels) is None:
            return self._judge_pair(session, prediction, action, labels)
        return Judgement("matched", prediction, *self._judge.effect_by_name(action, labels))

    def advance(self, session: SessionState, now: float) -> bool:
        """Fire the deadlines before `now`, and say whether the session lives on. If not, drop it or `forget` it."""
        if now <= session.clock.due or session.clock.newest == -inf:
            return True
        lives = self._expire(session, now)
        self._outcomes.end_run(session.id, session.clock.started)
        return lives

    def end(self, session: SessionState) -> None:
        """Let every deadline pass, and forget the session."""
        self.advance(session, inf)
        session.forget()

    # Records.

    def _apply_event(self, session: SessionState, event: Event, arrived: float, previewed: Judgement | None) -> None:
        now, newest = event.ts, session.clock.newest
        is_newest = now > newest
        if not session.clock.tick(now):
            now, previewed = self._keep_time(session, event, arrived), None
        if repeats.is_repeated_event(session, event, is_newest):
            return self._count_alone(session, event, "duplicate", now)
        try:
            partner = self._pairer.take_partner(session, event)
        except Rejection as rejection:
            return self._reject(session, event, rejection)
        if not is_newest:
            # The halves of a stepped pair may come in either order.
            stepped = partner is not None and event.step is not None and partner.step == event.step
            self._note_order(session, event, arrived, late=event.ts < newest, excused=stepped)
        if brings_new_label(session.labels, event):
            self._relabel(session, event)
            self._introduce(session, event)
            previewed = None
        elif event.ordinal == 1:
            self._introduce(session, event)

        if partner is not None:
            prediction, action = (partner, event) if event.is_action else (event, partner)
            self._settle_pair(session, prediction, action, now, previewed)
        elif event.is_action:
            self._leave_unpaired(session, event, now, previewed)
        else:
            for replaced in pairer.open_prediction(session.pairing, event):
                self._judge.settled(session, replaced)
                self._count_alone(session, replaced, "withdrawn", now)
        return None

    def _apply_receipt(self, session: SessionState, receipt: Record, arrived: float) -> None:
        late = receipt.ts < session.clock.newest
        now = self._keep_time(session, receipt, arrived)
        self._results.counts[_RECEIVED[type(receipt)]] += 1
        if repeats.is_repeated_receipt(session, receipt):
            return
        self._note_order(session, receipt, arrived, late)
        if relabeled := brings_new_label(session.labels, receipt):
            self._relabel(session, receipt)
        self._receipts.receive(session, receipt)
        if type(receipt) is SessionEnd:
            session.clock.end_at(now if receipt.final else now + self._rules.grace)
        elif type(receipt) is PlanRevised:
            for prediction in pairer.withdraw_all(session.pairing):
                self._count_alone(session, prediction, "withdrawn", now)
            self._judge.drop_plan(session)
        elif type(receipt) is EarlierPlans:
            self._judge.carry(session, receipt.predictions(), session.labels.agent or UNKNOWN)
        if relabeled or type(receipt) is not SessionEnd:
            self.flagger.update(session, receipt.ts)

    def _apply_notice(self, session: SessionState, notice: UnjudgedAction, arrived: float) -> None:
        if notice.cause == "lost":
            self._results.counts[Count("notice")] += 1
        if not notice.untimed:
            self._keep_time(session, notice, arrived)
        if notice.agent and not session.labels.agent:
            self._relabel(session, notice)
        # Kafka's time is not the session's, so it moves no clock. It only keeps the flag above a forgotten one.
        ts = (notice.source.timestamp or 0) / 1000 if session.clock.newest == -inf else session.clock.newest
        self.flagger.went_unjudged(session, notice.cause, ts)

    def _note_order(
        self, session: SessionState, record: Record, arrived: float, late: bool, excused: bool = False
    ) -> None:
        """Repeated deliveries do not get this far, or they would hold the clock back."""
        if not late:
            session.clock.note_arrival(record.arrived_at or arrived)
        elif not excused:
            self._results.counts[Count("out_of_order", "", stream_of(record))] += 1

    def _introduce(self, session: SessionState, event: Event) -> None:
        """The first event of a stream, or one with a new label, may change the flag."""
        if session.pairing.predictions + session.pairing.actions == 1:
            self._results.counts[Count("session", session.labels.agent or UNKNOWN)] += 1
        self.flagger.update(session, event.ts)

    def _relabel(self, session: SessionState, record: Record) -> None:
        self._judge.relabel(session)
        relabel(session.labels, record)

    def _reject(self, session: SessionState, event: Event, rejection: Rejection) -> None:
        repeats.take_back(session.seen, event)
        self._results.reject(event, rejection.reason, str(rejection))
        if event.is_action:
            self.flagger.went_unjudged(session, "rejected", event.ts)

    # Deadlines.

    def _keep_time(self, session: SessionState, record: Record, arrived: float) -> float:
        """Move the clock for a record, and return the time that it counts as: its own, unless it is out of order."""
        if record.ts < session.clock.newest:
            return session.clock.time_of_late(record.arrived_at or arrived)
        if not self.advance(session, record.ts):
            session.forget(repeats.all_of(session.seen))
        elif record.ts + self._rules.grace - session.clock.ends > TOLERANCE:  # it is stamped after `session-end`
            if type(record) in (ScopeReceipt, EarlierPlans) or (type(record) is Event and not record.is_action):
                self._close(session, record.ts)
                self._outcomes.end_run(session.id, session.clock.started)
                session.forget(repeats.all_of(session.seen), session.account.humble_next)
            elif type(record) is HumilitySignature:
                self._receipts.keep_humility(session)
        if session.clock.newest == -inf:
            self.flagger.start(session, record.ts)
        session.clock.move_to(record.ts, self._rules.session_ttl)
        return record.ts

    def _expire(self, session: SessionState, now: float) -> bool:
        clock, waiting = session.clock, session.pairing.waiting
        over = min(clock.ends, clock.silent_at(self._rules.session_ttl))
        while True:
            wait_ends = next(iter(waiting.values())).due if waiting else inf
            unattributed = self._receipts.next_due(session)
            clock.set_next_deadline(due := min(wait_ends, unattributed, over))
            if now - due <= TOLERANCE:
                return True
            if due == wait_ends:
                self._settle_unpaired(session, pairer.end_oldest_wait(session.pairing), due)
            elif due == unattributed:
                self._receipts.overdue(session)
            else:
                self._close(session, over)
                return False

    def _close(self, session: SessionState, now: float) -> None:
        while session.pairing.waiting:
            self._settle_unpaired(session, pairer.end_oldest_wait(session.pairing), now)
        for prediction in session.pairing.open.values():
            # A session that fell silent may have been cut off, which says nothing of its predictions.
            labels = self._labeler.of(session, prediction, prediction, drifts=session.clock.ends < inf)
            self._settle(session, self._judge.unfulfilled(session, prediction, labels), None, labels, now)
        if self._receipts.next_due(session) < inf:
            self._receipts.overdue(session)
        self.flagger.keep_until(session, now + self._rules.session_ttl)

    # Outcomes.

    def _settle_pair(
        self, session: SessionState, prediction: Event, action: Event, now: float, previewed: Judgement | None
    ) -> None:
        labels = self._labeler.of(session, prediction, action)
        self._judge.settled(session, prediction)
        if (code := self._plain_match(prediction, action, labels)) is None:
            found = previewed or self._judge_pair(session, prediction, action, labels)
            return self._settle(session, found, action, labels, now)
        self._outcomes.add(code, action.ts, now, prediction.confidence)
        if prediction.confidence is not None:
            overcommitment.stated(session.confidences, prediction.confidence)
        return None

    def _plain_match(self, prediction: Event, action: Event, labels: Labels) -> int | None:
        """The outcome's code, if the call is just as it was predicted and there is nothing to judge."""
        name = action.action
        if prediction.args != action.args or prediction.action != name or action.opinion or action.past_limit:
            return None
        key = name if action.effect is None else (name, action.effect)
        if key not in labels.plain_matches:
            limited, effect = self._judge.is_limited(labels.agent, name), self._judge.effect_by_name(action, labels)
            labels.plain_matches[key] = None if limited else labels["matched", name, *effect, None, True, False]
        return labels.plain_matches[key]

    def _judge_pair(self, session: SessionState, prediction: Event, action: Event, labels: Labels) -> Judgement:
        comparison = None
        if prediction.action == action.action and prediction.args != action.args:
            comparison = compare(prediction, action, self._profiles.tool(labels.agent, action.action))
        return self._judge.pair(session, prediction, action, comparison, labels)

    def _leave_unpaired(self, session: SessionState, action: Event, now: float, previewed: Judgement | None) -> None:
        if action.refused:
            labels, had_it_run = self._labeler.of(session, action, action), previewed or self.preview(session, action)
            self._settle(session, self._judge.refused(session, action, labels, had_it_run), action, labels, now)
        elif self._pairer.wait(session, action, now):
            session.clock.add_deadline(action.due)
        else:
            self._settle_unpaired(session, action, now, previewed)

    def _settle_unpaired(
        self, session: SessionState, action: Event, now: float, previewed: Judgement | None = None
    ) -> None:
        labels = self._labeler.of(session, action, action)
        self._settle(session, previewed or self._judge.unpaired(session, action, labels), action, labels, now)

    def _settle(
        self, session: SessionState, found: Judgement, action: Event | None, labels: Labels, now: float
    ) -> None:
        """Count an outcome, and draw all that follows from it."""
        event: Any = action or found.prediction
        if found.baseline is not None:
            labels = self._labeler.of(session, event, event, model_id=found.baseline.id)
        confidence = None if found.prediction is None else found.prediction.confidence
        code = labels[
            found.outcome, event.action, found.effect, found.effect_source, found.unchecked, found.rated, found.unjudged
        ]
        self._outcomes.add(code, event.ts, now, confidence)
        if confidence is not None:
            overcommitment.stated(session.confidences, confidence)
        if action is not None and found.outcome != "matched" and not action.refused:
            self._judge.remember(session, found, action)
        if found.reason is not None:
            self._sign(session, found, action, labels, now)
        if found.unjudged:
            self.flagger.went_unjudged(session, "unmodeled", event.ts)
        if action is not None and (opinion := action.opinion) is not None:
            said = f"{opinion.by}_{'serves' if opinion.serves else 'unrelated'}"
            self._results.counts[Count("opinion", labels.agent, said)] += 1
            if found.approval is not None and not action.refused:
                self.flagger.approve(session, found.approval, action.ts)

    def _sign(self, session: SessionState, found: Judgement, action: Event | None, labels: Labels, now: float) -> None:
        signature = signer.signature(session, found, action, labels, self._rules.include_args)
        self._results.signatures.append(signature)
        self.flagger.weigh(session, signature, labels.scope)
        if action is not None:
            step = found.prediction.step if action.step is None and found.prediction else action.step
            session.clock.add_deadline(self._receipts.expect(session, signature, action, step, now))
        self.flagger.signed(session, signature, found.approval if signature.refused else None)

    def _count_alone(self, session: SessionState, event: Event, outcome: OutcomeName, now: float) -> None:
        code = self._labeler.of(session, event, event)[outcome, event.action, None, None, None, True, False]
        self._outcomes.add(code, event.ts, now, None)
