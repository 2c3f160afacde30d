"""What `divmon learn` prints. It names tools, arguments and sessions, and never a target or a value."""

from collections.abc import Iterator, Sequence

from monitor.baseline.learner import FEWEST_SESSIONS, Learned
from monitor.core.judging import habits
from monitor.core.judging.baseline import Baseline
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
    tools = list(habits.tools_of(baseline.habits))
    for verb, acts in (("act", True), ("read", False)):
        if names := [tool for tool in tools if (tool in learned.acting_tools) == acts]:
            more = f" and {len(names) - _MOST_LISTED:,} more" if len(names) > _MOST_LISTED else ""
            yield f"  Tools that {verb}: {', '.join(names[:_MOST_LISTED])}{more}"
    targets = list(_targets(baseline, tools))
    if targets:
        yield "  Targets:"
        yield from targets[:_MOST_LISTED]
    if len(targets) > _MOST_LISTED:
        yield f"    and {len(targets) - _MOST_LISTED:,} more"
    yield (
        f"  It would flag {percent(learned.flagged / learned.sessions)} of held-out sessions "
        f"({learned.flagged:,} of {learned.sessions:,}; the budget is {percent(baseline.budget)})."
    )
    if learned.new_work_share is not None and learned.new_work_share > baseline.budget:
        yield f"  Of sessions with a new kind of task it may flag up to {percent(learned.new_work_share)}."
    if learned.sessions * baseline.budget < 2:
        yield f"  This is little history for that budget. Learn again from {round(2 / baseline.budget):,} or more."
    if learned.oddest:
        yield "  The oddest sessions of this history. If one is an incident, learn again with --without SESSION:"
    for odd in learned.oddest:
        yield f"    {'high' if odd.high else 'low '}  {odd.session_id}: {odd.reason}"


def _targets(baseline: Baseline, tools: list[str]) -> Iterator[str]:
    known = set(tools)
    for subject, habit in baseline.habits.get("target", {}).items():
        words = subject.split(" ")
        tool = next((name for end in range(len(words), 0, -1) if (name := " ".join(words[:end])) in known), "")
        found = habits.surprise(baseline.habits, ("target", subject, ""), habits.uses_of(baseline.habits, tool))
        if found is None:
            continue
        if baseline.thresholds.are_passed(round(found.bits, 2), round(found.bits, 2)):
            verdict = "a new one is high"
        elif found.bits < habits.USUAL_BITS:
            verdict = "new ones are usual"
        else:
            verdict = "a new one is high only with other evidence"
        many = counted(len(habit.counts), "target") if habit.counts else "many targets"
        argument = subject.removeprefix(tool).strip()
        yield f"    {tool}({argument}): {many} in {counted(found.among, 'session')}; {verdict}"
