"""A shard's part of the spans topic: traces whose calls wait for their other spans, and the actions that come of them.

Each record is kept in the shard's entries for as long as a call could need it, and each waiting call has an entry that
says so. The caller commits the entries, its offset and the actions together, so every call becomes an action once.
"""

import heapq
import logging
from collections import deque
from functools import cached_property
from math import inf, nextafter
from typing import NamedTuple

import msgspec

from monitor.config.settings import Settings
from monitor.core.results import Source
from monitor.engine.entries import Entries
from monitor.ingest.spans.actions import ActionWriter, SpanAction
from monitor.ingest.spans.nodes import Node, SpansRecord, decode_nodes, decode_record
from monitor.ingest.spans.trace import NO_SESSION, NodeKey, Trace, Waits, key_of
from monitor.throttled import throttled_log

log = logging.getLogger(__name__)

_RECORD = b"span/record/"
_WAITING = b"span/waiting/"
# Exporters send a batch every 5 s by default.
_SHORT_SECONDS = 10.0
_PASSING_SECONDS = 60.0
# Past this, the oldest records go early, and their calls go ahead with what is known.
MOST_BYTES = 64 << 20
_FRAGMENT_BYTES = 200  # what it costs to find a fragment by its key, which is more than most of them hold

_encode = msgspec.msgpack.Encoder().encode
_decode_stored = msgspec.msgpack.Decoder(tuple[float, bytes]).decode


class _Kept(NamedTuple):
    entry: bytes
    arrived: float
    size: int
    keys: list[str]


class SpanStage:
    def __init__(self, settings: Settings, entries: Entries) -> None:
        """Times are the shard's times of arrival, which stand still while it cannot read."""
        wait = settings.http.otlp_trace_wait
        # A session is over one grace after it says so, and a call whose session is known must be in time for that.
        self._waits = Waits(min(_SHORT_SECONDS, settings.rules.grace / 2, wait), wait)
        self._settings = settings
        self._entries = entries
        self._kept: dict[bool, deque[_Kept]] = {True: deque(), False: deque()}  # by `SpansRecord.lasting`
        self._kept_seconds = {True: wait, False: min(wait, _PASSING_SECONDS)}
        self._size = self._number = 0
        self._fragments: dict[str, list[tuple[_Kept, msgspec.Raw]]] = {}
        self._traces: dict[str, Trace] = {}  # only those with a call that waits, or did lately
        self._stored_waiting: dict[str, set[NodeKey]] = {}
        self._changed: set[str] = set()
        self._timers: list[tuple[float, str]] = []
        self._restore()

    @property
    def waiting(self) -> int:
        """How many spans wait for their traces."""
        return sum(map(len, self._stored_waiting.values()))

    def add(self, record: Source, now: float) -> None:
        """Raises `ValueError`, and changes nothing, for a record that no intake wrote."""
        value = record.value or b""
        decoded = decode_record(value)
        needed = {each.key for each in decoded.fragments if each.open or each.key in self._traces}
        opened = [(each.key, _checked(each.nodes)) for each in decoded.fragments if each.key in needed]
        for key, nodes in opened:
            trace = self._trace(key)
            for node in nodes:
                trace.add(node, now)
        self._number += 1
        entry = _RECORD + b"%020d" % self._number
        self._entries.write(entry, _encode((now, value)))
        self._keep(entry, now, len(value), decoded)

    def next_wake(self) -> float:
        """`release` has work to do once the watermark is past this."""
        if self._changed:
            return 0.0
        expiries = [kept[0].arrived + self._kept_seconds[kind] for kind, kept in self._kept.items() if kept]
        return min([*expiries, self._timers[0][0] if self._timers else inf])

    def release(self, watermark: float) -> list[tuple[str, bytes]]:
        """The actions that need wait no longer, in order of time, each with its session's id."""
        while self._timers and self._timers[0][0] < watermark:
            self._changed.add(heapq.heappop(self._timers)[1])
        actions: list[SpanAction] = []
        for key in self._changed & self._traces.keys():
            actions += self._settle(key, watermark)
        self._changed.clear()
        for lasting in (False, True):
            kept = self._kept[lasting]
            while kept and (kept[0].arrived + self._kept_seconds[lasting] < watermark or self._size > MOST_BYTES):
                actions += self._forget(kept.popleft(), lasting)
        actions.sort()
        return [(action.session_id, action.value) for action in actions]

    def _trace(self, key: str) -> Trace:
        """No call of its earlier fragments waits, or the trace would be at hand."""
        self._changed.add(key)
        if key not in self._traces:
            self._traces[key] = self._assembled(key, set())
        return self._traces[key]

    def _assembled(self, key: str, waiting: set[NodeKey]) -> Trace:
        trace = Trace(self._waits)
        for kept, encoded in self._fragments.get(key, ()):
            for node in _readable(encoded):
                node.open = node.open and key_of(node) in waiting
                trace.add(node, kept.arrived, again=True)
        return trace

    def _keep(self, entry: bytes, arrived: float, size: int, record: SpansRecord) -> None:
        size += _FRAGMENT_BYTES * len(record.fragments)
        kept = _Kept(entry, arrived, size, [fragment.key for fragment in record.fragments])
        self._kept[record.lasting].append(kept)
        self._size += size
        for fragment in record.fragments:
            self._fragments.setdefault(fragment.key, []).append((kept, fragment.nodes))

    def _settle(self, key: str, now: float) -> list[SpanAction]:
        trace = self._traces[key]
        was_due = trace.due
        settled = trace.settle(now)
        stored = self._stored_waiting.pop(key, set())
        for node_key in stored - trace.waiting.keys():
            self._entries.delete(_WAITING + _encode((key, node_key)))
        for node_key in trace.waiting.keys() - stored:
            self._entries.write(_WAITING + _encode((key, node_key)), b"1")
        if trace.waiting:
            self._stored_waiting[key] = set(trace.waiting)
            if trace.due != was_due:
                heapq.heappush(self._timers, (trace.due, key))
        elif trace.ended < inf:
            del self._traces[key]
        if not all(node.session for node in settled):
            throttled_log(log, "OTLP: %s", NO_SESSION)
        return [action for node in settled for action in self._writer.actions(node)]

    @cached_property
    def _writer(self) -> ActionWriter:
        """Made late, since a deployment that takes no spans may have fields that leave no room for them."""
        return ActionWriter(self._settings.rules, stepped=False)

    def _forget(self, kept: _Kept, lasting: bool) -> list[SpanAction]:
        actions: list[SpanAction] = []
        for key in kept.keys:
            if lasting and key in self._stored_waiting:  # a call must not outlive the record that holds it
                actions += self._settle(key, nextafter(kept.arrived + self._waits.long, inf))
            fragments = self._fragments[key]
            del fragments[next(place for place, (holder, _) in enumerate(fragments) if holder is kept)]
            if not fragments:
                del self._fragments[key]
            # A trace that never ends is assembled anew now and then, from what is still kept.
            trace = self._traces.get(key)
            if trace and not trace.waiting and (not fragments or trace.began + self._waits.long < kept.arrived):
                del self._traces[key]
        self._entries.delete(kept.entry)
        self._size -= kept.size
        return actions

    def _restore(self) -> None:
        ours = self._entries.under(b"span/")
        for entry in sorted(ours):
            if entry.startswith(_RECORD):
                arrived, value = _decode_stored(ours[entry])
                self._keep(entry, arrived, len(value), decode_record(value))
                self._number = int(entry.removeprefix(_RECORD))
            else:
                key, node_key = msgspec.msgpack.decode(entry.removeprefix(_WAITING), type=tuple[str, NodeKey])
                self._stored_waiting.setdefault(key, set()).add(node_key)
        for key, waiting in self._stored_waiting.items():
            self._traces[key] = self._assembled(key, waiting)
            self._changed.add(key)


def _checked(encoded: msgspec.Raw) -> list[Node]:
    nodes = decode_nodes(encoded)
    if any(node.open and not node.calls for node in nodes):
        raise ValueError("a span that waits has no call")
    return nodes


def _readable(encoded: msgspec.Raw) -> list[Node]:
    """A fragment is not looked into when it is kept, so a stray one can get this far."""
    try:
        return _checked(encoded)
    except ValueError:
        return []
