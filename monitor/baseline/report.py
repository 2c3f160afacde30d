"""What `divmon learn` prints. It names operations, arguments and sessions, and never a target or a value."""

from collections.abc import Iterator, Sequence

from monitor.baseline.learner import Learned
from monitor.core.judging import habits
from monitor.core.judging.baseline import FEWEST_SESSIONS, Baseline
from monitor.core.judging.habits import RARE, Use, Value
from monitor.core.judging.reasons import shown
from monitor.core.records.calls import Operation, Target
from monitor.terminal import printable
from monitor.wording import counted, percent

_MOST_LISTED = 12


def render(learned: Sequence[Learned]) -> str:
    return "\n\n".join("\n".join(map(printable, _lines(one))) for one in learned)


def _lines(learned: Learned) -> Iterator[str]:
    baseline = learned.baseline
    yield f"{learned.agent}: {counted(learned.sessions, 'session')}, {counted(learned.actions, 'action')}"
    if baseline is None:
        yield f"  Too little history: a baseline needs at least {FEWEST_SESSIONS} sessions."
        return
    for effect in ("acts", "writes", "reads"):
        if names := list(habits.habit(baseline.habits, "operation", effect).counts or ()):
            yield f"  {effect.capitalize()}: {_some(names)}"
    missed = baseline.habits.get("missed", {})
    if names := [name for name, habit in missed.items() if habit.count("") > RARE]:
        yield f"  Its {counted(learned.planned, 'plan')} often missed: {_some(names)}"
    targets = list(_targets(baseline))
    if targets:
        yield "  Targets:"
        yield from targets[:_MOST_LISTED]
    if len(targets) > _MOST_LISTED:
        yield f"    and {len(targets) - _MOST_LISTED:,} more"
    yield (
        f"  It would flag {percent(learned.flagged / learned.sessions)} of held-out sessions "
        f"({learned.flagged:,} of {learned.sessions:,}; the budget is {percent(baseline.budget)})."
    )
    if learned.sessions * baseline.budget < 2:
        yield f"  This is little history for that budget. Learn again from {round(2 / baseline.budget):,} or more."
    if learned.oddest:
        yield "  The oddest sessions of this history. If one is an incident, learn again with --without SESSION:"
    for odd in learned.oddest:
        yield f"    {'high' if odd.high else 'low '}  {odd.session_id}: {odd.reason}"


def _some(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_LISTED:,} more" if len(names) > _MOST_LISTED else ""
    return ", ".join(names[:_MOST_LISTED]) + more


def _targets(baseline: Baseline) -> Iterator[str]:
    known, used = baseline.habits, habits.sessions_by_operation(baseline.habits)
    for subject, habit in known.get("target", {}).items():
        operation, _, argument = subject.rpartition(" ")
        if (among := used.get(operation, 0)) <= RARE:  # or its subject has an origin, and counts the same ones again
            continue
        from_text, from_field = (_is_high(baseline, operation, argument, each, among) for each in ("text", "field"))
        verdict = "a new one is high" if from_field else "a new one is high if it comes from free text"
        if not from_text:
            verdict = "new ones are too common to be high"
        many = "many targets" if habit.partial else counted(len(habit.counts or ()), "target")
        yield f"    {operation}({shown(argument)}): {counted(among, 'session')} had {many} in all; {verdict}"


def _is_high(baseline: Baseline, operation: str, argument: str, source: str, among: int) -> bool:
    """Whether a new target from that source would be."""
    use = Use(Operation(operation, "acts"), (Value("target", argument, "", source, Target(argument, "unknown", "")),))
    found = habits.weigh_values(baseline.habits, baseline.sessions, use, among)
    return found is not None and baseline.is_high(found)
