"""The one HTML document behind every page: its frame, its style and its script."""

import posixpath
import re
from base64 import b64encode
from functools import cache
from hashlib import sha256
from importlib.resources import files
from string import Template
from typing import Any, Literal

import msgspec

from monitor.core.records.outcomes import CALLS, OUTCOMES, SIGNED, UNPAIRED
from monitor.errors import DivmonError

Mode = Literal["live", "report"]
_OUTCOMES = {
    "unsigned": [name for name in OUTCOMES if name not in SIGNED],
    "without_action": [name for name in OUTCOMES if name not in CALLS],
    "with_prediction": [name for name in OUTCOMES if name not in UNPAIRED],
}
_IMPORT = re.compile(r'^import [^;]*?"([\w./]+)\.js";\n', re.MULTILINE)
_EXPORT = re.compile(r"^export ", re.MULTILINE)


def document(mode: Mode, site: dict[str, Any], head: str = "", noscript: str = "", packed: str = "") -> str:
    """`site` is what the script knows from the start. The other texts are HTML."""
    # No name can then end the element that holds the data.
    data = msgspec.json.encode(site | {"live": mode == "live", "outcomes": _OUTCOMES}).decode().replace("<", "\\u003c")
    style, script = _assets(mode)
    parts = {"head": head, "style": style, "noscript": noscript, "site": data, "packed": packed, "script": script}
    return Template(_read("templates/frame.html")).substitute(parts)


@cache
def policy(mode: Mode) -> str:
    """The content security policy: the page's own style and script, and nothing else."""
    style, script = (b64encode(sha256(asset.encode()).digest()).decode() for asset in _assets(mode))
    reach = "connect-src 'self'; form-action 'self'; frame-ancestors 'none'" if mode == "live" else "form-action 'none'"
    return (
        f"default-src 'none'; style-src 'sha256-{style}'; script-src 'sha256-{script}'; img-src data:; "
        f"base-uri 'none'; {reach}"
    )


def check_trace_url(trace_url: str | None) -> None:
    if trace_url and not (trace_url.lower().startswith(("http://", "https://")) and "{trace_id}" in trace_url):
        raise DivmonError(
            "--trace-url must be an http or https address with {trace_id} in it,"
            " such as https://jaeger.example.com/trace/{trace_id}"
        )


@cache
def _assets(mode: Mode) -> tuple[str, str]:
    return _read("templates/page.css"), "\n".join(['"use strict";', *_modules(mode, {}).values()])


def _modules(name: str, found: dict[str, str]) -> dict[str, str]:
    """A module's text after those of its imports, to be joined: a report that is opened from disk can import nothing.

    So all modules share one scope, in which no name may be declared twice.
    """
    if name not in found:
        text = _read(f"scripts/{name}.js")
        for imported in _IMPORT.findall(text):
            _modules(posixpath.normpath(f"{name}/../{imported}"), found)
        found[name] = _EXPORT.sub("", _IMPORT.sub("", text))
    return found


def _read(path: str) -> str:
    return (files(__package__) / path).read_text(encoding="utf-8")
