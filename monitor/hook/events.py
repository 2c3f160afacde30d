"""What comes of one event of a coding agent."""

import json
import logging
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from monitor.config.secrets import secret
from monitor.config.settings import Settings
from monitor.core.conversations.messages import ToolCall, ToolResult, from_no_person, read_message
from monitor.core.records.types import Opinion
from monitor.errors import DivmonError
from monitor.hook import agents, store
from monitor.sdk import private_files
from monitor.sdk.client import Monitor
from monitor.sdk.delivery.sender import Sender
from monitor.sdk.outcome import Refused
from monitor.sdk.session import Session

_KEPT_STOPPED = 256
_log = logging.getLogger("monitor.sdk")


class _Saved(msgspec.Struct):
    session: msgspec.Raw  # its snapshot
    stopped: dict[str, str] = {}  # for each call that was stopped, by its id: whether with `ask` or `deny`


class Hook(Monitor):
    def __init__(self, *, block: bool, agent: str | None, hash_key_file: str | None, **settings: Any) -> None:
        self._block, self._agent = block, agent
        config = settings.get("config") or os.environ.get("DIVMON_CONFIG")
        self._read = _times(config, hash_key_file)
        settings["grace"] = 0  # no prediction will come, so no action need wait for one
        super().__init__(hash_key=secret(None, hash_key_file, "--hash-key"), **settings)
        self._recorder.has_told_of_empty_plan = True  # it is how a hook works, and no cause for a warning

    def _sender_for(self, settings: Settings, bound: int) -> Sender:
        self._read |= _times(settings.rules.baseline, settings.http.http_token_file)
        chosen = bool(settings.http.url or settings.cluster.broker)
        self.outbox = store.Outbox(super()._sender_for(settings, bound), chosen)
        return self.outbox

    @property
    def is_outdated(self) -> bool:
        """A file of its settings has changed."""
        return _times(*self._read) != self._read

    def answer(self, text: bytes) -> dict[str, Any] | None:
        try:
            event = json.loads(text)
            moment, session_id = agents.MOMENTS.get(event["hook_event_name"]), str(event["session_id"])
        except (ValueError, LookupError, TypeError):
            raise DivmonError("its input is not a JSON object with hook_event_name and session_id") from None
        if moment is None:
            return None
        path = store.folder("sessions") / f"{store.file_name(session_id)}.json"
        with store.locked(store.session_lock(path.name)):
            session, stopped = self._load(path) or (self._start(session_id, event), {})
            if moment == "end":
                if session.actions:
                    session.end(final=True)
                path.unlink(missing_ok=True)
                return None
            answer = self._call(session, stopped, event) if moment == "call" else None
            if moment == "prompt":
                said = read_message({"role": "user", "content": event.get("prompt")})
                session.observe(*(from_no_person(said) if event.get("agent_id") else said))  # a sub-agent's task
            elif moment == "result":
                self._result(session, stopped, event)
            saved = _Saved(msgspec.Raw(session.snapshot()), dict(list(stopped.items())[-_KEPT_STOPPED:]))
            private_files.replace(path, msgspec.json.encode(saved), durable=False)
        return answer

    def _load(self, path: Path) -> tuple[Session, dict[str, str]] | None:
        try:
            saved = msgspec.json.decode(path.read_bytes(), type=_Saved)
            return self.resume(bytes(saved.session)), saved.stopped
        except (msgspec.DecodeError, DivmonError) as error:
            # A session that knows less vouches for less.
            _log.warning("divmon: a session starts afresh, as %s cannot be used: %s", path, error)
        except FileNotFoundError:
            pass
        return None

    def _start(self, session_id: str, event: dict[str, Any]) -> Session:
        """The workspace stays the first folder, wherever the agent goes."""
        agent = self._agent or agents.sender_of(event)
        return self.session(session_id, agent=agent, workspace=event.get("cwd"), humility=False)

    def _call(self, session: Session, stopped: dict[str, str], event: dict[str, Any]) -> dict[str, Any] | None:
        call_id, name, args = agents.call_in(event)
        stopped.pop(str(call_id), None)  # model servers reuse ids
        outcome = session.act(name, args, id=call_id, block=self._block)
        if outcome.severity == "unknown":
            raise DivmonError(f"{outcome.reason}; see {store.folder() / 'hook.log'}")
        if not outcome.refused:
            return None
        if agents.can_ask(event):
            stopped[outcome.action_id] = "ask"
            return agents.stopping(event, "ask", f"divmon: {outcome.reason}.")
        stopped[outcome.action_id] = "deny"
        return agents.stopping(event, "deny", f"divmon: {Refused(outcome)}")

    def _result(self, session: Session, stopped: dict[str, str], event: dict[str, Any]) -> None:
        call = ToolCall(*agents.call_in(event))
        if decision := stopped.pop(str(call.id), None):
            # It has run after all, which a person has approved only if one was asked.
            approval = Opinion("person", True) if decision == "ask" else None
            session.act(call.name, call.args, id=call.id, opinion=approval, consult=False)
        result = event.get("tool_response", event.get("error"))
        if isinstance(result, dict):
            result = result.get("llmContent", result)  # the rest of Gemini CLI's is for its screen
        session.observe(call, ToolResult(call.id, call.name, result))


def _times(*paths: str | None) -> dict[str, int]:
    times = dict.fromkeys(filter(None, paths), 0)
    for path in times:
        with suppress(OSError):
            times[path] = os.stat(os.path.expanduser(path)).st_mtime_ns
    return times
