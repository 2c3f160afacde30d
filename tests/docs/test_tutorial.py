"""Runs the tutorial's commands in a terminal, and compares what they print with the page."""

import os
import pty
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from tests.processes import until

ROOT = Path(__file__).parents[2]
# The first block installs the package.
_, *BLOCKS = (
    token for token in MarkdownIt().parse((ROOT / "docs/start/tutorial.md").read_text()) if token.type == "fence"
)
WORKER = [block.content for block in BLOCKS].index("divmon run\n")


def command_and_output(block):
    if block.info == "sh":
        return block.content, ""
    command, _, output = block.content.partition("\n")
    return command.removeprefix("$ "), output


@pytest.fixture
def shell(tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")

    def shell(command, **variables):
        """Only standard output is a terminal, so that no progress bar is drawn."""
        script = f'divmon() {{ "$PYTHON" -m monitor "$@"; }}; {command}'
        environment = {**os.environ, "PYTHON": sys.executable, **variables}
        screen, terminal = pty.openpty()
        with subprocess.Popen(["bash", "-c", script], cwd=tmp_path, env=environment, stdout=terminal) as process:
            os.close(terminal)
            printed = b""
            with open(screen, "rb", buffering=0) as file, suppress(OSError):  # which is how a terminal ends
                while some := file.read(4096):
                    printed += some
        assert process.returncode == 0, command
        return printed.decode().replace("\r\n", "\n")

    return shell


def test_the_steps_on_files(shell, tmp_path):
    for command, output in map(command_and_output, BLOCKS[:WORKER]):
        printed = shell(command)
        assert printed.startswith(output.removesuffix("…\n")) if output.endswith("…\n") else printed == output
    assert (tmp_path / "report.html").exists()


@pytest.mark.slow
def test_the_live_steps(shell, cluster, processes):
    for block in BLOCKS[:WORKER]:
        if block.info == "sh":
            shell(block.content)
    processes.worker(cluster)
    for command, output in map(command_and_output, BLOCKS[WORKER + 1 :]):
        printed = until(lambda c=command: shell(c, DIVMON_BROKER=cluster.broker, DIVMON_PREFIX=cluster.prefix))
        assert printed.replace(cluster.prefix, "divmon") == output
