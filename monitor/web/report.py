"""The HTML report: every page of a view in one file.

The fleet page is plain HTML. The others are packed in bundles, of which the browser unpacks only the one it needs.
"""

import gzip
from base64 import b64encode
from collections.abc import Iterable, Iterator
from os import PathLike
from pathlib import Path

import msgspec
from markupsafe import Markup

from monitor.terminal import printable
from monitor.web.views.fleet import FleetView
from monitor.web.views.site import Page, Route, Site, document
from monitor.web.views.snapshot import Snapshot

_BUNDLE_CHARACTERS = 1 << 20


def render_report(view: FleetView, *, sources: Iterable[str | PathLike[str]], sessions: int, rejected: int) -> str:
    """`sessions` and `rejected` are counts for the whole of the files `sources`."""
    home = Route("")
    addresses: dict[Route, str] = {home: "#/"}
    unrendered: list[Route] = []

    def address(route: Route) -> str:
        # Whatever is linked to gets rendered, so no link is dead.
        if route not in addresses:
            addresses[route] = f"#/{route}"
            unrendered.append(route)
        return addresses[route]

    site = Site(Snapshot(view), "report", address)
    fleet = site.page(home.path, {})
    for session in view.sessions:
        site.link("session", id=session.id)
    # The list grows while it is read.
    pages = ((addresses[route], site.page(route.path, dict(route.query))) for route in unrendered)
    bundles = list(_bundles(pages))
    return document(
        "report",
        fleet,
        site=site,
        sources=[Path(source).name for source in sources],
        sessions=sessions,
        rejected=rejected,
        has_values=any(
            each.signature.predicted_args or each.signature.observed_args
            for session in view.sessions
            for each in session.signatures
        ),
        index=_packed([routes for routes, _ in bundles]),
        bundles=[packed for _, packed in bundles],
    )


def _bundles(pages: Iterable[tuple[str, Page]]) -> Iterator[tuple[list[str], Markup]]:
    bundle: dict[str, tuple[str, str]] = {}
    size = 0
    for address, page in pages:
        bundle[address] = printable(page.title), str(page.body)
        size += len(page.body)
        if size > _BUNDLE_CHARACTERS:
            yield list(bundle), _packed(bundle)
            bundle, size = {}, 0
    yield list(bundle), _packed(bundle)


def _packed(value: object) -> Markup:
    return Markup(b64encode(gzip.compress(msgspec.json.encode(value), compresslevel=6, mtime=0)).decode())
