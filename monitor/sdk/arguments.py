"""Any arguments as JSON text, in a way that keeps equal values equal."""

import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from enum import Enum
from typing import Any

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from monitor.core.calls.describe import concealed, describe
from monitor.core.pairing.matching import comparable
from monitor.core.records import masks, nesting, repair
from monitor.core.records.arguments import arguments
from monitor.core.records.calls import Call
from monitor.core.records.types import NO_ARGS, Event
from monitor.core.rules import Rules, ToolRule
from monitor.errors import DivmonError
from monitor.sdk.log import warn

_SHORTEST_KEY = 16
_MASK = "[REDACTED]"
_OUTLINED = 50


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    for method in ("model_dump", "tolist"):  # pydantic and numpy
        if hasattr(value, method):
            return getattr(value, method)()
    for kind in (str, int, float):
        if isinstance(value, kind):
            return kind(value)
    return _describe(value)


def _describe(value: Any) -> str:
    if isinstance(value, Enum):
        value = value.value
    text = str(value)
    # An address differs between two objects that are the same for our purpose.
    return f"<{type(value).__name__}>" if text.endswith(">") and " at 0x" in text else text


def _number(text: str) -> int | float:
    number = float(text)
    return int(number) if number.is_integer() else number


# The order is fixed because equal sets need not list their members alike.
_encode = msgspec.json.Encoder(enc_hook=_plain, order="deterministic").encode
_decode_whole_numbers = msgspec.json.Decoder(float_hook=_number).decode


def json_of(value: Any) -> Raw:
    if value is None:
        return NO_ARGS
    try:
        text = _encode(value)
        return Raw(_as_python_writes(value) if b"null" in text else text)  # it may stand for NaN or an infinity
    except Exception:
        return Raw(_salvage(value))


class Concealer:
    def __init__(self, hash_key: bytes | str | None, rules: Rules) -> None:
        key = hash_key.encode() if isinstance(hash_key, str) else hash_key
        if key is not None and len(key) < _SHORTEST_KEY:
            raise DivmonError(f"hash_key needs at least {_SHORTEST_KEY} bytes; make one with `openssl rand -hex 32`")
        self._hash = hashlib.blake2b(key=hashlib.sha256(key).digest() if key else b"", digest_size=16)
        self._hashes_all = key is not None
        self._room = rules.max_record_bytes * 2 // 3  # the rest is for the description and the other fields
        self._depth = rules.max_depth - 1
        # A value past either limit travels as a hash, so that a call which carries whole files is still compared.
        self._largest = 0 if key else rules.max_record_bytes // 8

    def may_send(self, args: Raw) -> bool:
        """Whether arguments can leave as they are."""
        if len(args) > self._largest:
            return args == NO_ARGS
        return len(args) <= 2 * self._depth or not nesting.exceeds(bytes(args), self._depth)

    def conceal(self, event: Event, rule: ToolRule) -> None:
        """Put hashes in place of the values that are private or too large, and add what only they could tell."""
        call = describe(event, rule)
        if self._hashes_all:
            # As 0.2.0 hashed a target, so that its baselines and snapshots still fit.
            call = concealed(call, lambda value: self._digest(b"target" + _encode(value)))
        shrunk = self._shrunk(event, rule)
        if shrunk is None or len(_encode(call)) > self._room // 4:
            warn("a call is recorded in part, as its arguments are past max_record_bytes or max_depth")
            call, event.past_limit = _outline(call), True
        event.args, event.call, event.parsed, event.described = shrunk or NO_ARGS, call, None, None

    def _shrunk(self, event: Event, rule: ToolRule) -> Raw | None:
        with suppress(RecursionError, msgspec.MsgspecError):
            named = arguments(event)
            for largest in (self._largest, self._largest // 128):  # the second is for very many large values
                values = {name: self._shrink(name, value, largest, rule) for name, value in named.items()}
                if len(text := _encode(values)) <= self._room:
                    return Raw(text)
        return None

    def _shrink(self, name: str, value: Any, largest: int, rule: ToolRule) -> Any:
        if value is None:
            return None
        if largest and len(text := _encode(value)) <= largest and not nesting.exceeds(text, self._depth - 1):
            return value
        if masks.is_masked_whole(value):
            return _MASK  # it is compared with nothing, as it would not be without a key
        text = _encode(comparable(name, value, rule))
        if isinstance(value, (float, list, dict)):
            text = _encode(_decode_whole_numbers(text))
        return self._digest(_encode(name) + text)

    def _digest(self, text: bytes) -> str:
        digest = self._hash.copy()
        digest.update(text)
        return "blake2b:" + digest.hexdigest()


def _outline(call: Call) -> Call:
    """Its strongest operations, with no targets. That it is past a limit is a concern if it acts."""
    strongest = sorted(call.operations, key=lambda one: one.effect != call.effect)[:_OUTLINED]
    operations = tuple(replace(one, targets=()) for one in strongest)
    return Call(
        operations,
        call.effect,
        call.source,
        "past_limit",
        forbidden=call.forbidden[:_OUTLINED],
        sensitive=call.sensitive,
    )


def _as_python_writes(value: Any) -> bytes:
    """What the monitor would read if `json.dumps` had written it: NaN and half a surrogate pair become text."""
    plain = msgspec.to_builtins(value, enc_hook=_plain, order="deterministic", str_keys=True)
    try:
        return json.dumps(plain, allow_nan=False, ensure_ascii=False, separators=(",", ":")).encode()
    except ValueError:
        return repair.repaired(json.dumps(plain).encode())


def _salvage(args: Any) -> bytes:
    """Keep each argument that JSON can hold, and describe the others: a cycle, say."""
    try:
        if isinstance(args, Mapping):
            return _encode({text_of(name): Raw(_one(value)) for name, value in args.items()})
    except Exception:
        return bytes(NO_ARGS)
    return _one(args)


def _one(value: Any) -> bytes:
    with suppress(Exception):
        return _as_python_writes(value)
    with suppress(Exception):
        return msgspec.json.encode(value, enc_hook=_plain)  # it takes keys that cannot be sorted
    return _encode(text_of(value))


def text_of(value: Any) -> str:
    try:
        return (value if type(value) is str else _describe(value)).encode(errors="backslashreplace").decode()
    except Exception:
        return f"<{type(value).__name__}>"
