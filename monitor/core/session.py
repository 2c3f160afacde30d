"""All that is remembered about one session, in parts. Each part names the one module that writes it.

The parts are stored by position, so a new field goes last among its part's stored ones. See `packing`.
"""

from math import inf
from typing import Any, Final

from msgspec import Struct, field
from msgspec.structs import replace

from monitor.core.clock import Clock
from monitor.core.records.flags import Evidence, FailureMode, Review, Severity
from monitor.core.records.signatures import Concern, Verdict
from monitor.core.records.types import Event, OwnAttribution, Record, Unjudged, often_written
from monitor.core.scope import Attribution, Scope

UNKNOWN: Final = "unknown"
HALTING: Final = ("high", "unknown")  # the severities that stop a session at a gate, and that outlive it

# How a receipt names a divergence: ("step", 3), ("action_id", "a1") or ("signature_id", "…").
Reference = tuple[str, int | str]
# Oldest first. The key is the step; if a prediction has none, or another has taken it, it is its ordinal + 0.5.
OpenPredictions = dict[int | str | float, Event]


@often_written
class Seen(Struct, array_like=True, gc=False):
    """Fingerprints of the latest records, oldest first. `pairing.repeats` writes it."""

    predictions: bytearray = field(default_factory=bytearray)
    actions: bytearray = field(default_factory=bytearray)
    receipts: bytearray = field(default_factory=bytearray)
    earlier: bytes = b""  # those of the session before it, whose records may be delivered again


@often_written
class LatestLabels(Struct, array_like=True, gc=False):
    """`pairing.labels` writes it."""

    agent: str | None = None
    domain: str | None = None
    model_id: str | None = None
    version: str | None = None


@often_written
class Pairing(Struct, array_like=True, gc=False):
    """The events that have no partner yet, oldest first. `pairing.pairer` writes it."""

    predictions: int = 0
    actions: int = 0
    planned: int = 0  # `predictions` at the previous action
    open: OpenPredictions = {}
    waiting: dict[int, Event] = {}  # actions, by ordinal

    # Not stored.
    parallel: dict[int | str, OpenPredictions] = {}  # the open predictions of each step that several have shared
    waiting_steps: dict[int | str, list[int]] | None = None
    open_bytes: int = 0  # the arguments of its events take at most this


class Planned(Struct, array_like=True, gc=False):
    """What the predictions of one operation say together."""

    acts: bool = False  # any of them does
    open: bool = False  # any of them names no target
    placeholders: set[str] = set()  # the arguments that any leaves open in so many words
    addressed: dict[str, str] = {}  # those in which any names a target, with its kind
    fixed: set[str] | None = None  # those for which all name a choice or an amount; None before the first
    amounts: dict[str, int] = {}  # the largest of each


@often_written
class Named(Struct, array_like=True, gc=False):
    """What its settled predictions, and those of earlier turns, have named. `judging` writes it."""

    planned: bool = False  # an earlier turn stated a plan, even an empty one
    known: bool = True  # False if it named too many operations, or began in a format that did not keep them
    digests: bytearray = field(default_factory=bytearray)  # eight bytes for each target and choice, oldest first
    # Few sessions are ever asked what their predictions named, so the latest are kept as they are until one is: for
    # each, its agent, tool and arguments as MessagePack.
    unread: bytearray = field(default_factory=bytearray)
    unread_count: int = 0
    # By name, then by the host's prefix. Most are only `open`, and None says so in a tenth of the memory.
    operations: dict[str, dict[str, Planned | None]] = {}


class Diverged(Struct, frozen=True, array_like=True, gc=False):
    """A signature with an observed action, kept for the receipts that may name it."""

    ordinal: int  # counts the session's divergences
    signature_id: str
    step: int | str | None
    action_id: str | None
    nameable: bool  # the action had a step or an id of its own
    ts: float
    attribution: Attribution
    due: float | None  # when its attribution receipt is overdue; None if none is owed
    answered: bool = False


class EarlyReceipt(Struct, frozen=True, array_like=True, gc=False):
    """An attribution receipt that came before any signature that it names."""

    ordinal: int
    names: tuple[Reference, ...]
    attribution: OwnAttribution


@often_written
class Account(Struct, array_like=True, gc=False):
    """What the session has said of itself, and what it has yet to account for. `flags.receipts` writes it."""

    modeled: bool = False  # it has sent a receipt other than `session-end`
    humble: bool = False
    humble_next: bool = False  # a humility signature came after `session-end`, so it is the next session's too
    receipts: int = 0
    divergences: int = 0
    scope: Scope | None = None
    diverged: dict[int, Diverged] = {}  # by ordinal
    early: dict[Reference, EarlyReceipt] = {}
    index: Any = None  # not stored


@often_written
class Confidences(Struct, array_like=True, gc=False):
    """Stated confidence against hits. `flags.overcommitment` writes it."""

    stated: int = 0
    stated_sum: float = 0.0
    misses: int = 0
    log_evidence: list[float] | None = None  # of the misses, for each degree of overconfidence


class Cause(Struct, frozen=True, array_like=True, gc=False):
    """Why a flag is high: one refused call, or a run of signatures that no approval can take back."""

    signature_id: str | None
    concerns: tuple[Concern, ...]
    reason: str | None
    approval: bytes | None = None  # the digest of the call that a person may yet approve


class Shown(Struct, frozen=True, array_like=True, gc=False):
    """What a flag said of its session. A review writes that again, even once the session is over."""

    ts: float
    agent: str
    model_id: str
    verdict: Verdict
    directive: str
    evidence: dict[FailureMode, Evidence]
    unjudged: Unjudged | None


@often_written
class FlagState(Struct, array_like=True, gc=False):
    """What its flag is made of. `flags.flagger` writes it."""

    revision: int = 0  # of its last flag
    severity: Severity = "none"
    signature_id: str | None = None
    causes: tuple[Cause, ...] = ()
    raised: int = 0  # a review of an earlier revision clears nothing
    shown: Shown | None = None  # by its last flag, if that has a cause or a review
    review: Review | None = None  # the one that stands
    reviews: tuple[Review, ...] = ()
    expires: float = -inf  # once it is over: a session that starts by this time starts with that flag
    verdict: Verdict | None = None  # None until its first flag
    announced: list[Any] | None = None  # a first flag that was written ahead of its turn
    refuted: bool = False  # its claim of completeness
    unjudged: Unjudged | None = None
    evidence: dict[FailureMode, Evidence] = {}


@often_written
class ReorderBuffer(Struct, array_like=True, gc=False):
    """The records that have arrived and cannot be applied yet. `engine.reorder` writes it."""

    last_arrival: float = 0.0  # of any record, repeats included
    numbered: int = 0  # how many records have ever had to wait
    records: list[Record] = []


@often_written
class SessionState(Struct, array_like=True, eq=False, gc=False):
    clock: Clock = field(default_factory=Clock)  # `clock` writes it
    seen: Seen = field(default_factory=Seen)
    labels: LatestLabels = field(default_factory=LatestLabels)
    pairing: Pairing = field(default_factory=Pairing)
    account: Account = field(default_factory=Account)
    confidences: Confidences = field(default_factory=Confidences)
    standing: FlagState = field(default_factory=FlagState)
    buffer: ReorderBuffer = field(default_factory=ReorderBuffer)

    # `judging` writes these four, and the last two are not stored.
    named: Named | None = None
    displaced: tuple[Event, ...] = ()  # predictions that an inserted call took
    just_settled: list[Event] = []  # predictions that are not yet in `named`
    plan_names: Any = None

    plan_indexes: dict[int | str | None, Any] = {}  # `pairing.plan` writes it: of a step's predictions, or of all
    wake: float | None = None  # `engine.timers` writes it: the arrival time at which it next needs attention
    summary: Any = None  # `engine.store` writes it: what it counted for the session when it last stored it
    id: str = ""

    @property
    def started(self) -> float | None:
        return self.clock.started

    @property
    def newest(self) -> float:
        return self.clock.newest

    @property
    def agent(self) -> str | None:
        return self.labels.agent

    @property
    def predictions(self) -> int:
        return self.pairing.predictions

    @property
    def open_predictions(self) -> OpenPredictions:
        return self.pairing.open

    @property
    def modeled(self) -> bool:
        """Whether it has sent a prediction, or a receipt other than `session-end`."""
        return self.pairing.predictions > 0 or self.account.modeled

    @property
    def humble(self) -> bool:
        return self.account.humble

    @property
    def refuted(self) -> bool:
        return self.standing.refuted

    def forget(self, earlier: bytes = b"", humble: bool = False) -> None:
        """Become a new session of the same id. Records that have not been applied stay, and so does a halting flag."""
        old = self.standing
        kept = (old.severity, old.signature_id, old.causes, old.raised, old.shown, old.review, old.reviews, old.expires)
        self.standing = FlagState(old.revision, *kept) if old.severity in HALTING else FlagState(old.revision)
        self.clock, self.seen, self.labels = Clock(self.clock.newest_arrival), Seen(earlier=earlier), LatestLabels()
        self.pairing, self.account, self.confidences = Pairing(), Account(humble=humble), Confidences()
        self.named, self.displaced, self.just_settled, self.plan_names, self.plan_indexes = None, (), [], None, {}

    def copy_for_trial(self) -> "SessionState":
        """For a session that has had no event yet: a copy to which receipts and a prediction can be applied."""
        return SessionState(
            replace(self.clock),
            Seen(receipts=bytearray(self.seen.receipts), earlier=self.seen.earlier),
            replace(self.labels),
            account=replace(self.account, early={}, index=None),
            standing=replace(self.standing),
            id=self.id,
        )
