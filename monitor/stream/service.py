"""A running worker: the Faust app, the loop and the HTTP endpoints, from start to a clean stop."""

import asyncio
import logging
import signal
from contextlib import AsyncExitStack
from typing import Any

from monitor.config.settings import Settings
from monitor.errors import DivmonError
from monitor.metrics.metrics import CONTENT_TYPE
from monitor.stream.group import App
from monitor.stream.layout import Layout
from monitor.stream.read.fetcher import Unavailable
from monitor.stream.worker import Worker

log = logging.getLogger(__name__)

# Past this, stopping is no longer worth waiting for: the last commit stands, as after a crash.
STOP_SECONDS = 8


async def serve(settings: Settings, layout: Layout) -> None:
    """Run until SIGTERM or SIGINT."""
    worker = Worker(settings, layout)
    app = App(layout, settings.http, worker.roster)
    _add_pages(app, worker)

    asked = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, asked.set)

    async def work() -> None:
        async with AsyncExitStack() as stack:
            if settings.http.otlp_port is not None:
                from monitor.ingest import otlp  # slow to import

                await stack.enter_async_context(otlp.serve(settings))
            stack.push_async_callback(app.stop)
            try:
                await app.start()
                await worker.run()
            except Unavailable as error:
                raise DivmonError(f"lost the broker while starting ({error}); check --broker") from None

    working = asyncio.create_task(work())
    waiting = asyncio.create_task(asked.wait())
    await asyncio.wait([working, waiting], return_when=asyncio.FIRST_COMPLETED)
    worker.stop()
    await asyncio.wait([working], timeout=STOP_SECONDS)
    if working.done():
        working.result()
    log.info("stopped")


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
