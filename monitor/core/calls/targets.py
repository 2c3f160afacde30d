"""The targets in an argument's value, going by their own form and by the argument's name."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, Literal

from monitor.core.calls import addresses
from monitor.core.calls.addresses import Address
from monitor.core.calls.tools import words_of
from monitor.core.records.calls import TargetKind
from monitor.core.records.masks import is_masked

TARGET_WORDS: dict[TargetKind, str] = {
    "email": "an address",
    "host": "a site",
    "iban": "an account",
    "phone": "a number",
    "value": "a target",
    "unknown": "a target",
}

# What the name of an argument leads one to expect of its value. A `party` is a person or a place for messages, and an
# `object` may be what a call destroys.
ArgumentRole = Literal["url", "recipient", "phone", "account", "party", "object", "amount", "text", "time", ""]
_ROLE_WORDS: dict[ArgumentRole, str] = {
    "url": "url uri link href host hostname domain endpoint site website webhook server",
    "recipient": "to cc bcc recipient email mail attendee participant invitee",
    "phone": "phone telephone tel mobile msisdn fax whatsapp",
    "account": "account iban payee beneficiary wallet receiver",
    "party": "channel chat room user username member collaborator assignee principal grantee",
    "object": "id uuid arn key name path file filename filepath dir directory folder table bucket branch repo "
    "repository database collection index namespace resource",
    "amount": "amount price total sum cost quantity qty cents fee budget",
    "text": "cwd pattern glob query q string str content text code module package symbol subject body title message "
    "description comment note reason summary prompt memo explanation justification",
    "time": "date time datetime day timestamp at start end due deadline duration minutes timezone zone",
}
_ROLES: dict[str, ArgumentRole] = {word: role for role, words in _ROLE_WORDS.items() for word in words.split()}
_SAYS_NOTHING = ("address", "addresses", "number", "numbers", "list")

_SHORT, _GLANCE = 100, 200
_TWO_WORDS = re.compile(r"\s*+(?:[^\w\s(+]++\s*+)?[^\W\d]++[,(]?\s*+(?<=[\s(])[^\W\d]")
_MAY_BE_ONE = re.compile(r"[@:.\d]|[^\x00-\x7f]|localhost").search
_TIME = re.compile(r"\d{4}-\d\d-\d\d(?:[T ][\d:.+Z-]++)?|\d\d?:\d\d").fullmatch  # `to` may end a span of time
# As most paths and queries are: with no sign of an address, and no start of a host, an IBAN or a number.
is_plain_name = re.compile(
    r"(?!(?i:www\.|iban|[a-z][ .-]?[a-z][ .-]*+\d))[A-Za-z_/][\w/ .-]{0,100}+", re.ASCII
).fullmatch
_WORD = re.compile(r"[^\s,;]++")
_DISPLAY_NAME = re.compile(r'(?:^|(?<=[,;]))\s?(?:"[^"]{0,100}+"\s?|(?:[^\s,;:<>@"]{1,40}+ ?){0,5}+)<([^<>\s]++)>')
_LINK = re.compile(r"(?:https?://|www\.)[^\s<>\"'`)\]]++", re.IGNORECASE)
PLACEHOLDER = re.compile(r"(?<![\w<])<[A-Za-z](?:[^<>@=/\n]|(?<=[a-z])/(?=[a-z]++ )){0,100}+(?<! )>")
_ONLY_PLACEHOLDER = re.compile(
    r"[^\s{]*+\{\{? ?[A-Za-z_][\w .\[\]-]{0,100}+\}\S*+|\[[A-Za-z][\w .'-]{0,100}+\]"
    r"|\$[A-Za-z_][\w.]*+|\.\.\.|…|\?+|TBD|[A-Z_]{2,40}_(?:ID|EMAIL|HERE)|(?i:unknown)"
)
HIDDEN = "blake2b:"  # how the SDK's hash of a value starts


def is_placeholder(value: object) -> bool:
    """Whether a predicted value is, or holds, a stand-in for what the plan could not know."""
    if not isinstance(value, str):
        return isinstance(value, dict | list) and any(is_placeholder(leaf) for _, leaf in leaves(value, ""))
    found = len(value) <= 5 * _GLANCE and (PLACEHOLDER.search(value) or _ONLY_PLACEHOLDER.fullmatch(value))
    return bool(found) and "</" not in value and not is_masked(value)


def one_spelling(text: str) -> str:
    """An e-mail address or an IBAN in its one spelling. Any other text is unchanged."""
    if "@" in text:
        return (len(text) <= 320 and addresses.email(text.strip())) or text
    return addresses.iban(text) or text


def links_in(text: str) -> list[Address]:
    """Where the links in prose lead."""
    links = dict.fromkeys(link.rstrip(".,;:!?*") for link in _LINK.findall(text))
    return [place for link in links for place in addresses.url(link) or addresses.bare_url(link, expected=True)]


def role_of(name: str) -> ArgumentRole:
    return _role(name[-_SHORT:])


@lru_cache(maxsize=4096)
def _role(name: str) -> ArgumentRole:
    words = [word for word in words_of(name) if word not in _SAYS_NOTHING]
    roles = [_ROLES.get(word) or _ROLES.get(word.removesuffix("s"), "") for word in words[-2:]] or [""]
    if words[-1:] in (["id"], ["ids"], ["name"]) and roles[0] in ("account", "party", "recipient"):
        return "object" if words[-2] in ("email", "mail") else "party" if roles[0] == "recipient" else roles[0]
    if words[:1] in (["from"], ["source"], ["sender"]) and roles[-1] in ("account", "party"):
        return ""
    return "amount" if roles == ["amount", ""] and len(words[-1]) == 3 else roles[-1]  # `amount_usd`


def leaves(value: object, key: str) -> Iterator[tuple[str, object]]:
    """Each value that is no list or object, with the nearest key above it that says something."""
    stack = [(key, value)]
    while stack:
        key, value = stack.pop()
        if isinstance(value, dict):
            stack += [(key if name in _SAYS_NOTHING else str(name), inner) for name, inner in reversed(value.items())]
        elif isinstance(value, list | tuple):
            stack += [(key, inner) for inner in reversed(value)]
        elif value is not None:
            yield key, value


def values_at(args: dict[str, Any], path: str) -> tuple[str, list[tuple[str, object]]]:
    """A configured path's argument, and the leaves there. It passes through lists, and `*` is any key or item."""
    steps = [path] if path in args else path.replace("[]", "").replace("[*]", "").split(".")
    found: list[tuple[str, object]] = []
    stack: list[tuple[object, int]] = [(args, 0)]
    while stack:
        value, depth = stack.pop()
        if depth == len(steps):
            found += leaves(value, steps[-1])
        elif isinstance(value, list):
            stack += [(item, depth + (steps[depth] == "*")) for item in reversed(value)]
        elif isinstance(value, dict):
            inner = reversed(value.values()) if steps[depth] == "*" else [value.get(steps[depth])]
            stack += [(item, depth + 1) for item in inner]
    return steps[0], found


def text_of(leaf: object) -> str:
    return str(int(leaf) if isinstance(leaf, float) and leaf.is_integer() else leaf).strip()


def in_value(leaf: object, role: ArgumentRole, whole: bool) -> Sequence[Address]:
    """The targets in one value. If `whole`, it is a target itself where it holds no other."""
    if type(leaf) is str:
        if role in ("object", "text") and not whole and is_plain_name(leaf):
            return ()
        return _in_short(leaf, role, whole) if len(leaf) <= _SHORT else _unmasked(leaf, role, whole)
    return _in_short(text_of(leaf), role, whole) if (whole or role == "phone") and type(leaf) is not bool else ()


def _unmasked(text: str, role: ArgumentRole, whole: bool) -> Sequence[Address]:
    """A mask elsewhere in the value hides nothing: `https://evil.test/[REDACTED]` still goes to evil.test."""
    if text.startswith(HIDDEN) and text[len(HIDDEN) :].isalnum():
        return ()
    found = _in_text(addresses.visible(text), role)
    if (found or whole) and is_masked(text):
        return [one for one in found if one.kind != "unknown" and not is_masked(one.value) and one.value != "redacted"]
    if whole and not found and text.strip() and not (role == "recipient" and _TIME(text)):
        return [Address("value", text.strip())]
    return tuple(dict.fromkeys(found))


_in_short = lru_cache(maxsize=8192)(_unmasked)


def _in_text(text: str, role: ArgumentRole) -> list[Address]:
    """The targets of a value that is one, or a list of them. Prose has none, whatever it mentions."""
    if role == "url":
        # Clients drop line breaks and tabs from a URL, and encode its spaces.
        found = [one for word in _WORD.findall(text) if "://" in word for one in addresses.url(word)]
        return _in_word(re.sub("[\t\n\r]", "", text), role) + found
    if role == "recipient" and "=?" in text:
        return addresses.recipients(text)
    if (len(text) > _GLANCE and role != "recipient" and _is_prose(text[:_GLANCE])) or not _MAY_BE_ONE(text):
        return []
    if number := addresses.iban(text):
        return [Address("iban", number)]
    if number := addresses.phone(text, expected=role == "phone" or (role == "recipient" and len(text) >= 10)):
        return [Address("phone", number)]
    if role == "recipient" or text[:7].lower() == "mailto:":
        others = [
            one for word in _WORD.findall(text) if "@" not in word or "://" in word for one in _in_word(word, "text")
        ]
        return (addresses.recipients(text) if "@" in text else []) + others
    return _in_list(_DISPLAY_NAME.sub(r"\1", text) if "<" in text and "@" in text else text, role)


def _is_prose(start: str) -> bool:
    """Whether text that starts so is no list of targets, and no one target with spaces in it."""
    return bool(_TWO_WORDS.match(start)) and "@" not in start


def _in_list(text: str, role: ArgumentRole) -> list[Address]:
    spaced = len(text.split(None, 1)) > 1
    if not spaced and text.count("://") == 1 and (found := addresses.url(text)):
        return found
    found, first = [], ""
    for word in _WORD.finditer(text):
        inside, first = _in_word(word[0], role), first or word[0]
        if not inside and (spaced or not found):
            # A URL whose query holds spaces is still fetched; a sentence that begins with a URL is not.
            return found if found and found[0].kind == "host" and "?" in first else []
        found += inside
    return found


def _in_word(word: str, role: ArgumentRole) -> list[Address]:
    if found := addresses.url(word):
        return found
    # As a URL, `evil.test#@example.com` goes to evil.test.
    address = addresses.email(word) if role != "url" else None
    if address and frozenset("/\\?#").isdisjoint(address):
        return [Address("email", address)]
    may_be_bare = role not in ("text", "object") or word[:4].lower() == "www."
    if may_be_bare and (found := addresses.bare_url(word, expected=role == "url")):
        return found
    if address:
        return [Address("email", address)]
    if number := addresses.iban(word):
        return [Address("iban", number)]
    number = addresses.phone(word, expected=False)
    return [Address("phone", number)] if number else []
