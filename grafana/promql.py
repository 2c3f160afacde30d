"""The PromQL that dashboards and alerts share."""

from textwrap import indent
from typing import NamedTuple

from monitor.core.records import outcomes


class Window(NamedTuple):
    duration: str
    seconds: str

    @classmethod
    def of(cls, seconds: int) -> "Window":
        return cls(duration(seconds), str(seconds))


def duration(seconds: int) -> str:
    size, unit = next((size, unit) for size, unit in ((3600, "h"), (60, "m"), (1, "s")) if seconds % size == 0)
    return f"{seconds // size}{unit}" if seconds else "0s"


def outcome(*names: str) -> str:
    return f'outcome=~"{"|".join(names)}"'


RATED = "rated_outcomes_total"
PAIRS = outcome(*outcomes.PAIRED)
DIVERGENT_PAIRS = outcome(*outcomes.DIVERGED)
SURPRISES = outcome(*outcomes.SURPRISING)
JUDGED = outcome(*outcomes.JUDGED)  # the divisor of the surprise rate
UNEXPECTED = 'outcome!~"matched|usual_action"'
WORKING_SHARDS = "divmon_shards{0} and divmon_ready == 1 and divmon_healthy == 1"


def series(name: str, *matchers: str) -> str:
    return f"divmon_{name}{{{', '.join(matchers)}}}" if matchers else f"divmon_{name}"


def total(expression: str, by: str = "") -> str:
    inner = f"\n{indent(expression, '  ')}\n" if "\n" in expression else expression
    return f"sum by ({by}) ({inner})" if by else f"sum({inner})"


def rate(counter: str, window: str, by: str = "") -> str:
    return total(f"rate({counter}[{window}])", by)


def count(counter: str, window: Window, by: str = "") -> str:
    """How far a counter rose in the window.

    `increase()` leaves out a series' first sample, which can be all that a new agent or tool ever did, and misses a
    restart after which the counter is no lower. A series that began in the window therefore counts in full. It did, if
    its worker started in the window, or was scraped at the window's start and did not have it; one that Prometheus has
    only begun to see is not new.
    """
    span, seconds = window
    return total(
        f"(\n"
        f"  last_over_time({counter}[{span}])\n"
        f"  unless {counter} offset {span}\n"
        f"  and on (job, instance) (\n"
        f"    divmon_start_time_seconds offset {span}\n"
        f"    or min_over_time(divmon_start_time_seconds[{span}]) > time() - {seconds}\n"
        f"  )\n"
        f"  or {counter} and on (job, instance) divmon_start_time_seconds > time() - {seconds}\n"
        f")\n"
        f"unless resets({counter}[{span}]) > 0\n"
        f"or increase({counter}[{span}])",
        by,
    )


def ratio(part: str, whole: str) -> str:
    """Absent, and not NaN, when the whole is zero."""
    return f"({part})\n/\n({whole} > 0)"


def budget(window: Window, by: str, *matchers: str, of: str = "surprise") -> str:
    """The one in force; for an agent that no running worker has seen, the last that was."""
    gauge = series(f"{of}_budget_ratio", *matchers)
    return f"(max by ({by}) ({gauge}) or max by ({by}) (last_over_time({gauge}[{window.duration}])))"
