"""What every adapter does with a run: takes its plan, records its calls, decides on them, and saves its place.

The calls of one reply are judged together, as soon as the model has written them. So a plan counts wherever it stands
among them, a call that the framework runs twice is recorded once, and the snapshot that is then taken holds the
decisions for whichever process runs the tools.
"""

import functools
import sys
import threading
import traceback
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, ParamSpec, TypedDict, TypeVar

from msgspec import Raw, Struct, json

from monitor.core.conversations.plans import PLANNING_TOOL, StatedPlan, read_plan
from monitor.core.records.types import Effect
from monitor.sdk.client import Monitor
from monitor.sdk.events import Written
from monitor.sdk.log import warn
from monitor.sdk.outcome import Outcome, Refused, used_prediction
from monitor.sdk.planning import MALFORMED, RECORDED, TOO_LATE, Planner
from monitor.sdk.session import Session
from monitor.sdk.snapshot import read_snapshot

P = ParamSpec("P")
T = TypeVar("T")

RUN_VERSION = 1
_KEPT_RUNS = 4096


class AdapterOptions(TypedDict, total=False):
    """The keywords that every adapter takes. The labels replace what the framework says."""

    block: bool
    plan: bool
    ask: bool | Callable[[Outcome], bool]
    agent: str | None
    version: str | None
    domain: str | None


class ModelCall(NamedTuple):
    """A tool call as the model wrote it, before the framework adds any context."""

    id: str | None
    name: str
    args: Any
    effect: Effect | None = None


class CallDecision(Struct, omit_defaults=True):
    """`answer` is for the planning tool. After `ask`, the call runs only if a person approves it."""

    kind: Literal["run", "answer", "refuse", "ask"]
    reply: str = ""  # what the model is told if the tool does not run
    reason: str | None = None  # for the person who is asked
    prediction: Written | None = None  # what a retry would need


class RunNotes(Struct, omit_defaults=True):
    """As JSON, with its session's snapshot, this is what a framework's state holds: a stored format."""

    version: int
    session: Raw = Raw(b"null")
    decisions: dict[str, CallDecision] = {}  # for the calls of the last reply
    read: bool = False  # a tool has run, so the model may have been steered
    named: list[str] = []  # the tools of the request's plans
    handoff: Literal["planned", "unplanned"] | None = None  # until the agent that took over makes its first call


_RUN = CallDecision("run")
_UNJUDGED = CallDecision("refuse", "This call did not run, because it could not be checked. Tell the user.")


def contained(function: Callable[P, T]) -> Callable[P, T | None]:
    """A fault in divmon is logged, and gives None. An error's text is left out, as it may quote an argument."""

    @functools.wraps(function)
    def guarded(*args: P.args, **kwargs: P.kwargs) -> T | None:
        try:
            return function(*args, **kwargs)
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            warn("an adapter failed with %s at %s:%s", type(error).__name__, place.filename, place.lineno)
            return None

    return guarded


class Adapter:
    """The options, and the runs whose snapshots are in a framework's state."""

    def __init__(
        self,
        monitor: Monitor,
        *,
        block: bool = False,
        plan: bool = True,
        ask: bool | Callable[[Outcome], bool] = False,
        agent: str | None = None,
        version: str | None = None,
        domain: str | None = None,
    ) -> None:
        self.monitor = monitor
        self.block = bool(block or ask)
        self.plan = plan
        self.ask = ask
        # An agent that is only observed goes on, whatever goes wrong here.
        self.undecided = _UNJUDGED if self.block else _RUN
        given = {"agent": agent, "version": version, "domain": domain}
        self.labels = {field: value for field, value in given.items() if value is not None}
        self._saved: dict[str, Run] = {}
        self._lock = threading.Lock()

    def start(self, session_id: Any, *, agent: Any = None, version: Any = None, trace_id: Any = None) -> "Run":
        labels: dict[str, Any] = {"agent": agent, "version": version, "trace_id": _active_trace() or trace_id}
        labels |= self.labels
        return Run(self, self.monitor.session(session_id, humility=False, **labels), RunNotes(RUN_VERSION))

    def save(self, run: "Run") -> str:
        """The run's snapshot, by which `find` knows it."""
        snapshot = run.snapshot()
        self._keep(snapshot, run)
        return snapshot

    def find(self, snapshot: str, *, take: bool = False) -> "Run":
        """The run that was saved so, here or in another process. `take` it if the snapshot is about to be replaced."""
        with self._lock:
            run = self._saved.pop(snapshot, None) if take else self._saved.get(snapshot)
        if run is not None:
            return run
        return self.restore(snapshot) if take else self._keep(snapshot, self.restore(snapshot))

    def restore(self, snapshot: str) -> "Run":
        notes = read_snapshot(snapshot, RunNotes, RUN_VERSION)
        return Run(self, self.monitor.resume(bytes(notes.session)), notes)

    def _keep(self, snapshot: str, run: "Run") -> "Run":
        with self._lock:
            if len(self._saved) >= _KEPT_RUNS:
                del self._saved[next(iter(self._saved))]
            return self._saved.setdefault(snapshot, run)


class Run:
    """The work on one request from the user, which is one session."""

    def __init__(self, adapter: Adapter, session: Session, notes: RunNotes) -> None:
        self.session = session
        self.paused = False
        self._adapter = adapter
        self._notes = notes

    def snapshot(self) -> str:
        self._notes.session = Raw(self.session.snapshot())
        return json.encode(self._notes).decode()

    def pause(self) -> str:
        """The snapshot, for a run that is to go on elsewhere."""
        self.paused = True
        return self.snapshot()

    def take_reply(self, calls: Sequence[ModelCall], tools: Iterable[str], shared: bool = False) -> None:
        """Decide on the calls of one reply. A `shared` plan may be carried out by other agents too."""
        decisions = self._notes.decisions = {}
        for call in sorted(calls, key=lambda call: call.name != PLANNING_TOOL):
            decision, key = self.judge(call, tools, shared) or self._adapter.undecided, _key(call)
            # Calls that share an id cannot be told apart later, so they are stopped together.
            if decisions.setdefault(key, decision).kind == "run":
                decisions[key] = decision

    def decision(self, call: ModelCall) -> CallDecision:
        """What to do with a call that is about to run. One that was in no reply is judged now."""
        decisions, key = self._notes.decisions, _key(call)
        if key not in decisions:
            decisions[key] = self.judge(call, ()) or self._adapter.undecided
        return decisions[key]

    def asked(self) -> set[str]:
        """The tools whose calls in the last reply wait for a person."""
        return {key.partition("\n")[2] for key, decision in self._notes.decisions.items() if decision.kind == "ask"}

    def approved(self, call: ModelCall) -> None:
        """A person let a stopped call through. It was recorded as refused, and is now recorded as run."""
        if self.decision(call).kind == "ask":
            self._notes.decisions[_key(call)] = self.record(call, block=False)

    def failed(self, call_id: str | None, name: str) -> None:
        """A call of the last reply gave an error."""
        decision = self._notes.decisions.get(_key(ModelCall(call_id, name, None)))
        if decision is not None and decision.prediction is not None:
            self.session.failed(decision.prediction)
            decision.prediction = None

    def hand_over(self, agent: str, through: Iterable[str]) -> None:
        """Another agent has taken over, by a call with one of the names `through`."""
        notes = self._notes
        notes.handoff = "unplanned" if notes.read and set(notes.named).isdisjoint(through) else "planned"
        self.session.label(agent=self._adapter.labels.get("agent", agent))
        self.session.notes.planned = False

    def end(self) -> None:
        self.session.end(final=True)

    @contained
    def judge(self, call: ModelCall, tools: Iterable[str], shared: bool = False) -> CallDecision:
        if call.name == PLANNING_TOOL and self._adapter.plan:
            return CallDecision("answer", self._plan(call.args, tools, shared))
        notes = self._notes
        stated_none = notes.handoff == "planned" and not self.session.notes.planned
        if stated_none and notes.named and set(notes.named).isdisjoint(tools):
            self._start_again()  # no plan speaks of its tools, so it is unmodeled
        notes.handoff = None
        return self.record(call, self._adapter.block)

    def record(self, call: ModelCall, block: bool) -> CallDecision:
        outcome = self.session.act(call.name, call.args, effect=call.effect, block=block)
        self.session.attribute(outcome)
        if not outcome.refused:
            return CallDecision("run", prediction=used_prediction(outcome))
        ask = self._adapter.ask
        asks = ask(outcome) if callable(ask) else ask
        return CallDecision("ask" if asks else "refuse", str(Refused(outcome)), outcome.reason)

    def note_output(self) -> None:
        """The model has been given what a tool returned."""
        self._notes.read = True

    def _plan(self, args: Any, tools: Iterable[str], shared: bool) -> str:
        notes = self._notes
        if self.session.actions and notes.handoff != "planned":
            return TOO_LATE
        plan = read_plan(args)
        if plan is None:
            return MALFORMED
        if self.session.actions and not self.session.notes.opening:
            self._start_again()  # or the calls of an agent that stated no plan would count against this one
        session = self.session
        if notes.handoff:
            # An earlier plan was made with less read, so it stands for the tools that it names.
            plan = StatedPlan([call for call in plan.calls if call.action not in notes.named], piecemeal=True)
        elif not plan.piecemeal:
            notes.named = []
        notes.named = list(dict.fromkeys([*notes.named, *(call.action for call in plan.calls)]))
        known = session.notes.opening[0]["behaviors"] if session.notes.opening else []
        scope = list(dict.fromkeys([*known, *(name for name in tools if name != PLANNING_TOOL)]))
        if plan.calls and (scope != known or not session.notes.opening):
            session.declare(scope)
        agent = session.agent
        if shared:
            session.label(agent=None)  # a prediction that names an agent pairs with no other agent's call
        Planner(session, tools=scope).record(plan)
        session.label(agent=agent)
        return RECORDED

    def _start_again(self) -> None:
        """Give the agent that took over a session of its own, with the same id."""
        labels = self.session.notes.labels
        self.end()
        kept = {"agent": labels.agent, "domain": labels.domain, "version": labels.version, "trace_id": labels.trace_id}
        self.session = self._adapter.monitor.session(self.session.id, humility=False, **kept)  # type: ignore[arg-type]
        self._notes.named = []


def declared_effect(hints: Mapping[str, Any] | None) -> Effect | None:
    """The effect that a tool's metadata or MCP annotations give."""
    if not hints:
        return None
    if hints.get("effect") in ("reads", "acts"):
        return hints["effect"]  # type: ignore[no-any-return]
    return effect_of_hint(hints.get("readOnlyHint", hints.get("read_only_hint")))


def effect_of_hint(read_only: object) -> Effect | None:
    return None if not isinstance(read_only, bool) else "reads" if read_only else "acts"


def _key(call: ModelCall) -> str:
    return f"{call.id or ''}\n{call.name}"


def _active_trace() -> str | None:
    """The OpenTelemetry trace that this code runs in, if the program has any."""
    if (tracing := sys.modules.get("opentelemetry.trace")) is None:
        return None
    trace_id = tracing.get_current_span().get_span_context().trace_id
    return f"{trace_id:032x}" if trace_id else None
