"""The two topics that operators write, and that every worker reads whole: baselines and reviews."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import msgspec

from monitor.broker.protocol.fetcher import Fetcher
from monitor.config.cluster import Cluster
from monitor.core.judging.baseline import Baselines, decode
from monitor.core.records.flags import ReviewRecord
from monitor.errors import DivmonError
from monitor.stream.input_faults import InputFaults
from monitor.stream.read.partition import PartitionReader, refill

_decode_review = msgspec.json.Decoder(ReviewRecord).decode


class Reviews(NamedTuple):
    records: list[tuple[int, ReviewRecord]]  # with their offsets
    until: int  # the offset that follows them


class OperatorInput:
    def __init__(
        self, cluster: Cluster, baselines: Baselines, kept_seconds: float, faults: InputFaults, now: Callable[[], float]
    ) -> None:
        """A baseline is dropped `kept_seconds` after it was superseded."""
        self._kept_seconds = kept_seconds
        self._faults = faults
        self._baselines = baselines
        self._now = now
        self._baseline_reader = PartitionReader("baselines", (cluster.topic("baselines"), 0), 0)
        self._review_place = cluster.topic("reviews"), 0
        self._review_reader: PartitionReader | None = None

    def read_reviews_from(self, offset: int | None) -> None:
        """It is the lowest that any of the worker's shards needs, or None if it has none."""
        if offset is None:
            self._review_reader = None
        elif self._review_reader is None or self._review_reader.position != offset:
            self._review_reader = PartitionReader("reviews", self._review_place, offset)

    async def catch_up(self, fetcher: Fetcher, also: Iterable[PartitionReader]) -> None:
        """Learn every baseline that is published by now, and fetch reviews and `also` on the way.

        Call this between fetching input and taking it. A session that began after a baseline was published is then
        never judged without it.
        """
        reader = self._baseline_reader
        readers = [reader, *also, *filter(None, [self._review_reader])]
        while True:
            answered = await refill(fetcher, readers, self._now)
            for record in reader.drain():
                try:
                    if record.value is not None:
                        self._baselines.add(decode(record.value))
                        self._baselines.discard_before(self._now() - self._kept_seconds)
                except DivmonError as error:
                    self._faults.stray("baselines", cause=str(error))
            if answered and not reader.behind:
                return

    def take_reviews(self) -> Reviews:
        """Those that have been fetched."""
        assert self._review_reader is not None
        records = []
        for record in self._review_reader.drain():
            try:
                if record.value is not None:
                    records.append((record.offset, _decode_review(record.value)))
            except (ValueError, RecursionError):
                self._faults.stray("reviews")
        return Reviews(records, self._review_reader.position)
