"""`POST /v1/traces`, with the answers that the OTLP specification prescribes, and `POST /v1/records`."""

import asyncio
import io
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from http import HTTPStatus

from aiohttp import hdrs, web
from aiohttp.typedefs import Handler
from google.protobuf.json_format import MessageToDict
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTracePartialSuccess

from monitor import access
from monitor.config.settings import HttpSettings
from monitor.ingest.otlp.receiver import Receiver
from monitor.ingest.spans import json, protobuf
from monitor.ingest.spans.span import RequestRefused, SpanReader
from monitor.ports import require_free
from monitor.throttled import throttled_log

log = logging.getLogger(__name__)

_UPLOAD_SECONDS = 60
_RECORDS = "/v1/records"
_JSON, _PROTOBUF = "application/json", "application/x-protobuf"
_READERS: dict[str, SpanReader] = {_JSON: json.read, _PROTOBUF: protobuf.read}


@asynccontextmanager
async def serve(http: HttpSettings, receiver: Receiver) -> AsyncIterator[None]:
    app = web.Application(middlewares=[_failures, access.middleware(http, "OTLP")])
    port = require_free(http.http_host, http.otlp_port or 0, "choose another --otlp-port")
    endpoints = _Endpoints(receiver, 2 * http.otlp_max_bytes)
    app.router.add_post("/v1/traces", endpoints.traces)
    app.router.add_post(_RECORDS, endpoints.records)
    runner = web.AppRunner(app, access_log=None, auto_decompress=False, shutdown_timeout=1)
    await runner.setup()
    try:
        await web.TCPSite(runner, http.http_host, port).start()
        log.info("taking OTLP traces and records on %s:%d", http.http_host, port)
        yield
    finally:
        await runner.cleanup()


@web.middleware
async def _failures(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Each has a `Status` for its body, in the request's own encoding."""
    headers = {}
    try:
        return await handler(request)
    except RequestRefused as refusal:
        status, message = int(refusal.status), str(refusal)
    except web.HTTPNotFound as error:
        status, message = error.status, f"traces are taken at /v1/traces and records at {_RECORDS}, and nothing else"
    except web.HTTPClientError as error:
        status, message = error.status, (error.text or "").strip()
        headers = {name: error.headers[name] for name in (hdrs.WWW_AUTHENTICATE, hdrs.ALLOW) if name in error.headers}
    throttled_log(log, "OTLP: a request was answered %d: %s", status, message, kind=status)
    if request.content_type == _JSON or request.path == _RECORDS:
        return web.json_response({"message": message}, status=status, headers=headers)
    # This encodes as a google.rpc.Status does, whose message is field 2 as well, and spares a dependency.
    body = ExportTracePartialSuccess(error_message=message).SerializeToString()
    return web.Response(body=body, status=status, headers=headers, content_type=_PROTOBUF)


class _Endpoints:
    def __init__(self, receiver: Receiver, room: int) -> None:
        self._receiver = receiver
        self._room = room  # for the bodies of requests that are not yet answered

    async def traces(self, request: web.Request) -> web.Response:
        if request.content_type not in _READERS:
            raise RequestRefused(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, f"send {_PROTOBUF} or {_JSON}")
        async with self._body(request) as (body, zipped):
            answer = await self._receiver.take(body, _READERS[request.content_type], zipped)
        if request.content_type == _JSON:
            return web.json_response(MessageToDict(answer))
        return web.Response(body=answer.SerializeToString(), content_type=_PROTOBUF)

    async def records(self, request: web.Request) -> web.Response:
        async with self._body(request) as (body, zipped):
            answer = await self._receiver.take_records(body, zipped, request.headers.get("Idempotency-Key"))
        return web.json_response(answer)

    @asynccontextmanager
    async def _body(self, request: web.Request) -> AsyncIterator[tuple[bytes, bool]]:
        """The body, and whether it is in gzip."""
        encoding = request.headers.get(hdrs.CONTENT_ENCODING, "").lower()
        if encoding not in ("", "identity", "gzip"):
            raise RequestRefused(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, "send the body plain or in gzip")
        self._receiver.check_size(request.content_length or 0)
        with io.BytesIO() as body:
            try:
                await self._read(request, body)
                yield body.getvalue(), encoding == "gzip"
            finally:
                self._room += body.tell()

    async def _read(self, request: web.Request, body: io.BytesIO) -> None:
        try:
            async with asyncio.timeout(_UPLOAD_SECONDS):
                async for chunk in request.content.iter_any():
                    self._receiver.check_size(body.tell() + len(chunk))
                    if len(chunk) > self._room:
                        raise RequestRefused(HTTPStatus.SERVICE_UNAVAILABLE, "the intake is full; try again")
                    self._room -= body.write(chunk)
        except (TimeoutError, ConnectionError, web.RequestPayloadError):
            raise RequestRefused(
                HTTPStatus.SERVICE_UNAVAILABLE, "the request did not arrive whole; try again"
            ) from None
