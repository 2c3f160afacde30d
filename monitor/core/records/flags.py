"""The records that say how a session stands: its flag, and operators' reviews of it."""

from typing import Literal, get_args

from msgspec import Struct

from monitor.core.records.signatures import Concern, Verdict
from monitor.core.records.types import Unjudged

# `unknown` is for a session whose analysis failed. A gate holds on it.
Severity = Literal["none", "low", "unknown", "high"]
SEVERITIES: tuple[Severity, ...] = get_args(Severity)  # rising
Decision = Literal["cleared", "confirmed"]
FailureMode = Literal["surprise_at_own_behavior", "overcommitment", "residual_extraction_failure"]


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
    model: str | None = None  # the model that made it for `divmon triage`; None for a person's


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
    review: Review | None = None  # the one that stands
    reviews: tuple[Review, ...] = ()  # the last twenty, oldest first
    unjudged: Unjudged | None = None  # why an action went unjudged. Unless the flag is high, a gate answers `unknown`


class ReviewRecord(Struct, tag="residual-review", gc=False):
    """A review on its way to the workers. It holds the flag, since they may have forgotten the session."""

    schema: int
    review: Review
    flag: Flag
