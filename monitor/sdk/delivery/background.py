"""Work that is kept off the agent's thread, finished at exit, and left to the parent after a fork."""

import atexit
import os
import signal
import sys
import threading
import time
import weakref
from abc import ABC, abstractmethod
from collections import deque
from contextlib import suppress
from typing import Any, Generic, TypeVar

from monitor.sdk.log import warn

T = TypeVar("T")

# At exit, work goes on for as long as it moves. It is given up after this long without progress, or sooner if it fails.
_PATIENCE = 30.0
_PATIENCE_WHILE_FAILING = 3.0
_CHUNK = 2000
_all: "weakref.WeakSet[BackgroundQueue[Any]]" = weakref.WeakSet()
_restarted: "weakref.WeakSet[Any]" = weakref.WeakSet()


class BackgroundQueue(ABC, Generic[T]):
    """A queue and the thread that works through it. Callers of `put` take turns."""

    linger: float  # seconds for which items gather before they are handled
    keep_open: float | None = 60  # idle seconds before `release`
    unfinished: str  # what to log at exit, with a place for the count

    def __init__(self) -> None:
        self._retired = False
        restart_in_children(self)
        _all.add(self)

    def start_afresh(self) -> None:
        """A forked child must not repeat its parent's work."""
        self._queue: deque[T] = deque()
        self._added = self._done = 0
        self._idle = True
        self._thread: threading.Thread | None = None
        self._wake, self._hurry, self._moved = threading.Event(), threading.Event(), threading.Condition()
        self._moved_at = 0.0
        self.failing = False

    @abstractmethod
    def handle(self, items: list[T]) -> None: ...

    def release(self) -> None:
        """Let go of what `handle` opened, as there has been nothing to do for a while."""

    @property
    def pending(self) -> int:
        return self._added - self._done

    def put(self, item: T) -> None:
        self._queue.append(item)
        self._added += 1
        if self._idle:
            self._idle = False
            self._wake.set()
            if self._thread is None:
                self._start()

    def flush(self, timeout: float) -> bool:
        """Wait for all that has been put so far, and say whether it is done."""
        goal, deadline = self._added, time.monotonic() + timeout
        with self._moved:
            while self._done < goal:
                left = deadline - time.monotonic()
                if left <= 0:
                    return False
                self._hurry.set()
                self._moved.wait(min(left, 1.0))
        return True

    def finish(self, began: float) -> None:
        """Wait as is fit for a process that began to exit at that `time.monotonic()`."""
        while not self.flush(0.1):
            if time.monotonic() - max(began, self._moved_at) > (_PATIENCE_WHILE_FAILING if self.failing else _PATIENCE):
                warn(self.unfinished, self.pending)
                _all.discard(self)
                return

    def retire(self) -> None:
        """Nothing more will be put: let the thread end once it has nothing to do."""
        self._retired = True
        self._wake.set()

    def note_progress(self, done: int = 0) -> None:
        with self._moved:
            self._done += done
            self._moved_at, self.failing = time.monotonic(), False
            self._moved.notify_all()

    def _start(self) -> None:
        thread = threading.Thread(target=self._work, name=f"divmon-{type(self).__name__}", daemon=True)
        try:
            thread.start()
        except RuntimeError as error:
            self._idle = True
            warn("cannot start a thread: %s", error)
            return
        self._thread = thread
        finish_on_sigterm()
        # The children of `multiprocessing` leave without running `atexit`.
        if (processes := sys.modules.get("multiprocessing.util")) is not None:
            processes.Finalize(None, _finish, exitpriority=0)

    def _work(self) -> None:
        while True:
            self._hurry.wait(self.linger)
            self._hurry.clear()
            if items := [self._queue.popleft() for _ in range(min(len(self._queue), _CHUNK))]:
                try:
                    self.handle(items)
                except Exception as error:
                    warn("%s failed: %r", type(self).__name__, error)
                self.note_progress(len(items))
                if len(items) == _CHUNK:
                    self._hurry.set()
                continue
            # In this order, an item that is put meanwhile either is seen here or sets the event.
            self._wake.clear()
            self._idle = True
            retired = self._retired
            if not self._queue:
                if retired:
                    self.release()
                    return
                if not self._wake.wait(self.keep_open):
                    self.release()
                    self._wake.wait()


def _finish() -> None:
    began = time.monotonic()
    for background in list(_all):
        background.finish(began)


def finish_on_sigterm() -> None:
    """Containers are stopped with SIGTERM, which skips `atexit`. A program that handles it itself is left alone."""
    with suppress(ValueError):  # only the main thread can set a handler
        if signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
            signal.signal(signal.SIGTERM, _terminate)


def _terminate(number: int, _: object) -> None:
    """Finish, and then end by the signal, as the process would have. A second signal ends it at once."""
    # A handler that the program set later may call this one, and then the process is its to end.
    is_ours = signal.getsignal(number) is _terminate
    if is_ours:
        signal.signal(number, signal.SIG_DFL)
    _finish()
    if is_ours:
        signal.raise_signal(number)


def restart_in_children(owner: Any) -> None:
    """Call its `start_afresh` now, and in each forked child, which has none of its parent's threads."""
    owner.start_afresh()
    _restarted.add(owner)


def _after_fork() -> None:
    for owner in _restarted:
        owner.start_afresh()


atexit.register(_finish)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
