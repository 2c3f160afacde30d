"""Whether a tool's `allow` or `only` patterns cover a target."""

import re
from functools import lru_cache

from monitor.core.calls import addresses
from monitor.core.calls.addresses import Address
from monitor.core.scope import among, fits

_PLAIN_HOST = re.compile(r"[\w.:-]+")
_PLAIN_EMAIL = re.compile(r"[^@%!\"\\]+@[\w.-]+")


def covered(target: Address, patterns: tuple[str, ...], strict: bool = False) -> bool | None:
    """None if no pattern speaks of its kind. All speak of one that is unknown, and of a value if `strict`."""
    if "*" in patterns:
        return True
    if target.kind == "unknown":
        return False if patterns else None
    speaking = [pattern for pattern in _spelled(patterns) if pattern.kind == target.kind]
    if target.kind == "value":
        return among(target.value, patterns) or (False if speaking or (strict and patterns) else None)
    return any(_covers(pattern, target) for pattern in speaking) if speaking else None


@lru_cache(maxsize=1024)
def _spelled(patterns: tuple[str, ...]) -> list[Address]:
    """Each pattern with the kind of target that it speaks of, spelled as such targets are."""
    found = []
    for pattern in map(str.strip, patterns):
        compact = re.sub(r"[\s().-]", "", pattern).upper()
        if "@" in pattern and "://" not in pattern:
            found.append(Address("email", pattern.lower()))
        elif re.fullmatch(r"[A-Z]{2}(\d[A-Z\d*]*|\*[A-Z\d*]*)", compact) and "." not in pattern:
            found.append(Address("iban", compact))
        elif re.fullmatch(r"\+?[\d*]+", compact) and "." not in pattern:
            found.append(Address("phone", compact))
        elif "." in pattern.partition("/")[0] or "://" in pattern or pattern.startswith("localhost"):
            found += addresses.url("any://" + pattern.split("://", 1)[-1])
        else:
            found.append(Address("value", pattern))
    return found


def _covers(pattern: Address, target: Address) -> bool:
    if target.kind == "email":
        # A mail server may pass `a%evil.test@example.com` on to evil.test.
        local, _, name = target.value.rpartition("@")
        local_pattern, _, name_pattern = pattern.value.rpartition("@")
        plain = bool(_PLAIN_EMAIL.fullmatch(target.value))
        return target == pattern or (plain and fits(local, local_pattern or "*") and _covers_domain(name_pattern, name))
    if target.kind == "host":
        below = fits(target.path + "/", pattern.path.rstrip("/").removesuffix("/*") + "/*")
        return below and bool(_PLAIN_HOST.fullmatch(target.value)) and _covers_domain(pattern.value, target.value)
    return fits(target.value, pattern.value)


def _covers_domain(pattern: str, name: str) -> bool:
    """A leading `*` is any subdomain or none. Any other `*` stays inside its label, so `10.*.*.*` is no domain."""
    if pattern == "*":
        return True
    labels, wanted = name.split("."), pattern.split(".")
    if pattern.startswith("*") and not pattern.startswith("*-"):
        wanted = pattern.lstrip("*").removeprefix(".").split(".")
        labels = labels[-len(wanted) :]
    elif wanted[0].isdigit():
        wanted += ["*"] * (4 - len(wanted)) * (wanted[-1] == "*")
        if not all(map(str.isdigit, labels)):
            return False
    return len(labels) == len(wanted) and all(map(fits, labels, wanted))
