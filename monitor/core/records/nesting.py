"""How deeply JSON text is nested, found without parsing it."""

_ONE_KIND = bytes.maketrans(b"[]", b"{}")
_ALL_BUT_OPENERS = bytes(set(range(256)) - set(b"[{\0"))
_ALL_BUT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))


def openers(texts: bytes) -> bytes:
    """A brace for each opening bracket, and the NULs. No text is deeper than it has opening brackets."""
    return texts.translate(_ONE_KIND, _ALL_BUT_OPENERS)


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
