"""The sessions that the pages can show, and which of them to let go when there are too many."""

from collections import Counter, OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import takewhile
from secrets import token_hex
from typing import TYPE_CHECKING, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from monitor.core.records.flags import Decision, Flag, Review, Severity
from monitor.core.records.signatures import Signature
from monitor.stats.tally import session_hash
from monitor.web.views.signatures import HeldSignature, Shape, digest

if TYPE_CHECKING:  # a report needs no Kafka client
    from monitor.kafka.reader import KafkaRecord

MOST_SESSIONS = 16_000
MOST_BYTES = 96 << 20  # as `HeldSignature.size` estimates them
MOST_SIGNATURES = 1000  # of one session
MOST_SESSION_BYTES = 4 << 20
MOST_REMEMBERED = 30_000  # sessions that were let go from a group, each in about 2 kB
FORGOTTEN_SLOTS = 1 << 23
_KEPT = 0.75  # the share of the first two limits that is in use after sessions have been let go
_LOST_FLAG, _LOST_SIGNATURES = 1, 2
# An agent keeps sessions of each severity in inverse proportion to these.
_EXPENDABLE: dict[Severity, int] = {"high": 1, "unknown": 1, "low": 2, "none": 8}


class HeldSession(Struct):
    id: str
    agent: str = ""  # its flag's, else its latest signature's
    partial: bool = False  # earlier signatures of it may have been let go
    flag: Flag | None = None
    flag_record: "KafkaRecord | None" = None  # where the flag came from
    signatures: list[HeldSignature] = []  # in order of arrival
    raised: dict[str, Shape] = {}  # the shapes of its high signatures, held or not, by group
    found_ids: frozenset[str] = frozenset()  # of the signatures that a search of the topics gave it
    signed: int = 0  # how many signatures it has had, held or not
    high_ts: float | None = None  # of the last high signature to arrive
    high_ran: bool = False  # one of its high calls was not refused
    change: int = 0  # the number of its latest change, among those of all sessions
    at: float = 0.0  # when its newest record arrived
    size: int = 0

    @property
    def severity(self) -> Severity:
        """The flag's, or the signatures' where the flag has yet to follow: the two topics are not read in step.

        In a replay, which is about the past, a session is high if any run with its id was, unless a person approved
        the calls that had been refused.
        """
        flag = self.flag
        flagged = flag.severity if flag else "none"
        if self.high_ts is not None and not (flag and flag.review):
            approved = flagged == "low" and not self.high_ran
            followed = flag and flag.ts >= self.high_ts and (self.flag_record or approved)
            flagged = flagged if followed else "high"
        return "low" if self.signed and flagged == "none" else flagged

    @property
    def stopped(self) -> bool:
        """Whether it is high, or the monitor failed on it."""
        return self.severity in ("high", "unknown")

    @property
    def decision(self) -> Decision | None:
        """That of the review which stands. Every count of reviews goes by this."""
        return self.flag.review.decision if self.flag and self.flag.review else None

    @property
    def shapes(self) -> list[Shape]:
        """One for each group that it is in: none unless it needs a review, or has had one."""
        flag = self.flag
        unjudged = flag.unjudged if flag else None
        if not (self.stopped or self.decision or unjudged):
            return []
        shapes = []
        if self.stopped or self.decision:
            shapes = list(self.raised.values())
            # Where a signature is not at hand, the session is not to be cleared as if the others were all.
            known = {concern for shape in shapes for concern in shape.concerns}
            if flag and (missing := tuple(each for each in flag.concerns if each not in known)):
                shapes.append(Shape(flag.agent, None, missing))
        # An agent with neither plans nor a baseline has that in every session, so it adds nothing to a concern.
        if not shapes or unjudged not in (None, "unmodeled"):
            shapes.append(Shape(self.agent, None, (), None, unjudged))
        return shapes

    @property
    def complete(self) -> bool:
        """Whether it holds every signature that it has had."""
        return not self.partial and self.signed == len(self.signatures) and (self.signed > 0 or self.severity == "none")

    @property
    def values(self) -> dict[str, list[str]]:
        """For each group that it is in, the values that raised its concerns."""
        found: dict[str, set[str]] = {shape.id: set() for shape in self.shapes}
        for each in self.signatures:
            if each.group in found:
                found[each.group].update(each.values)
        return {group: sorted(own) for group, own in found.items()}

    @property
    def variant(self) -> str:
        """Sessions share it if they are in the same groups for the same values, so that one speaks for all."""
        return digest([self.values, self.complete or self.id])

    @property
    def ts(self) -> float:
        return self.signatures[-1].ts if self.signatures else self.flag.ts if self.flag else 0.0

    def carries(self, review: Review) -> bool:
        return self.flag is not None and review in (self.flag.review, *self.flag.reviews)

    def set_flag(self, flag: Flag, at: float, record: "KafkaRecord | None" = None) -> None:
        self.flag, self.flag_record, self.agent, self.at = flag, record, flag.agent, max(self.at, at)

    def sign(self, signed: Signature, at: float) -> None:
        if signed.id in self.found_ids:
            return
        self.signatures.append(signature := HeldSignature.of(signed))
        self.signed, self.agent = self.signed + 1, (self.flag or signed).agent
        if signature.group:
            if len(self.raised) < MOST_SIGNATURES:
                self.raised[signature.group] = signature.shape
            self.high_ts, self.high_ran = signature.ts, self.high_ran or not signature.refused
        self.at = max(self.at, at)
        self.size += signature.size
        if len(self.signatures) > MOST_SIGNATURES or self.size > MOST_SESSION_BYTES:
            self._thin()

    def complete_with(self, found: "HeldSession") -> None:
        """`found` has all that the topics held of it a moment ago. It may have had newer records since, or not yet."""
        self.found_ids = frozenset(each.id for each in found.signatures)
        newer = [each for each in self.signatures if each.id not in self.found_ids]
        self.signatures, self.signed = found.signatures + newer, found.signed + len(newer)
        self.size = sum(each.size for each in self.signatures)
        self.raised, self.agent, self.partial = found.raised | self.raised, self.agent or found.agent, False
        self.high_ts, self.high_ran = self.high_ts or found.high_ts, self.high_ran or found.high_ran
        if found.flag and (not self.flag or found.flag.revision > self.flag.revision):
            self.set_flag(found.flag, found.at, found.flag_record)

    def _thin(self) -> None:
        """Keep half, taking in turn from its earliest high signatures, its earliest, and its latest."""
        held = range(len(self.signatures))
        high = (index for index in held if self.signatures[index].high)
        kept: set[int] = set()
        self.size = 0
        for early, late in zip(held, reversed(held), strict=True):
            for index in {next(high, early), early, late} - kept:
                kept.add(index)
                self.size += self.signatures[index].size
            if len(kept) >= MOST_SIGNATURES // 2 or self.size >= MOST_SESSION_BYTES // 2:
                break
        self.signatures = [self.signatures[index] for index in sorted(kept)]


class LeftOut(NamedTuple):
    """How a session that was let go is still counted."""

    agent: str
    waiting: bool  # it is high, and has had no review
    decision: Decision | None
    shapes: tuple[Shape, ...]

    @classmethod
    def of(cls, session: HeldSession) -> "LeftOut":
        return cls(session.agent, session.stopped and not session.decision, session.decision, tuple(session.shapes))


class HeldSessions:
    def __init__(self) -> None:
        self._held: dict[str, HeldSession] = {}  # least recently heard from first
        self._size = 0
        self._forgotten = bytearray(FORGOTTEN_SLOTS)  # by a hash of the id, so it can err toward more being lost
        self._changes = 0
        self.epoch = token_hex(4)  # changes whenever sessions are let go
        self.left_out: Counter[LeftOut] = Counter()
        # Without their signatures. They still follow their flags, so that each is counted once, and as it stands.
        self._remembered: OrderedDict[str, HeldSession] = OrderedDict()

    def __iter__(self) -> Iterator[HeldSession]:
        return iter(self._held.values())

    def __len__(self) -> int:
        return len(self._held)

    def get(self, session_id: str) -> HeldSession | None:
        return self._held.get(session_id)

    @property
    def cursor(self) -> str:
        return f"{self.epoch}-{self._changes:012}"

    def changed_since(self, cursor: str) -> list[HeldSession] | None:
        """None if some were let go since then, or if the cursor is not one of these."""
        epoch, _, change = cursor.partition("-")
        if epoch != self.epoch or not (len(change) == 12 and change.isdecimal()):
            return None
        return list(takewhile(lambda session: session.change > int(change), reversed(self._held.values())))[::-1]

    def lacks(self, session_id: str) -> bool:
        """Whether records of it may have been let go."""
        session = self._held.get(session_id)
        return session.partial if session else bool(self._forgotten[_slot(session_id)])

    @contextmanager
    def changing(self, session_id: str) -> Iterator[HeldSession]:
        """The caller gives the session a flag or a signature."""
        if remembered := self._remembered.pop(session_id, None):
            self.left_out[LeftOut.of(remembered)] -= 1
        partial = bool(self._forgotten[_slot(session_id)] & _LOST_SIGNATURES)
        session = remembered or self._held.pop(session_id, None) or HeldSession(session_id, partial=partial)
        self._size -= session.size
        yield session
        if remembered and session.partial and not session.signatures:
            self._let_go(session)
        else:
            self._changes += 1
            self._held[session_id], session.change = session, self._changes
            self._size += session.size
            self._bound()

    def _bound(self) -> None:
        """Keep the latest of each agent and severity, so that a busy agent cannot crowd out a quiet one."""
        if len(self._held) <= MOST_SESSIONS and self._size <= MOST_BYTES:
            return
        newer: Counter[tuple[str, Severity, bool]] = Counter()
        ranked = []
        for session in reversed(self._held.values()):
            group = session.agent, session.severity, session.decision is not None
            newer[group] += 1
            ranked.append((newer[group] * _EXPENDABLE[group[1]], session))
        ranked.sort(key=lambda pair: pair[0])
        while len(ranked) > MOST_SESSIONS * _KEPT or self._size > MOST_BYTES * _KEPT:
            session = self._held.pop(ranked.pop()[1].id)
            self._size -= session.size
            self._let_go(session)
        self.epoch = token_hex(4)

    def _let_go(self, session: HeldSession) -> None:
        self._forgotten[_slot(session.id)] |= _LOST_SIGNATURES if session.signed else _LOST_FLAG
        partial = session.partial or session.signed > 0
        rest = replace(session, partial=partial, signatures=[], found_ids=frozenset(), signed=0, size=0)
        self.left_out[counted := LeftOut.of(rest)] += 1
        if counted.shapes:
            self._remembered[rest.id] = rest
            if len(self._remembered) > MOST_REMEMBERED:
                self._remembered.popitem(last=False)


def _slot(session_id: str) -> int:
    return session_hash(session_id) % FORGOTTEN_SLOTS
