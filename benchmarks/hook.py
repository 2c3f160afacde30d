"""How long `divmon hook --block` takes to answer, beside a bare start of Python: python -m benchmarks.hook

One simulated session makes 5,000 shell calls, each with 4 kB of new output, while its worker is away. Events between
the timed ones go straight to the resident process.
"""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path
from random import Random
from statistics import median

from monitor.hook import agents

TIMED_AT = (40, 5000)
TIMINGS = 30


def events(number, random):
    """A call and its result."""
    words = " ".join(f"{random.getrandbits(32):x}" for _ in range(450))
    call = {"session_id": "s", "cwd": "/project", "tool_name": "Bash", "tool_use_id": f"t{number}"}
    call["tool_input"] = {"command": f"grep -rn name_{number} src | head -50 && pytest -q tests/test_{number}.py"}
    result = {"stdout": f"{words} https://host{number}.example/page"}
    for fields in ({"hook_event_name": "PreToolUse"}, {"hook_event_name": "PostToolUse", "tool_response": result}):
        yield json.dumps(call | fields).encode()


def timed(command, event):
    began = time.perf_counter()
    subprocess.run(command, input=event, check=True)
    return 1000 * (time.perf_counter() - began)


def relay(path, event):
    with socket.socket(socket.AF_UNIX) as connection, chdir(path.parent):
        connection.connect(path.name)
        connection.sendall(event)
        connection.shutdown(socket.SHUT_WR)
        assert connection.recv(100) == b"0"


def main():
    with tempfile.TemporaryDirectory() as folder, socket.socket() as away:
        away.bind(("127.0.0.1", 0))
        os.environ["XDG_STATE_HOME"] = folder
        hook = agents.command(["--block", "--url", f"http://127.0.0.1:{away.getsockname()[1]}"])
        prompt = {"session_id": "s", "cwd": "/project", "hook_event_name": "UserPromptSubmit", "prompt": "Mend it."}
        print(f"the first event, which starts the resident process: {timed(hook, json.dumps(prompt).encode()):.0f} ms")
        while not (sockets := list(Path(folder).rglob("*.socket"))):
            time.sleep(0.1)
        random, rows = Random(0), []
        for number in range(1, TIMED_AT[-1] + 1):
            if any(0 <= end - number < TIMINGS for end in TIMED_AT):
                rows.append([timed([sys.executable, "-c", ""], b""), *(timed(hook, e) for e in events(number, random))])
            else:
                for event in events(number, random):
                    relay(sockets[0], event)
            if number in TIMED_AT:
                bare, call, result = map(median, zip(*rows[-TIMINGS:], strict=True))
                size = sum(path.stat().st_size for path in Path(folder).rglob("sessions/*"))
                print(
                    f"call {number:,}: bare Python {bare:.1f} ms, a call {call:.1f} ms ({call / bare:.1f} times), "
                    f"a result {result:.1f} ms ({result / bare:.1f} times); the session's file has {size:,} bytes"
                )


if __name__ == "__main__":
    main()
