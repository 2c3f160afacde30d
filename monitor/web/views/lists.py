"""Lists of sessions, and lists cut into pages."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from monitor.web.views.sessions import HeldSession

PAGE_ROWS = 100
QUEUE_ROWS = 5  # on a page that shows other things too
MOST_REASONS = 8


class Paged(Struct):
    items: Sequence[Any]
    number: int
    pages: int
    total: int

    @classmethod
    def of(cls, items: Sequence[Any], asked: str = "", size: int = PAGE_ROWS) -> "Paged":
        """The page nearest to the number that was `asked` for, or the first if that is no number."""
        pages = max(-(-len(items) // size), 1)
        number = min(max(int(asked), 1), pages) if asked.isdecimal() and len(asked) < 10 else 1
        return cls(items[(number - 1) * size : number * size], number, pages, len(items))


class SignatureGroup(Struct, gc=False):
    """Those of a session's signatures that read alike."""

    agent: str
    tool: str
    reason: str
    count: int


class SessionRow(Struct, gc=False):
    id: str
    agent: str
    severity: str
    decision: str | None
    concerns: tuple[str, ...]
    failure_modes: Sequence[str]
    reason: str | None  # the flag's
    signed: list[SignatureGroup]  # those that are high first, earliest first; then the latest first
    partial: bool  # it has had more signatures than these
    ts: float

    @classmethod
    def of(cls, session: HeldSession) -> "SessionRow":
        flag, review, held = session.flag, session.review, session.signatures
        high = [each for each in held if each.high]
        ordered = high + [each for each in reversed(held) if not each.high]
        groups = Counter([(each.agent, each.tool, each.reason) for each in ordered])
        concerns = [concern for each in high for concern in each.concerns] or (flag.concerns if flag else ())
        return cls(
            session.id,
            session.agent,
            session.severity,
            review.decision if review else None,
            tuple(dict.fromkeys(concerns)),
            flag.failure_modes if flag else (),
            flag.reason if flag else None,
            [SignatureGroup(*key, count) for key, count in groups.items()],
            session.partial or session.signed > len(held) or (not held and session.severity != "none"),
            session.ts,
        )


class Listing(Struct):
    """A page of the sessions that diverged, as an agent or on a tool if those are given."""

    agent: str | None
    tool: str | None
    rows: list[SessionRow]
    number: int
    pages: int
    total: int
    unreviewed: int  # of those that a gate would stop
    reasons: list[tuple[str, int]]  # the commonest, if a tool is given
    signed: int  # how many signatures those were counted among

    @classmethod
    def of(cls, sessions: Sequence[HeldSession], agent: str | None, tool: str | None, page: Paged) -> "Listing":
        signatures = (each for session in sessions for each in session.signatures) if tool is not None else ()
        reasons = Counter(each.reason for each in signatures if each.tool == tool and agent in (None, each.agent))
        rows = list(map(SessionRow.of, page.items))
        unreviewed = sum(map(awaits_review, sessions))
        commonest = reasons.most_common(MOST_REASONS)
        return cls(agent, tool, rows, page.number, page.pages, page.total, unreviewed, commonest, reasons.total())


def awaits_review(session: HeldSession) -> bool:
    return session.stopped and session.review is None


def queue_order(session: HeldSession) -> tuple[int, float, float, str]:
    """What awaits a review, then what a review confirmed, each latest first; then the most divergences; then what a
    review cleared."""
    if session.stopped:
        return int(session.review is not None), 0, -session.ts, session.id
    return 3 if session.review else 2, -session.signed, -session.ts, session.id
