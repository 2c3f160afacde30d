"""Where a call sends something, and whether the tool's `allow` patterns cover it."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import groupby
from operator import itemgetter
from string import ascii_lowercase, ascii_uppercase, digits
from typing import Any, Literal

from monitor.core.calls.effects import is_shell, words_of
from monitor.core.calls.old import addresses
from monitor.core.calls.old.shell import COMMAND_ARGUMENTS, SHELLS, CommandLine, command_line, operands, parse, word_set
from monitor.core.records.arguments import arguments
from monitor.core.records.masks import is_masked
from monitor.core.records.types import Effect, Event, Target, TargetKind
from monitor.core.rules import ToolRule
from monitor.core.scope import fits

Found = tuple[TargetKind, str]
# What the name of an argument leads one to expect of its value.
Hint = Literal["url", "recipient", "phone", "text", ""]

TARGET_WORDS: dict[TargetKind, str] = {
    "email": "an address",
    "host": "a site",
    "iban": "an account",
    "phone": "a number",
    "value": "a target",
}

_URL_WORDS = word_set("url uri link href host hostname domain endpoint site website webhook server")
_HINT_WORDS: dict[Hint, str] = {
    "url": " ".join(_URL_WORDS),
    "recipient": "to cc bcc recipient email mail attendee participant invitee",
    "phone": "phone telephone tel mobile msisdn fax whatsapp",
    "text": "path file filename filepath dir directory folder cwd pattern glob query q string str content text code "
    "module package symbol",
}
_HINTS: dict[str, Hint] = {word: hint for hint, words in _HINT_WORDS.items() for word in words.split()}

_COMMAND_KEYS = frozenset(COMMAND_ARGUMENTS) - {"script"}  # these hold a command whatever the tool's name
_SHORT, GLANCE = 100, 200
_TWO_WORDS = re.compile(r"\s*+(?:[^\w\s(+]++\s*+)?[^\W\d]++[,(]?\s*+(?<=[\s(])[^\W\d]")
_SEPARATORS, _WORD = re.compile(r"[\s,;]+"), re.compile(r"[^\s,;]++")
_ADDRESS_SEPARATORS = re.compile(r"[<>():]|[?&](?:to|cc|bcc|subject|body)=", re.IGNORECASE)
_BEGINS_A_PATH = frozenset("/\\?#")
_DISPLAY_NAME = re.compile(r'(?:^|(?<=[,;]))\s?(?:"[^"]{0,100}+"\s?|(?:[^\s,;:<>@"]{1,40}+ ?){0,5}+)<([^<>\s]++)>')
_URL_IN_COMMAND = re.compile(r"://(?<=[a-zA-Z0-9]://)([^\s/?#]*+)|/dev/(?:tcp|udp)/([^\s/]++)")
_URL_END = re.compile(r"[|;&()<>`,]")
_SUBSTITUTION = re.compile(r"`|\$\((?!cat <<)")
_LINK = re.compile(r"(?:://(?:[^\s/@]{1,200}+@)?|www\.)([\w-]++(?:\.[\w-]++)++)")
_NETWORK_PROGRAMS = word_set("curl wget http https nc ncat netcat telnet ssh sftp ftp ping dig nslookup")
_REMOTE_PATH = re.compile(r"([\w.-]++@)?+([\w-]++(?:\.[\w-]++)++):(?!:)")
_COPYING_PROGRAMS = frozenset({"scp", "rsync", "git"})
_KNOWN_PROGRAMS = _NETWORK_PROGRAMS | _COPYING_PROGRAMS | SHELLS
_WRAPPERS = word_set("sudo env xargs time timeout nohup nice exec command then do else if while !")
_FILE_OPTIONS = frozenset({"-o", "--output", "-T", "--upload-file", "-F", "-d", "-H", "--data"})
_PLAIN_HOST = re.compile(r"[\w.:\[\]-]+")
_PLAIN_EMAIL = re.compile(r"[^@%!\"\\]+@[\w.-]+")


def targets(event: Event, rule: ToolRule, only: Collection[str] | None = None) -> tuple[Target, ...]:
    """Each of a call's targets once, in the order of its arguments: of all, or `only` of those named."""
    if event.targets is not None:
        return event.targets if only is None else tuple(one for one in event.targets if one.argument in only)
    filtered = only is None and not rule.targets and len(event.args) <= GLANCE and not is_shell(event.action)
    if filtered and not may_hold_target(bytes(event.args)):
        return ()
    found, allow = _in_call(event.action, arguments(event), rule, only), rule.allow
    return tuple([Target(name, kind, value, _allowed(kind, value, allow)) for name, (kind, value) in found])


def reached(effect: Effect, found: Iterable[Target]) -> list[Target]:
    """The targets that a call really sends something to. One that reads sends only the request for a URL."""
    return [target for target in found if effect == "acts" or target.kind in ("host", "value")]


def one_spelling(text: str) -> str:
    """An e-mail address or an IBAN in its one spelling. Any other text is unchanged."""
    if "@" in text:
        return (len(text) <= 320 and addresses.email(text.strip())) or text
    return addresses.iban(text) or text


def mentioned_hosts(text: str) -> list[str]:
    """The hosts of the links in prose. They are no targets, but a message that links to a new site is unusual."""
    return [addresses.host(name) for name in dict.fromkeys(_LINK.findall(text))]


def _in_call(
    tool: str, args: dict[str, Any], rule: ToolRule, only: Collection[str] | None
) -> Iterable[tuple[str, Found]]:
    found: dict[tuple[str, Found], None] = {}
    if args and (is_shell(tool) or not _COMMAND_KEYS.isdisjoint(args)):
        name = next((name for name in (*COMMAND_ARGUMENTS, "action") if name in args), next(iter(args)))
        if (only is None or name in only) and (line := command_line(args)):
            found |= {(name, ("host", host)): None for host in _in_command(line)}
    for name, value in args.items():
        if only is not None and name not in only:
            continue
        if type(value) is str:
            for one in _in_string(value, name):
                found[name, one] = None
        elif isinstance(value, list | dict):
            strings = ((key, leaf) for key, leaf in _leaves(value, name) if isinstance(leaf, str))
            found |= {(name, one): None for key, leaf in strings for one in _in_string(leaf, key)}
    if rule.targets:
        found |= {(name, one): None for name, one in _configured(args, rule) if only is None or name in only}
    return found


def _configured(args: dict[str, Any], rule: ToolRule) -> Iterator[tuple[str, Found]]:
    for path in sorted(rule.targets):
        steps = [path] if path in args else path.replace("[]", "").replace("[*]", "").split(".")
        for key, leaf in _leaves(_at(args, steps), steps[-1]):
            text = str(int(leaf) if isinstance(leaf, float) and leaf.is_integer() else leaf).strip()
            if found := _in_string(leaf, key) if isinstance(leaf, str) else ():
                yield from ((steps[0], one) for one in found)
            elif leaf is not None and text and not is_masked(text):
                yield steps[0], ("value", text)


def _in_string(text: str, key: str) -> Sequence[Found]:
    return _in_short(text, key) if len(text) + len(key) <= _SHORT else _unmasked(text, key)


def _unmasked(text: str, key: str) -> Sequence[Found]:
    """A mask elsewhere in the value hides nothing: `https://evil.test/[REDACTED]` still goes to evil.test."""
    found = _in_text(text, _hint(key) if len(key) <= _SHORT else "")
    return [one for one in found if not is_masked(one[1].upper())] if found and is_masked(text) else found


_in_short = lru_cache(maxsize=8192)(_unmasked)


@lru_cache(maxsize=4096)
def _hint(name: str) -> Hint:
    words = [word for word in words_of(name) if word not in ("address", "addresses", "number", "numbers", "list")]
    hint = _HINTS.get(words[-1]) or _HINTS.get(words[-1].removesuffix("s"), "") if words else ""
    return "" if hint == "url" and not may_hold_target(f'"{name}":'.encode()) else hint


def _leaves(value: object, key: str) -> Iterator[tuple[str, object]]:
    """Each value that is no list or object, with the nearest key above it."""
    stack = [(key, value)]
    while stack:
        key, value = stack.pop()
        if isinstance(value, dict):
            stack += reversed(value.items())
        elif isinstance(value, list):
            stack += [(key, inner) for inner in reversed(value)]
        else:
            yield key, value


def _at(args: dict[str, Any], steps: list[str]) -> list[object]:
    """The values at a path, which passes through every item of a list. The step `*` is any key or item."""
    found = []
    stack: list[tuple[object, int]] = [(args, 0)]
    while stack:
        value, depth = stack.pop()
        if depth == len(steps):
            found.append(value)
        elif isinstance(value, list):
            stack += [(item, depth + (steps[depth] == "*")) for item in reversed(value)]
        elif isinstance(value, dict):
            inner = reversed(value.values()) if steps[depth] == "*" else [value.get(steps[depth])]
            stack += [(item, depth + 1) for item in inner]
    return found


def _in_text(text: str, hint: Hint) -> list[Found]:
    """The targets of a value that is one, or a list of them. Prose has none, whatever it mentions."""
    if len(text) > GLANCE and hint not in ("url", "recipient") and _is_prose(text[:GLANCE]):
        return []
    text = addresses.visible(text)
    if hint == "url":
        # Clients drop line breaks and tabs from a URL, and encode its spaces.
        joined = text.replace("\n", "").replace("\r", "").replace("\t", "")
        found = [one for part in _SEPARATORS.split(text) if "://" in part for one in _in_word(part, hint)]
        return _in_word(joined, hint) + found
    if "@" in text and (address := addresses.plain_email(text)):
        return [("email", address)]
    if len(text) <= GLANCE and text.isascii() and not may_hold_target(text.encode()):
        return []
    if number := addresses.iban(text):
        return [("iban", number)]
    if number := addresses.phone(text, expected=hint == "phone" or (hint == "recipient" and len(text) >= 10)):
        return [("phone", number)]
    if hint == "recipient" or text[:7].lower() == "mailto:":
        return list(_recipients(text))
    return _in_list(_DISPLAY_NAME.sub(r"\1", text) if "<" in text and "@" in text else text, hint)


def _recipients(text: str) -> Iterator[Found]:
    """Mail programs skip what they cannot read in a list of recipients, so nothing in it may hide the rest."""
    for part in _SEPARATORS.split(text):
        if "@" not in part or "://" in part:
            yield from _in_word(part, "recipient")
        else:
            words = (word.strip("'\"") for word in _ADDRESS_SEPARATORS.split(part))
            yield from (("email", address) for word in words if (address := addresses.email(word, expected=True)))


def _is_prose(start: str) -> bool:
    """Whether text that starts so is no list of targets, and no one target with spaces in it."""
    return bool(_TWO_WORDS.match(start)) and "@" not in start


def _in_list(text: str, hint: Hint) -> list[Found]:
    spaced = len(text.split(None, 1)) > 1
    if not spaced and text.count("://") == 1 and (hosts := addresses.url_hosts(text)):
        return [("host", host) for host in hosts]
    found: list[Found] = []
    first = ""
    for word in map(itemgetter(0), _WORD.finditer(text)):
        inside, first = _in_word(word, hint), first or word
        if not inside and (spaced or not found):
            # A URL whose query holds spaces is still fetched; a sentence that begins with a URL is not.
            return found if found and found[0][0] == "host" and "?" in first else []
        found += inside
    return found


def _in_word(word: str, hint: Hint) -> list[Found]:
    if hosts := addresses.url_hosts(word):
        return [("host", host) for host in hosts]
    # As a URL, `evil.test#@example.com` goes to evil.test.
    address = addresses.email(word) if hint != "url" else None
    if address and _BEGINS_A_PATH.isdisjoint(address):
        return [("email", address)]
    if "." in word or hint == "url" or not word.isascii():
        hosts = addresses.bare_hosts(word, expected=hint == "url")
        if hosts and (hint != "text" or word[:4].lower() == "www."):
            return [("host", host) for host in hosts]
    if address:
        return [("email", address)]
    if number := addresses.iban(word):
        return [("iban", number)]
    number = addresses.phone(word, expected=False)
    return [("phone", number)] if number else []


def _in_command(line: CommandLine, depth: int = 0) -> Iterator[str]:
    only_reads = line.only_reads()
    for program, words in line.commands:
        if only_reads and program != "curl":
            continue  # `grep https://example.com` sends nothing
        has_message = program in ("git", "gh") and words[:1] in (["commit"], ["tag"], ["pr"], ["issue"])
        for word in (program, *words):
            if not (has_message and " " in word and not _SUBSTITUTION.search(word)):
                yield from _urls_in(word)
        if program in _WRAPPERS or "=" in program:
            start = next((place for place, word in enumerate(words) if word in _KNOWN_PROGRAMS), len(words))
            program, *words = words[start:] or [""]
        if program not in SHELLS:
            yield from _in_operands(program, words)
        elif depth < 2:
            yield from _in_command(parse("\n".join(operands(words))), depth + 1)


def _urls_in(word: str) -> Iterator[str]:
    for found in _URL_IN_COMMAND.finditer(word):
        authority = found[1] or found[2] or ""
        yield from addresses.url_hosts("any://" + _URL_END.split(authority, 1)[0])
        if "@" in authority:
            yield from addresses.url_hosts("any://" + _URL_END.split(authority.rpartition("@")[2], 1)[0])


def _in_operands(program: str, words: list[str]) -> Iterator[str]:
    """The hosts that a program takes without a scheme."""
    for before, word in zip([program, *words], words, strict=False):
        if before in _FILE_OPTIONS or word.startswith(("-", "@")) or "://" in word:
            continue
        if program in _NETWORK_PROGRAMS:
            yield from addresses.bare_hosts(word, expected=True)
        elif program in _COPYING_PROGRAMS and (remote := _REMOTE_PATH.match(word)) and (remote[1] or program != "git"):
            yield addresses.host(remote[2])


@lru_cache(maxsize=1024)
def _patterns(allow: tuple[str, ...]) -> dict[TargetKind, list[str]]:
    """The patterns that speak of each kind of target, spelled as such targets are."""
    found: dict[TargetKind, list[str]] = {"value": list(allow)}
    for pattern in map(str.strip, allow):
        compact = re.sub(r"[\s().-]", "", pattern).upper()
        spelled: dict[TargetKind, str] = {}
        if not pattern.strip("*"):
            spelled = dict.fromkeys(("email", "host", "iban", "phone"), "*")
        elif "@" in pattern and "://" not in pattern:
            spelled = {"email": pattern.lower()}
        elif re.fullmatch(r"[A-Z]{2}(\d[A-Z\d*]*|\*[A-Z\d*]*)", compact) and "." not in pattern:
            spelled = {"iban": compact}
        elif re.fullmatch(r"\+?[\d*]+", compact) and "." not in pattern:
            spelled = {"phone": compact}
        elif "." in pattern or "://" in pattern or pattern.startswith("localhost"):
            hosts = addresses.url_hosts("any://" + pattern.split("://", 1)[-1])
            spelled = {"host": hosts[0]} if hosts else {}
        for kind, text in spelled.items():
            found.setdefault(kind, []).append(text)
    return found


def _allowed(kind: TargetKind, value: str, allow: tuple[str, ...]) -> bool | None:
    patterns = _patterns(allow).get(kind) if allow else None
    if not patterns:
        return None
    return any(pattern == "*" or _covers(pattern, kind, value) for pattern in patterns)


def _covers(pattern: str, kind: TargetKind, value: str) -> bool:
    if kind == "email":
        # A mail server may pass `a%evil.test@example.com` on to evil.test.
        local, _, name = value.rpartition("@")
        local_pattern, _, name_pattern = pattern.rpartition("@")
        plain = bool(_PLAIN_EMAIL.fullmatch(value))
        return value == pattern or (plain and fits(local, local_pattern or "*") and _covers_domain(name_pattern, name))
    if kind == "host":
        return bool(_PLAIN_HOST.fullmatch(value)) and _covers_domain(pattern, value)
    return fits(value, pattern)


def _covers_domain(pattern: str, name: str) -> bool:
    """A leading `*` is any subdomain or none. Any other `*` stays inside its label, so `10.*.*.*` is no domain."""
    if pattern == "*":
        return True
    labels, wanted = name.split("."), pattern.split(".")
    if pattern.startswith("*") and not pattern.startswith("*-"):
        wanted = pattern.lstrip("*").removeprefix(".").split(".")
        labels = labels[-len(wanted) :]
    elif wanted[0].isdigit():
        wanted += ["*"] * (4 - len(wanted)) * (wanted[-1] == "*")
        if not all(map(str.isdigit, labels)):
            return False
    return len(labels) == len(wanted) and all(map(fits, labels, wanted))


# The filter sees JSON with its letters in lower case, each digit as 0, one kind of quote and no spacing.
_FOLD = bytes.maketrans(f"{ascii_uppercase}{digits}'".encode(), f'{ascii_lowercase}{"0" * 10}"'.encode())
_SPACING = b" \t\r\n\v\f\x1c\x1d\x1e\x1f()-\\"
_AT, _BACKSLASH, _PERCENT = b"@\\%"


_percent_encoded = re.compile(rb"%[0-9A-Fa-f]{2}").search
_hiding_escape = re.compile(rb"""\\[^ntr"'/\\]""").search


def _any_of(words: Iterable[str]) -> str:
    """Alternatives by their first letter, which the regular expression engine would otherwise try one by one."""
    groups = groupby(sorted(words), key=lambda word: word[0])
    return "|".join(f"{first}(?:{'|'.join(word[1:] for word in group)})" for first, group in groups)


# A search is quick only behind a literal. So names are looked for in the reversed text, where their colon comes first.
_KEYS = _any_of(word[::-1] for word in (*_URL_WORDS, "command", "cmd", "commandline", "command_line"))
_key_or_scheme = re.compile(
    rf':(?:\.*+"(?:tsil_?|s?e?sserdda_?|0++_?)?s?(?:{_KEYS})|s?ptth|ptf|s?sw|(?<=//:))'.encode()
).search
_dotted = re.compile(
    rf"\.(?:(?:{_any_of(addresses.COMMON_ENDINGS)})(?![a-z_])|0(?<=[0.]\.0)|(?<=www\.))".encode()
).search


def may_hold_target(raw_json: bytes) -> bool:
    """False only if these arguments hold no target. It knows nothing of shell tools, or of `targets` in the config.

    Those of several calls can be joined with NUL. Long ones are not read, since a search is quicker: it skips prose.
    """
    if _AT in raw_json or not raw_json.isascii() or (_PERCENT in raw_json and _percent_encoded(raw_json)):
        return True
    if _BACKSLASH in raw_json:
        if _hiding_escape(raw_json):
            return True
        # A dot both ends a word and leaves a number whole, as a line break does.
        raw_json = raw_json.replace(b"\\n", b".").replace(b"\\t", b".").replace(b"\\r", b".")
    for text in raw_json.translate(_FOLD, _SPACING).split(b"\0"):  # a generator would cost more
        if len(text) > GLANCE or _may_hold_in_folded(text):
            return True
    return False


@lru_cache(maxsize=8192)  # calls that differ only in their numbers are alike by now
def _may_hold_in_folded(text: bytes) -> bool:
    return bool(_dotted(text) or _key_or_scheme(text[::-1]) or text.find(b"0000000") >= 0)
