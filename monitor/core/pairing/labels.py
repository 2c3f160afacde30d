"""Numbers each kind of outcome when it is first seen, so that a row of outcomes is only numbers."""

from monitor.core.judging.scope import Scope, covers
from monitor.core.profiles import Profiles
from monitor.core.results import OutcomeKey, OutcomeName, Results

_WITHOUT_ACTION = ("unfulfilled_prediction", "withdrawn", "duplicate")


class Labels(dict[tuple[OutcomeName, str], int]):
    """An outcome's labels, and the codes of the outcomes and actions that have had them."""

    __slots__ = ("_drifts", "_kinds", "agent", "domain", "model_id", "profile", "scope")

    def __init__(
        self,
        agent: str,
        domain: str,
        model_id: str,
        scope: Scope | None,
        drifts: bool,
        profiles: Profiles,
        results: Results,
    ) -> None:
        self.agent, self.domain, self.model_id = agent, domain, model_id
        self.profile = profiles.agent(agent)
        self.scope = scope or self.profile.scope  # the one in force
        self._drifts = drifts
        self._kinds = results.outcomes.kinds
        if self.scope is not None:
            results.scopes[model_id] = self.scope

    def __missing__(self, key: tuple[OutcomeName, str]) -> int:
        outcome, action = key
        covered = None if self.scope is None or outcome in _WITHOUT_ACTION else covers(self.scope, action)
        code = self[key] = len(self._kinds)
        self._kinds.append(OutcomeKey(self.agent, self.domain, self.model_id, action, outcome, covered, self._drifts))
        return code
