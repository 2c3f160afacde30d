"""Which stepped pairs diverge, worked out without the monitor, to hold every contender's output to."""

from collections import Counter
from collections.abc import Iterable

import msgspec

from benchmarks.contenders.divergence import Event, divergence
from benchmarks.inputs import Sent
from monitor.errors import DivmonError

# How often each divergence occurs, by session, step and kind.
Divergences = Counter[tuple[str, str, str]]


def expected_of(sent: Iterable[Sent]) -> Divergences:
    waiting: dict[tuple[str, int], Event] = {}
    found = []
    for stream, record in sent:
        event = msgspec.json.decode(record.value or b"")
        if stream == "predictions":
            waiting[event["session_id"], event["step"]] = event
        elif diverged := divergence(waiting.pop((event["session_id"], event["step"])), event):
            found.append(diverged)
    return _count(found)


def check(writer: str, values: Iterable[bytes], expected: Divergences) -> None:
    found = _count(map(msgspec.json.decode, values))
    if found != expected:
        missing, extra = (expected - found).total(), (found - expected).total()
        raise DivmonError(f"{writer} missed {missing:,} divergences and wrote {extra:,} wrong or repeated ones")


def _count(records: Iterable[Event]) -> Divergences:
    return Counter((record["session_id"], str(record["step"]), record["kind"]) for record in records)
