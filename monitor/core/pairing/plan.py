"""Which of a session's open predictions an action pairs with."""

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


def choose(session: SessionState, action: Event, profiles: Profiles) -> Event | None:
    """The prediction that an action pairs with. It stays open."""
    pairing, plan, step = session.pairing, session.pairing.open, action.step
    if step is not None and step in pairing.parallel:
        match, namesakes = _closest(session, step, action, profiles, _any_prediction)
        return match or (namesakes[0] if namesakes else next(iter(pairing.parallel[step].values())))
    if step is not None and step in plan:
        return plan[step]

    match, namesakes = _closest(session, None, action, profiles, is_candidate)
    if match is not None or len(namesakes) == 1:
        return match or namesakes[0]
    if pairing.predictions == pairing.planned:
        return None
    fresh = [last for last in islice(reversed(plan.values()), 2) if last.ordinal > pairing.planned]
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
        return profiles.tool(prediction.agent or action.agent or session.labels.agent or UNKNOWN, action.action)

    pool: OpenPredictions = session.pairing.open if step is None else session.pairing.parallel[step]
    predictions: Iterable[Event] = pool.values()
    if len(pool) > SCAN_LIMIT:
        predictions = _index(session, step, pool).narrow(action, admits, rule_for)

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


def _index(session: SessionState, step: int | str | None, pool: OpenPredictions) -> PlanIndex:
    indexes = session.plan_indexes
    index: PlanIndex | None = indexes.get(step)
    if index is None or index.pool is not pool or index.size > 4 * len(pool):
        for settled in indexes.keys() - {None, *session.pairing.parallel}:
            del indexes[settled]
        index = indexes[step] = PlanIndex(pool)
    return index


def _is_named_once(pool: OpenPredictions, name: str) -> bool:
    return len(pool) <= SCAN_LIMIT and [prediction.action for prediction in pool.values()].count(name) == 1
