"""The embedded broker: one `noida-db` process on loopback, for trying the monitor out and for tests."""

import socket
import subprocess
import time
from importlib.resources import files
from pathlib import Path
from typing import Self

from monitor.errors import DivmonError
from monitor.ports import require_free

HOST = "127.0.0.1"
# The shell stops the broker when its standard input closes, so the broker cannot outlive us even if we are killed.
# After a bare signal, noida-db acknowledges records while it saves, and loses them. Its `stop` closes the port first.
# That command reaches whichever broker has the folder, so the shell gives it only after a line says that ours started.
_KEEPER = """
"$1" start --only kafka --data-dir "$2" --host "$3" --kafka-port "$4" & broker=$!
if read -r _; then read -r _; "$1" stop kafka --data-dir "$2"; fi
kill "$broker"; wait "$broker"
"""
_START_SECONDS = 30


class EmbeddedBroker:
    def __init__(self, data_dir: str | Path, port: int) -> None:
        """Port 0 picks a free one."""
        self.data_dir = Path(data_dir)
        self.port = port
        self.keeper: subprocess.Popen[bytes] | None = None  # it leads the process group that the broker is in

    @property
    def address(self) -> str:
        return f"{HOST}:{self.port}"

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> None:
        remedy = f"use the broker there with --broker {self.address}, or choose another --embedded-port"
        self.port = require_free(HOST, self.port, remedy)
        log = self.data_dir / "broker.log"
        arguments = [str(each) for each in (files("noida_db") / "noida-db", self.data_dir, HOST, self.port)]
        try:
            # The topics hold argument values, so they are for this user alone.
            self.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
            with log.open("wb") as output:
                self.keeper = subprocess.Popen(
                    ["sh", "-c", _KEEPER, "sh", *arguments],
                    bufsize=0,
                    stdin=subprocess.PIPE,
                    stdout=output,
                    stderr=output,
                    start_new_session=True,
                )
        except OSError as error:
            raise DivmonError(f"cannot start the embedded broker in {self.data_dir}: {error.strerror}") from None
        deadline = time.monotonic() + _START_SECONDS
        while not self._listening():
            complaint = next((line for line in log.read_text().splitlines() if line.startswith("error")), None)
            if complaint or time.monotonic() > deadline:
                self.stop()
                raise DivmonError(f"the embedded broker did not start: {complaint or f'see {log}'}")
            time.sleep(0.02)
        assert self.keeper.stdin
        self.keeper.stdin.write(b"started\n")

    def stop(self) -> None:
        """Returns once the broker has saved its data and gone."""
        if self.keeper is not None:
            self.keeper.communicate()
            self.keeper = None

    def _listening(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex((HOST, self.port)) == 0
