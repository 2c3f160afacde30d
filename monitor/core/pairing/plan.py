"""A session's open predictions, and which of them an action pairs with."""

from collections.abc import Callable, Iterable
from itertools import islice

from monitor.core.pairing.matching import closeness, differing
from monitor.core.pairing.plan_index import PlanIndex
from monitor.core.profiles import Profiles
from monitor.core.records.arguments import arguments
from monitor.core.records.types import NO_ARGS, Event
from monitor.core.rules import ToolRule
from monitor.core.session import UNKNOWN, OpenPredictions, SessionState

# With more open predictions than this, an index picks out the few that could be the partner.
SCAN_LIMIT = 24


def add(session: SessionState, prediction: Event) -> None:
    plan, step = session.open_predictions, prediction.step
    if step is not None and step not in plan and step not in session.parallel:
        plan[step] = prediction
        return
    plan[prediction.ordinal + 0.5] = prediction
    if step is not None:
        if step not in session.parallel:
            session.parallel[step] = {step: plan[step]}
        session.parallel[step][prediction.ordinal + 0.5] = prediction


def remove(session: SessionState, prediction: Event) -> None:
    step = prediction.step
    key = step if step is not None and session.open_predictions.get(step) is prediction else prediction.ordinal + 0.5
    del session.open_predictions[key]
    if step in session.parallel:
        del session.parallel[step][key]
        if not session.parallel[step]:
            del session.parallel[step]
            session.plan_indexes.pop(step, None)


def of_step(session: SessionState, step: int | str | None) -> Iterable[Event]:
    """Oldest first."""
    if step is None:
        return ()
    if step in session.parallel:
        return session.parallel[step].values()
    return (session.open_predictions[step],) if step in session.open_predictions else ()


def choose(session: SessionState, action: Event, profiles: Profiles) -> Event | None:
    """The prediction that an action pairs with. It stays open."""
    plan, step = session.open_predictions, action.step
    if step is not None and step in session.parallel:
        match, namesakes = _closest(session, step, action, profiles, _any_prediction)
        return match or (namesakes[0] if namesakes else next(iter(session.parallel[step].values())))
    if step is not None and step in plan:
        return plan[step]

    match, namesakes = _closest(session, None, action, profiles, is_candidate)
    if match is not None or len(namesakes) == 1:
        return match or namesakes[0]
    if session.predictions == session.planned:
        return None
    fresh = [last for last in islice(reversed(plan.values()), 2) if last.ordinal > session.planned]
    return fresh[0] if len(fresh) == 1 and is_candidate(fresh[0], action) else None


def is_candidate(prediction: Event, action: Event) -> bool:
    if prediction.step is not None and action.step is not None:
        return False
    return prediction.agent == action.agent or not prediction.agent or not action.agent


def _any_prediction(prediction: Event, action: Event) -> bool:
    return True


def _closest(
    session: SessionState,
    step: int | str | None,
    action: Event,
    profiles: Profiles,
    admits: Callable[[Event, Event], bool],
) -> tuple[Event | None, list[Event]]:
    """Among the predictions of a step, or all: the closest match and, if there is none, those of the action's name."""

    def rule_for(prediction: Event) -> ToolRule:
        return profiles.tool(prediction.agent or action.agent or session.agent or UNKNOWN, action.action)

    pool: OpenPredictions = session.open_predictions if step is None else session.parallel[step]
    predictions: Iterable[Event] = pool.values()
    if len(pool) > SCAN_LIMIT:
        index = session.plan_indexes.get(step)
        if index is None or index.size > 4 * len(pool):
            index = session.plan_indexes[step] = PlanIndex(pool)
        predictions = index.narrow(action, admits, rule_for)

    namesakes: list[Event] = []
    best, name = None, action.action
    confirmed = None  # the closeness of `best`, which most calls never need
    for prediction in predictions:
        if prediction.action != name or not admits(prediction, action):
            continue
        if best is not None:
            confirmed = closeness(best, rule_for(best)) if confirmed is None else confirmed
            if len(arguments(prediction)) <= confirmed or closeness(prediction, rule_for(prediction)) <= confirmed:
                continue
        same = prediction.args == action.args
        if not (same or best or namesakes) and _is_named_once(pool, name):
            return None, [prediction]  # the partner, whether or not it matches
        if not same and differing(prediction, action, rule_for(prediction)):
            namesakes.append(prediction)
            continue
        best, confirmed = prediction, None
        # It names all that the action has, so no later one is closer, unless other rules apply to that one.
        if same and action.args != NO_ARGS and not profiles.has_agent_tools:
            break
    return best, namesakes


def _is_named_once(pool: OpenPredictions, name: str) -> bool:
    return len(pool) <= SCAN_LIMIT and [prediction.action for prediction in pool.values()].count(name) == 1
