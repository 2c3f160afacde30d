"""The SDK's log. It never raises into the agent, so this is where trouble shows."""

import logging
import traceback

from monitor.throttled import throttled_log

_log = logging.getLogger("monitor.sdk")


def warn(message: str, *values: object) -> None:
    """`values` never hold a call's arguments."""
    throttled_log(_log, "divmon: " + message, *values)


def warn_of_fault(what: str, error: Exception) -> None:
    """The error's text is left out, as it may quote an argument."""
    place = traceback.extract_tb(error.__traceback__)[-1]
    warn(what + " %s at %s:%s", type(error).__name__, place.filename, place.lineno)
