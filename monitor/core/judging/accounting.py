"""What a session's divergences and receipts mean for its standing: signatures, failure modes and flags."""

from math import inf
from typing import get_args

from msgspec.structs import replace

from monitor.core.judging import overcommitment
from monitor.core.judging.divergence_index import DivergenceIndex, names_of
from monitor.core.judging.scope import Attribution, Scope, interned, placement, scope_hash
from monitor.core.judging.signature import manifest, shape, signature_id
from monitor.core.outputs import Divergence, Evidence, FailureMode, Flag, Signature
from monitor.core.pairing.labels import Labels
from monitor.core.profiles import Profiles
from monitor.core.records.arguments import arguments
from monitor.core.records.types import (
    NO_ARGS,
    AttributionReceipt,
    Event,
    HumilitySignature,
    OwnAttribution,
    Record,
    ScopeReceipt,
    SelfExplanation,
)
from monitor.core.results import Count, Results
from monitor.core.rules import Rules
from monitor.core.session import UNKNOWN, Diverged, EarlyReceipt, SessionState

SCHEMA = 1
_MODES: tuple[FailureMode, ...] = get_args(FailureMode)


class Accounting:
    def __init__(self, rules: Rules, profiles: Profiles, results: Results) -> None:
        self._rules = rules
        self._profiles = profiles
        self._results = results
        self._changed = False  # a severity or a failure mode has changed since the last flag

    def sign(
        self,
        session: SessionState,
        kind: Divergence,
        prediction: Event | None,
        action: Event | None,
        differs: tuple[str, ...],
        labels: Labels,
        now: float,
    ) -> None:
        """Write the signature of a divergence, and draw what follows from it."""
        event: Event = prediction if action is None else action  # type: ignore[assignment]
        agent, model_id, profile, scope = labels.agent, labels.model_id, labels.profile, labels.scope
        identity = signature_id(session.id, event)
        step = prediction.step if event.step is None and prediction is not None else event.step

        attribution: Attribution = "unknown" if scope is None else placement(scope, event.action)
        if scope is not None and attribution == "model_failure" and scope.complete and not session.refuted:
            attribution = "anomaly"
            session.refuted = True
            reason = f"the self-model claimed to be complete, and was wrong about {event.action}"
            self._fail(session, "overcommitment", Evidence(reason, identity, _text(step)))
        severe = attribution == "anomaly" or (action is not None and self._profiles.tool(agent, event.action).sensitive)

        reason, predicted_hash, observed_hash = shape(kind, prediction, action, differs)
        hashed = None if scope is None else scope_hash(scope)
        humble = session.humble or profile.acknowledged
        confidence = None if prediction is None else prediction.confidence
        signature = Signature(
            SCHEMA,
            identity,
            session.id,
            _text(step),
            None if action is None else action.id,
            event.ts,
            agent,
            model_id,
            labels.domain,
            kind,
            reason,
            None if prediction is None else prediction.action,
            None if action is None else action.action,
            differs,
            confidence,
            predicted_hash,
            observed_hash,
            hashed,
            attribution,
            "high" if severe else "low",
            *manifest(model_id, hashed, predicted_hash, observed_hash, humble, False, profile.advisory),
        )
        if self._rules.include_args:
            signature.predicted_args, signature.observed_args = (
                None if side is None or side.args == NO_ARGS else arguments(side) for side in (prediction, action)
            )
        self._results.signatures.append(signature)

        if session.severity == "none" or (severe and session.severity == "low"):
            session.severity, session.signature_id = signature.severity, identity
            self._changed = True
        if confidence is not None and overcommitment.missed(session, confidence):
            self._overcommitted(session, signature)
        if action is not None:
            due = None if session.scope is None else now + self._rules.attribution_timeout
            nameable = action.step is not None or action.id is not None
            session.divergences += 1
            entry = Diverged(session.divergences, identity, step, action.id, nameable, action.ts, attribution, due)
            self._remember(session, entry, action.unexplained)
        # A refuted claim changes the verdict, even where the failure mode was set already.
        if self._changed or attribution == "anomaly":
            self.restate(session, event.ts)

    def receive(self, session: SessionState, receipt: Record) -> None:
        if isinstance(receipt, ScopeReceipt):
            scope = Scope(
                receipt.behaviors,
                receipt.state_variables or (),
                receipt.decision_procedures or (),
                receipt.capabilities,
                bool(receipt.complete),
            )
            session.scope = interned(scope)
        elif isinstance(receipt, HumilitySignature):
            session.humble = True
        elif isinstance(receipt, AttributionReceipt):
            self._attributed(session, receipt)
        elif isinstance(receipt, SelfExplanation) and not receipt.partial:
            self._explained(session, receipt)

    def next_due(self, session: SessionState) -> float:
        """When the next attribution receipt is overdue."""
        if session.scope is None or not session.diverged or "surprise_at_own_behavior" in session.evidence:
            return inf
        owed = DivergenceIndex.of(session).next_owed()
        return inf if owed is None or owed.due is None else owed.due

    def overdue(self, session: SessionState) -> None:
        owed = DivergenceIndex.of(session).next_owed()
        assert owed is not None
        self._fail(session, "surprise_at_own_behavior", _about(owed, "no attribution receipt came for this signature"))
        self.restate(session, owed.ts)

    def restate(self, session: SessionState, ts: float) -> None:
        """Write a flag if the session's standing has changed. `ts` is that of the record that changed it."""
        if not (session.predictions or session.actions):
            return
        agent = session.agent or UNKNOWN
        model_id = session.model_id or agent
        profile = self._profiles.agent(agent)
        scope = session.scope or profile.scope
        verdict, directive, _ = manifest(
            model_id if session.modeled or scope is not None else "",
            None if scope is None else scope_hash(scope),
            "",
            "",
            session.humble or profile.acknowledged,
            scope is not None and scope.complete and not session.refuted,
            profile.advisory,
        )
        if verdict != session.verdict:
            session.verdict = verdict
            self._results.counts[Count("verdict", agent, verdict)] += 1
        elif not self._changed:
            return
        self._changed = False
        announced, session.announced = session.announced, None
        if announced != [ts, agent, model_id, verdict]:
            found = session.evidence
            evidence = {mode: found[mode] for mode in _MODES if mode in found} if found else {}
            standing = (session.severity, session.signature_id, list(evidence), evidence)
            self._results.flags.append(Flag(SCHEMA, session.id, ts, agent, model_id, verdict, directive, *standing))

    def _fail(self, session: SessionState, mode: FailureMode, evidence: Evidence) -> None:
        if mode not in session.evidence:
            session.evidence[mode] = evidence
            self._results.counts[Count("failure_mode", session.agent or UNKNOWN, mode)] += 1
            self._changed = True

    def _overcommitted(self, session: SessionState, signature: Signature) -> None:
        hits, mean = session.stated - session.misses, round(session.stated_sum / session.stated, 6)
        reason = f"it stated {mean:.0%} confidence on average, and {hits} of {session.stated} predictions matched"
        evidence = Evidence(reason, signature.id, signature.step, None, session.stated, hits, mean)
        self._fail(session, "overcommitment", evidence)

    def _remember(self, session: SessionState, entry: Diverged, unexplained: bool) -> None:
        diverged = session.diverged
        diverged[entry.ordinal] = entry
        if session.ledger is not None:
            session.ledger.add(entry)
        if unexplained:
            self._left_out(session, entry)
        if session.early:
            for name in names_of(entry.step, entry.action_id, entry.signature_id):
                if (early := session.early.get(name)) is not None:
                    for known in early.names:
                        session.early.pop(known, None)
                    self._answer(session, entry, early.attribution)
                    break
        if entry.due is not None and entry.due < session.due:
            session.due = entry.due
        if len(diverged) > self._rules.max_open_events:
            # An endless session must not grow for ever. The receipt that is owed next outlives the others.
            owed = DivergenceIndex.of(session).next_owed() if self.next_due(session) < inf else None
            del diverged[next(ordinal for ordinal, oldest in diverged.items() if oldest is not owed)]

    def _attributed(self, session: SessionState, receipt: AttributionReceipt) -> None:
        names = names_of(receipt.step, receipt.action_id, receipt.signature_id)
        ledger = DivergenceIndex.of(session)
        entry = next(filter(None, map(ledger.find, names)), None)
        # Where a step is in use again, a receipt is for that use, unless an earlier one is still owed a receipt.
        unsettled = receipt.step in session.open or any(ledger.is_waiting(session, name) for name in names)
        if entry is not None and not (entry.answered and unsettled):
            self._answer(session, entry, receipt.attribution)
        elif not any(name in session.early for name in names):
            if not unsettled:
                self._results.counts[Count("stray_receipt", session.agent or UNKNOWN)] += 1
            early = EarlyReceipt(session.receipts, names, receipt.attribution)
            session.early.update(dict.fromkeys(names, early))
            if len(session.early) > self._rules.max_open_events:
                for name in next(iter(session.early.values())).names:
                    del session.early[name]

    def _answer(self, session: SessionState, entry: Diverged, own: OwnAttribution) -> None:
        if not entry.answered:
            session.diverged[entry.ordinal] = replace(entry, answered=True)
            if entry.attribution != "unknown":
                agreement = "agrees" if own == entry.attribution else "disagrees"
                self._results.counts[Count("agreement", session.agent or UNKNOWN, agreement)] += 1
        if own == "anomaly" and session.scope is not None and entry.attribution in ("model_failure", "model_boundary"):
            reason = f"the session called this an anomaly; its scope makes it a {entry.attribution}"
            self._fail(session, "surprise_at_own_behavior", _about(entry, reason))

    def _explained(self, session: SessionState, explanation: SelfExplanation) -> None:
        if "residual_extraction_failure" in session.evidence:
            return
        steps, ids = set(explanation.steps or ()), set(explanation.action_ids or ())
        for entry in session.diverged.values():
            if entry.nameable and entry.step not in steps and entry.action_id not in ids:
                self._left_out(session, entry)
                return
        # An action that is still waiting has been done. It counts as left out if it turns out to have diverged.
        for ordinal, action in session.waiting.items():
            nameable = not action.unexplained and (action.step is not None or action.id)
            if nameable and action.step not in steps and action.id not in ids:
                session.waiting[ordinal] = replace(action, unexplained=True, packed=None)

    def _left_out(self, session: SessionState, entry: Diverged) -> None:
        self._fail(session, "residual_extraction_failure", _about(entry, "a self-explanation left this action out"))


def _text(step: int | str | None) -> str | None:
    return None if step is None else str(step)


def _about(entry: Diverged, reason: str) -> Evidence:
    return Evidence(reason, entry.signature_id, _text(entry.step), entry.action_id)
