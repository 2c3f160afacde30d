"""All that is remembered about one session. The modules beside this one hold the rules that change it."""

from math import inf
from typing import Any, Final

from msgspec import Struct, field
from msgspec.structs import astuple, replace

from monitor.core.judging.scope import Attribution, Scope
from monitor.core.outputs import Evidence, FailureMode, Severity, Verdict
from monitor.core.records.slots import often_written
from monitor.core.records.types import Event, OwnAttribution, Record

UNKNOWN: Final = "unknown"

# How a receipt names a divergence: ("step", 3), ("action_id", "a1") or ("signature_id", "…").
Name = tuple[str, int | str]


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
    names: tuple[Name, ...]
    attribution: OwnAttribution


@often_written
class SessionState(Struct, array_like=True, eq=False, gc=False):
    # The fields above `id` are stored by position: add a new one last among them.

    # The clock. Event times, but for `anchor` and `heard`.
    newest: float = -inf  # of the records applied
    anchor: float = 0.0  # the arrival time of the newest record
    heard: float = 0.0  # the arrival time of the last record, repeats included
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
    holds: int = 0  # how many records have ever been held
    seen_predictions: bytearray = field(default_factory=bytearray)
    seen_actions: bytearray = field(default_factory=bytearray)
    seen_receipts: bytearray = field(default_factory=bytearray)

    # Stated confidence against hits.
    stated: int = 0
    stated_sum: float = 0.0
    misses: int = 0
    winnings: list[float] | None = None  # each sceptic's, from the misses, as logarithms

    # Its standing.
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

    id: str = ""

    # Collections, each oldest first.
    scope: Scope | None = None
    held: list[Record] = []
    # By step; one without a step is under its ordinal + 0.5.
    open: dict[int | str | float, Event] = {}
    waiting: dict[int, Event] = {}  # by ordinal
    diverged: dict[int, Diverged] = {}  # by ordinal
    early: dict[Name, EarlyReceipt] = {}

    # Derived from the collections when they are needed.
    plan_index: Any = None
    waiting_steps: dict[int | str, list[int]] | None = None
    ledger: Any = None

    wake: float | None = None  # the arrival time at which it next needs attention; None until it is stored

    def forget(self) -> None:
        """Become a new session of the same id. Held records, which have not been applied, stay."""
        new = SessionState(
            id=self.id, anchor=self.anchor, heard=self.heard, holds=self.holds, held=self.held, wake=self.wake
        )
        for name, value in zip(self.__struct_fields__, astuple(new), strict=True):
            setattr(self, name, value)

    def copy_for_trial(self) -> "SessionState":
        """For a session that has had no event yet: a copy to which receipts and a prediction can be applied."""
        trial = replace(self, held=[], open={}, early={})
        trial.seen_predictions, trial.seen_receipts = bytearray(), bytearray(self.seen_receipts)
        return trial
