"""When the next step starts.

Most of what a step costs is the same however few records it takes, so steps are as rare as the latency allows. An
action waits up to one step to be fetched, and then for the lateness. Steps divide that wait evenly, so that one starts
just as it ends.
"""

from collections import deque
from math import ceil

IDLE_STEP_SECONDS = 0.18
# Where the watermark comes by way of a report or the routed topic, an action waits for up to three steps.
RELAYED_STEP_SECONDS = 0.06
_SHORTEST, _LONGEST = 0.1, 0.15
# The engine rounds a wait up a little, and a fetch takes a moment.
_ROUNDING, _FETCH = 0.01, 0.01
_LONGEST_DELAY = 0.04


class StepPacer:
    def __init__(self, lateness: float) -> None:
        self._wait = lateness + _ROUNDING
        self._interval = max((self._wait + _FETCH) / ceil((self._wait + _FETCH) / _LONGEST), _SHORTEST)
        self._waits_end: deque[float] = deque()

    def took_input(self, at: float) -> None:
        while self._waits_end and self._waits_end[0] < at:
            self._waits_end.popleft()
        self._waits_end.append(at + self._wait)

    def next_start(self, started: float, *, busy: bool, relayed: bool) -> float:
        """A step is put off a little where it would otherwise just miss the end of a wait."""
        start = started + (IDLE_STEP_SECONDS if not busy else RELAYED_STEP_SECONDS if relayed else self._interval)
        while self._waits_end and self._waits_end[0] <= start:
            self._waits_end.popleft()
        if self._waits_end and self._waits_end[0] <= start + _LONGEST_DELAY:
            return self._waits_end.popleft()
        return start
