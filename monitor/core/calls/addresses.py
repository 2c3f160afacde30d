"""Recognising e-mail addresses, URLs, IBANs and phone numbers, and writing each in one spelling.

Two spellings are made one only if they reach the same place, so a look-alike stays another address. Every pattern
here is anchored or possessive: time is linear in the text.
"""

import posixpath
import re
import unicodedata
from string import ascii_lowercase, ascii_uppercase
from urllib.parse import unquote, urlsplit

from msgspec import Struct

from monitor.core.records.calls import TargetKind

# Endings that make a dotted word a host where nothing else says so. Those that more often end a file's name or an
# attribute in code (md, py, sh, rs, pl, zip, id, name) are left out.
_COMMON_ENDING = re.compile(
    "com|org|net|edu|gov|mil|io|ai|co|dev|biz|xyz|top|site|online|cloud|tech|shop|club|me|tv|eu|us|uk|de|fr|es|nl|ch|"
    "se|dk|fi|at|cz|ru|ua|cn|jp|kr|tw|hk|sg|au|nz|ca|br|mx|za|ie|ly|gg|tk|ga|cf|gq|su|pw|ws|onion|example"
).fullmatch
_FILE_ENDING = re.compile("png|jpg|jpeg|gif|svg|webp|js|ts|css|json|txt|html|service").fullmatch

_ASCII_LOWER = str.maketrans(ascii_uppercase, ascii_lowercase)
_INVISIBLE = dict.fromkeys([0xAD, *range(0x200B, 0x2010), *range(0x202A, 0x202F), *range(0x2060, 0x2065), 0xFEFF])
_CONTROLS = "".join(map(chr, range(33)))
_LONGEST = 1024  # Neither normalising a name nor parsing a mail header is linear, so both are kept from longer text.

_EMAIL = re.compile(r"[^\s,;:<>@]++(?:@++[^\s,;:<>@]++)++")
_PLAIN_EMAIL = re.compile(r"[\w.+-]++@[\w.-]++", re.ASCII)
_LIST_SEPARATORS = re.compile(r"[\s,;]+")
_HEADER_SEPARATORS = re.compile(r"[\s,;<>():]+|[?&](?:to|cc|bcc|subject|body)=", re.IGNORECASE)
_DOMAIN = re.compile(r"(?:[\w-]++\.)++(?P<ending>[^\W\d_]{2,}+|xn--[\w-]++)")
_WWW = re.compile(r"www\.[\w.-]++(?:[:/?#]|$)", re.IGNORECASE).match
_IP = re.compile(r"(?:\d{1,3}\.){3}\d{1,3}|[\da-f.]*+:[\da-f:.]++")
_LOOPBACK = re.compile(r"(?:[\w-]++\.)*+localhost|127(?:\.\d{1,3}){3}|0\.0\.0\.0|::1|host\.docker\.internal")
_SCHEME = re.compile(r"(?:view-source:)?(?:(?:https?|ftp|wss?):[/\\]*+|(?:[a-z][a-z0-9+.-]{0,30}+:){1,2}//)", re.I)
_IBAN = re.compile(r"[A-Z]{2}\d{2}[A-Z\d]{11,30}", re.ASCII)
_IBAN_START = re.compile(r"\s*+(?:IBAN[\s:]*+)?[A-Z][\s.-]?[A-Z][\s.-]*+\d", re.IGNORECASE).match
_PLAIN_HOST = re.compile(r"(?!www\.)[a-z0-9_-]++(?:\.[a-z0-9_-]++)++")  # which parsing would leave as it is
_SEVEN_DIGITS = re.compile(r"\d{7}")
_MOSTLY_DIGITS = re.compile(r"[A-Z]{2}\d{2}[A-Z]{0,4}\d+")
_IBAN_SPACING = re.compile(r"[\s.-]+")
_PHONE = re.compile(r"(?:(?:tel|sms|whatsapp):)?\s*+(\(?\+?[\d\s().-]{7,30})", re.IGNORECASE)
_NATIONAL_PHONE = re.compile(r"(?:1[ -])?(?:\(\d{3}\) ?|\d{3}[.-])\d{3}[.-]\d{4}")
_DATE_OR_DECIMAL = re.compile(r"\d{4}-\d\d-\d\d.*|[+-]?\d+\.\d+")
_NOT_DIGITS = re.compile(r"\D")


class Address(Struct, frozen=True, gc=False):
    """A target, before it is tied to an argument and held against the tool's patterns."""

    kind: TargetKind
    value: str
    path: str = ""  # a URL's, as a server resolves it

    @property
    def is_loopback(self) -> bool:
        return self.kind == "host" and bool(_LOOPBACK.fullmatch(self.value))


def visible(text: str) -> str:
    """`text` without the space and control characters around it, and the characters that show as nothing."""
    return (text if text.isascii() else text.translate(_INVISIBLE).strip()).strip(_CONTROLS)


def _domain(text: str) -> str:
    """A domain name as a resolver would take it."""
    if not text.isascii() and len(text) <= _LONGEST:
        text = unicodedata.normalize("NFKC", text).replace("\u3002", ".")
    return text.lower().rstrip(".")


def email(text: str, expected: bool = False) -> str | None:
    """`lodash@4.17.21` is no address, so any domain counts only where one is `expected`."""
    if not _EMAIL.fullmatch(text):
        return None
    local, _, name = text.rpartition("@")
    name = _domain(name)
    if expected or ((found := _DOMAIN.fullmatch(name)) and not _FILE_ENDING(found["ending"])):
        return f"{local.translate(_ASCII_LOWER)}@{name}"
    return None


def recipients(text: str) -> list[Address]:
    """Whom a mail header reaches. Programs differ in what they skip, so a word that looks like an address counts."""
    words = _LIST_SEPARATORS.split(text)
    if not all(map(_PLAIN_EMAIL.fullmatch, words)):
        words = [word.strip("'\"") for word in _HEADER_SEPARATORS.split(text) if "@" in word and "://" not in word]
        words += [] if text[:7].lower() == "mailto:" else _parsed_header(text)
    found = [(email(word, expected=True), word) for word in words]
    return [Address("email", address) if address else Address("unknown", word) for address, word in found]


def _parsed_header(text: str) -> list[str]:
    from email.policy import default  # slow to import, and seldom needed

    if len(text) > 8 * _LONGEST or text.count("(") > 20:
        return [text] if "=?" in text else []
    try:
        header = default.header_factory("to", " ".join(text.split()))
        return [found.addr_spec for found in header.addresses if found.domain or "@" in found.username]
    except Exception:  # it raises errors of many kinds on broken headers
        return [text]


def iban(text: str) -> str | None:
    """An account number of an IBAN's shape. One with wrong check digits counts, unless it could be any other code."""
    if not (15 <= len(text) <= 100 and _IBAN_START(text)):
        return None
    number = _IBAN_SPACING.sub("", text).upper().removeprefix("IBAN").removeprefix(":")
    if not _IBAN.fullmatch(number):
        return None
    if _MOSTLY_DIGITS.fullmatch(number):
        return number
    checked = int("".join(str(int(character, 36)) for character in number[4:] + number[:4])) % 97 == 1
    return number if checked and _SEVEN_DIGITS.search(number) and len(number) != 32 else None


def phone(text: str, expected: bool) -> str | None:
    """A phone number's digits. Bare digits could be any number, so they count only where one is `expected`."""
    found = _PHONE.fullmatch(text)
    if not found or _DATE_OR_DECIMAL.fullmatch(text):
        return None
    number = found[1]
    international = "+" in number
    if not (international or expected or found.start(1) or _NATIONAL_PHONE.fullmatch(number)):
        return None
    digits = _NOT_DIGITS.sub("", number.replace("(0)", ""))
    if digits.startswith("00"):
        international, digits = True, digits[2:]
    return "+" * international + digits if 7 <= len(digits) <= 15 else None


def url(text: str) -> list[Address]:
    """Where a URL with a scheme leads. Two places, where browsers and other clients read a backslash differently."""
    scheme = _SCHEME.match(text)
    return _places(text[scheme.end() :]) if scheme and scheme[0].lower() != "file://" else []


def bare_url(text: str, expected: bool) -> list[Address]:
    """The same with no scheme. `a.md` could be a host, so most endings count only where one is `expected`."""
    text = text.removeprefix("//")
    return [place for place in _places(text) if _WWW(text) or _is_host(place, expected)]


def _is_host(place: Address, expected: bool) -> bool:
    if found := _DOMAIN.fullmatch(place.value):
        return bool(_COMMON_ENDING(found["ending"])) or (expected and not _FILE_ENDING(found["ending"]))
    return expected and (place.is_loopback or bool(_IP.fullmatch(place.value)))


def _places(rest: str) -> list[Address]:
    if _PLAIN_HOST.fullmatch(rest):
        return [Address("host", rest, "/")]
    readings = [rest.replace("\\", "/"), rest] if "\\" in rest and "@" in rest else [rest.replace("\\", "/")]
    return [place for place in dict.fromkeys(map(_place, readings)) if place.value]


def _place(rest: str) -> Address:
    try:
        parts = urlsplit("//" + rest)
    except ValueError:
        return Address("unknown", rest)
    name = _domain(visible(unquote((parts.hostname or "").partition(" ")[0])))
    path = posixpath.normpath("/" + unquote(parts.path).replace("\\", "/").lstrip("/"))
    return Address("host", name[4:] if name.startswith("www.") and "." in name[4:] else name, path)
