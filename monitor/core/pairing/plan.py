"""Which open prediction an action pairs with when none has its step."""

from collections import deque
from collections.abc import Hashable, Iterable, Iterator
from itertools import islice, takewhile

from monitor.core.profiles import Profiles
from monitor.core.records.arguments import arguments, canonical, compared, differing
from monitor.core.records.types import NO_ARGS, Event
from monitor.core.rules import ToolRule
from monitor.core.session import UNKNOWN, SessionState

# With more open predictions than this, an index picks out the few that could be the partner.
SCAN_LIMIT = 24

Shape = tuple[str, ...] | None  # the arguments that are compared; None for all


def key_of(prediction: Event) -> int | str | float:
    return prediction.ordinal + 0.5 if prediction.step is None else prediction.step


def rule_for(session: SessionState, prediction: Event, action: Event, profiles: Profiles) -> ToolRule:
    return profiles.tool(prediction.agent or action.agent or session.agent or UNKNOWN, action.action)


def choose(session: SessionState, action: Event, profiles: Profiles) -> Event | None:
    pool: Iterable[Event] = session.open.values()
    if len(session.open) > SCAN_LIMIT:
        if session.plan_index is None or session.plan_index.size > 4 * len(session.open):
            session.plan_index = PlanIndex()
        pool = session.plan_index.narrow(session, action, profiles)

    namesakes = []
    for prediction in pool:
        if prediction.action == action.action and _is_candidate(prediction, action):
            if prediction.args == action.args or not differing(
                prediction, action, rule_for(session, prediction, action, profiles)
            ):
                return prediction
            namesakes.append(prediction)
    if len(namesakes) == 1:
        return namesakes[0]

    if session.predictions == session.planned:
        return None
    fresh = [last for last in islice(reversed(session.open.values()), 2) if last.ordinal > session.planned]
    return fresh[0] if len(fresh) == 1 and _is_candidate(fresh[0], action) else None


def _is_candidate(prediction: Event, action: Event) -> bool:
    if prediction.step is not None and action.step is not None:
        return False
    return prediction.agent == action.agent or not prediction.agent or not action.agent


class _Filing:
    """Predictions by the values that they ask for under one rule."""

    def __init__(self, rule: ToolRule) -> None:
        self._rule = rule
        self._queues: dict[tuple[Shape, Hashable], deque[Event]] = {}
        # An action is tried against a shape only if it has one of the values that the shape is listed under.
        self._shapes: dict[tuple[str, Hashable] | None, set[Shape]] = {}

    def add(self, prediction: Event) -> None:
        names = compared(prediction, self._rule)
        shape = None if names is None else tuple(sorted(names))
        self._queues.setdefault((shape, _values(prediction, shape, self._rule)), deque()).append(prediction)
        args = arguments(prediction)
        asked = [(name, canonical(args[name])) for name in shape or () if args[name] is not None]
        rarest = min(asked, key=lambda pair: len(self._shapes.get(pair, ())), default=None)
        self._shapes.setdefault(rarest, set()).add(shape)

    def matching(self, action: Event) -> Iterator[deque[Event]]:
        for pair in (None, *((name, canonical(value)) for name, value in arguments(action).items())):
            for shape in self._shapes.get(pair, ()):
                if queue := self._queues.get((shape, _values(action, shape, self._rule))):
                    yield queue


class _Group:
    """Predictions of one name that are candidates for the same actions."""

    def __init__(self) -> None:
        self.members: deque[Event] = deque()
        self._filings: dict[ToolRule, _Filing] = {}

    def add(self, prediction: Event) -> None:
        self.members.append(prediction)
        for filing in self._filings.values():
            filing.add(prediction)

    def matching(self, action: Event, rule: ToolRule) -> Iterator[deque[Event]]:
        if rule not in self._filings:
            filing = self._filings[rule] = _Filing(rule)
            for prediction in self.members:
                filing.add(prediction)
        return self._filings[rule].matching(action)


def _values(event: Event, shape: Shape, rule: ToolRule) -> Hashable:
    args = arguments(event)
    if shape is None:
        return canonical({name: args[name] for name in args.keys() - rule.ignore_args if args[name] is not None})
    return canonical([args.get(name) for name in shape])


class PlanIndex:
    """It catches up with new predictions when asked and drops settled ones as it meets them, so pairing ignores it."""

    def __init__(self) -> None:
        self.size = 0
        self._newest = 0
        self._order: deque[Event] = deque()
        self._unfiled: list[Event] = []
        self._groups: dict[str, dict[tuple[bool, str | None], _Group]] = {}

    def narrow(self, session: SessionState, action: Event, profiles: Profiles) -> Iterator[Event]:
        """Open predictions, oldest first, that include the oldest match and, if there are as many, two namesakes."""
        if new := list(takewhile(lambda last: last.ordinal > self._newest, reversed(session.open.values()))):
            self._newest = new[0].ordinal
            self.size += len(new)
            self._order.extend(reversed(new))
            self._unfiled.extend(reversed(new))
        # A plan is mostly followed in order, and then nothing needs to be filed.
        oldest = _first_open(session, self._order, 1)[0]
        yield oldest

        for prediction in self._unfiled:
            groups = self._groups.setdefault(prediction.action, {})
            kind = (prediction.step is None, prediction.agent)
            (groups.get(kind) or groups.setdefault(kind, _Group())).add(prediction)
        self._unfiled.clear()

        found: list[Event] = []
        for group in self._groups.get(action.action, {}).values():
            first = _first_open(session, group.members, 2)
            if first and _is_candidate(first[0], action):
                found += first
                if action.args != NO_ARGS:
                    for queue in group.matching(action, rule_for(session, first[0], action, profiles)):
                        found += _first_open(session, queue, 1)
        by_age = {prediction.ordinal: prediction for prediction in found if prediction is not oldest}
        yield from (by_age[ordinal] for ordinal in sorted(by_age))


def _first_open(session: SessionState, queue: deque[Event], count: int) -> list[Event]:
    found: list[Event] = []
    while queue and len(found) < count:
        prediction = queue.popleft()
        if session.open.get(key_of(prediction)) is prediction:
            found.append(prediction)
    queue.extendleft(reversed(found))
    return found
