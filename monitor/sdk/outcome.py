"""What a session makes of one of its own actions, at once and with no broker."""

from collections.abc import Callable

from monitor.core import results
from monitor.core.judging.scope import Attribution
from monitor.core.outputs import Severity, Signature


class Outcome:
    """It is provisional: the monitor may know of other records, or have other rules. It holds no argument's value."""

    __slots__ = ("_signature", "action", "action_id", "kind", "sent")

    def __init__(
        self,
        kind: results.OutcomeName,
        action: str,
        action_id: str,
        signature: Signature | Callable[[], Signature] | None,
    ) -> None:
        self.kind = kind
        self.action = action
        self.action_id = action_id
        self.sent = False  # the action is on its way to the monitor
        self._signature = signature

    def __repr__(self) -> str:
        return f"Outcome({self.kind}, {self.reason or self.action!r})"

    @property
    def diverged(self) -> bool:
        return self._signature is not None

    @property
    def reason(self) -> str | None:
        return None if (signed := self._signed()) is None else signed.reason

    @property
    def predicted_action(self) -> str | None:
        if (signed := self._signed()) is not None:
            return signed.predicted_action
        return self.action if self.kind == "matched" else None

    @property
    def differing_args(self) -> tuple[str, ...]:
        return () if (signed := self._signed()) is None else signed.differing_args

    @property
    def attribution(self) -> Attribution | None:
        return None if (signed := self._signed()) is None else signed.attribution

    @property
    def severity(self) -> Severity:
        return "none" if (signed := self._signed()) is None else signed.severity

    def _signed(self) -> Signature | None:
        if callable(signature := self._signature):
            signature = self._signature = signature()
        return signature
