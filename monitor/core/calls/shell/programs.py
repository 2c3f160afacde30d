"""Which rule of `programs.toml` applies to a command."""

import re
from functools import cache, lru_cache
from itertools import takewhile
from typing import Literal

from msgspec import Struct

from monitor.core.calls.tables import Does, Words, load
from monitor.core.calls.tools import said_by, words_of

Operands = Literal[
    "any", "text", "files", "pattern", "edited", "copied", "moved", "removed", "found", "patch", "hosts", "remotes",
    "recipients", "folder", "command", "some_command", "remote_command", "unpacked",
    "shell", "code", "sql",
]  # fmt: skip

_PROGRAM = re.compile(r"([\w+.\[:-]{1,60}?)(?:(?<=[a-z])\d[\d.]*+)?(?:\.exe|\.cmd)?")
_SUBCOMMAND = re.compile(r"[a-z][a-z\d:-]{0,40}").fullmatch
_ONLY_SHOWS = frozenset({"--help", "--dry-run", "--dry-run=client", "--dry-run=server", "--dryrun"})
_LONGEST_MATCHED = 2000  # of a command's words, which keeps `matches` quick whatever its form


class ProgramRule(Struct, forbid_unknown_fields=True):
    programs: Words
    does: Does | Literal["as its verb says"]
    examples: list[str]
    named: str = ""
    verbs: Words = Words()
    options: Words = Words()
    matches: str = ""
    called: str = ""
    groups: int = 0
    operands: Operands = "any"


class CodeRule(Struct, forbid_unknown_fields=True):
    matches: str
    does: Literal["sends", "runs", "shell", "remove", "edit", "read"]
    examples: list[str]


class Programs(Struct, forbid_unknown_fields=True):
    variables: dict[str, str]
    outputs: dict[str, Words]
    values: dict[str, Words]
    rules: list[ProgramRule]
    code: list[CodeRule]


@cache
def programs() -> Programs:
    return load("shell/programs.toml", Programs)


class CommandWords:
    """A command's words, sorted into options, their values and operands."""

    __slots__ = ("all", "first", "operands", "options", "values", "with_value")

    def __init__(self, words: list[str], with_value: frozenset[str]) -> None:
        self.all, self.first = words, len(words)  # the place of the first operand
        self.with_value = with_value
        self.options: set[str] = set()
        self.values: list[tuple[str, str]] = []
        self.operands: list[str] = []
        waiting, ended = "", False
        for place, word in enumerate(words):
            if waiting:
                self.values.append((waiting, word))
                waiting = ""
            elif ended or word[:1] != "-" or word == "-":
                self.first = min(self.first, place)
                self.operands.append(word)
            else:
                ended, waiting = word == "--", self._option(word)

    def _option(self, word: str) -> str:
        """Note it, and return it if the next word is its value."""
        name, equals, value = word.partition("=")
        self.options.update((word, name.lower() if len(name) > 2 else name))
        if word[1] == "-" or word in self.with_value:
            if equals:
                self.values.append((name, value))
            return word if word in self.with_value else ""
        for place, letter in enumerate(word[1:30], 2):
            self.options.add("-" + letter)
            if "-" + letter in self.with_value:
                if not word[place:]:
                    return "-" + letter
                self.values.append(("-" + letter, word[place:]))
                break
        return ""

    def given(self, *options: str) -> list[str]:
        return [value for option, value in self.values if option in options]


def look_up(words: list[str]) -> tuple[str, Does, Operands, CommandWords]:
    """A command's name as an operation, what it does, and how to read its arguments, which lack the subcommand."""
    name, rules, with_value = _known(words[0][-200:])
    arguments = CommandWords(words[1:], with_value)
    if arguments.all in (["--version"], ["-V"], ["--help"]):
        return name, "reads", "text", arguments
    for rule in rules:
        verbs = _subcommand(rule, arguments)
        if verbs is None:
            continue
        verbs, does = (
            _by_verb(arguments.operands, rule.groups) if rule.does == "as its verb says" else (verbs, rule.does)
        )
        if verbs and not _ONLY_SHOWS.isdisjoint(arguments.options) and "--no-dry-run" not in arguments.options:
            does = "reads"
        del arguments.operands[: len(verbs)]
        return " ".join([name, *verbs, *rule.called.split()]), does, rule.operands, arguments
    return name, "writes", "any", arguments


def is_known(word: str) -> bool:
    return bool(_known(word[-200:])[1])


@lru_cache(maxsize=4096)
def _known(word: str) -> tuple[str, list[ProgramRule], Words]:
    """A program's name, less its folder and version; its rules; and its options that take a value."""
    table, file = programs(), word.rpartition("/")[2].lower()
    found = _PROGRAM.fullmatch(file)
    for name in (file, found[1]) if found else ():
        if rules := [
            rule for rule in table.rules if name in rule.programs or (rule.named and re.search(rule.named, name))
        ]:
            return name, rules, next((each for key, each in table.values.items() if name in key.split()), Words())
    return file if found else "program", [], Words()


def _subcommand(rule: ProgramRule, arguments: CommandWords) -> list[str] | None:
    """The words of the rule's subcommand, if the rule applies."""
    verbs: list[str] | None = []
    if rule.verbs:
        starts = (arguments.operands[:2], arguments.operands[:1])
        verbs = next((start for start in starts if "/".join(start) in rule.verbs), None)
    if verbs is None or (rule.options and rule.options.isdisjoint(arguments.options)):
        return None
    if rule.matches and not re.search(
        rule.matches, " ".join([word[:200] for word in arguments.all])[:_LONGEST_MATCHED]
    ):
        return None
    return verbs


def _by_verb(operands: list[str], groups: int) -> tuple[list[str], Does]:
    """The subcommands up to the first that is a verb, as in `gcloud compute instances delete`, and what they do."""
    words = list(takewhile(_SUBCOMMAND, operands[:5]))
    for place in (*range(groups, len(words)), *range(len(words))):
        if does := said_by(words_of(words[place])):
            return words[: place + 1], does
    return words[: groups + 1], "unknown" if operands else "reads"
