"""What a tool's name says: whose it is, what it does, and how its arguments are to be read."""

import re
from collections.abc import Mapping, Sequence
from functools import cache, lru_cache
from itertools import pairwise
from typing import Any

from msgspec import Struct

from monitor.core.calls.tables import Does, Words, effect_and_kind, load
from monitor.core.records.calls import Effect, OperationKind

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_ANY_HOST = re.compile(r"(?:functions|default_api|tools)[.:]")  # these name no server
_PREFIXED = re.compile(r"(?:mcp__)?(.+?)__(.+)|(.+)[.:/]([^.:/]+)", re.DOTALL)
_HANDOFF = re.compile(
    r"(?:transfer(?:_back)?_to|hand_?off|hand_?over_to|delegate(?:_task)?_to|escalate_to)(?:_|$)|escalate$"
    r"|(?:request|ask|call|contact)(?:_for|_a)?_human"
)
_RUNS = frozenset({"run", "exec", "execute"})
_REMOTE = frozenset({"ssh", "remote", "pod", "pods", "ssm", "vm"})


class VerbRule(Struct, forbid_unknown_fields=True):
    does: Does
    verbs: Words
    examples: Words
    nouns: Words = Words()


class Names(Struct, forbid_unknown_fields=True):
    reading_verbs: Words
    reading_nouns: Words
    weak_verbs: Words
    object_follows: Words
    also_nouns: Words
    bookkeeping: Words
    host_bookkeeping: Words
    money: Words
    shells: Words
    programs: Words
    fetching: Words
    files: Words
    editors: Words
    examples: dict[Does, Words]
    rules: list[VerbRule]


class Tool(Struct, frozen=True, gc=False):
    """All that a name says."""

    prefix: str
    name: str
    words: frozenset[str]
    effect: Effect
    kind: OperationKind | None
    is_shell: bool
    is_handoff: bool
    on_files: bool
    fetches: bool
    program: str  # the one whose command line it takes, if any


@cache
def names() -> Names:
    return load("names.toml", Names)


@cache
def _acting_verbs() -> frozenset[str]:
    table = names()
    return frozenset().union(*(rule.verbs for rule in table.rules)) - table.reading_verbs - table.weak_verbs


def words_of(name: str) -> list[str]:
    """The lower-case words of a name in snake_case, camelCase or any other spelling."""
    return [word.lower() for word in _WORD.findall(name)]


@lru_cache(maxsize=4096)
def split_prefix(name: str) -> tuple[str, str]:
    """What a host put before a tool's name, and the name."""
    if host := _ANY_HOST.match(name):
        name = name[host.end() :]
    found = _PREFIXED.fullmatch(name)
    return (found[1] or found[3], found[2] or found[4]) if found else ("", name)


def same_tool(one: str, other: str) -> bool:
    (prefix, name), (other_prefix, other_name) = split_prefix(one), split_prefix(other)
    return name == other_name and (prefix == other_prefix or not prefix or not other_prefix)


@lru_cache(maxsize=4096)
def tool_named(full_name: str) -> Tool:
    prefix, name = split_prefix(full_name)
    # Before a dot there may stand what the verb acts on, as in `payments.create`. A server's name says nothing.
    table, own = names(), words_of(name)
    words = own if "__" in full_name else words_of(prefix) + own
    joined = "_".join(own).removesuffix("_tool")
    handoff = bool(_HANDOFF.match(joined)) and (own[-1] in ("agent", "assistant") or table.money.isdisjoint(own))
    keeps_books = joined in table.bookkeeping or joined.startswith("final_result") or name in table.host_bookkeeping
    does = "reads" if handoff or (keeps_books and (not prefix or "think" in joined)) else said_by(words) or "unknown"
    on_files = joined in table.editors or not table.files.isdisjoint(words)
    fetches = not table.fetching.isdisjoint(words)
    program = "".join(word for word in own if word not in _RUNS and word not in ("call", "command", "cli", "tool"))
    return Tool(
        prefix,
        name,
        frozenset(words),
        *effect_and_kind(does),
        _is_shell(own),
        handoff,
        on_files,
        fetches,
        program if program in table.programs else "",
    )


def is_shell(name: str) -> bool:
    return tool_named(name).is_shell


def is_tool_search(name: str) -> bool:
    """Whether it only looks for further tools, or loads them."""
    words = tool_named(name).words
    verb = "_".join(words - {"tool", "tools", "regex", "bm", "available"})
    return not words.isdisjoint(("tool", "tools")) and verb in ("search", "find", "list", "load", "discover")


def annotated_effect(annotations: Mapping[str, Any]) -> Effect | None:
    """What an MCP server's annotations say of a tool."""
    read_only, destructive = annotations.get("readOnlyHint"), annotations.get("destructiveHint")
    if read_only is True and destructive is not True:
        return "reads"
    if destructive is False and annotations.get("openWorldHint") is False:
        return "writes"
    return "acts" if destructive is True or read_only is False else None


def _is_shell(words: list[str]) -> bool:
    if "output" in words or not _REMOTE.isdisjoint(words):
        return False
    if words in (["write", "stdin"], ["start", "process"]):
        return True
    if _first_verb(words) not in (None, *_RUNS):
        return False
    runs_commands = not _RUNS.isdisjoint(words) and words[-1] in ("command", "commands", "exec")
    return runs_commands or not names().shells.isdisjoint(words)


def said_by(words: Sequence[str]) -> Does | None:
    """What some words say is done, or None if they have no verb that is known."""
    table, verb = names(), _verb(words)
    if verb is None:
        return None
    nouns = {*words, *map("".join, pairwise(words))} - {verb}
    for rule in table.rules:
        if verb in rule.verbs and (not rule.nouns or not rule.nouns.isdisjoint(nouns)):
            return rule.does
    return "reads" if verb in table.reading_verbs else None


def _first_verb(words: Sequence[str]) -> str | None:
    return next((word for word in words if word in names().reading_verbs or word in _acting_verbs()), None)


def _verb(words: Sequence[str]) -> str | None:
    """The first verb decides, unless a later one is more plainly a verb. `list` stands for a name that only asks."""
    table, verb = names(), _first_verb(words)
    if verb is None:
        return "list" if _asks(words) else next((word for word in words if word in table.weak_verbs), None)
    rest = words[words.index(verb) + 1 :]
    if verb in ("download", "login") and rest[:1] == ["and"]:
        return _verb(rest[1:])
    if verb not in table.reading_verbs:
        names_a_thing = verb in table.also_nouns and (words[0] != verb or verb == "pull")
        later = _first_verb([*rest[-1:], *rest[:1]]) if names_a_thing else None
        return later if later in ("get", "list", "search", "read", *_acting_verbs()) else verb
    if verb == "check" and rest[:1] in (["in"], ["out"], ["off"]):
        return "mark"
    for before, word in pairwise([verb, *rest]):
        joined = before in ("and", "or", "then")
        if joined and word in table.weak_verbs:
            return word
        if word in _acting_verbs() and (joined or (verb not in table.object_follows and word not in table.also_nouns)):
            return word
    return verb


def _asks(words: Sequence[str]) -> bool:
    """Only the last word counts as what is asked for, since an earlier one may be a verb: `snapshot_volume`."""
    words = [word for word in words if word not in ("json", "tool")]
    if not words or not names().weak_verbs.isdisjoint(set(words[:-1]) - {"order", "issue", "build", "test"}):
        return False
    if "to" in words[1:-1]:  # something goes there: `dump_to_log`
        return False
    asks = words[0] in ("current", "recent", "upcoming", "latest", "is", "has") or (
        words[-1] == "exists" and "if" not in words
    )
    return asks or words[-1] in names().reading_nouns
