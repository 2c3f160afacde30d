"""What the core knows of a session, as a snapshot holds it. This is a stored format.

Fields are stored by name and left out at their defaults, so the core can add or reorder its own. One that it renames or
drops is not ignored, since the session would then be judged wrongly: that needs a new `SNAPSHOT_VERSION`.
"""

from collections.abc import Iterable
from operator import attrgetter
from typing import Any, TypeVar

from msgspec import NODEFAULT, DecodeError, Raw, Struct, defstruct, field, json, msgpack
from msgspec.structs import asdict, fields

from monitor.core.pairing import plan
from monitor.core.records.types import Event
from monitor.core.scope import Scope, interned
from monitor.core.session import Diverged, EarlyReceipt, SessionState
from monitor.errors import DivmonError, require_readable

T = TypeVar("T")

SNAPSHOT_VERSION = 1


def _by_name(kind: type[Struct], names: Iterable[str]) -> type[Struct]:
    """A struct of those fields of `kind`."""
    known: dict[str, Any] = {each.name: each for each in fields(kind)}
    chosen = [
        (
            each.name,
            each.type,
            field(default_factory=each.default_factory) if each.default is NODEFAULT else each.default,
        )
        for each in map(known.__getitem__, names)
    ]
    return defstruct("Saved", chosen, omit_defaults=True, forbid_unknown_fields=True, gc=False)


# The SDK never repeats a record, so it needs no fingerprints of those that it has seen.
_STATE_FIELDS = [
    name
    for name in SessionState.__struct_fields__[: SessionState.__struct_fields__.index("id")]
    if not name.startswith("seen_")
]
_EVENT_FIELDS = (
    *("ts", "agent", "domain", "model_id", "action", "step", "id", "version", "trace_id", "targets"),
    *("exact", "confidence", "effect", "ordinal", "due", "unexplained"),
)
_State, _Event = _by_name(SessionState, _STATE_FIELDS), _by_name(Event, _EVENT_FIELDS)
_state_values, _event_values = attrgetter(*_STATE_FIELDS), attrgetter(*_EVENT_FIELDS)

_Events = list[tuple[_Event, bytes]]  # type: ignore[valid-type]


class _Core(Struct, omit_defaults=True, forbid_unknown_fields=True, gc=False):
    state: _State  # type: ignore[valid-type]
    scope: Scope | None = None
    open_predictions: _Events = []
    unpaired_actions: _Events = []
    displaced: _Events = []
    diverged: list[Diverged] = []
    early: list[EarlyReceipt] = []


class _Versioned(Struct):
    version: int


_encode, _decode = msgpack.Encoder().encode, msgpack.Decoder(_Core).decode


def read_snapshot(text: str | bytes, kind: type[T], newest: int) -> T:
    try:
        require_readable("the snapshot", json.decode(text, type=_Versioned).version, newest)
        return json.decode(text, type=kind)
    except (DecodeError, TypeError) as error:
        raise DivmonError(f"cannot resume from text that is not a snapshot: {error}") from None


def save_state(session: SessionState) -> bytes:
    core = _Core(_State(*_state_values(session)), session.scope, _saved(session.open_predictions.values()))
    if session.unpaired_actions or session.displaced or session.diverged or session.early:
        core.unpaired_actions, core.displaced = _saved(session.unpaired_actions.values()), _saved(session.displaced)
        core.diverged, core.early = [*session.diverged.values()], [*dict.fromkeys(session.early.values())]
    return _encode(core)


def restore_state(session_id: str, data: bytes) -> SessionState:
    try:
        core = _decode(data)
    except DecodeError as error:
        raise DivmonError(f"cannot resume from a damaged snapshot: {error}") from None
    session = SessionState(id=session_id, scope=core.scope and interned(core.scope), **asdict(core.state))
    for prediction in _restored(session, core.open_predictions, is_action=False):
        plan.add(session, prediction)
    session.unpaired_actions = {each.ordinal: each for each in _restored(session, core.unpaired_actions, True)}
    session.displaced = tuple(_restored(session, core.displaced, is_action=False))
    session.diverged = {entry.ordinal: entry for entry in core.diverged}
    session.early = {name: early for early in core.early for name in early.names}
    return session


def _saved(events: Iterable[Event]) -> list[Any]:
    return [event.packed or _packed(event) for event in events]


def _packed(event: Event) -> Raw:
    """An event is encoded once, however often its session is."""
    packed = event.packed = Raw(_encode((_Event(*_event_values(event)), bytes(event.args))))
    return packed


def _restored(session: SessionState, rows: _Events, is_action: bool) -> list[Event]:
    session.open_bytes += sum(len(args) for _, args in rows)
    return [Event(session.id, args=Raw(args), is_action=is_action, **asdict(saved)) for saved, args in rows]
