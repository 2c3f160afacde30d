"""What clients must do differently for the embedded broker."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable

from kafka.record import MemoryRecords

# Every embedded broker gives this id. Apache Kafka's are random, and two characters longer.
_CLUSTER_ID = "MkU3OEVBNTctOEUyRi00"

Aborted = tuple[int, int]  # a producer id, and the first offset of its transaction


def is_embedded(cluster_id: str | None) -> bool:
    """Whether a metadata reply is the embedded broker's, whoever started it and however it was reached."""
    return cluster_id == _CLUSTER_ID


class Aborts:
    """Which of the aborted transactions in one partition's fetch replies still apply.

    A client skips a producer's records from the start of an aborted transaction to its marker. The embedded broker also
    lists those whose marker lies before the fetch, and a client that believed it would skip committed records. This
    drops only what a marker proves to be over, so Apache Kafka's lists pass unchanged.
    """

    def __init__(self) -> None:
        self._over_by: dict[Aborted, int] = {}  # an offset that the transaction's marker is not beyond

    def current(self, listed: Iterable[Aborted], data: bytes, offset: int) -> list[Aborted]:
        """`data` is the reply's record batches, and `offset` where it was asked to start."""
        listed = list(listed)
        known = {each: self._over_by[each] for each in listed if each in self._over_by}
        if unknown := [each for each in listed if each not in known]:
            markers = _markers(data)
            for producer, first in unknown:
                own = markers[producer]
                if (following := bisect_left(own, (first,))) < len(own):
                    at, aborts = own[following]
                    # If the producer's next marker commits, the abort came before this reply.
                    known[producer, first] = at if aborts else offset - 1
        self._over_by = known
        return [each for each in listed if known.get(each, offset) >= offset]


def _markers(data: bytes) -> dict[int, list[tuple[int, bool]]]:
    """By producer, the offset of each marker and whether it aborts."""
    markers: dict[int, list[tuple[int, bool]]] = defaultdict(list)
    batches = MemoryRecords(data)
    while (batch := batches.next_batch()) is not None:
        if batch.magic == 2 and batch.is_control_batch:
            markers[batch.producer_id] += [(batch.base_offset, marker.abort) for marker in batch]
    return markers
