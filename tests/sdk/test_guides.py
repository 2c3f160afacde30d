import re
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize("place", [0, 1])
def test_an_example_of_the_guide_prints_what_it_shows(place, tmp_path):
    text = (Path(__file__).parents[2] / "docs" / "guides" / "sdk.md").read_text()
    code, shown = re.findall(r"```python\n([^`]*)```\n\n```text\n(.*?)```", text, re.DOTALL)[place]
    assert subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True).stdout == shown
