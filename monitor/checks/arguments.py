"""A check of a sample of records: whether their arguments stand where the monitor does not look."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress

from monitor.checks.finding import Finding
from monitor.core.records import repair, wire
from monitor.core.records.arguments import as_object
from monitor.core.records.reading import FAULTS
from monitor.core.records.types import NO_ARGS, Event, Record

# With a dot, it is one column of a table into which the arguments were spread.
_USUAL_NAME = re.compile(r"(?i)((tool|function|call)[_ ]?)?(args|arguments|kwargs|params|parameters|inputs?)(\..+)?")


def check(sample: Sequence[Record]) -> Iterator[Finding]:
    """Such calls are judged by their names alone, so they match any plan or baseline."""
    for stream, is_action in (("predictions", False), ("actions", True)):
        events = [one for one in sample if isinstance(one, Event) and one.is_action == is_action]
        without = [one for one in events if one.args == NO_ARGS]
        fields = Counter(filter(None, map(_unread_field, without)))
        for name, _ in fields.most_common(1):
            message = (
                f"{fields.total():,} of {len(events):,} sampled {stream} have their arguments in a field "
                f"that is not read, such as {name[:80]!r}"
            )
            remedy = f"write them as one object under `args`, or name that object under [fields.{stream}] in --config"
            yield Finding(
                "fail" if fields.total() > len(events) - len(without) else "warn", "arguments", message, remedy
            )


def _unread_field(event: Event) -> str | None:
    with suppress(*FAULTS):
        for name, raw in repair.loads(event.text or event.source.value, wire.members).items():
            if found := _USUAL_NAME.fullmatch(name):
                value = repair.loads(raw)
                if as_object(value) or (found[4] and value is not None):
                    return str(name)
    return None
