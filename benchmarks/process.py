"""A program under measurement: the CPU time and peak memory of its whole process group, read from /proc."""

import asyncio
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

from monitor.errors import DivmonError

DIVMON = (sys.executable, "-m", "monitor")
_SETTINGS = ("DIVMON_", "OTEL_", "PATHWAY_")
_TICKS = os.sysconf("SC_CLK_TCK")


class Usage(NamedTuple):
    cpu: float  # seconds, user and system
    memory: int  # peak resident bytes
    wall: float  # seconds

    def since(self, before: "Usage") -> "Usage":
        return Usage(self.cpu - before.cpu, self.memory, self.wall - before.wall)


class Process:
    """It runs in an empty folder of its own and without the caller's settings for the monitor or for telemetry."""

    def __init__(self, *command: object, **variables: str) -> None:
        self._variables = variables
        self.command = [str(word) for word in command]

    def __enter__(self) -> Self:
        self._folder = tempfile.TemporaryDirectory(prefix="divmon-benchmark-")
        self._log = Path(self._folder.name, "output")
        self._memory = 0
        environment = {name: value for name, value in os.environ.items() if not name.startswith(_SETTINGS)}
        with self._log.open("wb") as log:
            self._began = time.perf_counter()
            self._child = subprocess.Popen(
                self.command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self._folder.name,
                env=environment | self._variables,
                process_group=0,
            )
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        self._folder.cleanup()

    def kill(self) -> None:
        if self._child.returncode is None:
            os.killpg(self._child.pid, signal.SIGKILL)
            self._child.wait()

    @property
    def pid(self) -> int:
        return self._child.pid

    @property
    def output(self) -> str:
        return self._log.read_text(errors="replace")

    def usage(self) -> Usage:
        """So far."""
        ticks = memory = 0
        for folder in _group(self.pid):
            with suppress(FileNotFoundError, ProcessLookupError):
                # utime and stime, then those of the children that have ended
                ticks += sum(map(int, (folder / "stat").read_text().rpartition(")")[2].split()[11:15]))
                peak = (folder / "status").read_text().partition("VmHWM:")[2].split()
                memory += int(peak[0]) * 1024 if peak else 0
        self._memory = max(self._memory, memory)
        return Usage(ticks / _TICKS, self._memory, time.perf_counter() - self._began)

    async def until(
        self, condition: Callable[[], Awaitable[bool]], what: str, pause: float = 0.05, patience: float = 300
    ) -> None:
        deadline = time.monotonic() + patience
        while not await condition():
            if self._child.poll() is not None:
                raise self.failure(f"ended with status {self._child.returncode} before {what}")
            if time.monotonic() > deadline:
                raise self.failure(f"ran for {patience} s without {what}")
            await asyncio.sleep(pause)

    async def load(self, seconds: float) -> float:
        """The share of a core that it uses over the next `seconds`."""
        before = self.usage()
        await asyncio.sleep(seconds)
        used = self.usage().since(before)
        return used.cpu / used.wall

    async def finish(self) -> Usage:
        """Wait for it to end by itself, with status 0."""
        # The kernel's own figure for peak memory includes the parent's at the fork, so ours is sampled.
        ended = asyncio.create_task(asyncio.to_thread(self._wait))
        while not (await asyncio.wait([ended], timeout=0.05))[0]:
            self.usage()
        if self._child.returncode:
            raise self.failure(f"ended with status {self._child.returncode}")
        return ended.result()

    async def stop(self) -> None:
        self._child.terminate()
        await self.finish()

    def failure(self, what: str) -> DivmonError:
        return DivmonError(f"`{' '.join(self.command)}` {what}. Its last output:\n{self.output[-3000:]}")

    def _wait(self) -> Usage:
        _, status, used = os.wait4(self.pid, 0)
        self._child.returncode = os.waitstatus_to_exitcode(status)
        return Usage(used.ru_utime + used.ru_stime, self._memory, time.perf_counter() - self._began)


async def timed(*command: object, **variables: str) -> tuple[Usage, str]:
    """Run a command to its end; return what it used and what it printed."""
    with Process(*command, **variables) as process:
        return await process.finish(), process.output


def _group(leader: int) -> list[Path]:
    members = []
    for name in filter(str.isdigit, os.listdir("/proc")):
        with suppress(ProcessLookupError):
            if os.getpgid(int(name)) == leader:
                members.append(Path("/proc", name))
    return members
