"""Python's garbage collector, for commands that make many objects which are in no cycle."""

import gc


def collect_seldom() -> None:
    """At its usual pace the collector would walk a batch's records again and again, and free none of them."""
    gc.freeze()
    gc.set_threshold(500_000, 10, 10)
