"""Checks of the outcomes' counts: whether the rates rest on anything that was compared."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from monitor.checks.finding import Finding, gravest_first
from monitor.core.records.outcomes import CALLS, PAIRED
from monitor.core.results import OutcomeKey, Stream
from monitor.wording import counted

LEARN = "run `divmon learn --publish` to learn what is usual from the past actions"
_RECORD_ARGUMENTS = (
    "record each call's arguments under `args`, or say where they are under [fields.actions] in --config"
)
_ENOUGH_PAIRS = 20
_MOST_NAMED = 3


def check(counts: Iterable[tuple[OutcomeKey, int]], learn: str = LEARN) -> list[Finding]:
    """The gravest come first. After a `fail`, the rates do not mean what they seem to.

    `learn` is what the owner of an unmodeled agent should run.
    """
    agents: dict[str, Counter[str]] = defaultdict(Counter)
    fleet: Counter[str] = Counter()
    tools: dict[tuple[str, str], Counter[bool]] = defaultdict(Counter)  # by whether a call lacked its arguments
    for kind, count in counts:
        if kind.outcome in ("usual_action", "unusual_action"):
            tools[kind.agent, kind.action][kind.unchecked == "no_args"] += count
        for own in (agents[kind.agent], fleet):
            own[kind.outcome] += count
            own["unmodeled"] += count * is_unmodeled(kind)
            own["pairs"] += count * (kind.outcome in PAIRED)
            own["no_args"] += count * (kind.unchecked == "no_args" and kind.outcome in PAIRED)
            own["masked"] += count * (kind.unchecked == "masked" and kind.outcome in PAIRED)
    # Where the two sides never met, the actions are unmodeled for that reason, and a baseline is not the remedy.
    return gravest_first(
        *(list(_unpaired(fleet)) or _unmodeled(fleet, agents, learn)), *_uncompared(agents), *_bare(tools)
    )


def is_unmodeled(kind: OutcomeKey) -> bool:
    """Whether such an action had neither a plan nor a baseline to be compared with."""
    return kind.unjudged or kind.outcome == "unmodeled_action"


def confidences(unfit: int, fit: int) -> Iterator[Finding]:
    """From how many predictions state a confidence that cannot be used, and how many one that can."""
    if unfit > fit:
        message = (
            f"{unfit:,} of {counted(unfit + fit, 'confidence')} are not from 0 to 1, so calibration leaves them out"
        )
        yield Finding("fail", "confidence", message, 'if they run from 0 to 100, write 80 as 0.8 or as "80%"')


def rejections(lost: Counter[Stream], accepted: Counter[Stream]) -> Iterator[Finding]:
    for stream, count in sorted(lost.items()):
        if count > accepted[stream]:
            message = f"{count:,} of {count + accepted[stream]:,} {stream} were rejected, so most were never compared"
            yield Finding("fail", "format", message, "mend the lines that standard error names")


def _actions(outcomes: Counter[str]) -> int:
    return sum(outcomes[name] for name in CALLS)


def _unpaired(fleet: Counter[str]) -> Iterator[Finding]:
    unfulfilled, actions = fleet["unfulfilled_prediction"], _actions(fleet)
    if not unfulfilled or fleet["pairs"]:
        return
    predictions = counted(unfulfilled, "prediction")
    if actions:
        message = f"nothing was compared: {predictions} and {counted(actions, 'action')} made no pair"
        yield Finding("fail", "pairing", message, "use the same `session_id`, `agent` and `step` on both sides")
    else:
        message = f"nothing was compared: there is no action for {predictions}"
        yield Finding("fail", "pairing", message, "check that the agents' actions are recorded, and where they go")


def _unmodeled(fleet: Counter[str], agents: dict[str, Counter[str]], learn: str) -> Iterator[Finding]:
    names = sorted(name for name, own in agents.items() if 2 * own["unmodeled"] > _actions(own))
    if names:
        unmodeled, actions = fleet["unmodeled"], _actions(fleet)
        message = f"{unmodeled:,} of {counted(actions, 'action')} had no prediction or baseline to be compared with"
        yield Finding(
            "fail" if 2 * unmodeled > actions else "warn", "unmodeled", f"{message} ({_agents(names)})", learn
        )


def _uncompared(agents: dict[str, Counter[str]]) -> Iterator[Finding]:
    same_name = {name: own["matched"] + own["different_args"] for name, own in agents.items()}
    if names := sorted(name for name, own in agents.items() if 2 * own["no_args"] > same_name[name]):
        message = f"predictions name arguments that the actions lack, so only names were compared ({_agents(names)})"
        yield Finding("fail", "arguments", message, _RECORD_ARGUMENTS)
    if names := sorted(name for name, own in agents.items() if 2 * own["masked"] > same_name[name]):
        message = f"a tracer masked arguments of most calls, and those were not compared ({_agents(names)})"
        yield Finding("warn", "masks", message, "have the tracer keep them, or name them in the tool's `ignore_args`")
    if names := sorted(name for name, own in agents.items() if own["pairs"] >= _ENOUGH_PAIRS and not same_name[name]):
        message = f"no action had the name that was predicted ({_agents(names)})"
        yield Finding("warn", "names", message, "names are compared exactly; spell them alike on both sides")


def _bare(tools: dict[tuple[str, str], Counter[bool]]) -> Iterator[Finding]:
    """Only some tools' arguments matter, so a failure is a tool that has lost most of its own."""
    if bare := {key: calls for key, calls in tools.items() if calls[True]}:
        calls = counted(sum(own[True] for own in bare.values()), "call")
        agents = _agents(sorted({agent for agent, _ in bare}))
        message = f"{calls} came without arguments, so the baseline saw only the tool's name ({agents})"
        is_most = any(own[True] > own[False] for own in bare.values())
        yield Finding("fail" if is_most else "warn", "arguments", message, _RECORD_ARGUMENTS)


def _agents(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
    return f"{'agent' if len(names) == 1 else 'agents'} {', '.join(names[:_MOST_NAMED])}{more}"
