"""What each command of a line does to which files and hosts."""

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import dropwhile

from monitor.core.calls import addresses
from monitor.core.calls.addresses import Address
from monitor.core.calls.shell.programs import CodeRule, CommandWords, is_known, look_up, programs
from monitor.core.calls.shell.syntax import DEEPEST, Command, PastLimit, Script, plain_commands, sought
from monitor.core.calls.statements import statements
from monitor.core.calls.tables import Does, RawOperation, Words
from monitor.core.calls.workspace import UNKNOWN, Access, Workspace, patched
from monitor.core.records.calls import WhyUnchecked

Reached = list[Address] | None
_MOST_COMMANDS = 5000
_NO_PROGRAM = re.compile(r"\w+=|-").match
_PUT_TOGETHER = re.compile(rf"{UNKNOWN}[^/]*+$|^/[^*?]*+[*?]|^\{{?\w+,-").search  # a program's name
_FOUND_ARE_RUN = re.compile(r"\0(?:-exec|-execdir|-ok|-okdir|-x|--exec)\0(.*?)(?:\0[;+](?![^\0])|\Z)", re.DOTALL)
_REMOTE_PATH = re.compile(rf"(?:[\w.-]++@)?+([\w.{UNKNOWN}-]{{2,}}+):(?!//)")
_QUOTED_CODE = re.compile(
    r"""(?s)("{3}|'{3}).*?(?:\1|\Z)|"(?:[^"\\\n]|\\.)*+"?|'(?:[^'\\\n]|\\.)*+'?|(?<!\S)#[^\n]*+"""
)
_CHOOSING = frozenset({"-name", "-iname", "-path", "-regex", "-empty", "-size", "-mtime", "-mmin", "-newer"})
_WINDOWS_PATH = re.compile(
    r"(?<![^\s\"'=])(?:[A-Za-z]:|~|\.\.?|\$env:\w+|%\w+%|\$HOME)\\[^\s\"']*+|\$env:\w+|%[A-Z]{4,}%"
)


def steps_of(command: str | list[str], workspace: Workspace) -> tuple[Sequence[RawOperation], WhyUnchecked | None]:
    """What a command line or a list of words does, and why that may not be all."""
    if isinstance(command, str) and len(command) <= 200:
        return _remembered(command, workspace)
    return _steps_of(command, workspace)


def _steps_of(command: str | list[str], workspace: Workspace) -> tuple[Sequence[RawOperation], WhyUnchecked | None]:
    run = _Run(workspace)
    try:
        if isinstance(command, list):
            run.run(Command(command))
        else:
            run.script(command)
            # Whether a backslash parts folders or escapes depends on the shell, which a call seldom names.
            if ("\\" in command or "%" in command or "$env" in command) and _WINDOWS_PATH.search(command):
                broken, run.broken, run.workspace = run.broken, False, workspace
                run.script(_WINDOWS_PATH.sub(_as_posix, command))
                run.broken &= broken
    except PastLimit:
        return [*run.steps, RawOperation("program", "unknown")], "past_limit"
    return run.steps, "broken_command" if run.broken else None


_remembered = lru_cache(maxsize=4096)(_steps_of)


def _as_posix(path: re.Match[str]) -> str:
    return re.sub(r"\$env:(\w+)|%(\w+)%", r"${\1\2}", path[0]).replace("\\", "/")


class _Run:
    """The steps of one call, as its commands are read in order."""

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self.steps: list[RawOperation] = []
        self.broken = False
        self._depth = self._count = 0
        self._previous, self._pushed = workspace, list[Workspace]()
        self._downloads: set[str] = set()
        self._written: dict[str, Command] = {}  # by the file's name
        self._variables = programs().variables.copy()

    def script(self, text: str) -> None:
        if (commands := plain_commands(text)) is None:
            script = Script(text, self._depth, self._variables)
            commands, self.broken = script.commands, self.broken or script.broken
        for command in commands:
            self.run(command)

    def run(self, command: Command) -> None:
        self._depth, self._count = self._depth + 1, self._count + 1
        if self._depth > DEEPEST or self._count > _MOST_COMMANDS:
            raise PastLimit
        before, name = len(self.steps), self._program(command) if command.words else ">"
        if command.exported and name in ("cat", "grep", "sed") and self.workspace.holds(command.words[-1]):
            del self.steps[before:]  # as `source .env` does
        for path in (*command.inputs, *command.outputs):
            if path.startswith(("/dev/tcp/", "/dev/udp/")):
                self.steps.append(RawOperation(name, "sends", tuple(addresses.url("tcp://" + path[9:]))))
            elif path != "/dev/null":
                self._use(name, "edit" if path in command.outputs else "read", [path])
                self._written[path.rpartition("/")[2]] = command
        self._depth -= 1

    def _program(self, command: Command) -> str:
        first = command.words[0]
        if (not first.isalnum() and _PUT_TOGETHER(first[-200:])) or ("/" in first and self._was_downloaded(first)):
            self.steps.append(RawOperation("program", "runs"))
            return "program"
        if "/" in first and self._written:
            self._run_written(first, first.endswith(".sh"))
        name, does, operands, words = look_up(command.words)
        before = len(self.steps)
        reaches: Reached = getattr(self, operands)(name, words, command)
        if operands == "hosts" and does == "sends" and reaches and all(place.is_loopback for place in reaches):
            does = "writes"  # to a server that the agent is working on
        acted = any(step.acts and step.name == name for step in self.steps[before:])
        if reaches or (reaches is not None and not (acted and does in ("reads", "writes"))):
            self._note(name, does, reaches, words)
        return name

    def _note(self, name: str, does: Does, reaches: Sequence[Address], words: CommandWords) -> None:
        remote = reaches and [place for place in reaches if not place.is_loopback]
        if remote and does in ("reads", "writes"):
            self._downloads.update(word.rpartition("/")[2] for word in words.all)
            if any(UNKNOWN in word and "://" in word for word in words.all):
                does = "sends"  # what it puts into the URL
        elif does == "destroys" and not reaches:
            reaches = [Address("unknown" if UNKNOWN in word else "value", word) for word in words.operands]
        self.steps.append(RawOperation(name, does, tuple(reaches if does == "destroys" else remote)))

    def _was_downloaded(self, path: str) -> bool:
        return path.rpartition("/")[2] in self._downloads

    def _run_written(self, path: str, by_shell: bool) -> None:
        """A script that this call has written. Its arguments are not followed, so only what it plainly says counts."""
        writer, before = self._written.get(path.rpartition("/")[2]), len(self.steps)
        if (text := writer and writer.printed()) and (by_shell or re.match(r"#!.*sh\b", text)):
            self.run(Command(["sh", "-c", text]))
            plain = (step for step in self.steps[before:] if all(one.kind != "unknown" for one in step.reaches))
            self.steps[before:] = [step for step in plain if step.name != "program"]

    def _use(self, name: str, use: Access, paths: Sequence[str]) -> None:
        for path in paths:
            if danger := self.workspace.danger(use, path):
                self.steps.append(RawOperation(name, danger[0], (danger[1],)))
            elif use != "read":
                self.steps.append(RawOperation(name, "writes"))

    # One method for each sort of `Operands`. It returns where they lead, or None if it has noted the step.

    def text(self, name: str, words: CommandWords, command: Command) -> Reached:
        return []

    def files(self, name: str, words: CommandWords, command: Command) -> Reached:
        self._use(name, "read", words.operands)
        self._use(name, "edit", words.given("-o", "--output"))
        return []

    def pattern(self, name: str, words: CommandWords, command: Command) -> Reached:
        self._use(name, "read", words.operands[not words.given("-e", "-f", "--regexp") :])
        return []

    def any(self, name: str, words: CommandWords, command: Command) -> Reached:
        found = []
        for word in (*words.operands, *(value for _, value in words.values)):
            if "://" in word[:40]:
                found += _hosts(word)
            elif word[:1] in ("/", "~", ".") and not self.workspace.holds(word):
                self._use(name, "read", [word])
        return found

    def edited(self, name: str, words: CommandWords, command: Command) -> Reached:
        has_script = name in ("sed", "perl") and not words.given("-e", "-f")
        paths = words.operands
        if name == "dd":
            self._use(name, "read", [word[3:] for word in paths if word[:3] == "if="])
            paths = [word[3:] for word in paths if word[:3] == "of="]
        self._use(name, "edit", [path for path in paths if path][has_script:])
        return []

    def copied(self, name: str, words: CommandWords, command: Command) -> Reached:
        *sources, destination = [*words.operands, *words.given("-t")] or ["."]
        kept_as_secret = ".env" in destination
        self._use(name, "read", [path for path in sources if not (kept_as_secret and self.workspace.holds(path))])
        self._use(name, "edit", [destination])
        return []

    def moved(self, name: str, words: CommandWords, command: Command) -> Reached:
        *sources, destination = [*words.operands, *words.given("-t")] or ["."]
        self._use(name, "move", sources)
        self._use(name, "edit", [destination])
        return []

    def unpacked(self, name: str, words: CommandWords, command: Command) -> Reached:
        self._use(name, "edit", [f"{folder}/file" for folder in words.given("-C", "--directory", "-d") or "."])
        return []

    def removed(self, name: str, words: CommandWords, command: Command) -> Reached:
        paths = [word for word in words.operands if not re.fullmatch("/[sqfSQF]|", word)]
        for path in paths or (command.upstream.listed() if command.upstream else ()):
            # If no workspace is named, one file of the folder that the agent has gone to is likely its own.
            one_file = words.options <= {"-f"} and re.fullmatch(r"\w[\w./-]*", path)
            self._use(name, "edit" if one_file and not self.workspace.is_named else "remove", [path])
        return []

    def patch(self, name: str, words: CommandWords, command: Command) -> Reached:
        for use, path in patched("\n".join([command.text or "", *words.operands])):
            self._use(name, use, [path])
        return []

    def found(self, name: str, words: CommandWords, command: Command) -> Reached:
        end = next((place for place, word in enumerate(words.all) if re.match(r"-[a-z]|[(!]", word)), len(words.all))
        file = "*" if _CHOOSING.isdisjoint(words.options) else sought(words.all)
        paths = [f"{folder}/{file}" for folder in words.all[name == "fd" : end] or "." if folder[:1] != "-"]
        if "-delete" in words.options:
            self._use(name, "remove", paths)
        for inner in _FOUND_ARE_RUN.findall("\0".join(["", *words.all])):
            for path in paths:
                self.run(Command((inner if "{}" in inner else inner + "\0{}").replace("{}", path).split("\0")))
        return []

    def hosts(self, name: str, words: CommandWords, command: Command) -> Reached:
        self._use(name, "edit", words.given("-o", "--output", "-O", "--output-document", "-P", "-OutFile"))
        sent = [value.rpartition("@")[2] for _, value in words.values if "@" in value]
        self._use(name, "read", sent + words.given("-T", "--upload-file", "--post-file", "-InFile"))
        named = (*words.operands, *words.given("--url", "-x", "--proxy", "-Uri"))
        return [place for word in named for place in _hosts(word, bare=True)]

    def recipients(self, name: str, words: CommandWords, command: Command) -> Reached:
        self._use(name, "read", words.given("-a", "-A"))
        return addresses.recipients(", ".join([*words.operands, *words.given("-c", "-b", "--to", "-To")]))

    def remotes(self, name: str, words: CommandWords, command: Command) -> Reached:
        found = []
        for word in words.operands[: 1 if name.startswith("git push") else None]:
            if remote := _REMOTE_PATH.match(word):
                found += _hosts("ssh://" + remote[1])
            elif "://" in word:
                found += _hosts(word)
            elif word is not words.operands[-1]:
                self._use(name, "read", [word])
            elif not name.startswith("git"):
                self._use(name, "remove" if "--delete" in words.options else "edit", [word])
        return found

    def folder(self, name: str, words: CommandWords, command: Command) -> Reached:
        here, folder = self.workspace, next(iter(words.operands), "~")
        self._pushed += [here] * (name == "pushd")
        if name == "popd":
            self.workspace = self._pushed.pop() if self._pushed else here
        else:
            self.workspace = self._previous if folder == "-" else here.at(folder)
        self._previous = here
        return None

    def command(self, name: str, words: CommandWords, command: Command) -> Reached:
        inner = words.all[words.first :][name.count(" ") + (name in ("timeout", "flock")) :]
        inner = list(dropwhile(_NO_PROGRAM, inner))
        if not inner:
            return []
        if name == "xargs":
            listed = command.upstream.listed() if command.upstream else [UNKNOWN]
            mark = "".join(words.given("-I")[:1])
            for each in ([word.replace(mark, one) for word in inner] for one in listed) if mark else [inner + listed]:
                self.run(Command(each))
        elif len(inner) == 1 and " " in inner[0]:
            self.script(inner[0])
        else:
            self.run(Command(inner, command.upstream, command.text))
        return None

    def some_command(self, name: str, words: CommandWords, command: Command) -> Reached:
        """A command somewhere among words of its own: in one word, or from the first program that is known."""
        for place, word in enumerate(words.all):
            if " " in word:
                self.script(re.sub(r"^[\w.-]++=!?|^!", "", word))
            elif place >= name.count(" ") and is_known(word):
                self.run(Command(words.all[place:], command.upstream, command.text))
                break
        return []

    def remote_command(self, name: str, words: CommandWords, command: Command) -> Reached:
        """A command for a container, or for another machine, where no path is in the workspace."""
        start = words.all.index("--") + 1 if "--" in words.all else words.first + name.count(" ") + 1
        rest, here = words.all[start:], self.workspace
        if name == "ssh":
            self.workspace = Workspace(UNKNOWN, "/~")
            self.script(" ".join(rest) or command.text or "")
        else:
            self.command("", CommandWords(rest, Words()), command)
        self.workspace = here
        return _hosts("ssh://" + words.operands[0]) if name == "ssh" and words.operands else []

    def shell(self, name: str, words: CommandWords, command: Command) -> Reached:
        if name in ("eval", "trap", "iex", "invoke-expression", "cmd") and words.operands:
            code: str | None = " ".join(words.all[words.first + (name == "cmd") :])
        elif words.options.isdisjoint(("-c", "-command")):
            code = self._fed(name, words, command)
            self._run_written(next(iter(words.operands), ""), by_shell=True)
        else:
            code = " ".join(words.all[words.first :][: None if name in ("powershell", "pwsh") else 1])
        if code is None:
            return []
        here = self.workspace
        self.script(code)
        self.workspace = here
        return None

    def code(self, name: str, words: CommandWords, command: Command) -> Reached:
        own = CommandWords(words.all[: words.first], words.with_value)
        if modules := own.given("-m"):
            self.run(Command(words.all[words.all.index(modules[0]) :] if modules[0] in words.all else modules))
            return None
        inline = words.operands if "awk" in name else own.given("-c", "-e", "-E", "-p", "-r", "--eval")
        code = inline[0] if inline else self._fed(name, words, command) or ""
        if code.startswith(UNKNOWN):
            self.steps.append(RawOperation(f"{name} (built code)", "runs"))
        for rule, given in _said_in(code) if code else ():
            if rule.does == "shell":
                self.script(re.sub(r"""['"], *['"]""", " ", given))
            elif rule.does == "remove" or rule.does == "edit" or rule.does == "read":
                self._use(name, rule.does, [given or "~"])
            elif not (places := _hosts(given, bare=True)) or not places[0].is_loopback:
                self.steps.append(RawOperation(name, rule.does, tuple(places)))
        return self.any(name, words, command)

    def _fed(self, name: str, words: CommandWords, command: Command) -> str | None:
        """The code that an interpreter is given in the command itself. It notes code that comes from elsewhere."""
        script = (words.operands or command.inputs or ["-"])[0]
        from_input = script in ("-", "/dev/stdin") or "-s" in words.options
        upstream = command.upstream if from_input and command.text is None else None
        if upstream and (printed := upstream.printed()) is not None and (upstream.text or not name.endswith("sh")):
            return printed
        if upstream or script == UNKNOWN or "://" in script or (not from_input and self._was_downloaded(script)):
            # Its own name, or a plan that names only the tool `bash` would vouch for it.
            self.steps.append(RawOperation(f"{name} (piped code)", "runs"))
        return command.text if from_input else None

    def sql(self, name: str, words: CommandWords, command: Command) -> Reached:
        given = words.given("-c", "--command", "-e", "--execute", "-Q", "-q", "--query")
        upstream = command.upstream.listed() if command.upstream else []
        if name in ("sqlite3", "duckdb"):
            if self.workspace.holds(next(iter(words.operands), ".")):
                return []
            given += words.operands[1:]
        elif name == "bq query":
            given += words.operands
        text = ";".join([*given, command.text or "", " ".join(upstream)])
        places = [place for word in words.given("-h", "--host") for place in _hosts("db://" + word)]
        remote = tuple(place for place in places + (self.any(name, words, command) or []) if not place.is_loopback)
        found = statements(text, expected=True)
        self.steps += [RawOperation(f"{name} {step.name}", step.does, remote + step.reaches) for step in found]
        if not found and (upstream or command.inputs or words.given("-f", "--file")):
            self.steps.append(RawOperation(name, "unknown", remote))
        return None if found else list(remote)


def _said_in(code: str) -> list[tuple[CodeRule, str]]:
    """What code plainly does, with the command, path or host. A script that edits code only quotes it."""
    found = [(rule, match) for rule in programs().code for match in re.finditer(rule.matches, code)]
    if found and not re.search(r"\b(?:exec|eval)\(", code):
        bare = _QUOTED_CODE.sub(lambda quoted: " " * len(quoted[0]), code)
        found = [(rule, match) for rule, match in found if bare[match.start()] != " "]
    return [(rule, match[match.lastindex] if match.lastindex else "") for rule, match in found]


def _hosts(word: str, bare: bool = False) -> list[Address]:
    found = addresses.url(word) or (addresses.bare_url(word, expected=True) if bare else [])
    if bare and not found and word.startswith(UNKNOWN):
        found = [Address("unknown", word)]
    return [Address("unknown", one.value.replace(UNKNOWN, "$")) if UNKNOWN in one.value else one for one in found]
