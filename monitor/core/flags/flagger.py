"""A session's flag: when it is written, its revision, and what a review or an approval does to it."""

from typing import get_args

from msgspec.structs import replace

from monitor.core.clock import TOLERANCE
from monitor.core.flags import overcommitment
from monitor.core.guard import manifest
from monitor.core.profiles import Profiles
from monitor.core.records.flags import Evidence, FailureMode, Flag, Review, ReviewRecord
from monitor.core.records.signatures import CONCERNS, SCHEMA, Concern, Signature, Verdict
from monitor.core.records.types import Unjudged
from monitor.core.results import Count, Results
from monitor.core.scope import Scope, placement, scope_hash
from monitor.core.session import HALTING, UNKNOWN, Cause, FlagState, SessionState, Shown

MOST_REVIEWS = 20
MOST_CAUSES = 32  # past this many, a refused call can no longer be approved out of the flag

_MODES: tuple[FailureMode, ...] = get_args(FailureMode)
_FAILED = "the monitor failed on this session's records; see the dead letters"


class Flagger:
    def __init__(self, profiles: Profiles, results: Results) -> None:
        self._profiles = profiles
        self._results = results
        self._changed = False  # a severity or a failure mode has changed since the last flag

    def start(self, session: SessionState, ts: float) -> None:
        """A session starts with the flag of the one before it only if that halts, and has not expired."""
        standing = session.standing
        carried = standing.severity in HALTING and ts - standing.expires <= TOLERANCE
        if not carried and (standing.severity != "none" or standing.shown is not None):
            session.standing = FlagState(standing.revision, announced=standing.announced, unjudged=standing.unjudged)

    def keep_until(self, session: SessionState, expires: float) -> None:
        session.standing.expires = expires

    def update(self, session: SessionState, ts: float) -> None:
        """Write a flag if the session's has changed. `ts` is that of the record that changed it."""
        if session.pairing.predictions or session.pairing.actions:
            verdict, directive = self._verdict(session)
            if self._changed or verdict != session.standing.verdict:
                self._write(session, ts, verdict, directive)

    def announce(self, session: SessionState, flag: Flag) -> None:
        """Write a first flag that was worked out ahead of its turn. It is not written again when its turn comes."""
        session.standing.announced = [flag.ts, flag.agent, flag.model_id, flag.verdict]
        session.standing.revision = flag.revision
        self._results.flags.append(flag)

    def fail(self, session: SessionState, mode: FailureMode, evidence: Evidence) -> None:
        """Set a failure mode. The caller then updates the flag."""
        if mode not in session.standing.evidence:
            session.standing.evidence[mode] = evidence
            self._results.counts[Count("failure_mode", session.labels.agent or UNKNOWN, mode)] += 1
            self._changed = True

    def weigh(self, session: SessionState, signature: Signature, scope: Scope | None) -> None:
        """Hold a signature against what its session has claimed. The caller then calls `signed`."""
        name = signature.observed_action or signature.predicted_action
        if signature.attribution == "anomaly" and placement(scope, name) != "anomaly":
            session.standing.refuted = self._changed = True
            reason = f"the self-model claimed to be complete, and was wrong about {name}"
            self.fail(session, "overcommitment", Evidence(reason, signature.id, signature.step))
        if signature.confidence is not None and (evidence := overcommitment.missed(session.confidences, signature)):
            self.fail(session, "overcommitment", evidence)

    def signed(self, session: SessionState, signature: Signature, approval: bytes | None) -> None:
        """`approval` is for a refused call: the digest by which a person's approval will name it."""
        standing = session.standing
        if not signature.concerns:
            if standing.severity == "none":
                standing.severity, standing.signature_id, self._changed = "low", signature.id, True
            if self._changed:
                self.update(session, signature.ts)
            return
        if standing.severity not in HALTING:
            standing.causes = ()
        if standing.severity != "high":
            standing.severity, standing.signature_id = "high", signature.id
            self._results.counts[Count("high", signature.agent)] += 1
        standing.causes = _with(standing.causes, Cause(signature.id, signature.concerns, signature.reason, approval))
        self._raise(session, signature.ts)

    def approve(self, session: SessionState, approval: bytes, ts: float) -> None:
        """A person has let a refused call run, so its signature no longer counts toward the flag."""
        standing = session.standing
        left = tuple(cause for cause in standing.causes if cause.approval != approval)
        if len(left) == len(standing.causes):
            return
        standing.causes = left
        if not left:
            standing.severity = "low"
        elif standing.severity == "high":
            standing.signature_id = left[0].signature_id
        self._write(session, ts, *self._verdict(session))

    def went_unjudged(self, session: SessionState, cause: Unjudged, ts: float) -> None:
        """Every action of an unmodeled session goes unjudged, so only the first of those writes a flag."""
        if cause != "unmodeled" or session.standing.unjudged is None:
            session.standing.unjudged = cause
            self._raise(session, ts)

    def analysis_failed(self, session: SessionState, ts: float) -> None:
        """What the session did cannot be known, so a gate must not let it through."""
        standing = session.standing
        if standing.severity != "high":
            standing.severity, standing.causes = "unknown", ()
        standing.causes = _with(standing.causes, Cause(standing.signature_id, (), _FAILED))
        self.went_unjudged(session, "rejected", ts)

    def review(self, session: SessionState, record: ReviewRecord) -> bool:
        """Apply an operator's review, and say whether it did. A clearing needs to have seen all that it clears."""
        standing, review, seen = session.standing, record.review, record.flag
        cleared = review.decision == "cleared"
        if standing.shown is None or standing.revision < seen.revision:  # the session may have been forgotten
            if seen.revision < standing.revision and (cleared or not seen.concerns):
                return False  # it is of an earlier session of the id, or of a flag with nothing to confirm
            standing = with_flag(standing, seen)
        if (cleared and review.revision < standing.raised) or _overrules(review, seen, standing):
            return False
        session.standing, shown = standing, standing.shown
        assert shown is not None
        if standing.review is None and (standing.severity in HALTING or shown.unjudged):
            self._results.counts[Count("review", shown.agent, review.decision)] += 1

        if not cleared:  # no approval takes back what an operator has confirmed
            standing.causes = tuple(replace(cause, approval=None) for cause in standing.causes) or _causes_of(seen)
        elif review.model is None:  # a model has seen no more than the monitor has
            standing.unjudged, shown = None, replace(shown, unjudged=None)
        if standing.causes:
            standing.severity = "low" if cleared else "high"
        standing.review, standing.reviews = review, (*standing.reviews, review)[-MOST_REVIEWS:]
        standing.revision += 1
        self._publish(session, shown)
        return True

    def _verdict(self, session: SessionState) -> tuple[Verdict, str]:
        agent = session.labels.agent or UNKNOWN
        profile = self._profiles.agent(agent)
        scope = session.account.scope or profile.scope
        return manifest(
            (session.labels.model_id or agent) if session.modeled or scope is not None else "",
            None if scope is None else scope_hash(scope),
            "",
            "",
            session.account.humble or profile.acknowledged,
            scope is not None and scope.complete and not session.standing.refuted,
            profile.advisory,
        )[:2]

    def _raise(self, session: SessionState, ts: float) -> None:
        """Write a flag that no earlier clearing speaks for. A confirmation stays."""
        standing = session.standing
        standing.announced = None
        if standing.review is not None and standing.review.decision == "cleared":
            standing.review = None
        self._write(session, ts, *self._verdict(session))
        standing.raised = standing.revision

    def _write(self, session: SessionState, ts: float, verdict: Verdict, directive: str) -> None:
        standing, agent = session.standing, session.labels.agent or UNKNOWN
        if verdict != standing.verdict:
            standing.verdict = verdict
            self._results.counts[Count("verdict", agent, verdict)] += 1
        model_id, found = session.labels.model_id or agent, standing.evidence
        if standing.announced != [ts, agent, model_id, verdict]:
            # Event time keeps revisions rising from one session of an id to the next, with nothing remembered.
            standing.revision = max(standing.revision + 1, round(ts * 1e6))
            evidence = {mode: found[mode] for mode in _MODES if mode in found} if found else {}
            self._publish(session, Shown(ts, agent, model_id, verdict, directive, evidence, standing.unjudged))
        standing.announced, self._changed = None, False

    def _publish(self, session: SessionState, shown: Shown) -> None:
        standing, causes = session.standing, session.standing.causes
        standing.shown = shown if causes or standing.reviews else None
        flag = Flag(
            *(SCHEMA, session.id, shown.ts, shown.agent, shown.model_id, shown.verdict, shown.directive),
            *(standing.severity, standing.signature_id, [*shown.evidence], shown.evidence, standing.revision),
        )
        flag.review, flag.reviews, flag.unjudged = standing.review, standing.reviews, shown.unjudged
        if causes:
            flag.concerns, flag.reason = _concerns_of(causes), causes[-1].reason
        self._results.flags.append(flag)


def with_flag(standing: FlagState, flag: Flag) -> FlagState:
    """A copy that goes on from a flag which was written earlier."""
    return replace(
        standing,
        revision=max(standing.revision, flag.revision),
        severity=flag.severity,
        signature_id=flag.signature_id,
        causes=_causes_of(flag),
        shown=Shown(flag.ts, flag.agent, flag.model_id, flag.verdict, flag.directive, flag.evidence, flag.unjudged),
        review=flag.review,
        reviews=flag.reviews or ((flag.review,) if flag.review else ()),  # 0.2.0 kept only the one
    )


def _causes_of(flag: Flag) -> tuple[Cause, ...]:
    return (Cause(flag.signature_id, flag.concerns, flag.reason),) if flag.severity in HALTING or flag.concerns else ()


def _with(causes: tuple[Cause, ...], new: Cause) -> tuple[Cause, ...]:
    """Causes that no approval can take back are merged, so that a session with many stays small."""
    if causes and (len(causes) >= MOST_CAUSES or (new.approval is None and causes[-1].approval is None)):
        return (*causes[:-1], Cause(causes[-1].signature_id, _concerns_of((causes[-1], new)), new.reason))
    return (*causes, new)


def _concerns_of(causes: tuple[Cause, ...]) -> tuple[Concern, ...]:
    found = {concern for cause in causes for concern in cause.concerns}
    return tuple(concern for concern in CONCERNS if concern in found)


def _overrules(review: Review, seen: Flag, current: FlagState) -> bool:
    """Whether a model would go over a person, or a person would clear what another has confirmed since they looked."""
    last = current.review
    by_person = last is not None and last.model is None
    if review.model is not None:
        return by_person or any(each.model is None and each.revision >= review.revision for each in current.reviews)
    if last is None or not by_person or last == seen.review:
        return False
    return (review.decision, last.decision) == ("cleared", "confirmed") and last.by != review.by
