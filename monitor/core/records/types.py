"""The records that sessions send: predictions, actions and receipts.

Each is decoded straight into the object that the core works on. Annotations admit the spellings that are
allowed, and `reading` then normalises them. Fields whose wire names start with `divmon:` are the core's own notes.
"""

from operator import attrgetter
from typing import TYPE_CHECKING, Annotated, Any, Literal

from msgspec import Meta, Raw, Struct, field

from monitor.core.records.slots import often_written

MAX_STEP = 2**63 - 1

if TYPE_CHECKING:
    # What the fields hold once they are normalised.
    Id = str
    Label = str | None
    Step = int | str
    Time = float
    Confidence = float
    Note = Any
else:
    Id = str | int
    Label = str | int | None
    Step = int | float | str
    Time = float | int | str | None
    Confidence = Annotated[float, Meta(ge=0, le=1)] | str

    class Note:
        """No JSON value decodes to this, so a producer cannot set the core's notes."""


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
    is_action: Note = field(default=False, name="divmon:is_action")
    source: Note = field(default=None, name="divmon:source")
    text: Note = field(default=None, name="divmon:text")  # its JSON: the source's value, unwrapped and mapped
    partition: Note = field(default=0, name="divmon:partition")
    arrived_at: Note = field(default=0.0, name="divmon:arrived_at")  # set once it has had to wait
    # Its place among the session's held records and, once applied, among the session's events of its stream.
    ordinal: Note = field(default=0, name="divmon:ordinal")


class _Versioned(_Notes, kw_only=True):
    version: Label = None


class Record(_Versioned):
    session_id: Id
    ts: Annotated[Time, Meta(description="Epoch seconds, ms, µs or ns, or ISO 8601. Required in files.")] = None  # type: ignore[assignment]
    agent: Label = None
    domain: Label = None
    model_id: Label = None


class _Call(Record):
    action: str = ""
    step: Step | None = None
    id: Id | None = None
    # Left as JSON text: most pairs match byte for byte, and are never parsed.
    args: Raw = NO_ARGS
    trace_id: Label = None
    targets: tuple[Target, ...] | None = None

    parsed: Note = field(default=None, name="divmon:parsed")
    packed: Note = field(default=None, name="divmon:packed")  # as it is stored while it is open
    untimed: Note = field(default=False, name="divmon:untimed")  # its `ts` is its Kafka record's
    due: Note = field(default=0.0, name="divmon:due")  # the end of an action's wait for a prediction
    unexplained: Note = field(default=False, name="divmon:unexplained")  # a self-explanation left it out


class Action(_Call):
    """What a session did."""

    effect: Effect | None = None
    refused: bool | None = None


class Prediction(_Call):
    """What a session expects that it will do."""

    type: str | None = None
    exact: bool | None = None
    confidence: Any = None


@often_written
class Event(Prediction):
    """A prediction or an action, as the core holds it. Fields are read far faster where there is only one class.

    Its narrower types let the parser do most of the checking. `reading` brings other spellings into this form.
    """

    agent: str | None = None
    domain: str | None = None
    model_id: str | None = None
    step: Annotated[int, Meta(ge=-MAX_STEP, le=MAX_STEP)] | str | None = None
    confidence: Confidence | None = None
    trace_id: str | None = None
    effect: Effect | None = None
    refused: bool | None = None


@often_written
class ScopeReceipt(Record, tag="self-model-scope-receipt", kw_only=True):
    """What the self-model covers, and all that the agent can do."""

    model_id: Id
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
    step: Step | None = None
    action_id: Id | None = None
    signature_id: str | None = None


@often_written
class SelfExplanation(Record, tag="self-explanation", kw_only=True):
    """The actions that the session's explanation of itself accounts for, by `steps` or `action_ids`."""

    steps: tuple[Step, ...] | None = None
    action_ids: tuple[Id, ...] | None = None
    partial: bool | None = None


@often_written
class PlanRevised(Record, tag="plan-revised", kw_only=True):
    """Every open prediction is withdrawn."""


@often_written
class SessionEnd(Record, tag="session-end", kw_only=True):
    """Nothing more will come."""


Receipt = ScopeReceipt | HumilitySignature | AttributionReceipt | SelfExplanation | PlanRevised | SessionEnd
RECEIPTS: dict[str, type[Record]] = {str(kind.__struct_config__.tag): kind for kind in Receipt.__args__}


def wire_fields(kind: type[Record]) -> list[str]:
    return [name for name in kind.__struct_encode_fields__ if not name.startswith("divmon:")]
