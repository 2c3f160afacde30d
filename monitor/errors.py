"""The one error that users are meant to read."""


class DivmonError(Exception):
    """Says what was wrong, where, and what to do. Commands print it without a traceback and exit 2."""
