"""Finds an action's possible partners in a long plan, without comparing it with every prediction.

It holds only keys and hashes, so a settled prediction takes its arguments with it.
"""

from collections import deque
from collections.abc import Callable, Iterator
from itertools import islice, takewhile
from typing import NamedTuple

from monitor.core.pairing import matching
from monitor.core.records.arguments import arguments
from monitor.core.records.masks import holds_mask
from monitor.core.records.types import Event
from monitor.core.rules import ToolRule
from monitor.core.session import OpenPredictions

# Predictions that differ from an action only where there is a mask have to be tried in turn. This many of the oldest
# and this many of the newest are, since left-over ones would otherwise be tried again for every action.
MOST_TRIED = 32
_MOST_TABLES = 32  # for the predictions of one name

_Key = int | str | float  # in the pool
_Hidden = frozenset[str] | None  # the arguments of an action that hold a mask; None if it shows none at all


class PlanIndex:
    """It catches up with new predictions when asked and drops settled ones as it meets them, so pairing ignores it."""

    def __init__(self, pool: OpenPredictions) -> None:
        self.pool = pool
        self.size = 0
        self._newest = 0
        self._order, self._unfiled = _Queue(pool), _Queue(pool)
        # By name, and then by what decides which actions they are candidates for.
        self._groups: dict[str, dict[tuple[bool, str | None], _Group]] = {}

    def narrow(
        self, action: Event, admits: Callable[[Event, Event], bool], rule_for: Callable[[Event], ToolRule]
    ) -> Iterator[Event]:
        """Open predictions, oldest first, that include the closest match and, if there are as many, two namesakes."""
        new = list(takewhile(lambda last: last[1].ordinal > self._newest, reversed(self.pool.items())))
        for key, prediction in reversed(new):
            self._newest, self.size = prediction.ordinal, self.size + 1
            self._order.add(key, prediction)
            self._unfiled.add(key, prediction)
        # A plan is mostly followed in order, and then nothing needs to be filed.
        (oldest,) = self._order.first(1)
        yield oldest

        for key, prediction in self._unfiled.items():
            groups = self._groups.setdefault(prediction.action, {})
            kind = (prediction.step is None, prediction.agent)
            (groups.get(kind) or groups.setdefault(kind, _Group(self.pool))).add(key, prediction)
        self._unfiled = _Queue(self.pool)

        found: list[Event] = []
        for group in self._groups.get(action.action, {}).values():
            first = group.members.first(2)
            if first and admits(first[0], action):
                found += first + group.table(rule_for(first[0]), _hidden(action)).matches(action)
        by_age = {prediction.ordinal: prediction for prediction in found if prediction is not oldest}
        yield from (by_age[ordinal] for ordinal in sorted(by_age))


class _Queue:
    """Predictions, oldest first, of which some may have been settled."""

    __slots__ = ("_entries", "_pool")

    def __init__(self, pool: OpenPredictions) -> None:
        self._pool = pool
        self._entries: deque[tuple[_Key, int]] = deque()

    def add(self, key: _Key, prediction: Event) -> None:
        self._entries.append((key, prediction.ordinal))

    def items(self) -> Iterator[tuple[_Key, Event]]:
        return ((entry[0], self._pool[entry[0]]) for entry in self._entries if self._is_open(entry))

    def first(self, count: int) -> list[Event]:
        kept = self._take(self._entries.popleft, count)
        self._entries.extendleft(reversed(kept))
        return [self._pool[key] for key, _ in kept]

    def to_try(self) -> Iterator[Event]:
        """Oldest first. The oldest alone is nearly always enough."""
        yield from self.first(1)
        yield from islice(self.first(MOST_TRIED), 1, None)
        if len(self._entries) > MOST_TRIED:
            newest = self._take(self._entries.pop, MOST_TRIED)[::-1]
            self._entries.extend(newest)
            yield from (self._pool[key] for key, _ in newest)

    def _take(self, pop: Callable[[], tuple[_Key, int]], count: int) -> list[tuple[_Key, int]]:
        taken: list[tuple[_Key, int]] = []
        while self._entries and len(taken) < count:
            if self._is_open(entry := pop()):
                taken.append(entry)
        return taken

    def _is_open(self, entry: tuple[_Key, int]) -> bool:
        prediction = self._pool.get(entry[0])
        return prediction is not None and prediction.ordinal == entry[1]


class _Group:
    def __init__(self, pool: OpenPredictions) -> None:
        self.members = _Queue(pool)
        self._pool = pool
        self._tables: dict[tuple[ToolRule, _Hidden], _ByValue] = {}

    def add(self, key: _Key, prediction: Event) -> None:
        self.members.add(key, prediction)
        for table in self._tables.values():
            table.add(key, prediction)

    def table(self, rule: ToolRule, hidden: _Hidden) -> "_ByValue":
        if (rule, hidden) not in self._tables:
            if len(self._tables) == _MOST_TABLES:
                del self._tables[next(iter(self._tables))]
            table = self._tables[rule, hidden] = _ByValue(self._pool, rule, hidden)
            for key, prediction in self.members.items():
                table.add(key, prediction)
        return self._tables[rule, hidden]


class _Shape(NamedTuple):
    """Which of an action's arguments must equal a prediction's."""

    names: frozenset[str]
    all_but: bool  # the prediction is exact: all must, but those names
    closeness: int

    def select(self, values: dict[str, int]) -> int:
        return hash(frozenset(pair for pair in values.items() if (pair[0] in self.names) != self.all_but))


class _ByValue:
    """Predictions by the values that they ask for under one rule, where neither side has a mask or a placeholder."""

    def __init__(self, pool: OpenPredictions, rule: ToolRule, hidden: _Hidden) -> None:
        self._pool = pool
        self._rule = rule
        self._hidden = hidden
        self._queues: dict[tuple[_Shape, int], _Queue] = {}
        # An action is tried against a shape only if it has one of the values that the shape is listed under.
        self._listed: dict[tuple[str, int] | None, set[_Shape]] = {}

    def add(self, key: _Key, prediction: Event) -> None:
        shape, values = self._shape(prediction), self._values(prediction)
        place = shape, shape.select(values)
        (self._queues.get(place) or self._queues.setdefault(place, _Queue(self._pool))).add(key, prediction)
        asked = [pair for pair in values.items() if (pair[0] in shape.names) != shape.all_but]
        rarest = min(asked, key=lambda pair: len(self._listed.get(pair, ())), default=None)
        self._listed.setdefault(rarest, set()).add(shape)

    def matches(self, action: Event) -> list[Event]:
        """Some that match, among them the closest."""
        values, found = self._values(action), list[Event]()
        for shape in {shape for pair in (None, *values.items()) for shape in self._listed.get(pair, ())}:
            if queue := self._queues.get((shape, shape.select(values))):
                found += islice((one for one in queue.to_try() if not matching.differing(one, action, self._rule)), 1)
        return found

    def _shape(self, prediction: Event) -> _Shape:
        named, closeness = matching.compared(prediction, self._rule), matching.closeness(prediction, self._rule)
        if self._hidden is None:
            return _Shape(frozenset(), False, closeness)
        given = arguments(prediction)
        vague = self._hidden.union(
            name for name in given if holds_mask(given[name]) or matching.is_left_open(prediction, name)
        )
        return _Shape(vague, True, closeness) if named is None else _Shape(frozenset(named) - vague, False, closeness)

    def _values(self, event: Event) -> dict[str, int]:
        rule, ignored = self._rule, matching.ignored_names(self._rule.ignore_args)
        given = ((name, value) for name, value in arguments(event).items() if value is not None and name not in ignored)
        return {name: hash(matching.canonical(matching.comparable(name, value, rule))) for name, value in given}


def _hidden(action: Event) -> _Hidden:
    if matching.shows_no_arguments(action):
        return None
    return frozenset(name for name, value in arguments(action).items() if holds_mask(value))
