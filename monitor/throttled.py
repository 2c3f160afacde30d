"""Warnings that cannot flood a log."""

import logging
import time
from collections.abc import Hashable
from math import inf

QUIET_SECONDS = 60.0
_logged_at: dict[Hashable, float] = {}


def throttled_log(log: logging.Logger, message: str, *values: object, kind: Hashable = None) -> None:
    """Warn at most once a minute for each `message` and `kind`. Both must come from a small set."""
    now = time.monotonic()
    if now - _logged_at.get((message, kind), -inf) >= QUIET_SECONDS:
        _logged_at[message, kind] = now
        log.warning(message, *values)
