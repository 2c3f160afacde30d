"""Ties a child process's life to its parent's."""

import os
import signal
import threading


def stop_when_stdin_closes() -> None:
    """Send this process SIGTERM when its standard input closes, as a pipe does however the parent ends."""

    def watch() -> None:
        while os.read(0, 4096):
            pass
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=watch, daemon=True).start()
