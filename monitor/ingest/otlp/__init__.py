"""The OTLP intake: spans come in over HTTP or gRPC, and records over HTTP, and go to Kafka."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, aclosing, asynccontextmanager

from monitor.config.settings import Settings
from monitor.errors import DivmonError
from monitor.ingest.otlp import http
from monitor.ingest.otlp.receiver import CountSpans, Receiver

__all__ = ["serve"]


@asynccontextmanager
async def serve(settings: Settings, shard_count: int, count: CountSpans = lambda *_: None) -> AsyncIterator[None]:
    """Take spans on whichever of the two ports is set, for as long as the context lasts. The topics must exist."""
    async with AsyncExitStack() as stack:
        receiver = await stack.enter_async_context(aclosing(Receiver(settings, shard_count, count)))
        if settings.http.otlp_port is not None:
            await stack.enter_async_context(http.serve(settings.http, receiver))
        if settings.http.otlp_grpc_port is not None:
            try:
                from monitor.ingest.otlp import grpc
            except ModuleNotFoundError:
                raise DivmonError(
                    "--otlp-grpc-port needs a library that is not installed: pip install grpcio"
                ) from None
            await stack.enter_async_context(grpc.serve(settings.http, receiver))
        yield
