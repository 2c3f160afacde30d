"""The monitor's findings, for programs that act on them. Only committed records are read."""

import threading
import time
from collections import OrderedDict, deque
from collections.abc import Iterator
from math import inf
from typing import Any, NamedTuple, Self

from monitor.core.records.flags import Flag, Severity
from monitor.core.records.signatures import Signature
from monitor.kafka.flags import read_flag, supersedes
from monitor.kafka.partitioning import partition_of
from monitor.kafka.progress import ShardProgress, WorkerProgress, read_progress
from monitor.kafka.reader import KafkaRecord, Reader, Start
from monitor.kafka.tolerant import tolerant_decoder
from monitor.sdk.arguments import text_of
from monitor.sdk.client import settings_from
from monitor.sdk.delivery.background import restart_in_children
from monitor.sdk.log import warn

_RETENTION = 7 * 86_400  # of the flags topic
_RETRY_SECONDS = 1.0
_MOST_REPORTS = 1000
_CLOCK_DRIFT = 0.001  # more than two working clocks gain on each other, in seconds a second
_UNJUDGED = {
    "lost": "an action of this session was lost before it reached the monitor",
    "rejected": "an action of this session was rejected; see the dead letters",
    "unmodeled": "an action of this session had neither a plan nor a baseline to be judged by",
}

_signature = tolerant_decoder(Signature)


def signatures(
    session_id: str | int | None = None, *, start: Start = "beginning", timeout: float | None = None, **settings: Any
) -> Iterator[Signature]:
    """Follow the signatures of one session or of all, from `start`: "beginning", "end" or an epoch time.

    It ends once it has caught up and `timeout` seconds have brought none. It raises `DivmonError` if the broker cannot
    be reached at first, and waits out later outages. Other keywords are settings, as for `Monitor`.
    """
    # Opened here, so that "end" means the time of this call.
    reader = Reader(settings_from(settings).cluster, ["signatures"], start)
    return _follow(reader, None if session_id is None else str(session_id).encode(), timeout)


def _follow(reader: Reader, key: bytes | None, timeout: float | None) -> Iterator[Signature]:
    with reader:
        latest = time.monotonic()
        for batch in reader:
            for record in batch:
                if key is None or record.key == key:
                    try:
                        signature = _signature(record.value)
                    except ValueError as error:
                        warn("skipped offset %d of the signatures topic: %s", record.offset, error)
                        continue
                    yield signature
                    latest = time.monotonic()
            if timeout is not None and reader.caught_up and time.monotonic() - latest >= timeout:
                return


class Standing(NamedTuple):
    """What is known of a session now."""

    severity: Severity
    flag: Flag | None  # the last one that was read, which may be out of date if the severity is unknown
    why_unknown: str | None = None

    @property
    def known(self) -> bool:
        return self.why_unknown is None


class _Progress:
    """How far each shard has been judged, on this process's `time.monotonic()`."""

    def __init__(self) -> None:
        self._reports: deque[tuple[float, WorkerProgress]] = deque(maxlen=_MOST_REPORTS)  # whose flags are unread
        self._shard_count = 0
        self._shards: dict[int, tuple[float, ShardProgress]] = {}
        self._offset = inf  # at most this much is the broker's clock ahead of `time.monotonic()`
        self._offset_at = 0.0

    def note(self, record: KafkaRecord, written_after: float) -> None:
        if (report := read_progress(record.value)) is not None:
            # The broker stamped the record between `written_after` and now, which bounds its clock on both sides.
            now = time.monotonic()
            known = self._offset + _CLOCK_DRIFT * (now - self._offset_at)
            self._offset, self._offset_at = max(min(known, record.time - written_after), record.time - now), now
            self._reports.append((self._offset, report))

    def advance(self, reader: Reader) -> None:
        """A report counts once the flags that it speaks for have been read."""
        for _ in range(len(self._reports)):
            offset, report = entry = self._reports.popleft()
            if not reader.reached("flags", report.flags):
                self._reports.append(entry)
                continue
            if report.shard_count != self._shard_count:
                self._shards, self._shard_count = {}, report.shard_count
            for number, shard in report.shards.items():
                self._shards[number] = (shard.judged or -inf) - offset, shard

    def doubt(self, session_id: str, since: float) -> str | None:
        """Why the session's flag may not account for all its actions that reached Kafka before `since`."""
        count = self._shard_count
        judged, shard = self._shards.get(count and partition_of(count, session_id), (-inf, None))
        if shard is None:
            return "no worker has reported on this session's shard"
        if shard.judged is None:
            return "this session's worker is too old to say what it has judged; upgrade it"
        if judged < since and shard.held_by_span:
            return "a tool span that names no session, and may be this one's, waits for the rest of its trace"
        if judged < since:
            age = f"its findings are {time.monotonic() - judged:.1f} s old" if shard.judged else "it is starting"
            return f"the monitor is behind or down: {age}"
        if shard.may_be_waiting(session_id):
            return "an action of this session still waits for its prediction"
        return None


class Flags:
    """The current flag of every session, kept up to date by a thread of its own.

    A flag says nothing of actions that the monitor has not judged. So an answer is known only if the session's worker
    has judged all but the last `max_age` seconds of input, no action of the session still waits for its outcome, and
    the flags which came of that have been read here. The workers say all that, so none of their settings is assumed.
    """

    def __init__(self, *, max_age: float = 5.0, **settings: Any) -> None:
        self._cluster = settings_from(settings).cluster
        self._max_age = max_age
        self._flags: OrderedDict[bytes, KafkaRecord] = OrderedDict()  # in the order in which they were read
        self._closed = False
        restart_in_children(self)
        self._ensure_thread()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        if self._thread is not None:
            self._thread.join(_RETRY_SECONDS)

    def get(self, session_id: str | int) -> Standing:
        """Answer at once."""
        self._ensure_thread()
        return self._standing(text_of(session_id), time.monotonic() - self._max_age)

    def wait(self, session_id: str | int, timeout: float = 5.0) -> Standing:
        """Answer when the session's actions that reached Kafka before this call are judged, or `timeout` has passed."""
        began = time.monotonic()
        self._ensure_thread()
        with self._changed:
            while True:
                standing = self._standing(text_of(session_id), began)
                left = began + timeout - time.monotonic()
                if standing.known or standing.why_unknown in _UNJUDGED.values() or left <= 0 or self._closed:
                    return standing
                self._changed.wait(min(left, threading.TIMEOUT_MAX))

    def current(self) -> dict[str, Standing]:
        """The answer of `get` for every session that has a flag."""
        self._ensure_thread()
        with self._changed:
            names = [key.decode(errors="replace") for key, record in self._flags.items() if record.value is not None]
        return {name: self.get(name) for name in names}

    def start_afresh(self) -> None:
        """A child of a fork has no thread, and starts one when it first asks."""
        self._progress = _Progress()
        self._trouble: str | None = "the flags topic has not been read yet"
        self._changed = threading.Condition()
        self._thread: threading.Thread | None = None

    def _ensure_thread(self) -> None:
        if self._thread is None:
            with self._changed:
                if self._thread is None:
                    self._thread = threading.Thread(target=self._work, name="divmon-Flags", daemon=True)
                    self._thread.start()

    def _standing(self, session_id: str, since: float) -> Standing:
        # Progress is looked at first, so the flag is at least as new as that says.
        why = "this reader is closed" if self._closed else self._trouble or self._progress.doubt(session_id, since)
        stored = self._flags.get(session_id.encode())
        if stored is None or stored.value is None:
            return Standing("unknown", None, why or "the monitor has no flag for this session")
        try:
            flag = read_flag(stored.value)
        except ValueError as error:
            return Standing("unknown", None, f"its flag cannot be read: {error}")
        if flag.unjudged and flag.severity != "high":
            why = why or _UNJUDGED.get(flag.unjudged, "an action of this session was not judged")
        if flag.severity == "unknown":
            why = why or "the monitor could not analyse this session, or gave a severity that this release lacks"
        return Standing("unknown" if why else flag.severity, flag, why)

    def _work(self) -> None:
        while not self._closed:
            try:
                self._read()
            except Exception as error:
                with self._changed:
                    self._trouble, self._progress = str(error) or repr(error), _Progress()
                    self._changed.wait(_RETRY_SECONDS)

    def _read(self) -> None:
        opened = time.monotonic()
        with Reader(self._cluster, ["flags", "progress"], {"progress": "end"}) as reader:
            while not self._closed:
                written_after = reader.caught_up_at or opened
                batch = reader.poll()
                with self._changed:
                    for record in batch:
                        if record.role == "flags":
                            self._keep(record)
                        else:
                            self._progress.note(record, written_after)
                            self._expire(record.time - _RETENTION)
                    if reader.caught_up:
                        self._progress.advance(reader)
                    self._trouble = _trouble(reader)
                    self._changed.notify_all()

    def _keep(self, record: KafkaRecord) -> None:
        key = record.key or b""
        if supersedes(record, self._flags.get(key)):
            self._flags[key] = record if record.time > 0 else record._replace(time=time.time())
            self._flags.move_to_end(key)

    def _expire(self, before: float) -> None:
        while self._flags and next(iter(self._flags.values())).time < before:
            self._flags.popitem(last=False)


def _trouble(reader: Reader) -> str | None:
    for name in reader.missing:
        return f"there is no topic {name}; check the prefix, or start a worker"
    return None if reader.caught_up else "the flags topic is still being read"
