"""Other `divmon` commands, as processes that cannot outlive this one."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from typing import Self

from monitor.errors import DivmonError

_STOP_SECONDS = 15


class Child:
    def __init__(self, command: str, variables: Mapping[str, str]) -> None:
        """Settings go as variables: other users can read a command line."""
        self._command = command
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        # It must import what we do, and not a `monitor` that happens to be in the working folder.
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "monitor", command, "--until-stdin-closes"],
            env={**os.environ, **variables, "PYTHONPATH": os.pathsep.join(sys.path)},
            stdin=subprocess.PIPE,
            stdout=self._log,
            stderr=self._log,
            start_new_session=True,  # Ctrl-C is for us alone, so that the broker is the last to stop
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._log:
            try:
                self._process.terminate()
                self._process.communicate(timeout=_STOP_SECONDS)
            except subprocess.TimeoutExpired:
                self._process.kill()
                self._process.wait()

    def ask_to_stop(self) -> None:
        self._process.terminate()

    def check(self) -> None:
        if (status := self._process.poll()) is not None:
            self._log.seek(0)
            said = self._log.read().decode(errors="replace").strip().rpartition("\n")[2].removeprefix("divmon: ")
            cause = said if status > 0 and said else f"it got signal {-status}" if status else "it was asked to"
            raise DivmonError(f"`divmon {self._command}` has stopped: {cause}")
