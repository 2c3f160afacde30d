"""Decides which of a trace's reported calls are actions, and completes each from the spans around it.

A span is exported when it ends, so a call's ancestors come after it, and its root may come minutes later. Times here
are times of arrival. A call waits `Waits.short` for spans that end when it does, and up to `Waits.long` for its root.
"""

import json
import re
from bisect import bisect_right, insort
from collections.abc import Iterator
from math import inf
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec

from monitor.core.conversations.plans import Plans, StatedPlan, read_plan
from monitor.core.conversations.tool_calls import opened
from monitor.ingest.spans.conventions import HANDOFF_PREFIX, SpanRole
from monitor.ingest.spans.nodes import Node, ReportedCall
from monitor.ingest.spans.origins import Readings

_CHAT, _HANDOFF, _TOOL, _PLAN = SpanRole.CHAT, SpanRole.HANDOFF, SpanRole.TOOL, SpanRole.PLAN
_START = attrgetter("start")
_DEEPEST = 256  # a sender can make a circle of parents
_NEIGHBOURS = 32  # how many of the spans that began before a call are looked at
_NOT_A_WORD = re.compile(r"[\W_]+")

NO_SESSION = (
    "some traces name no session, so the trace id stands in for it, and their calls cannot meet any predictions;"
    " set gen_ai.conversation.id or session.id, or name another attribute with --otlp-session-attribute"
)

NodeKey = tuple[str, int, str]


class Waits(NamedTuple):
    short: float
    long: float


def key_of(node: Node) -> NodeKey:
    """Equal for a span that is sent again."""
    span_id = f"{node.trace_id}/{node.id}" if node.under_session else node.id
    return span_id, node.start, node.calls[0].name if node.calls else ""


class Trace:
    def __init__(self, waits: Waits) -> None:
        self.waiting: dict[NodeKey, tuple[Node, float]] = {}  # with when each arrived
        self.due = inf  # when `settle` next has something to do, if no span comes
        # As of the last `settle`: the sessions of the waiting calls, and when the first came whose session is not sure.
        self.waiting_sessions: set[str] = set()
        self.unplaced_since = inf
        self.ended = inf  # when its root arrived
        self.readings = Readings()
        self._waits = waits
        self._seen: set[NodeKey] = set()
        self._by_id: dict[str, Node] = {}
        # These four are in order of start time.
        self._chats: list[Node] = []
        self._tools: list[Node] = []
        self._with_session: list[Node] = []
        self._with_agent: list[Node] = []
        self._sessions: set[str] = set()
        self._refused: set[str] = set()  # the ids of spans whose calls did not run
        self._plans: list[Node] = []  # those that have counted
        self._last_chat: dict[str, tuple[int, float]] = {}  # by parent: its start, and when it arrived
        self._settled_under: dict[str, list[Node]] = {}  # by parent: those whose calls are accounted for

    @property
    def spans(self) -> int:
        return len(self._seen)

    def add(self, node: Node, arrived: float, again: bool = False) -> None:
        """`again` says that the trace is being put together anew, and that an open node is known to be waiting."""
        key = key_of(node)
        if key in self._seen:
            return
        self._seen.add(key)
        if node.role is _PLAN:
            if node.open:
                self.waiting[key] = node, arrived
            else:
                self._plans.append(node)
            return
        self._by_id[node.id] = node
        self.readings.add(node)
        if node.refuses_parent:
            self._refused.add(node.parent)
        # A span inside this one may have come first, and have become the action.
        inside = () if again or node.role <= _CHAT or not node.id else self._settled_under.get(node.id, ())
        if node.open and not any(_same_call(inner, node) for inner in inside):
            self.waiting[key] = node, arrived
        elif node.role > _CHAT and node.calls:
            self._note_settled(node)
        if not node.parent and arrived < self.ended:
            self.ended = arrived
        if node.role is _CHAT:
            insort(self._chats, node, key=_START)
            self._last_chat[node.parent] = max(self._last_chat.get(node.parent, (0, 0.0)), (node.start, arrived))
        elif node.role:
            insort(self._tools, node, key=_START)
        if node.session:
            insort(self._with_session, node, key=_START)
            self._sessions.add(node.session)
        if node.agent:
            insort(self._with_agent, node, key=_START)

    def settle(self, now: float) -> list[Node]:
        """The nodes whose calls are actions and need wait no longer, completed. Those that are none are dropped."""
        for key, (node, _) in list(self.waiting.items()):
            if self._is_repeat(node):
                del self.waiting[key]
        settled = []
        self.due, self.unplaced_since, self.waiting_sessions = inf, inf, set()
        for key, (node, arrived) in sorted(self.waiting.items(), key=lambda item: item[1][0].start):
            completed, due = self._completed(node, arrived, now)
            if now <= due:
                self.due = min(self.due, due)
                if session := node.session or self._inherited(node)[0].session:
                    self.waiting_sessions.add(session)
                else:
                    self.unplaced_since = min(self.unplaced_since, arrived)
                continue
            del self.waiting[key]
            if node.role is _PLAN:
                settled += self._counted_plan(completed)
            else:
                self._note_settled(node)
                completed.calls[0].refused = node.id in self._refused
                settled.append(completed)
        return settled

    def session_of(self, node: Node) -> str | None:
        """As far as the spans so far tell."""
        return node.session or self._inherited(node)[0].session or self._nearby(self._with_session, node).session

    def _counted_plan(self, node: Node) -> list[Node]:
        """The plan, dated before the calls that it was stated with, unless it came too late or is one once more."""
        asked = next(_before(self._chats, node), node).start
        # Where each span is a trace of its own, the spans of a session's earlier turns are here too.
        began = next((chat.start for chat in _before(self._chats, node) if chat.opens_turn and not chat.parent), 0)
        work = [one for one in self._tools or self._chats if began <= one.start <= node.start and _does_work(one)]
        plans = [_plan(other) for other in self._plans if other.start >= began]
        if any(one.start < asked and one.end <= asked for one in work) or (plan := _plan(node)) in plans:
            return []
        self._plans.append(node)
        start = min([asked, *(one.start for one in work)]) - 10**6 + 1000 * len(plans)  # plans keep their order
        return [msgspec.structs.replace(node, start=start, revises=bool(plans and plan and not plan.piecemeal))]

    def _note_settled(self, node: Node) -> None:
        self._settled_under.setdefault(node.parent, []).append(node)

    def _is_repeat(self, node: Node) -> bool:
        if node.role is _PLAN:
            return False
        if node.role is _CHAT:
            outer = self._by_id.get(node.parent)
            return bool(self._tools) or (outer is not None and outer.role is _CHAT and bool(outer.calls))
        for other in self._enclosing(node):
            if other.calls and _same_call(node, other):
                if other.calls[0].args is None:
                    other.calls[0].args, other.calls[0].unnamed = node.calls[0].args, node.calls[0].unnamed
                return True
        return False

    def _enclosing(self, node: Node) -> Iterator[Node]:
        """The spans of which this one may be the inner half: a tool's, around an MCP client's, around a server's."""
        for ancestor in self._ancestors(node):
            if ancestor.role >= node.role:
                yield ancestor
            if ancestor.role or node.role >= _HANDOFF:
                break
        if node.role < _HANDOFF:  # not every tracer makes its tool span the current one
            yield from (one for one in _before(self._tools, node) if one.role > node.role and one.end >= node.end)

    def _completed(self, node: Node, arrived: float, now: float) -> tuple[Node, float]:
        """The node with all that is known now, and the time until which more is worth waiting for."""
        short, long = self._waits
        soon, last = arrived + short, min(arrived + long, max(self.ended, arrived) + short)
        due = -inf
        if node.role is _CHAT:
            # Once the model has been asked again, these calls have run, and a span of theirs is on its way.
            start, came = self._last_chat[node.parent]
            due = min(last, came + short) if start >= node.end and start > node.start else last
        elif node.role < _HANDOFF or (node.role < _PLAN and not self._complete_from_chat(node, waited=now > soon)):
            due = soon
        if node.session and (node.agent or not node.parent):
            return node, due
        node, whole = self._inherited(node)
        if not node.session:
            # Other spans can speak for the ancestors while they all agree.
            until = soon if len(self._sessions) == 1 else last
            node.session = self._nearby(self._with_session, node).session if now > until else None
            due = max(due, until if node.session or now <= until else last)
        if not node.agent:
            node.agent = self._nearby(self._with_agent, node).agent
            due = max(due, -inf if whole else last if node.agent_comes_last else soon)
        return node, due

    def _inherited(self, node: Node) -> tuple[Node, bool]:
        """A copy with its nearest ancestors' labels, and whether all its ancestors have come."""
        own, top = msgspec.structs.replace(node), node
        for top in self._ancestors(node):
            own.session = own.session or top.session
            if top.agent and not own.agent:
                own.agent, own.version = top.agent, top.version or own.version
            if own.session and own.agent:
                break
        return own, not top.parent

    def _nearby(self, labelled: list[Node], node: Node) -> Node:
        """The span that began last before this one, or else first. What ran inside another tool is a sub-agent's."""
        if not labelled:
            return node
        ours = {ancestor.id for ancestor in self._ancestors(node)}
        for other in (*_before(labelled, node), *labelled[:_NEIGHBOURS]):
            if all(above.role <= _CHAT or above.id in ours for above in self._ancestors(other)):
                return other
        return node

    def _ancestors(self, node: Node) -> Iterator[Node]:
        for _ in range(_DEEPEST):
            if not node.parent or node.parent not in self._by_id:
                return
            node = self._by_id[node.parent]
            yield node

    def _complete_from_chat(self, node: Node, waited: bool) -> bool:
        """Take the name and arguments from the model's own request, if the span has only a part of them."""
        own = node.calls[0]
        if node.role is _TOOL and not own.unnamed:
            return True
        chats = [chat for chat in _before(self._chats, node) if chat.calls]
        if node.role is _HANDOFF:
            siblings = [chat for chat in chats if chat.parent == node.parent]
            asked = self._handoff(own, (siblings or chats)[0], waited) if chats else None
        else:
            asked = next((call for chat in chats for call in chat.calls if _has_values(call, own)), None)
        if asked is not None:
            node.role = _TOOL
            node.calls = (ReportedCall(asked.name, asked.args, None, own.step, own.effect, asked.past_limit),)
        return asked is not None

    def _handoff(self, own: ReportedCall, chat: Node, waited: bool) -> ReportedCall | None:
        """The call that has a handoff's usual name, else the one that no tool span reports."""
        found = [call for call in chat.calls if call.name == own.name]
        found = found or [call for call in chat.calls if call.name.startswith(HANDOFF_PREFIX)]
        if not found and (waited or len(chat.calls) == 1):
            first = bisect_right(self._tools, chat.start, key=_START)
            since = self._tools[first : first + _NEIGHBOURS + len(chat.calls)]
            ran = {call.name for tool in since if tool.role is _TOOL for call in tool.calls}
            found = [call for call in chat.calls if call.name not in ran]
        return found[0] if found else None


def _before(nodes: list[Node], node: Node) -> Iterator[Node]:
    """The latest that began no later than `node`, latest first."""
    end = bisect_right(nodes, node.start, key=_START)
    return reversed(nodes[max(end - _NEIGHBOURS, 0) : end])


def _does_work(node: Node) -> bool:
    plans = Plans()
    for call in node.calls:
        plans.called(call.name)
    return plans.started


def _plan(node: Node) -> StatedPlan | None:
    return read_plan(_value(node.calls[0].args))


def _same_call(inner: Node, outer: Node) -> bool:
    ours, theirs = inner.calls[0], outer.calls[0]
    if inner.role >= _HANDOFF:  # two instrumentations of one tool, unless it is a tool that calls itself
        return ours.name == theirs.name and (
            None in (ours.args, theirs.args)
            or (_value(ours.args), ours.unnamed) == (_value(theirs.args), theirs.unnamed)
        )
    # A framework may put a server's name before an MCP tool's, and change the characters that models refuse.
    short, full = (_NOT_A_WORD.sub("_", "_" + call.name.lower()) for call in (ours, theirs))
    return full.endswith(short)


def _has_values(asked: ReportedCall, own: ReportedCall) -> bool:
    if asked.name != own.name or not isinstance(args := _value(asked.args), dict):
        return False
    named = _value(own.args) or {}
    rest = [value for name, value in args.items() if name not in named]
    # A bare value has been made text, by Python's rules or by JSON's.
    rest += [text for value in rest for text in (str(value), json.dumps(value, ensure_ascii=False))]
    agree = all(args.get(name, value) == value for name, value in named.items())
    return agree and all(given in rest for given in _value(own.unnamed) or ())


def _value(text: bytes | None) -> Any:
    return opened(text.decode(errors="replace")) if text else None
