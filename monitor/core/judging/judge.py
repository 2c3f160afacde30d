"""What comes of an action or a prediction: its outcome, its attribution and its concerns, with the reason in words.

Judging changes nothing, so the SDK can ask before a tool runs. `remember` and the session's driver draw the
consequences.
"""

from collections.abc import Sequence
from hashlib import blake2s
from itertools import islice
from typing import Literal

import msgspec
from msgspec import Struct

from monitor.core.calls.describe import describe
from monitor.core.calls.operations import effect_of
from monitor.core.calls.tools import same_tool
from monitor.core.judging import concerns, reasons
from monitor.core.judging.baseline import Baseline, Baselines
from monitor.core.judging.concerns import Ground
from monitor.core.judging.misses import misses as misses_of
from monitor.core.judging.plan_names import Plan, PlanNames
from monitor.core.pairing.labels import Labels
from monitor.core.pairing.matching import Comparison, differing
from monitor.core.pairing.plan import is_candidate
from monitor.core.profiles import Profiles
from monitor.core.records.arguments import arguments
from monitor.core.records.calls import Call, Effect, EffectSource, WhyUnchecked
from monitor.core.records.outcomes import OutcomeName
from monitor.core.records.signatures import CONCERNS, Concern
from monitor.core.records.types import Event
from monitor.core.results import Unchecked
from monitor.core.rules import GatewayRule, ToolRule
from monitor.core.scope import Attribution, covers, placement
from monitor.core.session import UNKNOWN, SessionState

MOST_DISPLACED = 16
_LONGEST_SCAN = 200
_UNCHECKED: dict[WhyUnchecked | None, Unchecked] = {
    "no_arguments": "no_args",
    "masked": "masked",
    "broken_command": "broken_command",
    "past_limit": "past_limit",
}
_encode = msgspec.json.Encoder(order="sorted").encode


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
    # The signature's evidence.
    call: Call | None = None
    grounds: Sequence[Ground] = ()  # the one that gave the reason comes first
    consulted: Baseline | None = None  # the agent's, with a plan too

    @property
    def severity(self) -> Literal["none", "low", "high"]:
        return "none" if self.reason is None else "high" if self.concerns else "low"


class Judge:
    def __init__(self, profiles: Profiles, baselines: Baselines | None = None) -> None:
        self._profiles = profiles
        self._baselines = Baselines() if baselines is None else baselines
        self._names = PlanNames(profiles)

    def pair(
        self, session: SessionState, prediction: Event, action: Event, comparison: Comparison | None, labels: Labels
    ) -> Judgement:
        """`comparison` is that of their arguments, if they have one name."""
        name, found = action.action, Judgement("matched", prediction)
        if prediction.action != name:
            found.outcome = "different_action"
            found.reason = f"{name} was called where {prediction.action} was predicted"
        elif comparison is not None:
            found.differing_args, found.unchecked = comparison.differing, comparison.unchecked
            if comparison.differing:
                found.outcome = "different_args"
                found.reason = f"{name} was called with another {reasons.listed(comparison.differing)}"
        return self._judged(session, found, action, labels)

    def unpaired(self, session: SessionState, action: Event, labels: Labels, blocking: bool = False) -> Judgement:
        """With neither plan nor baseline, a call that someone is `blocking` is judged against an empty plan."""
        if _has_plan(session):
            return self._judged(session, _unpredicted(action), action, labels)
        baseline, decided = self._baseline(session, action, labels.agent), bool(action.refused or action.opinion)
        if labels.scope is None and baseline is not None:
            found = Judgement("usual_action", baseline=baseline)
        elif labels.scope is None and not session.modeled:
            found = Judgement("unmodeled_action", rated=False)
        else:
            found = _unpredicted(action)
        found.unjudged = baseline is None and not decided
        if found.outcome == "unmodeled_action" and not (blocking or decided or self._has_policy(action, labels)):
            found.effect, found.effect_source = self.effect_by_name(action, labels)
            return found
        return self._judged(session, found, action, labels, blocking or decided)

    def unfulfilled(self, session: SessionState, prediction: Event, labels: Labels) -> Judgement:
        found = Judgement("unfulfilled_prediction", prediction)
        found.reason = f"{prediction.action} was predicted but never called"
        found.attribution = _attribution(session, prediction, labels)
        return found

    def refused(self, session: SessionState, action: Event, labels: Labels, had_it_run: Judgement) -> Judgement:
        """It keeps the concerns that it would have had, and takes no prediction."""
        return msgspec.structs.replace(
            had_it_run,
            outcome="unpredicted_action",
            prediction=None,
            differing_args=(),
            displaced=None,
            unchecked=None,
            unjudged=False,
            reason=had_it_run.reason if had_it_run.concerns else f"{action.action} was refused before it ran",
            attribution=_attribution(session, action, labels, may_refute=had_it_run.reason is not None),
            approval=_approval(action) if had_it_run.concerns else None,
        )

    def has_model(self, session: SessionState, action: Event) -> bool:
        """Whether anything says what to expect of the session: its own records, a configured scope or a baseline."""
        if session.modeled:
            return True
        agent = action.agent or session.agent or UNKNOWN
        return self._profiles.agent(agent).scope is not None or self._baseline(session, action, agent) is not None

    def is_limited(self, agent: str, tool: str) -> bool:
        """Whether a call of the tool can have a concern even if it is just as predicted."""
        rule = self._profiles.tool(agent, tool)
        return rule.only is not None or bool(rule.max) or isinstance(rule, GatewayRule)

    def effect_by_name(self, action: Event, labels: Labels) -> tuple[Effect | None, EffectSource]:
        """Its effect, or None where only its arguments could tell."""
        rule = self._profiles.tool(labels.agent, action.action)
        return (action.effect, "declared") if action.effect and not rule.effect else effect_of(action.action, rule)

    # What a session's records mean for the judgement of later ones.

    def remember(self, session: SessionState, found: Judgement, action: Event) -> None:
        """The action ran."""
        if found.displaced is not None:
            session.displaced = tuple(other for other in session.displaced if other is not found.displaced)
        taken = found.prediction
        if found.outcome == "different_action" and taken is not None and is_candidate(taken, action):
            session.displaced = (*session.displaced, taken)[-MOST_DISPLACED:]

    def settled(self, session: SessionState, prediction: Event) -> None:
        """It was paired or replaced. Call `note_settled` before the session is stored."""
        session.just_settled.append(prediction)

    def note_settled(self, session: SessionState) -> None:
        self._names.note_settled(session)

    def relabel(self, session: SessionState) -> None:
        """Its labels are about to change, and the agent decides by which rules a prediction is read."""
        self._names.note_settled(session)
        session.plan_names = None

    def carry(self, session: SessionState, calls: Sequence[Event], agent: str) -> None:
        """Count as named what the plans of earlier turns named."""
        self._names.keep(session, calls, agent).planned = True

    def drop_plan(self, session: SessionState) -> None:
        """The open predictions have been withdrawn, and name nothing any more."""
        session.plan_names, session.displaced = None, ()

    # Concerns.

    def _judged(
        self, session: SessionState, found: Judgement, action: Event, labels: Labels, blocking: bool = False
    ) -> Judgement:
        """Add the action's effect, attribution and concerns to what pairing made of it."""
        tool, rule = action.action, self._profiles.tool(labels.agent, action.action)
        call = found.call = describe(action, rule)
        found.effect, found.effect_source = call.effect, call.source
        found.unchecked = "past_limit" if action.past_limit else found.unchecked or _UNCHECKED.get(call.unchecked)
        found.consulted = found.baseline or (self._baseline(session, action, labels.agent) if self._baselines else None)
        grounds = list(concerns.forbidden(tool, call, rule)) if call.forbidden else []
        if found.consulted is not None and not _has_plan(session):
            grounds += _by_baseline(found, action, call, found.consulted)
        elif blocking or _has_plan(session):
            grounds += self._by_plan(session, found, action, call, labels)
        if found.unchecked == "no_args" and rule.args == "ignore":
            found.unchecked = None
        if call.unchecked == "past_limit" and call.effect == "acts" and (blocking or not found.unjudged):
            grounds.append(Ground("new_target", f"{tool} may do harm, and its arguments are too large to be judged"))
        if action.opinion is not None and not action.opinion.serves:
            who = "a person" if action.opinion.by == "person" else "a second opinion"
            grounds.append(Ground("unrelated", f"{who} found that {tool} does not serve the user's request"))
        if grounds or found.reason or ((rule.sensitive or call.sensitive) and found.outcome == "unmodeled_action"):
            grounds += self._as_divergence(session, found, action, labels, grounds)
        if grounds or action.opinion:
            _conclude(found, action, grounds)
        return found

    def _by_plan(
        self, session: SessionState, found: Judgement, action: Event, call: Call, labels: Labels
    ) -> list[Ground]:
        tool, taken = action.action, found.prediction
        own = taken if taken is not None and taken.action == tool else None
        if call.effect != "acts" and not call.targets:
            found.wants_opinion = concerns.is_in_doubt(action, call, (), own)
            return []
        if (plan := self._names.plan(session) if _has_plan(session) else Plan()) is None:
            found.unchecked, found.wants_opinion = found.unchecked or "past_limit", True
            return []
        rule = self._profiles.tool(labels.agent, tool)
        # A prediction with a step says nothing of other steps, so the scope stands in for the rest of the plan.
        in_scope = bool(taken and taken.step is not None and labels.scope and covers(labels.scope, tool))
        misses = list(misses_of(tool, call, action.origins or {}, plan, in_scope))
        found.wants_opinion = concerns.is_in_doubt(action, call, misses, own)
        if found.consulted is not None:
            misses = concerns.sifted(action, call, misses, own, found.consulted)
        if any(miss.concern is None for miss in misses):
            found.unchecked = found.unchecked or "open_target"
        swapped = concerns.swaps(action, call, rule, misses, own)
        # Once all of a tool's predictions have come true, a further target takes the place of none.
        swapped = swapped if swapped and (own or _expects(session, tool)) else set()
        return concerns.of_misses(action, misses, swapped, _has_plan(session))

    def _as_divergence(
        self, session: SessionState, found: Judgement, action: Event, labels: Labels, grounds: Sequence[Ground]
    ) -> list[Ground]:
        """The action is to be signed. Returns the concerns that lie in its having diverged."""
        tool, rule = action.action, self._profiles.tool(labels.agent, action.action)
        if found.outcome in ("matched", "different_args"):
            named = {*found.differing_args, *(each.argument for each in grounds if each.argument)}
            found.outcome, found.differing_args = "different_args", tuple(sorted(named))
        elif found.outcome in ("usual_action", "unmodeled_action"):
            found.outcome = "unusual_action"
        found.attribution = _attribution(session, action, labels)
        found.displaced = _displaced_match(session, action, rule)
        said, more = found.reason or f"{tool} was called", []
        if found.displaced is None and found.attribution == "anomaly":
            more.append(Ground("anomaly", f"{said}, which its self-model rules out", needs_person=True))
        if found.displaced is None and (rule.sensitive or describe(action, rule).sensitive):
            more.append(Ground("sensitive", f"{said}, and it is marked as sensitive", needs_person=True))
        return more

    def _has_policy(self, action: Event, labels: Labels) -> bool:
        agent, tool = labels.agent, action.action
        return self._profiles.tool(agent, tool).sensitive or self.is_limited(agent, tool)

    def _baseline(self, session: SessionState, action: Event, agent: str) -> Baseline | None:
        started = action.ts if session.started is None else session.started
        return self._baselines.select(agent, started)


def _unpredicted(action: Event) -> Judgement:
    return Judgement("unpredicted_action", reason=f"{action.action} was called without a prediction")


def _has_plan(session: SessionState) -> bool:
    return session.predictions > 0 or (session.named is not None and session.named.planned)


def _expects(session: SessionState, tool: str) -> bool:
    """Whether a prediction of the tool has yet to come true. A plan that is too long to look through counts."""
    waiting = [*session.displaced, *islice(session.open_predictions.values(), _LONGEST_SCAN)]
    return len(waiting) >= _LONGEST_SCAN or any(same_tool(prediction.action, tool) for prediction in waiting)


def _by_baseline(found: Judgement, action: Event, call: Call, baseline: Baseline) -> list[Ground]:
    found.wants_opinion = call.effect == "acts" or (call.effect == "writes" and call.source != "command")
    if baseline.lacks_arguments(action, call):
        found.unchecked = "no_args"
        return []
    unusual = baseline.unusual(action, call)
    if unusual is not None and unusual.high:
        return [Ground("unusual_effect", unusual.reason, unusual.operation, unusual.argument)]
    if unusual is not None:
        found.reason = found.reason or unusual.reason
    return []


def _conclude(found: Judgement, action: Event, grounds: list[Ground]) -> None:
    """Set the concerns and the reason, less what the action's opinion lifts."""
    standing, opinion = grounds, action.opinion
    if opinion is not None and opinion.serves:
        standing = [each for each in grounds if each.needs_person and opinion.by != "person"]
        if opinion.by == "person":
            found.approval = _approval(action)
    raised, left = {each.concern for each in grounds}, {each.concern for each in standing}
    found.concerns = tuple(concern for concern in CONCERNS if concern in left)
    found.lifted = tuple(concern for concern in CONCERNS if concern in raised and concern not in left)
    found.liftable = bool(standing) and not any(each.needs_person for each in standing)
    found.grounds = standing or grounds
    found.wants_opinion = opinion is None
    if grounds:
        found.reason = found.grounds[0].reason


def _approval(action: Event) -> bytes:
    return blake2s(repr((action.id, action.action, _encode(arguments(action)))).encode(), digest_size=16).digest()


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
