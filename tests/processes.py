"""Runs `divmon` commands as users do, and ends them afterwards."""

import os
import random
import subprocess
import sys
import time
import urllib.error
import urllib.request
from contextlib import suppress

from monitor.errors import DivmonError
from monitor.ports import require_free

DIVMON = [sys.executable, "-m", "monitor"]
# A port stays unbound while its process starts. So these lie below those that the system hands out by itself, each
# parallel test process has its own, and none is given twice.
_OWN = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
_PORTS = range(20_000 + _OWN, 32_768, int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 1)))
_unused = iter(random.sample(_PORTS, len(_PORTS)))


def free_port():
    while True:
        with suppress(DivmonError):
            return require_free("127.0.0.1", next(_unused), "")


def until(condition, seconds=60, pause=0.1):
    """Wait for `condition()` to be true, and return it."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"not true within {seconds} s: {condition}"
        time.sleep(pause)
    return value


def get(url):
    """The status and text of a page; status 0 if nothing answers."""
    try:
        with urllib.request.urlopen(url, timeout=5) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()
    except OSError:
        return 0, ""


class Started(subprocess.Popen):
    def __init__(self, command, log, **options):
        self.log = log
        with log.open("wb") as output:
            super().__init__(command, stdin=subprocess.DEVNULL, stdout=output, stderr=subprocess.STDOUT, **options)

    @property
    def output(self):
        return self.log.read_text()

    def ready(self):
        assert self.poll() is None, self.output
        return get(self.url + "/readyz")[0] == 200


class Processes:
    def __init__(self, folder):
        self._folder = folder
        self._started = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._started:
            process.kill()
            process.wait()
            print(f"--- {process.args[3:]}\n{process.output[-4000:]}")

    def divmon(self, *arguments, command=DIVMON, **options):
        log = self._folder / f"process-{len(self._started)}.log"
        self._started.append(Started([*command, *map(str, arguments)], log, cwd=self._folder, **options))
        return self._started[-1]

    def worker(self, cluster, *arguments, wait=True, **options):
        """A worker on two partitions, unless `arguments` say otherwise. Its `url` is that of its HTTP port."""
        port = free_port()
        where = ["--broker", cluster.broker, "--prefix", cluster.prefix, "--http-port", port, "--partitions", 2]
        worker = self.divmon("run", *where, *arguments, **options)
        worker.url = f"http://127.0.0.1:{port}"
        if wait:
            until(worker.ready)
        return worker
