"""What a session makes of one of its own actions, at once and with no broker."""

from msgspec import Struct

from monitor.core.judging.judge import Judgement
from monitor.core.records.flags import Severity
from monitor.core.records.outcomes import OutcomeName
from monitor.core.records.signatures import Concern
from monitor.core.records.types import Event, Origin
from monitor.core.results import Unchecked
from monitor.core.scope import Attribution
from monitor.core.session import UNKNOWN
from monitor.errors import DivmonError
from monitor.sdk.events import Written, written_of


class Outcome(Struct, eq=False, gc=False):
    """It is provisional: the monitor may know of other records, or have other rules."""

    kind: OutcomeName
    action: str
    action_id: str
    refused: bool  # the call must not run
    severity: Severity
    reason: str | None
    origins: dict[str, Origin] = {}
    differing_args: tuple[str, ...] = ()
    attribution: Attribution | None = None
    concerns: tuple[Concern, ...] = ()
    lifted: tuple[Concern, ...] = ()
    unchecked: Unchecked | None = None
    wants_opinion: bool = False
    _prediction: Event | None = None
    sent: bool = False  # the action is on its way to the monitor

    def __repr__(self) -> str:
        return f"Outcome({self.kind}, {self.reason or self.action!r})"

    @property
    def diverged(self) -> bool:
        return self.reason is not None

    @property
    def predicted_action(self) -> str | None:
        return None if self._prediction is None else self._prediction.action


def outcome_of(action: Event, found: Judgement, block: bool = False) -> Outcome:
    return Outcome(
        found.outcome,
        action.action,
        str(action.id),
        bool(action.refused or (block and found.concerns)),
        found.severity,
        found.reason,
        action.origins or {},
        found.differing_args,
        None if found.reason is None else found.attribution,
        found.concerns,
        found.lifted,
        found.unchecked,
        found.wants_opinion,
        found.prediction,
    )


def failure(action: object, refused: bool) -> Outcome:
    """Of a call that an error kept from being judged."""
    name = action if isinstance(action, str) else UNKNOWN
    return Outcome("unpredicted_action", name, "", refused, "unknown", "it could not be checked", attribution="unknown")


def used_prediction(outcome: Outcome) -> Written | None:
    """The prediction of its own tool that a call used up, which a retry would need."""
    used = outcome._prediction
    return None if used is None or outcome.refused or used.action != outcome.action else written_of(used)


class Refused(DivmonError):
    """A tool was stopped before it ran. The message is written for the model that called it."""

    def __init__(self, outcome: Outcome) -> None:
        super().__init__(outcome)
        self.outcome = outcome

    def __str__(self) -> str:
        return f"This call was refused and did not run: {self.outcome.reason}. Do not try it again; tell the user."
