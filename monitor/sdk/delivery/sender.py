"""Records on their way out of the process."""

import os
import time
from abc import abstractmethod
from enum import Enum, auto
from pathlib import Path

from msgspec import Struct

from monitor.errors import DivmonError
from monitor.sdk.delivery.background import BackgroundQueue, finish_on_sigterm
from monitor.sdk.log import warn

_OVERHEAD = 120  # bytes that a record takes besides its value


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


class Sender(BackgroundQueue[Buffered]):
    linger = 0.01
    unfinished = "up to %d records were not delivered before exit"

    def __init__(self, bound: int) -> None:
        self._bound = bound
        finish_on_sigterm()  # now, since records may come only from threads that cannot
        super().__init__()

    def start_afresh(self) -> None:
        super().start_afresh()
        # Each counter has one writer.
        self._taken = self._freed = 0
        self.undeliverable = 0

    @property
    def has_room(self) -> bool:
        return 2 * (self._taken - self._freed) <= self._bound

    def offer(self, record: Buffered, closing: bool = False) -> bool:
        """False if the buffer is full. A reserve takes receipts that are `closing` what was accepted earlier."""
        taken = self._taken + len(record.value) + _OVERHEAD
        if taken - self._freed > (2 * self._bound if closing else self._bound):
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


class FileSender(Sender):
    """Appends to the two files that `divmon replay` reads. Several processes can share them."""

    def __init__(self, folder: str | os.PathLike[str], bound: int) -> None:
        self._paths = [Path(folder).absolute() / f"{name}.jsonl" for name in ("predictions", "actions")]
        try:
            self._paths[0].parent.mkdir(parents=True, exist_ok=True)
            for path in self._paths:
                path.touch(0o600)  # they hold argument values
        except OSError as error:
            raise DivmonError(f"cannot write records in {folder}: {error.strerror}") from None
        super().__init__(bound)

    def deliver(self, records: list[Buffered]) -> None:
        for is_action, path in enumerate(self._paths):
            text = b"".join(record.value + b"\n" for record in records if record.is_action == is_action)
            # A full disk is waited out like a broker that is down: a gap in one file would be read as divergences.
            while text:
                try:
                    with path.open("ab", buffering=0) as file:
                        text = text[file.write(text) :]
                except OSError as error:
                    self.failing = True
                    warn("cannot write to %s, and will keep trying: %s", path, error.strerror)
                    time.sleep(0.5)
