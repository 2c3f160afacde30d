"""Makes JSON of what Python's `json` and careless loggers write, so that no text in a value can hide its record."""

import re
from collections.abc import Callable
from typing import Any

import msgspec

# To a parser this is the string "NaN". No encoder spells it so, which lets a field tell it from a producer's text.
NAN = rb'"\u004eaN"'

_MOST_DIGITS = 4000  # Python refuses to convert an integer that is much longer
# What needs no repair, so that it costs no call: punctuation, a string without a surrogate, or a short number.
_SOUND = rb'[^"NI0-9-]++|"(?:[^"\\]++|\\(?!u[dD]).)*+"|-?[0-9][0-9.eE+-]{0,30}+(?![0-9.eE+-])'
# After that: a string (which may be left open), a constant that JSON lacks, a number, or nothing.
_TOKEN = re.compile(rb'((?:%s)*+)("(?:[^"\\]++|\\.)*+"?|NaN|-?Infinity|-?[0-9][0-9.eE+-]*+|)' % _SOUND, re.DOTALL)
_ESCAPE = re.compile(rb"\\u[dD][89abAB]..\\u[dD][c-fC-F]..|(\\u[dD][89a-fA-F]..)|\\.")
_BAD_BYTE = re.compile("[\udc80-\udcff]")
_decode = msgspec.json.Decoder(float_hook=float).decode


def loads(text: bytes | str | msgspec.Raw, decode: Callable[[Any], Any] = _decode) -> Any:
    """`decode(text)`, or if that fails, of the repaired text. It raises `msgspec.DecodeError` or `RecursionError`."""
    try:
        return decode(text)
    except (msgspec.DecodeError, UnicodeError):
        return decode(repaired(text.encode(errors="backslashreplace") if isinstance(text, str) else bytes(text)))


def repaired(text: bytes) -> bytes:
    r"""What JSON cannot hold becomes text: "NaN", "Infinity", "\\ud83d" for half a pair, "\\xff" for a stray byte."""
    return _BAD_BYTE.sub(_spelt_byte, with_json_values(text).decode(errors="surrogateescape")).encode()


def with_json_values(text: bytes) -> bytes:
    """As `repaired`, but bytes that are not UTF-8 stay."""
    return _TOKEN.sub(lambda found: found[1] + _json_value(found[2]), text)


def _json_value(token: bytes) -> bytes:
    if token.startswith(b'"'):
        return _ESCAPE.sub(_whole_escape, token) if b"\\ud" in token.lower() else token
    if token == b"NaN":
        return NAN
    return b'"%s"' % token if token.endswith(b"y") or len(token) > _MOST_DIGITS else token


def _whole_escape(found: re.Match[bytes]) -> bytes:
    return b"\\" + found[1].lower() if found[1] else found[0]


def _spelt_byte(found: re.Match[str]) -> str:
    return f"\\\\x{ord(found[0]) & 0xFF:02x}"
