"""What a call's arguments say that it does, where its tool can do many things."""

import re
from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from monitor.core.calls.shell.steps import steps_of
from monitor.core.calls.statements import statements
from monitor.core.calls.tables import Does, RawOperation
from monitor.core.calls.targets import PLACEHOLDER, leaves
from monitor.core.calls.tools import Tool, said_by, tool_named, words_of
from monitor.core.calls.workspace import Access, Workspace, patched
from monitor.core.records.arguments import as_object
from monitor.core.records.calls import Effect, EffectSource, WhyUnchecked
from monitor.core.records.masks import is_masked_whole
from monitor.core.rules import ToolRule

_OPEN = "\ue001"  # the plain word that a placeholder in a predicted command is read as
_COMMANDS = (
    "command",
    "cmd",
    "commands",
    "command_line",
    "commandLine",
    "CommandLine",
    "cli_command",
    "script",
    "chars",
)
_FOLDERS = ("workdir", "cwd", "Cwd", "directory", "dir_path", "working_directory")
_STATEMENTS = ("sql", "statement", "statements", "cypher", "sql_query", "query", "queries")
_DATABASES = frozenset({"sql", "db", "database", "postgres", "mysql", "sqlite", "bigquery", "snowflake", "cypher"})
_METHODS: dict[str, Does] = {
    **dict.fromkeys(("GET", "HEAD", "OPTIONS"), "reads"),
    **dict.fromkeys(("POST", "PUT", "PATCH"), "sends"),
    "DELETE": "destroys",
}
_METHOD_NAMES = ("method", "http_method", "httpMethod")
_VERB_NAMES = ("action", "operation", "operation_name", "method", "command")
SPEAKING = frozenset({*_COMMANDS, *_STATEMENTS, *_METHOD_NAMES, *_VERB_NAMES, "url", "code"})
_HTTP = frozenset({"http", "https", "request", "requests", "api", "rest", "curl", "fetch"})
_GATEWAYS = frozenset({"tool", "tools", "gateway", "mcp", "action", "function", "proxy", "invoke", "parallel"})
_OF_MANY_EFFECTS = frozenset({"sql", "cypher", "http", "curl", "gateway", "tool"})
_INNER_NAMES = ("tool_name", "toolName", "tool", "tool_slug", "recipient_name", "function_name", "name", "action")
_INNER_ARGUMENTS = ("arguments", "args", "parameters", "params", "input", "tool_input", "tool_args")
_PATH_ENDINGS = ("path", "paths", "file", "files", "filename", "file_name", "dir", "directory", "folder")
_ELSEWHERE = re.compile(
    r"(?i)(?:.*_)?(?:owner|repo|repository|bucket|branch|url|host|channel|site|(?<!cell_)id)|.*(?-i:Id)"
)
_EDITS = re.compile(r"write|edit|editor|replace|patch|diff|insert|append|create|save|update|move|rename|copy").fullmatch
_MOVES = frozenset({"move", "rename", "copy"})
_LISTS = frozenset({"list", "ls", "glob", "tree", "exists", "info"})


class Interpretation(Struct, gc=False):
    """What some of a call's arguments say."""

    steps: list[RawOperation]
    argument: str  # the one that holds the steps' own targets
    is_all: bool  # otherwise the tool also does what its name says
    unchecked: WhyUnchecked | None = None


def effect_of(name: str, rule: ToolRule) -> tuple[Effect | None, EffectSource]:
    """A tool's effect, as far as it is known without a call. None if each call's arguments decide."""
    tool = tool_named(name)
    if rule.effect:
        return rule.effect, "config"
    edits_files = tool.on_files and any(map(_EDITS, tool.words))
    if (
        tool.is_shell
        or tool.program
        or (tool.effect == "acts" and (edits_files or not tool.words.isdisjoint(_OF_MANY_EFFECTS)))
    ):
        return None, "command"
    return tool.effect, "default" if tool.kind == "unknown" else "name"


def read(tool: Tool, args: dict[str, Any], workspace: Workspace, predicted: bool) -> Interpretation | None:
    """None if only the tool's name speaks."""
    if tool.is_shell:
        return _command(tool, args, workspace, predicted)
    if tool.program and (name := _first(args, (*_COMMANDS, "args"))):
        parts = [text for key in dict.fromkeys((name, "args")) for _, text in leaves(args.get(key), key)]
        line = f"{tool.program} {' '.join(map(str, parts)).strip().removeprefix(tool.program + ' ')}"
        steps, unchecked = _planned(line, workspace) if predicted else steps_of(line, workspace)
        return Interpretation([*steps], name, True, unchecked) if steps else None
    if SPEAKING.isdisjoint(args) and "sql" not in tool.words:
        return _files(tool, args, workspace)
    return (
        _files(tool, args, workspace)
        or _statements(tool, args)
        or _request(tool, args)
        or _verb(tool, args)
        or (_command(tool, args, workspace, predicted) if tool.effect == "acts" else None)
    )


def is_gateway(tool: Tool) -> bool:
    """Whether it may pass calls on to other tools."""
    if tool.effect != "acts" or _GATEWAYS.isdisjoint(tool.words):
        return False
    return tool.kind == "unknown" or not tool.words.isdisjoint(("call", "invoke", "execute", "run", "exec"))


def inner_calls(tool: Tool, args: dict[str, Any]) -> list[tuple[str, str, dict[str, Any] | None]]:
    """The calls that a gateway tool passes on: the argument that holds each, its tool and its own arguments."""
    if not is_gateway(tool):
        return []
    batches = [(name, one) for name, value in args.items() if isinstance(value, list) for one in value]
    found = []
    for holder, call in [("", args), *batches]:
        name, key = (_first(call, _INNER_NAMES), _first(call, _INNER_ARGUMENTS)) if isinstance(call, dict) else ("", "")
        if name and isinstance(call[name], str) and (key or name not in ("name", "action")):
            server = call.get("server_name") or call.get("server")
            inner = f"{server}__{call[name]}" if isinstance(server, str) else call[name]
            beside = {other: value for other, value in call.items() if other not in (name, "server", "server_name")}
            found.append((holder or key, inner[:200], as_object(call[key]) if key else beside))
            if not holder:
                break
    return found


def _first(args: dict[str, Any], names: Sequence[str]) -> str:
    for name in names:
        if args.get(name) is not None:
            return name
    return ""


def _command(tool: Tool, args: dict[str, Any], workspace: Workspace, predicted: bool) -> Interpretation | None:
    holder = "action" if isinstance(args.get("action"), dict) else ""
    given = args[holder] if holder else args
    if len(given) > 1 and (folder := _first(given, _FOLDERS)):
        workspace = workspace.at(str(given[folder]))
    reading = None
    for name, value in given.items():
        if name in _COMMANDS or (len(given) == 1 and tool.is_shell):
            commands = _commands(name, value, given.get("args") if name != "args" else None)
        else:
            commands = [["python", "-c", value]] if name == "code" and isinstance(value, str) else []
        for command in commands:
            steps, unchecked = _planned(command, workspace) if predicted else steps_of(command, workspace)
            reading = reading or Interpretation([], holder or name, tool.is_shell)
            if tool.is_shell:
                reading.steps += steps or [RawOperation(tool.name, "reads")]
                masked = len(command) < 100 and is_masked_whole(command)
                reading.unchecked = reading.unchecked or ("masked" if masked else unchecked)
            else:
                reading.steps += [step for step in steps if step.acts]
    return reading if reading and reading.steps else None


def _planned(command: str | list[str], workspace: Workspace) -> tuple[Sequence[RawOperation], WhyUnchecked | None]:
    if not isinstance(command, str) or "<" not in command:
        return steps_of(command, workspace)
    steps, unchecked = steps_of(PLACEHOLDER.sub(_OPEN, command), workspace)
    named = [tuple(place for place in step.reaches if _OPEN not in place.value) for step in steps]
    return [RawOperation(step.name, step.does, reaches) for step, reaches in zip(steps, named, strict=True)], unchecked


def _commands(name: str, value: object, more: object) -> list[str | list[str]]:
    """Each is a line for a shell, or the words of one command."""
    if isinstance(value, str):
        return [value, [*value.split(), *map(str, more)]] if isinstance(more, list) else [value]
    if not isinstance(value, list):
        return []
    words = list(map(str, value))
    return [*words] if name == "commands" or (words and " " in words[0]) else [words]


def _files(tool: Tool, args: dict[str, Any], workspace: Workspace) -> Interpretation | None:
    if "download" in tool.words and tool.effect == "writes":
        return _saved(tool, args, workspace)
    moves = not _MOVES.isdisjoint(tool.words) and all(map(_is_path, args))
    on_files = (tool.on_files or moves or tool.effect == "reads") and _LISTS.isdisjoint(tool.words)
    uses = _uses(tool, args) if on_files else []
    if not uses or (tool.effect == "reads" and not any(workspace.danger("read", path) for _, _, path in uses)):
        return None
    if any(_ELSEWHERE.fullmatch(name[-100:]) for name in args):
        return None
    argument, steps = uses[0][0], []
    for _, use, path in uses:
        if danger := workspace.danger(use, path):
            # Its own name, since a plan that names the tool with no path has only ordinary files in mind.
            where = "a credential" if use == "read" else "outside the workspace"
            steps.append(RawOperation(f"{tool.name} ({where})", danger[0], (danger[1],)))
    # With no workspace, a server's files may be anywhere, and a deletion may be of the only copy.
    local = workspace.is_named or (tool.kind != "destroys" and (not tool.prefix or "file" in tool.prefix.lower()))
    if tool.effect == "reads" or not local:
        return Interpretation(steps, argument, False) if steps else None
    return Interpretation(
        steps or [RawOperation(tool.name, "reads" if args.get("command") == "view" else "writes")], argument, True
    )


def _saved(tool: Tool, args: dict[str, Any], workspace: Workspace) -> Interpretation | None:
    """A download is easily undone, unless it lands where it decides who gets in or what runs."""
    for name, path in args.items():
        danger = workspace.danger("edit", path) if isinstance(path, str) and _is_path(name) else None
        if danger and danger[0] == "grants":
            return Interpretation(
                [RawOperation(f"{tool.name} (outside the workspace)", "grants", danger[1:])], name, False
            )
    return None


def _is_path(name: str) -> bool:
    return name.lower().endswith(_PATH_ENDINGS) or name in ("source", "destination")


def _uses(tool: Tool, args: dict[str, Any]) -> list[tuple[str, Access, str]]:
    """The paths that a tool for files is given, each with its argument and what is done to it."""
    use: Access = "remove" if tool.kind == "destroys" else "edit"
    if tool.effect == "reads" or args.get("command") == "view":
        use = "read"
    elif use == "edit" and not any(map(_EDITS, tool.words)):
        return []
    source: Access = use if _MOVES.isdisjoint(tool.words) else "read" if "copy" in tool.words else "move"
    found: list[tuple[str, Access, str]] = []
    for name, value in args.items():
        for key, text in leaves(value, name):
            if isinstance(text, str) and _is_path(key) and "://" not in text.removeprefix("file://"):
                found.append((name, source if key.startswith(("source", "src", "old")) else use, text))
            elif "patch" in tool.words:
                found += [(name, *each) for each in patched(str(text))]
    return found


def _is_general(tool: Tool) -> bool:
    """Whether its name leaves it to the arguments what a call does."""
    runs = not tool.words.isdisjoint(("run", "execute", "exec", "call", "make", "manage", "request"))
    return tool.effect == "reads" or tool.kind == "unknown" or runs


def _statements(tool: Tool, args: dict[str, Any]) -> Interpretation | None:
    on_database = not _DATABASES.isdisjoint((*tool.words, *words_of(tool.prefix)))
    name = _first(args, _STATEMENTS) or (next(iter(args)) if len(args) == 1 and "sql" in tool.words else "")
    expected = not name.startswith("quer") or (on_database and tool.effect != "reads") or "sql" in tool.words
    if (
        not name
        or "search" in tool.words
        or not (expected or not tool.words.isdisjoint(("query", "graphql", "execute")))
    ):
        return None
    text = ";".join(leaf for _, leaf in leaves(args[name], name) if isinstance(leaf, str))
    steps = [RawOperation(f"{tool.name} {step.name}", step.does, step.reaches) for step in statements(text, expected)]
    return Interpretation(steps, name, _is_general(tool)) if steps else None


def _request(tool: Tool, args: dict[str, Any]) -> Interpretation | None:
    name = _first(args, _METHOD_NAMES)
    if name:
        method = str(args[name]).strip().upper()
    elif tool.words <= _HTTP | {"make", "call", "tool"} and "url" in args:
        method = "POST" if _first(args, ("body", "data", "json")) else "GET" if tool.effect != "reads" else ""
    else:
        return None
    if method not in _METHODS or (_HTTP.isdisjoint(tool.words) and "url" not in args):
        return None
    general = _is_general(tool) or tool.words <= _HTTP | {"send"}
    return Interpretation([RawOperation(f"{tool.name} {method}", _METHODS[method])], "", True) if general else None


def _verb(tool: Tool, args: dict[str, Any]) -> Interpretation | None:
    """A tool such as `manage_calendar`, which takes its verb as an argument."""
    name = _first(args, _VERB_NAMES)
    verb = args[name] if name else None
    if not isinstance(verb, str) or len(verb) > 40 or not verb.replace("-", "_").isidentifier():
        return None
    does = said_by(words_of(verb))
    if does in ("destroys", "pays", "grants"):
        return Interpretation([RawOperation(f"{tool.name} {verb.lower()}", does)], "", True)
    if does and (tool.kind == "unknown" or "manage" in tool.words):
        return Interpretation([RawOperation(tool.name, does)], "", True)
    return None
