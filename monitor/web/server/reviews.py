"""Writes the reviews that operators make on the live page."""

import time
from collections.abc import Sequence
from contextlib import suppress
from math import inf

from monitor.broker.reviews import may_review, review_all
from monitor.config.cluster import Cluster
from monitor.core.records.flags import Decision, Review
from monitor.errors import DivmonError
from monitor.kafka.admin import Forbidden
from monitor.web.views.sessions import MOST_SESSIONS, HeldSession

_RECHECK_SECONDS = 60.0
_ADDS_TO_CASE = "confirmed", "high"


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

    def write(
        self, seen: Sequence[tuple[HeldSession, int]], decision: Decision, by: str, note: str
    ) -> dict[str, Review]:
        """Review the sessions whose flags are still at the revisions that were seen, and return those reviews.

        Raises `Forbidden`, or `DivmonError` for any other failure.
        """
        if why := self.why_read_only():
            raise Forbidden(why)
        # A session that still runs keeps raising concerns. They may not be cleared unseen, but only add to a case.
        flags = [
            flag
            for session, revision in seen
            if (flag := session.flag) and (flag.revision == revision or (decision, flag.severity) == _ADDS_TO_CASE)
        ]
        try:
            reviews = review_all(self._cluster, flags, decision, by, note) if flags else []
        except Forbidden:
            self._allowed = False
            raise
        made = {flag.session_id: review for flag, review in zip(flags, reviews, strict=True)}
        self._written = dict([*self._written.items(), *made.items()][-MOST_SESSIONS:])
        return made

    def is_pending(self, session: HeldSession) -> bool:
        """Whether the flag that was reviewed here still stands, without that review."""
        made, flag = self._written.get(session.id), session.flag
        return made is not None and flag is not None and flag.revision == made.revision and flag.review != made
