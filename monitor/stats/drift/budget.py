"""The default false-alarm budget, which depends on how busy a series is."""

from msgspec import Struct

WEEK = 7 * 86_400
LEAST = 100_000
_FASTEST = 100_000  # rows a second, for times that do not move


class Pace(Struct, array_like=True):
    """Rows and seconds, fading over about a week, up to the row `position` at `time`."""

    time: float = 0.0
    position: int = 0
    rows: float = 0.0
    seconds: float = 0.0

    def move(self, position: int, time: float) -> None:
        elapsed = min(max(time - self.time, 0), WEEK)
        fading = WEEK / (WEEK + elapsed)
        self.rows, self.seconds = self.rows * fading + position - self.position, self.seconds * fading + elapsed
        self.position, self.time = position, time

    @property
    def budget(self) -> float:
        """The rows in a week, or `LEAST` if that is more."""
        return max(LEAST, self.rows * WEEK / max(self.seconds, self.rows / _FASTEST, 1e-9))
