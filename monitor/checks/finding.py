"""What a check has to say."""

from typing import Literal, NamedTuple

# `fail`: results are wrong or missing. `warn`: they may be, or come late. `skip`: the check could not be made.
Level = Literal["ok", "warn", "fail", "skip"]


class Finding(NamedTuple):
    level: Level
    check: str
    message: str  # it may hold names from records, but never an argument's value
    remedy: str | None = None


def gravest_first(*findings: Finding) -> list[Finding]:
    return sorted(findings, key=lambda finding: finding.level != "fail")


def span(seconds: float) -> str:
    for unit, size in (("days", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:,.0f} {unit}"
    return f"{seconds:.1f} s"
