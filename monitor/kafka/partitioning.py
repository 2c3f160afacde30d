"""Which partition a key belongs on."""

from collections.abc import Callable
from functools import lru_cache

from kafka.partitioner.default import murmur2


@lru_cache(maxsize=16)
def partitioner(partitions: int) -> Callable[[str], int]:
    """The Java client's choice for a key, which is also the shard that is a session's home."""

    @lru_cache(maxsize=65_536)
    def partition_of(key: str) -> int:
        return (int(murmur2(key.encode())) & 0x7FFFFFFF) % partitions

    return partition_of
