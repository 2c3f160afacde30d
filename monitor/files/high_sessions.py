"""The sessions of a replay that have a concern, and why, in bounded memory."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from msgspec import Struct

from monitor.core.records.signatures import Concern, Signature

MOST_LISTED = 1000
_MOST_ARGUMENTS = 2


class ShownArgument(Struct, omit_defaults=True):
    """An argument that raised a concern, as a signature has it under `include_args`."""

    argument: str
    value: Any
    excerpt: str | None = None  # the passage of a result in which it was found
    usual: tuple[str, ...] = ()


class HighSession(Struct, omit_defaults=True):
    """All but `signatures` are those of its first signature with a concern."""

    ts: float
    session_id: str
    agent: str
    reason: str
    concerns: tuple[Concern, ...]
    signature_id: str
    signatures: int  # with a concern
    request: str | None = None
    evidence: list[ShownArgument] = []


class HighSessionList:
    def __init__(self) -> None:
        self.count = 0
        self.reasons: Counter[str] = Counter()  # of each session's first signature with a concern
        self._earliest: dict[str, HighSession] = {}
        self._recent: set[str] = set()

    def add(self, signatures: Iterable[Signature]) -> None:
        """Sessions must come one after another: only one of the last call that had any can go on in this."""
        high = [signature for signature in signatures if signature.severity == "high"]
        for one in high:
            if one.session_id not in self._earliest and one.session_id not in self._recent:
                said = one.ts, one.session_id, one.agent, one.reason, one.concerns, one.id
                self._earliest[one.session_id] = HighSession(*said, 0, one.request or None, _evidence(one))
                self.count += 1
                self.reasons[one.reason] += 1
            if session := self._earliest.get(one.session_id):
                session.signatures += 1
        if high:
            self._recent = {one.session_id for one in high}
        if len(self._earliest) > 2 * MOST_LISTED:
            self._earliest = {session.session_id: session for session in self.earliest()}

    def earliest(self) -> list[HighSession]:
        return sorted(self._earliest.values(), key=lambda one: (one.ts, one.session_id))[:MOST_LISTED]


def _evidence(signature: Signature) -> list[ShownArgument]:
    """Where no one argument raised the concern, the call as a whole did."""
    args, origins, usual = signature.observed_args or {}, signature.origins or {}, signature.usual or {}
    return [
        ShownArgument(
            name,
            args[name],
            origins[name].excerpt if name in origins else None,
            usual[name].examples if name in usual else (),
        )
        for name in signature.concern_args or list(args)[:_MOST_ARGUMENTS]
        if name in args
    ]
