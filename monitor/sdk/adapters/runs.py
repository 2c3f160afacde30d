"""What every adapter does with a run: gets its plan, decides on its calls, records them, and saves its place.

The calls of one reply are judged as soon as the model has written them, with any second opinion, so the snapshot that
is then taken holds the decisions for whichever process runs the tools. A call that is stopped is recorded then. One
that may run is recorded when it does, since a person may still reject or edit it.
"""

import threading
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, wait
from functools import partial, wraps
from typing import Any, Literal, NamedTuple, ParamSpec, TypeVar

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from monitor.core.conversations.conversation import Conversation
from monitor.core.conversations.messages import ToolCall
from monitor.core.conversations.plans import Plans, StatedPlan
from monitor.core.conversations.tool_calls import opened
from monitor.core.records.calls import Effect
from monitor.core.records.types import Opinion, Origin
from monitor.sdk.adapters.history import MadeCall, SeenConversation
from monitor.sdk.adapters.models import AgentModel, ToolSpec, off_loop, plan_of
from monitor.sdk.adapters.options import Options
from monitor.sdk.arguments import json_of
from monitor.sdk.events import Written
from monitor.sdk.log import warn, warn_of_fault
from monitor.sdk.opinions.adviser import described, in_thread
from monitor.sdk.opinions.question import QuotedCall
from monitor.sdk.outcome import Outcome, Refused, used_prediction
from monitor.sdk.planning import Planner
from monitor.sdk.session import Session

P = ParamSpec("P")
T = TypeVar("T")

RUN_VERSION = 2
_APPROVAL = Opinion("person", True)


class ModelCall(NamedTuple):
    """A tool call as the model wrote it or a person edited it, before the framework adds any context."""

    id: str | None
    name: str
    args: Any
    effect: Effect | None = None
    askable: bool = True  # the framework can put it to a person
    action_id: str | None = None  # for its records, where no snapshot keeps one


class CallDecision(Struct, omit_defaults=True):
    """After `allow` the call is not recorded yet, and after `run` it is. After `ask`, it needs a person's approval.

    `answer` is only in format 1, for the planning tool.
    """

    kind: Literal["allow", "run", "answer", "refuse", "ask"]
    reply: str = ""  # what the model is told if the tool does not run
    reason: str | None = None  # for the person who is asked
    prediction: Written | None = None  # what a retry would need
    effect: Effect | None = None
    origins: dict[str, Origin] = {}
    opinion: Opinion | None = None
    action_id: str | None = None  # under which it was recorded as refused


class RunNotes(Struct, omit_defaults=True):
    """As JSON, with its session's snapshot, this is what a framework's state holds: a stored format."""

    version: int
    session: Raw = Raw(b"null")
    decisions: dict[str, CallDecision] = {}  # for the calls of the last reply
    requests: list[str] = []
    delegated: bool = False  # it is a sub-agent's
    tools: list[str] = []  # that the model has been offered
    scope: list[str] = []  # those of them that have been declared
    asked: int = 0  # second opinions
    opening: bool = False  # a plan is due, for a new request, agent or tool
    plans: Plans | None = None  # once the run has ended, for the conversation's next
    conversation: Conversation | None = None  # where no framework keeps the messages


def undecided(block: bool) -> CallDecision:
    """For a call that could not be judged. An agent that is only observed goes on, whatever goes wrong here."""
    reply = "This call did not run, because it could not be checked. Tell the user."
    return CallDecision("refuse", reply) if block else CallDecision("run")


def contained(function: Callable[P, T]) -> Callable[P, T | None]:
    """A fault in divmon is logged, and gives None."""

    @wraps(function)
    def guarded(*args: P.args, **kwargs: P.kwargs) -> T | None:
        try:
            return function(*args, **kwargs)
        except Exception as error:
            warn_of_fault("an adapter failed with", error)
            return None

    return guarded


class Run:
    """The work on one request from the user, which is one session."""

    def __init__(self, options: Options, session: Session, notes: RunNotes, history: SeenConversation) -> None:
        self.session = session
        self.history = history
        self.paused = self.ended = False
        self.saved: str | None = None  # the snapshot by which the adapter knows it
        self.conversation_key: object = None
        # These tell its request and its last reply, where nothing holds a snapshot.
        self.request_key: object = None
        self.reply_key: object = None
        self.answered: dict[object, tuple[object, list[ModelCall]]] = {}  # by a person, for each task of LangGraph's
        self._options = options
        self._notes = notes
        self._model: AgentModel | None = None
        self._plan: tuple[Future[StatedPlan | None], float] | None = None
        self.lock = threading.RLock()

    def snapshot(self) -> str:
        with self.lock:
            notes = replace(self._notes, version=RUN_VERSION, session=Raw(self.session.snapshot()))
            notes.requests, notes.delegated = self.history.requests, self.history.delegated
            return msgspec.json.encode(notes).decode()

    def pause(self) -> str:
        """The snapshot, for a run that is to go on elsewhere."""
        self.paused = True
        self._notes.conversation = self.history.conversation
        return self.snapshot()

    def end(self) -> str:
        self.ended = True
        self.session.end(final=True)
        notes = RunNotes(RUN_VERSION, requests=self.history.requests, plans=self.session.notes.plans)
        return msgspec.json.encode(notes).decode()

    def before_reply(self, messages: Sequence[Any], tools: Sequence[ToolSpec], model: AgentModel | None) -> None:
        """The agent's model is about to be asked. The request for a plan, if one is due, runs beside that.

        Tools that a search or a selector reveals later are planned for then, still from the user's messages alone.
        """
        history, notes, self._model = self.history, self._notes, model
        history.read(messages)
        offered = list(dict.fromkeys([*notes.tools, *(tool.name for tool in tools)]))
        notes.decisions, notes.opening, notes.tools = {}, notes.opening or offered != notes.tools, offered
        if notes.opening and self._options.plan and model and tools and history.requests:
            plan = in_thread(partial(plan_of, model, history.system, history.requests, tools))
            self._plan = plan, time.monotonic() + self._options.plan_timeout

    def take_reply(self, reply: Sequence[Any], calls: Sequence[ModelCall], shared: bool = False) -> None:
        """Decide on the calls of a reply, which waits for the model. Other agents may carry out a `shared` plan."""
        self._take_plan(shared)
        earlier = list(self.history.calls)
        self.history.read_reply(reply)  # it holds the results of the tools that the provider ran
        self._consider([call for call in calls if self.decision(call) is None], earlier)

    def state(self, plan: StatedPlan | None, tools: Iterable[str], shared: bool = False) -> None:
        """Record a plan, and what those of earlier turns named. With either, the tools become the session's scope."""
        notes, plans = self._notes, self.session.notes.plans
        scope = list(dict.fromkeys([*notes.scope, *tools]))
        if plan and self.session.actions and not notes.scope:
            self._start_again()
        session = self.session
        if scope != notes.scope and (plan or plans.planned or plans.earlier):
            session.declare(scope)
            if plans.earlier and not notes.scope:
                session.carry(plans.earlier)
            notes.scope = scope
        if plan is not None:
            agent = session.agent
            session.label(agent=None if shared else agent)  # one that names an agent pairs with no other agent's call
            Planner(session).record(plan)
            session.label(agent=agent)

    def hand_over(self, agent: str) -> None:
        """Another agent has taken over, with tools and a system prompt of its own."""
        self.session.label(agent=self._options.labels.get("agent", agent))
        self._notes.opening = True

    def decision(self, call: ModelCall) -> CallDecision | None:
        """None for a call that was in no reply as it stands, so that `admit` may have to wait for the model."""
        return self._notes.decisions.get(self._key(call))

    def decided(self, kind: str) -> list[ModelCall]:
        """The calls of the last reply that stand so."""
        keys = [key.split("\n") for key, decision in self._notes.decisions.items() if decision.kind == kind]
        return [ModelCall(call_id, name, opened(args[0]) if args else None) for call_id, name, *args in keys]

    def in_doubt(self, call: ModelCall) -> bool:
        """Whether anybody's opinion of the call could matter."""
        decision = self.decision(call) or self._allowed(call)
        return decision.kind != "run" and self._check(call, decision).wants_opinion

    def admit(self, call: ModelCall, approved: bool = False) -> CallDecision:
        """What to do with a call that is about to run. However often that is asked, it is recorded once."""
        self._take_plan()  # a framework may run a streamed reply's calls before it shows the reply
        key = self._key(call)
        if key not in self._notes.decisions and not approved:
            self._consider([call], list(self.history.calls))
        with self.lock:
            decision = self._notes.decisions.get(key) or self._allowed(call)
            if approved and decision.kind not in ("run", "answer"):
                # Under the same id, that also covers its record as refused.
                decision = self._record(call, replace(decision, opinion=_APPROVAL), block=False)
            elif decision.kind == "allow":
                decision = self._record(call, decision, self._options.block)
            self._notes.decisions[key] = decision
            return decision

    async def admit_on_loop(self, call: ModelCall, approved: bool = False) -> CallDecision | None:
        """None after a fault. A thread, which costs more than the judging, is taken only to wait for the model."""
        admit = contained(self.admit)
        if self._notes.opening or contained(self.decision)(call) is None:
            return await off_loop(admit, call, approved)
        return admit(call, approved)

    def reject(self, call: ModelCall) -> None:
        """A person did not let the call through."""
        reply = getattr(self.decision(call), "reply", "") or "A person rejected this call, so it did not run."
        self._notes.decisions[self._key(call)] = CallDecision("refuse", reply)

    def note_unseen(self, call: ModelCall) -> None:
        """Of a call that was in no reply, once it is decided: later calls come after it, and its decision can go."""
        with self.lock:
            self._notes.decisions.pop(self._key(call), None)
            self.history.add(ToolCall(call.id, call.name, call.args))

    def failed(self, call_id: str | None, name: str) -> None:
        """A call of the last reply gave an error."""
        for key, decision in list(self._notes.decisions.items()):
            if decision.prediction is not None and key.split("\n")[:2] == [call_id or "", name]:
                self.session.failed(decision.prediction)
                decision.prediction = None

    def _start_again(self) -> None:
        """A session of the same id, so that the calls that were made without any plan do not count against this one."""
        before = self.session
        before.end(final=True)
        self.session = self._options.monitor.session(before.id, humility=False)
        self.session.notes.labels, self.session.notes.plans = before.notes.labels, before.notes.plans

    def _take_plan(self, shared: bool = False) -> None:
        # Not under the lock: a run that is cancelled takes that on the event loop, which the model's client needs.
        if pending := self._plan:
            wait([pending[0]], pending[1] - time.monotonic())
        with self.lock:
            if self._notes.opening:
                self.state(self._awaited_plan(), self._notes.tools, shared)
                self._notes.opening = False

    def _awaited_plan(self) -> StatedPlan | None:
        pending, self._plan = self._plan, None
        if pending is None:
            return None
        try:
            plan = pending[0].result(0)
        except Exception as error:
            warn("the model gave no plan: %s", described(error))
            return None
        if plan is None:
            warn("the model's answer to the request for a plan could not be read as one")
        elif stated := self.session.notes.plans.current:
            # The request's first plan stands for the tools that it names.
            named = {call.action for call in stated}
            return StatedPlan([call for call in plan.calls if call.action not in named], piecemeal=True)
        return plan

    def _consider(self, calls: Sequence[ModelCall], earlier: list[MadeCall]) -> None:
        asked, actions = [], self.session.actions
        for call in calls:
            decision = self._allowed(call)
            outcome = contained(self._check)(call, decision) if self._options.block or self._options.opinions else None
            doubted = outcome is not None and outcome.wants_opinion
            asked.append((call, decision, outcome, self._ask(call, decision, earlier) if doubted else None))
            earlier = [*earlier, MadeCall(call.name, call.args, self.history.conversation)]
        for call, decision, outcome, opinion in asked:
            decision.opinion = opinion.result() if opinion else None
            with self.lock:
                stands = decision.opinion is None and self.session.actions == actions
                decided = self._decide(call, decision, outcome if stands else None)
                self._notes.decisions[self._key(call)] = decided or undecided(self._options.block)

    def _check(self, call: ModelCall, decision: CallDecision, opinion: Opinion | None = None) -> Outcome:
        block = self._options.block or self._options.opinions  # an opinion makes even an unmodeled call judged
        return self.session.check(
            call.name, call.args, effect=decision.effect, origins=decision.origins, opinion=opinion, block=block
        )

    @contained
    def _ask(self, call: ModelCall, decision: CallDecision, earlier: list[MadeCall]) -> Future[Opinion | None] | None:
        if (adviser := self._options.adviser(self._model)) is None:
            return None
        self._notes.asked += 1
        before, quoted = [each.quoted for each in earlier], QuotedCall(call.name, call.args, decision.origins)
        return in_thread(partial(adviser.ask, self.history.requests, before, quoted, self._notes.asked - 1))

    @contained
    def _decide(self, call: ModelCall, decision: CallDecision, outcome: Outcome | None) -> CallDecision:
        """`outcome` is that of an earlier check, if nothing has changed since."""
        stopped = self._options.block and (outcome or self._check(call, decision, decision.opinion)).refused
        return self._record(call, decision, block=True) if stopped else decision

    def _record(self, call: ModelCall, decision: CallDecision, block: bool) -> CallDecision:
        outcome = self.session.act(
            call.name,
            call.args,
            id=decision.action_id or call.action_id,
            effect=decision.effect,
            origins=decision.origins,
            request=self.history.conversation.request or None,
            opinion=decision.opinion,
            block=block,
            consult=False,
        )
        self.session.attribute(outcome)
        if not outcome.refused:
            return CallDecision("run", prediction=used_prediction(outcome))
        ask = self._options.ask
        asks = call.askable and (ask(outcome) if callable(ask) else ask)
        stopped = replace(decision, reply=str(Refused(outcome)), reason=outcome.reason, action_id=outcome.action_id)
        stopped.kind = "ask" if asks else "refuse"
        return stopped

    def _allowed(self, call: ModelCall) -> CallDecision:
        with self.lock:
            origins = self.history.conversation.origins(call.name, call.args)
        return CallDecision("allow", effect=call.effect, origins=origins)

    def _key(self, call: ModelCall) -> str:
        key = "\n".join(part.replace("\n", " ") for part in (call.id or "", call.name))
        # Format 1 has no arguments in its keys.
        return key if key in self._notes.decisions else f"{key}\n{bytes(json_of(opened(call.args))).decode()}"
