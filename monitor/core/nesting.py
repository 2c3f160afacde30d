"""How deeply JSON text is nested, found without parsing it."""

import re

_ONE_KIND = bytes.maketrans(b"[]", b"{}")
_ALL_BUT_OPENERS = bytes(set(range(256)) - set(b"[{\0"))
_ALL_BUT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)


def may_exceed(texts: bytes, depth: int) -> bool:
    """Whether any of some NUL-separated texts has enough opening brackets to be deeper than `depth`."""
    return b"{" * (depth + 1) in texts.translate(_ONE_KIND, _ALL_BUT_OPENERS)


def exceeds(text: bytes, depth: int) -> bool:
    if not may_exceed(text, depth):
        return False
    brackets = _STRING.sub(b"", text).translate(_ONE_KIND, _ALL_BUT_BRACKETS)
    for _ in range(depth):
        # Each pass takes off the innermost level of every branch.
        brackets, before = brackets.replace(b"{}", b""), brackets
        if brackets == before:
            break
    return b"{}" in brackets or b"{" * (depth + 1) in brackets
