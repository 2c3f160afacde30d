"""Rankings of tools, from how many outcomes there are of each kind."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from monitor.core.records.outcomes import CALLS, JUDGED, SIGNED, OutcomeName
from monitor.core.results import OutcomeKey
from monitor.stats.rates.summary import CommonDivergence, Coverage, ToolSummary, Uncovered

RANKED = 20
Counts = Iterable[tuple[OutcomeKey, int]]
_USES = frozenset((*JUDGED, *SIGNED))


def tools(counts: Counts) -> list[ToolSummary]:
    """Each tool with each of its agents, whether or not it diverged."""
    outcomes = defaultdict[str, dict[str, Counter[OutcomeName]]](lambda: defaultdict(Counter))
    for kind, count in counts:
        if kind.outcome in _USES or kind.outcome in CALLS:
            outcomes[kind.action][kind.agent][kind.outcome] += count
    found = []
    for tool, by_agent in outcomes.items():
        agents = [CommonDivergence(agent, tool, *_divergences(own)) for agent, own in by_agent.items()]
        agents.sort(key=lambda each: (-each.count, -each.of, each.agent))
        whole = sum(by_agent.values(), Counter[OutcomeName]())
        found.append(ToolSummary(tool, *_divergences(whole), sum(whole[name] for name in CALLS), agents))
    return sorted(found, key=lambda each: (-each.count, -each.calls, each.action))


def commonest(summaries: Iterable[ToolSummary]) -> list[CommonDivergence]:
    diverged = (each for tool in summaries for each in tool.agents if each.count)
    return sorted(diverged, key=lambda each: (-each.count, each.agent, each.action))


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


def _divergences(outcomes: Counter[OutcomeName]) -> tuple[int, int, dict[OutcomeName, int]]:
    """How many there are, of how many uses, and how many of each kind."""
    kinds = {name: count for name, count in sorted(outcomes.items()) if name in SIGNED}
    return sum(kinds.values()), sum(count for name, count in outcomes.items() if name in _USES), kinds


def _ranked(counts: Counter[str]) -> list[tuple[str, int]]:
    return sorted(counts.items(), key=lambda item: (-item[1], item[0]))
