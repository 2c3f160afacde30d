"""Which partition a key belongs on."""

from murmurhash2 import murmurhash2

_KAFKA_SEED = 0x9747B28C


def partition_of(partitions: int, key: str) -> int:
    """The Java client's choice for a key, which is also how a session's shard is chosen."""
    hashed: int = murmurhash2(key.encode(), _KAFKA_SEED)
    return (hashed & 0x7FFFFFFF) % partitions
