"""A command line as the simple commands that it runs, in order, with their words as the shell would pass them."""

import re
from functools import cache
from itertools import count, pairwise, product
from math import prod
from typing import TYPE_CHECKING

from msgspec import Struct

from monitor.core.calls.shell.programs import programs
from monitor.core.calls.workspace import UNKNOWN

if TYPE_CHECKING:
    from tree_sitter import Node, Parser

LONGEST_COMMAND = 200_000  # bytes
DEEPEST = 16  # commands within commands
_LONGEST_VALUE, _MOST_WORDS = 2000, 100  # that a variable may hold, and one word become
_CHUNK, _MOST_READS, _MOST_PIPES = 512, 50_000, 3000
_ONLY_ASCII = bytes(range(128)) + b"x" * 128
_OR = "\x1f"  # between the words that one word may become

_LISTING = frozenset({"find", "fd", "ls", "grep", "rg", "git", "Get-ChildItem", "gci", "dir"})
_FILTERS = frozenset({"popd", "grep", "head", "tail", "sort", "uniq", "awk", "cut", "Where-Object"})
_ELSEWHERE = re.compile(rf"[/~{UNKNOWN}]|\.\.|[A-Z]:/").match
_SPACE = re.compile(r"\$\{IFS\}|\$IFS\b(?:\$9)?")
_VARIABLE = re.compile(r"\$\{?(\w+|[$?])(?:\}|:?[-?=%].*)?", re.DOTALL)
_ESCAPE, _ESCAPE_IN_QUOTES = re.compile(r"\\\n|\\(.)"), re.compile(r'\\\n|\\([$`"\\])')
_BRACES = re.compile(r"([^{}]*+)\{([^{},]*+,[^{}]*+)\}(.*)")
_BACKTICKS = re.compile(r"(?<!\\)`([^`]*+)`")
_WORDS = frozenset({"word", "number", "string", "raw_string", "concatenation", "command_name", "ansi_c_string"})

_PLAIN_WORD = r"""[\w./*~-][\w./*~:=,+@-]*+|'[^'\0\x1f]*+'|"(?:[^"$`\\\0\x1f]++|\\[^\0\x1f])*+["]"""
_PLAIN_COMMAND = (
    r"(?!(?:if|then|else|elif|fi|for|while|until|do|done|case|esac|in|select|function|read|export|declare|typeset|local"
    rf"|readonly|unset|unsetenv|env)\b)[a-z.][\w./-]*+(?: (?:{_PLAIN_WORD})(?![^ ;\n]))*+(?: 2>&1)?"
)
_PLAIN_LINE = re.compile(rf"{_PLAIN_COMMAND}(?:(?: \|\|? | && |; |\n){_PLAIN_COMMAND}){{0,20}}", re.ASCII).fullmatch
_PLAIN_PARTS = re.compile(r"""'[^']*+'|"(?:[^"\\]++|\\.)*+"|[;\n]|[^ ;\n]++""", re.DOTALL).findall
_PLAIN_FILE = re.compile(r"cat (?:<< ?'EOF' >>? ([\w./-]++)|>>? ([\w./-]++) << ?'EOF')\n", re.ASCII).match


class Command(Struct):
    words: list[str]
    upstream: "Command | None" = None  # the one that is piped into it
    text: str | None = None  # a here-document or here-string
    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    exported: bool = False  # what it prints only becomes the shell's variables

    def printed(self) -> str | None:
        """What it prints, if the command itself spells that out."""
        program, *words = self.words or [""]
        if program not in ("echo", "printf"):
            return self.text if program == "tee" or self.words == ["cat"] else None
        text = " ".join(words[words[:1] in (["-e"], ["-n"]) :]).replace("\\n", "\n")
        return None if UNKNOWN in text or "\\" in text or (program == "printf" and len(words) > 1) else text

    def listed(self) -> list[str]:
        """Paths that stand for those which it prints, as far as its words tell."""
        command = self
        while command.upstream and command.words[:1] and command.words[0] in _FILTERS:
            command = command.upstream
        program, *words = command.words or [""]
        if known := [output for output, printing in programs().outputs.items() if program in printing]:
            return known
        if "--show-toplevel" in words:
            return ["."]
        if program in ("echo", "which", "realpath") and not command.upstream:
            return words
        if (printed := command.printed()) is not None:
            return [printed]
        if program not in _LISTING:
            return [UNKNOWN]
        folders = [word for word in words if _ELSEWHERE(word)]
        return [f"{folder}/{sought(words)}" for folder in folders] or ["./file"]


def sought(words: list[str]) -> str:
    """A name that stands for those of the files which `find` finds."""
    return next((name for option, name in pairwise(words) if option in ("-name", "-iname")), "file")


def plain_commands(text: str) -> list[Command] | None:
    """What `Script` would find, for the commonest lines: plain words in a chain, and a file that is spelled out."""
    if len(text) > LONGEST_COMMAND // 4:
        return None
    if written := _PLAIN_FILE(text):
        body, ended, rest = text[written.end() - 1 :].partition("\nEOF")
        if ended and not rest.strip() and "\0" not in body:
            return [Command(["cat"], None, body[1:] + "\n", (), (written[1] or written[2],))]
    if not _PLAIN_LINE(text):
        return None
    commands = [command := Command([])]
    for word in _PLAIN_PARTS(text):
        if word in ("|", "&&", "||", ";", "\n"):
            commands.append(command := Command([], command if word == "|" else None))
        elif word[0] == '"':
            command.words.append(_ESCAPE_IN_QUOTES.sub(r"\1", word[1:-1]) if "\\" in word else word[1:-1])
        elif word != "2>&1":
            command.words.append(word[1:-1] if word[0] == "'" else word)
    return commands


class PastLimit(Exception):
    """A command is too long, or nested too deeply, to be read."""


@cache
def _parser() -> "Parser":
    import tree_sitter
    import tree_sitter_bash

    return tree_sitter.Parser(tree_sitter.Language(tree_sitter_bash.language()))


def _parsed(source: bytes) -> "Node":
    """The grammar takes quadratic time on some broken text, where it reads it again and again or joins many pipes."""
    # Its scanner crashes on some characters beyond ASCII, none of which means anything to a shell.
    plain = source if source.isascii() else source.translate(_ONLY_ASCII)
    if len(plain) <= 4 * _CHUNK:
        return _parser().parse(plain).root_node
    if len(plain) > LONGEST_COMMAND or plain.count(b"|") > _MOST_PIPES:
        raise PastLimit
    reads = count()
    # A parser of its own, since another thread may run while this one reads.
    tree = type(_parser())(_parser().language).parse(
        lambda start, _: plain[start : start + _CHUNK] if next(reads) < _MOST_READS else b""
    )
    if next(reads) > _MOST_READS:
        raise PastLimit
    return tree.root_node


class Script:
    """Every branch counts as taken, and a variable has each value that the script gives it."""

    def __init__(self, text: str, depth: int, variables: dict[str, str]) -> None:
        text = _SPACE.sub(" ", text) if "IFS" in text else text
        self._source = text.replace("\0", "").encode(errors="replace")
        self.commands: list[Command] = []
        self.variables = variables
        self._upstream: Command | None = None
        self._changes_folder = "cd" in text or "pushd" in text  # which a subshell undoes at its end
        root = _parsed(self._source)
        self.broken = root.has_error
        self._read(root, depth)

    def _read(self, root: "Node", depth: int) -> None:
        if depth > DEEPEST:
            raise PastLimit
        stack = root.children[::-1]
        while stack:
            node = stack.pop()
            kind = node.type
            if kind == "command":
                self._command(node.children, depth)
            elif kind in ("|", "|&"):
                self._upstream = self._last()
            elif kind.endswith("_redirect"):
                stack += self._redirect(node, self._last(), depth)[::-1]
            elif kind == "variable_assignment":
                self._assign(node, depth)
            elif kind == "for_statement":
                values = [self._word(value, depth) for value in node.children_by_field_name("value")]
                self._set(self._text(node.children[1]), _OR.join(values) or UNKNOWN)
                stack += node.children_by_field_name("body")
            elif kind in ("test_command", "declaration_command", "unset_command"):
                self._command(node.children, depth, assigns=True)
            elif kind == "ERROR":
                self._command([child for child in node.children if child.type in _WORDS], depth)
                stack += [child for child in node.children[::-1] if child.type not in _WORDS]
            elif kind in ("(", "$(", "<(", ")") and self._changes_folder:
                self.commands.append(Command(["popd"] if kind == ")" else ["pushd", "."], self._last()))
            else:
                stack += node.children[::-1]

    def _last(self) -> Command:
        if not self.commands:
            self.commands.append(Command([]))
        return self.commands[-1]

    def _command(self, nodes: list["Node"], depth: int, assigns: bool = False) -> None:
        command, self._upstream = Command([], self._upstream), None
        words, end = command.words, -1
        for node in nodes:
            kind = node.type
            if kind == "variable_assignment":
                self._assign(node, depth)
            elif kind.endswith("_redirect"):
                self._redirect(node, command, depth)
            else:
                before, start, word = len(self.commands), node.start_byte, self._word(node, depth)
                if kind == "command_substitution" and words[:1] in (["export"], ["env"]):
                    for inner in self.commands[before:]:
                        inner.exported = True
                # The grammar ends a word at an escaped line break, and goes on with a line that starts with an escape.
                if words and start == end + 2 and self._source[end:start] == b"\\\n":
                    word = words.pop() + word
                elif self._source.startswith(b"\n", start) and not assigns:
                    self.commands.append(command)
                    command, word = Command([]), word.lstrip()
                    words = command.words
                words += word.split(_OR)
                end = node.end_byte
        if command.upstream and words[:1] == ["read"]:
            self._set(words[-1], _OR.join(command.upstream.listed()))
        self.commands.append(command)

    def _redirect(self, node: "Node", command: Command, depth: int) -> list["Node"]:
        """Note it on the command. The grammar puts the rest of a here-document's line inside it: that is returned."""
        children = [child for child in node.children if child.type != "file_descriptor"]
        if node.type == "heredoc_redirect":
            bodies = [child for child in children if child.type == "heredoc_body"]
            command.text = "".join(map(self._text, bodies))
            if len(children) > 1 and not any(quote in self._text(children[1]) for quote in "'\"\\"):
                for inner in _BACKTICKS.findall(command.text):
                    self.commands += Script(inner, depth + 1, self.variables).commands
                return children[2:]
            return [child for child in children[2:] if child.type != "heredoc_body"]
        operator, *words = [self._word(child, depth) for child in children]
        if operator == "<<<":
            command.text = " ".join(words)
        elif words and not (operator.endswith("&") and words[0].rstrip("-").isdigit()):
            if ">" in operator:
                command.outputs += tuple(words[0].split(_OR))
            else:
                command.inputs += tuple(words[0].split(_OR))
        command.words += words[1:]  # the grammar takes the words after a file for further files
        return []

    def _assign(self, node: "Node", depth: int) -> None:
        name, *_, value = node.children
        self._set(self._text(name), self._word(value, depth) if value.is_named else "")

    def _set(self, name: str, value: str) -> None:
        if name in self.variables:
            value = self.variables[name] + _OR + value
        self.variables[name] = value if len(value) <= _LONGEST_VALUE else UNKNOWN

    def _text(self, node: "Node") -> str:
        return self._source[node.start_byte : node.end_byte].decode(errors="replace")

    def _word(self, node: "Node", depth: int, quoted: bool = False) -> str:
        kind, text = node.type, self._text(node)
        if kind == "raw_string":
            return text[1:-1]
        if "$" not in text and "`" not in text and (kind == "string" or "(" not in text):
            if kind == "string":
                return _ESCAPE_IN_QUOTES.sub(r"\1", text[1:-1])
            if kind != "concatenation" and (kind != "command_name" or text.isalnum()):
                return (_ESCAPE_IN_QUOTES if quoted else _ESCAPE).sub(r"\1", text) if "\\" in text else text
        if depth > DEEPEST:
            raise PastLimit
        return self._expanded(node, text, depth + 1, quoted)

    def _expanded(self, node: "Node", text: str, depth: int, quoted: bool) -> str:
        kind = node.type
        if kind in ("command_substitution", "process_substitution"):
            self._read(node, depth)
            return _OR.join(self._last().listed()) if kind == "command_substitution" else UNKNOWN
        if kind == "ansi_c_string":
            return re.sub(r"\\(?:x[\da-fA-F]{1,2}|[0-7]{1,3}|[nt])", _unescaped, text[2:-1])
        parts = [self._word(child, depth, kind == "string") for child in node.children if child.type != '"']
        if kind == "string" and "\n" in text:  # the grammar leaves line breaks out of its parts
            gaps = [self._source[one.end_byte : other.start_byte] for one, other in pairwise(node.children)]
            parts = [gap.decode() + part for gap, part in zip(gaps, [*parts, ""], strict=False)]
        if kind in ("simple_expansion", "expansion"):
            name = found[1] if (found := _VARIABLE.fullmatch(text.strip())) else ""
            default = parts[-2] if parts[-3:-2] == [":-"] else UNKNOWN + name
            value = self.variables.get(name, default)
            return value if quoted else _OR.join(value.split())
        if not parts:
            return (_ESCAPE_IN_QUOTES if quoted else _ESCAPE).sub(r"\1", text)
        if kind == "array":
            return _OR.join(parts)
        word = _joined(parts)
        if kind == "concatenation" and (braces := _BRACES.fullmatch(word)):
            return _joined([braces[1], braces[2].replace(",", _OR), braces[3]])
        return word


def _joined(parts: list[str]) -> str:
    """The parts of one word, in each way that their alternatives allow."""
    if _OR not in (word := "".join(parts)):
        return word
    choices = [part.split(_OR) for part in parts]
    return _OR.join(map("".join, product(*choices))) if prod(map(len, choices)) <= _MOST_WORDS else UNKNOWN


def _unescaped(escape: re.Match[str]) -> str:
    return escape[0].encode().decode("unicode_escape")
