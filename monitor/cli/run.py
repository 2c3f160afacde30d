"""Run a worker. More workers with the same prefix share the load. Without --broker, start the embedded broker too."""

import argparse
import asyncio
import logging
from contextlib import ExitStack

from msgspec.structs import replace

from monitor.broker.embedded import EmbeddedBroker
from monitor.config.baselines import load_baselines
from monitor.config.settings import Settings
from monitor.core.decode import Decoder
from monitor.lifetime import stop_when_stdin_closes
from monitor.ports import require_free

GROUPS = ("cluster", "worker", "http", "rules")

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--verbose", action="store_true", help="log what Faust and the Kafka clients say too")
    parser.add_argument("--until-stdin-closes", action="store_true", help=argparse.SUPPRESS)


def main(args: argparse.Namespace) -> int:
    settings: Settings = args.settings
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", level="INFO" if args.verbose else "CRITICAL")
    logging.getLogger("monitor").setLevel("INFO")
    # Faust logs under the names of our subclasses.
    logging.getLogger("monitor.stream.membership.group").setLevel(logging.getLogger().level)
    if args.until_stdin_closes:
        stop_when_stdin_closes()
    Decoder(settings.rules)  # it refuses a wrong field mapping
    baselines = load_baselines(settings.rules)
    http = settings.http
    http = replace(http, http_port=require_free(http.http_host, http.http_port, "choose another --http-port"))

    with ExitStack() as stack:
        cluster = settings.cluster
        if cluster.broker is None:
            broker = stack.enter_context(EmbeddedBroker(settings.worker.data_dir, settings.worker.embedded_port))
            cluster = replace(cluster, broker=broker.address)
            log.info("embedded broker: connect with --broker %s; its data is in %s", broker.address, broker.data_dir)
        settings = replace(settings, http=http, cluster=cluster)

        # These take a second to import, which --help and a wrong call need not wait for.
        from monitor.stream.service import serve
        from monitor.stream.state.layout import Layout

        layout = Layout.prepare(settings)
        log.info("reading %s and %s", cluster.topic("predictions"), cluster.topic("actions"))
        log.info("metrics at http://%s:%d/metrics", http.http_host, http.http_port)
        # Not `asyncio.run`, which would wait for tasks that are still retrying a broker that has gone.
        asyncio.new_event_loop().run_until_complete(serve(settings, layout, baselines))
    return 0
