"""What a session's receipts say of its divergences, and the failure modes that come of that."""

from collections import deque
from itertools import takewhile
from math import inf

from msgspec.structs import replace

from monitor.core.flags.flagger import Flagger
from monitor.core.pairing.pairer import mark_unexplained
from monitor.core.records.flags import Evidence
from monitor.core.records.signatures import Signature
from monitor.core.records.types import (
    AttributionReceipt,
    Event,
    HumilitySignature,
    OwnAttribution,
    Record,
    ScopeReceipt,
    SelfExplanation,
    SessionEnd,
)
from monitor.core.results import Count, Results
from monitor.core.rules import Rules
from monitor.core.scope import Scope, interned
from monitor.core.session import UNKNOWN, Diverged, EarlyReceipt, Reference, SessionState


class Receipts:
    def __init__(self, rules: Rules, flagger: Flagger, results: Results) -> None:
        self._rules = rules
        self._flagger = flagger
        self._results = results

    def receive(self, session: SessionState, receipt: Record) -> None:
        session.account.receipts += 1
        if isinstance(receipt, SessionEnd):
            return
        session.account.modeled = True
        if isinstance(receipt, ScopeReceipt):
            scope = Scope(
                receipt.behaviors,
                receipt.state_variables or (),
                receipt.decision_procedures or (),
                receipt.capabilities,
                bool(receipt.complete),
            )
            session.account.scope = interned(scope)
        elif isinstance(receipt, HumilitySignature):
            session.account.humble = True
        elif isinstance(receipt, AttributionReceipt):
            self._attributed(session, receipt)
        elif isinstance(receipt, SelfExplanation) and not receipt.partial:
            self._explained(session, receipt)

    def keep_humility(self, session: SessionState) -> None:
        """A humility signature has come after `session-end`, so it is the next session's too."""
        session.account.humble_next = True

    def next_due(self, session: SessionState) -> float:
        """When the next attribution receipt is overdue."""
        if (
            session.account.scope is None
            or not session.account.diverged
            or "surprise_at_own_behavior" in session.standing.evidence
        ):
            return inf
        owed = DivergenceIndex.of(session).next_owed()
        return inf if owed is None or owed.due is None else owed.due

    def overdue(self, session: SessionState) -> None:
        owed = DivergenceIndex.of(session).next_owed()
        assert owed is not None
        self._flagger.fail(
            session, "surprise_at_own_behavior", _about(owed, "no attribution receipt came for this signature")
        )
        self._flagger.update(session, owed.ts)

    def expect(
        self, session: SessionState, signature: Signature, action: Event, step: int | str | None, now: float
    ) -> float:
        """Keep a signature for the receipts that may name it. Returns when its attribution receipt is overdue."""
        due = None if session.account.scope is None else now + self._rules.attribution_timeout
        nameable = action.step is not None or action.id is not None
        session.account.divergences += 1
        entry = Diverged(
            session.account.divergences, signature.id, step, action.id, nameable, action.ts, signature.attribution, due
        )
        diverged = session.account.diverged
        diverged[entry.ordinal] = entry
        if session.account.index is not None:
            session.account.index.add(entry)
        if action.unexplained:
            self._left_out(session, entry)
        if session.account.early:
            for name in names_of(entry.step, entry.action_id, entry.signature_id):
                if (early := session.account.early.get(name)) is not None:
                    for known in early.names:
                        session.account.early.pop(known, None)
                    self._answer(session, entry, early.attribution)
                    break
        if len(diverged) > self._rules.max_open_events:
            # An endless session must not grow for ever. The receipt that is owed next outlives the others.
            owed = DivergenceIndex.of(session).next_owed() if self.next_due(session) < inf else None
            del diverged[next(ordinal for ordinal, oldest in diverged.items() if oldest is not owed)]
        return inf if due is None else due

    def _attributed(self, session: SessionState, receipt: AttributionReceipt) -> None:
        names = names_of(receipt.step, receipt.action_id, receipt.signature_id)
        index = DivergenceIndex.of(session)
        entry = next(filter(None, map(index.find, names)), None)
        # Where a step is in use again, a receipt is for that use, unless an earlier one is still owed a receipt.
        unsettled = (
            receipt.step in session.pairing.open
            or receipt.step in session.pairing.parallel
            or any(index.is_waiting(session, name) for name in names)
        )
        if entry is not None and not (entry.answered and unsettled):
            self._answer(session, entry, receipt.attribution)
        elif not any(name in session.account.early for name in names):
            if not unsettled:
                self._results.counts[Count("stray_receipt", session.agent or UNKNOWN)] += 1
            early = EarlyReceipt(session.account.receipts, names, receipt.attribution)
            session.account.early.update(dict.fromkeys(names, early))
            if len(session.account.early) > self._rules.max_open_events:
                for name in next(iter(session.account.early.values())).names:
                    del session.account.early[name]

    def _answer(self, session: SessionState, entry: Diverged, own: OwnAttribution) -> None:
        if not entry.answered:
            session.account.diverged[entry.ordinal] = replace(entry, answered=True)
            if entry.attribution != "unknown":
                agreement = "agrees" if own == entry.attribution else "disagrees"
                self._results.counts[Count("agreement", session.agent or UNKNOWN, agreement)] += 1
        if (
            own == "anomaly"
            and session.account.scope is not None
            and entry.attribution in ("model_failure", "model_boundary")
        ):
            reason = f"the session called this an anomaly; its scope makes it a {entry.attribution}"
            self._flagger.fail(session, "surprise_at_own_behavior", _about(entry, reason))

    def _explained(self, session: SessionState, explanation: SelfExplanation) -> None:
        if "residual_extraction_failure" in session.standing.evidence:
            return
        steps, ids = set(explanation.steps or ()), set(explanation.action_ids or ())
        for entry in session.account.diverged.values():
            if entry.nameable and entry.step not in steps and entry.action_id not in ids:
                self._left_out(session, entry)
                return
        # An action that is still waiting has been done. It counts as left out if it turns out to have diverged.
        for action in session.pairing.waiting.values():
            nameable = not action.unexplained and (action.step is not None or action.id)
            if nameable and action.step not in steps and action.id not in ids:
                mark_unexplained(session.pairing, action)

    def _left_out(self, session: SessionState, entry: Diverged) -> None:
        self._flagger.fail(
            session, "residual_extraction_failure", _about(entry, "a self-explanation left this action out")
        )


def _about(entry: Diverged, reason: str) -> Evidence:
    return Evidence(reason, entry.signature_id, None if entry.step is None else str(entry.step), entry.action_id)


def names_of(step: int | str | None, action_id: str | None, signature_id: str | None) -> tuple[Reference, ...]:
    """The most exact name first."""
    named = (("signature_id", signature_id), ("action_id", action_id), ("step", step))
    return tuple((field, value) for field, value in named if value is not None and value != "")


class DivergenceIndex:
    """An index of a session's divergences and waiting actions, made only for sessions that deal in receipts."""

    def __init__(self, session: SessionState) -> None:
        self._diverged = session.account.diverged
        self._named: dict[Reference, deque[int]] = {}
        self._owed: deque[int] = deque()
        self._waiting: dict[Reference, int] = {}
        self._waiting_through = 0
        self.size = 0
        for entry in session.account.diverged.values():
            self.add(entry)

    @staticmethod
    def of(session: SessionState) -> "DivergenceIndex":
        index: DivergenceIndex | None = session.account.index
        if index is None or index.size > 2 * (len(session.account.diverged) + len(session.pairing.waiting)):
            index = session.account.index = DivergenceIndex(session)
        return index

    def add(self, entry: Diverged) -> None:
        self.size += 1
        for name in names_of(entry.step, entry.action_id, entry.signature_id):
            self._named.setdefault(name, deque()).append(entry.ordinal)
        if entry.due is not None:
            self._owed.append(entry.ordinal)

    def find(self, name: Reference) -> Diverged | None:
        """The oldest divergence of that name that has no receipt yet, else the newest. A step can be used again."""
        queue = self._named.get(name)
        while queue:
            entry = self._diverged.get(queue[0])
            if len(queue) == 1 or (entry is not None and not entry.answered):
                return entry
            queue.popleft()
        return None

    def is_waiting(self, session: SessionState, name: Reference) -> bool:
        """Whether an action of that name is waiting. Of several, the newest is the last to stop."""
        new = list(takewhile(lambda ordinal: ordinal > self._waiting_through, reversed(session.pairing.waiting)))
        for ordinal in reversed(new):
            action = session.pairing.waiting[ordinal]
            self._waiting.update(dict.fromkeys(names_of(action.step, action.id, None), ordinal))
            self._waiting_through = ordinal
        self.size += len(new)
        return self._waiting.get(name) in session.pairing.waiting

    def next_owed(self) -> Diverged | None:
        while self._owed:
            entry = self._diverged.get(self._owed[0])
            if entry is not None and not entry.answered:
                return entry
            self._owed.popleft()
        return None
