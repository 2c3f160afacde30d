"""The process that keeps the rules loaded, answers relayed events and delivers the outbox."""

import json
import logging
import socket
import subprocess
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from monitor.hook import agents, relay, store
from monitor.hook.events import Hook
from monitor.sdk.log import warn
from monitor.sdk.opinions.adviser import described, in_thread

_IDLE_SECONDS = 600
_LOOK_SECONDS = 0.5
_LOG_BYTES = 1 << 20


def reply_to(event: bytes, block: bool, hook: Callable[[], Hook]) -> bytes:
    """In the form of `relay.give`. It comes in time, whatever a lock, a disk or a model does."""
    try:
        answer = in_thread(lambda: hook().answer(event)).result(relay.PATIENCE)
        return b"0" + (b"" if answer is None else json.dumps(answer).encode() + b"\n")
    except Exception as error:
        return relay.failure(event, block, (isinstance(error, OSError) and str(error)) or described(error))


def log_to_file() -> None:
    """An agent shows what a hook prints, or gives it to its model."""
    path = store.folder() / "hook.log"
    mode = "w" if path.exists() and path.stat().st_size > _LOG_BYTES else "a"
    logging.basicConfig(filename=path, filemode=mode, format="%(asctime)s %(message)s")


def start(arguments: list[str]) -> None:
    """It must hold none of the hook's pipes, or the agent would wait for it."""
    nothing = subprocess.DEVNULL
    command = agents.command([*arguments, "--resident"])
    subprocess.Popen(command, stdin=nothing, stdout=nothing, stderr=nothing, start_new_session=True)


class Resident:
    """It ends when it has been idle for a while, when its settings change, or when its socket is removed."""

    def __init__(self, name: str, block: bool, new_hook: Callable[[], Hook]) -> None:
        self._path = store.folder() / name
        self._block, self._new_hook = block, new_hook
        self._hook = new_hook()
        self._recorded = threading.Event()

    def serve(self) -> None:
        # Of several that parallel calls have started, one stays.
        with (
            suppress(BlockingIOError),
            store.locked(self._path.stem, wait=False),
            socket.socket(socket.AF_UNIX) as door,
        ):
            self._path.unlink(missing_ok=True)
            relay.in_state_folder(door.bind, self._path.name)
            door.listen(socket.SOMAXCONN)
            door.settimeout(_LOOK_SECONDS)
            threading.Thread(target=self._deliver, daemon=True).start()
            used = time.monotonic()
            while self._path.exists():
                if self._accept(door):
                    used = time.monotonic()
                if self._hook.is_outdated or time.monotonic() - used > _IDLE_SECONDS:
                    self._path.unlink(missing_ok=True)
            while self._accept(door):  # those that connected just before
                pass

    def _accept(self, door: socket.socket) -> bool:
        try:
            connection, _ = door.accept()
        except TimeoutError:
            return False
        threading.Thread(target=self._answer, args=[connection]).start()
        return True

    def _answer(self, connection: socket.socket) -> None:
        connection.settimeout(relay.PATIENCE)
        with suppress(OSError), connection, connection.makefile("rb") as stream:
            connection.sendall(reply_to(stream.read(), self._block, self._current_hook))
        self._recorded.set()

    def _current_hook(self) -> Hook:
        return self._new_hook() if self._hook.is_outdated else self._hook

    def _deliver(self) -> None:
        with suppress(OSError):
            store.remove_old(store.folder("sessions"))
            if not self._hook.outbox.chosen:
                store.remove_old(self._hook.outbox.folder)
        while True:
            self._recorded.clear()
            try:
                self._hook.outbox.empty()
            except Exception as error:
                warn("cannot empty the outbox: %s", described(error))
            self._recorded.wait(_IDLE_SECONDS / 10)
