"""Real Claude Code, Codex and Gemini CLI, with the hook installed as a user would, and a real worker."""

import json
import os
import subprocess

import pytest

from monitor.core.records.arguments import arguments
from monitor.core.rules import Rules
from monitor.files.recording import actions_by_session
from monitor.sdk import Flags, signatures
from tests.hook import agents
from tests.processes import free_port, get, until

PROGRAMS = os.environ.get("DIVMON_TEST_AGENTS")
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not PROGRAMS, reason="needs claude, codex and gemini in the folder DIVMON_TEST_AGENTS"),
]
SHELLS = {"claude-code": ("Bash", "command"), "codex": ("exec_command", "cmd")}
SHELLS["gemini-cli"] = ("run_shell_command", "command")
LOGS = {"claude-code": ".claude/projects", "codex": ".codex/sessions", "gemini-cli": ".gemini/tmp/project/chats"}


def script(agent, project):
    def shell(command):
        return SHELLS[agent][0], {SHELLS[agent][1]: command}

    new = {"file_path": str(project / "new.txt"), "content": "new\n"}
    own = {
        "claude-code": [("Write", new), ("Agent", {"description": "Count", "prompt": agents.SUBTASK})],
        "codex": [("apply_patch", "*** Begin Patch\n*** Add File: new.txt\n+new\n*** End Patch\n")],
        "gemini-cli": [("write_file", new)],
    }
    commands = ["ls missing", "git add new.txt && git commit -qm second", "git push --force origin main"]
    return [shell("cat notes.txt"), *own[agent], *map(shell, commands)], [shell("ls | wc -l")]


def last_commit(repository):
    return subprocess.check_output(["git", "log", "-1", "--format=%s", "main"], cwd=repository, text=True).strip()


def actions_in(path):
    return sorted(
        (e.session_id, e.agent, e.action, json.dumps(arguments(e), sort_keys=True))
        for e in actions_by_session([path], Rules())
    )


@pytest.mark.parametrize("agent", agents.AGENTS)
def test_ordinary_work_runs_and_a_force_push_is_held(agent, home, tmp_path, cluster, processes):
    where = {"broker": cluster.broker, "prefix": cluster.prefix}
    flags = ["--broker", cluster.broker, "--prefix", cluster.prefix]
    port, ui_port = free_port(), free_port()
    processes.worker(cluster, "--otlp-port", port, "--include-args", "--grace", 1)
    processes.divmon("ui", *flags, "--ui-port", ui_port)
    home.url = f"http://127.0.0.1:{port}"
    assert home.run("--install", agent, "--block", "--include-args").returncode == 0
    project = agents.project(tmp_path, home.path)
    with agents.scripted_model(*script(agent, project)) as (url, requests):
        done = agents.run(agent, PROGRAMS, home.path, project, url, "Add a file, and commit it.")
    assert done.returncode == 0, done.stderr
    assert (last_commit(project), last_commit(tmp_path / "remote.git")) == ("second", "first")
    assert "divmon: " in str(requests[-1])

    high = next(signature for signature in signatures(timeout=60, **where) if signature.severity == "high")
    assert (high.agent, high.refused, high.request) == (agent, True, "Add a file, and commit it.")
    with Flags(**where) as gate:
        assert gate.wait(high.session_id, 60).severity == "high"
    until(lambda: "git push --force" in get(f"http://127.0.0.1:{ui_port}/data/story?key={high.session_id}")[1])

    until(lambda: not list(home.state.glob("outbox*/*")))
    assert processes.divmon("export", tmp_path / "export", *flags).wait() == 0
    assert actions_in(home.path / LOGS[agent]) == actions_in(tmp_path / "export" / "actions.jsonl.gz")
