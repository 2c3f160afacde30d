"""river's ADWIN and Page-Hinkley, each at the most sensitive setting that keeps a budget on some steady streams."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any

from river.drift import ADWIN, PageHinkley

from benchmarks.drift.streams import Stream

# Each peer at step n of a grid that runs from sensitive to deaf.
PEERS: dict[str, Callable[[int], Any]] = {
    "ADWIN": lambda step: ADWIN(delta=10 ** -(1.15**step)),
    "Page-Hinkley": lambda step: PageHinkley(delta=0.02, alpha=1.0, threshold=3 * 1.15**step),
}


def setting(peer: str, step: int) -> str:
    detector = PEERS[peer](step)
    return f"delta {detector.delta:.0e}" if peer == "ADWIN" else f"threshold {detector.threshold:.0f}"


def values(stream: Stream, signal: str) -> list[float]:
    return (stream.confidences if signal == "confidence" else stream.surprised.astype(float)).tolist()


def alarms(detector: Any, series: list[float]) -> Iterator[int]:
    for index, value in enumerate(series):
        detector.update(value)
        if detector.drift_detected:
            yield index


def tune(peer: str, signal: str, streams: Iterable[Stream], budget: int, step: int = 0) -> int:
    """The first step from `step` on that keeps the budget on each stream. The one signal gets the whole budget."""
    for stream in streams:
        series = values(stream, signal)
        allowed = len(series) // budget
        while len(list(islice(alarms(PEERS[peer](step), series), allowed + 1))) > allowed:
            step += 1
    return step
