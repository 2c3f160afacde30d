"""The live page's web server."""

import asyncio
from collections.abc import Callable
from typing import Annotated

import msgspec
from aiohttp import web
from aiohttp.typedefs import Middleware
from msgspec import Meta, Struct

from monitor import access
from monitor.broker.reviews import MAX_NAME_CHARACTERS, MAX_NOTE_CHARACTERS, own_name
from monitor.config.secrets import is_loopback
from monitor.config.settings import HttpSettings
from monitor.core.records.flags import Decision
from monitor.errors import DivmonError
from monitor.kafka.admin import Forbidden
from monitor.web.document import document, policy
from monitor.web.server.data import LiveData
from monitor.web.server.feed import Feed
from monitor.web.server.reviews import ReviewWriter

_ADDRESS_BYTES = 65_536  # room for an agent and a tool of the longest names, percent-encoded
_REVIEW_BYTES = 32 << 20  # room for a group of all the sessions that are held


class _ReviewRequest(Struct):
    revisions: dict[str, int]  # of the flags that the reviewer saw, by session
    decision: Decision
    by: Annotated[str, Meta(pattern=r"\S", max_length=MAX_NAME_CHARACTERS)]
    note: Annotated[str, Meta(max_length=MAX_NOTE_CHARACTERS)] = ""


def application(feed: Feed, guard: Middleware, http: HttpSettings) -> web.Application:
    reviews = ReviewWriter(feed, http.ui_read_only)
    data = LiveData(feed, reviews)
    resources: dict[str, Callable[[str], bytes]] = {
        "status": lambda _: data.status(),
        "groups": lambda _: data.groups(),
        "fleet": data.fleet,
        "rows": data.rows,
        "story": data.story,
    }
    headers = {
        "Content-Security-Policy": policy("live"),
        "X-Content-Type-Options": "nosniff",
        "Cache-Control": "no-store",
    }
    owner = own_name() if is_loopback(http.http_host) else None

    async def page(request: web.Request) -> web.Response:
        site = {
            "trace_url": http.trace_url,
            "reviewer": access.user_name(request) or owner,
            "sources": [feed.cluster.topic("actions")],
        }
        return web.Response(text=document("live", site), content_type="text/html", headers=headers)

    async def resource(request: web.Request) -> web.Response:
        body = await asyncio.to_thread(resources[request.match_info["name"]], request.query.get("key", ""))
        response = web.Response(body=body, content_type="application/json", headers=headers, zlib_executor_size=1 << 16)
        response.enable_compression()
        return response

    async def review(request: web.Request) -> web.Response:
        # Besides `guard`'s check of the origin: a browser lets no page of another site send this type unasked.
        if request.content_type != "application/json":
            raise web.HTTPUnsupportedMediaType(text="send the review as application/json\n")
        try:
            asked = msgspec.json.decode(await request.read(), type=_ReviewRequest, strict=False)
        except (ValueError, RecursionError) as error:
            raise web.HTTPBadRequest(text=f"that is no review: {error}\n") from None
        try:
            taken = await asyncio.to_thread(reviews.write, *msgspec.structs.astuple(asked))
        except DivmonError as error:
            status = 403 if isinstance(error, Forbidden) else 503
            return web.Response(text=f"{error}\n", status=status, headers=headers)
        data.renew_groups()
        return web.json_response({"changed": len(asked.revisions) - taken}, status=200 if taken else 409)

    async def healthz(_: web.Request) -> web.Response:
        return web.Response(text="ok\n") if feed.alive else web.Response(text="not reading\n", status=503)

    async def without_slash(request: web.Request) -> web.Response:
        raise web.HTTPFound(request.rel_url.with_path(f"..{request.path[:-1]}").with_query(request.query))

    app = web.Application(
        middlewares=[guard], client_max_size=_REVIEW_BYTES, handler_args={"max_line_size": _ADDRESS_BYTES}
    )
    app.router.add_get("/healthz", healthz)
    app.router.add_post("/review", review)
    app.router.add_get(f"/data/{{name:{'|'.join(resources)}}}", resource)
    app.router.add_get("/{path:[^/]*}", page)
    app.router.add_get("/{path:[a-z]+}/", without_slash)
    return app
