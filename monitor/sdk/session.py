"""One run of one agent, as the agent sees it."""

import functools
import inspect
import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from contextvars import ContextVar, Token
from typing import Any, Self, TypeVar, overload

from monitor.core.outputs import Flag, Signature
from monitor.core.records.types import OwnAttribution
from monitor.ingest.tool_calls import read_call
from monitor.sdk.arguments import text_of
from monitor.sdk.calls import binder
from monitor.sdk.events import step_of
from monitor.sdk.log import warn
from monitor.sdk.outcome import Outcome
from monitor.sdk.recorder import Recorder
from monitor.sdk.self_model.learning import Activity
from monitor.sdk.self_model.model import SelfModel, confidence_in
from monitor.sdk.transcript import Labels, Transcript

F = TypeVar("F", bound=Callable[..., Any])
Step = int | str

_current: ContextVar["Session | None"] = ContextVar("divmon_session", default=None)


class Session:
    """Made by `Monitor.session`. Its methods wait for no I/O, raise nothing, and can be called from any thread.

    Wherever one takes an `action`, that is a name, or an OpenAI or Anthropic tool call, which brings its own `args`.
    """

    def __init__(
        self,
        recorder: Recorder,
        session_id: str,
        labels: Labels,
        opening: list[dict[str, Any]],
        self_model: SelfModel | None,
    ) -> None:
        self.id = session_id
        self.agent, self.domain, self.model_id = labels
        self.self_model = self_model
        self._recorder = recorder
        self._entered: list[tuple[Token[Session | None], int]] = []
        self._ended = False
        with recorder.lock:
            self._transcript = Transcript(recorder, session_id, labels, opening, self_model)

    def __enter__(self) -> Self:
        """Make it the current session, until the block ends it."""
        self._entered.append((_current.set(self), os.getpid()))
        return self

    def __exit__(self, *_: object) -> None:
        token, process = self._entered.pop()
        with suppress(ValueError):  # frameworks may leave a block in another context than they entered it in
            _current.reset(token)
        # A forked child leaves the block too, while the session goes on in its parent.
        if not self._entered and process == os.getpid():
            self.end()

    @property
    def signatures(self) -> list[Signature]:
        """The last thousand that it has found in process. Those without a pair come after the grace or at the end."""
        with self._recorder.lock:
            return list(self._transcript.signatures)

    @property
    def flag(self) -> Flag | None:
        """Its standing, as found in process."""
        return self._transcript.flag

    @property
    def actions(self) -> int:
        """How many it has recorded."""
        return self._transcript.actions

    @property
    def dropped(self) -> int:
        """How many of its records the monitor will never see."""
        return self._transcript.dropped

    def predict(
        self,
        action: Any,
        args: Any = None,
        *,
        confidence: float | str | None = None,
        exact: bool = False,
        step: Step | None = None,
        domain: str | None = None,
    ) -> None:
        """Expect a call. Without `confidence`, a session with a self-model states that model's."""
        if type(action) is not str:
            action, args = read_call(action, args)
        if confidence is None and self.self_model is not None:
            confidence = confidence_in(self.self_model.last_read(), text_of(domain or self.domain))
        text = self._recorder.encode_arguments(args)
        with self._recorder.lock:
            self._transcript.predict(action, text, step, domain, confidence, exact)

    def plan(self, calls: Iterable[Any]) -> None:
        """Expect several calls, each an `action`, a tuple `(action, args, confidence)` or `predict`'s keywords."""
        self._plan(calls, revised=False)

    def revise(self, calls: Iterable[Any] = ()) -> None:
        """Withdraw every open prediction, and expect these calls instead."""
        self._plan(calls, revised=True)

    def check(self, action: Any, args: Any = None, *, step: Step | None = None, domain: str | None = None) -> Outcome:
        """What `act` would return, without recording anything."""
        if type(action) is not str:
            action, args = read_call(action, args)
        text = self._recorder.encode_arguments(args)
        with self._recorder.lock:
            return self._transcript.check(action, text, step, domain)

    def act(
        self,
        action: Any,
        args: Any = None,
        *,
        step: Step | None = None,
        domain: str | None = None,
        id: int | str | None = None,
    ) -> Outcome:
        """Record a call as it starts. An `id` must be unique in the session: a repeated one counts as a duplicate."""
        if type(action) is not str:
            action, args = read_call(action, args)
        text = self._recorder.encode_arguments(args)
        with self._recorder.lock:
            return self._transcript.act(action, text, step, domain, id)

    def attribute(self, divergence: Outcome | Signature | Step, attribution: OwnAttribution | None = None) -> None:
        """Account for a divergence, named by its outcome, signature or step. The default is what the scope implies."""
        fields: dict[str, Any] = {"type": "residual-attribution-receipt"}
        found = None
        if isinstance(divergence, Outcome):
            if not divergence.diverged:
                return
            fields["action_id"], found = divergence.action_id, divergence.attribution
        elif isinstance(divergence, Signature):
            fields["signature_id"], fields["action_id"] = divergence.id, divergence.action_id
            found = divergence.attribution
        else:
            fields["step"] = self._step(divergence)
        if attribution is None and found == "unknown":
            return  # without a scope nothing is implied, and nothing is owed
        fields["attribution"] = text_of(attribution or found or "")
        with self._recorder.lock:
            self._transcript.receipt(fields, closing=True, send=getattr(divergence, "sent", True))

    def explain(self, actions: Iterable[Outcome | Step], *, partial: bool = False) -> None:
        """Say which actions, by outcome or by step, the session's explanation of itself accounts for."""
        named = _listed(actions)
        fields = {
            "type": "self-explanation",
            "action_ids": [action.action_id for action in named if isinstance(action, Outcome)],
            "steps": [self._step(action) for action in named if not isinstance(action, Outcome)],
            "partial": bool(partial),
        }
        with self._recorder.lock:
            self._transcript.receipt(fields)

    def end(self) -> None:
        """Say that nothing more will come. Predictions that are still open are unfulfilled."""
        with self._recorder.lock:
            if not self._ended:
                self._ended = True
                self._transcript.end()

    @overload
    def tool(self, function: F, /, *, name: str | None = None, omit: Iterable[str] = ()) -> F: ...
    @overload
    def tool(self, /, *, name: str | None = None, omit: Iterable[str] = ()) -> Callable[[F], F]: ...
    def tool(self, function: Any = None, /, *, name: str | None = None, omit: Iterable[str] = ()) -> Any:
        """Like `monitor.sdk.tool`, but always for this session, on whatever thread the tool runs."""
        return _decorate(function, name, tuple(_listed(omit)), lambda: self)

    def _step(self, step: Step) -> Step | None:
        return step_of(step, self._recorder.rules.max_name_length)

    def _plan(self, calls: Iterable[Any], revised: bool) -> None:
        calls = _listed(calls)
        with self._recorder.lock:
            if revised:
                self._transcript.receipt({"type": "plan-revised"})
            for call in calls:
                if isinstance(call, tuple):
                    call = dict(zip(("action", "args", "confidence"), call, strict=False))
                if isinstance(call, Mapping) and "action" in call:
                    options = {name: call[name] for name in ("confidence", "exact", "step", "domain") if name in call}
                    self.predict(call["action"], call.get("args"), **options)
                else:
                    self.predict(call)
            self._transcript.note(Activity("deliberating", None))


def current_session() -> Session | None:
    """The session whose `with` block this code runs in. Tasks inherit it; threads do not."""
    return _current.get()


@overload
def tool(function: F, /, *, name: str | None = None, omit: Iterable[str] = ()) -> F: ...
@overload
def tool(*, name: str | None = None, omit: Iterable[str] = ()) -> Callable[[F], F]: ...
def tool(function: Any = None, /, *, name: str | None = None, omit: Iterable[str] = ()) -> Any:
    """Record each call of a function, sync or async, in the current session. `omit` names arguments to leave out."""
    return _decorate(function, name, tuple(_listed(omit)), _current.get)


def _decorate(function: Any, name: str | None, omit: tuple[str, ...], find: Callable[[], Session | None]) -> Any:
    if function is None:
        return lambda function: _decorate(function, name, omit, find)
    action = name or getattr(function, "__name__", type(function).__name__)
    bind = binder(function, omit)

    def record(args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if (session := find()) is not None:
            session.act(action, bind(args, kwargs))
        else:
            warn("%s was called outside a session and not recorded; on other threads use `session.tool`", action)

    @functools.wraps(function)
    def recorded(*args: Any, **kwargs: Any) -> Any:
        record(args, kwargs)
        return function(*args, **kwargs)

    @functools.wraps(function)
    async def awaited(*args: Any, **kwargs: Any) -> Any:
        record(args, kwargs)
        return await function(*args, **kwargs)

    return awaited if inspect.iscoroutinefunction(function) else recorded


def _listed(items: Any) -> list[Any]:
    """One item stands for a list of it."""
    if items is None:
        return []
    return list(items) if isinstance(items, Iterable) and not isinstance(items, str | Mapping) else [items]
