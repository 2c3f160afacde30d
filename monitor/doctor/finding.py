"""The former home of `Finding`, until the checks of the broker import it from `monitor.checks.finding`."""

from monitor.checks.finding import Finding, Level, span
from monitor.wording import counted as count

__all__ = ["Finding", "Level", "count", "span"]
