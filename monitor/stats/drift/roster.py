"""The agents that a fleet stage knows: which to forget when there are too many, and what of each is not yet stored."""

from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass, field

from monitor.stats.drift import stored
from monitor.stats.drift.agent import Agent

MOST_NEW = 50_000  # agents with too few outcomes for a series; kept apart so that a flood of names evicts only its like
MOST_SERIES = 20_000
SILENCE = 30 * 86_400  # seconds after which an agent is forgotten
_MOST_PARTS = 64


@dataclass(slots=True, eq=False)
class Member:
    agent: Agent
    slot: int
    seen: float = 0.0  # when its latest rows arrived
    series: int = 0
    unstored: bytearray | None = None  # rows since it was last stored; None if it is to be stored whole
    stored_labels: int = 0
    room: int = 0  # bytes that may follow its whole entry before it is cheaper to write that again
    keys: list[str] = field(default_factory=list)  # of its stored entries


class Roster:
    def __init__(self) -> None:
        self.slots: dict[int, Member] = {}
        self.size = 0  # above every slot
        self._free: list[int] = []
        self._new: OrderedDict[str, Member] = OrderedDict()  # both with the longest unseen first
        self._watched: OrderedDict[str, Member] = OrderedDict()
        self._series = 0
        self._changed: set[Member] = set()
        self._deleted: list[str] = []

    def member(self, name: str) -> Member:
        member = self._watched.get(name) or self._new.get(name)
        if member is None:
            slot = self._free.pop() if self._free else self.size
            self.size = max(self.size, slot + 1)
            member = self._new[name] = self.slots[slot] = Member(Agent(name), slot)
        return member

    def saw(self, member: Member, at: float) -> None:
        member.seen = max(member.seen, at)
        (self._watched if member.series else self._new).move_to_end(member.agent.name)
        self._changed.add(member)

    def give(self, member: Member, rows: bytes) -> None:
        member.agent.pending += rows
        self._changed.add(member)
        if member.unstored is not None:
            member.unstored += rows
            if len(member.unstored) > member.room:
                member.unstored = None

    def store_whole(self, member: Member) -> None:
        member.unstored = None
        self._changed.add(member)

    def count_series(self, member: Member) -> None:
        series = member.agent.series_count
        if series and not member.series:
            self._watched[member.agent.name] = self._new.pop(member.agent.name)
        self._series += series - member.series
        member.series = series

    def surplus(self, settled: float, silent: float) -> Iterator[Member]:
        """Each member that is to be removed. None has been seen since `settled`, so none has rows on hold."""
        for group in self._new, self._watched:
            while group:
                member = next(iter(group.values()))
                crowded = len(group) > MOST_NEW if group is self._new else self._series > MOST_SERIES
                if member.seen >= (settled if crowded else silent):
                    break
                yield member

    def remove(self, member: Member) -> None:
        del (self._watched if member.series else self._new)[member.agent.name], self.slots[member.slot]
        self._free.append(member.slot)
        self._series -= member.series
        self._changed.discard(member)
        self._deleted += member.keys

    def changes(self) -> dict[str, bytes | None]:
        entries: dict[str, bytes | None] = dict.fromkeys(self._deleted)
        for member in self._changed:
            agent = member.agent
            if member.unstored is None or len(member.keys) > _MOST_PARTS:
                entries.update(dict.fromkeys(member.keys))
                data = stored.encode(stored.Whole(member.seen, agent))
                member.keys, member.room = [f"agent/{agent.name}"], len(data)
            else:
                labels = agent.labels[member.stored_labels :]
                data = stored.encode(stored.Since(member.seen, labels, bytes(member.unstored)))
                member.keys.append(f"since/{len(member.keys)}/{agent.name}")
                member.room -= len(data)
            entries[member.keys[-1]] = data
            member.unstored, member.stored_labels = bytearray(), len(agent.labels)
        self._changed.clear()
        self._deleted.clear()
        return entries

    def restore(self, entries: dict[str, bytes]) -> None:
        members = []
        for key in [key for key in entries if key.startswith("agent/")]:
            whole = stored.decode(key, entries[key], stored.Whole)
            agent, member = whole.agent, self.member(whole.agent.name)
            member.agent, member.seen, member.keys, member.room = agent, whole.seen, [key], len(entries[key])
            while (key := f"since/{len(member.keys)}/{agent.name}") in entries:
                since = stored.decode(key, entries[key], stored.Since)
                agent.labels += since.labels
                agent.pending += since.rows
                member.seen, member.room = since.seen, member.room - len(entries[key])
                member.keys.append(key)
            member.unstored, member.stored_labels = bytearray(), len(agent.labels)
            members.append(member)
        for member in sorted(members, key=lambda member: (member.seen, member.agent.name)):
            self.count_series(member)
            self.saw(member, member.seen)
        self._changed.clear()
