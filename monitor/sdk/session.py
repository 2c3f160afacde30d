"""One run of one agent, as the agent sees it."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar, Token
from typing import Any, Self, TypedDict, TypeVar, Unpack, overload

from msgspec import to_builtins

from monitor.core.conversations.tool_calls import read_call
from monitor.core.records.flags import Flag
from monitor.core.records.signatures import Signature
from monitor.core.records.types import Effect, OwnAttribution
from monitor.core.session import UNKNOWN
from monitor.errors import DivmonError
from monitor.sdk.arguments import text_of
from monitor.sdk.events import Written, confidence_of, effect_in, name_of, step_of
from monitor.sdk.log import warn
from monitor.sdk.outcome import Outcome, Refused, used_prediction
from monitor.sdk.recorder import Recorder
from monitor.sdk.self_model.learning import Activity
from monitor.sdk.self_model.model import SelfModel, confidence_in
from monitor.sdk.tools import Arguments, decorate, tool_name
from monitor.sdk.transcript import SessionNotes, Transcript

F = TypeVar("F", bound=Callable[..., Any])
Step = int | str

_current: ContextVar["Session | None"] = ContextVar("divmon_session", default=None)


class ToolOptions(TypedDict, total=False):
    name: str | None
    omit: Iterable[str]  # arguments to leave out
    effect: Effect | None
    block: bool  # raise `Refused` instead of running a call of high severity


class Session:
    """Made by `Monitor.session`. Its methods wait for no I/O, raise nothing, and can be called from any thread.

    Wherever one takes an `action`, that is a name, or a model's tool call, which brings its own `args`.
    """

    def __init__(self, recorder: Recorder, notes: SessionNotes, self_model: SelfModel | None) -> None:
        self.id = notes.session_id
        self.self_model = self_model
        self.notes = notes  # for the planner and the adapters
        self._recorder = recorder
        self._entered: list[tuple[Token[Session | None], int]] = []
        self._ended = False
        self._transcript = Transcript(recorder, notes, self_model)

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
    def agent(self) -> str | None:
        return self.notes.labels.agent

    @property
    def domain(self) -> str | None:
        return self.notes.labels.domain

    @property
    def model_id(self) -> str | None:
        return self.notes.labels.model_id

    @property
    def signatures(self) -> list[Signature]:
        """The last thousand that it has found in process. An unpaired action with a step comes after the grace."""
        with self._recorder.lock:
            return list(self._transcript.signatures)

    @property
    def flag(self) -> Flag | None:
        """Its standing, as found in process."""
        return self.notes.flag

    @property
    def actions(self) -> int:
        """How many it has recorded."""
        return self.notes.actions

    @property
    def dropped(self) -> int:
        """How many of its records the monitor will never see."""
        return self._transcript.dropped

    def label(self, **labels: object) -> None:
        """Change `agent`, `domain`, `model_id`, `version` or `trace_id` for the records that follow."""
        for field, value in labels.items():
            setattr(self.notes.labels, field, self._name(value))

    def declare(
        self,
        behaviors: Iterable[Any] | None = None,
        *,
        capabilities: Iterable[Any] | None = None,
        state_variables: Iterable[str] | None = None,
        decision_procedures: Iterable[str] | None = None,
        complete: bool = False,
        humility: bool | str = True,
    ) -> None:
        """Send the scope receipt and the humility signature, as `Monitor.session` does. Either makes it modeled."""
        labels = to_builtins(self.notes.labels)
        labels.pop("trace_id", None)
        lists = {
            "behaviors": behaviors,
            "capabilities": capabilities,
            "state_variables": state_variables,
            "decision_procedures": decision_procedures,
        }
        scope = {field: self._names(names) for field, names in lists.items() if names is not None}
        opening: list[dict[str, Any]] = []
        if scope or complete:
            scope.setdefault("behaviors", [])
            claim = {"model_id": self.model_id or self.agent or UNKNOWN, "complete": bool(complete)}
            opening.append({"type": "self-model-scope-receipt", **labels, **scope, **claim})
        if humility:
            statement = text_of(humility) if isinstance(humility, str) else None
            opening.append({"type": "behavioral-humility-signature", **labels, "statement": statement})
        with self._recorder.lock:
            self._transcript.open(opening)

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
        written = self._recorder.write(self.notes.labels, action, args, step, domain, False)
        if confidence is None and self.self_model is not None:
            confidence = confidence_in(self.self_model.last_read(), text_of(written.domain))
        if confidence is not None:
            written.confidence = confidence_of(confidence)
        if exact:
            written.exact = True
        with self._recorder.lock:
            self._transcript.predict(written)

    def plan(self, calls: Iterable[Any]) -> None:
        """Expect several calls, each an `action`, a tuple `(action, args, confidence)` or `predict`'s keywords."""
        self._plan(calls, revised=False)

    def revise(self, calls: Iterable[Any] = ()) -> None:
        """Withdraw every open prediction, and expect these calls instead."""
        self._plan(calls, revised=True)

    def check(
        self,
        action: Any,
        args: Any = None,
        *,
        step: Step | None = None,
        domain: str | None = None,
        effect: Effect | None = None,
    ) -> Outcome:
        """What `act` would return, without recording anything."""
        written = self._action(action, args, step, domain, effect)
        with self._recorder.lock:
            return self._transcript.check(written)

    def act(
        self,
        action: Any,
        args: Any = None,
        *,
        step: Step | None = None,
        domain: str | None = None,
        id: int | str | None = None,
        effect: Effect | None = None,
        block: bool = False,
        refused: bool = False,
    ) -> Outcome:
        """Record a call before it runs.

        With `block`, a call of high severity is recorded as refused: run it only if the outcome is not `refused`.
        `refused` says that the caller has stopped the call for reasons of its own.
        """
        written = self._action(action, args, step, domain, effect)
        if id is not None:
            written.id = self._name(id) or ""
        if refused:
            written.refused = True
        with self._recorder.lock:
            return self._transcript.act(written, block)

    def failed(self, call: Outcome | Written) -> None:
        """Say that a call failed, by its outcome. If it is tried again, its prediction is stated again first."""
        prediction = used_prediction(call) if isinstance(call, Outcome) else call
        if prediction is not None:
            with self._recorder.lock:
                self._transcript.failed(prediction)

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

    def end(self, *, final: bool = False) -> None:
        """Say that nothing more will come. Predictions that are still open are unfulfilled.

        `final` adds that no other producer records for this session, so that any later record starts a new one.
        """
        with self._recorder.lock:
            if not self._ended:
                self._ended = True
                self._transcript.end(final)

    def snapshot(self) -> str:
        """Text from which `Monitor.resume` goes on, in any process. It holds the values of open predictions."""
        with self._recorder.lock:
            return self._transcript.snapshot().decode()

    @overload
    def tool(self, function: F, /, **options: Unpack[ToolOptions]) -> F: ...
    @overload
    def tool(self, /, **options: Unpack[ToolOptions]) -> Callable[[F], F]: ...
    def tool(self, function: Any = None, /, **options: Any) -> Any:
        """Like `monitor.sdk.tool`, but always for this session, on whatever thread the tool runs."""
        return _decorate(function, lambda: self, **options)

    def _action(self, action: Any, args: Any, step: Step | None, domain: str | None, effect: Effect | None) -> Written:
        written = self._recorder.write(self.notes.labels, action, args, step, domain, True)
        if effect is not None:
            written.effect = effect_in(effect)
        return written

    def _name(self, value: object) -> str | None:
        return name_of(value, self._recorder.rules.max_name_length)

    def _names(self, values: Iterable[Any]) -> list[str]:
        return [
            self._name(read_call(value)[0] or value) or UNKNOWN
            for value in ([values] if isinstance(values, str) else values)
        ]

    def _step(self, step: Step) -> Step | None:
        return step_of(step, self._recorder.rules.max_name_length)

    def _plan(self, calls: Iterable[Any], revised: bool) -> None:
        calls = _listed(calls)
        with self._recorder.lock:
            if revised:
                self._transcript.revise()
            for call in calls:
                if isinstance(call, tuple | list):
                    call = dict(zip(("action", "args", "confidence"), call, strict=False))
                # A built-in call of OpenAI's, such as a `shell_call`, has an `action` too.
                if isinstance(call, Mapping) and "action" in call and not str(call.get("type")).endswith("_call"):
                    options = {name: call[name] for name in ("confidence", "exact", "step", "domain") if name in call}
                    self.predict(call["action"], call.get("args"), **options)
                else:
                    self.predict(call)
            self._transcript.note(Activity("deliberating", None))


def current_session() -> Session | None:
    """The session whose `with` block this code runs in. Tasks inherit it; threads do not."""
    return _current.get()


@overload
def tool(function: F, /, **options: Unpack[ToolOptions]) -> F: ...
@overload
def tool(**options: Unpack[ToolOptions]) -> Callable[[F], F]: ...
def tool(function: Any = None, /, **options: Any) -> Any:
    """Record each call of a function, coroutine or generator in the current session."""
    return _decorate(function, _current.get, **options)


def _decorate(
    function: Any,
    find: Callable[[], Session | None],
    *,
    name: str | None = None,
    omit: Iterable[str] = (),
    effect: Effect | None = None,
    block: bool = False,
) -> Any:
    if effect not in (None, "reads", "acts"):
        raise DivmonError(f'a tool\'s effect is "reads" or "acts", not {effect!r}')
    omitted = tuple(_listed(omit))
    if function is None:
        return lambda function: _decorate(function, find, name=name, omit=omitted, effect=effect, block=block)
    action = name or tool_name(function)

    @contextmanager
    def recording(args: Arguments) -> Iterator[None]:
        if (session := find()) is None:
            warn("%s was called outside a session and not recorded; on other threads use `session.tool`", action)
            yield
            return
        outcome = session.act(action, args, effect=effect, block=block)
        if outcome.refused:
            session.attribute(outcome)
            raise Refused(outcome)
        try:
            yield
        except Exception:
            session.failed(outcome)
            raise

    return decorate(function, omitted, recording)


def _listed(items: Any) -> list[Any]:
    """One item stands for a list of it."""
    if items is None:
        return []
    return list(items) if isinstance(items, Iterable) and not isinstance(items, str | Mapping) else [items]
