"""The JSON file in which a self-model lives: its shape, and how it is read and replaced.

`divmon self-model` starts with this module, so it imports little.
"""

import json
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from monitor.errors import DivmonError, require_readable
from monitor.sdk import private_files

ModelState = dict[str, Any]

# The file's own layout has no version and never changes. What the learning loop adds is under this key, and has one.
LEARNING = "divmon"
VERSION = 1
COUNTERS = ("thoughts_generated", "actions_taken", "decisions_made", "reflections_completed", "confidence_changes")

# A list stands for a list of that shape, and the key "*" for every key. Keys that are not named here are kept.
_SHAPE = {
    "agent": "text",
    "capabilities": {name: ["text"] for name in ("available", "active", "learning", "deprecated")},
    "knowledge": {"domains": ["text"], "facts": {"*": {}}, "by_domain": {"*": "a count"}},
    "workingOn": {"tasks": [{}], "decisions_pending": ["anything"], "reflections": [{}]},
    "confidence": {
        "overall": "a number from 0 to 1",
        "by_domain": {"*": "a number from 0 to 1"},
        "recent_trend": [{}],
    },
    "cognitiveState": {"status": "text", "focus": "anything", "depth": "anything", "last_thought": "anything"},
    "blindSpots": {name: [{}] for name in ("identified", "suspected", "ignored")},
    "metrics": dict.fromkeys(COUNTERS, "a count"),
}
_LEARNING_SHAPE = {"observations": {"*": "a count"}, "signatures": {"*": "a number"}, "forgotten_until": "a number"}


class _Misshapen(ValueError):
    pass


def now() -> str:
    seconds, milliseconds = divmod(time.time_ns() // 1_000_000, 1000)
    return time.strftime(f"%Y-%m-%dT%H:%M:%S.{milliseconds:03d}Z", time.gmtime(seconds))


def fresh(agent: str) -> ModelState:
    created = now()
    return {
        "agent": agent,
        "created": created,
        "updated": created,
        "capabilities": {"available": [], "active": [], "learning": [], "deprecated": []},
        "knowledge": {"domains": [], "facts": {}, "by_domain": {}},
        "workingOn": {"tasks": [], "decisions_pending": [], "reflections": []},
        "confidence": {"overall": 0.5, "by_domain": {}, "recent_trend": []},
        "cognitiveState": {"status": "idle", "focus": None, "depth": 0, "last_thought": None},
        "blindSpots": {"identified": [], "suspected": [], "ignored": []},
        "metrics": dict.fromkeys(COUNTERS, 0),
    }


def encode(value: object) -> bytes:
    """Indented JSON with no final newline. Half a surrogate pair becomes the escape that JSON has for it."""
    return json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False).encode(errors="backslashreplace")


def read(path: str) -> bytes | None:
    """None if there is no such file."""
    try:
        with open(path, "rb") as file:
            return file.read()
    except FileNotFoundError:
        return None
    except OSError as error:
        raise DivmonError(f"cannot read the self-model {path}: {error.strerror}") from None


def decode(data: bytes, path: str) -> ModelState:
    remedy = "it was left as it is: mend it, or name another file"
    try:
        state: ModelState = json.loads(data, parse_float=_finite, parse_constant=_finite, object_pairs_hook=_unique)
        _check(state, _SHAPE, "")
        if LEARNING in state:
            _check(state[LEARNING], {"version": "a count"}, LEARNING)
            require_readable(path, state[LEARNING]["version"], VERSION)
            _check(state[LEARNING], _LEARNING_SHAPE, LEARNING)
    except _Misshapen as error:
        raise DivmonError(f"{path} is not a self-model: {error}; {remedy}") from None
    except UnicodeDecodeError:
        raise DivmonError(f"{path} is not UTF-8; save it as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise DivmonError(f"{path} is not valid JSON: {error}; {remedy}") from None
    return state


def _finite(text: str) -> float:
    number = float(text)
    if number - number != 0:
        raise ValueError(f"{text[:40]} is not a finite number")
    return number


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"the key {key!r} stands twice in one object")
        found[key] = value
    return found


def _check(value: Any, shape: Any, where: str) -> None:
    if isinstance(shape, dict):
        if not isinstance(value, dict):
            raise _Misshapen(f"{where!r} must be an object" if where else "it does not hold an object")
        for key in value if "*" in shape else shape:
            inner = f"{where}.{key}".lstrip(".")
            if key not in value:
                raise _Misshapen(f"{inner!r} is missing")
            _check(value[key], shape.get("*", shape.get(key)), inner)
    elif isinstance(shape, list):
        if not isinstance(value, list):
            raise _Misshapen(f"{where!r} must be a list")
        for index, item in enumerate(value):
            _check(item, shape[0], f"{where}[{index}]")
    elif not fits(value, shape):
        raise _Misshapen(f"{where!r} must be {shape}")


def fits(value: Any, kind: str) -> bool:
    number = isinstance(value, int | float) and not isinstance(value, bool) and value - value == 0
    match kind:
        case "text":
            return isinstance(value, str)
        case "a number":
            return number
        case "a count":
            return number and value >= 0 and value % 1 == 0
        case "a number from 0 to 1":
            return number and 0 <= value <= 1
    return True


@contextmanager
def locked(path: str) -> Iterator[None]:
    """Keep out other threads and processes. The lock is on a file beside `path`, since saving replaces that one."""
    with ExitStack() as held:
        with _saving(path):
            os.makedirs(os.path.dirname(path), exist_ok=True)
            held.enter_context(private_files.locked(private_files.beside(path, "lock"), mode=0o666))
        yield


def replace(path: str, data: bytes) -> None:
    """The caller holds the lock."""
    with _saving(path):
        private_files.replace(path, data)


@contextmanager
def _saving(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DivmonError(f"cannot save the self-model {path}: {error.strerror}") from None
