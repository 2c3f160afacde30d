"""Times and windows, as a reader sees them."""

import time
from typing import NamedTuple


class TimeWindow(NamedTuple):
    seconds: int | None
    label: str
    name: str = ""  # after "in the last"


WINDOWS = {
    "5m": TimeWindow(300, "5 minutes", "5 minutes"),
    "1h": TimeWindow(3600, "1 hour", "hour"),
    "24h": TimeWindow(86_400, "24 hours", "24 hours"),
    "all": TimeWindow(None, "All time"),
}


def moment(ts: float, form: str = "%Y-%m-%d %H:%M:%S") -> str:
    """In UTC."""
    return time.strftime(form, time.gmtime(ts))
