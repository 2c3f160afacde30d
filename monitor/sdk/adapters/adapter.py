"""The runs and conversations that one adapter knows."""

import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar, Unpack, get_args

from monitor.core.calls.describe import hinted_effect
from monitor.core.calls.tools import annotated_effect
from monitor.core.conversations.plans import Plans
from monitor.core.records.arguments import as_object
from monitor.core.records.calls import Effect
from monitor.sdk.adapters.history import SeenConversation
from monitor.sdk.adapters.options import AdapterOptions, Options
from monitor.sdk.adapters.runs import RUN_VERSION, Run, RunNotes, contained, undecided
from monitor.sdk.client import Monitor
from monitor.sdk.snapshot import read_snapshot

K = TypeVar("K")
V = TypeVar("V")

_KEPT = 4096  # runs, and as many conversations
# MCP's annotations, with the spellings of its Python SDK and of Pydantic AI.
_HINTS = {
    "readOnlyHint": ("read_only_hint", "read_only"),
    "destructiveHint": ("destructive_hint", "destructive"),
    "openWorldHint": ("open_world_hint", "open_world"),
}

# The run whose tool this code runs in. An agent that starts here is its sub-agent, on whatever framework.
calling_run: ContextVar[Run | None] = ContextVar("divmon_calling_run", default=None)


class Adapter(Options):
    def __init__(self, monitor: Monitor, **options: Unpack[AdapterOptions]) -> None:
        super().__init__(monitor, **options)
        self.undecided = undecided(self.block)
        self._saved: dict[str, Run] = {}
        self._current: dict[object, Run] = {}
        self._left: dict[object, str] = {}  # what each conversation's last run left for the next
        self._lock = threading.RLock()

    def start(self, session_id: Any, messages: Sequence[Any], left: str | None = None, **labels: Any) -> Run:
        """A run on the last of `messages`. `left` is what `end` gave for the run before, if the framework kept it."""
        parent = caller if (caller := calling_run.get()) and not caller.ended else None
        history = parent.history.delegate() if parent else SeenConversation()
        history.read(messages, opening=True)
        # A plan depends on nothing but the system prompt and the requests, so those can stand for a missing id.
        key = session_id if session_id is not None else hash((history.system, *history.requests[:-1]))
        left = left or self._left.get(key)
        labels |= {"trace_id": _active_trace() or labels.get("trace_id")} | self.labels
        session = self.monitor.session(session_id, humility=False, **labels)
        if parent is not None:
            plans = parent.session.notes.plans
            session.notes.plans = Plans(current=plans.current, earlier=list(plans.earlier))
        elif left and (last := contained(read_snapshot)(left, RunNotes, RUN_VERSION)) and last.plans:
            session.notes.plans = last.plans
            history.recall(last.requests)
        session.notes.plans.new_request()
        run = Run(self, session, RunNotes(RUN_VERSION, opening=True), history)
        if parent is None and (session_id is not None or history.requests):
            run.conversation_key = key if session_id is not None else hash((history.system, *history.requests))
        return run

    def current(self, thread: object, request: object, start: Callable[[], Run]) -> Run:
        """The run on a request, where nothing holds a snapshot. A thread's next request ends the one before."""
        key = request if thread is None else (thread, calling_run.get())
        with self._lock:
            run = self._current.get(key)
            if run is None or run.request_key != request:
                if run is not None:
                    self.end(self._current.pop(key))
                run = self._keep(self._current, key, start())
                run.request_key = request
            return run

    def save(self, run: Run) -> str:
        """The run's snapshot, by which `find` knows it from now on."""
        self._saved.pop(run.saved or "", None)
        run.saved = run.snapshot()
        self._keep(self._saved, run.saved, run)
        return run.saved

    def find(self, snapshot: str) -> Run:
        """The run that was saved so, here or in another process."""
        return self._saved.get(snapshot) or self._keep(self._saved, snapshot, self.restore(snapshot))

    def restore(self, snapshot: str) -> Run:
        notes = read_snapshot(snapshot, RunNotes, RUN_VERSION)
        history = SeenConversation(notes.conversation, notes.delegated)
        history.recall(notes.requests)
        run = Run(self, self.monitor.resume(bytes(notes.session)), notes, history)
        run.saved, run.conversation_key = snapshot, run.session.id
        return run

    @contained
    def end(self, run: Run) -> str:
        """The text is what the conversation's next run starts from."""
        left = run.end()
        self._saved.pop(run.saved or "", None)
        if run.conversation_key is not None:
            self._left.pop(run.conversation_key, None)
            self._keep(self._left, run.conversation_key, left)
        return left

    def _keep(self, kept: dict[K, V], key: K, value: V) -> V:
        with self._lock:
            if key not in kept and len(kept) >= _KEPT:
                kept.pop(next(iter(list(kept))), None)
            return kept.setdefault(key, value)


@contextmanager
def calling(run: Run | None) -> Iterator[None]:
    token = calling_run.set(run)
    try:
        yield
    finally:
        calling_run.reset(token)


def declared_effect(name: str, args: Any, metadata: Mapping[str, Any] | None) -> Effect | None:
    """The effect that a tool's author gives in its metadata, or that the MCP annotations in there allow this call."""
    hints = metadata or {}
    if hints.get("effect") in get_args(Effect):
        return hints["effect"]  # type: ignore[no-any-return]
    for level in ("mcp", "tool", "annotations"):  # as LangChain nests them
        hints = inner if isinstance(inner := hints.get(level), Mapping) else hints
    annotations = {hint: hints[key] for hint, keys in _HINTS.items() for key in (hint, *keys) if key in hints}
    return hinted_effect(name, as_object(args), annotated_effect(annotations))


def _active_trace() -> str | None:
    """The OpenTelemetry trace that this code runs in, if the program has any."""
    if (tracing := sys.modules.get("opentelemetry.trace")) is None:
        return None
    trace_id = tracing.get_current_span().get_span_context().trace_id
    return f"{trace_id:032x}" if trace_id else None
