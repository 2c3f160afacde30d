"""OTLP's `TraceService` over gRPC. It needs the extra of that name."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from http import HTTPStatus
from typing import Any

import grpc

from monitor import access
from monitor.config.settings import HttpSettings
from monitor.ingest.otlp.receiver import Receiver
from monitor.ingest.spans import protobuf
from monitor.ingest.spans.span import RequestRefused
from monitor.ports import require_free
from monitor.throttled import throttled_log

log = logging.getLogger(__name__)

_SERVICE = "opentelemetry.proto.collector.trace.v1.TraceService"
_AT_ONCE = 16
_UPLOAD_SECONDS = 60
# Of these, exporters retry only UNAVAILABLE.
_CODES = {
    HTTPStatus.BAD_REQUEST: grpc.StatusCode.INVALID_ARGUMENT,
    HTTPStatus.UNAUTHORIZED: grpc.StatusCode.UNAUTHENTICATED,
    HTTPStatus.REQUEST_ENTITY_TOO_LARGE: grpc.StatusCode.RESOURCE_EXHAUSTED,
    HTTPStatus.SERVICE_UNAVAILABLE: grpc.StatusCode.UNAVAILABLE,
}


@asynccontextmanager
async def serve(http: HttpSettings, receiver: Receiver) -> AsyncIterator[None]:
    token = access.require_token(http, "OTLP")
    port = require_free(http.http_host, http.otlp_grpc_port or 0, "choose another --otlp-grpc-port")
    turns = asyncio.Semaphore(_AT_ONCE)

    async def export(_: AsyncIterator[bytes], context: Any) -> bytes:
        try:
            if token and not access.has_token(dict(context.invocation_metadata()).get("authorization", ""), token):
                raise RequestRefused(HTTPStatus.UNAUTHORIZED, "send the token of --http-token")
            async with turns:
                # The iterator of requests would keep its last one in a cycle, and a worker collects garbage seldom.
                body = await asyncio.wait_for(context.read(), _UPLOAD_SECONDS) or b""
                return (await receiver.take(body, protobuf.read)).SerializeToString()
        except TimeoutError:
            code, message = grpc.StatusCode.UNAVAILABLE, "the request did not arrive whole; try again"
        except RequestRefused as refusal:
            code, message = _CODES[refusal.status], str(refusal)
        throttled_log(log, "OTLP: a request was answered %s: %s", code.name, message, kind=code)
        context.set_code(code)  # `abort` would keep the body too, in its traceback
        context.set_details(message)
        return b""

    # As a stream of one message, a request is read only after its token is checked and its turn has come.
    service = grpc.method_handlers_generic_handler(_SERVICE, {"Export": grpc.stream_unary_rpc_method_handler(export)})
    options = [("grpc.max_receive_message_length", min(http.otlp_max_bytes, 2**31 - 1)), ("grpc.so_reuseport", 0)]
    server = grpc.aio.server(handlers=[service], options=options)
    host = http.http_host or "::"
    server.add_insecure_port(f"[{host}]:{port}" if ":" in host else f"{host}:{port}")
    await server.start()
    try:
        log.info("taking OTLP traces over gRPC on %s:%d", http.http_host, port)
        yield
    finally:
        await server.stop(1)
