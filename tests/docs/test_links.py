"""Every relative link of the manual leads to a file, and to a heading in it if it names one."""

import re
from collections import Counter
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
parse = MarkdownIt().enable("table").parse


def anchors(page):
    """As GitHub makes them of the headings."""
    tokens, seen = parse(page.read_text()), Counter()
    for place, token in enumerate(tokens):
        if token.type == "heading_open":
            title = "".join(part.content for part in tokens[place + 1].children)
            slug = re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")
            yield f"{slug}-{seen[slug]}" if seen[slug] else slug
            seen[slug] += 1


def broken_links(page):
    for part in (part for token in parse(page.read_text()) for part in token.children or ()):
        link = part.attrs.get("href") or part.attrs.get("src")
        if link and not (url := urlsplit(link)).scheme:
            target = page.parent / unquote(url.path) if url.path else page
            if not target.exists() or (url.fragment and unquote(url.fragment) not in anchors(target)):
                yield link


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_resolve(page):
    assert list(broken_links(page)) == []


def test_a_missing_file_or_heading_is_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# The `--json` flag\n\n```sh\n# comment\n```\n\n"
        "[a](#the---json-flag) [b](page.md#comment) ![c](gone.png) [d](https://example.com/gone) `[e](code)`\n"
    )
    assert list(broken_links(page)) == ["page.md#comment", "gone.png"]
