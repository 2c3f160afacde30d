"""The SDK's log. It never raises into the agent, so this is where trouble shows."""

import logging

from monitor.throttled import throttled_log

_log = logging.getLogger("monitor.sdk")


def warn(message: str, *values: object) -> None:
    """`values` never hold a call's arguments."""
    throttled_log(_log, "divmon: " + message, *values)
