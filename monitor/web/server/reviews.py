"""The reviews that operators make on the live page: writing them, and what becomes of them."""

import time
from collections.abc import Mapping
from contextlib import suppress
from math import inf

from monitor.broker.reviews import may_review, review_all
from monitor.core.records.flags import Decision, Review
from monitor.errors import DivmonError
from monitor.kafka.admin import Forbidden
from monitor.web.server.feed import Feed
from monitor.web.views.sessions import MOST_SESSIONS, HeldSession

_RECHECK_SECONDS = 60.0
_APPLY_SECONDS = 3.0  # a review's answer waits this long for a worker to apply it
_ADDS_TO_CASE = "confirmed", "high"


class ReviewWriter:
    def __init__(self, feed: Feed, read_only: bool = False) -> None:
        self._cluster, self._sessions, self._read_only = feed.cluster, feed.view.sessions, read_only
        self._allowed, self._checked_at = True, -inf
        self._written: dict[str, Review] = {}  # by session, oldest first

    def why_read_only(self) -> str | None:
        if self._read_only:
            return "This page is read-only: divmon ui runs with --ui-read-only."
        if time.monotonic() - self._checked_at > _RECHECK_SECONDS:
            self._checked_at = time.monotonic()
            with suppress(DivmonError):  # the page says by itself that the broker is away
                self._allowed = may_review(self._cluster)
        why = f"This page is read-only: {self._cluster.topic('reviews')} is missing, or divmon ui may not write to it."
        return None if self._allowed else why

    def write(self, revisions: Mapping[str, int], decision: Decision, by: str, note: str) -> int:
        """Review the flags that are still at the revisions that were seen, and wait a little for them to carry it.

        Returns how many do, or still wait for a worker. Raises `Forbidden`, or `DivmonError` for any other failure.
        """
        if why := self.why_read_only():
            raise Forbidden(why)
        # A session that still runs keeps raising concerns. They may not be cleared unseen, but only add to a case.
        seen = [
            (session, flag)
            for session in map(self._sessions.get, revisions)
            if session and (flag := session.flag)
            if flag.revision == revisions[session.id] or (decision, flag.severity) == _ADDS_TO_CASE
        ]
        try:
            reviews = review_all(self._cluster, [flag for _, flag in seen], decision, by, note) if seen else []
        except Forbidden:
            self._allowed = False
            raise
        made = {session.id: review for (session, _), review in zip(seen, reviews, strict=True)}
        self._written = dict([*self._written.items(), *made.items()][-MOST_SESSIONS:])
        deadline = time.monotonic() + _APPLY_SECONDS
        while any(self.is_pending(session) for session, _ in seen) and time.monotonic() < deadline:
            time.sleep(0.05)
        return sum(self.is_pending(session) or session.carries(made[session.id]) for session, _ in seen)

    def is_pending(self, session: HeldSession) -> bool:
        """Whether the flag that was reviewed here still stands, without that review."""
        made, flag = self._written.get(session.id), session.flag
        return made is not None and flag is not None and flag.revision == made.revision and flag.review != made
