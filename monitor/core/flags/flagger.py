"""A session's flag: when it is written, its revision, and what a review does to it."""

from functools import lru_cache
from typing import cast, get_args

from msgspec.structs import replace

from monitor.core.guard import SelfModel, SelfModelPolicy, SelfModelResidualGuard
from monitor.core.profiles import Profiles
from monitor.core.records.flags import Evidence, FailureMode, Flag, ReviewRecord
from monitor.core.records.signatures import CONCERNS, SCHEMA, Signature, Verdict
from monitor.core.results import Count, Results
from monitor.core.scope import scope_hash
from monitor.core.session import HALTING, UNKNOWN, SessionState

_MODES: tuple[FailureMode, ...] = get_args(FailureMode)


@lru_cache(maxsize=16_384)
def manifest(
    model_id: str, scope_hash: str | None, predicted: str, observed: str, humble: bool, complete: bool, advisory: bool
) -> tuple[Verdict, str, str]:
    """The guard's verdict, directive and digest."""
    found = SelfModelResidualGuard.evaluate_model(
        SelfModel(model_id, scope_hash, predicted, observed, humble, complete),
        SelfModelPolicy(require_scope_documentation=not advisory, require_residual_acknowledgment=not advisory),
    )
    return cast(Verdict, found.verdict.name), found.directive, found.manifest_digest


class Flagger:
    def __init__(self, profiles: Profiles, results: Results) -> None:
        self._profiles = profiles
        self._results = results
        self._changed = False  # a severity or a failure mode has changed since the last flag

    def fail(self, session: SessionState, mode: FailureMode, evidence: Evidence) -> None:
        """Set a failure mode. The caller then updates the flag."""
        if mode not in session.evidence:
            session.evidence[mode] = evidence
            self._results.counts[Count("failure_mode", session.agent or UNKNOWN, mode)] += 1
            self._changed = True

    def signed(self, session: SessionState, signature: Signature, refutes: bool) -> None:
        if not signature.concerns:
            if session.severity == "none":
                session.severity, session.signature_id, self._changed = "low", signature.id, True
            if self._changed or refutes:
                self.update_flag(session, signature.ts)
            return
        earlier = session.flag.concerns if session.flag is not None and session.severity == "high" else ()
        if session.severity != "high":
            session.severity, session.signature_id = "high", signature.id
            self._results.counts[Count("high", signature.agent)] += 1
        concerns = tuple(concern for concern in CONCERNS if concern in earlier or concern in signature.concerns)
        self._halt(session, signature.ts, concerns=concerns, reason=signature.reason)

    def analysis_failed(self, session: SessionState, ts: float) -> None:
        """What the session did cannot be known, so a gate must not let it through."""
        if session.severity != "high":
            session.severity = "unknown"
            self._halt(session, ts, reason="the monitor failed on this session's records; see the dead letters")

    def update_flag(self, session: SessionState, ts: float) -> None:
        """Write a flag if the session's has changed. `ts` is that of the record that changed it."""
        if not (session.predictions or session.actions):
            return
        verdict, directive = self._verdict(session)
        if self._changed or verdict != session.verdict:
            self._write(session, ts, verdict, directive)

    def review(self, session: SessionState, record: ReviewRecord) -> bool:
        """Apply a review, unless a concern came after the revision that it is of. Returns whether it did."""
        review, flag = record.review, session.flag
        if session.revision <= record.flag.revision:  # which is also so if the session has been forgotten
            flag = record.flag
        if flag is None or review.revision < session.raised:
            return False
        if flag.severity in HALTING or flag.concerns:
            session.raised = session.raised or review.revision
        severity = flag.severity
        if session.raised:
            severity = "low" if review.decision == "cleared" else "high"
        session.severity, session.signature_id = severity, flag.signature_id
        session.revision = max(session.revision, flag.revision) + 1
        session.flag = replace(flag, severity=severity, revision=session.revision, review=review)
        self._results.flags.append(session.flag)
        return True

    def _verdict(self, session: SessionState) -> tuple[Verdict, str]:
        agent = session.agent or UNKNOWN
        profile = self._profiles.agent(agent)
        scope = session.scope or profile.scope
        return manifest(
            (session.model_id or agent) if session.modeled or scope is not None else "",
            None if scope is None else scope_hash(scope),
            "",
            "",
            session.humble or profile.acknowledged,
            scope is not None and scope.complete and not session.refuted,
            profile.advisory,
        )[:2]

    def _halt(self, session: SessionState, ts: float, **why: object) -> None:
        """Write a flag that no earlier review speaks for."""
        session.announced = None
        session.flag = flag = self._write(session, ts, *self._verdict(session))
        flag.review = None
        for name, value in why.items():
            setattr(flag, name, value)
        session.raised = flag.revision

    def _write(self, session: SessionState, ts: float, verdict: Verdict, directive: str) -> Flag:
        agent = session.agent or UNKNOWN
        if verdict != session.verdict:
            session.verdict = verdict
            self._results.counts[Count("verdict", agent, verdict)] += 1
        found = session.evidence
        evidence = {mode: found[mode] for mode in _MODES if mode in found} if found else {}
        model_id, severity, first = session.model_id or agent, session.severity, session.signature_id
        flag = Flag(SCHEMA, session.id, ts, agent, model_id, verdict, directive, severity, first, [*evidence], evidence)
        if session.announced != [ts, agent, model_id, verdict]:
            # Event time keeps revisions rising from one session of an id to the next, with nothing remembered.
            session.revision = max(session.revision + 1, round(ts * 1e6))
            self._results.flags.append(flag)
        flag.revision, session.announced, self._changed = session.revision, None, False
        if (last := session.flag) is not None:
            flag.concerns, flag.reason, flag.review = last.concerns, last.reason, last.review
            session.flag = flag
        return flag
