"""The hook's private files: the state of each session, and the records that wait for a worker."""

import re
import time
from contextlib import AbstractContextManager, suppress
from hashlib import sha256
from itertools import islice
from pathlib import Path

from msgspec import DecodeError, json

from monitor.hook.relay import state_folder
from monitor.sdk import private_files
from monitor.sdk.delivery.sender import ACTION_ROW, LOST, Buffered, Ordering, Priority, Sender
from monitor.sdk.delivery.waves import MOST_OF_A_SESSION
from monitor.sdk.log import warn

_KEPT_SECONDS = 7 * 86_400
_SESSION_AND_TIME = re.compile(re.escape(ACTION_ROW) + rb'"session_id":"[\w.:/-]+","ts":\d+\.\d+,(?!"unjudged")')


def folder(name: str = "") -> Path:
    """Only its owner can enter it."""
    Path(state_folder()).mkdir(0o700, parents=True, exist_ok=True)
    (path := Path(state_folder(), name)).mkdir(0o700, exist_ok=True)
    return path


def file_name(text: str) -> str:
    return sha256(text.encode(errors="backslashreplace")).hexdigest()[:24]


def locked(name: str, wait: bool = True) -> AbstractContextManager[None]:
    return private_files.locked(folder("locks") / name, wait)


def session_lock(name: str) -> str:
    """Sessions share sixteen locks, since a lock's file cannot be removed safely."""
    return name[0]


def remove_old(place: Path) -> None:
    for path in place.iterdir():
        with suppress(FileNotFoundError):
            if path.stat().st_mtime < time.time() - _KEPT_SECONDS:
                path.unlink()


class Outbox(Sender):
    """Records wait on disk, in a file for each session, so that no call waits for a worker and none is lost."""

    def __init__(self, onward: Sender | None, chosen: bool) -> None:
        """Records for a destination that the user has `chosen` are kept until it has them."""
        self._onward, self.chosen = onward, chosen
        self.destination = self.address = "no worker" if onward is None else onward.destination
        # Each destination has its own, so that one project's records never reach another's worker.
        self.folder = folder(f"outbox-{file_name(onward.address)[:8]}" if onward and chosen else "outbox")
        super().__init__(0)

    def offer(self, record: Buffered, priority: Priority = "ordinary") -> bool:
        """The caller holds the session's lock."""
        self.deliver([record])
        return True

    def deliver(self, records: list[Buffered]) -> None:
        for record in records:
            path = self.folder / f"{file_name(record.key.decode())}.jsonl"
            with open(path, "a+b", 0, opener=private_files.open_private) as file:
                end = file.tell()
                file.seek(max(end - 1, 0))
                # A crash can leave half a line, which must not take this record with it.
                row = record.row if file.read(1) in (b"", b"\n") else b"\n" + record.row
                if file.write(row) < len(row):
                    file.truncate(end)
                    raise OSError("the disk is full")

    def empty(self) -> None:
        """Send all that waits, however long that takes."""
        if self._onward is None:
            return
        with locked(self.folder.name):
            for path in sorted(self.folder.glob("*.jsonl")):  # NAME.OFFSET.jsonl, which was begun, before NAME.jsonl
                try:
                    _send(path, self._onward)
                except OSError as error:
                    warn("cannot read a file of the outbox: %s", error)


def _send(path: Path, sender: Sender) -> None:
    """The file's name holds how much has been sent, so a crash repeats no more than the monitor knows for a repeat."""
    name, _, offset = path.stem.partition(".")
    if not offset:
        with locked(session_lock(name)):
            path = path.rename(path.with_suffix(".0.jsonl"))
    with path.open("rb") as file:
        file.seek(int(offset) if offset.isdecimal() else 0)
        while rows := list(islice(file, MOST_OF_A_SESSION)):
            sender.deliver([record for row in rows for record in _buffered(row)])
            path = path.rename(path.with_name(f"{name}.{file.tell()}.jsonl"))
    path.unlink()


def _buffered(row: bytes) -> list[Buffered]:
    """In place of a damaged row goes the notice of a lost action, if its session can still be read."""
    try:
        key = json.decode(row)["session_id"].encode()
    except (DecodeError, ValueError, LookupError, TypeError, AttributeError):
        warn("a damaged record of the outbox was left out")
        known = _SESSION_AND_TIME.match(row)
        return _buffered(known[0] + json.encode(LOST)[1:]) if known else []
    return [Buffered(key, row.startswith(ACTION_ROW), row.rstrip(), Ordering.FIXED)]
