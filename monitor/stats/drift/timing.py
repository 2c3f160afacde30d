"""When things happened in a series, read so that one session's wrong clock does not show."""

from itertools import compress

from monitor.stats.signals import Rows

NEAR = 64  # rows
FAR = 600  # seconds


def clock(rows: Rows) -> float:
    """The series' time after these rows: the newest, unless one session alone is far ahead of the others."""
    times: list[float] = rows["time"][-NEAR:].tolist()
    newest = max(times)
    if newest - min(times) > FAR:
        sessions = rows["session"][-NEAR:]
        leading = sessions == sessions[times.index(newest)]
        others = list(compress(times, ~leading))
        if others and min(compress(times, leading)) - max(others) > max(4 * (max(others) - min(others)), FAR):
            return max(others)
    return newest


def moment(rows: Rows, index: int) -> float:
    """The series' time at one of its rows."""
    before, following = clock(rows[: index + 1]), rows["time"][index : index + NEAR]
    return float(following[following >= before].min()) if following.max() >= before else before
