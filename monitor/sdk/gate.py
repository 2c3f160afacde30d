"""The monitor's findings, for programs that act on them. Only committed records are read."""

import threading
import time
from collections import OrderedDict, deque
from collections.abc import Iterator
from math import inf
from typing import Any, Literal, NamedTuple, Self

import msgspec

from monitor.core.outputs import Flag, Severity, Signature
from monitor.kafka.partitioning import partitioner
from monitor.kafka.progress import WorkerProgress
from monitor.kafka.reader import KafkaRecord, Reader, Start
from monitor.sdk.arguments import text_of
from monitor.sdk.complaints import complain
from monitor.sdk.keywords import settings_from

_RETENTION = 7 * 86_400  # of the flags topic
_RETRY_SECONDS = 1.0
_MOST_WAITING = 10_000

_signature = msgspec.json.Decoder(Signature).decode
_flag = msgspec.json.Decoder(Flag).decode
_progress = msgspec.json.Decoder(WorkerProgress).decode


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
                        signature = _signature(record.value or b"")
                    except ValueError as error:
                        complain("skipped offset %d of the signatures topic: %s", record.offset, error)
                        continue
                    yield signature
                    latest = time.monotonic()
            if timeout is not None and reader.caught_up and time.monotonic() - latest >= timeout:
                return


class Standing(NamedTuple):
    """What is known of a session now."""

    severity: Severity | Literal["unknown"]
    flag: Flag | None  # the last one that was read, which may be out of date if the severity is unknown
    why_unknown: str | None = None

    @property
    def known(self) -> bool:
        return self.why_unknown is None


class Flags:
    """The current flag of every session, kept up to date by a thread of its own.

    A flag says nothing of input that the monitor has not reached. So an answer is known only if the session's worker
    has dealt with all but the last `max_age` seconds of input, and the flags which came of that have been read here.
    """

    def __init__(self, *, max_age: float = 5.0, **settings: Any) -> None:
        self._settings = settings_from(settings)
        self._max_age = max_age
        self._flags: OrderedDict[bytes, tuple[float, bytes]] = OrderedDict()  # with their times, oldest first
        self._waiting: deque[WorkerProgress] = deque(maxlen=_MOST_WAITING)  # for the flags that they speak for
        self._homes = 0
        self._settled: dict[int, float] = {}
        self._offset = inf  # at most this much is the broker's clock ahead of `time.monotonic()`
        self._trouble: str | None = "the flags topic has not been read yet"
        self._changed = threading.Condition()
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._work, name="divmon-Flags", daemon=True)
        self._thread.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._closed.set()
        self._thread.join(_RETRY_SECONDS)

    def get(self, session_id: str | int) -> Standing:
        """Answer at once."""
        return self._standing(str(session_id), time.monotonic() - self._max_age)

    def wait(self, session_id: str | int, timeout: float = 5.0) -> Standing:
        """Answer when the monitor has dealt with all that reached Kafka before this call, or `timeout` has passed."""
        began = time.monotonic()
        with self._changed:
            while True:
                # An action is held for the lateness before it is paired.
                standing = self._standing(str(session_id), began + self._settings.rules.lateness)
                left = began + timeout - time.monotonic()
                if standing.known or left <= 0:
                    return standing
                self._changed.wait(left)

    def current(self) -> dict[str, Standing]:
        """The answer of `get` for every session that has a flag."""
        with self._changed:
            names = [key.decode(errors="replace") for key in self._flags]
        return {name: self.get(name) for name in names}

    def _standing(self, session_id: str, since: float) -> Standing:
        # Progress is looked at first, so the flag is at least as new as that says.
        why = "this reader is closed" if self._closed.is_set() else self._trouble or self._lag(session_id, since)
        stored = self._flags.get(session_id.encode(errors="backslashreplace"))
        if stored is None:
            return Standing("unknown", None, why or "the monitor has no flag for this session")
        try:
            flag = _flag(stored[1])
        except ValueError as error:
            return Standing("unknown", None, f"its flag cannot be read: {error}")
        return Standing("unknown" if why else flag.severity, flag, why)

    def _lag(self, session_id: str, since: float) -> str | None:
        homes = self._homes
        settled = self._settled.get(partitioner(homes)(text_of(session_id))) if homes else None
        if settled is None:
            return "no worker has reported on this session's shard"
        if settled < since + self._offset:
            age = time.monotonic() + self._offset - settled
            return f"the monitor is behind or down: its findings are {age:.0f} s old"
        return None

    def _work(self) -> None:
        while not self._closed.is_set():
            try:
                self._read()
            except Exception as error:
                self._trouble = str(error) or repr(error)
                self._waiting.clear()
                self._closed.wait(_RETRY_SECONDS)

    def _read(self) -> None:
        opened = time.monotonic()
        with Reader(self._settings.cluster, ["flags", "progress"], {"progress": "end"}) as reader:
            while not self._closed.is_set():
                written_after = reader.caught_up_at or opened
                batch = reader.poll()
                with self._changed:
                    for record in batch:
                        if record.role == "flags":
                            self._keep(record)
                        else:
                            self._note(record, written_after)
                    self._advance(reader)
                    self._changed.notify_all()

    def _keep(self, record: KafkaRecord) -> None:
        key = record.key or b""
        if record.value is None:
            self._flags.pop(key, None)
            return
        self._flags[key] = record.time, record.value
        self._flags.move_to_end(key)

    def _note(self, record: KafkaRecord, written_after: float) -> None:
        self._waiting.append(_progress(record.value or b""))
        # The broker stamped the record between `written_after` and now, which bounds its clock on both sides.
        self._offset = max(min(self._offset, record.time - written_after), record.time - time.monotonic())
        while self._flags and next(iter(self._flags.values()))[0] < record.time - _RETENTION:
            self._flags.popitem(last=False)

    def _advance(self, reader: Reader) -> None:
        if not reader.caught_up:
            self._trouble = "the flags topic is still being read"
            return
        while self._waiting and reader.reached("flags", self._waiting[0].flags):
            progress = self._waiting.popleft()
            if progress.homes != self._homes:
                self._settled, self._homes = {}, progress.homes
            self._settled.update({shard: standing.settled for shard, standing in progress.shards.items()})
        self._trouble = None
