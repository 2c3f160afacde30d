"""What each coding agent calls its events, and where it keeps its hooks. Installing changes nothing else there."""

import json
import os
import re
import shlex
import shutil
import sys
from pathlib import Path
from typing import Any, Literal, NamedTuple

from monitor.errors import DivmonError
from monitor.hook.relay import PATIENCE
from monitor.sdk import private_files

Moment = Literal["prompt", "call", "result", "end"]


class Agent(NamedTuple):
    program: str
    variable: str  # names another folder for its settings
    folder: str
    file: str
    events: dict[str, Moment]
    second: int = 1  # in the unit of its time-outs
    advice: str = ""

    @property
    def settings(self) -> Path:
        return Path(os.environ.get(self.variable) or self.folder, self.file).expanduser()

    @property
    def is_present(self) -> bool:
        return self.settings.parent.is_dir() or shutil.which(self.program) is not None


_USUAL: dict[str, Moment] = {
    "UserPromptSubmit": "prompt",
    "PreToolUse": "call",
    "PostToolUse": "result",
    "SessionEnd": "end",
}
_GEMINI: dict[str, Moment] = {"BeforeAgent": "prompt", "BeforeTool": "call", "AfterTool": "result", "SessionEnd": "end"}
_TRUST = "Codex runs it only once you have trusted it: start codex, and type /hooks."
AGENTS = {
    "claude-code": Agent(
        "claude", "CLAUDE_CONFIG_DIR", "~/.claude", "settings.json", _USUAL | {"PostToolUseFailure": "result"}
    ),
    "codex": Agent("codex", "CODEX_HOME", "~/.codex", "hooks.json", _USUAL, advice=_TRUST),
    "gemini-cli": Agent("gemini", "GEMINI_CLI_HOME", "~", ".gemini/settings.json", _GEMINI, second=1000),
}
MOMENTS = {event: moment for agent in AGENTS.values() for event, moment in agent.events.items()}

# Codex runs a call for which a hook asks, and Gemini CLI waits for ever if it has no terminal. Claude Code refuses the
# call itself if it has none; in its other modes it shows no prompts.
_ASKING_MODES = ("default", "acceptEdits", "plan", "auto")
_OURS = re.compile(r"(\bdivmon['\"]?| -m monitor) hook\b")


def sender_of(event: dict[str, Any]) -> str:
    """The agent that sent a prompt, a call or a result."""
    return "gemini-cli" if event["hook_event_name"] in _GEMINI else "codex" if "turn_id" in event else "claude-code"


def call_in(event: dict[str, Any]) -> tuple[Any, Any, Any]:
    """Its id, name and arguments as the agent's log has them, so that a baseline learned from logs fits."""
    name, args = event["tool_name"], event.get("tool_input", {})
    if sender_of(event) == "codex" and name in ("Bash", "apply_patch") and "command" in args:
        rest = {key: value for key, value in args.items() if key != "command"}
        name, args = ("exec_command", {"cmd": args["command"], **rest}) if name == "Bash" else (name, args["command"])
    return event.get("tool_use_id"), name, args


def can_ask(event: dict[str, Any]) -> bool:
    return sender_of(event) == "claude-code" and event.get("permission_mode", "default") in _ASKING_MODES


def stopping(event: dict[str, Any], decision: Literal["ask", "deny"], reason: str) -> dict[str, Any]:
    """There is no answer that allows a call: silence leaves it to the agent's own permissions."""
    if sender_of(event) == "gemini-cli":
        return {"decision": decision, "reason": reason}
    output = {"hookEventName": "PreToolUse", "permissionDecision": decision, "permissionDecisionReason": reason}
    return {"hookSpecificOutput": output}


def command(arguments: list[str]) -> list[str]:
    """It runs in the user's project, whose own modules must not be taken for divmon's."""
    return [sys.executable, "-E", "-P", "-m", "monitor", "hook", *arguments]


def install(agent: Agent, arguments: list[str] | None) -> None:
    """Put the hook in the agent's settings, in place of an earlier one. With None, only take that out."""
    path = agent.settings.resolve()  # a link stays a link
    try:
        before = path.read_text(encoding="utf-8-sig") if path.exists() else ""
        settings = json.loads(before.strip() or "{}")
        hooks = _without_ours(settings.get("hooks", {}))
        for event, moment in agent.events.items() if arguments is not None else ():
            hooks.setdefault(event, []).append({"hooks": [_entry(agent, moment, arguments or [])]})
        if hooks == settings.get("hooks", {}):
            return
        settings = {name: value for name, value in {**settings, "hooks": hooks}.items() if name != "hooks" or value}
        indent = re.search(r"\n([ \t]+)", before)
        path.parent.mkdir(parents=True, exist_ok=True)
        text = json.dumps(settings, indent=indent[1] if indent else 2, ensure_ascii=False) + "\n"
        private_files.replace(path, text.encode())
    except OSError as error:
        raise DivmonError(f"cannot change {path}: {error.strerror}") from None
    except ValueError as error:
        raise DivmonError(f"{path} is left as it is, since it is not plain JSON without comments: {error}") from None
    except (TypeError, AttributeError):
        raise DivmonError(f"{path} is left as it is, since its hooks are not in the form that is documented") from None


def _entry(agent: Agent, moment: Moment, arguments: list[str]) -> dict[str, Any]:
    entry: dict[str, Any] = {"type": "command", "command": shlex.join(command(arguments))}
    if moment == "call":
        entry["timeout"] = (PATIENCE + 20) * agent.second
        if "--block" in arguments:
            entry["command"] += " || exit 2"  # an agent takes any other failure, such as a missing program, for a yes
    return entry


def _without_ours(hooks: dict[str, Any]) -> dict[str, Any]:
    """A group or an event that held nothing else goes too."""
    kept = dict(hooks)
    for event in hooks.keys() & MOMENTS:
        groups = []
        for group in hooks[event]:
            others = [hook for hook in group.get("hooks", []) if not _OURS.search(hook.get("command", ""))]
            if others == group.get("hooks", []):
                groups.append(group)
            elif others:
                groups.append({**group, "hooks": others})
        kept[event] = groups
        if hooks[event] and not groups:
            del kept[event]
    return kept
