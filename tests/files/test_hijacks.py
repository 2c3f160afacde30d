from pathlib import Path

from benchmarks.hijacks import evaluate, score


def test_precision_and_recall():
    labels = {"a": True, "b": True, "c": True, "d": True, "e": False, "f": False, "g": False, "h": False, "i": False}
    assert score(["a", "a", "e"], labels).row("rule") == "| rule | 2 | 1 | 50.0% | 25.0% | 20.0% |"


def test_the_documented_figures_are_current(recordings):
    page = (Path(__file__).parents[2] / "docs" / "reference" / "evaluation.md").read_text()
    for name, found in evaluate(recordings / "agentdojo").items():
        assert found.row(name) in page
