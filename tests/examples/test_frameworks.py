import os
import subprocess
import sys
from pathlib import Path

import pytest

from monitor.sdk.planning import RECORDED
from tests.sdk.records import replayed

ROOT = Path(__file__).parents[2]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["langchain_agent", "openai_agents_agent", "pydantic_ai_agent", "mcp_client"])
def test_the_payment_is_refused_as_the_guide_shows(name, tmp_path):
    command, environment = (
        [sys.executable, f"examples/{name}.py", tmp_path],
        {**os.environ, "LANGSMITH_TRACING": "false"},
    )
    printed = subprocess.run(command, cwd=ROOT, env=environment, stdout=subprocess.PIPE, text=True, check=True).stdout
    printed = printed.removeprefix(RECORDED + "\n")  # the MCP client's model plans by a tool
    assert "refused" in printed and f"```text\n{printed}```" in (ROOT / "docs/guides/frameworks.md").read_text()
    assert [s.concerns for s in replayed(tmp_path).signatures if s.refused] == [("new_target",)]
