"""The SDK's one way to post JSON: to a worker, or to a model's endpoint."""

from urllib.parse import urlsplit

from monitor.config.secrets import is_loopback
from monitor.errors import DivmonError

_REPLY_BYTES = 1 << 20


class Endpoint:
    """No message quotes its URL or its token, since both may hold a secret."""

    def __init__(self, url: str, path: str, token: str | None, *, url_flag: str, token_flag: str) -> None:
        """`path` is added to the URL unless it ends so already. The flags are for messages."""
        # Imported here, since it would double the time that the SDK takes to load.
        from urllib import request

        try:
            parts = urlsplit(url.strip())
            usable = parts.scheme in ("http", "https") and parts.hostname and parts.username is None and parts.port != 0
        except ValueError:
            usable = False
        if not usable:
            raise DivmonError(f"{url_flag} must be like http://HOST:PORT, with no login; give that as {token_flag}")
        self.origin = f"{parts.scheme}://{parts.netloc}"
        self.url = parts._replace(path=parts.path.rstrip("/").removesuffix(path) + path).geturl()
        self._headers = {"User-Agent": "divmon"}
        if bearer := (token or "").strip():
            self._headers["Authorization"] = f"Bearer {bearer}"
        # The HTTP client's own errors would quote them.
        if not all(text.isascii() and text.isprintable() for text in (self.url, bearer)) or " " in self.url:
            raise DivmonError(f"{url_flag} or {token_flag} holds a character that HTTP cannot carry")
        # It follows no redirect, which would take the token and the body to an address that nobody chose.
        self._opener = request.OpenerDirector()
        proxies = request.ProxyHandler({} if is_loopback(parts.hostname or "") else None)
        for handler in (proxies, request.HTTPHandler(), request.HTTPSHandler()):
            self._opener.add_handler(handler)
        self._request = request.Request

    def post(self, body: bytes, headers: dict[str, str], timeout: float) -> tuple[int, bytes]:
        """The status, and the start of the reply."""
        with self._opener.open(self._request(self.url, body, self._headers | headers), timeout=timeout) as response:
            return response.status, response.read(_REPLY_BYTES)
