"""All that is remembered about one session. The folders beside this file hold the rules that change it."""

from math import inf
from typing import Any, Final, NamedTuple

from msgspec import Struct, field
from msgspec.structs import replace

from monitor.core.records.flags import Evidence, FailureMode, Flag, Severity
from monitor.core.records.signatures import Verdict
from monitor.core.records.slots import often_written
from monitor.core.records.types import Event, OwnAttribution, Record, Target
from monitor.core.scope import Attribution, Scope

UNKNOWN: Final = "unknown"
HALTING: Final = ("high", "unknown")  # the severities that stop a session at a gate, and that outlive it

# How a receipt names a divergence: ("step", 3), ("action_id", "a1") or ("signature_id", "…").
Reference = tuple[str, int | str]
# Oldest first. The key is the step; if a prediction has none, or another has taken it, it is its ordinal + 0.5.
OpenPredictions = dict[int | str | float, Event]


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


class UnsearchedCall(NamedTuple):
    """A settled prediction whose arguments may hold a target."""

    agent: str
    action: str
    args: bytes
    targets: tuple[Target, ...] | None


@often_written
class SessionState(Struct, array_like=True, eq=False, gc=False):
    # The fields above `id` are stored by position: add a new one last among them.

    # The clock. These are event times, but for the two arrival times.
    newest: float = -inf  # of the records applied; -inf before the first, and once the session is over
    newest_arrival: float = 0.0  # when that record arrived
    last_arrival: float = 0.0  # when any record last arrived, repeats included
    late: float = -inf  # the clock when the last out-of-order record came
    ends: float = inf  # one grace after the first `session-end`
    due: float = -inf  # no deadline comes before this

    # The latest labels.
    agent: str | None = None
    domain: str | None = None
    model_id: str | None = None

    # Pairing. `seen_*` hold eight-byte fingerprints of the last hundred records, oldest first.
    predictions: int = 0
    actions: int = 0
    planned: int = 0  # `predictions` at the previous action
    relabelled: int = 0  # `predictions` when the latest labels last changed
    buffered: int = 0  # how many records have ever been in the reorder buffer
    seen_predictions: bytearray = field(default_factory=bytearray)
    seen_actions: bytearray = field(default_factory=bytearray)
    seen_receipts: bytearray = field(default_factory=bytearray)

    # Stated confidence against hits.
    stated: int = 0
    stated_sum: float = 0.0
    misses: int = 0
    log_evidence: list[float] | None = None  # of the misses, for each degree of overconfidence

    # What its flag is made of.
    modeled: bool = False  # it has sent a prediction, or a receipt other than `session-end`
    humble: bool = False
    refuted: bool = False
    verdict: Verdict | None = None  # None until its first flag
    severity: Severity = "none"
    signature_id: str | None = None
    announced: list[Any] | None = None  # a first flag that was written ahead of its turn
    divergences: int = 0
    receipts: int = 0
    evidence: dict[FailureMode, Evidence] = {}

    # Format 2 added these.
    started: float | None = None  # its first `ts`
    version: str | None = None  # the latest label
    revision: int = 0  # of its last flag
    raised: int = 0  # the revision that its last concern wrote
    flag: Flag | None = None  # its last, if that has a concern or a review
    flag_expires: float = -inf  # once it is over: a session that starts by this time starts with that flag
    seen_earlier: bytes = b""  # the fingerprints of the session before it, whose records may be delivered again
    humble_next: bool = False  # a humility signature came after `session-end`, so it is the next session's too
    # What its settled predictions named. None if that is not known: it began in format 1, or named too many tools.
    named_tools: set[str] | None = None
    named_targets: bytes = b""  # eight-byte digests, oldest first
    unsearched: tuple[UnsearchedCall, ...] = ()  # their targets are not among those yet
    history: list[Any] | None = None  # what a baseline remembers of its actions

    id: str = ""

    # Collections, each oldest first.
    scope: Scope | None = None
    reorder_buffer: list[Record] = []
    open_predictions: OpenPredictions = {}
    unpaired_actions: dict[int, Event] = {}  # by ordinal
    diverged: dict[int, Diverged] = {}  # by ordinal
    early: dict[Reference, EarlyReceipt] = {}
    displaced: tuple[Event, ...] = ()  # predictions that an inserted call took

    # Not stored. These are derived from the collections.
    parallel: dict[int | str, OpenPredictions] = {}  # the open predictions of each step that several have shared
    plan_indexes: dict[int | str | None, Any] = {}  # of a step's predictions, or under None of all
    plan_names: Any = None
    unpaired_steps: dict[int | str, list[int]] | None = None
    divergence_index: Any = None
    open_bytes: int = 0  # the arguments of its open predictions and unpaired actions take at most this
    just_settled: list[Event] = []  # predictions that are not yet in `named_*`

    # The store's. `wake` is the arrival time at which it next needs attention, and None until it is stored.
    wake: float | None = None
    open_events: int = 0
    status: int | None = 0
    unstored_since: float = 0.0  # the journal's

    def forget(self) -> None:
        """Become a new session of the same id. Records that have not been applied stay, and so does a halting flag."""
        new = SessionState(id=self.id)
        for name in _FORGOTTEN_BUT_FLAG if self.severity in HALTING else _FORGOTTEN:
            setattr(self, name, getattr(new, name))

    def copy_for_trial(self) -> "SessionState":
        """For a session that has had no event yet: a copy to which receipts and a prediction can be applied."""
        trial = replace(self, reorder_buffer=[], open_predictions={}, early={})
        trial.seen_predictions, trial.seen_receipts = bytearray(), bytearray(self.seen_receipts)
        return trial


_KEPT = ("newest_arrival", "last_arrival", "buffered", "reorder_buffer", "revision", "wake", "open_events", "status")
_KEPT_FLAG = ("severity", "signature_id", "raised", "flag", "flag_expires")
_FORGOTTEN = [name for name in SessionState.__struct_fields__ if name not in _KEPT]
_FORGOTTEN_BUT_FLAG = [name for name in _FORGOTTEN if name not in _KEPT_FLAG]
