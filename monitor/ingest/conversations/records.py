"""A session's predictions and actions, from the segments of its conversation in order of time."""

from collections.abc import Iterator
from typing import Any

import msgspec

from monitor.core.conversations.conversation import Conversation
from monitor.core.conversations.messages import Part, Text, ToolCall
from monitor.core.conversations.plans import PLANNING_TOOL, PlannedCall, Plans, read_plan
from monitor.core.results import Stream
from monitor.ingest.conversations.segments import Recent, Segment, has_unique_id
from monitor.ingest.rows import Row, bad_row

_SECONDS_A_RECORD = 0.001
_MOST_HELD = 256


class SessionReader:
    def __init__(self, session_id: Any, start: float) -> None:
        """`start` is the time of its first record, if the conversation gives none."""
        self.has_unread_plan = False  # its latest plan was malformed
        self._shared = {"session_id": session_id}
        self._start, self._ts = start, 0.0
        self._line = 0
        self._conversation = Conversation()
        self._plans = Plans()
        self._is_modeled = False
        self._seen = Recent[int, int]()  # how often each part has been read
        self._requested = 0.0  # the time of the latest segment
        self._held: dict[str, Row] = {}  # the latest actions by id, since only its result says that a call was denied

    def read(self, segment: Segment, line: int) -> Iterator[Row]:
        self._line = line
        # A coding agent's log follows each `cd`. The workspace is where it began.
        kept = {name: self._shared[name] for name in ("session_id", "workspace") if name in self._shared}
        self._shared = segment.labels | kept
        self._ts = max(self._ts, segment.ts or self._ts or self._start)
        for ts, parts in self._unseen(segment):
            self._ts = max(self._ts, ts or 0.0)
            calls: list[ToolCall] = []
            for part in parts:
                if isinstance(part, ToolCall):
                    calls.append(part)
                    continue
                yield from self._reply(calls)
                calls = []
                self._conversation.add(part)
                if isinstance(part, Text) and part.by == "person":
                    yield from self._new_request()
            yield from self._reply(calls)
        for call_id in segment.denied:
            if row := self._held.pop(call_id, None):
                yield Row(row.line, row.stream, b'{"refused":true,' + row.text[1:])

    def end(self) -> Iterator[Row]:
        yield from self._held.values()
        if self._is_modeled:
            yield self._row("predictions", type="session-end")

    def _unseen(self, segment: Segment) -> Iterator[tuple[float | None, list[Part]]]:
        """Each request to a model repeats the history, or a window on it, in which two calls may well be equal."""
        said = (part for message in segment.messages for part in message.parts)
        digests = (digest for part, digest in said if not (isinstance(part, Text) and part.by == "system"))
        repeats = next(digests, None) in self._seen
        is_request = segment.messages[-1].is_response
        is_latest, self._requested = (segment.ts or 0.0) > self._requested, max(self._requested, segment.ts or 0.0)
        counts: dict[int, int] = {}
        for ts, parts, is_response in segment.messages:
            unseen = []
            for part, digest in parts:
                count = counts[digest] = counts.get(digest, 0) + 1
                # The calls in a request were made in earlier responses, and no request has repeated the latest one.
                is_old = (
                    (repeats and not is_latest) if is_response else repeats or (is_request and type(part) is not Text)
                )
                if count > self._seen.get(digest, 0):
                    self._seen.put(digest, count)
                elif is_old or has_unique_id(part):
                    continue
                unseen.append(part)
            yield ts, unseen

    def _new_request(self) -> Iterator[Row]:
        has_news = self._plans.started or self._plans.planned
        self._plans.new_request()
        if self._is_modeled and has_news:
            yield self._carried(self._plans.earlier)

    def _reply(self, calls: list[ToolCall]) -> Iterator[Row]:
        for call in (call for call in calls if call.name == PLANNING_TOOL and not self._plans.started):
            plan = read_plan(call.args)
            self.has_unread_plan = plan is None
            if plan:
                if self._plans.take(plan):
                    yield self._row("predictions", type="plan-revised")
                yield from (self._row("predictions", **planned._asdict()) for planned in plan.calls)
                yield from () if plan.calls else [self._carried([])]
                self._is_modeled = True
        for call in calls:
            if call.name is None:
                yield bad_row(self._line, "a tool call has no name")
                continue
            self._plans.called(call.name)
            self._conversation.add(call)
            if call.name != PLANNING_TOOL:
                yield from self._hold(call.id, self._action(call.name, call))

    def _hold(self, call_id: str | None, action: Row) -> Iterator[Row]:
        """Rows are sorted by time afterwards, so they may come in any order."""
        if call_id is None:
            yield action
            return
        if call_id in self._held or len(self._held) == _MOST_HELD:
            yield self._held.pop(call_id if call_id in self._held else next(iter(self._held)))
        self._held[call_id] = action

    def _action(self, name: str, call: ToolCall) -> Row:
        workspace = self._shared.get("workspace")
        origins = self._conversation.origins(name, call.args, workspace if isinstance(workspace, str) else None)
        request = self._conversation.request or None
        return self._row("actions", action=name, args=call.args, id=call.id, origins=origins or None, request=request)

    def _carried(self, calls: list[PlannedCall]) -> Row:
        named = [{"action": call.action, "args": call.args} for call in calls]
        return self._row("predictions", type="earlier-plans", calls=named)

    def _row(self, stream: Stream, **fields: Any) -> Row:
        record = {name: value for name, value in (self._shared | fields).items() if value is not None}
        row = Row(self._line, stream, msgspec.json.encode(record | {"ts": self._ts}))
        self._ts = round(self._ts + _SECONDS_A_RECORD, 6)
        return row
