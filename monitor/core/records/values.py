"""One form for each value that producers may spell in several ways."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal
from functools import lru_cache
from typing import Literal

from monitor.core.records.types import MAX_STEP

Reason = Literal[
    "not_utf8",
    "not_json",
    "invalid_field",
    "unknown_type",
    "record_too_large",
    "too_deep",
    "name_too_long",
    "too_many_open_events",
    "session_too_large",
    "internal_error",
    "bad_span",
]

# Seconds reach this in the year 5138, and milliseconds passed it in 1973.
MAX_SECONDS = 1e11

_UNITS = [(unit, int(MAX_SECONDS) * unit) for unit in (1, 10**3, 10**6, 10**9)]
_EPOCH = datetime(1970, 1, 1)
_NUMBER = re.compile(r"[+-]?([0-9]{1,30}(\.[0-9]{0,30})?|\.[0-9]{1,30})([eE][+-]?[0-9]{1,2})?")
_INTEGER = re.compile(r"(0|-?[1-9][0-9]{0,18})(\.0+)?")
# 20260921141321, perhaps with milliseconds. As epoch times these would be more than five hundred years ahead.
_COMPACT = re.compile(r"(20[0-9]{6})([0-9]{6})(?:\.([0-9]+)|([0-9]{3}))?")
# A zone's name says nothing after an offset. Java, Go and JavaScript write one there.
_NAMED_OFFSET = re.compile(r"(?: ?(?:GMT|UTC))?(Z|[+-][0-9]{2}:?[0-9]{2})(?:\[.*\]| [A-Z]+(?: M=.*)?| \(.*\))?$")
_NAMED_UTC = re.compile(r" ?(?:UTC|GMT|\[(?:ETC/)?UTC\])$")
_YEAR_FIRST_OR_MONTH_NAME = re.compile(r"[0-9]{4}\b|.*\b(JAN|FEB|MAR|APR|MAY|JUN|JUL|AUG|SEP|OCT|NOV|DEC)")
_PAST_THE_HOUR = re.compile(r"((?<![-+:0-9])[0-9]{1,2}):([0-5][0-9]):([0-5][0-9])(?:[.,]([0-9]+))?")
# Day and month, in either order, before the year: 25.03.2026 or 3/25/2026.
_YEAR_LAST = re.compile(r"([0-9]{1,2})([./-]) ?([0-9]{1,2})\2 ?([0-9]{4})\b")
# A spreadsheet counts days from 1899-12-30. These are 2010 to 2059.
_SERIAL_DATES, _SERIAL_EPOCH = range(40_179, 58_441), 25_569
_LONGEST_TIME = 100
_ISO = "write it year first, like 2026-01-01T00:00:01Z"
_NO_TIME = (
    "`ts` is not an epoch time, nor a date and time like 2026-01-01T00:00:01Z, "
    "with the year first and the zone as UTC or an offset"
)


class Rejection(Exception):
    """A record cannot be accepted."""

    def __init__(self, reason: Reason, detail: str) -> None:
        super().__init__(detail)
        self.reason: Reason = reason


def seconds(ts: float | str) -> float:
    """Epoch seconds. Units are told apart by size, and divided exactly, so that every spelling gives one float."""
    if not isinstance(ts, str):
        return _epoch(ts)
    if ts[4:5] == "-":
        try:
            return _since_epoch(datetime.fromisoformat(ts))
        except ValueError:
            pass
    text = ts.strip().upper()
    if _NUMBER.fullmatch(text):
        return _epoch(Decimal(text))
    try:
        return _since_epoch(_moment(text))
    except (ValueError, ArithmeticError):
        raise Rejection("invalid_field", _NO_TIME) from None


def serial_date(ts: object) -> float | None:
    """Epoch seconds, to the millisecond, if `ts` could be a spreadsheet's date, such as 46106.5.

    It could also be seconds on a clock that started half a day ago, so only a file's first `ts` can tell which it is.
    """
    if type(ts) not in (int, float, str) or not _NUMBER.fullmatch(text := str(ts).strip()):
        return None
    days = Decimal(text)
    return float(round((days - _SERIAL_EPOCH) * 86_400, 3)) if int(days) in _SERIAL_DATES else None


def _epoch(number: float | Decimal) -> float:
    if (20 * 10**12 < number < 21 * 10**12 or 20 * 10**15 < number < 21 * 10**15) and (
        digits := _COMPACT.fullmatch(str(number))
    ):
        with suppress(ValueError):
            return _since_epoch(datetime.fromisoformat(f"{digits[1]}T{digits[2]}.{digits[3] or digits[4] or 0}"))
    for unit, limit in _UNITS:
        if 0 <= number < limit:
            return float(number / unit)
    raise Rejection("invalid_field", "`ts` is not an epoch time in seconds, milliseconds, microseconds or nanoseconds")


def _since_epoch(moment: datetime) -> float:
    ts = moment.timestamp() if moment.tzinfo else (moment - _EPOCH).total_seconds()
    if not 0 <= ts < MAX_SECONDS:
        raise Rejection("invalid_field", "`ts` is before 1970 or thousands of years ahead")
    return ts


def _year_first(date: re.Match[str]) -> str:
    """Wherever dots are written, the day comes first. Otherwise the numbers have to tell."""
    day, month = int(date[1]), int(date[3])
    if month > 12:
        day, month = month, day
    elif day <= 12 and day != month and date[2] != ".":
        raise Rejection(
            "invalid_field", f"`ts` has the date {date[0]}, in which day and month cannot be told apart; {_ISO}"
        )
    return f"{date[4]}-{month:02}-{day:02}"


def _moment(text: str) -> datetime:
    """Whatever would need a guess is refused: 01/02/2026, a zone such as CST, or a date that lacks a part."""
    if date := _YEAR_LAST.match(text):
        text = _year_first(date) + text[date.end() :].removeprefix(",")
    with suppress(ValueError):
        return datetime.fromisoformat(text)
    if len(text) > _LONGEST_TIME:
        raise ValueError(text)
    text = _NAMED_UTC.sub("Z", _NAMED_OFFSET.sub(r"\1", text))
    with suppress(ValueError):
        return datetime.fromisoformat(text)
    # The library is slow, so it reads each hour just once.
    if found := _PAST_THE_HOUR.search(text):
        past = timedelta(minutes=int(found[2]), seconds=int(found[3]), microseconds=int(f"{found[4] or 0:0<6}"[:6]))
        return _written_moment(f"{text[: found.end(1)]}:00:00{text[found.end() :]}") + past
    return _written_moment(text)


@lru_cache(16_384)
def _written_moment(text: str) -> datetime:
    # The library reads GMT+2 as two hours behind, as POSIX does and people do not.
    if not _YEAR_FIRST_OR_MONTH_NAME.match(text) or re.search("(GMT|UTC) ?[+-]", text):
        raise ValueError(text)
    from dateutil.parser import parse

    first, second = (parse(text, default=datetime(2000 + n, n, n, n), tzinfos=_zone) for n in (1, 3))
    if first != second or str(first.year) not in text:
        raise ValueError(text)
    return first


def _zone(name: str | None, offset: int | None) -> timezone:
    if name and offset is None:
        raise ValueError(name)
    return timezone(timedelta(seconds=offset)) if offset else UTC


def step(value: float | str) -> int | str | None:
    """An integer if `value` spells one that fits in 64 bits, else text."""
    if isinstance(value, float):
        if not value.is_integer():
            raise Rejection("invalid_field", "`step` must be a string or an integer")
        value = int(value)
    elif isinstance(value, str):
        if not (whole := _INTEGER.fullmatch(value)):
            return value or None
        value = int(whole[1])
    return value if -MAX_STEP <= value <= MAX_STEP else str(value)


def label(value: int | str | None) -> str | None:
    """Text, or None for an empty string, which is how many serialisers spell "absent"."""
    return None if value is None or value == "" else str(value)


def confidence(value: object) -> float | None:
    """A chance from 0 to 1, or None if `value` is not one."""
    if isinstance(value, str):
        return _written_confidence(text) if len(text := value.strip()) < 80 else None
    with suppress(TypeError):
        if not isinstance(value, bool) and 0 <= value <= 1:  # type: ignore[operator]
            return float(value)  # type: ignore[arg-type]
    return None


@lru_cache(1024)
def _written_confidence(text: str) -> float | None:
    digits = text.removesuffix("%").rstrip()
    if not _NUMBER.fullmatch(digits):
        return None
    return confidence(float(Decimal(digits) / (100 if text.endswith("%") else 1)))
