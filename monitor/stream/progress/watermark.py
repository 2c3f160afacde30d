"""How far the slowest shard has come, and how far a shard's actions have been judged."""

from collections import deque
from collections.abc import Collection, Mapping

from msgspec.structs import replace

from monitor.kafka.progress import ShardProgress, SpanProgress, pack_sessions

_MOST_WORDS = 100  # of one shard, that wait to count
_NO_WORD = SpanProgress(0.0, 0.0, b"", False)


class WatermarkTracker:
    """The slowest shard's time, as seen from one partition of an internal topic.

    A shard's word that it has passed a time counts once all that it had sent to this partition has been read.
    """

    def __init__(self, shard_count: int) -> None:
        self.promised = 0  # the highest offset that any shard's word depends on
        self._times = dict.fromkeys(range(shard_count), 0.0)
        self._offers: deque[tuple[int, dict[int, float]]] = deque()

    def offer(self, offset: int, times: Mapping[int, float]) -> None:
        """These shards have passed these times, and all that they sent until then is before `offset`."""
        if self._offers and self._offers[-1][0] == offset:
            self._offers[-1][1].update(times)
        else:
            self._offers.append((offset, dict(times)))
        self.promised = max(self.promised, offset)

    def reached(self, position: int) -> float:
        while self._offers and self._offers[0][0] <= position:
            self._times.update(self._offers.popleft()[1])
        if not self._offers:
            self.promised = 0
        return min(self._times.values())


class JudgedTracker:
    """The engine knows when actions were handed to it. A gate asks about when they reached Kafka."""

    def __init__(self) -> None:
        self._judged = 0.0
        self._pending: deque[tuple[float, float]] = deque()

    def advance(self, settled: float, now: float, judged_before: float) -> float:
        """The time before which every action that reached Kafka has been applied.

        All input that reached Kafka before `settled` has been handed over, with the engine's clock at `now` or less.
        Every action that was handed over before `judged_before` has been applied.
        """
        if settled != (self._pending[-1][0] if self._pending else self._judged):
            self._pending.append((settled, now))
        while self._pending and self._pending[0][1] < judged_before:
            self._judged = self._pending.popleft()[0]
        return self._judged


class SpanTracker:
    """How far calls that came as spans have been judged. One can wait in any shard's span stage, whatever its session.

    A stage's word counts once the actions that it had written by then have been judged. Until then an earlier word
    stands, which does not cover those calls, or lists their sessions as waiting.
    """

    def __init__(self, shard_count: int) -> None:
        self._words = [deque([_NO_WORD]) for _ in range(shard_count)]  # the first of each counts

    def hear(self, shards: Mapping[int, ShardProgress]) -> None:
        for number, shard in shards.items():
            words = self._words[number]
            if len(words) > _MOST_WORDS:
                words.pop()
            words.append(shard.spans or _NO_WORD)

    def allow_for(
        self, own: Mapping[int, ShardProgress], waiting: Mapping[int, Collection[str]]
    ) -> dict[int, ShardProgress]:
        """The reports on a worker's shards, given how far each has judged the actions topic, and who waits there."""
        judged = min((shard.judged or 0.0 for shard in own.values()), default=0.0)
        for words in self._words:
            while len(words) > 1 and words[1].written <= judged:
                words.popleft()
        slowest = min((words[0] for words in self._words), key=lambda word: word.read)
        held = pack_sessions((), *(words[0].waiting for words in self._words))
        return {
            number: replace(
                shard,
                judged=min(shard.judged or 0.0, slowest.read),
                waiting=pack_sessions(waiting[number], held),
                held_by_span=slowest.unplaced and slowest.read < (shard.judged or 0.0),
            )
            for number, shard in own.items()
        }
