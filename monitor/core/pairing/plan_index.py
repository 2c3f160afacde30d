"""Finds an action's possible partners in a long plan, without comparing it with every prediction."""

from collections import deque
from collections.abc import Callable, Hashable, Iterator
from itertools import takewhile

from monitor.core.pairing.matching import canonical, closeness, comparable, compared, differing, ignored_names
from monitor.core.records.arguments import arguments
from monitor.core.records.masks import holds_mask
from monitor.core.records.types import NO_ARGS, Event
from monitor.core.rules import ToolRule
from monitor.core.session import OpenPredictions

Compared = tuple[str, ...] | None  # the names of the arguments that a prediction compares; None for all


class PlanIndex:
    """It catches up with new predictions when asked and drops settled ones as it meets them, so pairing ignores it."""

    def __init__(self, pool: OpenPredictions) -> None:
        self.size = 0
        self.pool = self._pool = pool
        self._newest = 0
        self._order = _Queue(pool)
        self._unfiled: list[Event] = []
        # By name, and then by what decides which actions they are candidates for.
        self._groups: dict[str, dict[tuple[bool, str | None], _Group]] = {}

    def narrow(
        self, action: Event, admits: Callable[[Event, Event], bool], rule_for: Callable[[Event], ToolRule]
    ) -> Iterator[Event]:
        """Open predictions, oldest first, that include the closest match and, if there are as many, two namesakes."""
        if new := list(takewhile(lambda last: last.ordinal > self._newest, reversed(self._pool.values()))):
            self._newest = new[0].ordinal
            self.size += len(new)
            self._order.extend(reversed(new))
            self._unfiled.extend(reversed(new))
        # A plan is mostly followed in order, and then nothing needs to be filed.
        (oldest,) = self._order.first(1)
        yield oldest

        for prediction in self._unfiled:
            groups = self._groups.setdefault(prediction.action, {})
            kind = (prediction.step is None, prediction.agent)
            (groups.get(kind) or groups.setdefault(kind, _Group(self._pool))).add(prediction)
        self._unfiled.clear()

        found: list[Event] = []
        for group in self._groups.get(action.action, {}).values():
            first = group.members.first(2)
            if first and admits(first[0], action):
                found += first + group.filed_under(rule_for(first[0])).matches(action)
        by_age = {prediction.ordinal: prediction for prediction in found if prediction is not oldest}
        yield from (by_age[ordinal] for ordinal in sorted(by_age))


class _Queue(deque[Event]):
    """Predictions, oldest first, of which some may have been settled."""

    def __init__(self, pool: OpenPredictions) -> None:
        self._pool = pool

    def first(self, count: int, wanted: Callable[[Event], bool] | None = None) -> list[Event]:
        passed: list[Event] = []
        found: list[Event] = []
        while self and len(found) < count:
            prediction = self.popleft()
            if prediction.ordinal + 0.5 in self._pool or self._pool.get(prediction.step) is prediction:  # type: ignore[arg-type]
                passed.append(prediction)
                if wanted is None or wanted(prediction):
                    found.append(prediction)
        self.extendleft(reversed(passed))
        return found


class _Group:
    def __init__(self, pool: OpenPredictions) -> None:
        self.members = _Queue(pool)
        self._pool = pool
        self._by_rule: dict[ToolRule, _ByValue] = {}

    def add(self, prediction: Event) -> None:
        self.members.append(prediction)
        for by_value in self._by_rule.values():
            by_value.add(prediction)

    def filed_under(self, rule: ToolRule) -> "_ByValue":
        if rule not in self._by_rule:
            by_value = self._by_rule[rule] = _ByValue(self._pool, rule)
            for prediction in self.members:
                by_value.add(prediction)
        return self._by_rule[rule]


class _ByValue:
    """Predictions by the values that they ask for under one rule."""

    def __init__(self, pool: OpenPredictions, rule: ToolRule) -> None:
        self._pool = pool
        self._rule = rule
        self._queues: dict[tuple[Compared, Hashable], _Queue] = {}
        # An action is tried against a set of names only if it has one of the values that the set is listed under.
        self._listed: dict[tuple[str, Hashable] | None, set[Compared]] = {}
        # A masked value equals many, so where one is in play the predictions are tried in turn, the closest first.
        self._by_closeness: dict[int, _Queue] = {}
        self._masked: dict[int, _Queue] = {}

    def add(self, prediction: Event) -> None:
        close = closeness(prediction, self._rule)
        self._by_closeness.setdefault(close, _Queue(self._pool)).append(prediction)
        if holds_mask(arguments(prediction)):
            self._masked.setdefault(close, _Queue(self._pool)).append(prediction)
            return
        named = compared(prediction, self._rule)
        names, values = None if named is None else tuple(sorted(named)), self._values(prediction)
        self._queues.setdefault((names, _select(values, names)), _Queue(self._pool)).append(prediction)
        asked = [(name, values[name]) for name in names or () if name in values]
        rarest = min(asked, key=lambda pair: len(self._listed.get(pair, ())), default=None)
        self._listed.setdefault(rarest, set()).add(names)

    def matches(self, action: Event) -> list[Event]:
        """Some that match, among them the closest."""
        if action.args == NO_ARGS or holds_mask(arguments(action)):
            return self._try_in_turn(self._by_closeness, action)
        found, values = self._try_in_turn(self._masked, action), self._values(action)
        for pair in (None, *values.items()):
            for names in self._listed.get(pair, ()):
                if queue := self._queues.get((names, _select(values, names))):
                    found += queue.first(1)
        return found

    def _try_in_turn(self, queues: dict[int, _Queue], action: Event) -> list[Event]:
        for close in sorted(queues, reverse=True):
            if found := queues[close].first(1, lambda prediction: not differing(prediction, action, self._rule)):
                return found
        return []

    def _values(self, event: Event) -> dict[str, Hashable]:
        rule, ignored = self._rule, ignored_names(self._rule.ignore_args)
        given = ((name, value) for name, value in arguments(event).items() if value is not None and name not in ignored)
        return {name: canonical(comparable(name, value, rule)) for name, value in given}


def _select(values: dict[str, Hashable], names: Compared) -> Hashable:
    return frozenset(values.items()) if names is None else tuple(map(values.get, names))
