"""What a worker can say about itself at any moment."""

from msgspec import Struct


class WorkerStatus(Struct):
    """Gauges cover only the shards that the worker owns now, so a sum over workers counts nothing twice."""

    ready: bool = False  # it has joined its group and restored its state
    rules: str = ""  # a digest of all that decides its outcomes, which should be the same on every worker
    healthy: bool = True  # it is making progress
    shards: int = 0
    shard_count: int = 0  # in the whole group
    sessions: int = 0
    open_events: int = 0
    spans_waiting: int = 0  # tool calls that wait for the rest of their trace
    unreviewed: dict[str, int] = {}  # high sessions that nobody has reviewed, by agent
    lag_records: dict[str, int] = {}  # by stream
    lag_seconds: float = 0.0  # how far its slowest shard is behind the present
    open_episodes: list[tuple[str, str | None, str, str]] = []  # agent, domain, signal, direction
