"""When things happened in a series, read so that one session's wrong clock does not show."""

from monitor.stats.signals import Rows

NEAR = 64  # rows
FAR = 600  # seconds


def clock(rows: Rows) -> float:
    """The series' time after these rows: the newest, unless one session alone is far ahead of the others."""
    times, sessions = rows["time"][-NEAR:], rows["session"][-NEAR:]
    newest = times.argmax()
    leading = sessions == sessions[newest]
    others = times[~leading].tolist()
    if others and min(times[leading].tolist()) - max(others) > max(4 * (max(others) - min(others)), FAR):
        return float(max(others))
    return float(times[newest])


def moment(rows: Rows, index: int) -> float:
    """The series' time at one of its rows."""
    before, following = clock(rows[: index + 1]), rows["time"][index : index + NEAR]
    return float(following[following >= before].min()) if following.max() >= before else before
