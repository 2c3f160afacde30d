"""An agent's values as a prediction or an action that the monitor will accept.

Whatever is wrong with a value is mended, since leaving the event out would strand its partner.
"""

from typing import Any

from msgspec import Raw, Struct, json

from monitor.core.records import values
from monitor.core.records.types import Event
from monitor.core.results import Received
from monitor.sdk.arguments import text_of
from monitor.sdk.log import warn

_encode = json.Encoder().encode


class Written(Struct, omit_defaults=True, gc=False):
    """An event's fields, in the order in which they are sent."""

    session_id: str
    ts: float
    id: str
    action: str
    args: Raw
    agent: str | None = None
    domain: str | None = None
    model_id: str | None = None
    step: int | str | None = None
    confidence: float | None = None
    exact: bool | None = None


def event_of(written: Written, is_action: bool) -> Event:
    """What the monitor will decode from `written`. Its `source` holds the bytes to send."""
    w = written
    event = Event(w.session_id, w.ts, w.agent, w.domain, w.model_id, w.action, w.step, w.id, w.args)
    event.is_action, event.confidence, event.exact, event.source = (
        is_action,
        w.confidence,
        w.exact,
        Received(_encode(w)),
    )
    return event


def name_of(value: Any, longest: int) -> str | None:
    """Text that fits the limit on names, or None if `value` is absent or empty."""
    if type(value) is str and value.isascii() and len(value) <= longest:
        return value or None
    if value is None:
        return None
    text = text_of(value)
    if len(text) > longest:
        warn("a name was cut to %d characters, which is max_name_length", longest)
    return text[:longest] or None


def step_of(value: Any, longest: int) -> int | str | None:
    if type(value) is float and value.is_integer():
        value = int(value)
    return values.step(name_of(value, longest) or "")


def confidence_of(value: Any) -> float | None:
    if type(value) is float and 0.0 <= value <= 1.0:
        return value
    confidence = values.confidence(text_of(value))
    if confidence is None:
        warn("a confidence was left out, as it is not a number from 0 to 1, such as 0.8")
    return confidence
