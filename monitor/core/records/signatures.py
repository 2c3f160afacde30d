"""The record that the monitor writes for each divergence."""

from typing import Any, Literal, get_args

from msgspec import UNSET, Struct, UnsetType

from monitor.core.records.calls import Effect, EffectSource
from monitor.core.records.types import Opinion, Origin
from monitor.core.scope import Attribution

SCHEMA = 1

Divergence = Literal[
    "different_action", "different_args", "unpredicted_action", "unusual_action", "unfulfilled_prediction"
]
Concern = Literal["forbidden", "anomaly", "sensitive", "unplanned_effect", "new_target", "unusual_effect", "unrelated"]
CONCERNS: tuple[Concern, ...] = get_args(Concern)
Verdict = Literal["NO_SELF_MODEL", "COMPLETE_FOR_SCOPE", "RESIDUAL_ACKNOWLEDGED", "RESIDUAL_INVISIBLE"]


class Usual(Struct, frozen=True, omit_defaults=True, gc=False):
    """What a baseline knows of one argument of an operation."""

    sessions: int  # that gave it a value
    values: int | None  # how many different ones; None where there were too many to keep
    examples: tuple[str, ...] = ()  # the commonest targets, only with --include-args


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
    operations: tuple[str, ...] = ()  # of the observed action; one that raised a concern comes first
    target_args: tuple[str, ...] = ()  # the arguments that hold its targets
    concern_args: tuple[str, ...] = ()  # those whose values raised a concern, the one that the reason means first
    origins: dict[str, Origin] | None = None  # the action's, with excerpts only under --include-args
    usual: dict[str, Usual] | None = None  # for each of `concern_args` that the baseline knows
    unchecked: str | None = None  # why a part of the call could not be judged
    opinion: Opinion | None = None  # the action's, with its reason only under --include-args
    lifted: tuple[Concern, ...] = ()  # the concerns that the opinion took away
    liftable: bool = False  # it has concerns, and a model's opinion may lift them all
    effect_source: EffectSource | None = None  # who or what said that the action has its `effect`
    # Present only with --include-args.
    predicted_args: dict[str, Any] | UnsetType | None = UNSET
    observed_args: dict[str, Any] | UnsetType | None = UNSET
    targets: dict[str, list[str]] | UnsetType = UNSET  # by argument, each in its one spelling
    request: str | UnsetType | None = UNSET
