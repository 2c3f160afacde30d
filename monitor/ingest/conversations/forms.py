"""The forms in which coding agents, gateways and evaluation harnesses save conversations.

Each is a function from one JSON value to conversations, or parts of them: objects with `messages` in any form that
`read_message` takes, and perhaps `session_id`, `ts`, `workspace`, the labels, and `delegated` for a sub-agent's.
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
    yield {
        "session_id": line.get("sessionId"),
        "agent": "claude-code",
        "workspace": line.get("cwd"),
        "ts": line.get("timestamp"),
        "delegated": any(line.get(mark) for mark in ("isSidechain", "isMeta", "isCompactSummary")),
        "messages": [message],
    }


def _codex(line: Object, log: LogFile) -> Iterator[Object]:
    payload = line.get("payload")
    if line.get("type") == "response_item":
        yield log.header | {"agent": "codex", "ts": line.get("timestamp"), "messages": [payload]}
    # A fork's log goes on with a copy of its parent's, header and all.
    elif line.get("type") == "session_meta" and _at(payload, "id") not in (None, log.header.get("forked_from")):
        parent = _at(_at(payload, "source", "subagent", "thread_spawn") or payload, "parent_thread_id")
        log.header = {
            "session_id": _at(payload, "session_id") or parent or _at(payload, "id"),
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
        yield log.header | {"agent": "gemini-cli", "ts": _at(message, "timestamp"), "messages": [message]}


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
    history = opened(first_of(request, _HISTORIES))
    if not isinstance(history, list) and ("input" in request or "response" in value):
        # A gateway may have cut the history short, or left it out.
        history = [{"role": "user", "content": history}] if "input" in request else []
    if isinstance(history, list):
        system = first_of(request, _SYSTEM_PROMPTS)
        response = opened(value.get("response")) or value
        history = [{"role": "system", "content": _at(system, "parts") or system}, *history, *_replies(response)]
        request = request | {"response_id": _at(response, "id")}
    yield request | value | {"messages": history}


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


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _at(value: Any, *path: str | int) -> Any:
    for step in path:
        if not isinstance(value, dict if isinstance(step, str) else list) or not value:
            return None
        value = value.get(step) if isinstance(value, dict) else value[int(step)]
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
