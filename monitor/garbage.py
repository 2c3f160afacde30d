"""Python's garbage collector, for commands that make many objects which are in no cycle."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


def collect_seldom() -> None:
    """At its usual pace the collector would walk a batch's records again and again, and free none of them."""
    gc.freeze()
    gc.set_threshold(500_000, 10, 10)


@contextmanager
def uncollected() -> Iterator[None]:
    """Records form no cycles, so looking for them only costs time."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()
