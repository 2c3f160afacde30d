"""One request's spans, as fragments of their traces."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from operator import attrgetter
from typing import Any, NamedTuple, get_args

from msgspec import Struct
from msgspec.structs import replace
from xxhash import xxh3_64_hexdigest

from monitor.core.conversations.messages import Part, Text, ToolCall, ToolResult
from monitor.core.conversations.plans import PLANNING_TOOL, read_plan
from monitor.core.conversations.tool_calls import opened
from monitor.core.records.arguments import as_object
from monitor.core.records.calls import Effect
from monitor.core.records.values import MAX_SECONDS
from monitor.core.rules import Rules
from monitor.ingest.spans import conventions
from monitor.ingest.spans.calls import WITHHELD, chat_calls, handoff_call, tool_call
from monitor.ingest.spans.conventions import SpanRole
from monitor.ingest.spans.messages import add_events, given, returned
from monitor.ingest.spans.nodes import NO_ID, Fragment, Node, ReportedCall, fragments
from monitor.ingest.spans.origins import Pack, as_digests
from monitor.ingest.spans.span import SERVER_KIND, Span, Wanted

SESSION_PER_TRACE = "trace_id"
NO_CALLS = "reports a tool call in a convention that divmon knows; see docs/guides/traces.md"
NOT_WHOLE = "the arguments are masked or cut short, so the call is judged by its name alone"

# Looking a member up on its enum is slow.
_OTHER, _CHAT, _HANDOFF = SpanRole.OTHER, SpanRole.CHAT, SpanRole.HANDOFF
_TOOL, _PLAN = SpanRole.TOOL, SpanRole.PLAN
_NAME, _SIZE = attrgetter("name"), attrgetter("size")
_LATEST = int(MAX_SECONDS) * 10**9
_BY_SESSION = "session:"
_HAS_TOOL_SPANS = Node("", "-", 0, 0, _TOOL)


class BadSpan(NamedTuple):
    cause: str
    trace_id: str
    encoded: bytes
    kept: bool  # its call counts all the same, by its name


class Converted(Struct):
    lasting: list[Fragment] = []  # a span that comes minutes later could need these
    passing: list[Fragment] = []
    bad: list[BadSpan] = []
    spans: int = 0
    with_calls: int = 0
    withheld: int = 0  # of those, the ones whose arguments the tracer masked or cut short


class Converter:
    def __init__(
        self,
        rules: Rules,
        session_attribute: str | None = None,
        step_attribute: str | None = None,
        pack: Pack = as_digests,
    ) -> None:
        self._pack = pack
        self._longest_name = rules.max_name_length
        self._most_bytes = rules.max_record_bytes - rules.max_record_bytes // 16  # the rest is for the other fields
        self._session_per_trace = session_attribute == SESSION_PER_TRACE
        self._session = (session_attribute,) if session_attribute else conventions.SESSION
        self._step = (step_attribute,) if step_attribute else ()
        names = conventions.ATTRIBUTES.union(self._session, self._step)
        self.wanted = Wanted(names, conventions.SPREAD_INPUT + conventions.SPREAD_ANSWER)

    def convert(self, spans: Iterable[Span]) -> Converted:
        converted = Converted()
        traces: dict[str, list[Node]] = defaultdict(list)
        for span in spans:
            converted.spans += 1
            if not span.trace_id.strip("0"):
                span.trace_id = span.parent = ""
            if not span.id.strip("0"):  # or calls that began together would pass for one that was sent again
                span.id = NO_ID + xxh3_64_hexdigest(repr((span.name, span.attributes)).encode())
            nodes = self._nodes(span, converted)
            if (last := nodes[-1]).open and last.calls[0].name:  # a span's plans come after it, and are open
                converted.with_calls += 1
            if span.trace_id or any(node.calls for node in nodes):
                traces[span.trace_id or f"{span.id}/{span.start}"] += nodes
        by_session: dict[str, list[Node]] = defaultdict(list)
        for key, nodes in traces.items():
            _take_roots(nodes, by_session)
            _file(key, nodes, converted)
        for session, nodes in by_session.items():
            converted.lasting += fragments(_BY_SESSION + session, nodes)
        return converted

    def _nodes(self, span: Span, converted: Converted) -> list[Node]:
        """The span's own, and one for each plan that it states."""
        attributes = span.attributes
        node = Node(
            span.id,
            span.parent if span.parent.strip("0") else "",
            span.start if 0 < span.start < _LATEST else 0,
            span.end if 0 < span.start <= span.end < _LATEST else 0,
            _role(span),
            span.trace_id if self._session_per_trace else _label(attributes, self._session),
            _label(attributes, conventions.AGENT),
            _label(attributes, conventions.VERSION),
        )
        if span.scope == conventions.CLAUDE_CODE_SCOPE:
            node.agent = node.agent or conventions.CLAUDE_CODE
            node.refuses_parent = attributes.get(conventions.DECISION) == conventions.REFUSED
            prompt = _label(attributes, (conventions.CLAUDE_CODE_REQUEST,))
            if prompt and prompt != conventions.NOT_RECORDED:
                node.asked = self._pack([Text("person", prompt)])
        elif conventions.NAMED_AGENT in attributes and str(attributes[conventions.NAMED_AGENT]).lower() == "agent":
            node.agent = node.agent or span.name
        if node.role is not _OTHER:
            add_events(span, node.role is _CHAT)
            self._add_calls(node, span)
        if not node.calls:
            size = len(f"{node.id}{node.parent}{node.session}{node.agent}{node.version}")
            return [node if size <= 5 * self._longest_name else Node("", "-", 0, 0, _OTHER)]
        if cause := self._fault(node):
            converted.bad.append(BadSpan(cause, span.trace_id, span.encoded(), kept=False))
            return [self._rejected(node)]
        if sum(map(_SIZE, node.calls)) > self._most_bytes:
            self._cut(node, span, converted)
        converted.withheld += node.open and node.calls[0].args is WITHHELD
        return _plans_apart(node) if PLANNING_TOOL in map(_NAME, node.calls) else [node]

    def _add_calls(self, node: Node, span: Span) -> None:
        attributes = span.attributes
        metadata = as_object(attributes[conventions.METADATA]) if conventions.METADATA in attributes else None
        if metadata and not node.agent:
            node.agent = _label(metadata, (conventions.AGENT_IN_METADATA,))
        name = _label(attributes, conventions.TOOL_NAME)
        if node.role is _CHAT:
            node.calls = tuple(chat_calls(span))
            has_tool_spans = _traces_every_tool(span, metadata or {})
            node.open = bool(node.calls) and not has_tool_spans
            with suppress(RecursionError):  # what is nested too deeply counts as not recorded
                self._add_input(node, span, has_tool_spans)
        else:
            if node.role is _HANDOFF or (name is None and conventions.HANDOFF_NAME.fullmatch(span.name)):
                node.role, call = _HANDOFF, handoff_call(span)
            else:
                call = tool_call(span, name or conventions.BEFORE_TOOL_NAME.sub("", span.name))
            awaits_approval = attributes.get(conventions.DEFERRAL) == conventions.AWAITS_APPROVAL
            if call.name not in conventions.BOOKKEEPING and not awaits_approval:
                node.calls, node.open = (call,), True
                with suppress(RecursionError):
                    self._add_result(node, span)
        node.trace_id = span.trace_id or None
        node.agent_comes_last = span.scope in conventions.NAMES_AGENT_LAST
        if self._step or conventions.EFFECT in attributes:
            effect = attributes.get(conventions.EFFECT)
            for call in node.calls:
                call.step = _label(attributes, self._step)
                call.effect = effect if effect in get_args(Effect) else None

    def _add_input(self, node: Node, span: Span, has_tool_spans: bool) -> None:
        parts, node.opens_turn = given(span, has_tool_spans)
        if not parts:
            return
        asked: list[Part] = [part for part in parts if type(part) is Text and part.by != "other"]
        read = [part for part in parts if type(part) is not Text or part.by == "other"]
        node.asked = self._pack(asked) if node.opens_turn else None
        node.read = self._pack(read) if any(type(part) is not ToolCall for part in read) else None

    def _add_result(self, node: Node, span: Span) -> None:
        call = node.calls[0]
        if call.name != PLANNING_TOOL and (result := returned(span)) is not None:
            # The values tell what the result only echoes, so those without a name count too.
            values = b'{"":[%b,%b]}' % (call.args or b"{}", call.unnamed or b"[]")
            node.read = self._pack([ToolCall("-", call.name, values.decode()), ToolResult("-", call.name, result)])

    def _fault(self, node: Node) -> str | None:
        if not node.start:
            return "no start time, or one that is not in nanoseconds since 1970"
        if not node.session and not node.trace_id:
            return "neither a session id nor a trace id"
        for call in node.calls:
            if not call.name:
                return f"no tool name; set {conventions.TOOL_NAME[0]}"
            for text in (call.name, call.step, node.session, node.agent, node.version, node.id, node.trace_id):
                if text and len(text) > self._longest_name:
                    return f"an id or name is too long; max_name_length is {self._longest_name:,}"
        return None

    def _rejected(self, node: Node) -> Node:
        """A call without a name, which tells its session's gate that something went unjudged."""
        place = node.session or node.trace_id
        if not (node.open and place) or max(map(len, (place, node.id, node.parent))) > self._longest_name:
            return Node("", "-", 0, 0, _OTHER)
        trace_id = None if node.session else place
        bare = Node(node.id, node.parent, node.start, node.end, _CHAT if node.role is _CHAT else _TOOL, node.session)
        return replace(bare, trace_id=trace_id, calls=(ReportedCall(""),), open=True)

    def _cut(self, node: Node, span: Span, converted: Converted) -> None:
        for call in node.calls:
            if call.size > self._most_bytes // len(node.calls):
                call.cut()
        if node.open:
            cause = "the arguments are too large for max_record_bytes, so the call is judged by its name alone"
            converted.bad.append(BadSpan(cause, span.trace_id, span.encoded(), kept=True))


def _take_roots(nodes: list[Node], by_session: dict[str, list[Node]]) -> None:
    """Where no agent's span encloses them, chats and tools are each a trace, and only the session ties them together.

    Their calls are filed under the session, which also keeps them in order.
    """
    has_tools = any(_CHAT < node.role < _PLAN for node in nodes)
    for node in nodes:
        if not node.session:
            continue
        if not node.parent and ((node.role is _CHAT and not has_tools) or _is_whole_tool(node)):
            by_session[node.session].append(replace(node, under_session=True))
            # What is left tells the spans inside it that their call has been reported.
            node.open, node.calls = False, tuple(ReportedCall(call.name) for call in node.calls)
            node.asked = node.read = None
        elif node.role is _TOOL and _HAS_TOOL_SPANS not in by_session[node.session][:1]:
            by_session[node.session].insert(0, _HAS_TOOL_SPANS)


def _is_whole_tool(node: Node) -> bool:
    return node.role in (_TOOL, _PLAN) and node.open and not node.calls[0].unnamed


def _file(key: str, nodes: list[Node], converted: Converted) -> None:
    lasting = any(
        node.open
        or node.asked is not None
        or ((node.session or node.agent or node.calls) and (node.parent or not node.calls))
        for node in nodes
    )
    (converted.lasting if lasting else converted.passing).extend(fragments(key, nodes))


def _plans_apart(node: Node) -> list[Node]:
    plans = [
        replace(node, id=f"{node.id}.{position}", role=_PLAN, calls=(call,), open=True, asked=None, read=None)
        for position, call in enumerate(node.calls)
        if call.name == PLANNING_TOOL and call.args and read_plan(call.args.decode())
    ]
    node.calls = tuple(call for call in node.calls if call.name != PLANNING_TOOL)
    node.open = node.open and bool(node.calls)
    return [node, *plans]


def _role(span: Span) -> SpanRole:
    for attribute, roles in conventions.ROLES.items():
        if attribute in span.attributes and (role := roles.get(str(span.attributes[attribute]).lower())):
            return SpanRole.MCP_SERVER if attribute == conventions.MCP_METHOD and span.kind == SERVER_KIND else role
    return _OTHER


def _traces_every_tool(span: Span, metadata: dict[str, Any]) -> bool:
    if conventions.TRACES_EVERY_TOOL.search(span.scope):
        return True
    integration = _label(span.attributes, conventions.INTEGRATION) or metadata.get(conventions.INTEGRATION_IN_METADATA)
    return integration == conventions.INTEGRATION_TRACES_EVERY_TOOL


def _label(attributes: dict[str, Any], names: tuple[str, ...]) -> str | None:
    for name in names:
        if (value := attributes.get(name)) is None:
            continue
        if type(value) is str and value[:1] == '"' and name.startswith(conventions.LANGFUSE):
            value = opened(value)
        if type(value) is str and value:
            return value
        if type(value) is int or (type(value) is float and value.is_integer()):
            return str(int(value))
    return None
