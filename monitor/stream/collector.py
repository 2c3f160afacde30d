"""Cyclic garbage is collected between steps.

A step makes hundreds of thousands of objects that are in no cycle, and the collector would walk them again and again.
"""

import gc
import time

_YOUNG_OBJECTS = 50_000
_FULL_SECONDS = 600.0


class Collector:
    def __init__(self) -> None:
        gc.freeze()
        gc.disable()
        self._full_at = time.monotonic()

    def between_steps(self) -> None:
        if time.monotonic() - self._full_at > _FULL_SECONDS:
            self._full_at = time.monotonic()
            gc.collect()
        elif gc.get_count()[0] > _YOUNG_OBJECTS:
            gc.collect(0)
