"""The live page's web server."""

import asyncio
import signal
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial

from aiohttp import web
from aiohttp.typedefs import Middleware

from monitor.errors import DivmonError
from monitor.web.server.feed import Feed
from monitor.web.server.lookup import Search, Searches
from monitor.web.views.site import Route, Site, document, policy
from monitor.web.views.snapshot import Snapshot
from monitor.web.wording import WINDOWS

_PATHS = ("", "agents", "agent", "sessions", "session")
_ADDRESS_BYTES = 65_536  # room for an agent and a tool of the longest names, percent-encoded
_SNAPSHOT_SECONDS = 1.0
_STALE_SECONDS = 20.0
_SNAPSHOT_SHARE = 0.2  # of the time, at most, goes to renewing one window's snapshot


class LivePages:
    def __init__(self, feed: Feed) -> None:
        self._feed = feed
        self._searches = Searches(feed.cluster)
        self._snapshots: dict[int | None, tuple[Snapshot, float, float]] = {}  # with when made, and its slowest page

    def render(self, path: str, query: Mapping[str, str]) -> tuple[bool, str]:
        """Whether there is such a page, and its HTML."""
        feed = self._feed
        chosen = query["window"] if query.get("window") in WINDOWS else None
        session_id, search = self._look_up(query.get("id", "")) if path == "session" else (None, None)
        window = chosen or self._default_window()
        with feed.lock, self._snapshot(WINDOWS[window]) as snapshot:
            site = Site(snapshot, "live", partial(_address, chosen), partial=not feed.whole)
            if session_id is None:
                page = site.page(path, query)
            elif search is None:
                page = site.session(session_id, feed.view.sessions.get(session_id))
            else:
                held = feed.view.sessions.get(session_id)
                standing, found = search.standing, search.found
                page = site.session(session_id, (held or found) if standing else (found or held), standing)
            here = Route.of(path, **{name: query.get(name) for name in ("name", "agent", "tool")})
            windows = {} if path == "session" else {name: _address(name, here) for name in WINDOWS}
            context = {"site": site, "feed": feed, "window": window, "chosen": chosen, "windows": windows}
            return page.found, document("live", page, now=snapshot.now if windows else time.time(), **context)

    def _look_up(self, typed: str) -> tuple[str, Search | None]:
        """The id that was meant, and a search for it unless memory has all that the topics have."""
        sessions = self._feed.view.sessions
        if typed != typed.strip() and not sessions.get(typed):
            exact = self._search(typed)
            if exact and exact.found:
                return typed, exact
            typed = typed.strip()
        return typed, self._search(typed)

    def _search(self, session_id: str) -> Search | None:
        sessions = self._feed.view.sessions
        held = sessions.get(session_id)
        lacking = held.partial if held else sessions.may_have_let_go(session_id)
        return self._searches.ask(session_id) if session_id and (lacking or not self._feed.whole) else None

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
        yield snapshot
        self._snapshots[window] = snapshot, made, max(cost, time.monotonic() - started)


def _address(window: str | None, route: Route) -> str:
    """Relative, so that a proxy may serve the pages under a path of its own."""
    return f"./{route._replace(query=(*route.query, ('window', window))) if window else route}"


def application(feed: Feed, guard: Middleware) -> web.Application:
    pages = LivePages(feed)
    headers = {
        "Content-Security-Policy": policy("live"),
        "X-Content-Type-Options": "nosniff",
        "Cache-Control": "no-store",
    }

    async def page(request: web.Request) -> web.Response:
        found, html = await asyncio.to_thread(pages.render, request.path[1:], request.query)
        return web.Response(text=html, content_type="text/html", status=200 if found else 404, headers=headers)

    async def healthz(_: web.Request) -> web.Response:
        return web.Response(text="ok\n") if feed.alive else web.Response(text="not reading\n", status=503)

    app = web.Application(middlewares=[guard])
    app.add_routes([web.get("/healthz", healthz), *(web.get(f"/{path}", page) for path in _PATHS)])
    return app


async def serve(app: web.Application, host: str, port: int, listening: Callable[[], None]) -> None:
    """Until SIGTERM or SIGINT."""
    stopping = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1, max_line_size=_ADDRESS_BYTES)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port).start()
        except OSError:
            raise DivmonError(f"cannot listen on {host}:{port}: it was just taken; choose another --ui-port") from None
        listening()
        await stopping.wait()
    finally:
        await runner.cleanup()
