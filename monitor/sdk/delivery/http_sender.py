"""Delivers records to a worker's `POST /v1/records`, however long that takes."""

import os
from collections import Counter
from collections.abc import Iterator
from urllib.parse import urlsplit
from urllib.request import HTTPHandler, HTTPSHandler, OpenerDirector, ProxyHandler, Request

from monitor.config.secrets import is_loopback, secret
from monitor.config.settings import HttpSettings
from monitor.errors import DivmonError
from monitor.sdk.delivery.sender import Buffered, Ordering, Sender
from monitor.sdk.delivery.waves import MOST_OF_A_SESSION

_PATH = "/v1/records"
_REQUEST_BYTES = 2 << 20
_TIMEOUT = 60
_REMEDIES = {401: "check http_token", 403: "check http_token", 404: "url must name the worker's --otlp-port"}


class HttpSender(Sender):
    def __init__(self, http: HttpSettings, bound: int) -> None:
        try:
            parts = urlsplit((http.url or "").strip())
            usable = parts.scheme in ("http", "https") and parts.hostname and parts.username is None and parts.port != 0
        except ValueError:
            usable = False
        if not usable:
            # The value is left out, since it may hold a password.
            raise DivmonError("url must be like http://127.0.0.1:4318, with no login; give a token as http_token")
        self._url = parts._replace(path=parts.path.rstrip("/").removesuffix(_PATH) + _PATH).geturl()
        self.destination = f"{parts.scheme}://{parts.netloc}"
        self._headers = {"Content-Type": "application/x-ndjson", "User-Agent": "divmon"}
        if token := secret(http.http_token, http.http_token_file, "--http-token"):
            self._headers["Authorization"] = f"Bearer {token.strip()}"
        # It follows no redirect, which would turn the request into a GET and take the token elsewhere.
        self._opener = OpenerDirector()
        for handler in (ProxyHandler({} if is_loopback(parts.hostname or "") else None), HTTPHandler(), HTTPSHandler()):
            self._opener.add_handler(handler)
        super().__init__(bound)

    def deliver(self, records: list[Buffered]) -> None:
        for batch in _batches(records):
            self._send(batch)
            self.note_progress()

    def _send(self, batch: list[Buffered]) -> None:
        if not batch or self._post(b"".join(record.row for record in batch)):
            return
        half = len(batch) // 2
        for smaller in (batch[:half], batch[half:]) if half else (self.lighten(batch[0], "raise its limit on size"),):
            self._send(smaller)

    def _post(self, body: bytes) -> bool:
        """False if the body is too large."""
        request = Request(self._url, body, {**self._headers, "Idempotency-Key": os.urandom(16).hex()})
        while True:
            try:
                with self._opener.open(request, timeout=_TIMEOUT) as response:
                    status, answer = response.status, response.read(1024)
            except Exception as error:
                self.wait_out(error)
                continue
            # A network's login page answers 200 too.
            if status == 413 or (status == 200 and b'"actions":' in answer):
                return bool(status == 200)
            self.wait_out(f"it answered HTTP {status}; {_REMEDIES.get(status, 'no worker took the records')}")


def _batches(records: list[Buffered]) -> Iterator[list[Buffered]]:
    """Each can be sent again without changing an outcome. The worker keeps the order within one."""
    batch: list[Buffered] = []
    counts, size = Counter[bytes](), 0
    for record in records:
        if counts[record.key] >= MOST_OF_A_SESSION or size >= _REQUEST_BYTES:
            yield batch
            batch, counts, size = [], Counter(), 0
        batch.append(record)
        counts[record.key] += MOST_OF_A_SESSION if record.ordering is Ordering.FENCE else 1
        size += len(record.value)
    yield batch
