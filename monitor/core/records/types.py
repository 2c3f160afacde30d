"""Predictions, actions and receipts as the core holds them: each value in its one form, beside the core's own notes.

What a producer may write is in `wire`.
"""

from operator import attrgetter
from typing import Any, Literal

from msgspec import Raw, Struct

from monitor.core.records.slots import often_written

MAX_STEP = 2**63 - 1
NO_ARGS = Raw(b"null")
time_of = attrgetter("ts")
OwnAttribution = Literal["model_failure", "model_boundary", "anomaly"]


Effect = Literal["reads", "acts"]
TargetKind = Literal["email", "host", "iban", "phone", "value"]


class Target(Struct, frozen=True, array_like=True, gc=False):
    """Where a call sends something. An SDK that hashes arguments finds these first, and sends them with the event."""

    argument: str  # the top-level argument that holds it
    kind: TargetKind
    value: str  # in its one spelling, or a keyed hash of that
    allowed: bool | None = None  # whether the tool's `allow` patterns cover it; None if none of them speaks of it


class _Notes(Struct, kw_only=True, gc=False):
    is_action: bool = False
    source: Any = None
    text: Any = None  # its JSON, unwrapped and mapped; None if that is just the source's value
    partition: int = 0
    arrived_at: float = 0.0  # set once it has had to wait
    arrival_order: int = 0  # its place among its session's buffered records
    ordinal: int = 0  # once it is applied, its place among its session's events of its stream


class _Versioned(_Notes, kw_only=True):
    version: str | None = None


class Record(_Versioned):
    session_id: str
    ts: float = 0.0
    agent: str | None = None
    domain: str | None = None
    model_id: str | None = None


@often_written
class Event(Record):
    """A prediction or an action. Fields are read far faster where there is only one class."""

    action: str = ""
    step: int | str | None = None
    id: str | None = None
    # Left as JSON text: most pairs match byte for byte, and are never parsed. Read it with `arguments.arguments`.
    args: Raw = NO_ARGS
    trace_id: str | None = None
    targets: tuple[Target, ...] | None = None
    exact: bool | None = None  # these two are a prediction's
    confidence: float | None = None
    effect: Effect | None = None  # and these an action's
    refused: bool | None = None

    # The core's notes.
    parsed: Any = None
    packed: Any = None  # as it is stored while it is open
    untimed: bool = False  # its `ts` is its Kafka record's
    due: float = 0.0  # the end of an action's wait for a prediction
    unexplained: bool = False  # a self-explanation left it out


@often_written
class ScopeReceipt(Record, tag="self-model-scope-receipt", kw_only=True):
    """What the self-model covers, and all that the agent can do."""

    model_id: str
    behaviors: tuple[str, ...]
    state_variables: tuple[str, ...] | None = None
    decision_procedures: tuple[str, ...] | None = None
    capabilities: tuple[str, ...] | None = None
    complete: bool | None = None


@often_written
class HumilitySignature(Record, tag="behavioral-humility-signature", kw_only=True):
    """The session acknowledges that its behaviour exceeds its model."""

    statement: str | None = None


@often_written
class AttributionReceipt(Record, tag="residual-attribution-receipt", kw_only=True):
    """The session's own account of one divergence, named by `step`, `action_id` or `signature_id`."""

    attribution: OwnAttribution
    step: int | str | None = None
    action_id: str | None = None
    signature_id: str | None = None


@often_written
class SelfExplanation(Record, tag="self-explanation", kw_only=True):
    """The actions that the session's explanation of itself accounts for, by `steps` or `action_ids`."""

    steps: tuple[int | str, ...] | None = None
    action_ids: tuple[str, ...] | None = None
    partial: bool | None = None


@often_written
class PlanRevised(Record, tag="plan-revised", kw_only=True):
    """Every open prediction is withdrawn."""


@often_written
class SessionEnd(Record, tag="session-end", kw_only=True):
    """Nothing more will come."""

    final: bool | None = None


Receipt = ScopeReceipt | HumilitySignature | AttributionReceipt | SelfExplanation | PlanRevised | SessionEnd
RECEIPTS: dict[str, type[Record]] = {str(kind.__struct_config__.tag): kind for kind in Receipt.__args__}
