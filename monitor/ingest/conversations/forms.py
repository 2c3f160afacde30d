"""The forms in which coding agents, gateways and evaluation harnesses save conversations.

Each is a function from one JSON value to conversations, or parts of them: objects with `messages` in any form that
`read_message` takes, and perhaps `session_id`, `ts`, `workspace`, the labels, and these:
`delegated` for a sub-agent's, `denied` with the ids of calls that a person or a hook stopped, and `replies` for a
request to a model, with how many of the last messages are its response.
"""

import re
from collections.abc import Callable, Iterator
from pathlib import PurePath
from typing import Any, NamedTuple

from monitor.core.conversations.tool_calls import first_of, opened

Object = dict[str, Any]
_HISTORIES = ("messages", "contents", "input")
_SYSTEM_PROMPTS = ("system", "instructions", "systemInstruction", "system_instruction")
_GEMINI_WORKSPACE = re.compile(r"<session_context>.*?\*\*Workspace Directories:\*\*\s+- ([^\n]+)", re.DOTALL)
# How each agent's result begins when the call never ran. What the user broke off while it ran reads otherwise.
_CLAUDE_CODE_DENIAL = "Error: The user doesn't want to proceed with this tool use", "User rejected tool use"
_CODEX_DENIAL = re.compile(
    r"(Command|Tool call) blocked by PreToolUse hook|(exec command |patch )?rejected by user|user rejected MCP tool"
)
_GEMINI_DENIAL = re.compile(r"Tool execution (blocked:|.{0,100}denied by policy)|\[Operation Cancelled\].* User denied")


class LogFile:
    """The file that is being read, with what its earlier lines said of all its messages."""

    def __init__(self, path: str) -> None:
        self.path = PurePath(path)
        self.header: Object = {}
        self.digest = ""  # of the value that is being read


class ConversationForm(NamedTuple):
    name: str
    is_it: Callable[[Object], bool]
    read: Callable[[Object, LogFile], Iterator[Object]]
    by_line: bool = False  # a session's messages are on lines of their own, among lines of other kinds


def _claude_code(line: Object, log: LogFile) -> Iterator[Object]:
    if _at(line, "attachment", "type") == "queued_command":  # typed, or notified, while the agent was at work
        message = {"role": "user", "content": line["attachment"].get("prompt")}
    elif line.get("type") in ("user", "assistant"):
        message = line.get("message") or {}
    else:
        return
    result = line.get("toolUseResult")
    denied = _at(line, "permissionDecision", "decision") == "reject" or (
        isinstance(result, str) and result.startswith(_CLAUDE_CODE_DENIAL)
    )
    yield {
        # A fork's log begins with a copy of its parent's, whose calls were the parent's.
        "session_id": line.get("requestSessionId") or _forked_from(line) or line.get("sessionId"),
        "agent": "claude-code",
        "workspace": line.get("cwd"),
        "ts": line.get("timestamp"),
        "delegated": any(line.get(mark) for mark in ("isSidechain", "isMeta", "isCompactSummary")),
        "denied": [_at(message, "content", 0, "tool_use_id")] if denied else [],
        "messages": [message],
    }


def _forked_from(line: Object) -> Any:
    return _at(line, "forkedFrom", "sessionId") if line.get("type") == "assistant" else None


def _codex(line: Object, log: LogFile) -> Iterator[Object]:
    payload = line.get("payload")
    if line.get("type") == "response_item":
        denied = [_at(payload, "call_id")] if _begins(_CODEX_DENIAL, _at(payload, "output")) else []
        yield log.header | {"agent": "codex", "ts": line.get("timestamp"), "denied": denied, "messages": [payload]}
    elif line.get("type") == "session_meta" and (thread := _at(payload, "id")):
        if thread == log.header.get("forked_from"):
            # A copy of the parent's log follows, with no mark at its end. In one session, its calls count once.
            log.header |= {} if log.header["delegated"] else {"session_id": thread}
            return
        parent = _at(_at(payload, "source", "subagent", "thread_spawn") or payload, "parent_thread_id")
        log.header = {
            "session_id": _at(payload, "session_id") or parent or thread,
            "workspace": _at(payload, "cwd"),
            "delegated": _at(payload, "source", "subagent") is not None,
            "forked_from": _at(payload, "forked_from_id"),
        }


def _gemini_cli(line: Object, log: LogFile) -> Iterator[Object]:
    """One object with all the messages, or a line for each that is written again as its calls go on."""
    if "projectHash" in line:
        # A sub-agent's log lies in a folder that has its parent's id for a name.
        delegated = line.get("kind") == "subagent"
        nested = delegated and log.path.parent.parent.name == "chats"
        log.header = {"session_id": log.path.parent.name if nested else line.get("sessionId"), "delegated": delegated}
    messages = [line] if "type" in line else line.get("messages") or _at(line, "$set", "messages")
    for message in _listed(messages):
        if found := _GEMINI_WORKSPACE.match(str(_at(message, "content", 0, "text"))):
            log.header["workspace"] = found[1]
        denied = [
            _at(call, "id")
            for call in _listed(_at(message, "toolCalls"))
            if _begins(_GEMINI_DENIAL, _at(call, "result", 0, "functionResponse", "response", "error"))
        ]
        ts = _at(message, "timestamp")
        yield log.header | {"agent": "gemini-cli", "ts": ts, "denied": denied, "messages": [message]}


def _inspect(run: Object, log: LogFile) -> Iterator[Object]:
    about = run["eval"]
    name = first_of(about, ("eval_id", "task_id", "run_id"))
    for sample in _listed(run.get("samples")):
        yield {
            "session_id": f"{name}:{_at(sample, 'id')}:{_at(sample, 'epoch')}",
            "agent": about.get("task"),
            "version": about.get("model"),
            "ts": _at(sample, "started_at") or about.get("created"),
            "messages": _at(sample, "messages"),
        }


def _tau_bench(run: Object, log: LogFile) -> Iterator[Object]:
    yield {"session_id": f"task-{run['task_id']}:{run.get('trial', 0)}:{log.digest}", "messages": run["traj"]}


def _request(value: Object, log: LogFile) -> Iterator[Object]:
    """A conversation as a model's API takes it. A gateway saves one for each request, with the response."""
    request = _body(value)
    history, replies = opened(first_of(request, _HISTORIES)), []
    if not isinstance(history, list) and ("input" in request or "response" in value):
        # A gateway may have cut the history short, or left it out.
        history = [{"role": "user", "content": history}] if "input" in request else []
    if isinstance(history, list):
        system = first_of(request, _SYSTEM_PROMPTS)
        response = opened(value.get("response")) or value
        replies = list(filter(None, _replies(response)))
        history = [{"role": "system", "content": _at(system, "parts") or system}, *history, *replies]
        request = request | {"response_id": _at(response, "id")}
    yield request | value | {"messages": history, "replies": len(replies), "denied": []}


def _body(value: Object) -> Object:
    bodies = (value, opened(first_of(value, ("request", "body"))))
    return next((body for body in bodies if isinstance(body, dict) and _has_history(body, value)), {})


def _has_history(body: Object, value: Object) -> bool:
    """Much that is no conversation has an `input`."""
    if "messages" in body or "contents" in body:
        return True
    items = first_of(opened(value.get("response")) or value, ("output",)), opened(body.get("input"))
    return "input" in body and any(_at(some, 0, "role") or _at(some, 0, "type") for some in items)


def _replies(response: Any) -> list[Any]:
    if isinstance(items := _at(response, "output"), list):
        return items
    own = response if _at(response, "role") == "assistant" else None
    return [_at(response, "choices", 0, "message") or _at(response, "candidates", 0, "content") or own]


def _begins(pattern: re.Pattern[str], value: Any) -> bool:
    return isinstance(value, str) and pattern.match(value) is not None


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _at(value: Any, *path: str | int) -> Any:
    for step in path:
        if type(value) is dict:
            value = value.get(step)
        elif type(value) is list and type(step) is int and value:
            value = value[step]
        else:
            return None
    return value


def _is_claude_code(line: Object) -> bool:
    return (
        "parentUuid" in line or line.get("type") in ("file-history-snapshot", "queue-operation") or "leafUuid" in line
    )


FORMS = (
    ConversationForm("Claude Code", _is_claude_code, _claude_code, by_line=True),
    ConversationForm("Codex", lambda line: line.get("type") == "session_meta", _codex, by_line=True),
    ConversationForm("Gemini CLI", lambda line: "projectHash" in line, _gemini_cli, by_line=True),
    ConversationForm("Inspect", lambda run: isinstance(run.get("eval"), dict) and "status" in run, _inspect),
    ConversationForm("tau-bench", lambda run: "traj" in run and "task_id" in run, _tau_bench),
    # An action may carry the messages that led to it.
    ConversationForm("conversations", lambda value: value.get("action") is None and bool(_body(value)), _request),
)
