"""Checks of a sample of records: whether predictions can meet their actions, and are predictions at all.

Each agent is judged alone, so that healthy ones do not hide another. The two streams' samples may start at different
times, so only sessions that are in both count, and a finding needs a pattern in nearly all of them.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from math import inf
from operator import attrgetter
from statistics import median

import msgspec

from monitor.checks.finding import Finding, Level, gravest_first, span
from monitor.core.records.arguments import arguments
from monitor.core.records.types import NO_ARGS, Event, Record, SessionEnd, time_of
from monitor.core.rules import Rules
from monitor.core.session import UNKNOWN
from monitor.wording import counted

_ENOUGH_SESSIONS = 3
_ENOUGH_ACTIONS = 20
_NEARLY_ALL = 0.9
_COPIED_SHARE = 0.99
_COPIED_SECONDS = 0.1  # a call that is known this shortly before it runs was not foreseen
_MOST_FINDINGS = 10
_encode = msgspec.json.Encoder(order="sorted").encode


@dataclass
class _SampledSession:
    predictions: list[Event] = field(default_factory=list)
    actions: list[Event] = field(default_factory=list)
    end: SessionEnd | None = None


def check(sample: Sequence[Record], rules: Rules, covered_since: float = -inf) -> Iterator[Finding]:
    """The sample has all the records of both streams that reached Kafka after `covered_since`."""
    sessions: dict[str, _SampledSession] = defaultdict(_SampledSession)
    for record in sorted(sample, key=time_of):
        session = sessions[record.session_id]
        if isinstance(record, Event):
            (session.actions if record.is_action else session.predictions).append(record)
        elif isinstance(record, SessionEnd):
            session.end = record
    agents: dict[str, list[_SampledSession]] = defaultdict(list)
    for session in sessions.values():
        events: list[Event] = [*session.predictions, *session.actions]
        if events:
            agents[next((event.agent for event in events if event.agent), UNKNOWN)].append(session)

    shared = sum(1 for session in sessions.values() if session.predictions and session.actions)
    if not shared:
        yield from _strangers(list(sessions.values()), covered_since, "fail")
        return
    found = [
        finding._replace(message=f"agent {agent}: {finding.message}")
        for agent, own in sorted(agents.items())
        for finding in _judge(own, covered_since, rules)
    ]
    found = gravest_first(*found)
    yield from found[:_MOST_FINDINGS] or [Finding("ok", "pairing", f"no fault shows in {counted(shared, 'session')}")]
    if rest := found[_MOST_FINDINGS:]:
        yield Finding("warn", "pairing", f"and {len(rest):,} more findings", "mend those above, and ask again")


def _judge(sessions: list[_SampledSession], covered_since: float, rules: Rules) -> Iterator[Finding]:
    both = [session for session in sessions if session.predictions and session.actions]
    if not both:
        yield from _strangers(sessions, covered_since, "warn")
        return
    if example := _never_meet(both, attrgetter("step")):
        remedy = "give a prediction and its action the same `step`, or leave it out of one of them"
        yield Finding("fail", "pairing", f"steps never meet ({example})", remedy)
    elif shift := _shift(both):
        message = f"an action's step is one {'more' if shift > 0 else 'less'} than its prediction's"
        yield Finding("fail", "pairing", message, "count steps from the same number on both sides")
    stepless = [session for session in both if not _values(session.actions, attrgetter("step"))]
    if example := _never_meet(stepless, attrgetter("agent")):
        message = f"the two sides name different agents, so they cannot pair ({example})"
        yield Finding("fail", "pairing", message, "use one `agent` on both sides, or leave it out of the actions")
    if example := _never_meet(both, attrgetter("action")):
        message = f"action names never meet ({example})"
        yield Finding("warn", "pairing", message, "names are compared exactly; spell them alike on both sides")
    yield from _timing(both, rules)
    yield from _copies(both)


def _strangers(sessions: list[_SampledSession], covered_since: float, level: Level) -> Iterator[Finding]:
    """For sessions none of which is in both samples."""
    ours = [session.predictions[0] for session in sessions if session.predictions]
    theirs = [session.actions[0] for session in sessions if session.actions]
    # Both must have begun sessions in a stretch of time that both samples cover.
    covered = all(any(first.ts + _delay(first) >= covered_since - 60 for first in side) for side in (ours, theirs))
    if covered and min(len(ours), len(theirs)) >= _ENOUGH_SESSIONS:
        example = f"predictions have {ours[-1].session_id!r}, actions {theirs[-1].session_id!r}"
        yield Finding(level, "pairing", f"session ids never meet ({example})", "use one `session_id` on both sides")


def _values(events: Iterable[Event], read: Callable[[Event], Hashable]) -> list[Hashable]:
    return [value for value in map(read, events) if value not in (None, "")]


def _never_meet(sessions: list[_SampledSession], read: Callable[[Event], Hashable]) -> str | None:
    """An example, if both sides have this field but hardly ever a value of it in common."""
    sides = [(_values(session.predictions, read), _values(session.actions, read)) for session in sessions]
    sides = [(ours, theirs) for ours, theirs in sides if ours and theirs]
    apart = [(ours, theirs) for ours, theirs in sides if set(ours).isdisjoint(theirs)]
    enough = len(apart) >= _ENOUGH_SESSIONS or sum(min(map(len, both)) for both in apart) >= _ENOUGH_ACTIONS
    if enough and len(apart) >= _NEARLY_ALL * len(sides):
        return f"predictions have {apart[0][0][0]!r}, actions {apart[0][1][0]!r}"
    return None


def _shift(sessions: list[_SampledSession]) -> int:
    """1 or -1 if names agree far better once the predictions' steps are moved by that much."""
    agreeing = {0: 0, 1: 0, -1: 0}
    for session in sessions:
        predicted = {(each.step, each.action) for each in session.predictions}
        for action in session.actions:
            if isinstance(action.step, int):
                for shift in agreeing:
                    agreeing[shift] += (action.step - shift, action.action) in predicted
    best = max(agreeing, key=agreeing.__getitem__)
    return best if agreeing[best] >= max(_ENOUGH_ACTIONS, 2 * agreeing[0]) else 0


def _timing(sessions: list[_SampledSession], rules: Rules) -> Iterator[Finding]:
    pairs = [pair for session in sessions for pair in _evident_pairs(session)]
    one_clock = "stamp both from one clock, in one zone"
    if len(pairs) >= _ENOUGH_SESSIONS:
        early = median(prediction.ts - action.ts for prediction, action in pairs)
        stepped = all(prediction.step is not None and action.step is not None for prediction, action in pairs)
        if early > (rules.grace if stepped else 0):
            message = f"actions are stamped {span(early)} before their predictions, too early to pair"
            yield Finding("fail", "clocks", message, f"{one_clock}, and predict before acting")
            return
        slower = median(_delay(action) - _delay(prediction) for prediction, action in pairs)
        if slower > rules.grace:
            message = f"actions take {span(slower)} longer than predictions to reach Kafka, which is past the grace"
            yield Finding("warn", "clocks", message, "export actions sooner, or raise --grace")
    overruns = [session.actions[0].ts - session.end.ts for session in sessions if session.end]
    if len(overruns) >= _ENOUGH_SESSIONS and (overrun := median(overruns)) > rules.grace:
        message = f"actions are stamped {span(overrun)} after their session's end, too late to pair"
        yield Finding("fail", "clocks", message, one_clock)


def _evident_pairs(session: _SampledSession) -> Iterator[tuple[Event, Event]]:
    """Pairs that show without a clock: by a step, or failing steps by a call, that each side has just once."""
    stepped = all(_values(side, attrgetter("step")) for side in (session.predictions, session.actions))
    key = attrgetter("step") if stepped else _call
    ours, theirs = _grouped(session.predictions, key), _grouped(session.actions, key)
    for value in ours.keys() & theirs.keys() - {None}:
        if len(ours[value]) == len(theirs[value]) == 1:
            yield ours[value][0], theirs[value][0]


def _copies(sessions: list[_SampledSession]) -> Iterator[Finding]:
    leads, judged = [], 0
    for session in sessions:
        calls = _grouped(session.predictions, _call)
        first, last = session.predictions[0].ts, session.predictions[-1].ts
        for action in session.actions:
            if first - _COPIED_SECONDS <= action.ts <= last + _COPIED_SECONDS:  # else the sample may lack its own
                judged += 1
                if same := calls.get(_call(action)):
                    at = bisect_left(same, action.ts, key=time_of)
                    leads.append(min(abs(action.ts - each.ts) for each in same[max(0, at - 1) : at + 1]))
    if judged >= _ENOUGH_ACTIONS and len(leads) >= _COPIED_SHARE * judged and median(leads) < _COPIED_SECONDS:
        message = f"{len(leads):,} of {judged:,} actions have a prediction that is the very same call, made within"
        message += f" {median(leads) * 1000:.0f} ms; a copy of a tool call can never diverge from it"
        remedy = "have the model state its calls before it reads tool output, with the SDK's planning tool"
        yield Finding("warn", "pairing", message, remedy)


def _grouped(events: Sequence[Event], key: Callable[[Event], Hashable]) -> dict[Hashable, list[Event]]:
    groups: dict[Hashable, list[Event]] = defaultdict(list)
    for event in events:
        groups[key(event)].append(event)
    return groups


def _call(event: Event) -> Hashable:
    return event.action, None if event.args == NO_ARGS else _encode(arguments(event))


def _delay(event: Event) -> float:
    """How long it took to reach Kafka. A file does not tell."""
    return 0.0 if event.source.timestamp is None else float(event.source.timestamp / 1000 - event.ts)
