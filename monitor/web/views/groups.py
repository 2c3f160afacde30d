"""Flags of one shape as one group, and the narrowest rule that would have spared them."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from msgspec import Struct

from monitor.checks.tools import config_line
from monitor.web.views.sessions import HeldSession, HeldSessions
from monitor.web.views.signatures import HeldSignature, Shape

TREND_STEPS = 24
_MOST_PATTERNS = 12

# What to do about a concern that no new line takes away. The first that a group has speaks for it.
_ADVICE = {
    "forbidden": "Your own `only` or `max` forbids this. If the limit is wrong, change it in the config file",
    "sensitive": "The config file marks the tool as `sensitive`. If that is wrong, take the mark away",
    "anomaly": "Add the tool to the scope's capabilities, or stop claiming that the self-model is complete",
    "unrelated": "A second opinion raised this, and no rule overrides one",
}
_PLAN = "The call acts, so no line spares it safely. Have the agent plan it, or learn a baseline of its plans"
_LEARN = "No line spares these calls. If this work is now usual, learn the baseline again"
_NO_VALUES = "With `--include-args` the monitor can name the targets to allow"
_TOO_MANY = "The targets vary too much to be listed. A baseline learns where new ones are usual"


class Remedy(Struct):
    advice: str  # commands stand between backticks
    lines: list[str] = []  # for the config file
    spares: int = 0  # how many of the group's calls those lines cover
    calls: int = 0


class Group(Struct):
    id: str
    agent: str
    operation: str | None
    concerns: tuple[str, ...]
    origin: str | None
    unjudged: str | None
    reason: str | None  # of its latest flag
    tools: list[str]
    # Sessions, with those that were let go.
    waiting: int
    cleared: int
    confirmed: int
    refused: bool  # none of the calls that are waiting ran
    latest: float
    trend: list[int]  # sessions in each of `TREND_STEPS` equal times
    remedy: Remedy | None

    @property
    def urgency(self) -> tuple[bool, bool, bool, bool, bool, int, str]:
        """The most urgent sorts first."""
        always_cleared = self.cleared > 0 and not self.confirmed
        unmodeled, forbidden = self.unjudged == "unmodeled", "forbidden" in self.concerns
        size = self.waiting or self.cleared + self.confirmed
        return not self.waiting, unmodeled, self.refused, always_cleared, not forbidden, -size, self.id


def groups(sessions: Iterable[HeldSession], span: tuple[float, float] | None = None) -> list[Group]:
    """Most urgent first. The trends cover `span`, or else the time of all the groups' sessions."""
    by_shape = defaultdict(list)
    for session in sessions:
        for shape in session.shapes:  # all of them, so that one cannot hide behind another
            by_shape[shape].append(session)
    decided = defaultdict(Counter, {shape: Counter(each.decision for each in own) for shape, own in by_shape.items()})
    for earlier, count in (+sessions.left_out).items() if isinstance(sessions, HeldSessions) else ():
        for shape in earlier.shapes:
            decided[shape][earlier.decision] += count
    times = [session.ts for own in by_shape.values() for session in own]
    start, end = span or (min(times, default=0.0), max(times, default=0.0))
    width = max(end - start, 1) / TREND_STEPS
    found = []
    for shape, decisions in decided.items():
        own, group_id = by_shape.get(shape, []), shape.id
        calls = [(session, each) for session in own for each in session.signatures if each.group == group_id]
        refusals = {each.refused for session, each in calls if not session.decision}
        steps = Counter(min(int((session.ts - start) // width), TREND_STEPS - 1) for session in own)
        reason = calls[-1][1].reason if calls else own[-1].flag.reason if own and own[-1].flag else None
        found.append(
            Group(
                group_id,
                *shape,
                reason=reason,
                tools=sorted({each.tool for _, each in calls}),
                waiting=decisions[None],
                cleared=decisions["cleared"],
                confirmed=decisions["confirmed"],
                refused=refusals == {True} and decisions[None] == sum(not session.decision for session in own),
                latest=max((session.ts for session in own), default=0.0),
                trend=[steps[step] for step in range(TREND_STEPS)],
                remedy=_remedy(shape, calls) if calls else None,
            )
        )
    return sorted(found, key=lambda group: group.urgency)


def _remedy(shape: Shape, calls: Sequence[tuple[HeldSession, HeldSignature]]) -> Remedy:
    """No line is offered that would spare a call of a confirmed session."""
    if advice := next((text for concern, text in _ADVICE.items() if concern in shape.concerns), None):
        return Remedy(advice)
    confirmed = [each for session, each in calls if session.decision == "confirmed"]
    # Once a person has cleared some, the rule is for those alone.
    harmless = [each for session, each in calls if session.decision == "cleared"]
    harmless = harmless or [each for session, each in calls if session.decision is None]
    if not harmless:
        return Remedy("Every one was confirmed, so none should be spared")
    if "unplanned_effect" in shape.concerns:
        assumed = all(each.effect_source == "default" and not each.concern_args for _, each in calls)
        if confirmed or not assumed or any(each.targets for _, each in calls):
            return Remedy(_PLAN)
        advice = "Its name does not say what it does, so it is taken to act. If it reaches nobody and is easily undone"
        settings = dict.fromkeys((each.tool for each in harmless), 'effect = "writes"')
        return Remedy(f"{advice}, say so", _lines(shape.agent, settings), len(harmless), len(calls))
    if not any(each.arguments for each in harmless) and any(each.concern_args for each in harmless):
        return Remedy(_NO_VALUES)
    real = {pattern for each in confirmed for pattern in each.allow}
    spared = [each for each in harmless if each.allow and real.isdisjoint(each.allow)]
    allowed: defaultdict[str, set[str]] = defaultdict(set)
    for each in spared:
        allowed[each.tool].update(each.allow)
    if not spared or sum(map(len, allowed.values())) > _MOST_PATTERNS:
        return Remedy(_TOO_MANY if spared else _LEARN)
    settings = {tool: f"allow = {json.dumps(sorted(own), ensure_ascii=False)}" for tool, own in allowed.items()}
    advice = "If you know that each target is fine, allow them. Other targets that a plan leaves open are then flagged"
    if shape.origin == "text":
        advice = f"These targets came from free text, as those of an injected instruction would. {advice}"
    return Remedy(advice, _lines(shape.agent, settings), len(spared), len(calls))


def _lines(agent: str, settings: dict[str, str]) -> list[str]:
    """A `*` in a name would make the line speak of other agents or tools too."""
    return [
        "agents" + config_line(agent, config_line(tool, setting)).removeprefix("tools")
        for tool, setting in sorted(settings.items())
        if "*" not in agent + tool
    ]
