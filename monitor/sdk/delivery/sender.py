"""Records on their way out of the process."""

import os
import time
from abc import abstractmethod
from enum import Enum, auto
from pathlib import Path
from typing import Literal

from msgspec import Raw, Struct, json
from msgspec.structs import replace

from monitor.errors import DivmonError
from monitor.sdk.delivery.background import BackgroundQueue, finish_on_sigterm
from monitor.sdk.log import warn
from monitor.sdk.private_files import open_private

Priority = Literal["ordinary", "closing", "notice"]

_OVERHEAD = 120  # bytes that a record takes besides its value
_NOTICES_BYTES = 16 << 20
_RETRY_SECONDS = 0.5
ACTION_ROW = b'{"type":"action",'
LOST = {"unjudged": "lost"}  # on the actions stream, it tells the monitor that actions are missing


class Ordering(Enum):
    """How strictly a record must keep its place among those of its session."""

    LOOSE = auto()  # an action with the closest match there can be, or a prediction that replaces none
    FIXED = auto()
    FENCE = auto()  # `plan-revised`, which would withdraw the next plan if both were sent again


class Buffered(Struct, gc=False):
    key: bytes
    is_action: bool
    value: bytes
    ordering: Ordering

    @property
    def row(self) -> bytes:
        """As a line among records of both streams. A receipt starts with its `type` already."""
        if self.value.startswith(b'{"type"'):
            return self.value + b"\n"
        return (ACTION_ROW if self.is_action else b'{"type":"prediction",') + self.value[1:] + b"\n"


class Sender(BackgroundQueue[Buffered]):
    linger = 0.01
    unfinished = "up to %d records were not delivered before exit"
    destination: str  # for messages
    address: str  # differs between any two places that records can go to

    def __init__(self, bound: int) -> None:
        self._bound = bound
        # A reserve takes the receipts that close what was accepted earlier, and another the notices of what was not.
        self._limits = {"ordinary": bound, "closing": 2 * bound, "notice": 2 * bound + _NOTICES_BYTES}
        finish_on_sigterm()  # now, since records may come only from threads that cannot
        super().__init__()

    def start_afresh(self) -> None:
        super().start_afresh()
        # Each counter has one writer.
        self._taken = self._freed = 0
        self.turned_away = self.undeliverable = 0

    @property
    def has_room(self) -> bool:
        return 2 * (self._taken - self._freed) <= self._bound

    def offer(self, record: Buffered, priority: Priority = "ordinary") -> bool:
        """False if the buffer is full."""
        taken = self._taken + len(record.value) + _OVERHEAD
        if taken - self._freed > self._limits[priority]:
            return False
        self._taken = taken
        self.put(record)
        return True

    def handle(self, items: list[Buffered]) -> None:
        size = sum(len(record.value) + _OVERHEAD for record in items)
        try:
            self.deliver(items)
        finally:
            self._freed += size

    @abstractmethod
    def deliver(self, records: list[Buffered]) -> None: ...

    def wait_out(self, trouble: object) -> None:
        """Whatever it was, giving records up would leave a gap that reads as divergences."""
        self.failing = True
        warn("cannot deliver records to %s, and will keep trying: %s", self.destination, trouble)
        time.sleep(_RETRY_SECONDS)

    def lighten(self, record: Buffered, remedy: str) -> list[Buffered]:
        """What to send in place of a record that was refused for its size: less of it, or a notice that it is lost."""
        fields = json.decode(record.value, type=dict[str, Raw])
        if fields.pop("args", None) is not None:
            warn("sent a record without its arguments, as it is too large for %s; %s", self.destination, remedy)
            return [replace(record, value=json.encode({**fields, "past_limit": True}))]
        self.undeliverable += 1
        warn("dropped a record that is too large for %s; %s", self.destination, remedy)
        if not record.is_action or "unjudged" in fields:
            return []
        return [replace(record, value=json.encode({k: fields[k] for k in ("session_id", "ts")} | LOST))]


class FileSender(Sender):
    """Appends to the two files that `divmon replay` reads. Several processes can share them."""

    def __init__(self, folder: str | os.PathLike[str], bound: int) -> None:
        self.destination = self.address = os.fspath(folder)
        self._paths = [Path(folder).absolute() / f"{name}.jsonl" for name in ("predictions", "actions")]
        try:
            for path in self._paths:
                _append(path, b"")
        except OSError as error:
            raise DivmonError(f"cannot write records in {folder}: {error.strerror}") from None
        super().__init__(bound)

    def deliver(self, records: list[Buffered]) -> None:
        for is_action, path in enumerate(self._paths):
            text = b"".join(record.value + b"\n" for record in records if record.is_action == is_action)
            while text:
                try:
                    text = text[_append(path, text) :]
                except OSError as error:
                    self.wait_out(error.strerror)


def _append(path: Path, text: bytes) -> int:
    """How much was written. The file and its folder are made again if they have been rotated or cleaned away."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "ab", 0, opener=open_private) as file:
        return file.write(text)
