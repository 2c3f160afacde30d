"""The one error that users are meant to read."""


class DivmonError(Exception):
    """Says what was wrong, where, and what to do. Commands print it without a traceback and exit 2."""


def require_readable(what: str, version: int, newest: int) -> None:
    """Refuse stored data that a later release wrote."""
    if version > newest:
        raise DivmonError(f"{what} has format {version}, and this divmon reads up to {newest}; upgrade divmon")
