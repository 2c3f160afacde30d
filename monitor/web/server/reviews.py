"""Writes the reviews that operators make on the live page."""

import time
from contextlib import suppress
from math import inf

from monitor.broker.reviews import may_review, review
from monitor.config.cluster import Cluster
from monitor.core.records.flags import Decision, Review
from monitor.errors import DivmonError
from monitor.kafka.admin import Forbidden
from monitor.web.views.sessions import HeldSession

_RECHECK_SECONDS = 60.0
_REMEMBERED = 1000


class StaleReview(DivmonError):
    """The flag is no longer the one that the reviewer saw."""

    def __str__(self) -> str:
        return "the session's flag has changed since the page showed it. Read it again, then review."


class ReviewWriter:
    def __init__(self, cluster: Cluster, read_only: bool = False) -> None:
        self._cluster, self._read_only = cluster, read_only
        self._allowed, self._checked_at = True, -inf
        self._written: dict[str, Review] = {}  # by session, oldest first

    def why_read_only(self) -> str | None:
        if self._read_only:
            return "This page is read-only: divmon ui runs with --ui-read-only."
        if time.monotonic() - self._checked_at > _RECHECK_SECONDS:
            self._checked_at = time.monotonic()
            with suppress(DivmonError):  # the page says by itself that the broker is away
                self._allowed = may_review(self._cluster)
        topic = self._cluster.topic("reviews")
        return (
            None if self._allowed else f"This page is read-only: {topic} is missing, or divmon ui may not write to it."
        )

    def write(self, session: HeldSession | None, revision: int, decision: Decision, by: str, note: str) -> Review:
        """Raises `Forbidden`, `StaleReview`, or `DivmonError` for any other failure."""
        if why := self.why_read_only():
            raise Forbidden(why)
        flag = session.flag if session else None
        # A session that still runs keeps raising concerns. They may not be cleared unseen, but only add to a case.
        adds_to_case = decision == "confirmed" and flag is not None and flag.severity == "high" and not flag.review
        if flag is None or (flag.revision != revision and not adds_to_case):
            raise StaleReview
        try:
            made = review(self._cluster, flag, decision, by, note)
        except Forbidden:
            self._allowed = False
            raise
        self._written.pop(flag.session_id, None)
        self._written[flag.session_id] = made
        if len(self._written) > _REMEMBERED:
            self._written.pop(next(iter(self._written)), None)
        return made

    def is_pending(self, session: HeldSession) -> bool:
        """Whether the flag that was reviewed here still stands, without that review."""
        made, flag = self._written.get(session.id), session.flag
        return made is not None and flag is not None and flag.revision == made.revision and flag.review != made
