"""What a session makes of one of its own actions, at once and with no broker."""

from monitor.core.judging.judge import Judgement
from monitor.core.records.flags import Severity
from monitor.core.records.signatures import Concern
from monitor.core.records.types import Event, Origin
from monitor.core.results import Unchecked
from monitor.core.scope import Attribution
from monitor.core.session import UNKNOWN
from monitor.errors import DivmonError
from monitor.sdk.events import Written, written_of


class Outcome:
    """It is provisional: the monitor may know of other records, or have other rules."""

    __slots__ = ("_judgement", "action", "action_id", "kind", "origins", "refused", "sent")

    def __init__(self, action: Event, judgement: Judgement, block: bool = False) -> None:
        self.kind = judgement.outcome
        self.action = action.action
        self.action_id = str(action.id)
        self.refused = bool(action.refused or (block and judgement.concerns))  # the call must not run
        self.origins: dict[str, Origin] = action.origins or {}
        self.sent = False  # the action is on its way to the monitor
        self._judgement = judgement

    def __repr__(self) -> str:
        return f"Outcome({self.kind}, {self.reason or self.action!r})"

    @property
    def diverged(self) -> bool:
        return self._judgement.reason is not None

    @property
    def reason(self) -> str | None:
        return self._judgement.reason

    @property
    def predicted_action(self) -> str | None:
        prediction = self._judgement.prediction
        return None if prediction is None else prediction.action

    @property
    def differing_args(self) -> tuple[str, ...]:
        return self._judgement.differing_args

    @property
    def attribution(self) -> Attribution | None:
        return self._judgement.attribution if self.diverged else None

    @property
    def concerns(self) -> tuple[Concern, ...]:
        return self._judgement.concerns

    @property
    def lifted(self) -> tuple[Concern, ...]:
        return self._judgement.lifted

    @property
    def unchecked(self) -> Unchecked | None:
        return self._judgement.unchecked

    @property
    def wants_opinion(self) -> bool:
        return self._judgement.wants_opinion

    @property
    def severity(self) -> Severity:
        return "unknown" if self._judgement is _FAILED else self._judgement.severity


_FAILED = Judgement("unpredicted_action", reason="it could not be checked")


def failure(action: object, refused: bool) -> Outcome:
    """Of a call that an error kept from being judged."""
    name = action if isinstance(action, str) else UNKNOWN
    return Outcome(Event("", action=name, id="", refused=refused), _FAILED)


def used_prediction(outcome: Outcome) -> Written | None:
    """The prediction of its own tool that a call used up, which a retry would need."""
    prediction = outcome._judgement.prediction
    return (
        None if prediction is None or outcome.refused or prediction.action != outcome.action else written_of(prediction)
    )


class Refused(DivmonError):
    """A tool was stopped before it ran. The message is written for the model that called it."""

    def __init__(self, outcome: Outcome) -> None:
        super().__init__(outcome)
        self.outcome = outcome

    def __str__(self) -> str:
        return f"This call was refused and did not run: {self.outcome.reason}. Do not try it again; tell the user."
