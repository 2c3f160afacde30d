"""Learning each agent's baseline from its past actions, and from what its plans missed.

One pass counts traits, and keeps what each session did that could harm in a temporary file. A second judges each
session by the habits of all the others. The threshold is then the lowest at which they stay within the budget.
"""

import heapq
import sys
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import groupby
from math import inf, log2
from operator import attrgetter
from typing import NamedTuple

import msgspec
from msgspec import Struct, field
from xxhash import xxh3_64_hexdigest

from monitor.baseline.counting import Room, TraitCounter
from monitor.core.calls.describe import describe
from monitor.core.judging import habits, reasons
from monitor.core.judging.baseline import FEWEST_SESSIONS, FORMAT, Baseline, Baselines
from monitor.core.judging.habits import Trait, Use
from monitor.core.judging.misses import misses
from monitor.core.judging.plan_names import Plan, add_call
from monitor.core.profiles import Profiles
from monitor.core.records.calls import Call
from monitor.core.records.types import NO_ARGS, Event, Origin
from monitor.core.rules import Rules
from monitor.core.session import UNKNOWN, Named
from monitor.errors import DivmonError

DEFAULT_BUDGET = 0.02
MOST_AGENTS = 10_000
ODDEST = 5
_LONGEST_SESSION = 20_000  # events; a session with more is counted as several
_IN_MEMORY = 8 << 20  # bytes of the temporary file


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
    flagged: int = 0  # of the sessions, each judged without itself
    planned: int = 0  # the sessions that had a plan
    oddest: tuple[OddSession, ...] = ()


class _Run(Struct, array_like=True, gc=False):
    """What one agent did in one session that could harm, each with its tool."""

    agent: str
    session_id: str
    uses: list[tuple[str, Use]]


class _RunFile(tempfile.SpooledTemporaryFile[bytes]):
    """It has no name and only this user can open it, as it holds targets."""

    def add(self, run: _Run) -> None:
        try:
            self.write(msgspec.json.encode(run) + b"\n")
        except OSError as error:
            raise DivmonError(f"cannot write to {tempfile.gettempdir()}: {error.strerror}; set TMPDIR") from None

    def runs(self) -> Iterator[_Run]:
        self.seek(0)
        return map(msgspec.json.Decoder(_Run).decode, self)


class _Agent:
    def __init__(self, room: Room) -> None:
        self.counter = TraitCounter(room)
        self.actions = self.planned = 0


class _Part(Struct, gc=False):
    """One agent's part in one session. Its dicts are ordered sets, so that learning does not depend on hashing."""

    actions: int = 0
    planned: bool = False
    traits: dict[Trait, None] = {}
    uses: dict[tuple[str, Use], None] = {}

    def add(self, action: Event, call: Call, plan: Plan | None) -> None:
        self.actions += 1
        traits = [trait for operation in call.operations for trait in habits.operation_traits(operation)]
        if action.args != NO_ARGS and len(action.args) > len(b"{}"):
            traits.append(("form", "", "hashed" if habits.is_hashed(action) else "plain"))
        for use in habits.uses_in(action, call):
            traits += habits.value_traits(use)
            self.uses[action.action, use] = None
        if plan is not None:
            self.planned = True
            traits += [
                habits.missed_trait(miss)
                for miss in misses(action.action, call, action.origins or {}, plan)
                if miss.concern
            ]
        self.traits |= dict.fromkeys(traits)


class _Session(Struct, gc=False):
    id: str
    events: int = 0
    named: Named = field(default_factory=Named)
    parts: dict[str, _Part] = {}


class _Counting:
    """The first pass."""

    def __init__(self, rules: Rules, runs: _RunFile) -> None:
        self.agents: dict[str, _Agent] = {}
        self._rule_of = Profiles(rules).tool
        self._ttl = rules.session_ttl
        self._runs = runs
        self._room = Room()

    def count(self, events: Iterable[Event]) -> None:
        for session_id, own in groupby(events, attrgetter("session_id")):
            session, name, last = _Session(session_id), UNKNOWN, None
            for event in own:
                if last and event.ts == last.ts and _repeats(event, last):
                    continue
                if last and (event.ts - last.ts > self._ttl or session.events > _LONGEST_SESSION):
                    self._end(session)
                    session = _Session(session_id)
                last, name = event, event.agent or name
                if not event.refused:
                    self._add(session, name, event)
            self._end(session)

    def _add(self, session: _Session, agent: str, event: Event) -> None:
        session.events += 1
        call = describe(event, self._rule_of(agent, event.action))
        if event.is_action:
            part = session.parts.get(agent) or session.parts.setdefault(agent, _Part())
            part.add(event, call, Plan(session.named) if session.named.operations else None)
        else:
            add_call(session.named, event.action, call)

    def _end(self, session: _Session) -> None:
        for name, part in session.parts.items():
            if name not in self.agents and len(self.agents) >= MOST_AGENTS:
                remedy = "`agent` should name a kind, not one run"
                raise DivmonError(f"the actions name over {MOST_AGENTS:,} agents; {remedy}")
            agent = self.agents.get(name) or self.agents.setdefault(name, _Agent(self._room))
            agent.counter.add(part.traits)
            agent.actions += part.actions
            agent.planned += part.planned
            if part.uses:
                self._runs.add(_Run(name, session.id, list(part.uses)))


def _repeats(action: Event, last: Event) -> bool:
    """Whether it is the same record, delivered again."""
    said = attrgetter("is_action", "action", "id", "step", "args")
    return said(action) == said(last) and (action.id is not None or action.step is not None)


class _Trial:
    """The second pass, for one agent."""

    def __init__(self, name: str, agent: _Agent, budget: float) -> None:
        self._agent = agent
        self.others = Baseline(
            schema=FORMAT,
            id="",
            agent=name,
            valid_from=0.0,
            sessions=agent.counter.sessions - 1,
            budget=budget,
            threshold=inf,
            habits=agent.counter.habits(held_out=1),
        )
        self._scores: Counter[float] = Counter()  # the sessions by their most bits; infinite if high at any threshold
        self._oddest: list[tuple[float, str, str]] = []

    def judge(self, run: _Run) -> None:
        others = self.others
        weighed = [(tool, habits.weigh(others.habits, others.sessions, use)) for tool, use in run.uses]
        scored = [(inf if others.is_high(found) else found.bits, tool, found) for tool, found in weighed if found]
        if not scored:
            return
        bits, tool, found = max(scored, key=lambda each: each[0])
        self._scores[bits] += 1
        if len(self._oddest) < ODDEST or bits > self._oddest[0][0]:
            value = found.value
            origins = {value.argument: Origin(value.source)} if value and value.source else {}  # type: ignore[arg-type]
            entry = bits, run.session_id, reasons.of_surprise(tool, found, origins)
            (heapq.heappush if len(self._oddest) < ODDEST else heapq.heappushpop)(self._oddest, entry)

    def threshold(self, own: int = 0) -> float:
        """`own` is 1 for a session that is itself among the scores, which its own must not raise."""
        # A further session passes the score of rank r among n with a chance of r / (n + 1).
        budget = self.others.budget
        rank = budget * (self._agent.counter.sessions + 1 - own)
        # New operations that act are high at any threshold, and the chance of one is never zero.
        rank -= max(self._scores[inf], 1)
        scores = [(bits, sessions) for bits, sessions in self._scores.items() if bits < inf]
        return max(_at_rank(scores, max(rank, 1) + own), _least_bits(budget))

    def finish(self) -> Learned:
        agent, threshold = self._agent, self.threshold()
        sessions = agent.counter.sessions
        if sessions < FEWEST_SESSIONS:
            return Learned(self.others.agent, sessions, agent.actions)
        baseline = _named(self.others, sessions=sessions, threshold=threshold, habits=agent.counter.habits())
        oddest = [
            OddSession(bits, session_id, text, bits > threshold)
            for bits, session_id, text in sorted(self._oddest, reverse=True)
            if bits > _least_bits(baseline.budget)
        ]
        flagged = sum(count for bits, count in self._scores.items() if bits > threshold)
        return Learned(baseline.agent, sessions, agent.actions, baseline, flagged, agent.planned, tuple(oddest))


def _named(baseline: Baseline, **changes: object) -> Baseline:
    """With these changes, and an id that is a digest of it all."""
    baseline = msgspec.structs.replace(baseline, **changes)
    baseline.id = "baseline-" + xxh3_64_hexdigest(msgspec.json.encode(baseline))[:12]
    return baseline


def _least_bits(budget: float) -> float:
    """However quiet the history, nothing is high whose chance is above twice the budget."""
    return round(max(0.0, log2(1 / (2 * budget))), 2)


def _at_rank(scores: list[tuple[float, int]], rank: float) -> float:
    """The score of this rank from the top, which may lie between two. Sessions that are not listed scored 0."""
    passed, above = 0, None
    for bits, sessions in [*sorted(scores, reverse=True), (0.0, sys.maxsize)]:
        if passed + sessions >= rank:
            break
        passed, above = passed + sessions, bits
    return bits if above is None else round(bits + (above - bits) * max(0.0, passed + 1 - rank), 2)


def _trials(events: Iterable[Event], rules: Rules, budget: float) -> list[_Trial]:
    """One for each agent, by name."""
    with _RunFile(_IN_MEMORY) as runs:
        counting = _Counting(rules, runs)
        counting.count(events)
        trials = {name: _Trial(name, agent, budget) for name, agent in sorted(counting.agents.items())}
        for run in runs.runs():
            trials[run.agent].judge(run)
    return list(trials.values())


def learn(events: Iterable[Event], rules: Rules, budget: float = DEFAULT_BUDGET) -> list[Learned]:
    """What is usual for each agent. Each session's actions, and predictions if any, must come together, in order."""
    return [trial.finish() for trial in _trials(events, rules, budget)]


def held_out(events: Iterable[Event], rules: Rules, budget: float = DEFAULT_BUDGET) -> Baselines:
    """Baselines that judge each of these sessions, and no other, as if they had been learned without it.

    They are made however few the sessions, so that an operation which acts in only one of them is high.
    """
    trials = _trials(events, rules, budget)
    return Baselines(_named(trial.others, threshold=trial.threshold(own=1)) for trial in trials)
