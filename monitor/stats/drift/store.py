"""The agents that a fleet stage knows, which of them to forget, and the entries that its state is stored as.

Each entry begins with the version of its format.

| Key                    | Holds                                                                   |
|------------------------|-------------------------------------------------------------------------|
| `agent/<name>`         | a `_Snapshot` of the agent                                              |
| `since/<index>/<name>` | a `_Delta`: what it has been given since, which is far less to write    |
| `held/<number>`        | a `StoredBatch` of the reorder buffer                                   |
"""

from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar

import msgspec
import numpy as np
from msgspec import Struct

from monitor.errors import DivmonError, require_readable
from monitor.stats.arrays import Floats, Ints
from monitor.stats.drift.agent import AgentSeries
from monitor.stats.drift.explain import RowLabel

VERSION = 2  # in format 1 a label has no version
MOST_NEW = 50_000  # agents with too few outcomes for a series; kept apart so that a flood of names evicts only its like
MOST_SERIES = 20_000
SILENCE = 30 * 86_400  # seconds after which an agent is forgotten
_MOST_PARTS = 64
_Entry = TypeVar("_Entry", bound=Struct)


class _Snapshot(Struct, array_like=True):
    seen: float
    agent: AgentSeries


class _Delta(Struct, array_like=True):
    seen: float
    labels: list[RowLabel]
    rows: bytes


class StoredBatch(Struct, array_like=True):
    names: list[str]
    agents: Ints  # each row's index in `names`
    rows: bytes
    release_at: Floats


@dataclass(slots=True, eq=False)
class TrackedAgent:
    agent: AgentSeries
    slot: int
    seen: float = 0.0  # when its latest rows arrived
    series: int = 0
    unstored: bytearray | None = None  # rows since it was last stored; None if it is to be stored whole
    stored_labels: int = 0
    room: int = 0  # bytes that may follow its whole entry before it is cheaper to write that again
    keys: list[str] = field(default_factory=list)  # of its stored entries


class AgentStore:
    def __init__(self) -> None:
        self.slots: dict[int, TrackedAgent] = {}
        self.size = 0  # above every slot
        self._free: list[int] = []
        self._new: OrderedDict[str, TrackedAgent] = OrderedDict()  # both with the longest unseen first
        self._watched: OrderedDict[str, TrackedAgent] = OrderedDict()
        self.series = 0
        self._changed: set[TrackedAgent] = set()
        self._deleted: list[str] = []

    def track(self, name: str) -> TrackedAgent:
        tracked = self._watched.get(name) or self._new.get(name)
        if tracked is None:
            slot = self._free.pop() if self._free else self.size
            self.size = max(self.size, slot + 1)
            tracked = self._new[name] = self.slots[slot] = TrackedAgent(AgentSeries(name), slot)
        return tracked

    def saw(self, tracked: TrackedAgent, at: float) -> None:
        tracked.seen = max(tracked.seen, at)
        (self._watched if tracked.series else self._new).move_to_end(tracked.agent.name)
        self._changed.add(tracked)

    def give(self, tracked: TrackedAgent, rows: bytes) -> None:
        tracked.agent.pending += rows
        self._changed.add(tracked)
        if tracked.unstored is not None:
            tracked.unstored += rows
            if len(tracked.unstored) > tracked.room:
                tracked.unstored = None

    def store_whole(self, tracked: TrackedAgent) -> None:
        tracked.unstored = None
        self._changed.add(tracked)

    def count_series(self, tracked: TrackedAgent) -> None:
        series = tracked.agent.series_count
        if series and not tracked.series:
            self._watched[tracked.agent.name] = self._new.pop(tracked.agent.name)
        self.series += series - tracked.series
        tracked.series = series

    def surplus(self, settled: float, silent: float) -> Iterator[TrackedAgent]:
        """Each agent that is to be removed. None has been seen since `settled`, so none has buffered rows."""
        for group in self._new, self._watched:
            while group:
                tracked = next(iter(group.values()))
                crowded = len(group) > MOST_NEW if group is self._new else self.series > MOST_SERIES
                if tracked.seen >= (settled if crowded else silent):
                    break
                yield tracked

    def remove(self, tracked: TrackedAgent) -> None:
        del (self._watched if tracked.series else self._new)[tracked.agent.name], self.slots[tracked.slot]
        self._free.append(tracked.slot)
        self.series -= tracked.series
        self._changed.discard(tracked)
        self._deleted += tracked.keys

    def changes(self) -> dict[str, bytes | None]:
        entries: dict[str, bytes | None] = dict.fromkeys(self._deleted)
        for tracked in self._changed:
            agent = tracked.agent
            if tracked.unstored is None or len(tracked.keys) > _MOST_PARTS:
                entries.update(dict.fromkeys(tracked.keys))
                data = encode(_Snapshot(tracked.seen, agent))
                tracked.keys, tracked.room = [f"agent/{agent.name}"], len(data)
            else:
                labels = agent.labels[tracked.stored_labels :]
                data = encode(_Delta(tracked.seen, labels, bytes(tracked.unstored)))
                tracked.keys.append(f"since/{len(tracked.keys)}/{agent.name}")
                tracked.room -= len(data)
            entries[tracked.keys[-1]] = data
            tracked.unstored, tracked.stored_labels = bytearray(), len(agent.labels)
        self._changed.clear()
        self._deleted.clear()
        return entries

    def restore(self, entries: dict[str, bytes]) -> None:
        restored = []
        for key in [key for key in entries if key.startswith("agent/")]:
            whole = decode(key, entries[key], _Snapshot)
            agent, tracked = whole.agent, self.track(whole.agent.name)
            tracked.agent, tracked.seen, tracked.keys, tracked.room = agent, whole.seen, [key], len(entries[key])
            while (key := f"since/{len(tracked.keys)}/{agent.name}") in entries:
                since = decode(key, entries[key], _Delta)
                agent.labels += since.labels
                agent.pending += since.rows
                tracked.seen, tracked.room = since.seen, tracked.room - len(entries[key])
                tracked.keys.append(key)
            tracked.unstored, tracked.stored_labels = bytearray(), len(agent.labels)
            restored.append(tracked)
        for tracked in sorted(restored, key=lambda tracked: (tracked.seen, tracked.agent.name)):
            self.count_series(tracked)
            self.saw(tracked, tracked.seen)
        self._changed.clear()


def encode(entry: Struct) -> bytes:
    return bytes([VERSION]) + msgspec.msgpack.encode(entry, enc_hook=_from_array)


def decode(key: str, data: bytes, kind: type[_Entry]) -> _Entry:
    require_readable("the drift state", data[0] if data else VERSION, VERSION)
    try:
        return msgspec.msgpack.decode(memoryview(data)[1:], type=kind, dec_hook=_to_array)
    except ValueError as error:
        raise DivmonError(
            f"the drift state {key!r} is damaged ({error}); let no other program write to the state topics"
        ) from None


def _from_array(array: np.ndarray[Any, Any] | np.generic) -> Any:
    return array.item() if isinstance(array, np.generic) else (array.dtype.str, array.shape, array.tobytes())


def _to_array(_: Any, parts: Any) -> Any:
    dtype, shape, data = parts
    return np.frombuffer(data, dtype).reshape(shape).copy()
