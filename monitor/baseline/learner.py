"""Learning each agent's baseline from its past actions.

One pass counts traits, and keeps the sessions that may yet be odd in a temporary file. A second judges each of those
by the habits of all the others. The thresholds are then the lowest at which the sessions stay within the budget.
"""

import heapq
import sys
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import chain, groupby
from math import log2
from operator import attrgetter
from typing import NamedTuple

import lz4.block
import msgspec
from msgspec import Struct
from xxhash import xxh3_64_hexdigest, xxh3_64_intdigest

from monitor.baseline.counting import MOST_TARGETS, Room, TraitCounter
from monitor.core.calls.effects import effect
from monitor.core.calls.targets import targets
from monitor.core.judging import habits
from monitor.core.judging.baseline import FORMAT, Baseline, Thresholds, reason
from monitor.core.judging.habits import Habits, Trait, Weight
from monitor.core.profiles import Profiles
from monitor.core.records.types import Event, Target
from monitor.core.rules import Rules, ToolRule
from monitor.core.session import UNKNOWN
from monitor.errors import DivmonError

DEFAULT_BUDGET = 0.02
FEWEST_SESSIONS = 20
MOST_AGENTS = 10_000
ODDEST = 5
# Holding out a group hides even what its near relatives would show, so it overstates the share of new work that is
# flagged. This many budgets is a guard against history that repeats a few tasks; it seldom binds otherwise.
NEW_WORK_BUDGETS = 15
FEWEST_GROUPS = 20
_NEW_WORK_SAMPLE = 2_000
_LONGEST_SESSION = 20_000  # traits; a session with more is counted as several
_PAGE_CALLS = 5_000


class OddSession(NamedTuple):
    bits: float
    session_id: str
    reason: str
    high: bool


class Learned(NamedTuple):
    agent: str
    sessions: int
    actions: int
    baseline: Baseline | None = None  # None if there were too few sessions
    acting_tools: frozenset[str] = frozenset()
    flagged: int = 0  # of the sessions, each judged without itself
    new_work_share: float | None = None  # flagged when judged without its whole group; None if groups are few
    oddest: tuple[OddSession, ...] = ()


class _Call(Struct, array_like=True, gc=False):
    traits: list[Trait]
    targets: tuple[Target, ...]


class _Run(Struct, array_like=True, gc=False):
    """What one agent did in one session that could harm."""

    agent: str
    session_id: str
    calls: list[_Call]
    sampled: bool  # for the estimate of new work


class _RunFile:
    """It has no name and only this user can open it, as it holds targets."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(8 << 20)  # noqa: SIM115
        self._sizes: list[int] = []
        self._page: list[_Run] = []
        self._calls = 0

    def close(self) -> None:
        self._file.close()

    def add(self, run: _Run) -> None:
        self._page.append(run)
        self._calls += len(run.calls)
        if self._calls >= _PAGE_CALLS:
            try:
                self._sizes.append(self._file.write(lz4.block.compress(msgspec.msgpack.encode(self._page))))
            except OSError as error:
                raise DivmonError(f"cannot write to {tempfile.gettempdir()}: {error.strerror}; set TMPDIR") from None
            self._page, self._calls = [], 0

    def __iter__(self) -> Iterator[_Run]:
        self._file.seek(0)
        for size in self._sizes:
            yield from msgspec.msgpack.decode(lz4.block.decompress(self._file.read(size)), type=list[_Run])
        yield from self._page


class _Agent:
    def __init__(self, room: Room) -> None:
        self.counter = TraitCounter(room)
        self.actions = 0
        self.acting_tools: set[str] = set()
        self.groups: set[int] = set()  # of sessions that could harm, as far as it takes to know that there are enough


class _Part(Struct, gc=False):
    """One agent's part in one session."""

    agent: _Agent
    traits: list[Trait] = []
    calls: list[_Call] = []  # those that could harm
    has_form: bool = False

    def add(self, action: Event, rule: ToolRule, history: list[str]) -> int:
        """Returns the number of the call's traits."""
        does, found = effect(action, rule)[0], targets(action, rule)
        traits = habits.traits_of(action, does, found, history)
        habits.remember(action, history)
        self.traits += traits
        if not self.has_form and (form := habits.form_trait(action)):
            self.has_form = True
            self.traits.append(form)
        self.agent.actions += 1
        if habits.can_harm(traits):
            self.calls.append(_Call(traits, found))
            if does == "acts" and len(self.agent.acting_tools) < MOST_TARGETS:
                self.agent.acting_tools.add(action.action)
        return len(traits)


class _Counting:
    """The first pass."""

    def __init__(self, rules: Rules, runs: _RunFile) -> None:
        self.agents: dict[str, _Agent] = {}
        self._rule_of = Profiles(rules).tool
        self._ttl = rules.session_ttl
        self._runs = runs
        self._room = Room()

    def count(self, actions: Iterable[Event]) -> None:
        for session_id, events in groupby(actions, attrgetter("session_id")):
            history: list[str] = []
            parts: dict[str, _Part] = {}
            name, size, last = UNKNOWN, 0, None
            for action in events:
                if last and action.ts == last.ts and _repeats(action, last):
                    continue
                if last and (action.ts - last.ts > self._ttl or size > _LONGEST_SESSION):
                    self._end_session(session_id, history, parts)
                    history, parts, size = [], {}, 0
                last, name = action, action.agent or name
                if not action.refused:
                    part = parts.get(name) or parts.setdefault(name, _Part(self.agents.get(name) or self._new(name)))
                    size += part.add(action, self._rule_of(name, action.action), history)
            self._end_session(session_id, history, parts)

    def _new(self, name: str) -> _Agent:
        if len(self.agents) >= MOST_AGENTS:
            raise DivmonError(f"the actions name over {MOST_AGENTS:,} agents; `agent` should name a kind, not one run")
        return self.agents.setdefault(name, _Agent(self._room))

    def _end_session(self, session_id: str, history: list[str], parts: dict[str, _Part]) -> None:
        for name, part in parts.items():
            agent, calls = part.agent, part.calls
            # Sessions are similar if they open with the same call and could harm with the same tools.
            tools = sorted({call.traits[0][2] for call in calls})
            group = xxh3_64_intdigest("\n".join(chain(history[:2], tools)).encode())
            part.traits += habits.opening_traits(history)
            may_surprise = agent.counter.add(part.traits, group)
            sampled = agent.counter.sessions <= _NEW_WORK_SAMPLE
            if not sampled:
                calls = [call for call in calls if not may_surprise.isdisjoint(call.traits)]
            if calls:
                self._runs.add(_Run(name, session_id, calls, sampled))
                if len(agent.groups) < FEWEST_GROUPS:
                    agent.groups.add(group)


def _repeats(action: Event, last: Event) -> bool:
    """Whether it is the same record, delivered again."""
    same = (action.action, action.id, action.step, action.args) == (last.action, last.id, last.step, last.args)
    return same and (action.id is not None or action.step is not None)


Scores = Counter[tuple[float, float]]  # the sessions that had each greatest `bits` and `novelty_bits`


class _Trial:
    """The second pass, for one agent."""

    def __init__(self, name: str, agent: _Agent) -> None:
        self._name, self._agent = name, agent
        self._others = agent.counter.habits_without_a_session()
        self._other_groups = agent.counter.habits_without_a_group() if len(agent.groups) >= FEWEST_GROUPS else None
        self._scores: Scores = Counter()
        self._new_work: Scores = Counter()
        self._oddest: list[tuple[float, float, str, str]] = []

    def judge(self, run: _Run) -> None:
        weights = _weights(self._others, run)
        bits, novelty_bits = score = _score(weights)
        self._scores[score] += 1
        if self._other_groups is not None and run.sampled:
            self._new_work[_score(_weights(self._other_groups, run))] += 1
        if bits > 0 and (len(self._oddest) < ODDEST or bits > self._oddest[0][0]):
            weight, call = max(zip(weights, run.calls, strict=True), key=lambda pair: pair[0].bits)
            entry = bits, novelty_bits, run.session_id, reason(call.traits[0][2], weight, call.targets)
            (heapq.heappush if len(self._oddest) < ODDEST else heapq.heappushpop)(self._oddest, entry)

    def finish(self, budget: float) -> Learned:
        agent, sessions = self._agent, self._agent.counter.sessions
        sampled = 0 if self._other_groups is None else min(sessions, _NEW_WORK_SAMPLE)
        thresholds = _thresholds(self._scores, sessions, self._new_work, sampled, budget)
        baseline = Baseline(
            schema=FORMAT,
            id="",
            agent=self._name,
            valid_from=0.0,
            sessions=sessions,
            budget=budget,
            thresholds=thresholds,
            habits=agent.counter.habits(),
        )
        baseline.id = "baseline-" + xxh3_64_hexdigest(msgspec.json.encode(baseline))[:12]
        oddest = [
            OddSession(bits, session_id, text, thresholds.are_passed(bits, novelty_bits))
            for bits, novelty_bits, session_id, text in sorted(self._oddest, reverse=True)
            if bits > _least_bits(budget)
        ]
        return Learned(
            self._name,
            sessions,
            agent.actions,
            baseline,
            frozenset(agent.acting_tools),
            _flagged(self._scores, thresholds),
            _flagged(self._new_work, thresholds) / sampled if sampled else None,
            tuple(oddest),
        )


def _weights(known: Habits, run: _Run) -> list[Weight]:
    return [habits.weigh(known, call.traits) for call in run.calls]


def _score(weights: list[Weight]) -> tuple[float, float]:
    return max([weight.bits for weight in weights]), max([weight.novelty_bits for weight in weights])


def _flagged(scores: Scores, thresholds: Thresholds) -> int:
    return sum(sessions for score, sessions in scores.items() if thresholds.are_passed(*score))


def _least_bits(budget: float) -> float:
    """However quiet the history, nothing is high whose chance is above twice the budget."""
    return round(max(0.0, log2(1 / (2 * budget))), 2)


def _thresholds(scores: Scores, sessions: int, new_work: Scores, sampled: int, budget: float) -> Thresholds:
    """A new tool or target has first call on half of the budget, so that noise in the rest cannot hide one."""
    # A further session passes the score of rank r among n with a chance of r / (n + 1).
    rank = budget * (sessions + 1)
    novelty_bits = max(
        _at_rank([(novelty, n) for (_, novelty), n in scores.items()], rank / 2), _least_bits(budget / 4)
    )
    rest = [(bits, n) for (bits, novelty), n in scores.items() if novelty <= novelty_bits]
    bits = _at_rank(rest, rank - scores.total() + sum(n for _, n in rest))
    new_bits = _at_rank([(bits, n) for (bits, _), n in new_work.items()], NEW_WORK_BUDGETS * budget * sampled)
    return Thresholds(max(bits, new_bits, _least_bits(budget)), novelty_bits)


def _at_rank(scores: list[tuple[float, int]], rank: float) -> float:
    """The score of this rank from the top, which may lie between two. Sessions that are not listed scored 0."""
    passed, above = 0, None
    for bits, sessions in [*sorted(scores, reverse=True), (0.0, sys.maxsize)]:
        if passed + sessions >= rank:
            break
        passed, above = passed + sessions, bits
    return bits if above is None else round(bits + (above - bits) * max(0.0, passed + 1 - rank), 2)


def learn(actions: Iterable[Event], rules: Rules, budget: float = DEFAULT_BUDGET) -> list[Learned]:
    """What is usual for each agent, by name. Each session's actions must come together, in order."""
    with closing(_RunFile()) as runs:
        counting = _Counting(rules, runs)
        counting.count(actions)
        agents = sorted(counting.agents.items())
        trials = {name: _Trial(name, agent) for name, agent in agents if agent.counter.sessions >= FEWEST_SESSIONS}
        for run in runs:
            if run.agent in trials:
                trials[run.agent].judge(run)
    return [
        trials.pop(name).finish(budget) if name in trials else Learned(name, agent.counter.sessions, agent.actions)
        for name, agent in agents
    ]
