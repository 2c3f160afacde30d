"""Passwords and tokens: reading them, and keeping them out of sight."""

import ipaddress
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from msgspec import Struct

from monitor.errors import DivmonError


class Secret(str):
    """Text that hides in a repr, which is how client libraries log their options."""

    def __repr__(self) -> str:
        return "'***'"


class Discreet(Struct, frozen=True):
    """Settings whose repr shows no password, token or key."""

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in self.__rich_repr__())})"

    def __rich_repr__(self) -> Iterator[tuple[str, Any]]:  # type: ignore[override]
        for name in self.__struct_fields__:
            if (value := getattr(self, name)) is not None:
                yield name, Secret(value) if name.endswith(("password", "token", "key")) else value


def secret(value: str | None, path: str | None, flag: str) -> Secret | None:
    """The secret of the setting `flag`, or of its twin that names a file."""
    if value and path:
        raise DivmonError(f"both {flag} and {flag}-file are set; keep one")
    if not path:
        return Secret(value.rstrip("\r\n")) if value else None
    # The path is left out of these, since a slip can put the secret itself there.
    try:
        text = Path(path).expanduser().read_text(encoding="utf-8-sig")
    except OSError as error:
        raise DivmonError(f"cannot read the file that {flag}-file names: {error.strerror}") from None
    except UnicodeDecodeError:
        raise DivmonError(f"the file that {flag}-file names is not UTF-8; save it as UTF-8") from None
    lines = [line for line in text.split("\n") if line.strip()]
    if len(lines) != 1 or not lines[0].isprintable():
        raise DivmonError(f"the file that {flag}-file names must hold the secret alone, on one line")
    return Secret(lines[0])


def is_loopback(host: str) -> bool:
    """Whether what is sent to `host` stays on this machine."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
