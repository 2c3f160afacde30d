"""Who may use the monitor's HTTP servers: `web.Application(middlewares=[access.middleware(http, "OTLP")])`.

With a token, a request needs it: as a bearer token, or as the password of Basic authentication, for which a browser
asks by itself. Without one the server is on loopback, where the danger is a foreign page in the user's own browser.
"""

import base64
import hashlib
import hmac
from collections.abc import Collection
from contextlib import suppress
from urllib.parse import urlsplit

from aiohttp import hdrs, web
from aiohttp.typedefs import Handler, Middleware

from monitor.config.secrets import is_loopback, secret
from monitor.config.settings import HttpSettings
from monitor.errors import DivmonError

_READING = (hdrs.METH_GET, hdrs.METH_HEAD)
_HOW_TO_LOG_IN = (
    "Give the one that divmon was started with (--http-token). In a browser, reload the page and log in with your name"
    " and the token as the password. A program sends the header 'Authorization: Bearer TOKEN'."
)
_CHALLENGE = {hdrs.WWW_AUTHENTICATE: 'Basic realm="divmon: your name, and the token as password", charset="UTF-8"'}


def require_token(http: HttpSettings, what: str) -> str | None:
    """The token, if there is one. Raises `DivmonError` if `what` would be open to the network without."""
    # No header can carry white space at either end.
    token = (secret(http.http_token, http.http_token_file, "--http-token") or "").strip()
    if not token and not is_loopback(http.http_host):
        raise DivmonError(
            f"{what} would be open to the network on {http.http_host or 'every address'};"
            " set --http-token (or DIVMON_HTTP_TOKEN), or listen on 127.0.0.1"
        )
    return token or None


def middleware(http: HttpSettings, what: str, open_paths: Collection[str] = ()) -> Middleware:
    """Guards every path but `open_paths`. Raises as `require_token` does, so build it before listening."""
    token = require_token(http, what)

    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.path not in open_paths:
            authorization = request.headers.get(hdrs.AUTHORIZATION, "")
            if token and not has_token(authorization, token):
                wrong = "That token is wrong." if authorization else "This needs a token."
                raise web.HTTPUnauthorized(text=f"{wrong} {_HOW_TO_LOG_IN}\n", headers=_CHALLENGE)
            # A foreign page can point its own name at 127.0.0.1, but the browser then sends that name.
            if not token and not is_loopback(_hostname(request.host)):
                raise web.HTTPForbidden(text="use localhost or 127.0.0.1; any other name needs --http-token\n")
            # Browsers attach a remembered password to a foreign page's post too.
            if request.method not in _READING and _is_from_another_site(request):
                raise web.HTTPForbidden(text="a page from another site may not post here\n")
        return await handler(request)

    return guard


def has_token(authorization: str, token: str) -> bool:
    """Whether this value of the Authorization header gives the token."""
    return hmac.compare_digest(_digest(_credentials(authorization)[1]), _digest(token))


def user_name(request: web.Request) -> str:
    """The name that a browser logged in with, if any. Nothing vouches for it: everyone has the same token."""
    return _credentials(request.headers.get(hdrs.AUTHORIZATION, ""))[0]


def _is_from_another_site(request: web.Request) -> bool:
    # A browser's own word holds behind a proxy that changes the host, too. It is sent only over TLS or on loopback.
    if site := request.headers.get("Sec-Fetch-Site"):
        return site not in ("same-origin", "none")
    origin = request.headers.get(hdrs.ORIGIN)
    return origin is not None and origin.partition("://")[2] != request.host


def _credentials(authorization: str) -> tuple[str, str]:
    """The user name and the token."""
    scheme, _, credentials = authorization.partition(" ")
    if scheme.lower() == "bearer":
        return "", credentials.strip()
    if scheme.lower() == "basic":
        with suppress(ValueError):
            name, _, token = base64.b64decode(credentials).decode().partition(":")
            return name, token
    return "", ""


def _digest(token: str) -> bytes:
    """Of one length, so that the time of a comparison does not give away the token's."""
    return hashlib.sha256(token.encode(errors="surrogateescape")).digest()


def _hostname(authority: str) -> str:
    try:
        return urlsplit("//" + authority).hostname or ""
    except ValueError:
        return ""
