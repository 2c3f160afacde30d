"""One run of one agent, as the agent sees it."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from contextvars import ContextVar, Token
from typing import Any, Self, TypedDict, TypeVar, Unpack, overload

from msgspec import Raw, json, to_builtins

from monitor.core.conversations.conversation import Conversation
from monitor.core.conversations.messages import Part, Text, ToolCall, ToolResult, read_message
from monitor.core.conversations.tool_calls import read_call
from monitor.core.records.calls import Effect
from monitor.core.records.flags import Flag
from monitor.core.records.signatures import Signature
from monitor.core.records.types import Event, Opinion, OwnAttribution
from monitor.core.session import UNKNOWN
from monitor.sdk.arguments import json_of, text_of
from monitor.sdk.events import Written, confidence_of, effect_in, name_of, step_of
from monitor.sdk.log import warn, warn_of_fault
from monitor.sdk.opinions import Adviser, QuotedCall
from monitor.sdk.opinions.question import EARLIER_CALLS
from monitor.sdk.outcome import Outcome, failure, used_prediction
from monitor.sdk.recorder import Recorder
from monitor.sdk.self_model.learning import Activity
from monitor.sdk.self_model.model import SelfModel, confidence_in
from monitor.sdk.tools import ToolOptions, decorate
from monitor.sdk.transcript import SessionNotes, Transcript

F = TypeVar("F", bound=Callable[..., Any])
Step = int | str

_KEPT_FAILURES = 32
_KEPT_OF_A_CALL = 2000  # bytes
_current: ContextVar["Session | None"] = ContextVar("divmon_session", default=None)


class CallDetails(TypedDict, total=False):
    step: Step | None
    domain: str | None
    id: int | str | None
    effect: Effect | None
    origins: Mapping[str, Any] | None  # in place of those that the observed messages give
    request: str | None  # likewise
    opinion: Opinion | Mapping[str, Any] | None


class ScopeDetails(TypedDict, total=False):
    capabilities: Iterable[Any] | None
    state_variables: Iterable[str] | None
    decision_procedures: Iterable[str] | None
    complete: bool
    humility: bool | str  # True unless it is given; text is its statement


class Session:
    """Made by `Monitor.session`. Its methods raise nothing, wait for no I/O but a second opinion, and suit any thread.

    Wherever one takes an `action`, that is a name, or a model's tool call, which brings its own `args`.
    """

    def __init__(self, recorder: Recorder, notes: SessionNotes, self_model: SelfModel | None) -> None:
        self.id = notes.session_id
        self.self_model = self_model
        self.notes = notes  # for the planner and the adapters
        self.may_wait = recorder.adviser is not None  # for a second opinion, in `act`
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

    def label(self, **labels: object) -> None:
        """Change `agent`, `domain`, `model_id`, `version`, `trace_id` or `workspace` for the records that follow."""
        for field, value in labels.items():
            setattr(self.notes.labels, field, self._name(value))

    def declare(self, behaviors: Iterable[Any] | None = None, **details: Unpack[ScopeDetails]) -> None:
        """Send the scope receipt and the humility signature, as `Monitor.session` does. Either makes it modeled."""
        refuse_unknown(details, ScopeDetails)
        lists: dict[str, Any] = {"behaviors": behaviors, **details}
        complete, humility = lists.pop("complete", False), lists.pop("humility", True)
        labels = to_builtins(self.notes.labels)
        labels.pop("trace_id", None)
        labels.pop("workspace", None)
        scope = {field: self._names(names) for field, names in lists.items() if names is not None}
        opening: list[dict[str, Any]] = []
        if scope or complete:
            scope.setdefault("behaviors", [])
            claim = {"model_id": self.notes.labels.model_id or self.agent or UNKNOWN, "complete": bool(complete)}
            opening.append({"type": "self-model-scope-receipt", **labels, **scope, **claim})
        if humility:
            statement = text_of(humility) if isinstance(humility, str) else None
            opening.append({"type": "behavioral-humility-signature", **labels, "statement": statement})
        with self._recorder.lock:
            self._transcript.open(opening)

    def observe(self, *messages: Any) -> None:
        """Take note of the conversation's next messages, so that later calls carry their origins and the request."""
        try:
            for message in messages:
                parts = [message] if isinstance(message, Text | ToolCall | ToolResult) else read_message(message)
                with self._recorder.lock:
                    conversation = self.notes.conversation = self.notes.conversation or Conversation()
                    for part in parts:
                        conversation.add(_storable(part))
        except Exception as error:
            warn("a message could not be read (%s), so no value counts as coming from it", type(error).__name__)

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
        prediction = self._prediction(action, args, step, domain)
        if confidence is None and self.self_model is not None:
            confidence = confidence_in(self.self_model.last_read(), text_of(prediction.domain))
        if confidence is not None:
            prediction.confidence = confidence_of(confidence)
        if exact:
            prediction.exact = True
        with self._recorder.lock:
            self._transcript.predict(prediction)

    def plan(self, calls: Iterable[Any]) -> None:
        """Expect several calls, each an `action`, a tuple `(action, args, confidence)` or `predict`'s keywords."""
        self._plan(calls, revised=False)

    def revise(self, calls: Iterable[Any] = ()) -> None:
        """Withdraw every open prediction, and expect these calls instead."""
        self._plan(calls, revised=True)

    def carry(self, calls: Iterable[Sequence[Any]]) -> None:
        """Keep named all that earlier turns' plans named, each an `(action, args)`, without expecting those calls."""
        named = [self._prediction(call[0], call[1], None, None) for call in calls]
        with self._recorder.lock:
            self._transcript.carry(named)

    def check(self, action: Any, args: Any = None, *, block: bool = False, **details: Unpack[CallDetails]) -> Outcome:
        """What `act` would return, without recording anything or asking for an opinion."""
        refuse_unknown(details, CallDetails)
        try:
            event = self._action(action, args, details)[0]
            with self._recorder.lock:
                return self._transcript.check(event, block)
        except Exception as error:
            warn_of_fault("a call could not be judged:", error)
            return failure(action, block)

    def act(
        self,
        action: Any,
        args: Any = None,
        *,
        block: bool = False,
        refused: bool = False,
        consult: bool = True,
        **details: Unpack[CallDetails],
    ) -> Outcome:
        """Record a call before it runs.

        With `block`, a call of high severity is recorded as refused: run it only if the outcome is not `refused`.
        `refused` says that the caller has stopped the call for reasons of its own. Without `consult`, the monitor's
        `opinion_url` is not asked.
        """
        if details:
            refuse_unknown(details, CallDetails)
        try:
            event, given, request = self._action(action, args, details)
            if refused:
                event.refused = True
            elif consult and self._recorder.adviser is not None:
                self._consult(self._recorder.adviser, event, given, request, block)
            with self._recorder.lock:
                return self._transcript.act(event, block)
        except Exception as error:
            with suppress(Exception), self._recorder.lock:
                self._transcript.lose_action()
            warn_of_fault("a call could not be judged:", error)
            return failure(action, block or refused)

    def failed(self, call: Outcome | Written) -> None:
        """Say that a call failed, by its outcome. If it is tried again, its prediction is stated again first."""
        prediction = used_prediction(call) if isinstance(call, Outcome) else call
        if prediction is not None:
            with self._recorder.lock:
                self.notes.failed = [*self.notes.failed, prediction][-_KEPT_FAILURES:]

    def attribute(self, divergence: Outcome | Signature | Step, attribution: OwnAttribution | None = None) -> None:
        """Account for a divergence, named by its outcome, signature or step. The default is what the scope implies."""
        fields: dict[str, Any] = {"type": "residual-attribution-receipt"}
        found = None
        if isinstance(divergence, Outcome):
            if not (divergence.diverged and divergence.action_id):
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
        return decorate(function, lambda: self, **options)

    def _prediction(self, action: Any, args: Any, step: Step | None, domain: str | None) -> Event:
        writer = self._recorder.writer
        prediction = writer.write(self.notes.labels, action, args, step, domain, False)
        writer.conceal(prediction)
        return prediction

    def _action(self, action: Any, args: Any, details: CallDetails) -> tuple[Event, Raw, str | None]:
        """The action as it is sent; and its arguments and the request as they are, for a second opinion."""
        writer, origins, request = self._recorder.writer, details.get("origins"), details.get("request")
        event = writer.write(self.notes.labels, action, args, details.get("step"), details.get("domain"), True)
        if details:
            event.id, event.effect = self._name(details.get("id")), effect_in(details.get("effect"))
            event.opinion = writer.opinion(details.get("opinion"))
        if (conversation := self.notes.conversation) is not None:
            if origins is None:
                with self._recorder.lock:
                    origins = writer.origins(event, conversation)
            request = request or conversation.request
        if origins or request:
            writer.add_context(event, origins, request)
        given = event.args
        writer.conceal(event)
        return event, given, request

    def _consult(self, adviser: Adviser, action: Event, args: Raw, request: str | None, block: bool) -> None:
        """The lock is not held while the model answers."""
        notes, call = self.notes, QuotedCall(action.action, args, action.origins)
        with self._recorder.lock:
            earlier, asked = notes.calls, notes.questions
            wanted = request and action.opinion is None and self._transcript.check(action, block).wants_opinion
            notes.questions += bool(wanted)
            notes.calls = [
                *earlier[1 - EARLIER_CALLS :],
                call._replace(args=bytes(args)[:_KEPT_OF_A_CALL].decode(errors="ignore")),
            ]
        if wanted and request:
            action.opinion = self._recorder.writer.opinion(adviser.ask([request], earlier, call, asked))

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
                self.notes.failed = []
                self._transcript.receipt({"type": "plan-revised"})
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
    return decorate(function, _current.get, **options)


def _storable(part: Part) -> Part:
    """As plain JSON values and valid text, which a snapshot can hold."""
    if isinstance(part, Text):
        return Text(part.by, text_of(part.text))
    return type(part)(*json.decode(b"[%b]" % b",".join(bytes(json_of(value)) for value in part)))


def refuse_unknown(keywords: Mapping[str, Any], known: Any) -> None:
    """`known` is their `TypedDict`. A misspelt `block` must not be ignored, or only logged."""
    for name in keywords.keys() - known.__optional_keys__:
        raise TypeError(f"got an unexpected keyword argument {name!r}")


def _listed(items: Any) -> list[Any]:
    """One item stands for a list of it."""
    if items is None:
        return []
    return list(items) if isinstance(items, Iterable) and not isinstance(items, str | Mapping) else [items]
