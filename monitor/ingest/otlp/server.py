"""`POST /v1/traces`, with the answers that the OTLP specification prescribes."""

import asyncio
import gzip
import io
import logging
import time
import zlib
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager
from http import HTTPStatus

from aiohttp import hdrs, web
from aiohttp.typedefs import Handler
from aiokafka.errors import KafkaError, MessageSizeTooLargeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTracePartialSuccess,
    ExportTraceServiceResponse,
)

from monitor import access
from monitor.config.settings import Settings
from monitor.ingest.otlp import json, protobuf
from monitor.ingest.otlp.actions import Converted, Converter
from monitor.ingest.otlp.delivery import Delivery, Full
from monitor.ingest.otlp.spans import Malformed, SpanReader
from monitor.ports import require_free

log = logging.getLogger(__name__)

# Exporters give up after 10 s by default. An answer in half of that leaves them time to try again.
KAFKA_SECONDS = 5.0
_UPLOAD_SECONDS = 60
_QUIET_SECONDS = 60
_JSON, _PROTOBUF = "application/json", "application/x-protobuf"
_READERS: dict[str, SpanReader] = {_JSON: json.read, _PROTOBUF: protobuf.read}


class _Refused(Exception):
    def __init__(self, status: HTTPStatus, message: str) -> None:
        super().__init__(message)
        self.status = status


@asynccontextmanager
async def serve(settings: Settings) -> AsyncIterator[None]:
    """Take spans on `otlp_port` for as long as the context lasts. The actions topic must exist."""
    http = settings.http
    guard = access.middleware(http, "OTLP")
    converter = Converter(http, settings.rules)
    port = require_free(http.http_host, http.otlp_port or 0, "choose another --otlp-port")
    async with AsyncExitStack() as stack:
        parser = ThreadPoolExecutor(1, "otlp")
        stack.callback(parser.shutdown, wait=False, cancel_futures=True)
        delivery = Delivery(settings.cluster, http.otlp_max_bytes, settings.rules.max_record_bytes)
        stack.push_async_callback(delivery.close)
        receiver = _Receiver(converter, parser, delivery, http.otlp_max_bytes)
        app = web.Application(middlewares=[receiver.failures, guard])
        app.router.add_post("/v1/traces", receiver.traces)
        runner = web.AppRunner(app, access_log=None, auto_decompress=False, shutdown_timeout=1)
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, http.http_host, port).start()
        log.info("taking OTLP traces on %s:%d", http.http_host, port)
        yield


class _Receiver:
    def __init__(self, converter: Converter, parser: ThreadPoolExecutor, delivery: Delivery, limit: int) -> None:
        self._converter = converter
        self._parser = parser
        self._delivery = delivery
        self._limit = limit
        self._held = 0  # bytes of requests that are not yet parsed
        self._logged_at: dict[object, float] = {}

    @web.middleware
    async def failures(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        """Each has a `Status` for its body, in the request's own encoding."""
        headers = {}
        try:
            return await handler(request)
        except _Refused as refusal:
            status, message = int(refusal.status), str(refusal)
        except web.HTTPNotFound as error:
            status, message = error.status, "only traces are taken here, at /v1/traces"
        except web.HTTPClientError as error:
            status, message = error.status, (error.text or "").strip()
            headers = {
                name: error.headers[name] for name in (hdrs.WWW_AUTHENTICATE, hdrs.ALLOW) if name in error.headers
            }
        self._complain(status, f"a request was answered {status}: {message}")
        if request.content_type == _JSON:
            return web.json_response({"message": message}, status=status, headers=headers)
        # This encodes as a google.rpc.Status does, whose message is field 2 as well, and spares a dependency.
        body = ExportTracePartialSuccess(error_message=message).SerializeToString()
        return web.Response(body=body, status=status, headers=headers, content_type=_PROTOBUF)

    async def traces(self, request: web.Request) -> web.Response:
        converted, digest, size = await self._receive(request)
        try:
            async with asyncio.timeout(KAFKA_SECONDS):
                await self._delivery.deliver(converted.actions, digest, size)
        except MessageSizeTooLargeError:
            message = "an action is too large for the actions topic; raise the topic's max.message.bytes"
            raise _Refused(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, message) from None
        except (TimeoutError, Full):
            raise _Refused(HTTPStatus.SERVICE_UNAVAILABLE, "Kafka has not taken the actions yet; try again") from None
        except KafkaError as error:
            message = f"cannot write to the actions topic ({type(error).__name__}); try again"
            raise _Refused(HTTPStatus.SERVICE_UNAVAILABLE, message) from None

        notes = []
        for fate, causes in (("rejected", converted.rejected), ("accepted", converted.warned)):
            for cause, count in causes.items():
                notes.append(f"{count:,} tool span{'s' * (count > 1)} {fate}: {cause}.")
                self._complain(cause, notes[-1])  # many exporters never look at a partial success
        rejected, message = converted.rejected.total(), " ".join(notes)
        if request.content_type == _JSON:
            partial = {"rejectedSpans": str(rejected), "errorMessage": message}
            return web.json_response({"partialSuccess": partial} if notes else {})
        response = ExportTraceServiceResponse(
            partial_success=ExportTracePartialSuccess(rejected_spans=rejected, error_message=message) if notes else None
        )
        return web.Response(body=response.SerializeToString(), content_type=_PROTOBUF)

    async def _receive(self, request: web.Request) -> tuple[Converted, bytes, int]:
        encoding = request.headers.get(hdrs.CONTENT_ENCODING, "").lower()
        if request.content_type not in _READERS or encoding not in ("", "identity", "gzip"):
            raise _Refused(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, f"send {_PROTOBUF} or {_JSON}, plain or in gzip")
        self._check_size(request.content_length or 0)
        body = io.BytesIO()
        held = 0
        try:
            async with asyncio.timeout(_UPLOAD_SECONDS):
                async for chunk in request.content.iter_any():
                    self._check_size(held + len(chunk))
                    if self._held + len(chunk) > 2 * self._limit:
                        raise _Refused(HTTPStatus.SERVICE_UNAVAILABLE, "too many requests are being read; try again")
                    held += body.write(chunk)
                    self._held += len(chunk)
            return await asyncio.get_running_loop().run_in_executor(
                self._parser, self._parse, body, _READERS[request.content_type], encoding == "gzip"
            )
        except (TimeoutError, ConnectionError, web.RequestPayloadError):
            raise _Refused(HTTPStatus.SERVICE_UNAVAILABLE, "the request did not arrive whole; try again") from None
        finally:
            self._held -= held

    def _parse(self, body: io.BytesIO, read: SpanReader, zipped: bool) -> tuple[Converted, bytes, int]:
        """Runs on a thread, so that the worker's loop goes on."""
        try:
            body.seek(0)
            data = gzip.GzipFile(fileobj=body).read(self._limit + 1) if zipped else body.getvalue()
            self._check_size(len(data))
            converted = self._converter.convert(read(data, self._converter.wanted))
        except (gzip.BadGzipFile, EOFError, zlib.error):
            raise _Refused(HTTPStatus.BAD_REQUEST, "the body is not in gzip, or is cut short") from None
        except Malformed as error:
            raise _Refused(HTTPStatus.BAD_REQUEST, str(error)) from None
        return converted, *Delivery.measure(converted.actions)

    def _check_size(self, size: int) -> None:
        if size > self._limit:
            message = f"the request is too large; otlp_max_bytes is {self._limit:,}, so send smaller batches"
            raise _Refused(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, message)

    def _complain(self, kind: object, message: str) -> None:
        """At most once a minute for each kind."""
        now = time.monotonic()
        if now - self._logged_at.get(kind, -_QUIET_SECONDS) >= _QUIET_SECONDS:
            self._logged_at[kind] = now
            log.warning("OTLP: %s", message)
