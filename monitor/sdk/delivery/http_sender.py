"""Delivers records to a worker's `POST /v1/records`, however long that takes."""

import os
from collections import Counter
from collections.abc import Iterator

from monitor.config.secrets import secret
from monitor.config.settings import HttpSettings
from monitor.sdk.delivery.sender import Buffered, Ordering, Sender
from monitor.sdk.delivery.waves import MOST_OF_A_SESSION
from monitor.sdk.http import Endpoint

_REQUEST_BYTES = 2 << 20
_TIMEOUT = 60
_REMEDIES = {401: "check http_token", 403: "check http_token", 404: "url must name the worker's --otlp-port"}


class HttpSender(Sender):
    def __init__(self, http: HttpSettings, bound: int) -> None:
        token = secret(http.http_token, http.http_token_file, "--http-token")
        self._endpoint = Endpoint(http.url or "", "/v1/records", token, url_flag="url", token_flag="http_token")
        self.destination, self.address = self._endpoint.origin, self._endpoint.url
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
        headers = {"Content-Type": "application/x-ndjson", "Idempotency-Key": os.urandom(16).hex()}
        while True:
            try:
                status, answer = self._endpoint.post(body, headers, _TIMEOUT)
            except Exception as error:
                self.wait_out(error)
                continue
            # A network's login page answers 200 too.
            if status == 413 or (status == 200 and b'"actions":' in answer):
                return status == 200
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
