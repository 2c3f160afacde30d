"""The OTLP intake without the worker around it: `python intake_only.py BROKER PREFIX TRANSPORT PORT`."""

import asyncio
import logging
import sys

from monitor.config.cluster import Cluster
from monitor.config.settings import HttpSettings, Settings
from monitor.garbage import collect_seldom
from monitor.ingest import otlp

SHARDS = 8


async def serve(broker: str, prefix: str, transport: str, port: str) -> None:
    http = HttpSettings(otlp_grpc_port=int(port)) if transport == "gRPC" else HttpSettings(otlp_port=int(port))
    async with otlp.serve(Settings(cluster=Cluster(broker=broker, prefix=prefix), http=http), SHARDS):
        collect_seldom()  # as a worker does
        await asyncio.Event().wait()


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO)
    asyncio.run(serve(*sys.argv[1:]))
