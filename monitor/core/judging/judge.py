"""What comes of an action or a prediction: its outcome, its attribution and its concerns, with the reason in words.

Judging changes nothing, so the SDK can ask before a tool runs. `remember` and the signer draw the consequences.
"""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from monitor.core.calls.effects import effect, effect_of
from monitor.core.calls.targets import targets
from monitor.core.judging import concerns
from monitor.core.judging.baseline import Baseline, Baselines
from monitor.core.judging.plan_names import PlanNames
from monitor.core.pairing.labels import Labels
from monitor.core.pairing.matching import Comparison, compare, differing
from monitor.core.pairing.plan import is_candidate
from monitor.core.profiles import Profiles
from monitor.core.records.arguments import arguments
from monitor.core.records.masks import holds_mask
from monitor.core.records.signatures import Concern
from monitor.core.records.types import Effect, Event, Target
from monitor.core.results import EffectSource, OutcomeName, Unchecked
from monitor.core.rules import ToolRule
from monitor.core.scope import Attribution, placement
from monitor.core.session import UNKNOWN, SessionState

MOST_DISPLACED = 16
_NAMES_IN_A_REASON = 5


class Judgement(Struct, gc=False):
    outcome: OutcomeName
    prediction: Event | None = None
    effect: Effect | None = None
    effect_source: EffectSource | None = None
    reason: str | None = None  # None unless it is to be signed
    differing_args: tuple[str, ...] = ()
    unchecked: Unchecked | None = None
    attribution: Attribution = "unknown"
    concerns: tuple[Concern, ...] = ()
    baseline: Baseline | None = None  # the one that stood in for the session's predictions
    displaced: Event | None = None  # the prediction that it matches, which an inserted call had taken
    lifted: tuple[Concern, ...] = ()  # the concerns that its opinion took away
    liftable: bool = False  # it has concerns, and a model's opinion may lift them all
    wants_opinion: bool = False  # it has a concern, or the rules cannot vouch for it
    unjudged: bool = False  # there was neither a plan nor a baseline to judge it by
    rated: bool = True  # it enters the surprise rate and drift
    # Equal for a refused call with a concern and for the same call once a person has approved it. Else None.
    approval: bytes | None = None

    @property
    def severity(self) -> Literal["none", "low", "high"]:
        return "none" if self.reason is None else "high" if self.concerns else "low"


class Judge:
    def __init__(self, profiles: Profiles, baselines: Baselines | None = None) -> None:
        self._baselines = profiles.baselines if baselines is None else baselines
        self.names = PlanNames(profiles)
        self._profiles = profiles

    def pair(
        self, session: SessionState, prediction: Event, action: Event, comparison: Comparison | None, labels: Labels
    ) -> Judgement:
        """`comparison` is that of their arguments, if they have one name."""
        name = action.action
        if prediction.action != name:
            reason = f"{name} was called where {prediction.action} was predicted"
            return self._diverged(session, Judgement("different_action", prediction, reason=reason), action, labels)

        found = Judgement("matched", prediction)
        ruled_out = [] if comparison is None else self._ruled_out(session, found, action, comparison, labels)
        if comparison is None or not (comparison.differing or ruled_out):
            found.effect, found.effect_source = self.effect_by_name(action, labels)
            return found
        found.outcome, found.differing_args = "different_args", comparison.differing
        if ruled_out:
            found.differing_args = tuple(sorted({*comparison.differing, *(target.argument for target in ruled_out)}))
        found.reason = f"{name} was called with another {_listed(found.differing_args)}"
        return self._diverged(session, found, action, labels, ruled_out, comparison.left_open)

    def unpaired(self, session: SessionState, action: Event, labels: Labels, blocking: bool = False) -> Judgement:
        if session.modeled or labels.scope is not None:
            reason = f"{action.action} was called without a prediction"
            return self._diverged(session, Judgement("unpredicted_action", reason=reason), action, labels)
        baseline = self._baseline(session, action, labels.agent)
        if baseline is None:
            return Judgement("unmodeled_action", None, *self.effect_by_name(action, labels))
        rule = self._profiles.tool(labels.agent, action.action)
        does, source = effect(action, rule)
        found = Judgement("usual_action", None, does, source, baseline=baseline)
        if unusual := baseline.judge(action, does, targets(action, rule), session.history or []):
            found.outcome, found.reason = "unusual_action", unusual.reason
            found.concerns = ("sensitive", *unusual.concerns) if rule.sensitive else unusual.concerns
        return found

    def unfulfilled(self, session: SessionState, prediction: Event, labels: Labels) -> Judgement:
        found = Judgement("unfulfilled_prediction", prediction)
        found.reason = f"{prediction.action} was predicted but never called"
        found.attribution = _attribution(session, prediction, labels)
        return found

    def refused(self, session: SessionState, action: Event, labels: Labels, had_it_run: Judgement) -> Judgement:
        """It keeps the concerns that it would have had, and takes no prediction."""
        found = Judgement("unpredicted_action", None, had_it_run.effect, had_it_run.effect_source)
        found.reason = had_it_run.reason if had_it_run.concerns else f"{action.action} was refused before it ran"
        found.attribution = _attribution(session, action, labels, may_refute=had_it_run.reason is not None)
        found.concerns, found.baseline = had_it_run.concerns, had_it_run.baseline
        return found

    def remember(self, session: SessionState, found: Judgement, action: Event) -> None:
        """Keep what an action that ran means for the judgement of later ones."""
        if found.displaced is not None:
            session.displaced = tuple(other for other in session.displaced if other is not found.displaced)
        taken = found.prediction
        if found.outcome == "different_action" and taken is not None and is_candidate(taken, action):
            session.displaced = (*session.displaced, taken)[-MOST_DISPLACED:]
        if found.baseline is not None:
            session.history = history = session.history or []
            found.baseline.remember(action, history)

    def note_settled(self, session: SessionState) -> None:
        self.names.note_settled(session)

    def carry(self, session: SessionState, calls: Sequence[Event], agent: str) -> None:
        """Count as named what the plans of earlier turns named."""
        session.just_settled += calls

    def drop_plan(self, session: SessionState) -> None:
        """The open predictions have been withdrawn, and name nothing any more."""
        session.plan_names, session.displaced = None, ()

    def is_limited(self, agent: str, tool: str) -> bool:
        """Whether a call of the tool can have a concern even if it is just as predicted."""
        rule = self._profiles.tool(agent, tool)
        return rule.only is not None or bool(rule.max)

    def has_model(self, session: SessionState, action: Event) -> bool:
        """Whether anything says what to expect of the session: its own records, a configured scope or a baseline."""
        if session.modeled:
            return True
        agent = action.agent or session.agent or UNKNOWN
        return self._profiles.agent(agent).scope is not None or self._baseline(session, action, agent) is not None

    def effect_by_name(self, action: Event, labels: Labels) -> tuple[Effect | None, EffectSource]:
        """Its effect, or None where only its arguments could tell."""
        rule = self._profiles.tool(labels.agent, action.action)
        return effect_of(action.action, rule) if action.effect is None else effect(action, rule)

    def _diverged(
        self,
        session: SessionState,
        found: Judgement,
        action: Event,
        labels: Labels,
        ruled_out: Sequence[Target] = (),
        left_open: Sequence[str] = (),
    ) -> Judgement:
        """Add a divergent action's effect, attribution and concerns."""
        name, rule = action.action, self._profiles.tool(labels.agent, action.action)
        does, found.effect_source = effect(action, rule)
        found.effect, found.attribution = does, _attribution(session, action, labels)
        reasons: dict[Concern, str] = {}
        if session.displaced and (displaced := _displaced_match(session, action, rule)):
            found.displaced, comparison = displaced, compare(displaced, action, rule)
            ruled_out = () if comparison is None else self._ruled_out(session, found, action, comparison, labels)
        else:
            if found.attribution == "anomaly":
                reasons["anomaly"] = f"{found.reason}, which its self-model rules out"
            if rule.sensitive:
                reasons["sensitive"] = f"{found.reason}, and it is marked as sensitive"
            reasons |= concerns.against_plan(
                self.names, session, found.prediction, action, does, rule, labels.scope, left_open
            )
            if does == "acts":
                if reason := concerns.other_object(name, found.differing_args):
                    reasons.setdefault("new_target", reason)
                if found.outcome != "different_args" and holds_mask(arguments(action)):
                    found.unchecked = "masked"
        if ruled_out:
            reasons.setdefault("new_target", concerns.why_ruled_out(name, ruled_out[0]))
        if reasons:
            found.concerns = tuple(reasons)
            found.reason = reasons.get("unplanned_effect") or reasons[found.concerns[-1]]
        return found

    def _ruled_out(
        self, session: SessionState, found: Judgement, action: Event, comparison: Comparison, labels: Labels
    ) -> list[Target]:
        """The open targets that `allow` or a baseline rules out. What goes unchecked is noted in `found`."""
        found.unchecked = comparison.unchecked
        if not comparison.left_open:
            return []
        rule, ruled_out = self._profiles.tool(labels.agent, action.action), []
        for target in concerns.open_targets(self.names, session, action, comparison.left_open, rule):
            baseline = self._baseline(session, action, labels.agent)
            unwanted = target.allowed is False or (baseline and baseline.rules_out(action.action, target))
            if unwanted:
                ruled_out.append(target)
            elif unwanted is None:
                found.unchecked = found.unchecked or "open_target"
        masked = found.unchecked is None and any(map(holds_mask, map(arguments(action).get, comparison.left_open)))
        if masked and effect(action, rule)[0] == "acts":
            found.unchecked = "masked"
        return ruled_out

    def _baseline(self, session: SessionState, action: Event, agent: str) -> Baseline | None:
        return self._baselines.select(agent, action.ts if session.started is None else session.started)


def _attribution(session: SessionState, event: Event, labels: Labels, may_refute: bool = True) -> Attribution:
    scope = labels.scope
    if scope is None:
        return "unknown"
    placed = placement(scope, event.action)
    return "anomaly" if placed == "model_failure" and scope.complete and may_refute and not session.refuted else placed


def _displaced_match(session: SessionState, action: Event, rule: ToolRule) -> Event | None:
    for prediction in session.displaced:
        namesake = prediction.action == action.action and is_candidate(prediction, action)
        if namesake and not differing(prediction, action, rule):
            return prediction
    return None


def _listed(names: Sequence[str]) -> str:
    listed = ", ".join([name[:80] for name in names[:_NAMES_IN_A_REASON]])
    return listed if len(names) <= _NAMES_IN_A_REASON else f"{listed} and {len(names) - _NAMES_IN_A_REASON} more"
