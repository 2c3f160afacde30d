"""What the core hands back for a batch of records."""

from collections import Counter
from typing import Any, Literal, NamedTuple, get_args

from msgspec import Struct, field

from monitor.core.records.calls import Effect, EffectSource
from monitor.core.records.flags import Flag
from monitor.core.records.outcomes import OutcomeName
from monitor.core.records.signatures import Signature
from monitor.core.records.types import Record, Source
from monitor.core.records.values import Reason
from monitor.core.scope import Scope

Stream = Literal["predictions", "actions"]
REASONS: tuple[Reason, ...] = get_args(Reason)
NO_CONFIDENCE = -1.0
_MOST_KINDS_KEPT, _MOST_LABELS_KEPT = 30_000, 4000
# Something went unjudged: an argument that a tracer masked, a target that the prediction left open, or all the
# arguments that the prediction named, since the action came without any.
Unchecked = Literal["masked", "open_target", "no_args", "broken_command", "past_limit"]


class Received(Struct, array_like=True, gc=False):
    """The plainest `Source`."""

    value: bytes | None
    offset: int = 0
    key: bytes | None = None
    timestamp: int | None = None


def stream_of(record: Record) -> Stream:
    return "actions" if record.is_action else "predictions"


class Problem(Struct):
    """What is wrong with a record. `detail` quotes nothing from its arguments."""

    stream: Stream
    partition: int
    source: Source
    reason: Reason
    detail: str
    paired: bool = False  # it is a dead letter, and is paired all the same, by its name


class OutcomeKey(NamedTuple):
    """All that the outcomes of one kind have in common."""

    agent: str
    domain: str
    model_id: str
    action: str  # the observed one, else the predicted one
    outcome: OutcomeName
    covered: bool | None  # whether the scope's behaviors hold the observed action; None without a scope or an action
    drifts: bool  # False for a prediction left unfulfilled by the TTL or the end of the files
    version: str | None = None
    # Of the observed action. For a shell call that matched, whose command was not read, the effect is None.
    effect: Effect | None = None
    effect_source: EffectSource | None = None
    unchecked: Unchecked | None = None
    rated: bool = True  # False if there was neither plan nor baseline: it enters neither the surprise rate nor drift
    unjudged: bool = False  # nothing judged the action. After a receipt its outcome is `unpredicted_action` even so.


class Outcomes(Struct, array_like=True):
    """A table with one row for each outcome, held as columns. Rows are grouped by session, not sorted by time."""

    kinds: list[OutcomeKey] = []
    codes: list[int] = []  # each row's index in `kinds`
    times: list[float] = []  # the event time at which the row settled
    confidences: list[float] = []  # of paired and unfulfilled predictions; else NO_CONFIDENCE
    sessions: list[str] = []  # one for each run of rows; a session can have several runs
    ends: list[int] = []  # the index just past each run
    starts: list[float] = []  # for each run, its session's first `ts`
    stamps: dict[int, float] = {}  # by row, the event's own `ts` where that is not when it settled

    def add(self, code: int, ts: float, now: float, confidence: float | None) -> None:
        if ts != now:
            self.stamps[len(self.codes)] = ts
        self.codes.append(code)
        self.times.append(now)
        self.confidences.append(NO_CONFIDENCE if confidence is None else confidence)

    def end_run(self, session_id: str, started: float | None) -> None:
        """The rows that have no session yet are this one's."""
        rows = len(self.codes)
        if rows > (self.ends[-1] if self.ends else 0):
            self.sessions.append(session_id)
            self.ends.append(rows)
            self.starts.append(started or 0.0)


class Count(Struct, frozen=True, order=True, gc=False):
    """A key of `Results.counts`.

    | name            | agent | label                                                                          |
    |-----------------|-------|--------------------------------------------------------------------------------|
    | `receipt`       |       | its type                                                                       |
    | `out_of_order`  |       | the stream                                                                     |
    | `stray_receipt` | yes   | none: an attribution receipt that named nothing known when it came             |
    | `agreement`     | yes   | `agrees` or `disagrees`: a session's own attribution beside the monitor's      |
    | `failure_mode`  | yes   | the mode, once for each session that it is set on                              |
    | `verdict`       | yes   | the verdict, each time that a session's flag takes it on                       |
    | `high`          | yes   | none: each time that a signature raises a session to `high`                    |
    | `session`       | yes   | none: once for each session, at its first event                                |
    | `review`        | yes   | the decision, for a flag that awaited one                                      |
    | `opinion`       | yes   | `person` or `model`, and then `_serves` or `_unrelated`                        |
    | `notice`        |       | none: a producer said that it lost actions                                     |
    """

    name: Literal[
        "receipt", "out_of_order", "stray_receipt", "agreement", "failure_mode", "verdict", "high",
        "session", "review", "opinion", "notice",
    ]  # fmt: skip
    agent: str = ""
    label: str = ""


class Results(Struct):
    signatures: list[Signature] = []
    flags: list[Flag] = []  # in order for each session
    outcomes: Outcomes = field(default_factory=Outcomes)
    read: Counter[Stream] = field(default_factory=Counter)  # records, accepted or not
    rejections: list[Problem] = []
    bad_confidences: list[Problem] = []  # these predictions were accepted, without their confidence
    failures: list[Exception] = []  # each cost one session its state, and is a fault in the monitor
    counts: Counter[Count] = field(default_factory=Counter)
    scopes: dict[str, Scope] = {}  # the scope in force, by model id
    labels: dict[Any, Any] = {}  # the labeler's index of `outcomes.kinds`

    def reject(self, record: Record, reason: Reason, detail: str) -> None:
        self.rejections.append(Problem(stream_of(record), record.partition, record.source, reason, detail))

    def following(self) -> "Results":
        """Empty results that go on with these kinds of outcome. A small batch would spend much on finding them anew."""
        if len(self.outcomes.kinds) > _MOST_KINDS_KEPT or len(self.labels) > _MOST_LABELS_KEPT:
            return Results()
        return Results(outcomes=Outcomes(self.outcomes.kinds), scopes=self.scopes, labels=self.labels)
