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
            ends = reader.ends()
            starts = {
                place: min(offset, bounds[place]) for place, offset in reader.positions().items() if place in bounds
            }
            size = sum(bounds[place] - start for place, start in starts.items())
            if self._spent + size > MOST_OFFSETS:
                self._stages = []
                return
            unread = self._unread = starts | self._unread
            for place, offset in unread.items():
                reader.seek(*place, offset if offset < bounds[place] else ends[place])
            while reading := [place for place, offset in unread.items() if offset < bounds[place]]:
                batch = reader.poll()
                yield [record for record in batch if record.offset < bounds.get((record.role, record.partition), 0)]
                positions = reader.positions()
                for place in reading:
                    unread[place] = positions[place]
                    if unread[place] >= bounds[place]:
                        reader.seek(*place, ends[place])
        self._bounds, self._unread, self._spent = starts, {}, self._spent + size
        self.since = self._stages.pop(0) or None
        self.expired = self.since is None and any(starts.values())
