"""The live page's resources, as JSON."""

import time
from collections.abc import Callable
from typing import Any

import msgspec

from monitor.web.server.feed import Feed
from monitor.web.server.reviews import ReviewWriter
from monitor.web.views.groups import groups
from monitor.web.views.snapshot import SessionRow, Story, fleet, left_out

WINDOWS = {"5m": 300, "1h": 3600, "24h": 86_400, "all": None}
_FRESH_SECONDS = 1.0
_STALE_SECONDS = 20.0
_RENEWING_SHARE = 0.2  # of the time, at most, goes to renewing one resource


class LiveData:
    def __init__(self, feed: Feed, reviews: ReviewWriter) -> None:
        self._feed, self._reviews = feed, reviews
        self._cache: dict[str, tuple[bytes, float]] = {}  # with the time until which each serves

    def status(self) -> bytes:
        feed, read_only = self._feed, self._reviews.why_read_only()
        with feed.lock:
            return msgspec.json.encode(
                {
                    "conditions": [each._asdict() for each in feed.conditions()],
                    "figures_since": feed.history.since,
                    "filling": feed.history.filling,
                    "unreadable": feed.unreadable,
                    "whole": feed.whole,
                    "skipped": feed.skipped,
                    "left_out": left_out(feed.view),
                    "read_only": read_only,
                }
            )

    def fleet(self, window: str) -> bytes:
        """By default the last hour, unless that would be empty or would hold everything anyway."""
        feed = self._feed
        if window not in WINDOWS:
            window = "1h" if feed.oldest < time.time() - 3600 < feed.newest else "all"
        return self._cached(window, lambda: fleet(feed.view, WINDOWS[window], time.time(), feed.baselined))

    def groups(self) -> bytes:
        return self._cached("groups", lambda: groups(self._feed.view.sessions, (time.time() - 86_400, time.time())))

    def rows(self, cursor: str) -> bytes:
        """Those that have changed since the answer that gave `cursor`, or else all."""
        sessions = self._feed.view.sessions
        with self._feed.lock:
            changed = sessions.changed_since(cursor)
            rows = list(map(SessionRow.of, sessions if changed is None else changed))
            return msgspec.json.encode({"cursor": sessions.cursor, "all": changed is None, "rows": rows})

    def story(self, session_id: str) -> bytes:
        feed = self._feed
        found: dict[str, Any] = {"searching": not feed.look_up(session_id), "calls_since": feed.calls_since}
        with feed.lock:
            if session := feed.view.sessions.get(session_id):
                kinds, (calls,) = feed.view.calls.of([session.id])
                found |= {"story": Story.of(session, calls), "kinds": kinds}
                found["pending"] = self._reviews.is_pending(session)
            return msgspec.json.encode(found)

    def renew_groups(self) -> None:
        self._cache.pop("groups", None)

    def _cached(self, key: str, make: Callable[[], object]) -> bytes:
        """The costlier a resource is to make, the longer it serves."""
        with self._feed.lock:
            data, until = self._cache.get(key, (b"", 0.0))
            if (started := time.monotonic()) >= until:
                data = msgspec.json.encode(make())
                serves = max(_FRESH_SECONDS, (time.monotonic() - started) / _RENEWING_SHARE)
                self._cache[key] = data, started + min(serves, _STALE_SECONDS)
        return data
