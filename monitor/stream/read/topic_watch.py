"""Notices topics that gain partitions, are deleted or are made again while the worker runs."""

from collections.abc import Callable
from math import inf

from monitor.broker.protocol.connection import Unavailable
from monitor.broker.protocol.fetcher import Fetcher
from monitor.config.cluster import Cluster
from monitor.errors import DivmonError
from monitor.kafka.topics import CONFIGS, INPUTS
from monitor.stream.read.partition import OffsetsInvalid

# A new input partition is noticed this soon, which is within the default lateness.
_COUNT_HOLDS_SECONDS = 0.3
_INPUTS_SECONDS = 0.25
_ALL_SECONDS = 3.0
# A broker that has just started may not know a topic yet.
_MISSING_SECONDS = 5.0


class TopicWatch:
    def __init__(self, cluster: Cluster, now: Callable[[], float]) -> None:
        self.input_partitions: dict[str, int] = {}
        self.counted_until = -inf  # up to this time, no input is taken to be on any other partition
        self.in_doubt = True  # the next check looks at every topic
        self._inputs = [cluster.topic(role) for role in INPUTS]
        self._all = [cluster.topic(role) for role in CONFIGS]
        self._now = now
        self._ids: dict[str, str | None] = {}
        self._inputs_at = self._all_at = -inf
        self._missing_since: float | None = None

    async def check(self, fetcher: Fetcher) -> None:
        """Call this between fetching records and taking them, so that none is taken from another topic of that name."""
        now = self._now()
        thorough = self.in_doubt or not 0 <= now - self._all_at < _ALL_SECONDS
        if not thorough and 0 <= now - self._inputs_at < _INPUTS_SECONDS:
            return
        names = self._all if thorough else self._inputs
        found = await fetcher.topics(names)
        for name in names:
            if name not in found:
                raise self._missing(name, now)
        replaced = [name for name, facts in found.items() if self._ids.get(name, facts.id) != facts.id]
        for name in replaced:
            if name not in self._inputs:
                raise DivmonError(f"{name} was deleted and made again while this worker ran; start the worker again")
        self._ids |= {name: facts.id for name, facts in found.items()}
        self.input_partitions = {name: found[name].partitions for name in self._inputs}
        self._inputs_at, self.counted_until = now, now + _COUNT_HOLDS_SECONDS
        if thorough:
            self._all_at, self.in_doubt = now, False
        was_missing, self._missing_since = self._missing_since, None
        if replaced or (was_missing is not None and None in self._ids.values()):
            raise OffsetsInvalid(f"{replaced[0] if replaced else 'a topic'} was made again")

    def _missing(self, name: str, now: float) -> Exception:
        self.in_doubt = True
        if self._missing_since is None:
            self._missing_since = now
        if now - self._missing_since < _MISSING_SECONDS:
            return Unavailable(f"it does not list {name}")
        return DivmonError(f"{name} was deleted while this worker ran; start the worker again, and it creates it")
