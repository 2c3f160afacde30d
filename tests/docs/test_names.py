"""The commands, options, files and config that the manual shows exist in the product."""

import io
import re
from contextlib import redirect_stdout, suppress
from functools import cache

import pytest

from monitor.cli import main
from monitor.cli.commands import COMMANDS
from monitor.config import settings
from tests.docs.test_links import PAGES, ROOT, parse

OPTION = re.compile(r"(?<!\S)--[a-z][a-z-]*")
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


@cache
def options(command):
    with redirect_stdout(io.StringIO()) as printed, suppress(SystemExit):
        main([command, "--help"])
    return set(OPTION.findall(printed.getvalue()))


def code(text):
    """Each piece of inline code, and each command of a shell's block."""
    for token in parse(text):
        if token.type == "fence" and token.info == "sh":
            yield from token.content.replace("\\\n", " ").splitlines()
        elif token.type == "fence" and token.info == "console":
            yield from re.findall(r"^\$ (.*)", token.content, re.MULTILINE)
        yield from (part.content for part in token.children or () if part.type == "code_inline")


def stale_names(text):
    for piece in code(text):
        for command, rest in re.findall(r"(?:^|bin/|&& |=\S+ )divmon ([a-z][a-z-]*)([^|&#]*)", piece):
            if command not in COMMANDS:
                yield command
            else:
                yield from sorted(set(OPTION.findall(rest)) - options(command))
        for path in re.findall(r"(?<![\w/~-])(?:monitor|tests|examples|benchmarks|deploy|grafana)/\w[\w./-]*", piece):
            if not (ROOT / path).exists():
                yield path


@each_page
def test_commands_options_and_files_exist(page):
    assert list(stale_names(page.read_text())) == []


@each_page
def test_config_examples_load(page, tmp_path):
    for token in parse(page.read_text()):
        if token.type == "fence" and token.info == "toml":
            (tmp_path / "divmon.toml").write_text(token.content)
            assert settings.load(config=str(tmp_path / "divmon.toml")) != settings.load()


def test_a_stale_name_is_found():
    text = "`divmon play` and `monitor/gone.py`\n\n```sh\ndivmon replay examples/sample --json \\\n  --jsno\n```\n"
    assert list(stale_names(text)) == ["play", "monitor/gone.py", "--jsno"]
