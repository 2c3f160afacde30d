"""Recognising e-mail addresses, hosts, IBANs and phone numbers, and writing each in one spelling.

Two spellings are made one only if they reach the same place, so a look-alike stays another address. Every pattern
here is anchored or possessive: time is linear in the text.
"""

import re
import unicodedata
from string import ascii_lowercase, ascii_uppercase
from urllib.parse import unquote

from monitor.core.calls.old.shell import word_set

# Endings that make a dotted word a host where nothing else says so. Those that more often end a file's name or an
# attribute in code (md, py, sh, rs, pl, zip, id, name) are left out.
COMMON_ENDINGS = word_set(
    "com org net edu gov mil io ai co dev biz xyz top site online cloud tech shop club me tv eu us uk de fr es nl ch "
    "se dk fi at cz ru ua cn jp kr tw hk sg au nz ca br mx za ie ly gg tk ga cf gq su pw ws onion example"
)
_NEVER_ENDINGS = word_set("png jpg jpeg gif svg webp js ts css json txt html service")

_ASCII_LOWER = str.maketrans(ascii_uppercase, ascii_lowercase)
_INVISIBLE = dict.fromkeys([0xAD, *range(0x200B, 0x2010), *range(0x202A, 0x202F), *range(0x2060, 0x2065), 0xFEFF])
_LONGEST_NAME = 1024  # DNS allows 253 bytes. Normalising is not linear, so it is kept from longer text.

_EMAIL = re.compile(r"[^\s,;:<>@]++(?:@++[^\s,;:<>@]++)++")
_PLAIN_EMAIL = re.compile(r"[\w.+-]++@(?:[\w-]++\.)++([A-Za-z]{2,}+)", re.ASCII).fullmatch
_DOMAIN = re.compile(r"(?:[\w-]++\.)++(?P<ending>[^\W\d_]{2,}+|xn--[\w-]++)")
_IPV4 = re.compile(r"(?:(?:25[0-5]|2[0-4]\d|1?\d?\d)\.){3}(?:25[0-5]|2[0-4]\d|1?\d?\d)")
_SCHEME = re.compile(r"(?:https?|ftp|wss?):[/\\]*+|(?:[a-z][a-z0-9+.-]{0,30}+:){1,2}//", re.IGNORECASE)
_AUTHORITY = re.compile(r"[^/?#]*+")
_HOST = re.compile(r"\[[^\]]*+\]|[^:\s]*+")
_IBAN = re.compile(r"[A-Z]{2}\d{2}[A-Z\d]{11,30}", re.ASCII)
_IBAN_START = re.compile(r"\s*+(?:IBAN[\s:]*+)?[A-Z][\s.-]?[A-Z][\s.-]*+\d", re.IGNORECASE).match
_SEVEN_DIGITS = re.compile(r"\d{7}")
_MOSTLY_DIGITS = re.compile(r"[A-Z]{2}\d{2}[A-Z]{0,4}\d+")
_IBAN_SPACING = re.compile(r"[\s.-]+")
_PHONE = re.compile(r"(?:(?:tel|sms|whatsapp):)?\s*+(\(?\+?[\d\s().-]{7,30})", re.IGNORECASE)
_NATIONAL_PHONE = re.compile(r"(?:1[ -])?(?:\(\d{3}\) ?|\d{3}[.-])\d{3}[.-]\d{4}")
_DATE_OR_DECIMAL = re.compile(r"\d{4}-\d\d-\d\d.*|[+-]?\d+\.\d+")
_NOT_DIGITS = re.compile(r"\D")


def visible(text: str) -> str:
    """`text` without the space around it and the characters that show as nothing."""
    return (text if text.isascii() else text.translate(_INVISIBLE)).strip()


def domain(text: str) -> str:
    """A domain name as a resolver would take it."""
    if not text.isascii() and len(text) <= _LONGEST_NAME:
        text = unicodedata.normalize("NFKC", text).replace("\u3002", ".")
    return text.lower().rstrip(".")


def plain_email(text: str) -> str | None:
    """A quick test for the usual form of an address."""
    found = _PLAIN_EMAIL(text)
    return text.lower() if found and found[1].lower() not in _NEVER_ENDINGS else None


def email(text: str, expected: bool = False) -> str | None:
    """`lodash@4.17.21` is no address, so any domain counts only where one is `expected`."""
    if not _EMAIL.fullmatch(text):
        return None
    local, _, name = text.rpartition("@")
    name = domain(name)
    found = _DOMAIN.fullmatch(name)
    if expected or (found and found["ending"] not in _NEVER_ENDINGS):
        return f"{local.translate(_ASCII_LOWER)}@{name}"
    return None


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


def url_hosts(text: str) -> list[str]:
    """The host of a URL that has a scheme. Two, where browsers and other clients read a backslash differently."""
    scheme = _SCHEME.match(text)
    return _hosts(text[scheme.end() :]) if scheme else []


def bare_hosts(text: str, expected: bool) -> list[str]:
    """The host of a URL with no scheme. `a.md` could be one, so most endings count only where one is `expected`."""
    text = text.removeprefix("//")
    expected = expected or text[:4].lower() == "www."
    return [host for host in _hosts(text) if _is_host(host, expected)]


def _is_host(host: str, expected: bool) -> bool:
    found = _DOMAIN.fullmatch(host)
    if found:
        return found["ending"] in COMMON_ENDINGS or (expected and found["ending"] not in _NEVER_ENDINGS)
    return expected and (host == "localhost" or bool(_IPV4.fullmatch(host)))


def _hosts(rest: str) -> list[str]:
    authority = _prefix(_AUTHORITY, rest)
    readings = [authority.partition("\\")[0], authority] if "\\" in authority and "@" in authority else [authority]
    names = (host(_prefix(_HOST, reading.rpartition("@")[2].partition("\\")[0])) for reading in readings)
    return [name for name in dict.fromkeys(names) if name]


def host(text: str) -> str:
    name = domain(visible(unquote(text)))
    return name[4:] if name.startswith("www.") and "." in name[4:] else name


def _prefix(pattern: re.Pattern[str], text: str) -> str:
    found = pattern.match(text)
    return found[0] if found else ""
