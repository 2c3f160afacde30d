"""One form for each value that producers may spell in several ways."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal

from monitor.core.records.types import MAX_STEP
from monitor.core.results import Reason

# Seconds reach this in the year 5138, and milliseconds passed it in 1973.
MAX_SECONDS = 1e11

_NUMBER = re.compile(r"[+-]?([0-9]{1,30}(\.[0-9]{0,30})?|\.[0-9]{1,30})([eE][+-]?[0-9]{1,2})?")
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")


class Refusal(Exception):
    """A record cannot be accepted."""

    def __init__(self, reason: Reason, detail: str) -> None:
        super().__init__(detail)
        self.reason: Reason = reason


def seconds(ts: float | str) -> float:
    """Epoch seconds. Units are told apart by size, and divided exactly, so that every spelling gives one float."""
    number: float | Decimal
    if isinstance(ts, str):
        ts = ts.strip()
        if not _NUMBER.fullmatch(ts):
            return _iso(ts)
        number = Decimal(ts)
    else:
        number = ts
    for unit in (1, 10**3, 10**6, 10**9):
        if 0 <= number < MAX_SECONDS * unit:
            return float(number / unit)
    raise Refusal("invalid_field", "`ts` is not an epoch time in seconds, milliseconds, microseconds or nanoseconds")


def _iso(text: str) -> float:
    try:
        moment = datetime.fromisoformat(text.upper())
        ts = (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    except (ValueError, OverflowError):
        raise Refusal(
            "invalid_field", "`ts` is neither an epoch time nor ISO 8601, like 2026-01-01T00:00:01Z"
        ) from None
    if not 0 <= ts < MAX_SECONDS:
        raise Refusal("invalid_field", "`ts` is before 1970 or thousands of years ahead")
    return ts


def step(value: float | str) -> int | str | None:
    """An integer if `value` spells one that fits in 64 bits, else text."""
    if isinstance(value, float):
        if not value.is_integer():
            raise Refusal("invalid_field", "`step` must be a string or an integer")
        value = int(value)
    elif isinstance(value, str):
        if not _INTEGER.fullmatch(value):
            return value or None
        value = int(value)
    return value if -MAX_STEP <= value <= MAX_STEP else str(value)


def label(value: int | str | None) -> str | None:
    """Text, or None for an empty string, which is how many serialisers spell "absent"."""
    return None if value is None or value == "" else str(value)


def confidence(value: object) -> float | None:
    """A chance from 0 to 1, or None if `value` is not one."""
    if isinstance(value, str):
        text = value.strip()
        digits = text.removesuffix("%").rstrip()
        if _NUMBER.fullmatch(digits):
            value = float(Decimal(digits) / (100 if text.endswith("%") else 1))
    with suppress(TypeError):
        if not isinstance(value, bool) and 0 <= value <= 1:  # type: ignore[operator]
            return float(value)  # type: ignore[arg-type]
    return None
