"""Counts and rates, written the same way in every message and on every page."""


def counted(value: int, noun: str) -> str:
    return f"{value:,} {noun}{'' if value == 1 else 's'}"


def percent(value: float | None) -> str:
    """Never 0% or 100% for a rate that is only close to it."""
    if value is None:
        return "n/a"
    if value in (0, 1):
        return f"{value:.0%}"
    return "<0.1%" if 0 < value < 0.0005 else ">99.9%" if 0.9995 <= value < 1 else f"{value:z.1%}"


def duration(seconds: float) -> str:
    for size, unit in ((86_400, "day"), (3600, "hour"), (60, "minute")):
        if seconds >= 2 * size:
            return counted(int(seconds // size), unit)
    return counted(max(round(seconds), 0), "second")
