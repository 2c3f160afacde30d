"""Serve a live page for the whole fleet, read from the monitor's topics. It writes only reviews."""

import argparse
import logging
import signal
import sys

from monitor.config.settings import Settings
from monitor.errors import DivmonError
from monitor.garbage import collect_seldom
from monitor.lifetime import stop_when_stdin_closes
from monitor.ports import require_free

GROUPS = ("cluster", "http")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--until-stdin-closes", action="store_true", help=argparse.SUPPRESS)


def main(args: argparse.Namespace) -> int:
    settings: Settings = args.settings
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    if args.until_stdin_closes:
        stop_when_stdin_closes()
    # The page itself says when the broker is away; the client would say so several times a second.
    logging.getLogger("kafka").setLevel("CRITICAL")
    collect_seldom()

    from aiohttp import web

    from monitor import access
    from monitor.web.document import check_trace_url
    from monitor.web.server.app import application
    from monitor.web.server.feed import Feed

    check_trace_url(settings.http.trace_url)
    host = settings.http.http_host
    guard = access.middleware(settings.http, "the live page", open_paths=["/healthz"])
    port = require_free(host, settings.http.ui_port, "choose another --ui-port")
    greeting = f"live page at http://{f'[{host}]' if ':' in host else host}:{port}/"
    with Feed(settings.cluster) as feed:
        app, greet = application(feed, guard, settings.http), lambda _: print(greeting, flush=True)
        try:
            web.run_app(app, host=host, port=port, print=greet, access_log=None, shutdown_timeout=1)
        except OSError:
            raise DivmonError(f"cannot listen on {host}:{port}: it was just taken; choose another --ui-port") from None
    return 0
