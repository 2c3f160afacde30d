"""A simulated agent that predicts nothing, and baselines learned from it."""

import json
import subprocess

from monitor.config.baselines import read_file
from tests.core.driver import A, R
from tests.processes import DIVMON


def session(name, ts, tools):
    own = {"session_id": name, "agent": "clerk"}
    return [*(A(ts + n / 100, tool, **own) for n, tool in enumerate(tools)), R(ts + 0.1, "session-end", **own)]


def learn(folder, *usual):
    """For each of `usual`, the baseline of a history in which every session calls those tools."""
    history, out = folder / "history.jsonl", folder / "learned.json"
    rows = [
        fields | {"agent": f"agent-{number}"}
        for number, tools in enumerate(usual)
        for n in range(200)
        for stream, fields in session(f"past-{number}-{n}", 1000 + n, tools)
        if stream == "actions"
    ]
    history.write_text("\n".join(map(json.dumps, rows)))
    subprocess.run([*DIVMON, "learn", history, "--out", out], check=True, capture_output=True)
    return sorted(read_file(out), key=lambda baseline: baseline.agent)
