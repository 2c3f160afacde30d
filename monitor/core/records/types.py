"""Predictions, actions and receipts as the core holds them: each value in its one form, beside the core's own notes.

What a producer may write is in `wire`.
"""

from operator import attrgetter
from typing import Any, Literal, Protocol, TypeVar

from msgspec import Raw, Struct, defstruct, field

from monitor.core.records.calls import Call, Effect, Target

MAX_STEP = 2**63 - 1
NO_ARGS = Raw(b"null")
time_of = attrgetter("ts")
OwnAttribution = Literal["model_failure", "model_boundary", "anomaly"]
Provenance = Literal["request", "field", "text", "none"]  # the most trusted first
# Why an action has no judgement: its producer lost it, the monitor rejected it, or there was nothing to judge it by.
Unjudged = Literal["lost", "rejected", "unmodeled"]


S = TypeVar("S", bound=type[Struct])


def _with_plain_writes(kind: S) -> S:
    kind.__setattr__, kind.__delattr__ = object.__setattr__, object.__delattr__  # type: ignore[method-assign]
    return kind


def _plain_writes_work() -> bool:
    try:
        probe = _with_plain_writes(defstruct("Probe", [("written", bool, False)], gc=False))()
        probe.written = True  # type: ignore[attr-defined]
    except (TypeError, AttributeError):
        return False
    return True


_PLAIN_WRITES = _plain_writes_work()


def often_written(kind: S) -> S:
    """Makes writing to a struct with `gc=False` as quick as writing to a plain slot, where msgspec allows that.

    It intercepts each write for the garbage collector's sake, and does not promise that this can be undone. So that is
    tried on a probe first, and a refusal costs only speed.
    """
    return _with_plain_writes(kind) if _PLAIN_WRITES else kind


class Source(Protocol):
    """A record as it was received. A file gives its line number as `offset`, and no key or timestamp."""

    @property
    def value(self) -> bytes | None: ...
    @property
    def key(self) -> bytes | None: ...
    @property
    def offset(self) -> int: ...
    @property
    def timestamp(self) -> int | None:
        """The Kafka record's time in milliseconds."""


class Origin(Struct, frozen=True, omit_defaults=True, gc=False):
    """Where an argument's value came from."""

    source: Provenance = field(name="from")
    action: str | None = None  # the tool whose result held it
    excerpt: str | None = None


class Opinion(Struct, frozen=True, omit_defaults=True, gc=False):
    """Whether a call serves the user's request."""

    by: Literal["person", "model"]
    serves: bool
    reason: str | None = None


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
    call: Call | None = None  # what an SDK that hashes arguments found in them
    past_limit: bool | None = None  # its arguments were too large or too deep, and were left out

    # A prediction's.
    exact: bool | None = None
    confidence: float | None = None

    # An action's.
    effect: Effect | None = None
    refused: bool | None = None
    origins: dict[str, Origin] | None = None
    request: str | None = None
    workspace: str | None = None
    opinion: Opinion | None = None

    # The core's notes.
    parsed: Any = None
    described: Any = None  # its operations and targets, once they have been worked out
    packed: Any = None  # as it is stored while it is open
    untimed: bool = False  # its `ts` is its Kafka record's
    due: float = 0.0  # the end of an action's wait for a prediction
    unexplained: bool = False  # a self-explanation left it out


@often_written
class UnjudgedAction(Record, kw_only=True):
    """It stands on the actions stream in place of actions that cannot be judged."""

    cause: Unjudged
    untimed: bool = False  # when they happened is not known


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


class EarlierCall(Struct, frozen=True, gc=False):
    """A call that the plan of an earlier turn named."""

    action: str
    args: Raw = field(default_factory=lambda: NO_ARGS)  # a JSON Schema cannot show it as a plain default
    call_description: Call | None = None


@often_written
class EarlierPlans(Record, tag="earlier-plans", kw_only=True):
    """What the plans of a conversation's earlier turns named. It stays named, and none of it is open."""

    calls: tuple[EarlierCall, ...]

    def predictions(self) -> list[Event]:
        return [Event(self.session_id, action=c.action, args=c.args, call=c.call_description) for c in self.calls]


@often_written
class SessionEnd(Record, tag="session-end", kw_only=True):
    """Nothing more will come."""

    final: bool | None = None


Receipt = (
    ScopeReceipt | HumilitySignature | AttributionReceipt | SelfExplanation | PlanRevised | EarlierPlans | SessionEnd
)
RECEIPTS: dict[str, type[Record]] = {str(kind.__struct_config__.tag): kind for kind in Receipt.__args__}
