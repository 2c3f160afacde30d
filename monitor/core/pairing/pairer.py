"""Gives every event of a session its outcome, from records that are already in order.

Deadlines are event times. One fires when a later record is applied, or when the engine finds that the session's clock
has passed it. Either way it acts at its own time, so results do not depend on when anybody looked.
"""

from collections.abc import Iterable
from itertools import chain, takewhile
from math import inf
from typing import Any

from xxhash import xxh3_64_digest

from monitor.core.judging.judge import Judge, Judgement
from monitor.core.judging.signer import Signer
from monitor.core.pairing import plan
from monitor.core.pairing.labels import Labels, LabelValues
from monitor.core.pairing.matching import compare
from monitor.core.profiles import Profiles
from monitor.core.records.types import (
    RECEIPTS,
    Event,
    HumilitySignature,
    PlanRevised,
    Record,
    ScopeReceipt,
    SessionEnd,
)
from monitor.core.results import NO_CONFIDENCE, Count, OutcomeName, Problem, Reason, Results, Stream
from monitor.core.rules import Rules
from monitor.core.session import HALTING, UNKNOWN, SessionState

# A float holds a time of today to within a quarter of a microsecond. A record on a deadline must be in time.
TOLERANCE = 5e-7
# Predictions of one step that are at most this far apart are for parallel calls. A later one replaces them.
PARALLEL_SECONDS = 0.05
# Where the fingerprints of the last hundred records start.
_RECENT = -100 * 8
_OLDER = slice(_RECENT)
_RECEIVED = {kind: Count("receipt", "", tag) for tag, kind in RECEIPTS.items()}


class Pairer:
    """Applies records to sessions, and adds what comes of them to one `Results`."""

    def __init__(self, rules: Rules, profiles: Profiles, results: Results) -> None:
        self._rules = rules
        self._profiles = profiles
        self._results = results
        self._outcomes = results.outcomes
        self._labels: dict[LabelValues, Labels] = results.labels
        self._judge = Judge(profiles)
        self._signer = Signer(rules, profiles, results)
        self._flagger, self._receipts = self._signer.flagger, self._signer.receipts

    def apply(  # noqa: C901
        self, session: SessionState, records: Iterable[Record], arrived: float = 0.0, previewed: Judgement | None = None
    ) -> None:
        """Apply records in the order given. `arrived` is the arrival time of those that carry none.

        One action can come with what `preview` just made of it, which stands unless a deadline or a label changes.

        Every event passes through this loop, so the usual case of each step is written out here and the rest is called.
        """
        most_events, most_bytes = self._rules.max_open_events, self._rules.max_session_bytes
        latest: Labels | None = None  # the session's own labels, which most pairs have
        record: Any
        partner: Any
        step: Any
        for record in records:
            if type(record) is not Event:
                self._receive(session, record, arrived)
                latest = None
                continue
            now = record.ts
            if session.newest < now and now <= session.due and session.ends == inf:
                later, late = True, False
                session.newest = now
            else:
                later, late = now > session.newest, now < session.newest
                now, latest, previewed = self._keep_time(session, record, arrived), None, None

            is_action, step = record.is_action, record.step
            seen = session.seen_actions if is_action else session.seen_predictions
            fingerprint = xxh3_64_digest(record.source.value)
            # The same bytes have the same `ts`, unless they have none.
            if (record.untimed or not later) and _is_repeat(session, record, fingerprint, seen):
                self._count_alone(session, record, "duplicate", now)
                continue

            opened = session.open_predictions
            if not is_action:
                partner = self._take_unpaired(session, step) if session.unpaired_actions else None
            elif step in opened and not session.parallel and not record.refused:
                partner = opened.pop(step)
            else:
                partner = self._take_prediction(session, record, previewed) if opened else None
            if partner is None:
                session.open_bytes += len(record.args)
                crowded = len(opened) + len(session.unpaired_actions) >= most_events or session.open_bytes > most_bytes
                if crowded and not self._admit(session, record):
                    continue
            if not later:
                if not late:  # not sooner, or repeated deliveries would hold the clock back
                    session.newest_arrival = max(session.newest_arrival, record.arrived_at or arrived)
                elif partner is None or step is None or partner.step != step:
                    self._out_of_order(record)  # but the halves of a stepped pair may come in either order

            seen += fingerprint
            reflag = session.verdict is None
            if (
                (record.agent != session.agent and record.agent)
                or (record.domain != session.domain and record.domain)
                or (record.model_id and record.model_id != session.model_id)
                or (record.version and record.version != session.version)
            ):
                self._relabel(session, record)
                reflag, latest, previewed = True, None, None

            if is_action:
                record.ordinal = session.actions = session.actions + 1
                if reflag:
                    self._flagger.update_flag(session, record.ts)
                if partner is None:
                    self._leave_unpaired(session, record, now, previewed)
                    continue
                session.planned = session.predictions
                prediction, action = partner, record
            else:
                record.ordinal = session.predictions = session.predictions + 1
                if reflag or not session.modeled:
                    session.modeled = True
                    self._flagger.update_flag(session, record.ts)
                if partner is None:
                    if step is None or step in opened or session.parallel:
                        self._open(session, record, now)
                    else:
                        opened[step] = record
                    continue
                prediction, action = record, partner

            if not is_action or prediction.ordinal <= session.relabelled:
                labels = self._label(session, prediction, action)
            elif latest is None:
                labels = latest = self._label(session, action, action)
            else:
                labels = latest
            session.just_settled.append(prediction)
            if previewed is not None:
                self._settle(session, previewed, action, labels, now)
                continue
            name = action.action
            comparison, same_name = None, prediction.action == name
            if same_name and prediction.args != action.args:
                comparison = compare(prediction, action, self._profiles.tool(labels.agent, name))
            if same_name and comparison is None:
                key = name if action.effect is None else (name, action.effect)
                if (code := labels.plain_matches.get(key)) is None:
                    effect = self._judge.effect_by_name(action, labels)
                    code = labels.plain_matches[key] = labels["matched", name, *effect, None]
                self._count(session, code, action, now, prediction.confidence)
            else:
                found = self._judge.pair(session, prediction, action, comparison, labels)
                self._settle(session, found, action, labels, now)
        del session.seen_predictions[_OLDER], session.seen_actions[_OLDER]
        if session.just_settled:
            self._judge.names.note_settled(session)
        self.end_run(session)

    def preview(self, session: SessionState, action: Event) -> Judgement:
        """What would come of `action` if it were applied now, and no prediction came during its wait."""
        prediction = plan.choose(session, action, self._profiles) if session.open_predictions else None
        if prediction is None:
            return self._judge.unpaired(session, action, self._label(session, action, action))
        labels, comparison = self._label(session, prediction, action), None
        if prediction.action == action.action and prediction.args != action.args:
            comparison = compare(prediction, action, self._profiles.tool(labels.agent, action.action))
        return self._judge.pair(session, prediction, action, comparison, labels)

    def advance(self, session: SessionState, now: float) -> bool:
        """Fire the deadlines before `now`, and say whether the session lives on. If not, drop it or `forget` it."""
        if now <= session.due or session.newest == -inf:
            return True
        lives = self._expire(session, now)
        self.end_run(session)
        return lives

    def end_run(self, session: SessionState) -> None:
        """The rows of outcomes that have no session yet are this one's."""
        outcomes = self._outcomes
        rows = len(outcomes.codes)
        if rows > (outcomes.ends[-1] if outcomes.ends else 0):
            outcomes.sessions.append(session.id)
            outcomes.ends.append(rows)
            outcomes.starts.append(session.started or 0.0)

    # Time.

    def _keep_time(self, session: SessionState, record: Record, arrived: float) -> float:
        """Move the clock for a record, and return the time that it counts as: its own, unless it is out of order."""
        if record.ts < session.newest:
            session.late = session.newest + max((record.arrived_at or arrived) - session.newest_arrival, 0.0)
            return session.late
        if not self.advance(session, record.ts):
            session.humble_next = False
            _start_next(session)
        elif session.ends < inf and self._follows_end(session, record):
            if type(record) is ScopeReceipt or (type(record) is Event and not record.is_action):
                self._close(session, record.ts)
                self.end_run(session)
                _start_next(session)
            elif type(record) is HumilitySignature:
                session.humble_next = True
        if session.newest == -inf:
            session.started, session.named_tools = record.ts, set()
            session.due = record.ts + self._rules.session_ttl
            if session.severity not in HALTING or record.ts - session.flag_expires > TOLERANCE:
                session.severity, session.signature_id, session.raised, session.flag = "none", None, 0, None
        session.newest = record.ts
        return record.ts

    def _follows_end(self, session: SessionState, record: Record) -> bool:
        return record.ts + self._rules.grace - session.ends > TOLERANCE

    def _expire(self, session: SessionState, now: float) -> bool:
        over = min(session.ends, max(session.newest, session.late) + self._rules.session_ttl)
        while True:
            action = next(iter(session.unpaired_actions.values())) if session.unpaired_actions else None
            unattributed = self._receipts.next_due(session)
            due = unattributed if unattributed < over else over
            session.due = action.due if action is not None and action.due <= due else due
            if now - session.due <= TOLERANCE:
                return True
            if action is not None and action.due == session.due:
                self._end_wait(session, action, action.due)
            elif unattributed == session.due:
                self._receipts.overdue(session)
            else:
                self._close(session, over)
                return False

    def _close(self, session: SessionState, now: float) -> None:
        for action in list(session.unpaired_actions.values()):
            self._end_wait(session, action, now)
        for prediction in session.open_predictions.values():
            labels = self._label(session, prediction, prediction, drifts=session.ends < inf)
            self._settle(session, self._judge.unfulfilled(session, prediction, labels), None, labels, now)
        if self._receipts.next_due(session) < inf:
            self._receipts.overdue(session)
        session.flag_expires = now + self._rules.session_ttl

    # Events that do not pair at once.

    def _take_prediction(self, session: SessionState, action: Event, previewed: Judgement | None) -> Event | None:
        if action.refused:
            return None
        prediction = plan.choose(session, action, self._profiles) if previewed is None else previewed.prediction
        if prediction is not None:
            plan.remove(session, prediction)
        return prediction

    def _open(self, session: SessionState, prediction: Event, now: float) -> None:
        if prediction.step is not None:
            for replaced in _replaced_by(session, prediction):
                plan.remove(session, replaced)
                session.just_settled.append(replaced)
                self._count_alone(session, replaced, "withdrawn", now)
        plan.add(session, prediction)

    def _admit(self, session: SessionState, event: Event) -> bool:
        """Whether an event without a partner is within the session's limits. If not, it is rejected."""
        rules = self._rules
        if event.is_action and not self._must_wait(session, event):
            return True
        full = len(session.open_predictions) + len(session.unpaired_actions) >= rules.max_open_events
        if full and (event.is_action or not _replaced_by(session, event)):
            limit = f"max_open_events is {rules.max_open_events:,}"
            self._reject(event, "too_many_open_events", f"its session has too many open events; {limit}")
            return False
        if not event.is_action and not self._has_room(session, event):
            limit = f"max_session_bytes is {rules.max_session_bytes:,}"
            self._reject(event, "session_too_large", f"its session's open events are too large; {limit}")
            return False
        return True

    def _has_room(self, session: SessionState, event: Event) -> bool:
        if session.open_bytes > self._rules.max_session_bytes:
            events = chain(session.open_predictions.values(), session.unpaired_actions.values(), (event,))
            session.open_bytes = sum(len(each.args) for each in events)
        return session.open_bytes <= self._rules.max_session_bytes

    def _must_wait(self, session: SessionState, action: Event) -> bool:
        """Whether what comes in the next grace could still change the action's outcome."""
        if action.refused or action.step is not None:
            return not action.refused
        return not self._judge.has_model(session, action)

    def _leave_unpaired(self, session: SessionState, action: Event, now: float, previewed: Judgement | None) -> None:
        if action.refused:
            labels, had_it_run = self._label(session, action, action), previewed or self.preview(session, action)
            self._settle(session, self._judge.refused(session, action, labels, had_it_run), action, labels, now)
            return
        session.planned = session.predictions
        # An action is never rejected for its session's size, which would hide it. It only loses its wait.
        if not self._must_wait(session, action) or not self._has_room(session, action):
            self._settle_unpaired(session, action, now, previewed)
            return
        action.due = now + self._rules.grace
        session.due = min(session.due, action.due)
        session.unpaired_actions[action.ordinal] = action
        if action.step is not None and session.unpaired_steps is not None:
            session.unpaired_steps.setdefault(action.step, []).append(action.ordinal)

    def _take_unpaired(self, session: SessionState, step: int | str | None) -> Event | None:
        """Remove and return the oldest unpaired action with that step."""
        if step is None:
            return None
        if session.unpaired_steps is None:
            session.unpaired_steps = {}
            for action in session.unpaired_actions.values():
                if action.step is not None:
                    session.unpaired_steps.setdefault(action.step, []).append(action.ordinal)
        ordinals = session.unpaired_steps.get(step)
        if ordinals is None:
            return None
        if len(ordinals) == 1:
            del session.unpaired_steps[step]
        return session.unpaired_actions.pop(ordinals.pop(0))

    def _end_wait(self, session: SessionState, action: Event, now: float) -> None:
        if action.step is None or session.unpaired_steps is None:
            del session.unpaired_actions[action.ordinal]
        else:
            self._take_unpaired(session, action.step)
        self._settle_unpaired(session, action, now)

    def _settle_unpaired(
        self, session: SessionState, action: Event, now: float, previewed: Judgement | None = None
    ) -> None:
        labels = self._label(session, action, action)
        self._settle(session, previewed or self._judge.unpaired(session, action, labels), action, labels, now)

    # Receipts.

    def _receive(self, session: SessionState, receipt: Record, arrived: float) -> None:
        if receipt.is_action:
            return
        kind, late = type(receipt), receipt.ts < session.newest
        now = self._keep_time(session, receipt, arrived)
        self._results.counts[_RECEIVED[kind]] += 1
        fingerprint = xxh3_64_digest(receipt.source.value)
        repeated = kind is not PlanRevised and fingerprint in session.seen_receipts
        if repeated or (late and _is_of_earlier_session(session, receipt, fingerprint)):
            return
        session.seen_receipts += fingerprint
        del session.seen_receipts[_OLDER]
        if late:
            self._out_of_order(receipt)
        elif (at := receipt.arrived_at or arrived) > session.newest_arrival:
            session.newest_arrival = at
        session.receipts += 1
        if labelled := receipt.agent or receipt.domain or receipt.model_id or receipt.version:
            self._relabel(session, receipt)
        if isinstance(receipt, SessionEnd):
            session.ends = min(session.ends, now if receipt.final else now + self._rules.grace)
            session.due = min(session.due, session.ends)
        else:
            session.modeled = True
            if kind is PlanRevised:
                self._drop_plan(session, now)
            else:
                self._receipts.receive(session, receipt)
        if labelled or kind is not SessionEnd:
            self._flagger.update_flag(session, receipt.ts)

    def _drop_plan(self, session: SessionState, now: float) -> None:
        for prediction in list(session.open_predictions.values()):
            plan.remove(session, prediction)
            self._count_alone(session, prediction, "withdrawn", now)
        session.plan_names, session.displaced = None, ()

    # Outcomes.

    def _settle(
        self, session: SessionState, judgement: Judgement, action: Event | None, labels: Labels, now: float
    ) -> None:
        prediction = judgement.prediction
        event: Event = action or prediction  # type: ignore[assignment]
        if judgement.baseline is not None:
            labels = self._label(session, event, event, model_id=judgement.baseline.id)
        code = labels[judgement.outcome, event.action, judgement.effect, judgement.effect_source, judgement.unchecked]
        self._count(session, code, event, now, None if prediction is None else prediction.confidence)
        if action is not None and judgement.outcome != "matched" and not action.refused:
            self._judge.remember(session, judgement, action)
        if judgement.reason is not None:
            self._signer.sign(session, judgement, action, labels, now)

    def _label(
        self, session: SessionState, first: Event, second: Event, drifts: bool = True, model_id: str | None = None
    ) -> Labels:
        """An outcome of one event gives that event twice."""
        agent = first.agent or second.agent or session.agent or UNKNOWN
        values = (
            agent,
            first.domain or second.domain or session.domain or UNKNOWN,
            model_id or first.model_id or second.model_id or session.model_id or agent,
            first.version or second.version or session.version,
            session.scope,
            drifts,
        )
        labels = self._labels.get(values)
        if labels is None:
            labels = self._labels[values] = Labels(values, self._profiles, self._results)
        return labels

    def _relabel(self, session: SessionState, record: Record) -> None:
        if session.just_settled:  # the agent decides which rules find their targets
            self._judge.names.note_settled(session)
        session.agent = record.agent or session.agent
        session.domain = record.domain or session.domain
        session.model_id = record.model_id or session.model_id
        session.version = record.version or session.version
        session.relabelled, session.plan_names = session.predictions, None

    def _count_alone(self, session: SessionState, event: Event, outcome: OutcomeName, now: float) -> None:
        code = self._label(session, event, event)[outcome, event.action, None, None, None]
        self._count(session, code, event, now, None)

    def _count(self, session: SessionState, code: int, event: Event, now: float, confidence: float | None) -> None:
        outcomes = self._outcomes
        if event.ts != now:
            outcomes.stamps[len(outcomes.codes)] = event.ts
        outcomes.codes.append(code)
        outcomes.times.append(now)
        if confidence is None:
            outcomes.confidences.append(NO_CONFIDENCE)
        else:
            outcomes.confidences.append(confidence)
            session.stated += 1
            session.stated_sum += confidence

    def _out_of_order(self, record: Record) -> None:
        self._results.counts[Count("out_of_order", "", stream_of(record))] += 1

    def _reject(self, record: Record, reason: Reason, detail: str) -> None:
        self._results.rejections.append(Problem(stream_of(record), record.partition, record.source, reason, detail))


def stream_of(record: Record) -> Stream:
    return "actions" if record.is_action else "predictions"


def _replaced_by(session: SessionState, prediction: Event) -> list[Event]:
    before = prediction.ts - PARALLEL_SECONDS - TOLERANCE
    return list(takewhile(lambda older: older.ts < before, plan.of_step(session, prediction.step)))


def _start_next(session: SessionState) -> None:
    """The session is over, and a record has come that starts another of its id."""
    humble = session.humble_next
    seen = b"".join(each[_RECENT:] for each in (session.seen_predictions, session.seen_actions, session.seen_receipts))
    session.forget()
    session.humble, session.seen_earlier = humble, seen


def _is_of_earlier_session(session: SessionState, record: Record, fingerprint: bytes) -> bool:
    return fingerprint in session.seen_earlier and record.ts < (session.started or 0.0)


def _is_repeat(session: SessionState, event: Event, fingerprint: bytes, seen: bytearray) -> bool:
    if event.id is None and event.step is None:
        return False
    if seen.find(fingerprint, _RECENT) >= 0 or _is_of_earlier_session(session, event, fingerprint):
        return True
    # Format 1 kept a fingerprint of the id in place of the record's.
    return event.id is not None and seen.find(xxh3_64_digest(event.id.encode(), 1), _RECENT) >= 0
