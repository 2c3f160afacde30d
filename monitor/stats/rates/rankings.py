"""Rankings of tools, from how many outcomes there are of each kind."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import get_args

from monitor.core.records.outcomes import CALLS, OutcomeName
from monitor.core.records.signatures import Divergence
from monitor.core.results import OutcomeKey
from monitor.stats.rates.summary import CommonDivergence, Coverage, ToolSummary, Uncovered

RANKED = 20
Counts = Iterable[tuple[OutcomeKey, int]]
_SIGNED = frozenset(get_args(Divergence))
_UNCOUNTED = ("duplicate", "withdrawn")


def uses(counts: Counts) -> list[CommonDivergence]:
    """One for each agent and tool, whether or not it diverged."""
    used: dict[tuple[str, str], int] = {}
    signed: defaultdict[tuple[str, str], dict[OutcomeName, int]] = defaultdict(dict)
    for kind, count in counts:
        key, outcome = (kind.agent, kind.action), kind.outcome
        if outcome not in _UNCOUNTED:
            used[key] = used.get(key, 0) + count * (outcome != "unmodeled_action")
        if outcome in _SIGNED:
            kinds = signed[key]
            kinds[outcome] = kinds.get(outcome, 0) + count
    return [
        CommonDivergence(*key, sum(signed[key].values()), count, dict(sorted(signed[key].items())))
        for key, count in used.items()
    ]


def commonest(used: Iterable[CommonDivergence], most: int) -> list[CommonDivergence]:
    diverged = (each for each in used if each.count)
    return sorted(diverged, key=lambda each: (-each.count, each.agent, each.action))[:most]


def tools(counts: Counts, used: Iterable[CommonDivergence]) -> list[ToolSummary]:
    """`used` is what `uses` gives for the same counts."""
    calls: Counter[str] = Counter()
    for kind, count in counts:
        if kind.outcome in CALLS:
            calls[kind.action] += count
    by_tool = defaultdict(list)
    for each in sorted(used, key=lambda each: (-each.count, -each.of, each.agent)):
        by_tool[each.action].append(each)
    found = []
    for tool, agents in by_tool.items():
        kinds: Counter[OutcomeName] = Counter()
        for each in agents:
            for outcome, count in each.kinds.items():
                kinds[outcome] += count
        judged = sum(each.of for each in agents)
        found.append(ToolSummary(tool, kinds.total(), judged, dict(sorted(kinds.items())), calls[tool], agents))
    return sorted(found, key=lambda each: (-each.count, -each.calls, each.action))


def coverage(counts: Counts) -> list[Coverage]:
    actions: Counter[str] = Counter()
    uncovered: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for kind, count in counts:
        if kind.covered is not None and kind.outcome != "duplicate":
            actions[kind.model_id] += count
            if not kind.covered:
                uncovered[kind.model_id][kind.action] += count
    found = []
    for model_id, count in _ranked(actions):
        covered = count - uncovered[model_id].total()
        ranking = [Uncovered(*item) for item in _ranked(uncovered[model_id])[:RANKED]]
        found.append(Coverage(model_id, count, covered, covered / count, ranking))
    return found


def _ranked(counts: Counter[str]) -> list[tuple[str, int]]:
    return sorted(counts.items(), key=lambda item: (-item[1], item[0]))
