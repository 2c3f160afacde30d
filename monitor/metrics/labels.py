"""Which names get a metric label of their own. The first to be seen do; the rest share `other`."""

from collections import Counter

from monitor.metrics.family import SeriesLabels
from monitor.stats.signals import OTHER

# An agent that makes names up must not use up the labels of the rest.
NAMES_FOR_AN_AGENT = 200


def label(name: str) -> str:
    """One lone surrogate would fail the whole scrape."""
    return name.encode("utf-8", "backslashreplace").decode()


class AgentLabels:
    """The labels `agent` and `domain`."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._agents: dict[str, str] = {}
        self._pairs: dict[tuple[str, str], SeriesLabels] = {}

    def agent(self, agent: str) -> str:
        if agent not in self._agents and len(self._agents) < self._limit:
            self._agents[agent] = label(agent)
        return self._agents.get(agent, OTHER)

    def pair(self, agent: str, domain: str) -> SeriesLabels:
        if (agent, domain) not in self._pairs and len(self._pairs) < self._limit:
            # An agent that is named in one metric is named in all.
            self._pairs[agent, domain] = self._agents.setdefault(agent, label(agent)), label(domain)
        return self._pairs.get((agent, domain), (OTHER, OTHER))

    def series(self, agent: str, domain: str | None) -> SeriesLabels:
        """Those of a drift series. An empty domain stands for the whole agent."""
        return (self.agent(agent), "") if domain is None else self.pair(agent, domain)


class NameLabels:
    """One more label, such as `tool`, under labels that begin with the agent's."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._admitted: dict[SeriesLabels, SeriesLabels] = {}
        self._of_agent: Counter[str] = Counter()

    def under(self, labels: SeriesLabels, name: str) -> SeriesLabels:
        key, agent = (*labels, name), labels[0]
        if key not in self._admitted:
            if len(self._admitted) >= self._limit or self._of_agent[agent] >= NAMES_FOR_AN_AGENT:
                return (*labels, OTHER)
            self._admitted[key] = (*labels, label(name))
            self._of_agent[agent] += 1
        return self._admitted[key]
