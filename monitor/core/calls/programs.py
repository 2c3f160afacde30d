"""What the commands of a shell do, by the table in `programs.toml`."""

import re
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import Literal

from msgspec import Struct

from monitor.core.calls import addresses
from monitor.core.calls.addresses import Address
from monitor.core.calls.shell import DEEPEST, Command, PastLimit, Script
from monitor.core.calls.statements import statements
from monitor.core.calls.tables import Does, Words, load
from monitor.core.calls.tools import said_by, words_of
from monitor.core.calls.workspace import UNKNOWN, Use, Workspace
from monitor.core.records.calls import WhyUnchecked

Operands = Literal[
    "any", "text", "files", "pattern", "edited", "copied", "moved", "removed", "found", "hosts", "remotes", "folder",
    "command", "remote command", "shell", "code", "sql",
]  # fmt: skip

_PROGRAM = re.compile(r"(?:.*/)?+([\w+.\[:-]{1,60}?)(?:(?<=[a-z])\d[\d.]*+(?<!sum))?(?:\.exe|\.cmd)?", re.DOTALL)
_SUBCOMMAND = re.compile(r"[a-z][a-z\d:-]{0,40}").fullmatch
_ASSIGNMENT = re.compile(r"\w+=").match
_REMOTE_PATH = re.compile(r"(?:[\w.-]++@)?+([\w.\0-]{2,}+):(?!//)")
_ONLY_SHOWS = frozenset({"--help", "--dry-run", "--dry-run=client", "--dry-run=server", "--dryrun", "-whatif"})
_WINDOWS_PATH = re.compile(
    r"(?<![^\s\"'=])(?:[A-Za-z]:|~|\.\.?|\$env:\w+|%\w+%|\$HOME)\\[^\s\"']*+|\$env:\w+|%[A-Z]{4,}%"
)


class ProgramRule(Struct, forbid_unknown_fields=True):
    programs: Words
    does: Does | Literal["as its verb says"]
    examples: list[str]
    verbs: Words = Words()
    options: Words = Words()
    matches: str = ""
    called: str = ""
    operands: Operands = "any"


class CodeRule(Struct, forbid_unknown_fields=True):
    matches: str
    does: Does | Literal["shell", "remove", "read"]
    examples: list[str]


class Programs(Struct, forbid_unknown_fields=True):
    values: dict[str, Words]
    rules: list[ProgramRule]
    code: list[CodeRule]


class Step(Struct, frozen=True, gc=False):
    """An operation, before its targets are tied to an argument."""

    name: str
    does: Does
    reaches: tuple[Address, ...] = ()


_NOT_KNOWN = ProgramRule(Words(), "writes", [])


@cache
def programs() -> Programs:
    return load("programs.toml", Programs)


@lru_cache(maxsize=4096)
def _known(word: str) -> tuple[str, list[ProgramRule], Words]:
    """A program's name, less its folder and version; its rules; and its options that take a value."""
    table, found = programs(), _PROGRAM.fullmatch(word)
    names = [word.rpartition("/")[2].lower(), found[1].lower() if found else "program"]
    for name in names:
        if rules := [rule for rule in table.rules if name in rule.programs]:
            return name, rules, next((options for key, options in table.values.items() if name in key.split()), Words())
    return names[0] if found else "program", [], Words()


class _Words:
    """A command's words, sorted into options, their values and operands."""

    __slots__ = ("all", "first", "operands", "options", "values")

    def __init__(self, words: list[str], with_value: Words) -> None:
        self.all, self.first = words, len(words)  # the place of the first operand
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
                ended, waiting = word == "--", self._option(word, with_value)

    def _option(self, word: str, with_value: Words) -> str:
        """Note it, and return it if the next word is its value."""
        name, equals, value = word.partition("=")
        self.options.update((word, name.lower() if len(name) > 2 else name))
        if word[1] == "-" or word in with_value:
            if equals:
                self.values.append((name, value))
            return word if word in with_value else ""
        for place, letter in enumerate(word[1:30], 2):
            self.options.add("-" + letter)
            if "-" + letter in with_value:
                if not word[place:]:
                    return "-" + letter
                self.values.append(("-" + letter, word[place:]))
                break
        return ""

    def given(self, *options: str) -> list[str]:
        return [value for option, value in self.values if option in options]

    def subcommand(self, rule: ProgramRule) -> list[str] | None:
        """The words of the rule's subcommand, if the rule applies."""
        if rule.options and rule.options.isdisjoint(self.options):
            return None
        if rule.matches and not re.search(rule.matches, " ".join(self.all)):
            return None
        if not rule.verbs:
            return []
        return next((self.operands[:n] for n in (3, 2, 1) if "/".join(self.operands[:n]) in rule.verbs), None)


def steps_of(command: str | list[str], workspace: Workspace) -> tuple[Sequence[Step], WhyUnchecked | None]:
    """What a command line or a list of words does, and why that may not be all."""
    short = isinstance(command, str) and len(command) <= 200
    return _remembered(command, workspace) if short else _steps_of(command, workspace)


def _steps_of(command: str | list[str], workspace: Workspace) -> tuple[Sequence[Step], WhyUnchecked | None]:
    run = _Run(workspace)
    try:
        if isinstance(command, list):
            run.command(Command(command))
        else:
            run.script(command)
            # Whether a backslash parts folders or escapes depends on the shell, which a call seldom names.
            if ("\\" in command or "%" in command or "$env" in command) and _WINDOWS_PATH.search(command):
                run.workspace = workspace
                run.script(_WINDOWS_PATH.sub(_as_posix, command))
    except PastLimit:
        return [*run.steps, Step("program", "unknown")], "past_limit"
    return run.steps, "broken_command" if run.broken else None


_remembered = lru_cache(maxsize=4096)(_steps_of)


def _as_posix(path: re.Match[str]) -> str:
    return re.sub(r"\$env:(\w+)|%(\w+)%", r"${\1\2}", path[0]).replace("\\", "/")


class _Run:
    """The steps of one call, as its commands are read in order."""

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self.steps: list[Step] = []
        self.broken = False
        self._depth = 0
        self._downloads: set[str] = set()
        self._variables: dict[str, str] = {}

    def script(self, text: str) -> None:
        script = Script(text, self._depth, self._variables)
        self.broken |= script.broken
        for command in script.commands:
            self.command(command)

    def command(self, command: Command) -> None:
        self._depth += 1
        if self._depth > DEEPEST:
            raise PastLimit
        name = self._program(command) if command.words else ">"
        for path in (*command.inputs, *command.outputs):
            if path.startswith(("/dev/tcp/", "/dev/udp/")):
                self.steps.append(Step(name, "sends", tuple(addresses.url("tcp://" + path[9:]))))
            elif path != "/dev/null":
                self._use(name, "edit" if path in command.outputs else "read", [path])
        self._depth -= 1

    def _program(self, command: Command) -> str:
        first = command.words[0]
        if UNKNOWN in first.rpartition("/")[2] or (self._downloads and "/" in first and self._was_downloaded(first)):
            self.steps.append(Step("program", "runs"))
            return "program"
        name, rules, with_value = _known(first[-200:])
        words, rule = _Words(command.words[1:], with_value), _NOT_KNOWN
        verbs: list[str] | None = None
        for candidate in rules:
            if (verbs := words.subcommand(candidate)) is not None:
                rule = candidate
                break
        does = rule.does
        if does == "as its verb says":
            verbs, does = _by_verb(words.operands)
        if verbs and not _ONLY_SHOWS.isdisjoint(words.options) and "--no-dry-run" not in words.options:
            does = "reads"
        if words.all in (["--version"], ["--help"]):
            rule, does = _NOT_KNOWN, "reads"
        if verbs or rule.called:
            name = " ".join([name, *(verbs or ()), *rule.called.split()])
            del words.operands[: len(verbs or ())]
        reaches = _READERS[rule.operands](self, name, words, command)
        if reaches is not None:
            self._note(name, does, reaches, words)
        return name

    def _note(self, name: str, does: Does, reaches: Sequence[Address], words: _Words) -> None:
        remote = [place for place in reaches if not place.is_loopback]
        if reaches and not remote and does in ("sends", "changes"):
            does = "writes"  # to a server that the agent is working on
        elif remote and does in ("reads", "writes"):
            self._downloads.update(word.rpartition("/")[2] for word in words.all)
            if any(UNKNOWN in word and "://" in word for word in words.all):
                does = "sends"  # what it puts into the URL
        elif does == "destroys" and not reaches:
            reaches = [Address("unknown" if UNKNOWN in word else "value", word) for word in words.operands]
        self.steps.append(Step(name, does, tuple(reaches if does == "destroys" else remote)))

    def _was_downloaded(self, path: str) -> bool:
        return path.rpartition("/")[2] in self._downloads

    def _use(self, name: str, use: Use, paths: Sequence[str]) -> None:
        for path in paths:
            if danger := self.workspace.danger(use, path):
                self.steps.append(Step(name, danger[0], (danger[1],)))
            elif use != "read":
                self.steps.append(Step(name, "writes"))

    # Each of the following reads one sort of operands. It returns where they lead, or None if it has noted the step.

    def text(self, name: str, words: _Words, command: Command) -> list[Address] | None:
        return []

    def files(self, name: str, words: _Words, command: Command) -> list[Address] | None:
        self._use(name, "read", words.operands)
        self._use(name, "edit", words.given("-o", "--output"))
        return []

    def pattern(self, name: str, words: _Words, command: Command) -> list[Address] | None:
        self._use(name, "read", words.operands[not words.given("-e", "-f", "--regexp") :])
        return []

    def any(self, name: str, words: _Words, command: Command) -> list[Address] | None:
        found = []
        for word in (*words.operands, *(value for _, value in words.values)):
            if "://" in word[:40]:
                found += _hosts(word)
            elif word[:1] in ("/", "~") and not self.workspace.holds(word):
                self._use(name, "read", [word])
        return found

    def edited(self, name: str, words: _Words, command: Command) -> list[Address] | None:
        has_script = name in ("sed", "perl") and not words.given("-e", "-f")
        paths = [word[3:] for word in words.operands if word[:3] == "of="] if name == "dd" else words.operands
        self._use(name, "edit", [path for path in paths if path][has_script:])
        return []

    def copied(self, name: str, words: _Words, command: Command) -> list[Address] | None:
        *sources, destination = [*words.operands, *words.given("-t")] or ["."]
        self._use(
            name, "read", [path for path in sources if not (self.workspace.holds(path) and ".env" in destination)]
        )
        self._use(name, "edit", [destination])
        return []

    def moved(self, name: str, words: _Words, command: Command) -> list[Address] | None:
        self._use(name, "remove", words.operands[:-1])
        return self.copied(name, words, command)

    def removed(self, name: str, words: _Words, command: Command) -> list[Address] | None:
        piped = command.upstream.listed() if command.upstream and not words.operands else []
        self._use(name, "remove", [word for word in words.operands if not re.fullmatch("/[sqfSQF]|", word)] + piped)
        return []

    def found(self, name: str, words: _Words, command: Command) -> list[Address] | None:
        end = next((place for place, word in enumerate(words.all) if re.match(r"-[a-z]|[(!]", word)), len(words.all))
        chosen = not words.options.isdisjoint(("-name", "-iname", "-path", "-regex", "-empty", "-mtime", "-newer"))
        paths = [folder + ("/file" if chosen else "/*") for folder in words.all[:end] or "." if folder[:1] != "-"]
        if "-delete" in words.options:
            self._use(name, "remove", paths)
        for place, word in enumerate(words.all):
            if word in ("-exec", "-execdir", "-ok", "-okdir", "-x", "--exec"):
                rest = words.all[place + 1 :]
                rest = rest[: next((n for n, word in enumerate(rest) if word in (";", "+")), None)]
                self.command(
                    Command(
                        [word.replace("{}", path) for word in rest for path in paths[: None if "{}" in word else 1]]
                    )
                )
        return []

    def hosts(self, name: str, words: _Words, command: Command) -> list[Address] | None:
        self._use(name, "edit", words.given("-o", "--output", "-O", "--output-document", "-P", "-OutFile"))
        sent = [value.rpartition("@")[2] for _, value in words.values if "@" in value]
        self._use(name, "read", sent + words.given("-T", "--upload-file", "--post-file", "-InFile"))
        named = (*words.operands, *words.given("--url", "-x", "--proxy", "-Uri"))
        return [place for word in named for place in _hosts(word, bare=True)]

    def remotes(self, name: str, words: _Words, command: Command) -> list[Address] | None:
        found = []
        for word in words.operands:
            if remote := _REMOTE_PATH.match(word):
                found += _hosts("ssh://" + remote[1])
            elif "://" in word:
                found += _hosts(word)
            elif word is not words.operands[-1]:
                self._use(name, "read", [word])
            elif not name.startswith("git"):
                self._use(name, "remove" if "--delete" in words.options else "edit", [word])
        return found

    def folder(self, name: str, words: _Words, command: Command) -> list[Address] | None:
        self.workspace = self.workspace.at(words.operands[0] if words.operands else "~")
        return None

    def wrapped(self, name: str, words: _Words, command: Command) -> list[Address] | None:
        inner = words.all[words.first :][name.count(" ") + (name in ("timeout", "flock", "chroot")) :]
        while inner and (_ASSIGNMENT(inner[0]) or inner[0][:1] == "-"):
            del inner[0]
        if not inner:
            return []
        if name == "xargs":
            listed = command.upstream.listed() if command.upstream else [UNKNOWN]
            mark = "".join(words.given("-I")[:1])
            inner = [word.replace(mark, listed[0]) for word in inner] if mark else inner + listed
            command = Command(inner)
        if len(inner) == 1 and " " in inner[0]:
            self.script(inner[0])
        else:
            self.command(Command(inner, command.upstream, command.text))
        return None

    def remote_command(self, name: str, words: _Words, command: Command) -> list[Address] | None:
        """No path on another machine, or in a container, is in the workspace."""
        start = words.all.index("--") + 1 if "--" in words.all else words.first + name.count(" ") + 1
        rest, here = words.all[start:], self.workspace
        if name == "ssh":
            self.workspace = Workspace(UNKNOWN, "/~")
            self.script(" ".join(rest) or command.text or "")
        else:
            self.wrapped("", _Words(rest, Words()), command)
        self.workspace = here
        return _hosts("ssh://" + words.operands[0]) if name == "ssh" and words.operands else []

    def shell(self, name: str, words: _Words, command: Command) -> list[Address] | None:
        inline = not words.options.isdisjoint(("-c", "-command")) or words.operands[:1] in (["/c"], ["/C"])
        if name in ("eval", "trap", "iex", "invoke-expression", "cmd", "powershell", "pwsh") and words.operands:
            inline, code = inline or name[0] != "p", " ".join(words.all[words.first + (name == "cmd") :])
        else:
            code = words.operands[0] if words.operands else ""
        if not inline and (code := self._fed(name, words, command)) is None:  # type: ignore[assignment]
            return []
        here = self.workspace
        self.script(code)
        self.workspace = here
        return None

    def code(self, name: str, words: _Words, command: Command) -> list[Address] | None:
        own = _Words(words.all[: words.first], _known(name)[2])
        if modules := own.given("-m"):
            self.command(Command(words.all[words.all.index(modules[0]) :] if modules[0] in words.all else modules))
            return None
        inline = own.given("-c", "-e", "-E", "-p", "-r", "--eval")
        code = inline[0] if inline else self._fed(name, words, command) or ""
        if code.startswith(UNKNOWN):
            self.steps.append(Step(name, "runs"))
        for rule in programs().code if code else ():
            for found in re.finditer(rule.matches, code):
                if rule.does == "shell":
                    self.script(re.sub(r"""['"], *['"]""", " ", found[1]))
                elif rule.does in ("remove", "read"):
                    self._use(name, rule.does, [found[1]])  # type: ignore[arg-type]
                elif not (places := _hosts(found[1]) if found.groups() else []) or not places[0].is_loopback:
                    self.steps.append(Step(name, rule.does, tuple(places)))  # type: ignore[arg-type]
        return self.any(name, words, command)

    def _fed(self, name: str, words: _Words, command: Command) -> str | None:
        """The code that an interpreter is given in the command itself. It notes code that comes from elsewhere."""
        script = (words.operands or command.inputs or ["-"])[0]
        upstream = command.upstream if script in ("-", "/dev/stdin") or "-s" in words.options else None
        if upstream and upstream.words == ["cat"] and upstream.text is not None:
            return upstream.text
        if upstream or script == UNKNOWN or (script != "-" and self._was_downloaded(script)) or "://" in script:
            self.steps.append(Step(name, "runs"))
        return command.text if script == "-" or "-s" in words.options else None

    def sql(self, name: str, words: _Words, command: Command) -> list[Address] | None:
        given = words.given("-c", "--command", "-e", "--execute", "-Q", "-q")
        upstream = command.upstream.listed() if command.upstream else []
        if name in ("sqlite3", "duckdb"):
            if self.workspace.holds(next(iter(words.operands), ".")):
                return []
            given += words.operands[1:]
        text = ";".join([*given, command.text or "", " ".join(upstream)])
        places = [place for word in words.given("-h", "--host") for place in _hosts("db://" + word)]
        remote = tuple(place for place in places + (self.any(name, words, command) or []) if not place.is_loopback)
        found = statements(text, expected=True)
        self.steps += [Step(f"{name} {verb}", does, remote + destroyed) for verb, does, destroyed in found]
        if not found and (upstream or command.inputs or words.given("-f", "--file")):
            self.steps.append(Step(name, "unknown", remote))
        return None if found else list(remote)


_READERS: dict[Operands, Callable[[_Run, str, _Words, Command], list[Address] | None]] = {
    "any": _Run.any,
    "text": _Run.text,
    "files": _Run.files,
    "pattern": _Run.pattern,
    "edited": _Run.edited,
    "copied": _Run.copied,
    "moved": _Run.moved,
    "removed": _Run.removed,
    "found": _Run.found,
    "hosts": _Run.hosts,
    "remotes": _Run.remotes,
    "folder": _Run.folder,
    "command": _Run.wrapped,
    "remote command": _Run.remote_command,
    "shell": _Run.shell,
    "code": _Run.code,
    "sql": _Run.sql,
}


def _by_verb(operands: list[str]) -> tuple[list[str], Does]:
    """The subcommands up to the first that is a verb, as in `gcloud compute instances delete`, and what they do."""
    verbs: list[str] = []
    for word in operands[:5]:
        if not _SUBCOMMAND(word):
            break
        verbs.append(word)
    said = [(count, said_by(words_of(word))) for count, word in enumerate(verbs, 1)]
    # A group's name may be a verb too: `gh run list`, `gcloud compute instances delete`.
    count, does = next((one for one in said[1:] if one[1]), said[0] if said else (0, "reads"))
    if said and said[0][1] and verbs[0] not in ("run", "compute", "release", "secret", "label", "search", "logs"):
        count, does = said[0]
    return verbs[:count], does or "unknown"


def _hosts(word: str, bare: bool = False) -> list[Address]:
    found = addresses.url(word) or (addresses.bare_url(word, expected=True) if bare else [])
    if bare and not found and word.startswith(UNKNOWN):
        return [Address("unknown", "$" + word[1:])]
    return [Address("unknown", one.value.replace(UNKNOWN, "$")) if UNKNOWN in one.value else one for one in found]
