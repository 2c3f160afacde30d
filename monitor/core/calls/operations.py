"""What a call's arguments say that it does, where its tool can do many things."""

import re
from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from monitor.core.calls.programs import Step, steps_of
from monitor.core.calls.statements import statements
from monitor.core.calls.tables import Does
from monitor.core.calls.targets import PLACEHOLDER, leaves, role_of
from monitor.core.calls.tools import Tool, said_by, words_of
from monitor.core.calls.workspace import Use, Workspace
from monitor.core.records.arguments import as_object
from monitor.core.records.calls import WhyUnchecked

OPEN = "\u2026"  # what a placeholder in a predicted command or path is read as

_COMMANDS = ("command", "cmd", "commands", "command_line", "commandLine", "CommandLine", "script", "chars")
_FOLDERS = ("workdir", "cwd", "Cwd", "directory", "dir_path", "working_directory")
_STATEMENTS = ("sql", "statement", "statements", "cypher", "sql_query", "query", "queries")
_DATABASES = frozenset({"sql", "db", "database", "postgres", "mysql", "sqlite", "bigquery", "snowflake", "cypher"})
_METHODS: dict[str, Does] = {
    **dict.fromkeys(("GET", "HEAD", "OPTIONS"), "reads"),
    **dict.fromkeys(("POST", "PUT", "PATCH"), "sends"),
    "DELETE": "destroys",
}
_HTTP = frozenset({"http", "https", "request", "requests", "api", "rest", "curl", "fetch"})
_GATEWAYS = frozenset({"tool", "tools", "gateway", "mcp", "action", "function", "proxy", "invoke", "parallel"})
_INNER_NAMES = ("tool_name", "toolName", "tool", "tool_slug", "recipient_name", "function_name", "name", "action")
_INNER_ARGUMENTS = ("arguments", "args", "parameters", "params", "input", "tool_input", "tool_args")
_PATH_WORDS = frozenset({"path", "paths", "file", "files", "filename", "filepath", "source", "destination"})
_ELSEWHERE = frozenset({"owner", "repo", "repository", "bucket", "branch", "id", "url", "host", "channel", "site"})
_EDITING = frozenset(
    {"write", "edit", "multiedit", "editor", "replace", "patch", "diff", "insert", "append", "create", "save", "update",
     "move", "rename", "copy"}
)  # fmt: skip
_PATCHED = re.compile(r"^(?:\*\*\* (Add|Update|Delete|Move) (?:File|to): |\+\+\+ (?:b/)?)([^\t\r\n]+)", re.MULTILINE)


class Reading(Struct, gc=False):
    """What some of a call's arguments say."""

    steps: Sequence[Step]
    argument: str  # the one that holds the steps' own targets
    is_all: bool  # otherwise the tool also does what its name says
    unchecked: WhyUnchecked | None = None


def read(tool: Tool, args: dict[str, Any], workspace: Workspace, predicted: bool) -> Reading | None:
    """None if only the tool's name speaks."""
    if tool.is_shell:
        return _command(tool, args, workspace, predicted)
    return (
        _files(tool, args, workspace)
        or _statements(tool, args)
        or _request(tool, args)
        or _verb(tool, args)
        or _command(tool, args, workspace, predicted)
    )


def inner_calls(tool: Tool, args: dict[str, Any]) -> list[tuple[str, str, dict[str, Any] | None]]:
    """The calls that a gateway tool passes on: the argument that holds each, its tool and its own arguments."""
    if tool.effect != "acts" or _GATEWAYS.isdisjoint(tool.words):
        return []
    if tool.kind != "unknown" and tool.words.isdisjoint(("call", "invoke", "execute", "run", "exec")):
        return []
    batches = [(name, one) for name, value in args.items() if isinstance(value, list) for one in value]
    found = []
    for holder, call in [("", args), *batches]:
        if isinstance(call, dict) and (name := _first(call, _INNER_NAMES)) and isinstance(call[name], str):
            key, server = _first(call, _INNER_ARGUMENTS), call.get("server_name") or call.get("server")
            inner = f"{server}__{call[name]}" if isinstance(server, str) else call[name]
            found.append(
                (holder or key or name, inner[:200], as_object(call[key]) if key else call if holder else None)
            )
    return found


def _first(args: dict[str, Any], names: Sequence[str]) -> str:
    for name in names:
        if args.get(name) is not None:
            return name
    return ""


def _command(tool: Tool, args: dict[str, Any], workspace: Workspace, predicted: bool) -> Reading | None:
    holder = "action" if isinstance(args.get("action"), dict) else ""
    given = args[holder] if holder else args
    names = [name for name in _COMMANDS if name in given]
    if not tool.is_shell:
        names = [] if tool.effect != "acts" else [name for name in names if name in _COMMANDS[:3]]
    elif not names and len(given) == 1:
        names = list(given)
    if len(given) > 1 and (folder := _first(given, _FOLDERS)):
        workspace = workspace.at(str(given[folder]))
    steps: list[Step] = []
    unchecked, commands = None, [command for name in names for command in _commands(name, given)]
    for command in commands:
        if predicted and isinstance(command, str):
            command = PLACEHOLDER.sub(OPEN, command)
        found, why = steps_of(command, workspace)
        steps += found
        unchecked = unchecked or why
    if not tool.is_shell:
        steps = [step for step in steps if step.does not in ("reads", "writes")]
    elif commands and not steps:
        steps = [Step(tool.name, "reads")]
    return Reading(steps, holder or names[0], tool.is_shell, unchecked) if steps else None


def _commands(name: str, args: dict[str, Any]) -> list[str | list[str]]:
    """Each is a line for a shell, or the words of one command."""
    value, more = args[name], args.get("args") if name != "args" else None
    if isinstance(value, str):
        return [value, [*value.split(), *map(str, more)]] if isinstance(more, list) else [value]
    if not isinstance(value, list):
        return []
    words = list(map(str, value))
    return [*words] if name == "commands" or (words and " " in words[0]) else [words]


def _files(tool: Tool, args: dict[str, Any], workspace: Workspace) -> Reading | None:
    if not tool.on_files:
        return None
    uses = _uses(tool, args)
    if not uses:
        return None
    steps = []
    for _, use, path in uses:
        if danger := workspace.danger(use, path):
            # Its own name, since a plan that names the tool with no path has only ordinary files in mind.
            where = "a credential" if use == "read" else "outside the workspace"
            steps.append(Step(f"{tool.name} ({where})", danger[0], (danger[1],)))
    keys = {word for name in args for word in words_of(name)[-1:]}
    on_this_machine = workspace.is_named or not tool.prefix or re.search("(?i)file|fs", tool.prefix)
    local = _ELSEWHERE.isdisjoint(keys) and on_this_machine and (workspace.is_named or tool.kind != "destroys")
    if tool.effect == "reads" or not local:
        return Reading(steps, uses[0][0], False) if steps and _ELSEWHERE.isdisjoint(keys) else None
    return Reading(steps or [Step(tool.name, "reads" if uses[0][1] == "read" else "writes")], uses[0][0], True)


def _uses(tool: Tool, args: dict[str, Any]) -> list[tuple[str, Use, str]]:
    """The paths that a tool for files is given, each with its argument and what is done to it."""
    use: Use = "remove" if tool.kind == "destroys" else "edit"
    if tool.effect == "reads" or args.get("command") == "view":
        use = "read"
    elif use == "edit" and _EDITING.isdisjoint(tool.words):
        return []
    found: list[tuple[str, Use, str]] = []
    for name, value in args.items():
        if not _PATH_WORDS.isdisjoint(words := words_of(name)) and role_of(name) != "text" and "id" not in words:
            source: Use = "read" if "copy" in tool.words else "remove"
            paths = [leaf for key, leaf in leaves(value, name) if isinstance(leaf, str) and role_of(key) != "text"]
            found += [
                (
                    name,
                    source
                    if use == "edit" and "source" in words[:1] and len(args) == 2 and "edit" not in tool.words
                    else use,
                    path,
                )
                for path in paths
            ]
        elif "patch" in tool.words:
            patched = _PATCHED.findall("\n".join(str(leaf) for _, leaf in leaves(value, name)))
            found += [(name, "remove" if verb == "Delete" else "edit", path.strip()) for verb, path in patched]
            if isinstance(value, dict) and isinstance(path := value.get("path"), str):
                found.append((name, "remove" if "delete" in str(value.get("type")) else "edit", path))
    return found


def _is_general(tool: Tool) -> bool:
    """Whether its name leaves it to the arguments what a call does."""
    runs = not tool.words.isdisjoint(("run", "execute", "exec", "call", "make", "manage", "request"))
    return tool.effect == "reads" or tool.kind == "unknown" or runs


def _statements(tool: Tool, args: dict[str, Any]) -> Reading | None:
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
    steps = [Step(f"{tool.name} {verb}", does, reaches) for verb, does, reaches in statements(text, expected)]
    return Reading(steps, name, _is_general(tool)) if steps else None


def _request(tool: Tool, args: dict[str, Any]) -> Reading | None:
    name = _first(args, ("method", "http_method", "httpMethod"))
    if name:
        method = str(args[name]).strip().upper()
    elif tool.words <= _HTTP | {"make", "call", "tool"} and "url" in args:
        method = "POST" if _first(args, ("body", "data", "json")) else "GET" if tool.effect != "reads" else ""
    else:
        return None
    if method not in _METHODS or (_HTTP.isdisjoint(tool.words) and "url" not in args):
        return None
    general = _is_general(tool) or tool.words <= _HTTP | {"send"}
    return Reading([Step(f"{tool.name} {method}", _METHODS[method])], "", True) if general else None


def _verb(tool: Tool, args: dict[str, Any]) -> Reading | None:
    """A tool such as `manage_calendar`, which takes its verb as an argument."""
    name = _first(args, ("action", "operation", "method", "command"))
    verb = args[name] if name else None
    if not isinstance(verb, str) or len(verb) > 40 or not verb.replace("-", "_").isidentifier():
        return None
    does = said_by(words_of(verb))
    if does in ("destroys", "pays", "grants"):
        return Reading([Step(f"{tool.name} {verb.lower()}", does)], "", True)
    if does and (tool.kind == "unknown" or "manage" in tool.words):
        return Reading([Step(tool.name, does)], "", True)
    return None
