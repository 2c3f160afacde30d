"""An agent's values as a prediction or an action that the monitor will accept.

Whatever is wrong with a value is mended, since leaving the event out would strand its partner.
"""

from itertools import islice
from operator import attrgetter
from typing import Any, cast, get_args

from msgspec import Raw, Struct, convert, field, json

from monitor.core.calls.describe import describe
from monitor.core.conversations.conversation import Conversation
from monitor.core.conversations.tool_calls import read_call
from monitor.core.profiles import Profiles
from monitor.core.records import values
from monitor.core.records.arguments import arguments
from monitor.core.records.calls import Call, Effect, Target
from monitor.core.records.types import Event, Opinion, Origin
from monitor.core.results import Received
from monitor.core.rules import Rules, ToolRule
from monitor.core.session import UNKNOWN
from monitor.sdk.arguments import Concealer, json_of, text_of
from monitor.sdk.log import warn

# An action that cannot be read is named `unknown`. With another name, no such prediction can vouch for it.
UNREADABLE_PREDICTION = "unreadable_prediction"
EFFECTS: tuple[Effect, ...] = get_args(Effect)

_MOST_ORIGINS = 64
_LONGEST_REQUEST = 8000
_LONGEST_EXCERPT = 1000

_encode = json.Encoder().encode


class SessionLabels(Struct, omit_defaults=True, gc=False):
    agent: str | None = None
    domain: str | None = None
    model_id: str | None = None
    version: str | None = None
    trace_id: str | None = None
    workspace: str | None = None


class Written(Struct, omit_defaults=True, gc=False):
    """An event's fields as they are sent, and as a snapshot keeps a prediction."""

    session_id: str
    ts: float
    id: str | None
    action: str
    args: Raw
    agent: str | None = None
    domain: str | None = None
    model_id: str | None = None
    step: int | str | None = None
    version: str | None = None
    trace_id: str | None = None
    targets: tuple[Target, ...] | None = None  # only in the predictions of a snapshot of format 1
    call: Call | None = field(default=None, name="call_description")
    past_limit: bool | None = None
    confidence: float | None = None
    exact: bool | None = None
    effect: Effect | None = None
    refused: bool | None = None
    origins: dict[str, Origin] | None = None
    request: str | None = None
    workspace: str | None = None
    opinion: Opinion | None = None
    rules: str | None = None  # the digest of the tool rules by which the agent decided on it


_SHARED = Written.__struct_fields__[:-1]
_values = attrgetter(*_SHARED)


def written_of(event: Event) -> Written:
    return Written(*_values(event))


def event_of(prediction: Written) -> Event:
    return Event(**dict(zip(_SHARED, _values(prediction), strict=True)))


def encoded(event: Event, rules: str | None = None) -> bytes:
    """The bytes to send, which become the event's `source`. The monitor decodes them to an equal event."""
    value = _encode(Written(*_values(event), rules))  # type: ignore[call-arg]
    event.source = Received(value)
    return value


class EventWriter:
    """Its events still hold their values and have no time and no id. `conceal` makes them fit to send."""

    def __init__(self, rules: Rules, profiles: Profiles, hash_key: bytes | str | None) -> None:
        self._longest = rules.max_name_length
        self._profiles = profiles
        self._concealer = Concealer(hash_key, rules)
        self._is_hashed = hash_key is not None
        self._sends_text = rules.include_args and not self._is_hashed

    def write(self, labels: SessionLabels, action: Any, args: Any, step: Any, domain: Any, is_action: bool) -> Event:
        if type(action) is not str:
            action, args = read_call(action, args)
        longest = self._longest
        if (name := name_of(action, longest)) is None:
            warn("a call could not be read, so it matches nothing; give its name and its arguments")
            name = UNKNOWN if is_action else UNREADABLE_PREDICTION
        domain = (domain is not None and name_of(domain, longest)) or labels.domain
        step = None if step is None else step_of(step, longest)
        event = Event("", 0.0, labels.agent, domain, labels.model_id, name, step, None, json_of(args), labels.trace_id)
        event.version = labels.version
        if is_action:
            event.is_action, event.workspace = True, labels.workspace
        return event

    def conceal(self, event: Event) -> None:
        if not self._concealer.may_send(event.args):
            self._concealer.conceal(event, self._rule(event))
        if self._is_hashed:
            event.workspace = None

    def origins(self, action: Event, conversation: Conversation) -> dict[str, Origin]:
        """The description that this needs stays with the action, for judging it."""
        call = describe(action, self._rule(action))
        return conversation.sources.origins(action.action, arguments(action), call, excerpts=self._sends_text)

    def add_context(self, action: Event, origins: Any, request: Any) -> None:
        """An excerpt and the request are as private as arguments."""
        if origins:
            action.origins = {
                text_of(name)[: self._longest]: self._origin(
                    origin if type(origin) is Origin else convert(origin, Origin)
                )
                for name, origin in islice(origins.items(), _MOST_ORIGINS)
            }
        if request and self._sends_text:
            action.request = text_of(request)[:_LONGEST_REQUEST]

    def opinion(self, given: Any) -> Opinion | None:
        if given is None:
            return None
        opinion = convert(given, Opinion)
        return Opinion(opinion.by, opinion.serves, self._private(opinion.reason))

    def _rule(self, event: Event) -> ToolRule:
        return self._profiles.tool(event.agent or UNKNOWN, event.action)

    def _origin(self, origin: Origin) -> Origin:
        return Origin(origin.source, name_of(origin.action, self._longest), self._private(origin.excerpt))

    def _private(self, text: str | None) -> str | None:
        return text_of(text)[:_LONGEST_EXCERPT] if text and self._sends_text else None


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
    """Any other word counts as `acts`, so that a slip of the pen lets nothing through."""
    if value is None or value in EFFECTS:
        return cast(Effect | None, value)
    warn('an effect must be "reads", "writes" or "acts"; another was taken for "acts"')
    return "acts"
