import re
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize("guide", ["sdk", "self-model"])
def test_a_guides_first_example_prints_what_it_shows(guide, tmp_path):
    text = (Path(__file__).parents[2] / "docs" / "guides" / f"{guide}.md").read_text()
    code, shown = re.search(r"```python\n(.*?)```\n\n```text\n(.*?)```", text, re.DOTALL).groups()
    assert subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True).stdout == shown
