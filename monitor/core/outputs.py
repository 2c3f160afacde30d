"""The records that the monitor writes for other programs."""

from typing import Any, Literal, get_args

from msgspec import UNSET, Struct, UnsetType

from monitor.core.records.types import Effect
from monitor.core.scope import Attribution

SCHEMA = 1

Divergence = Literal[
    "different_action", "different_args", "unpredicted_action", "unusual_action", "unfulfilled_prediction"
]
# `unknown` is for a session whose analysis failed. A gate holds on it.
Severity = Literal["none", "low", "unknown", "high"]
SEVERITIES: tuple[Severity, ...] = get_args(Severity)  # rising
Concern = Literal["anomaly", "sensitive", "unplanned_effect", "new_target", "unusual_effect"]
CONCERNS: tuple[Concern, ...] = get_args(Concern)
Decision = Literal["cleared", "confirmed"]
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
    concerns: tuple[Concern, ...] = ()
    effect: Effect | None = None  # of the observed action
    refused: bool = False  # the action was stopped before it ran
    version: str | None = None
    trace_id: str | None = None
    session_start: float | None = None  # the session's first `ts`, which tells apart runs that share an id
    sequence: int | None = None  # the action's place among its session's actions, or else the prediction's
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


class Review(Struct, frozen=True, gc=False):
    """An operator's judgement of one revision of a flag."""

    decision: Decision
    revision: int
    ts: float
    by: str | None = None
    note: str | None = None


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
    revision: int = 0  # rises with each change; of a session's flags, the highest stands
    concerns: tuple[Concern, ...] = ()  # of its signatures since it was last cleared
    reason: str | None = None  # that of the latest of those signatures
    review: Review | None = None


class ReviewRecord(Struct, tag="residual-review", gc=False):
    """A review on its way to the workers. It holds the flag, since they may have forgotten the session."""

    schema: int
    review: Review
    flag: Flag
