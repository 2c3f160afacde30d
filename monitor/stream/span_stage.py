"""A shard's part of the spans topic: traces whose calls wait for their other spans, and the records that come of them.

Each fragment is kept in the shard's entries for as long as a call could need it, and each waiting call has an entry
that says so. The caller commits the entries, its offset and the records together, so every call becomes an action once.
A span that is sent again, through any worker, comes to the same shard and is known there.
"""

import heapq
import logging
from bisect import bisect_left
from collections import OrderedDict
from collections.abc import Collection
from math import inf

import msgspec
from msgspec import Raw, Struct

from monitor.config.settings import Settings
from monitor.core.records.types import Source
from monitor.core.results import Stream
from monitor.engine.entries import Entries
from monitor.ingest.spans.actions import RecordWriter, SpanRecord
from monitor.ingest.spans.nodes import SHORT, Fragment, checked_nodes, decode_record, readable_nodes, trimmed
from monitor.ingest.spans.trace import NO_SESSION, NodeKey, Trace, Waits, key_of
from monitor.throttled import throttled_log

log = logging.getLogger(__name__)

_FRAGMENT = b"span/fragment/"
_WAITING = b"span/waiting/"
_RECORD = b"span/record/"  # state format 2 kept whole records of the spans topic
# Exporters send a batch every 5 s by default.
_SHORT_SECONDS = 10.0
_PASSING_SECONDS = 60.0
# What all the shards together may hold, so that one worker can own them all.
MOST_BYTES = 512 << 20
_FINISHED_BYTES = 512 << 10  # of one trace, which its next call has to read again
# What Python needs to hold each of these, beside their text.
_KEPT_BYTES, _FRAGMENT_BYTES, _TRACE_BYTES, _NODE_BYTES = 500, 300, 2000, 900
_NO_ROOM = (
    "too many calls wait for their traces, so the oldest lose their long arguments and count as past a limit;"
    " put the session id and the agent's name on every tool span"
)


class _Stored(Struct, array_like=True, gc=False):
    """A fragment's entry."""

    arrived: float
    key: str
    lasting: bool
    nodes: Raw


_encode = msgspec.msgpack.Encoder().encode
_decode_stored = msgspec.msgpack.Decoder(_Stored).decode


class _Kept(Struct, gc=False):
    """What is held of one trace."""

    key: str
    fragments: list[tuple[float, bytes]] = []  # when each arrived, and its entry
    untrimmed: int = 0  # how many of the latest fragments still have their long arguments
    length: int = 0  # of their entries
    lasting: bool = False
    trace: Trace | None = None  # only while a call waits, or did lately
    waiting: Collection[NodeKey] = ()  # those that have an entry
    tier: "_Tier | None" = None
    size: int = 0  # as its tier counts it
    since: float = 0.0  # when it last changed


class _Tier:
    """Traces in one state, oldest first. Each state has its own room, so that none can crowd out another."""

    def __init__(self, room: int, seconds: float) -> None:
        self._room = room
        self._seconds = seconds
        self._kept: OrderedDict[str, _Kept] = OrderedDict()

    def add(self, kept: _Kept) -> None:
        kept.tier = self
        kept.size = _KEPT_BYTES + _FRAGMENT_BYTES * len(kept.fragments) + kept.length
        if kept.trace:
            kept.size += _TRACE_BYTES + _NODE_BYTES * kept.trace.spans + kept.length
        self._room -= kept.size
        self._kept[kept.key] = kept

    def remove(self, kept: _Kept) -> None:
        self._room += kept.size
        del self._kept[kept.key]

    def next_due(self) -> float:
        """The time after which the oldest has to leave."""
        return self._due(next(iter(self._kept.values()))) if self._kept else inf

    def due_before(self, time: float) -> _Kept | None:
        oldest = next(iter(self._kept.values()), None)
        return oldest if oldest and self._due(oldest) < time else None

    def _due(self, oldest: _Kept) -> float:
        return 0.0 if self._room < 0 else oldest.since + self._seconds


class SpanStage:
    def __init__(self, settings: Settings, entries: Entries, shard_count: int) -> None:
        """Times are the shard's times of arrival, which stand still while it cannot read."""
        wait = settings.http.otlp_trace_wait
        # A session is over one grace after it says so, and a call whose session is known must be in time for that.
        self._waits = Waits(min(_SHORT_SECONDS, settings.rules.grace / 2, wait), wait)
        self._writer = RecordWriter(settings.rules)
        self._entries = entries
        self._number = 0
        self._kept: dict[str, _Kept] = {}
        self._changed: set[str] = set()
        self._timers: list[tuple[float, str]] = []
        # By the key of each trace with waiting calls: the sessions that are certain, and since when one is not.
        self._sessions: dict[str, set[str]] = {}
        self._unplaced: dict[str, float] = {}
        self.waiting = 0  # how many spans wait for their traces

        part = MOST_BYTES // shard_count // 32
        self._with_waiting = _Tier(18 * part, inf)
        self._trimmed_waiting = _Tier(4 * part, inf)
        self._running = _Tier(4 * part, wait)
        self._ended = _Tier(2 * part, self._waits.short)  # its root has come, and other services' spans may follow
        self._finished = _Tier(3 * part, wait)  # kept for a late call's labels, and to know a span that is sent again
        self._passing = _Tier(part, min(wait, _PASSING_SECONDS))  # nothing says that these are an agent's
        # A trace that leaves one of these goes to a later one, or is forgotten.
        self._tiers = (
            self._with_waiting,
            self._trimmed_waiting,
            self._running,
            self._ended,
            self._finished,
            self._passing,
        )
        self._restore()

    @property
    def waiting_sessions(self) -> set[str]:
        """The sessions of the waiting calls, as far as they are certain. It holds after `release`."""
        return set().union(*self._sessions.values())

    @property
    def unplaced_since(self) -> float:
        """When the oldest waiting call arrived that may still be any session's, or inf. It holds after `release`."""
        return min(self._unplaced.values(), default=inf)

    def add(self, record: Source, now: float) -> None:
        """Raises `ValueError`, and changes nothing, for a record that no intake wrote."""
        decoded = decode_record(record.value or b"")
        opened = [checked_nodes(each.nodes) if each.open else None for each in decoded.fragments]
        for fragment, nodes in zip(decoded.fragments, opened, strict=True):
            kept = self._find(fragment.key)
            if fragment.open or kept.trace:
                # No call of its earlier fragments waits, or the trace would be at hand.
                kept.trace = kept.trace or self._assembled(kept)
                for node in nodes or readable_nodes(fragment.nodes):
                    kept.trace.add(node, now)
                self._changed.add(kept.key)  # `release` gives it its tier
            self._store(kept, fragment, decoded.lasting, now)
            if not kept.trace:
                self._shed(kept, now)
                self._place(kept, now)

    def next_wake(self) -> float:
        """`release` has work to do once the watermark is past this."""
        if self._changed:
            return 0.0
        return min(self._timers[0][0] if self._timers else inf, *(tier.next_due() for tier in self._tiers))

    def release(self, watermark: float) -> list[tuple[Stream, str, bytes]]:
        """The actions and predictions that need wait no longer, in order of time, each with its session's id."""
        while self._timers and self._timers[0][0] < watermark:
            self._changed.add(heapq.heappop(self._timers)[1])
        records: list[SpanRecord] = []
        for key in self._changed:
            if (kept := self._kept.get(key)) and kept.trace:
                records += self._settle(kept, watermark)
                if self._shed(kept, watermark):
                    kept.trace = self._assembled(kept)
                    records += self._settle(kept, watermark)
                self._place(kept, watermark)
        self._changed.clear()
        if len(self._timers) > 2 * self.waiting + 100:  # most are of calls that wait no longer
            self._timers = sorted((trace.due, key) for key in self._sessions if (trace := self._kept[key].trace))
        for tier in self._tiers:
            while kept := tier.due_before(watermark):
                records += self._retire(kept, watermark)
        records.sort()
        return [(record.stream, record.session_id, record.value) for record in records]

    def _find(self, key: str) -> _Kept:
        return self._kept.get(key) or self._kept.setdefault(key, _Kept(key))

    def _store(self, kept: _Kept, fragment: Fragment, lasting: bool, arrived: float) -> None:
        self._number += 1
        entry, value = _FRAGMENT + b"%020d" % self._number, _encode(_Stored(arrived, kept.key, lasting, fragment.nodes))
        self._entries.write(entry, value)
        self._note(kept, entry, arrived, lasting)

    def _note(self, kept: _Kept, entry: bytes, arrived: float, lasting: bool) -> None:
        kept.fragments.append((arrived, entry))
        kept.untrimmed += 1
        kept.length += len(self._entries.stored[entry])
        kept.lasting |= lasting

    def _assembled(self, kept: _Kept) -> Trace:
        trace = Trace(self._waits)
        for arrived, entry in kept.fragments:
            for node in readable_nodes(_decode_stored(self._entries.stored[entry]).nodes):
                node.open = node.open and key_of(node) in kept.waiting
                trace.add(node, arrived, again=True)
        return trace

    def _settle(self, kept: _Kept, now: float) -> list[SpanRecord]:
        trace = kept.trace
        assert trace is not None
        was_due = trace.due
        settled = trace.settle(now)
        if kept.waiting or trace.waiting:
            self._note_waiting(kept, trace)
        if trace.waiting and trace.due != was_due:
            heapq.heappush(self._timers, (trace.due, kept.key))
        records = []
        for node in settled:
            if not node.session:
                throttled_log(log, "OTLP: %s", NO_SESSION)
            trace.readings.note_origins(node)
            records += self._writer.records(node)
        return records

    def _note_waiting(self, kept: _Kept, trace: Trace) -> None:
        key = kept.key
        for node_key in kept.waiting - trace.waiting.keys():
            self._entries.delete(_WAITING + _encode((key, node_key)))
        for node_key in trace.waiting.keys() - kept.waiting:
            self._entries.write(_WAITING + _encode((key, node_key)), b"1")
        self.waiting += len(trace.waiting) - len(kept.waiting)
        kept.waiting = set(trace.waiting) or ()
        self._sessions.pop(key, None)
        self._unplaced.pop(key, None)
        if trace.waiting:
            self._sessions[key] = trace.waiting_sessions
            if trace.unplaced_since < inf:
                self._unplaced[key] = trace.unplaced_since

    def _shed(self, kept: _Kept, now: float) -> bool:
        """Now and then, a trace that never ends loses the spans that are older than any call that waits."""
        fragments = kept.fragments
        oldest = min(now, fragments[-1][0]) - self._waits.long
        if fragments[(len(fragments) - 1) // 2][0] >= oldest:  # less than half are so old
            return False
        self._drop(kept, bisect_left(fragments, (oldest,)))
        return True

    def _drop(self, kept: _Kept, count: int) -> None:
        for _, entry in kept.fragments[:count]:
            kept.length -= len(self._entries.stored[entry])
            self._entries.delete(entry)
        del kept.fragments[:count]

    def _place(self, kept: _Kept, now: float) -> None:
        """Put a trace that has changed at the end of the tier for its state."""
        if kept.trace and kept.trace.waiting:
            tier = self._with_waiting if kept.untrimmed else self._trimmed_waiting
        elif kept.trace and kept.trace.ended < inf:
            tier = self._ended
        else:
            tier = self._running if kept.lasting else self._passing
        kept.since = now
        _move(kept, tier)

    def _retire(self, kept: _Kept, now: float) -> list[SpanRecord]:
        """Take the oldest trace out of its tier, which is full or has kept it long enough."""
        records: list[SpanRecord] = []
        if kept.tier is self._with_waiting:
            throttled_log(log, "OTLP: %s", _NO_ROOM)
            self._trim(kept)
            kept.trace = self._assembled(kept)
            records = self._settle(kept, now)
            self._place(kept, now)
        elif kept.tier is self._trimmed_waiting:
            records = self._settle(kept, inf)
            self._place(kept, now)
        elif kept.tier in (self._running, self._ended) and now <= kept.since + self._waits.long:
            self._trim(kept)
            kept.trace = None
            while kept.length > _FINISHED_BYTES and len(kept.fragments) > 1:
                self._drop(kept, len(kept.fragments) // 2)
            _move(kept, self._finished)
        else:
            _move(kept, None)
            self._drop(self._kept.pop(kept.key), len(kept.fragments))
        return records

    def _trim(self, kept: _Kept) -> None:
        for _, entry in kept.fragments[-kept.untrimmed :] if kept.untrimmed and kept.length > SHORT else ():
            before = self._entries.stored[entry]
            stored = _decode_stored(before)
            if (nodes := trimmed(stored.nodes)) is not None:
                stored.nodes = nodes
                self._entries.write(entry, after := _encode(stored))
                kept.length += len(after) - len(before)
        kept.untrimmed = 0

    def _restore(self) -> None:
        ours = self._entries.under(b"span/")
        waiting: dict[str, set[NodeKey]] = {}
        for entry in sorted(ours):  # so fragments come in the order of their arrival
            if entry.startswith(_FRAGMENT):
                stored = _decode_stored(ours[entry])
                self._note(self._find(stored.key), entry, stored.arrived, stored.lasting)
                self._number = int(entry.removeprefix(_FRAGMENT))
            elif entry.startswith(_RECORD):
                arrived, value = msgspec.msgpack.decode(ours[entry], type=tuple[float, bytes])
                record = decode_record(value)
                for fragment in record.fragments:
                    self._store(self._find(fragment.key), fragment, record.lasting, arrived)
                self._entries.delete(entry)
            else:
                key, node_key = msgspec.msgpack.decode(entry.removeprefix(_WAITING), type=tuple[str, NodeKey])
                waiting.setdefault(key, set()).add(node_key)
                self.waiting += 1
        for kept in sorted(self._kept.values(), key=lambda kept: kept.fragments[-1][0]):
            if kept.key in waiting:
                kept.waiting = waiting[kept.key]
                kept.trace = self._assembled(kept)
                self._changed.add(kept.key)
            self._place(kept, kept.fragments[-1][0])


def _move(kept: _Kept, tier: _Tier | None) -> None:
    if kept.tier:
        kept.tier.remove(kept)
    if tier:
        tier.add(kept)
