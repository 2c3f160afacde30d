"""The SDK's log. It never raises into the agent, so this is where trouble shows."""

import logging
import time
from math import inf

_log = logging.getLogger("monitor.sdk")
_QUIET_SECONDS = 30
_said: dict[str, float] = {}


def complain(message: str, *values: object) -> None:
    """Warn, but of one kind of trouble no more than twice a minute. `values` never hold a call's arguments."""
    now = time.monotonic()
    if now - _said.get(message, -inf) >= _QUIET_SECONDS:
        _said[message] = now
        _log.warning("divmon: " + message, *values)
