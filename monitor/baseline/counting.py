"""Counting the sessions that had each trait, in bounded memory."""

from collections.abc import Callable, Iterable

from msgspec import Struct

from monitor.core.judging.habits import RARE, USUAL_BITS, Aspect, Habit, Habits, Trait

# Past these limits a new value is not kept, and counts as a novelty. That makes its habit weaker, never stricter.
MOST_TARGETS = 10_000  # of one habit; also its tools
MOST_VALUES = 1_000  # of any other habit
MOST_OPENINGS = 4_000  # habits of one agent's openings
MOST_TRAITS = 400_000  # of all agents
_MANY_VALUES = 50  # where novelty is usual, more than these are not worth keeping
_MANY_GROUPS = 0


class Room:
    """What is left of the memory that all agents share."""

    def __init__(self) -> None:
        self.traits = MOST_TRAITS


class _HabitCount(Struct, gc=False):
    room: int
    sessions: int = 0
    unkept: int = 0  # sessions with a value that there was no room for
    given_up: bool = False  # most sessions had such a value
    latest: int = -1  # the last session that was counted in `sessions`,
    latest_unkept: int = -1  # and in `unkept`


class _TraitCount(Struct, gc=False):
    habit: _HabitCount
    latest: int  # the last session that had it
    group: int  # the one group of similar sessions that had it
    sessions: int = 1


class TraitCounter:
    """One agent's sessions."""

    def __init__(self, room: Room) -> None:
        self.sessions = 0
        self._room = room
        self._openings = 0
        self._habits: dict[tuple[Aspect, str], _HabitCount] = {}
        self._traits: dict[Trait, _TraitCount] = {}

    def add(self, traits: Iterable[Trait], group: int) -> set[Trait]:
        """Count one session. Returns those of its traits that can still surprise."""
        number, known, may_surprise = self.sessions, self._traits.get, set()
        self.sessions += 1
        for trait in traits:
            count = known(trait)
            if count is None:
                if self._add_new(trait, number, group):
                    may_surprise.add(trait)
                continue
            if count.latest == number:
                continue
            count.latest = number
            count.sessions += 1
            if count.sessions <= RARE + 1:
                may_surprise.add(trait)
            if count.group != group:
                count.group = _MANY_GROUPS
            habit = count.habit
            if habit.latest != number:
                habit.latest = number
                habit.sessions += 1
        return may_surprise

    def _add_new(self, trait: Trait, number: int, group: int) -> bool:
        aspect, subject, _ = trait
        habit = self._habits.get((aspect, subject)) or self._new_habit(aspect, subject)
        if habit is None:
            return not aspect.startswith("opening")
        habit.sessions += habit.latest != number
        habit.latest = number
        if habit.room and self._room.traits > 0:
            habit.room -= 1
            self._room.traits -= 1
            self._traits[trait] = _TraitCount(habit, number, group)
        elif habit.latest_unkept != number and not habit.given_up:
            habit.latest_unkept = number
            habit.unkept += 1
            habit.given_up = aspect != "tool" and habit.unkept > max(_MANY_VALUES, habit.sessions // 2)
        return not habit.given_up

    def _new_habit(self, aspect: Aspect, subject: str) -> _HabitCount | None:
        # A missing habit says that a tool never had a target, so habits may overdraw the room. Openings can be spared.
        if aspect.startswith("opening_"):
            if self._openings >= MOST_OPENINGS or self._room.traits < MOST_TRAITS // 2:
                return None
            self._openings += 1
        elif self._room.traits < -MOST_TRAITS // 4:
            return None
        self._room.traits -= 1
        habit = self._habits[aspect, subject] = _HabitCount(
            MOST_TARGETS if aspect in ("tool", "target") else MOST_VALUES
        )
        return habit

    def habits(self) -> Habits:
        return self._habits_if(lambda count: count.sessions, held_out=0)

    def habits_without_a_session(self) -> Habits:
        """For any session that was counted, these are the habits of all the others, as far as its traits go."""
        return self._habits_if(lambda count: count.sessions - 1, held_out=1)

    def habits_without_a_group(self) -> Habits:
        """Likewise, but with nothing that only the session's own group had."""
        return self._habits_if(lambda count: count.sessions - 1 if count.group == _MANY_GROUPS else 0, held_out=1)

    def _habits_if(self, sessions_of: Callable[[_TraitCount], int], held_out: int) -> Habits:
        counts: dict[tuple[Aspect, str], dict[str, int]] = {key: {} for key in self._habits}
        novel: dict[tuple[Aspect, str], set[int]] = {}
        for trait, count in self._traits.items():
            if sessions := sessions_of(count):
                counts[trait[:2]][trait[2]] = sessions
            if count.sessions == 1:
                novel.setdefault(trait[:2], set()).add(count.latest)
        habits: Habits = {}
        for key, found in sorted(self._habits.items()):
            aspect, subject = key
            sessions = found.sessions - held_out
            if sessions < (2 if aspect.startswith("opening_") else 1):
                continue
            values = dict(sorted(counts[key].items(), key=lambda item: (-item[1], item[0])))
            habit = Habit(sessions, min(sessions, max(0, len(novel.get(key, ())) + found.unkept - held_out)), values)
            if found.given_up or (
                aspect != "tool" and len(values) > _MANY_VALUES and habit.bits(sessions) < USUAL_BITS
            ):
                habit = Habit(sessions, sessions, None)
            habits.setdefault(aspect, {})[subject] = habit
        return habits
