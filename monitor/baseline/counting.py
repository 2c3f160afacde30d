"""Counting the sessions that had each trait, in bounded memory."""

from collections.abc import Iterable

from msgspec import Struct

from monitor.core.judging.habits import Aspect, Habit, Habits, Trait

# Past these limits a new value is not kept, and counts as a novelty. That makes its habit weaker, never stricter.
MOST_TARGETS = 10_000  # of one habit; also its operations
MOST_VALUES = 1_000  # of any other habit
MOST_TRAITS = 400_000  # of all agents
_MANY_VALUES = 50  # where most sessions have a new one, more than these are not worth storing


class Room:
    """What is left of the memory that all agents share."""

    def __init__(self) -> None:
        self.traits = MOST_TRAITS


class _HabitCount(Struct, gc=False):
    room: int
    sessions: int = 0
    unkept: int = 0  # sessions with a value that there was no room for
    latest: int = -1  # the last session that was counted in `sessions`,
    latest_unkept: int = -1  # and in `unkept`
    counts: dict[str, int] = {}
    only_in: dict[str, int] = {}  # for each value that just one session had, that session


class TraitCounter:
    """One agent's sessions."""

    def __init__(self, room: Room) -> None:
        self.sessions = 0
        self._room = room
        self._habits: dict[tuple[Aspect, str], _HabitCount] = {}

    def add(self, traits: Iterable[Trait]) -> None:
        """Count one session, whose traits all differ."""
        number = self.sessions = self.sessions + 1
        for aspect, subject, value in traits:
            habit = self._habits.get((aspect, subject)) or self._new_habit(aspect, subject)
            if habit is None:
                continue
            habit.sessions += habit.latest != number
            habit.latest = number
            if value in habit.counts:
                habit.counts[value] += 1
                habit.only_in.pop(value, None)
            elif len(habit.counts) < habit.room and (self._room.traits > 0 or aspect == "operation"):
                self._room.traits -= 1
                habit.counts[value], habit.only_in[value] = 1, number
            elif habit.latest_unkept != number:
                habit.latest_unkept = number
                habit.unkept += 1

    def _new_habit(self, aspect: Aspect, subject: str) -> _HabitCount | None:
        # A missing habit says that an operation never had a target, so habits may overdraw the room.
        if self._room.traits < -MOST_TRAITS // 4:
            return None
        self._room.traits -= 1
        room = MOST_TARGETS if aspect == "target" or aspect == "operation" or not subject else MOST_VALUES
        return self._habits.setdefault((aspect, subject), _HabitCount(room))

    def habits(self, held_out: int = 0) -> Habits:
        """With one `held_out`, these are for any counted session the habits of all others, as far as its traits go."""
        habits: Habits = {}
        for (aspect, subject), found in sorted(self._habits.items()):
            if (sessions := found.sessions - held_out) < 1:
                continue
            novel = min(sessions, max(0, len(set(found.only_in.values())) + found.unkept - held_out))
            too_many = aspect != "operation" and len(found.counts) > _MANY_VALUES and novel > sessions / 2
            commonest = sorted(found.counts.items(), key=lambda item: (-item[1], item[0]))
            counts = {value: count - held_out for value, count in commonest if count - held_out > too_many}
            habits.setdefault(aspect, {})[subject] = Habit(sessions, novel, counts, too_many or found.unkept > 0)
        return habits
