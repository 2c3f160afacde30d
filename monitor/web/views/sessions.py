"""The sessions that the pages can show, and which of them to let go when there are too many."""

from collections import Counter
from collections.abc import Iterator
from itertools import takewhile
from secrets import token_hex
from typing import TYPE_CHECKING

from msgspec import Struct

from monitor.core.records.flags import Decision, Flag, Severity
from monitor.core.records.signatures import Signature
from monitor.stats.tally import session_hash
from monitor.web.views.signatures import HeldSignature, Shape

if TYPE_CHECKING:  # a report needs no Kafka client
    from monitor.kafka.reader import KafkaRecord

MOST_SESSIONS = 16_000
MOST_BYTES = 96 << 20  # as `HeldSignature.size` estimates them
MOST_SIGNATURES = 1000  # of one session
MOST_SESSION_BYTES = 4 << 20
FORGOTTEN_SLOTS = 1 << 23
_KEPT = 0.75  # the share of the first two limits that is in use after sessions have been let go
_LOST_FLAG, _LOST_SIGNATURES = 1, 2
# An agent keeps sessions of each severity in inverse proportion to these.
_EXPENDABLE: dict[Severity, int] = {"high": 1, "unknown": 1, "low": 2, "none": 8}


class HeldSession(Struct):
    id: str
    partial: bool = False  # earlier signatures of it may have been let go
    flag: Flag | None = None
    flag_record: "KafkaRecord | None" = None  # where the flag came from
    signatures: list[HeldSignature] = []  # in order of arrival
    signed: int = 0  # how many signatures it has had, held or not
    high_ts: float | None = None  # of the last high signature to arrive
    high_ran: bool = False  # one of its high calls was not refused
    change: int = 0  # the number of its latest change, among those of all sessions
    at: float = 0.0  # when its newest record arrived
    size: int = 0

    @property
    def agent(self) -> str:
        return self.flag.agent if self.flag else self.signatures[-1].agent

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
            shapes = list({each.group: each.shape for each in self.signatures if each.group}.values())
            if flag and flag.concerns and not shapes:  # its signatures are not at hand
                shapes = [Shape(flag.agent, None, flag.concerns)]
        # An agent with neither plans nor a baseline has that in every session, so it adds nothing to a concern.
        if not shapes or unjudged not in (None, "unmodeled"):
            shapes.append(Shape(self.agent, None, (), None, unjudged))
        return shapes

    @property
    def ts(self) -> float:
        return self.signatures[-1].ts if self.signatures else self.flag.ts if self.flag else 0.0

    def set_flag(self, flag: Flag, at: float, record: "KafkaRecord | None" = None) -> None:
        self.flag, self.flag_record, self.at = flag, record, max(self.at, at)

    def sign(self, signed: Signature, at: float) -> None:
        self.signatures.append(signature := HeldSignature.of(signed))
        self.signed += 1
        if signature.high:
            self.high_ts, self.high_ran = signature.ts, self.high_ran or not signature.refused
        self.at = max(self.at, at)
        self.size += signature.size
        if len(self.signatures) > MOST_SIGNATURES or self.size > MOST_SESSION_BYTES:
            self._thin()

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


class HeldSessions:
    def __init__(self) -> None:
        self._held: dict[str, HeldSession] = {}  # least recently heard from first
        self._size = 0
        self._forgotten = bytearray(FORGOTTEN_SLOTS)  # by a hash of the id, so it can err toward more being lost
        self._changes = 0
        self._epoch = token_hex(4)  # changes whenever sessions are let go
        # Of the sessions that were let go.
        self.left_out = 0
        self.high_left_out: Counter[str] = Counter()  # by agent
        self.shapes_left_out: Counter[tuple[Shape, Decision | None]] = Counter()

    def __iter__(self) -> Iterator[HeldSession]:
        return iter(self._held.values())

    def __len__(self) -> int:
        return len(self._held)

    def get(self, session_id: str) -> HeldSession | None:
        return self._held.get(session_id)

    @property
    def cursor(self) -> str:
        return f"{self._epoch}-{self._changes:012}"

    def changed_since(self, cursor: str) -> list[HeldSession] | None:
        """None if some were let go since then, or if the cursor is not one of these."""
        epoch, _, change = cursor.partition("-")
        if epoch != self._epoch or not (len(change) == 12 and change.isdecimal()):
            return None
        return list(takewhile(lambda session: session.change > int(change), reversed(self._held.values())))[::-1]

    def may_have_let_go(self, session_id: str) -> bool:
        return bool(self._forgotten[_slot(session_id)])

    def sign(self, signature: Signature, at: float) -> None:
        session = self._touch(signature.session_id)
        self._size -= session.size
        session.sign(signature, at)
        self._size += session.size
        self._bound()

    def set_flag(self, flag: Flag, at: float, record: "KafkaRecord | None" = None) -> None:
        self._touch(flag.session_id).set_flag(flag, at, record)
        self._bound()

    def _touch(self, session_id: str) -> HeldSession:
        session = self._held.pop(session_id, None)
        if session is None:
            session = HeldSession(session_id, partial=bool(self._forgotten[_slot(session_id)] & _LOST_SIGNATURES))
        self._changes += 1
        self._held[session_id], session.change = session, self._changes
        return session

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
            self._forgotten[_slot(session.id)] |= _LOST_SIGNATURES if session.signed else _LOST_FLAG
            self.left_out += 1
            self.high_left_out.update([session.agent] * session.stopped)
            self.shapes_left_out.update((shape, session.decision) for shape in session.shapes)
        self._epoch = token_hex(4)


def _slot(session_id: str) -> int:
    return session_hash(session_id) % FORGOTTEN_SLOTS
