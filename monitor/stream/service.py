"""A running worker: the Faust app, the loop and the HTTP endpoints, from start to a clean stop."""

import asyncio
import logging
import signal
from contextlib import AsyncExitStack
from typing import Any

from monitor.broker.protocol.connection import Connection, Unavailable
from monitor.broker.protocol.fetcher import Fetcher
from monitor.broker.protocol.producer import Producer
from monitor.config.settings import Settings
from monitor.core.judging.baseline import Baselines
from monitor.errors import DivmonError
from monitor.garbage import collect_seldom
from monitor.metrics.metrics import CONTENT_TYPE
from monitor.stream.membership.group import App
from monitor.stream.state.layout import Layout
from monitor.stream.worker import Worker

log = logging.getLogger(__name__)

# Past this, stopping is no longer worth waiting for: the last commit stands, as after a crash.
STOP_SECONDS = 8
_REUSED_BYTES = 8 << 20


async def serve(settings: Settings, layout: Layout, baselines: Baselines) -> None:
    """Run until SIGTERM or SIGINT."""
    stopping = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    working = asyncio.create_task(_work(settings, layout, baselines, stopping))
    await asyncio.wait([working, asyncio.create_task(stopping.wait())], return_when=asyncio.FIRST_COMPLETED)
    await asyncio.wait([working], timeout=STOP_SECONDS)
    if working.done():
        working.result()
    log.info("stopped")


async def _work(settings: Settings, layout: Layout, baselines: Baselines, stopping: asyncio.Event) -> None:
    async with AsyncExitStack() as stack:
        try:
            # A broker answers a connection's requests one by one, and a commit waits for replicas.
            fetcher = await stack.enter_async_context(Fetcher.connected(layout.cluster))
            producer = Producer(await stack.enter_async_context(Connection.opened(layout.cluster)))
        except Unavailable as error:
            raise DivmonError(f"lost the broker while starting ({error}); check --broker") from None
        worker = Worker(settings, layout, baselines, fetcher, producer)
        if settings.http.otlp_port is not None or settings.http.otlp_grpc_port is not None:
            from monitor.ingest import otlp  # slow to import

            await stack.enter_async_context(otlp.serve(settings, layout.shard_count, count=worker.metrics.spans))
        app = App(layout, settings.http, worker.assignment)
        _add_pages(app, worker)
        stack.push_async_callback(app.stop)
        await app.start()
        collect_seldom()
        # Once glibc has freed a block this large, it keeps smaller ones. Each commit's buffers would be new pages.
        bytes(_REUSED_BYTES)
        await worker.run(stopping)


def _add_pages(app: App, worker: Worker) -> None:
    @app.page("/metrics")
    async def metrics(view: Any, _: Any) -> Any:
        return view.bytes(worker.metrics.render(), headers={"Content-Type": CONTENT_TYPE})

    @app.page("/healthz")
    async def healthz(view: Any, _: Any) -> Any:
        return view.text("ok\n") if worker.status().healthy else view.text("making no progress\n", status=503)

    @app.page("/readyz")
    async def readyz(view: Any, _: Any) -> Any:
        return view.text("ok\n") if worker.status().ready else view.text("not ready\n", status=503)
