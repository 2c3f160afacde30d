"""The labels of a session and of its outcomes. Each kind of outcome gets a number, so that a row is only numbers."""

from monitor.core.profiles import Profiles
from monitor.core.records.calls import Effect, EffectSource
from monitor.core.records.outcomes import WITHOUT_ACTION, OutcomeName
from monitor.core.records.types import Event, Record
from monitor.core.results import OutcomeKey, Results, Unchecked
from monitor.core.scope import Scope, covers
from monitor.core.session import UNKNOWN, LatestLabels, SessionState

# Agent, domain, model id, version, the session's own scope, and whether the outcomes count toward drift.
_Values = tuple[str, str, str, str | None, Scope | None, bool]
# The outcome, the action's name, and the fields of `OutcomeKey` from `effect` on.
_Kind = tuple[OutcomeName, str, Effect | None, EffectSource | None, Unchecked | None, bool, bool]


def brings_new_label(latest: LatestLabels, record: Record) -> str | bool | None:
    return (
        (record.agent != latest.agent and record.agent)
        or (record.domain != latest.domain and record.domain)
        or (record.model_id and record.model_id != latest.model_id)
        or (record.version and record.version != latest.version)
    )


def relabel(latest: LatestLabels, record: Record) -> None:
    latest.agent, latest.domain = record.agent or latest.agent, record.domain or latest.domain
    latest.model_id, latest.version = record.model_id or latest.model_id, record.version or latest.version


class Labels(dict[_Kind, int]):
    """An outcome's labels, and the codes of the kinds of outcome that have had them."""

    __slots__ = ("_drifts", "_kinds", "agent", "domain", "model_id", "plain_matches", "profile", "scope", "version")

    def __init__(self, values: _Values, profiles: Profiles, results: Results) -> None:
        self.agent, self.domain, self.model_id, self.version, scope, self._drifts = values
        self.profile = profiles.agent(self.agent)
        self.scope = scope or self.profile.scope  # the one in force
        self.plain_matches: dict[object, int | None] = {}  # by tool, a match's code if it needs no judging
        self._kinds = results.outcomes.kinds
        if self.scope is not None:
            results.scopes[self.model_id] = self.scope

    def __missing__(self, kind: _Kind) -> int:
        outcome, action, _, _, _, rated, _ = kind
        covered = None if self.scope is None or outcome in WITHOUT_ACTION else covers(self.scope, action)
        code = self[kind] = len(self._kinds)
        drifts = self._drifts and rated
        self._kinds.append(
            OutcomeKey(
                self.agent, self.domain, self.model_id, action, outcome, covered, drifts, self.version, *kind[2:]
            )
        )
        return code


class Labeler:
    def __init__(self, profiles: Profiles, results: Results) -> None:
        self._profiles = profiles
        self._results = results
        self._known: dict[_Values, Labels] = results.labels

    def of(
        self, session: SessionState, first: Event, second: Event, drifts: bool = True, model_id: str | None = None
    ) -> Labels:
        """Each label is the first event's, else the second's, else the session's. A lone event is given twice."""
        latest = session.labels
        agent = first.agent or second.agent or latest.agent or UNKNOWN
        values = (
            agent,
            first.domain or second.domain or latest.domain or UNKNOWN,
            model_id or first.model_id or second.model_id or latest.model_id or agent,
            first.version or second.version or latest.version,
            session.account.scope,
            drifts,
        )
        labels = self._known.get(values)
        if labels is None:
            labels = self._known[values] = Labels(values, self._profiles, self._results)
        return labels
