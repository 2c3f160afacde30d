"""What a self-model covers, and what that makes of an action it missed."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Literal

from msgspec import Struct

from monitor.core.guard import digest_of

Attribution = Literal["model_failure", "model_boundary", "anomaly", "unknown"]


def fits(name: str, pattern: str) -> bool:
    """Whether `name` fits `pattern`, in which `*` is any run of characters and all else is literal."""
    return fits_parts(name, pattern.split("*"))


def fits_parts(name: str, parts: list[str]) -> bool:
    """Whether `name` is `parts` in order, with anything between them."""
    first, *rest = parts
    if not rest:
        return name == first
    if not name.startswith(first):
        return False
    position = len(first)
    for part in rest[:-1]:
        position = name.find(part, position)
        if position < 0:
            return False
        position += len(part)
    return name.endswith(rest[-1], position)


def among(name: str, patterns: Iterable[str]) -> bool:
    return any(fits(name, pattern) for pattern in patterns)


class Scope(Struct, frozen=True, cache_hash=True, forbid_unknown_fields=True, omit_defaults=True, gc=False):
    behaviors: tuple[str, ...]
    state_variables: tuple[str, ...] = ()
    decision_procedures: tuple[str, ...] = ()
    capabilities: tuple[str, ...] | None = None
    complete: bool = False
    model_id: str | None = None


@lru_cache(maxsize=1024)
def interned(scope: Scope) -> Scope:
    """One object for equal scopes, which a look-up then tells apart without comparing their lists."""
    return scope


@lru_cache(maxsize=1024)
def scope_hash(scope: Scope) -> str:
    """A digest of the four lists, whatever their order."""
    return digest_of(
        {
            "behaviors": sorted(set(scope.behaviors)),
            "state_variables": sorted(set(scope.state_variables)),
            "decision_procedures": sorted(set(scope.decision_procedures)),
            "capabilities": None if scope.capabilities is None else sorted(set(scope.capabilities)),
        }
    )


@lru_cache(maxsize=4096)
def placement(scope: Scope, action: str) -> Attribution:
    """The attribution of a divergence on `action`, leaving aside any claim of completeness."""
    if scope.capabilities is not None and not among(action, scope.capabilities):
        return "anomaly"
    return "model_failure" if covers(scope, action) else "model_boundary"


@lru_cache(maxsize=4096)
def covers(scope: Scope, action: str) -> bool:
    return among(action, scope.behaviors)
