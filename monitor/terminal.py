"""Users' text on a terminal."""

import sys


def printable(text: str) -> str:
    """`text` with control and formatting characters escaped, so that a name cannot drive the terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


def note(message: str) -> None:
    """A command's remark beside its output."""
    print(f"divmon: {printable(message)}", file=sys.stderr)
