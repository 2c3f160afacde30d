"""How deeply JSON text is nested, found without parsing it."""

import re

_ONE_KIND = bytes.maketrans(b"[]", b"{}")
_ALL_BUT_OPENERS = bytes(set(range(256)) - set(b"[{\0"))
_ALL_BUT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))
_STRING_OR_BRACKETS = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|([\[{]++)|([\]}]++)', re.DOTALL)


def openers(texts: bytes) -> bytes:
    """A brace for each opening bracket, and the NULs. No text is deeper than it has opening brackets."""
    return texts.translate(_ONE_KIND, _ALL_BUT_OPENERS)


def none_exceeds(texts: list[bytes], longest: int, depth: int) -> bool:
    """A quick look at a batch, whose longest text has that length. False says only that one may be too deep."""
    joined = b"\0".join(texts)
    # A level takes at least `[]`, or `{"":}`.
    if longest <= depth * (2 if b"[" in joined else 5):
        return True
    return openers(joined).find(b"{" * (depth + 1)) < 0


def cut(text: bytes, depth: int) -> bytes:
    """`text` with null for each array or object that is deeper than `depth`, so that a parser can get past them."""
    kept: list[bytes] = []
    start = level = 0
    for found in _STRING_OR_BRACKETS.finditer(text):
        before, level = level, level + len(found[1] or b"") - len(found[2] or b"")
        if before <= depth < level:
            kept += text[start : found.start() + depth - before], b"null"
        elif level <= depth < before:
            start = found.start() + before - depth
    return b"".join(kept) + (text[start:] if level <= depth else b"")


def exceeds(text: bytes, depth: int) -> bool:
    if len(openers(text)) <= depth:
        return False
    # Without escaped backslashes and quotes, every other stretch between quotes is outside the strings.
    outside = text.replace(b"\\\\", b"").replace(b'\\"', b"").translate(_ONE_KIND, _ALL_BUT_STRUCTURE).split(b'"')[::2]
    brackets = b"".join(outside)
    for _ in range(depth):
        # Each pass takes off the innermost level of every branch.
        brackets, before = brackets.replace(b"{}", b""), brackets
        if brackets == before:
            break
    return b"{}" in brackets or b"{" * (depth + 1) in brackets
