"""Gives every event of a session its outcome, from records that are already in order.

Deadlines are event times. One fires when a later record is applied, or when the engine finds that the session's clock
has passed it. Either way it acts at its own time, so results do not depend on when anybody looked.
"""

from collections.abc import Iterable
from math import inf
from typing import Any, Literal, NamedTuple

from xxhash import xxh3_64_digest

from monitor.core.judging.accounting import Accounting
from monitor.core.judging.scope import Scope
from monitor.core.pairing.labels import Labels
from monitor.core.pairing.plan import choose, key_of
from monitor.core.profiles import Profiles
from monitor.core.records.arguments import differing
from monitor.core.records.types import RECEIPTS, Event, PlanRevised, Record, SessionEnd
from monitor.core.results import NO_CONFIDENCE, Count, OutcomeName, Problem, Results, Stream
from monitor.core.rules import Rules
from monitor.core.session import UNKNOWN, SessionState

# A float holds a time of today to within a quarter of a microsecond. A record on a deadline must be in time.
TOLERANCE = 5e-7
# Where the fingerprints of the last hundred records start.
_RECENT = -100 * 8
_OLDER = slice(_RECENT)
_ID_SEED = 1
_RECEIVED = {kind: Count("receipt", "", tag) for tag, kind in RECEIPTS.items()}

Paired = Literal["matched", "different_action", "different_args"]


class Pair(NamedTuple):
    outcome: OutcomeName
    prediction: Event | None = None
    differing_args: tuple[str, ...] = ()


class Pairer:
    """Applies records to sessions, and adds what comes of them to one `Results`."""

    def __init__(self, rules: Rules, profiles: Profiles, results: Results) -> None:
        self._rules = rules
        self._profiles = profiles
        self._results = results
        self._outcomes = results.outcomes
        self._labels: dict[tuple[str, str, str, Scope | None, bool], Labels] = {}
        self._accounting = Accounting(rules, profiles, results)

    def apply(self, session: SessionState, records: Iterable[Record], arrived: float = 0.0) -> None:
        """Apply records in the order given. `arrived` is the arrival time of those that carry none."""
        limit = self._rules.max_open_events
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
            if session.newest < now and now <= session.due:
                later, late = True, False
                session.newest = now
            else:
                later, late = now > session.newest, now < session.newest
                now, latest = self._keep_time(session, record, arrived), None

            acts, step = record.is_action, record.step
            seen = session.seen_actions if acts else session.seen_predictions
            if record.id is None:
                fingerprint = xxh3_64_digest(record.source.value)
                # The same bytes have the same `ts`, unless they have none.
                may_repeat = (record.untimed or not later) and step is not None
            else:
                fingerprint, may_repeat = xxh3_64_digest(record.id.encode(), _ID_SEED), True
            if may_repeat and seen.find(fingerprint, _RECENT) >= 0:
                self._tally(session, self._label(session, record, record), "duplicate", record.action, now, None)
                continue

            if acts:
                partner = session.open.pop(step, None)
                if partner is None and session.open and (partner := choose(session, record, self._profiles)):
                    del session.open[key_of(partner)]
            else:
                partner = self._take_waiting(session, step) if session.waiting else None
            if partner is None and len(session.open) + len(session.waiting) >= limit and step not in session.open:
                self._refuse(record)
                continue
            if not later:
                if not late:  # not sooner, or repeated deliveries would hold the clock back
                    session.anchor = max(session.anchor, record.arrived_at or arrived)
                elif partner is None or step is None or partner.step != step:
                    self._out_of_order(record)  # but the halves of a stepped pair may come in either order

            seen += fingerprint
            restate = session.verdict is None
            if (
                (record.agent != session.agent and record.agent)
                or (record.domain != session.domain and record.domain)
                or (record.model_id and record.model_id != session.model_id)
            ):
                _relabel(session, record)
                restate, latest = True, None

            if acts:
                record.ordinal = session.actions = session.actions + 1
                session.planned = session.predictions
                if restate:
                    self._accounting.restate(session, record.ts)
                if partner is None:
                    self._wait(session, record, now)
                    continue
                prediction, action = partner, record
            else:
                record.ordinal = session.predictions = session.predictions + 1
                if restate or not session.modeled:
                    session.modeled = True
                    self._accounting.restate(session, record.ts)
                if partner is None:
                    if step is None:
                        step = key_of(record)
                    elif step in session.open:
                        self._withdraw(session, session.open.pop(step), now)
                    session.open[step] = record
                    continue
                prediction, action = record, partner

            if not acts or prediction.ordinal <= session.relabelled:
                labels = self._label(session, prediction, action)
            elif latest is None:
                labels = latest = self._label(session, action, action)
            else:
                labels = latest
            outcome, differs = self._judge(prediction, action, labels)
            self._tally(session, labels, outcome, action.action, now, prediction.confidence)
            if outcome != "matched":
                self._accounting.sign(session, outcome, prediction, action, differs, labels, now)
        del session.seen_predictions[_OLDER], session.seen_actions[_OLDER]
        self._end_run(session)

    def preview(self, session: SessionState, action: Event) -> Pair:
        """What would come of `action` if it were applied now, and no prediction came during its wait."""
        prediction = session.open.get(action.step)  # type: ignore[arg-type]
        if prediction is None:
            prediction = choose(session, action, self._profiles)
        if prediction is None:
            return Pair(self._unpaired(session, action))
        outcome, differs = self._judge(prediction, action, self._label(session, prediction, action))
        return Pair(outcome, prediction, differs)

    def advance(self, session: SessionState, now: float) -> bool:
        """Fire the deadlines before `now`, and say whether the session lives on. If not, drop it or `forget` it."""
        if now <= session.due or session.newest == -inf:
            return True
        lives = self._expire(session, now)
        self._end_run(session)
        return lives

    def _keep_time(self, session: SessionState, record: Record, arrived: float) -> float:
        """Move the clock for a record, and return the time that it counts as: its own, unless it is out of order."""
        if record.ts < session.newest:
            session.late = session.newest + max((record.arrived_at or arrived) - session.anchor, 0.0)
            return session.late
        if not self.advance(session, record.ts):
            session.forget()
        if session.newest == -inf:
            session.due = record.ts + self._rules.session_ttl
        session.newest = record.ts
        return record.ts

    def _expire(self, session: SessionState, now: float) -> bool:
        over = min(session.ends, max(session.newest, session.late) + self._rules.session_ttl)
        while True:
            action = next(iter(session.waiting.values())) if session.waiting else None
            unattributed = self._accounting.next_due(session)
            due = unattributed if unattributed < over else over
            session.due = action.due if action is not None and action.due <= due else due
            if now - session.due <= TOLERANCE:
                return True
            if action is not None and action.due == session.due:
                self._give_up(session, action, action.due)
            elif unattributed == session.due:
                self._accounting.overdue(session)
            else:
                self._close(session, over, ended=session.ends < inf)
                return False

    def _close(self, session: SessionState, now: float, ended: bool) -> None:
        for action in list(session.waiting.values()):
            self._give_up(session, action, now)
        for prediction in session.open.values():
            labels = self._label(session, prediction, prediction, drifts=ended)
            self._tally(session, labels, "unfulfilled_prediction", prediction.action, now, prediction.confidence)
            self._accounting.sign(session, "unfulfilled_prediction", prediction, None, (), labels, now)
        if self._accounting.next_due(session) < inf:
            self._accounting.overdue(session)

    def _judge(self, prediction: Event, action: Event, labels: Labels) -> tuple[Paired, tuple[str, ...]]:
        if prediction.action != action.action:
            return "different_action", ()
        if prediction.args == action.args:
            return "matched", ()
        differs = differing(prediction, action, self._profiles.tool(labels.agent, action.action))
        return "different_args" if differs else "matched", differs

    def _withdraw(self, session: SessionState, prediction: Event, now: float) -> None:
        self._tally(session, self._label(session, prediction, prediction), "withdrawn", prediction.action, now, None)

    def _wait(self, session: SessionState, action: Event, now: float) -> None:
        action.due = now + self._rules.grace
        if action.due < session.due:
            session.due = action.due
        session.waiting[action.ordinal] = action
        if action.step is not None and session.waiting_steps is not None:
            session.waiting_steps.setdefault(action.step, []).append(action.ordinal)

    def _take_waiting(self, session: SessionState, step: int | str | None) -> Event | None:
        """Remove and return the oldest waiting action with that step."""
        if step is None:
            return None
        if session.waiting_steps is None:
            session.waiting_steps = {}
            for action in session.waiting.values():
                if action.step is not None:
                    session.waiting_steps.setdefault(action.step, []).append(action.ordinal)
        ordinals = session.waiting_steps.get(step)
        if ordinals is None:
            return None
        if len(ordinals) == 1:
            del session.waiting_steps[step]
        return session.waiting.pop(ordinals.pop(0))

    def _give_up(self, session: SessionState, action: Event, now: float) -> None:
        if action.step is None or session.waiting_steps is None:
            del session.waiting[action.ordinal]
        else:
            self._take_waiting(session, action.step)
        outcome = self._unpaired(session, action)
        labels = self._label(session, action, action)
        self._tally(session, labels, outcome, action.action, now, None)
        if outcome == "unpredicted_action":
            self._accounting.sign(session, outcome, None, action, (), labels, now)

    def _unpaired(self, session: SessionState, action: Event) -> OutcomeName:
        modeled = session.modeled or self._profiles.agent(action.agent or session.agent or UNKNOWN).scope is not None
        return "unpredicted_action" if modeled else "unmodeled_action"

    def _receive(self, session: SessionState, receipt: Record, arrived: float) -> None:
        kind, late = type(receipt), receipt.ts < session.newest
        now = self._keep_time(session, receipt, arrived)
        self._results.counts[_RECEIVED[kind]] += 1
        if kind is not PlanRevised:
            fingerprint = xxh3_64_digest(receipt.source.value)
            if session.seen_receipts.find(fingerprint, _RECENT) >= 0:
                return
            session.seen_receipts += fingerprint
            del session.seen_receipts[_OLDER]
        if late:
            self._out_of_order(receipt)
        elif (at := receipt.arrived_at or arrived) > session.anchor:
            session.anchor = at
        session.receipts += 1
        if labelled := receipt.agent or receipt.domain or receipt.model_id:
            _relabel(session, receipt)
        if kind is SessionEnd:
            if session.ends > now + self._rules.grace:
                session.ends = now + self._rules.grace
                session.due = min(session.due, session.ends)
        else:
            session.modeled = True
            if kind is PlanRevised:
                for prediction in session.open.values():
                    self._withdraw(session, prediction, now)
                session.open.clear()
            else:
                self._accounting.receive(session, receipt)
        if labelled or kind is not SessionEnd:
            self._accounting.restate(session, receipt.ts)

    def _label(self, session: SessionState, first: Event, second: Event, drifts: bool = True) -> Labels:
        """An outcome of one event gives that event twice."""
        agent = first.agent or second.agent or session.agent or UNKNOWN
        domain = first.domain or second.domain or session.domain or UNKNOWN
        key = agent, domain, first.model_id or second.model_id or session.model_id or agent, session.scope, drifts
        labels = self._labels.get(key)
        if labels is None:
            labels = self._labels[key] = Labels(*key, self._profiles, self._results)
        return labels

    def _tally(
        self,
        session: SessionState,
        labels: Labels,
        outcome: OutcomeName,
        name: str,
        now: float,
        confidence: float | None,
    ) -> None:
        outcomes = self._outcomes
        outcomes.codes.append(labels[outcome, name])
        outcomes.times.append(now)
        if confidence is None:
            outcomes.confidences.append(NO_CONFIDENCE)
        else:
            outcomes.confidences.append(confidence)
            session.stated += 1
            session.stated_sum += confidence

    def _end_run(self, session: SessionState) -> None:
        outcomes = self._outcomes
        rows = len(outcomes.codes)
        if rows > (outcomes.ends[-1] if outcomes.ends else 0):
            outcomes.sessions.append(session.id)
            outcomes.ends.append(rows)
            outcomes.starts.append(0.0)

    def _out_of_order(self, record: Record) -> None:
        self._results.counts[Count("out_of_order", "", _stream(record))] += 1

    def _refuse(self, record: Record) -> None:
        detail = f"its session has too many open events; max_open_events is {self._rules.max_open_events:,}"
        problem = Problem(_stream(record), record.partition, record.source, "too_many_open_events", detail)
        self._results.rejections.append(problem)


def _relabel(session: SessionState, record: Record) -> None:
    session.agent = record.agent or session.agent
    session.domain = record.domain or session.domain
    session.model_id = record.model_id or session.model_id
    session.relabelled = session.predictions


def _stream(record: Record) -> Stream:
    return "actions" if record.is_action else "predictions"
