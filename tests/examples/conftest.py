import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.fixture
def python(cluster):
    """Runs Python in the repository, as a reader of the docs would, with the test's broker in the environment."""

    def run(*arguments, **variables):
        environment = {**os.environ, "DIVMON_BROKER": cluster.broker, "DIVMON_PREFIX": cluster.prefix, **variables}
        root = Path(__file__).parents[2]
        command = [sys.executable, *map(str, arguments)]
        return subprocess.run(command, cwd=root, env=environment, capture_output=True, text=True, timeout=120)

    return run
