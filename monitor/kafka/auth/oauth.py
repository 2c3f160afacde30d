"""Tokens for SASL OAUTHBEARER: from a file that another program renews, or by the client credentials grant."""

import asyncio
import base64
import time
import urllib.request
from collections.abc import Callable
from functools import lru_cache
from http.client import HTTPException
from urllib.error import HTTPError
from urllib.parse import quote_plus, urlencode, urlsplit

import msgspec
from kafka.errors import KafkaConnectionError
from kafka.net.sasl.oauth import AbstractTokenProvider

from monitor.config.cluster import Security
from monitor.config.secrets import Secret, is_loopback, secret
from monitor.errors import DivmonError

_REQUEST_SECONDS = 10
_REPLY_BYTES = 1 << 20


class _Reply(msgspec.Struct):
    access_token: str
    expires_in: float = 60


class _Grant:
    """RFC 6749, section 4.4."""

    def __init__(self, url: str, client: str, password: Secret, scope: str | None) -> None:
        try:
            parts = urlsplit(url)
        except ValueError:
            parts = urlsplit("")
        private = parts.scheme == "https" or (parts.scheme == "http" and is_loopback(parts.hostname or ""))
        if not private or "@" in parts.netloc:
            raise DivmonError("--sasl-token-url must be an https:// URL with no login in it")
        self._url, self._host = url, parts.netloc
        self._form = urlencode({"grant_type": "client_credentials", **({"scope": scope} if scope else {})}).encode()
        self._login = Secret(base64.b64encode(f"{quote_plus(client)}:{quote_plus(password)}".encode()).decode())
        self._held = Secret(""), 0.0  # a token, and when to renew it

    def __call__(self) -> str:
        if time.monotonic() >= self._held[1]:
            reply = self._ask()
            self._held = Secret(reply.access_token), time.monotonic() + 0.8 * reply.expires_in
        return self._held[0]

    def _ask(self) -> _Reply:
        request = urllib.request.Request(self._url, self._form, {"Accept": "application/json"})
        request.add_unredirected_header("Authorization", "Basic " + self._login)
        try:
            with urllib.request.urlopen(request, timeout=_REQUEST_SECONDS) as response:
                return msgspec.json.decode(response.read(_REPLY_BYTES), type=_Reply, strict=False)
        except HTTPError as error:
            cause = f"it answered {error.code}; check --sasl-username, --sasl-password and --sasl-scope"
        except (OSError, HTTPException) as error:
            cause = f"{getattr(error, 'reason', type(error).__name__)}; check --sasl-token-url"
        except msgspec.DecodeError:
            cause = "its answer has no access_token; check --sasl-token-url"
        raise DivmonError(f"cannot get an OAuth token from {self._host}: {cause}")


# All the clients of a process share one token.
_grant = lru_cache(maxsize=8)(_Grant)


class _Tokens:
    def __init__(self, source: Callable[[], str | None], extensions: dict[str, str]) -> None:
        self._source = source
        self._extensions = extensions

    def extensions(self) -> dict[str, str]:
        return self._extensions


class _Blocking(_Tokens, AbstractTokenProvider):  # type: ignore[misc]
    def token(self) -> str | None:
        try:
            return self._source()
        except DivmonError as error:  # a client that is already running tries a failed connection again
            raise KafkaConnectionError(str(error)) from error


class _Awaited(_Tokens):
    async def token(self) -> str | None:
        try:
            return await asyncio.to_thread(self._source)
        except DivmonError as error:
            raise ConnectionError(str(error)) from error


def provider(security: Security, password: Secret | None, asynchronous: bool) -> object:
    """What aiokafka or kafka-python takes as `sasl_oauth_token_provider`."""
    path, url, client = security.sasl_token_file, security.sasl_token_url, security.sasl_username
    source: Callable[[], str | None]
    if path and not url:
        source = lambda: secret(None, path, "--sasl-token")  # noqa: E731
    elif url and client and password and not path:
        source = _grant(url, client, password, security.sasl_scope)
    else:
        raise DivmonError(
            "SASL OAUTHBEARER needs either --sasl-token-file, or --sasl-token-url with --sasl-username and"
            " --sasl-password"
        )
    pairs = [pair.partition("=") for pair in (security.sasl_extensions or "").split(",") if pair.strip()]
    if not all(equals for _, equals, _ in pairs):
        raise DivmonError("--sasl-extensions must be NAME=VALUE, or several with commas between")
    extensions = {name.strip(): value.strip() for name, _, value in pairs}
    return (_Awaited if asynchronous else _Blocking)(source, extensions)
