"""The sessions that the pages can show, and which of them to let go when there are too many."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace
from xxhash import xxh3_64_intdigest

from monitor.core.outputs import Flag, Severity, Signature

MOST_SESSIONS = 16_000
MOST_BYTES = 96 << 20  # as `HeldSignature.size` estimates them
MOST_SIGNATURES = 1000  # of one session
MOST_SESSION_BYTES = 4 << 20
MOST_ARGUMENTS = 40  # of one call
MOST_CHARACTERS = 1000  # of one argument's name or value
_KEPT = 0.75  # the share of the first two limits that is in use after sessions have been let go
_FORGOTTEN_SLOTS = 1 << 23
_LOST_FLAG, _LOST_SIGNATURES = 1, 2
_FIXED_BYTES = 1000
# An agent keeps sessions of each severity in inverse proportion to these.
_EXPENDABLE: dict[Severity, int] = {"high": 1, "unknown": 1, "low": 2, "none": 8}


class HeldSignature(NamedTuple):
    """A signature as the pages show it: its arguments, if it has any, are JSON text of bounded length."""

    signature: Signature
    at: float
    size: int
    more_arguments: int  # names past `MOST_ARGUMENTS`

    @classmethod
    def of(cls, signature: Signature, at: float) -> "HeldSignature":
        size = _FIXED_BYTES + 2 * (len(signature.reason) + len(signature.session_id) + len(signature.agent))
        differing, sides = signature.differing_args, (signature.predicted_args, signature.observed_args)
        named = sum(map(len, differing))
        if not any(sides) and len(differing) <= MOST_ARGUMENTS and named <= MOST_CHARACTERS:
            return cls(signature, at, size + named, 0)
        names = dict.fromkeys([*differing, *(name for side in sides if side for name in side)])
        shown = list(islice(names, MOST_ARGUMENTS))
        predicted, observed = (
            side and {_clipped(name): _text(side[name]) for name in shown if name in side} for side in sides
        )
        size += sum(
            100 + len(name) + len(text) for side in (predicted, observed) if side for name, text in side.items()
        )
        differing = tuple(map(_clipped, differing[:MOST_ARGUMENTS]))
        signature = replace(signature, differing_args=differing, predicted_args=predicted, observed_args=observed)
        return cls(signature, at, size + sum(map(len, differing)), len(names) - len(shown))


def _clipped(text: str) -> str:
    return text if len(text) <= MOST_CHARACTERS else f"{text[:MOST_CHARACTERS]}… ({len(text):,} characters)"


def _text(value: Any) -> str:
    return _clipped(msgspec.json.encode(value).decode())


class HeldSession(Struct):
    id: str
    partial: bool = False  # earlier signatures of it may have been let go
    flag: Flag | None = None
    signatures: list[HeldSignature] = []  # in order of arrival
    signed: int = 0  # how many signatures it has had, held or not
    severe: bool = False
    at: float = 0.0  # when its newest record arrived
    size: int = 0

    @property
    def agent(self) -> str:
        return self.flag.agent if self.flag else self.signatures[-1].signature.agent

    @property
    def severity(self) -> Severity:
        """The flag's, or the signatures' where that is higher: the two topics are not read in step."""
        flagged = self.flag.severity if self.flag else "none"
        return "high" if self.severe or flagged == "high" else "low" if self.signed else flagged

    def add(self, held: HeldSignature) -> None:
        self.signatures.append(held)
        self.signed += 1
        self.severe |= held.signature.severity == "high"
        self.at = max(self.at, held.at)
        self.size += held.size
        if len(self.signatures) > MOST_SIGNATURES or self.size > MOST_SESSION_BYTES:
            self._thin()

    def _thin(self) -> None:
        """Keep half, taking in turn from its earliest severe signatures, its earliest, and its latest."""
        held = range(len(self.signatures))
        severe = (index for index in held if self.signatures[index].signature.severity == "high")
        kept: set[int] = set()
        self.size = 0
        for early, late in zip(held, reversed(held), strict=True):
            for index in {next(severe, early), early, late} - kept:
                kept.add(index)
                self.size += self.signatures[index].size
            if len(kept) >= MOST_SIGNATURES // 2 or self.size >= MOST_SESSION_BYTES // 2:
                break
        self.signatures = [self.signatures[index] for index in sorted(kept)]


class Sessions:
    def __init__(self) -> None:
        self._held: dict[str, HeldSession] = {}  # least recently heard from first
        self._size = 0
        self._forgotten = bytearray(_FORGOTTEN_SLOTS)  # by a hash of the id, so it can err toward more being lost
        self.left_out: set[Severity] = set()  # of the sessions that were let go

    def __iter__(self) -> Iterator[HeldSession]:
        return iter(self._held.values())

    def __len__(self) -> int:
        return len(self._held)

    def get(self, session_id: str) -> HeldSession | None:
        return self._held.get(session_id)

    def may_have_let_go(self, session_id: str) -> bool:
        return bool(self._forgotten[_slot(session_id)])

    def sign(self, signature: Signature, at: float) -> None:
        session = self._touch(signature.session_id)
        self._size -= session.size
        session.add(HeldSignature.of(signature, at))
        self._size += session.size
        self._bound()

    def flag(self, flag: Flag, at: float) -> None:
        session = self._touch(flag.session_id)
        session.flag, session.at = flag, max(session.at, at)
        self._bound()

    def _touch(self, session_id: str) -> HeldSession:
        session = self._held.pop(session_id, None)
        if session is None:
            session = HeldSession(session_id, partial=bool(self._forgotten[_slot(session_id)] & _LOST_SIGNATURES))
        self._held[session_id] = session
        return session

    def _bound(self) -> None:
        """Keep the latest of each agent and severity, so that a busy agent cannot crowd out a quiet one."""
        if len(self._held) <= MOST_SESSIONS and self._size <= MOST_BYTES:
            return
        newer: Counter[tuple[str, Severity]] = Counter()
        ranked = []
        for session in reversed(self._held.values()):
            group = session.agent, session.severity
            newer[group] += 1
            ranked.append((newer[group] * _EXPENDABLE[group[1]], session))
        ranked.sort(key=lambda pair: pair[0])
        while len(ranked) > MOST_SESSIONS * _KEPT or self._size > MOST_BYTES * _KEPT:
            session = self._held.pop(ranked.pop()[1].id)
            self._size -= session.size
            self._forgotten[_slot(session.id)] |= _LOST_SIGNATURES if session.signed else _LOST_FLAG
            self.left_out.add(session.severity)


def _slot(session_id: str) -> int:
    return xxh3_64_intdigest(session_id.encode()) % _FORGOTTEN_SLOTS
