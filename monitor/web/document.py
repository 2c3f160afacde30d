"""The HTML document around a page's data: its frame, its style and its script."""

from base64 import b64encode
from functools import cache
from hashlib import sha256
from importlib.resources import files
from typing import Any, Literal

import msgspec
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from monitor.errors import DivmonError
from monitor.terminal import printable
from monitor.web.wording import moment
from monitor.wording import counted, percent

Mode = Literal["live", "report"]
_SCRIPTS = ("text", "terms", "charts", "parts", "story", "pages")

_environment = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    finalize=lambda value: printable(value) if type(value) is str else value,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_environment.filters.update(counted=counted, percent=percent, moment=moment)


def document(mode: Mode, site: dict[str, Any], page: dict[str, Any], **context: Any) -> str:
    # No name can then end the element that holds the data.
    data = Markup(msgspec.json.encode({"site": site, "page": page}).decode().replace("<", "\\u003c"))
    style, script = _assets(mode)
    template = _environment.get_template(f"{mode}.html")
    return template.render(site=site, page=page, data=data, style=style, script=script, policy=policy(mode), **context)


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
def _assets(mode: Mode) -> tuple[Markup, Markup]:
    folder = files(__package__)
    scripts = [(folder / "scripts" / f"{name}.js").read_text(encoding="utf-8") for name in (*_SCRIPTS, mode)]
    style = (folder / "templates" / "page.css").read_text(encoding="utf-8")
    return Markup(style), Markup("\n".join(['"use strict";', *scripts]))
