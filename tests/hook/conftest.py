import json
import socket
import subprocess

import pytest

from tests.hook.agents import environment
from tests.processes import DIVMON, until


class Home:
    """A user's home folder, and their `divmon hook`."""

    def __init__(self, path, url):
        self.path, self.url = path, url
        self.state = path / ".local/state/divmon/hook"
        path.mkdir()

    def run(self, *flags, input="", **variables):
        options = {"cwd": self.path, "env": environment(self.path) | variables, "capture_output": True, "text": True}
        return subprocess.run([*DIVMON, "hook", "--url", self.url, *map(str, flags)], input=input, **options)

    def send(self, name, *flags, **fields):
        """What the hook answers to an event."""
        event = {"session_id": "s", "cwd": str(self.path / "project"), "hook_event_name": name, **fields}
        done = self.run(*flags, input=json.dumps(event))
        assert (done.returncode, done.stderr) == (0, "")
        return json.loads(done.stdout) if done.stdout else None

    def warm(self, *flags):
        """Later events with these flags go to a resident process."""
        before = set(self.state.glob("*.socket"))
        self.send("SessionStart", *flags)
        until(lambda: set(self.state.glob("*.socket")) - before)

    def waiting(self):
        """The records that have not been delivered."""
        paths = sorted(self.state.glob("outbox*/*"))
        return [json.loads(line) for path in paths for line in path.read_bytes().splitlines()]

    def stop(self):
        """A resident process ends when its socket is gone. One that is still starting makes it later."""
        until(lambda: [path.unlink(missing_ok=True) for path in self.state.glob("*.socket")] == [] and not self._runs())

    def _runs(self):
        return self.url in subprocess.run(["ps", "-Aww", "-o", "args"], capture_output=True, text=True).stdout


@pytest.fixture
def home(tmp_path):
    """Its worker is away."""
    with socket.socket() as away:
        away.bind(("127.0.0.1", 0))
        made = Home(tmp_path / "home", f"http://127.0.0.1:{away.getsockname()[1]}")
        made.away = away
        yield made
        made.stop()
