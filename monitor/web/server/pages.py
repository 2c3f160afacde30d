"""The live page's answer to each address."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from urllib.parse import urlencode

from monitor.core.records.flags import Decision
from monitor.web.document import document
from monitor.web.server.feed import Feed
from monitor.web.server.lookup import Lookup, Lookups
from monitor.web.server.reviews import ReviewWriter, StaleReview
from monitor.web.views import pages
from monitor.web.views.sessions import HeldSession
from monitor.web.views.snapshot import Snapshot
from monitor.web.wording import WINDOWS

_SNAPSHOT_SECONDS = 1.0
_STALE_SECONDS = 20.0
_SNAPSHOT_SHARE = 0.2  # of the time, at most, goes to renewing one window's snapshot
_ASKING = {"session": "id", "search": "q"}  # the parameter of each path that may name a session
_APPLY_SECONDS = 3.0  # a review's answer waits this long for a worker to apply it


class LivePages:
    def __init__(self, feed: Feed, reviews: ReviewWriter, trace_url: str | None = None) -> None:
        self._feed, self._reviews, self._trace_url = feed, reviews, trace_url
        self._lookups = Lookups(feed.cluster)
        self._snapshots: dict[int | None, tuple[Snapshot, float, float]] = {}  # with when made, and its slowest page

    def render(self, path: str, query: Mapping[str, str], reviewer: str = "") -> tuple[bool, str]:
        """Whether there is such a page, and its HTML."""
        feed = self._feed
        chosen = query["window"] if query.get("window") in WINDOWS else None
        window = chosen or self._default_window()
        asked = query.get(_ASKING[path], "") if path in _ASKING else None
        session, searching = (None, None) if asked is None else self._find(asked)
        read_only = self._reviews.why_read_only() if session and (session.stopped or session.review) else None
        with feed.lock, self._snapshot(None) as all_time, self._snapshot(WINDOWS[window].seconds) as snapshot:
            if asked is not None:
                page = self._session_or_search(all_time, path, query, session) | {"searching": searching}
            else:
                page = (
                    pages.listed(snapshot, all_time, path, query) if path else pages.fleet(snapshot, snapshot.findings)
                )
            site = pages.site(snapshot, self._trace_url, feed.whole) | {
                "live": True,
                "chosen_window": chosen,
                "window_name": WINDOWS[window].name,
                "reviewer": reviewer,
                "read_only": read_only,
            }
            # Relative, so that a proxy may serve the pages under a path of its own.
            kept = {name: query[name] for name in ("name", "agent", "tool") if name in query}
            links = {name: f"./{path}?{urlencode(kept | {'window': name})}" for name in WINDOWS}
            windowed = page["view"] not in ("session", "search", "unknown")
            context = {"windows": WINDOWS, "window": window, "links": links if windowed else {}}
            now = snapshot.now if windowed else time.time()
            html = document("live", site, page, feed=feed, view=feed.view, now=now, **context)
        return not page.get("missing") or searching is not None, html

    def review(self, session_id: str, revision: int, decision: Decision, by: str, note: str) -> None:
        """Write a review, and wait a little for the flag to carry it. Raises as `ReviewWriter.write` does."""
        session, _ = self._find(session_id)
        made = self._reviews.write(session, revision, decision, by, note)
        deadline = time.monotonic() + _APPLY_SECONDS
        while session and session.last_review != made and time.monotonic() < deadline:
            time.sleep(0.05)
            session = self._feed.view.sessions.get(session_id) or session
        with self._feed.lock:
            self._snapshots.clear()
        if session and session.last_review != made and not self._reviews.is_pending(session):
            raise StaleReview  # a concern reached the worker first

    def _session_or_search(
        self, all_time: Snapshot, path: str, query: Mapping[str, str], session: HeldSession | None
    ) -> pages.Page:
        """A search for a session's exact id leads straight to it, unless an agent or a tool has that name too."""
        if path == "search" and session:
            ambiguous = session.id in all_time.agent_names or session.id in all_time.tool_names
            session = None if "page" in query or (ambiguous and all_time.view.sessions.get(session.id)) else session
        if session is None:
            missing = "session" if path == "session" else None
            return pages.search(all_time, query.get(_ASKING[path], ""), query.get("page", ""), missing)
        kinds, (calls,) = self._feed.view.calls.of([session.id])
        data = pages.session_data(session, calls)
        data.revision = str(session.flag.revision) if session.flag else ""
        data.pending = self._reviews.is_pending(session)
        return {"view": "session", "session": data, "kinds": kinds, "calls_since": self._feed.calls_since}

    def _find(self, typed: str) -> tuple[HeldSession | None, str | None]:
        """The session that was meant, and how its look-up on the topics stands unless that is done."""
        sessions = self._feed.view.sessions
        for session_id in dict.fromkeys([typed, typed.strip()]):
            lookup, held = self._look_up(session_id), sessions.get(session_id)
            found, searching = (lookup.found, lookup.progress) if lookup else (None, None)
            if found and found.flag and held and held.flag and held.flag.revision > found.flag.revision:
                found.set_flag(held.flag, held.at, held.flag_record)  # a look-up is renewed only every few seconds
            if session := (held or found) if searching else (found or held):
                break
        return session, searching

    def _look_up(self, session_id: str) -> Lookup | None:
        """None if memory has all that the topics have of it."""
        sessions = self._feed.view.sessions
        held = sessions.get(session_id)
        lacking = held.partial if held else sessions.may_have_let_go(session_id)
        return self._lookups.ask(session_id) if session_id and (lacking or not self._feed.whole) else None

    def _default_window(self) -> str:
        """The last hour, unless that would be empty or would hold everything anyway."""
        return "1h" if self._feed.oldest < time.time() - 3600 < self._feed.newest else "all"

    @contextmanager
    def _snapshot(self, window: int | None) -> Iterator[Snapshot]:
        """The costlier a fleet is to sum up, the longer a snapshot serves."""
        started = time.monotonic()
        snapshot, made, cost = self._snapshots.get(window) or (None, started, 0.0)
        if snapshot is None or started - made > min(max(_SNAPSHOT_SECONDS, cost / _SNAPSHOT_SHARE), _STALE_SECONDS):
            snapshot, made, cost = Snapshot(self._feed.view, window, time.time()), started, 0.0
            self._snapshots[window] = snapshot, made, cost
        yield snapshot
        self._snapshots[window] = snapshot, made, max(cost, time.monotonic() - started)
