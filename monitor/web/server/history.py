"""The tallies from before the live page started, read a stage at a time, going back."""

from collections.abc import Iterator
from math import inf

from monitor.config.cluster import Cluster
from monitor.kafka.reader import KafkaRecord, Offsets, Reader

MOST_OFFSETS = 5_000_000
_STAGES = (3600, 6 * 3600, 26 * 3600, inf)  # seconds back; a window's figures reach a little past its length


class History:
    def __init__(self, cluster: Cluster, since: float, positions: Offsets) -> None:
        """The caller reads everything from `positions` on, which is where the time `since` falls."""
        self.since: float | None = since  # all tallies after this have been read; None once all have
        self.expired = False  # the topic no longer holds its first tallies
        self._cluster = cluster
        self._stages = [max(since - seconds, 0) for seconds in _STAGES]
        self._bounds = {place: offset for place, offset in positions.items() if place[0] == "tallies"}
        self._unread: Offsets = {}  # where the stage in hand goes on, so that a failure counts nothing twice
        self._spent = 0

    @property
    def filling(self) -> bool:
        return bool(self._stages)

    def next_stage(self) -> Iterator[list[KafkaRecord]]:
        bounds = self._bounds
        if not any(bounds.values()):
            self.since, self._stages = None, []
            return
        with Reader(self._cluster, ["tallies"], self._stages[0] or "beginning") as reader:
            starts = {
                place: min(offset, bounds[place]) for place, offset in reader.positions().items() if place in bounds
            }
            size = sum(bounds[place] - start for place, start in starts.items())
            if self._spent + size > MOST_OFFSETS:
                self._stages = []
                return
            for place, offset in self._unread.items():
                reader.seek(*place, offset)
            for batch in reader.backlog(ends=bounds):
                yield batch
                self._unread = reader.positions()
        self._bounds, self._unread, self._spent = starts, {}, self._spent + size
        self.since = self._stages.pop(0) or None
        self.expired = self.since is None and any(starts.values())
