"""What a session makes of one of its own actions, at once and with no broker."""

from monitor.core.judging.judge import Judgement
from monitor.core.records.flags import Severity
from monitor.core.records.signatures import Concern
from monitor.core.records.types import Event
from monitor.core.scope import Attribution
from monitor.errors import DivmonError
from monitor.sdk.events import Written, written_of


class Outcome:
    """It is provisional: the monitor may know of other records, or have other rules. It shows no argument's value."""

    __slots__ = ("_judgement", "action", "action_id", "kind", "refused", "sent")

    def __init__(self, action: Event, judgement: Judgement) -> None:
        self.kind = judgement.outcome
        self.action = action.action
        self.action_id = str(action.id)
        self.refused = bool(action.refused)  # the call must not run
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
    def severity(self) -> Severity:
        return self._judgement.severity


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
