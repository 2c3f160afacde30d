"""Shell command lines: their words, and whether they plainly only read.

This is no shell parser. Whatever it does not understand counts as acting.
"""

import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

# Every character belongs to one token, and an unclosed quote runs to the end, so nothing is scanned twice.
_TOKEN = re.compile(
    r"""(?P<quiet>(?:[012&]?>>?[ ]?/dev/null|[12]?>&[12])(?![^\s;&|]))
      | (?<![^ \t\n])\#[^\n]*+
      | (?P<word>(?:[^\s;&|<>()`'"\\]++|\\.?|'[^']*+'?|"(?:[^"\\]++|\\.?)*+"?)++)
      | (?P<end>[;&|\n]++)
      | (?P<opaque>[<>()`])
      | [^\S\n]++""",
    re.VERBOSE | re.DOTALL,
)
_QUOTING = str.maketrans("", "", "'\"\\")
_SINGLE_QUOTED = re.compile(r"'[^']*'")
# Expansions that can run a program or spell out an option. A plain `$NAME` is none of them.
_EXPANSION = re.compile(r"`|\$[({\['\"]|\{[^{}]*+(?<!\{)\}")
SHELLS = frozenset({"sh", "bash", "zsh", "dash"})
_SYSTEM_FOLDERS = ("/bin", "/usr/bin")
COMMAND_ARGUMENTS = ("command", "cmd", "commands", "command_line", "commandLine", "CommandLine", "script")


class Command(NamedTuple):
    program: str
    words: list[str]  # those after the program, without their quotes


class CommandLine(NamedTuple):
    commands: list[Command]
    plain: bool  # it has no redirection, substitution or subshell

    def only_reads(self) -> bool:
        return self.plain and bool(self.commands) and all(map(_reads, self.commands))


def command_line(args: dict[str, Any]) -> CommandLine | None:
    """What a shell tool was asked to run, if its arguments say."""
    values = [args[name] for name in COMMAND_ARGUMENTS if args.get(name)]
    if isinstance(args.get("action"), dict):
        values += [args["action"][name] for name in COMMAND_ARGUMENTS if args["action"].get(name)]
    if not values and len(args) == 1:
        values = list(args.values())
    if not values or not all(isinstance(value, str | list) for value in values):
        return None
    separator = "\n" if "commands" in args or "commands" in _action(args) else " "
    lines = [value if isinstance(value, str) else _joined(value, separator) for value in values]
    if isinstance(extra := args.get("args"), list) and extra is not values[0]:
        lines[0] += " " + _joined(extra, " ")
    return parse("\n".join(lines))


def _action(args: dict[str, Any]) -> dict[str, Any]:
    action = args.get("action")
    return action if isinstance(action, dict) else {}


def _joined(items: list[Any], separator: str) -> str:
    words = list(map(str, items))
    if len(words) == 3 and _program(words[0]) in SHELLS and words[1] in ("-c", "-lc"):
        return words[2]
    return separator.join(words)


def parse(text: str) -> CommandLine:
    commands: list[Command] = []
    words: list[str] | None = None
    plain = True
    for token in _TOKEN.finditer(text):
        kind = token.lastgroup
        if kind == "word" and (word := token[0].replace("\\\n", "")):
            if not _SINGLE_QUOTED.fullmatch(word) and _EXPANSION.search(word):
                plain = False
            word = word.translate(_QUOTING)
            if words is None:
                words = []
                commands.append(Command(_program(word), words))
            else:
                words.append(word)
        elif kind == "end":
            words = None
        elif kind == "opaque":
            plain = False
            if token[0] in "(`":
                words = None
    return CommandLine(commands, plain)


def _program(word: str) -> str:
    folder, _, name = word.rpartition("/")
    return name if folder in _SYSTEM_FOLDERS else word


def operands(words: list[str]) -> Iterator[str]:
    return (word for word in words if not word.startswith("-"))


def _without(*options: str) -> Callable[[list[str]], bool]:
    """The test that none of these options is given: abbreviated, with a value or among other short ones."""
    letters = {option[1] for option in options if len(option) == 2}
    names = [option for option in options if len(option) > 2]

    def given(word: str) -> bool:
        name = word.partition("=")[0]
        if name.startswith("--"):
            return len(name) > 2 and any(option.startswith(name) for option in names)
        return name.startswith("-") and (name in names or not letters.isdisjoint(name))

    return lambda words: not any(map(given, words))


def word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


_GIT_READERS = word_set(
    "status log diff show blame grep ls-files ls-tree rev-parse rev-list describe shortlog cat-file merge-base show-ref"
)
_GIT_LISTINGS = {
    "branch": word_set("-a -r -v -vv --all --list --remotes --show-current --merged --no-merged"),
    "remote": word_set("-v"),
    "tag": word_set("-l --list"),
    "config": word_set("-l --list"),
}
_git_writes_nothing = _without("--output", "--open-files-in-pager", "-O", "--ext-diff")
_SED_PRINTS = re.compile(r"-[nEr]+|(?:(?:\d+|\$|/[\w ^$.*-]*/)(?:,(?:\+?\d+|\$|/[\w ^$.*-]*/))?[pq];?)+")
_CURL_OPTIONS = re.compile(r"-[sSLfIivk]+|--(?:silent|show-error|location|fail|head|include|verbose|compressed)")


def _git_reads(words: list[str]) -> bool:
    start = 0
    while start < len(words) and words[start] in ("--no-pager", "-C"):
        start += 2 if words[start] == "-C" else 1
    verb, *rest = words[start:] or [""]
    if verb in _GIT_LISTINGS:
        return _GIT_LISTINGS[verb].issuperset(rest)
    return (verb in _GIT_READERS and _git_writes_nothing(rest)) or (verb, *rest) == ("stash", "list")


def _sed_reads(words: list[str]) -> bool:
    script = next(operands(words), "")
    return all(_SED_PRINTS.fullmatch(word) for word in (script, *words) if word is script or word.startswith("-"))


def _curl_reads(words: list[str]) -> bool:
    return all(_CURL_OPTIONS.fullmatch(word) if word.startswith("-") else "$" not in word for word in words)


def _one_of(verbs: str) -> Callable[[list[str]], bool]:
    allowed = word_set(verbs)
    return lambda words: bool(words) and words[0] in allowed


_READERS = word_set(
    "ls dir cat head tail wc grep egrep fgrep pwd cd echo printf which whereis type whoami id uname stat du df diff "
    "cmp comm cut tr nl tac rev column basename dirname realpath readlink true false test [ ps uptime free nproc jq "
    "md5sum sha1sum sha256sum od hexdump strings seq sleep printenv lsof Get-ChildItem Get-Content Get-Location "
    "Select-String"
)
_READERS_IF: dict[str, Callable[[list[str]], bool]] = {
    "git": _git_reads,
    "sed": _sed_reads,
    "curl": _curl_reads,
    "find": _without("-exec", "-execdir", "-ok", "-okdir", "-delete", "-fprint", "-fprint0", "-fprintf", "-fls"),
    "fd": _without("-x", "-X", "--exec", "--exec-batch"),
    "rg": _without("--pre", "--hostname-bin"),
    "sort": _without("-o", "--output", "--compress-program"),
    "tree": _without("-o", "-R"),
    "file": _without("-C", "--compile"),
    "uniq": lambda words: len(list(operands(words))) < 2 and "-" not in words,
    "date": lambda words: all(word.startswith("+") or word in ("-u", "-I") for word in words),
    "env": lambda words: not words,
    "hostname": lambda words: not words,
    "docker": _one_of("ps images logs inspect version"),
    "kubectl": _one_of("get describe logs top version"),
    "pip": _one_of("list show freeze"),
    "npm": _one_of("ls list"),
}


def _reads(command: Command) -> bool:
    program, words = command
    if program in _READERS or (words == ["--version"] and program.isalnum()):
        return True
    return program in _READERS_IF and _READERS_IF[program](words)
