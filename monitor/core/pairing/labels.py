"""Numbers each kind of outcome when it is first seen, so that a row of outcomes is only numbers."""

from monitor.core.profiles import Profiles
from monitor.core.records.types import Effect
from monitor.core.results import EffectSource, OutcomeKey, OutcomeName, Results, Unchecked
from monitor.core.scope import Scope, covers

_WITHOUT_ACTION = ("unfulfilled_prediction", "withdrawn", "duplicate")

# Agent, domain, model id, version, the session's own scope, and whether the outcomes count toward drift.
LabelValues = tuple[str, str, str, str | None, Scope | None, bool]


class Labels(dict[tuple[OutcomeName, str, Effect | None, EffectSource | None, Unchecked | None], int]):
    """An outcome's labels, and the codes of the outcomes and actions that have had them."""

    __slots__ = ("_drifts", "_kinds", "agent", "domain", "model_id", "plain_matches", "profile", "scope", "version")

    def __init__(self, values: LabelValues, profiles: Profiles, results: Results) -> None:
        self.agent, self.domain, self.model_id, self.version, scope, self._drifts = values
        self.profile = profiles.agent(self.agent)
        self.scope = scope or self.profile.scope  # the one in force
        self.plain_matches: dict[object, int] = {}  # by tool, the code of a match that leaves nothing unchecked
        self._kinds = results.outcomes.kinds
        if self.scope is not None:
            results.scopes[self.model_id] = self.scope

    def __missing__(self, key: tuple[OutcomeName, str, Effect | None, EffectSource | None, Unchecked | None]) -> int:
        outcome, action = key[:2]
        covered = None if self.scope is None or outcome in _WITHOUT_ACTION else covers(self.scope, action)
        code = self[key] = len(self._kinds)
        self._kinds.append(
            OutcomeKey(
                self.agent, self.domain, self.model_id, action, outcome, covered, self._drifts, self.version, *key[2:]
            )
        )
        return code
