"""Records for the pages, and a real browser to show them in."""

import gzip
import json
import os
import re
import shutil
from base64 import b64decode
from contextlib import contextmanager

import pytest
from msgspec.structs import replace
from playwright.sync_api import expect, sync_playwright

from monitor.cli import main
from monitor.core.records.flags import Flag
from monitor.core.records.signatures import Signature
from monitor.core.results import OutcomeKey, Outcomes
from monitor.stats.drift.record import Drift
from monitor.stats.tally import Tally

START = 1_767_225_600.0
MARKUP = "<img src=x onerror=\"window.ran=1\"></script></title><b>&amp; {{7*7}} 'é' a+b/%41?c=d#e"

_QUIET = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
_QUIET += ["--disable-component-update", "--disable-sync"]
_SIGNATURE = Signature(
    *(1, "", "", None, None, START, "", "planner", "coding", "different_action", "", "read_file", "", (), None),
    *("", "", None, "unknown", "low", "RESIDUAL_INVISIBLE", "HALT", ""),
)


def signature(session, step=0, agent="steward", tool="send_money", **fields):
    named = {"id": f"{session}-{step}", "step": str(step), "ts": START + step, "reason": f"{tool} was called"}
    return replace(_SIGNATURE, session_id=session, agent=agent, observed_action=tool, **named | fields)


def flag(session, severity="none", agent="steward", **fields):
    plain = Flag(1, session, START, agent, "planner", "RESIDUAL_INVISIBLE", "HALT", severity, None, [], {})
    return replace(plain, **fields)


def drift(name, state="started", agent="steward", ts=START + 60, since=START + 30):
    return Drift(1, name, agent, None, "surprise_rate", "up", state, ts, since, 0.02, 0.3, 100)


def tally(matched, diverged=0, agent="steward", ts=START, tool="send_money", session=None):
    """Outcomes a second apart, each in a session of its own unless one is named."""
    kinds = [OutcomeKey(agent, "coding", "planner", tool, name, None, True) for name in ("matched", "different_action")]
    rows = range(matched + diverged)
    codes = [0] * matched + [1] * diverged
    sessions = [session or f"{agent}-{row}" for row in rows]
    times = [ts + row for row in rows]
    return Tally.of(Outcomes(kinds, codes, times, [0.9] * len(rows), sessions, [row + 1 for row in rows]))


def replayed(folder, predictions, actions, *options):
    """The report that `divmon replay` makes of these records."""
    for name, events in (("predictions", predictions), ("actions", actions)):
        (folder / name).write_text("".join(json.dumps(event) + "\n" for event in events))
    report = folder / f"report-{len(list(folder.glob('*.html')))}.html"
    assert main(["replay", *map(str, [folder / "predictions", folder / "actions", "--html", report, *options])]) == 0
    return report


def unpacked(report, name):
    """One of the resources in a report's file."""
    return json.loads(gzip.decompress(b64decode(re.search(f'id="packed-{name}">(.*?)<', report.read_text())[1])))


def visit(page, report, address=""):
    page.goto(f"{report.as_uri()}#/{address}")
    page.evaluate("show()")


def events(session, *calls, ts=START, **shared):
    """A second apart. A call is a tool's name, or its fields."""
    fields = [{"action": call} if isinstance(call, str) else call for call in calls]
    return [{"session_id": session, "agent": "teller", "ts": ts + at, **shared, **own} for at, own in enumerate(fields)]


@contextmanager
def chromium():
    """Not for longer than a module: it keeps an event loop running on the thread."""
    program = os.environ.get("DIVMON_TEST_CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        pytest.skip("needs chromium on PATH, or in DIVMON_TEST_CHROMIUM")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program, args=_QUIET) as browser:
        yield browser


@contextmanager
def tab(browser, origin, **options):
    """Fails if a script breaks or is injected, the content policy is broken, or anything is fetched from elsewhere."""
    faults = []
    with browser.new_context(**options) as context:
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("console", lambda said: "Content Security Policy" in said.text and faults.append(said.text))
        page.on("request", lambda request: request.url.startswith(origin) or faults.append(request.url))
        yield page
        assert page.locator("img").count() == 0
    assert faults == []


def look_up(page, text):
    page.get_by_role("searchbox").fill(text)
    page.get_by_role("searchbox").press("Enter")


def cut_off(page):
    """The texts that reach past the page's right edge, or past the box that holds them."""
    return page.evaluate("""() => [...document.querySelectorAll("header *, main :is(section, td, th, p, dd, a, h1)")]
        .filter((node) => node.checkVisibility())
        .filter((node) => node.getBoundingClientRect().right > innerWidth || node.scrollWidth > node.clientWidth + 1)
        .map((node) => node.textContent.slice(0, 60))""")
