"""The records that sessions send: predictions, actions and receipts.

Each is decoded straight into the object that the core works on. Annotations admit every spelling that is
allowed, and `decode` then normalises them. Fields whose wire names start with `divmon:` are the core's own notes.
"""

from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

from msgspec import Meta, Raw, Struct, field

if TYPE_CHECKING:
    # What the fields hold once they are normalised.
    Id = str
    Label = str | None
    Step = int | str
    Time = float
    Note = Any
else:
    Id = str | int
    Label = str | int | None
    Step = int | float | str
    Time = float | int | str | None

    class Note:
        """No JSON value decodes to this, so a producer cannot set the core's notes."""


NO_ARGS = Raw(b"null")
OwnAttribution = Literal["model_failure", "model_boundary", "anomaly"]


class Record(Struct, kw_only=True, gc=False):
    acts: ClassVar[bool] = False  # it came on the actions stream

    session_id: Id
    ts: Annotated[Time, Meta(description="Epoch seconds, ms, µs or ns, or ISO 8601. Required in files.")] = None  # type: ignore[assignment]
    agent: Label = None
    domain: Label = None
    model_id: Label = None

    source: Note = field(default=None, name="divmon:source")
    partition: Note = field(default=0, name="divmon:partition")
    at: Note = field(default=0.0, name="divmon:at")  # its arrival time, once it has been held
    # Its place among the session's held records and, once applied, among the session's events of its stream.
    ordinal: Note = field(default=0, name="divmon:ordinal")


class Event(Record, kw_only=True):
    action: str = ""
    step: Step | None = None
    id: Id | None = None
    # Left as JSON text: most pairs match byte for byte, and are never parsed.
    args: Raw = NO_ARGS
    parsed: Note = field(default=None, name="divmon:parsed")
    untimed: Note = field(default=False, name="divmon:untimed")  # its `ts` is its Kafka record's


class Prediction(Event, kw_only=True):
    """What a session expects that it will do."""

    type: str | None = None
    exact: bool | None = None
    confidence: Any = None


class Action(Event, kw_only=True):
    """What a session did."""

    acts: ClassVar[bool] = True

    due: Note = field(default=0.0, name="divmon:due")  # the end of its wait for a prediction
    unexplained: Note = field(default=False, name="divmon:unexplained")  # a self-explanation left it out


class ScopeReceipt(Record, tag="self-model-scope-receipt", kw_only=True):
    """What the self-model covers, and all that the agent can do."""

    model_id: Id
    behaviors: tuple[str, ...]
    state_variables: tuple[str, ...] | None = None
    decision_procedures: tuple[str, ...] | None = None
    capabilities: tuple[str, ...] | None = None
    complete: bool | None = None


class HumilitySignature(Record, tag="behavioral-humility-signature", kw_only=True):
    """The session acknowledges that its behaviour exceeds its model."""

    statement: str | None = None


class AttributionReceipt(Record, tag="residual-attribution-receipt", kw_only=True):
    """The session's own account of one divergence, named by `step`, `action_id` or `signature_id`."""

    attribution: OwnAttribution
    step: Step | None = None
    action_id: Id | None = None
    signature_id: str | None = None


class SelfExplanation(Record, tag="self-explanation", kw_only=True):
    """The actions that the session's explanation of itself accounts for, by `steps` or `action_ids`."""

    steps: tuple[Step, ...] | None = None
    action_ids: tuple[Id, ...] | None = None
    partial: bool | None = None


class PlanRevised(Record, tag="plan-revised", kw_only=True):
    """Every open prediction is withdrawn."""


class SessionEnd(Record, tag="session-end", kw_only=True):
    """Nothing more will come."""


Receipt = ScopeReceipt | HumilitySignature | AttributionReceipt | SelfExplanation | PlanRevised | SessionEnd
RECEIPTS: dict[str, type[Record]] = {str(kind.__struct_config__.tag): kind for kind in Receipt.__args__}


def wire_fields(kind: type[Record]) -> list[str]:
    return [name for name in kind.__struct_encode_fields__ if not name.startswith("divmon:")]
