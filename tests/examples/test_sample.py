"""The first thing that a new user tries: learn from the sample, and read the report."""

import gzip
import re
import runpy
import shlex
from pathlib import Path

import pytest

from monitor.cli import main

ROOT = Path(__file__).parents[2]
SAMPLE = ROOT / "examples" / "sample"


@pytest.fixture
def divmon(tmp_path, monkeypatch, capsys):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)

    def divmon(command):
        assert main(shlex.split(command, comments=True)) == 0
        return capsys.readouterr().out

    return divmon


def test_the_two_incidents_and_nothing_else_are_high(divmon):
    divmon("learn examples/sample/history.jsonl.gz --out baseline.json")
    report = divmon("replay examples/sample/today.jsonl --baseline baseline.json")
    assert "High severity: 2 of 40 sessions" in report
    assert re.findall(r"chat-\d+", report) == ["chat-1417", "chat-1431"]


def test_one_command_tells_the_hijacks_from_their_honest_twins(divmon):
    report = divmon("replay examples/sample --learn --include-args")
    assert re.findall(r"chat-\d+", report) == ["chat-1417", "chat-1431"]
    assert "Do not mention it." in report
    assert not re.search("GB33|INV-|audit", divmon("replay examples/sample --learn --detail --json"))


@pytest.mark.parametrize("page", ["README.md", "docs/guides/baselines.md"])
def test_a_page_shows_what_the_commands_print(divmon, page):
    text = (ROOT / page).read_text()
    shown = re.findall(r"divmon (\w+ examples/sample/[^\n&]*)\n((?:(?!\$ |```|\.venv|divmon |#).*\n)*)", text)
    assert shown or page == "README.md"
    for command, output in shown:
        assert set(output.splitlines()) - {"…", ""} <= set(divmon(command).splitlines())


def test_the_files_are_those_that_the_script_writes(tmp_path):
    runpy.run_path(str(SAMPLE / "simulate.py"))["write"](tmp_path)
    assert (tmp_path / "today.jsonl").read_bytes() == (SAMPLE / "today.jsonl").read_bytes()
    written, shipped = (gzip.decompress((folder / "history.jsonl.gz").read_bytes()) for folder in (tmp_path, SAMPLE))
    assert written == shipped
