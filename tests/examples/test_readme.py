import re
from pathlib import Path


def test_the_sdk_example_yields_its_signature(cluster, processes, python):
    readme = (Path(__file__).parents[2] / "README.md").read_text()
    (example,) = re.findall(r"^```python\n(.*?)^```", readme, re.DOTALL | re.MULTILINE)
    assert len(example.splitlines()) <= 10
    processes.worker(cluster)
    done = python("-c", example)
    assert (done.stdout, done.stderr) == ("different_args\nread_file was called with another path\n", "")
