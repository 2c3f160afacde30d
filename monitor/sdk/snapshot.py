"""A session between two processes. This is a stored format: the core's part is that of `core.packing`."""

from typing import TypeVar

from msgspec import DecodeError, Struct, json, msgpack

from monitor.core import migration
from monitor.core.packing import Collections, fill, pack_collections, pack_parts
from monitor.core.session import SessionState
from monitor.errors import DivmonError, require_readable

T = TypeVar("T", bound=Struct)

SNAPSHOT_VERSION = 2


class _Versioned(Struct):
    version: int


_encode, _decode = msgpack.Encoder().encode, msgpack.Decoder(tuple[SessionState, Collections] | dict).decode


def read_snapshot(text: str | bytes, kind: type[T], newest: int) -> T:
    """What is read has the `newest` version, as it will be written in that one."""
    try:
        require_readable("the snapshot", json.decode(text, type=_Versioned).version, newest)
        notes = json.decode(text, type=kind)
    except (DecodeError, TypeError) as error:
        raise DivmonError(f"cannot resume from text that is not a snapshot: {error}") from None
    notes.version = newest  # type: ignore[attr-defined]
    return notes


def save_state(session: SessionState) -> bytes:
    # The SDK never repeats a record, so it needs no fingerprints of those that it has seen.
    clock, _, *parts = pack_parts(session)
    return _encode(((clock, (), *parts), pack_collections(session)))


def restore_state(session_id: str, data: bytes) -> SessionState:
    try:
        core = _decode(data)
        session, collections = migration.from_snapshot(core) if isinstance(core, dict) else core
        session.id = session_id
        fill(session, collections)
    except (DecodeError, KeyError, TypeError) as error:
        raise DivmonError(f"cannot resume from a damaged snapshot: {error}") from None
    return session
