"""The live page's resources, as JSON, and what becomes of a review."""

import time
from collections.abc import Callable, Mapping
from typing import Any

import msgspec
from msgspec import Struct

from monitor.core.records.flags import Decision
from monitor.web.server.feed import Feed
from monitor.web.server.lookup import Lookup, Lookups
from monitor.web.server.reviews import ReviewWriter
from monitor.web.views.groups import groups
from monitor.web.views.sessions import HeldSession
from monitor.web.views.snapshot import SessionRow, Story, fleet, left_out

WINDOWS = {"5m": 300, "1h": 3600, "24h": 86_400, "all": None}
_FRESH_SECONDS = 1.0
_STALE_SECONDS = 20.0
_RENEWING_SHARE = 0.2  # of the time, at most, goes to renewing one resource
_APPLY_SECONDS = 3.0  # a review's answer waits this long for a worker to apply it


class ReviewResult(Struct):
    """How many sessions."""

    applied: int
    pending: int  # no worker has applied the review yet
    changed: int  # the flag is no longer the one that the reviewer saw


class LiveData:
    def __init__(self, feed: Feed, reviews: ReviewWriter) -> None:
        self._feed, self._reviews = feed, reviews
        self._lookups = Lookups(feed.cluster)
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
        session, searching = self._find(session_id)
        found: dict[str, Any] = {"searching": searching, "calls_since": feed.calls_since}
        with feed.lock:
            if session:
                kinds, (calls,) = feed.view.calls.of([session.id])
                found |= {"story": Story.of(session, calls), "kinds": kinds}
                found["pending"] = self._reviews.is_pending(session)
            return msgspec.json.encode(found)

    def review(self, revisions: Mapping[str, int], decision: Decision, by: str, note: str) -> ReviewResult:
        """Write the reviews, and wait a little for the flags to carry them. Raises as `ReviewWriter.write` does."""
        held = self._feed.view.sessions
        # A group's sessions come from memory, so only one that was opened by its id can need a look-up.
        found = {each: self._find(each)[0] if len(revisions) == 1 else held.get(each) for each in revisions}
        seen = [(session, revisions[each]) for each, session in found.items() if session]
        made = self._reviews.write(seen, decision, by, note)
        deadline = time.monotonic() + _APPLY_SECONDS
        while True:
            sessions = [held.get(session.id) or session for session, _ in seen if session.id in made]
            pending = sum(map(self._reviews.is_pending, sessions))
            if not pending or time.monotonic() > deadline:
                break
            time.sleep(0.05)
        self._cache.pop("groups", None)
        applied = sum(made[each.id] in (each.flag.review, *each.flag.reviews) for each in sessions if each.flag)
        return ReviewResult(applied, pending, len(revisions) - applied - pending)

    def _find(self, session_id: str) -> tuple[HeldSession | None, str | None]:
        """The session, and how its look-up on the topics stands unless that is done."""
        lookup, held = self._look_up(session_id), self._feed.view.sessions.get(session_id)
        found, searching = (lookup.found, lookup.progress) if lookup else (None, None)
        if found and found.flag and held and held.flag and held.flag.revision > found.flag.revision:
            found.set_flag(held.flag, held.at, held.flag_record)  # a look-up is renewed only every few seconds
        return (held or found) if searching else (found or held), searching

    def _look_up(self, session_id: str) -> Lookup | None:
        """None if memory has all that the topics have of it."""
        sessions = self._feed.view.sessions
        held = sessions.get(session_id)
        lacking = held.partial if held else sessions.may_have_let_go(session_id)
        return self._lookups.ask(session_id) if session_id and (lacking or not self._feed.whole) else None

    def _cached(self, key: str, make: Callable[[], object]) -> bytes:
        """The costlier a resource is to make, the longer it serves."""
        with self._feed.lock:
            data, until = self._cache.get(key, (b"", 0.0))
            if (started := time.monotonic()) >= until:
                data = msgspec.json.encode(make())
                serves = max(_FRESH_SECONDS, (time.monotonic() - started) / _RENEWING_SHARE)
                self._cache[key] = data, started + min(serves, _STALE_SECONDS)
        return data
