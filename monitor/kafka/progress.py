"""How far the workers have come. Each writes a `Progress` to partition 0 of the progress topic, at least once a second.

Times are epoch seconds on the clock of the broker that leads that partition, which also stamps the records.
"""

from msgspec import Struct


class ShardProgress(Struct, array_like=True):
    """One shard's committed progress."""

    position: float  # about when the input that it is now reading reached Kafka
    read: float  # all input that reached its partitions before this has been taken in or routed to its home
    settled: float  # its sessions have been given all input, from any partition, that reached Kafka before this
    tallied: float  # its outcomes up to this value of `settled` are on the tallies topic


class WorkerProgress(Struct):
    homes: int  # how many shards there are; a session's is murmur2 of its id, modulo this
    shards: dict[int, ShardProgress]  # the shards that this worker owns
    # Offsets, by partition, that a reader must reach to have seen what `read`, `tallied` and `settled` speak for.
    routed: dict[int, int]
    tallies: dict[int, int]
    flags: dict[int, int]
    busy: bool  # it has had input lately, and asks the others to report often
