"""The records that the monitor writes for other programs."""

from typing import Any, Literal

from msgspec import UNSET, Struct, UnsetType

from monitor.core.judging.scope import Attribution

Divergence = Literal["different_action", "different_args", "unpredicted_action", "unfulfilled_prediction"]
Severity = Literal["none", "low", "high"]
Verdict = Literal["NO_SELF_MODEL", "COMPLETE_FOR_SCOPE", "RESIDUAL_ACKNOWLEDGED", "RESIDUAL_INVISIBLE"]
FailureMode = Literal["surprise_at_own_behavior", "overcommitment", "residual_extraction_failure"]


class Signature(Struct, tag="residual-detection-signature", gc=False):
    """One divergence between what a session predicted and what it did."""

    schema: int
    id: str
    session_id: str
    step: str | None
    action_id: str | None
    ts: float
    agent: str
    model_id: str
    domain: str
    kind: Divergence
    reason: str
    predicted_action: str | None
    observed_action: str | None
    differing_args: tuple[str, ...]
    confidence: float | None
    predicted_hash: str
    observed_hash: str
    scope_hash: str | None
    attribution: Attribution
    severity: Literal["low", "high"]
    verdict: Verdict
    directive: str
    manifest_digest: str
    # Present only with --include-args.
    predicted_args: dict[str, Any] | UnsetType | None = UNSET
    observed_args: dict[str, Any] | UnsetType | None = UNSET


class Evidence(Struct, frozen=True, omit_defaults=True, gc=False):
    """Why a failure mode was set."""

    reason: str
    signature_id: str | None = None
    step: str | None = None
    action_id: str | None = None
    predictions: int | None = None
    hits: int | None = None
    mean_confidence: float | None = None


class Flag(Struct, tag="residual-flag", gc=False):
    """A session's current standing. A gate reads `severity`."""

    schema: int
    session_id: str
    ts: float
    agent: str
    model_id: str
    verdict: Verdict
    directive: str
    severity: Severity
    signature_id: str | None
    failure_modes: list[FailureMode]
    evidence: dict[FailureMode, Evidence]
