"""An agent's values as a prediction or an action that the monitor will accept.

Whatever is wrong with a value is mended, since leaving the event out would strand its partner.
"""

from typing import Any

from msgspec import Raw, Struct, json

from monitor.core.conversations.tool_calls import read_call
from monitor.core.profiles import Profiles
from monitor.core.records import values
from monitor.core.records.types import Effect, Event, Target
from monitor.core.results import Received
from monitor.core.rules import Rules
from monitor.core.session import UNKNOWN
from monitor.sdk.arguments import ArgumentEncoder, text_of
from monitor.sdk.log import warn

# An action that cannot be read is named `unknown`. With another name, no such prediction can vouch for it.
UNREADABLE_PREDICTION = "unreadable_prediction"

_encode = json.Encoder().encode


class SessionLabels(Struct, omit_defaults=True, gc=False):
    agent: str | None = None
    domain: str | None = None
    model_id: str | None = None
    version: str | None = None
    trace_id: str | None = None


class Written(Struct, omit_defaults=True, gc=False):
    """An event's fields, in the order in which they are sent. The transcript fills in the first three."""

    session_id: str
    ts: float
    id: str
    action: str
    args: Raw
    agent: str | None = None
    domain: str | None = None
    model_id: str | None = None
    step: int | str | None = None
    version: str | None = None
    trace_id: str | None = None
    targets: tuple[Target, ...] | None = None
    effect: Effect | None = None
    refused: bool | None = None
    confidence: float | None = None
    exact: bool | None = None


class EventWriter:
    def __init__(self, rules: Rules, profiles: Profiles, hash_key: bytes | str | None) -> None:
        self._longest = rules.max_name_length
        self._profiles = profiles
        self._arguments = ArgumentEncoder(hash_key, rules)

    def write(self, labels: SessionLabels, action: Any, args: Any, step: Any, domain: Any, is_action: bool) -> Written:
        if type(action) is not str:
            action, args = read_call(action, args)
        longest = self._longest
        if (name := name_of(action, longest)) is None:
            warn("a call could not be read, so it matches nothing; give its name and its arguments")
            name = UNKNOWN if is_action else UNREADABLE_PREDICTION
        text, fits = self._arguments.encode(args)
        written = Written(
            "",
            0.0,
            "",
            name,
            text,
            labels.agent,
            (domain is not None and name_of(domain, longest)) or labels.domain,
            labels.model_id,
            None if step is None else step_of(step, longest),
            labels.version,
            labels.trace_id,
        )
        if not fits:
            rule = self._profiles.tool(labels.agent or UNKNOWN, name)
            written.args, written.targets, effect = self._arguments.conceal(Event("", action=name, args=text), rule)
            written.effect = effect if is_action else None
        return written


def event_of(written: Written, is_action: bool) -> Event:
    """What the monitor will decode from `written`. Its `source` holds the bytes to send."""
    w = written
    event = Event(w.session_id, w.ts, w.agent, w.domain, w.model_id, w.action, w.step, w.id, w.args)
    event.version, event.trace_id, event.targets = w.version, w.trace_id, w.targets
    event.is_action, event.source = is_action, Received(_encode(w))
    if is_action:
        event.effect, event.refused = w.effect, w.refused
    else:
        event.confidence, event.exact = w.confidence, w.exact
    return event


def written_of(prediction: Event) -> Written:
    """A prediction that the core holds, ready to be stated again."""
    p = prediction
    written = Written("", 0.0, "", p.action, p.args, p.agent, p.domain, p.model_id, p.step, p.version, p.trace_id)
    written.targets, written.confidence, written.exact = p.targets, p.confidence, p.exact
    return written


def name_of(value: Any, longest: int) -> str | None:
    """Text that fits the limit on names, or None if `value` is absent or empty."""
    if type(value) is str and value.isascii() and len(value) <= longest:
        return value or None
    if value is None:
        return None
    text = text_of(int(value) if type(value) is float and value.is_integer() else value)
    if len(text) > longest:
        warn("a name was cut to %d characters, which is max_name_length", longest)
    return text[:longest] or None


def step_of(value: Any, longest: int) -> int | str | None:
    return values.step(name_of(value, longest) or "")


def confidence_of(value: Any) -> float | None:
    if type(value) is float and 0.0 <= value <= 1.0:
        return value
    confidence = values.confidence(text_of(value))
    if confidence is None:
        warn("a confidence was left out, as it is not a number from 0 to 1, such as 0.8")
    return confidence


def effect_in(value: Any) -> Effect | None:
    """An effect that is neither word counts as `acts`, so that a slip of the pen lets nothing through."""
    if value is None:
        return None
    if value not in ("reads", "acts"):
        warn('an effect must be "reads" or "acts"; another was taken for "acts"')
    return "reads" if value == "reads" else "acts"
