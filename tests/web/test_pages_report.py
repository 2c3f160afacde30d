"""The report, made by `divmon replay` and read in Chromium."""

import base64
import gzip
import json
import re

import pytest
from playwright.sync_api import expect

from monitor.cli import main
from monitor.web.views import sessions
from tests.web.pages import MARKUP, START, chromium, look_up, tab

AGENT, TOOL, SESSION = (f"{what} {MARKUP}" for what in ("agent", "tool", "session"))
SECRET = "DE89-3704-0044"


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture
def page(browser):
    with tab(browser, "file:") as opened:
        yield opened


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """Two agents. Halfway through, one starts to call a tool that it does not predict."""
    predictions, actions = [], []
    for number in range(200):
        for step in range(10):
            session = SESSION if number == 199 else f"s{number}"
            event = {"session_id": session, "step": step, "agent": AGENT if number % 2 else "calm", "domain": MARKUP}
            event |= {"ts": START + number * 10 + step, "action": "read", "args": {MARKUP: "a"}}
            predictions.append({**event, "confidence": 0.9, "model_id": MARKUP})
            if number > 100 and number % 2 and (step % 2 or session == SESSION):
                event |= {"action": TOOL} if step else {"args": {MARKUP: SECRET + MARKUP}}
            actions.append(event)
    folder = tmp_path_factory.mktemp("recording")
    for name, events in (("predictions", predictions), ("actions", actions)):
        (folder / name).write_text("".join(json.dumps(event) + "\n" for event in events))
    return folder / "predictions", folder / "actions"


def replayed(files, folder, *options):
    assert main(["replay", *map(str, files), "--html", str(folder / "report.html"), *options]) == 0
    return folder / "report.html"


@pytest.fixture(scope="module")
def report(files):
    return replayed(files, files[0].parent)


def unpacked(report):
    """Each page's HTML, by its address."""
    text = report.read_text(encoding="utf-8")
    bundles = [json.loads(gzip.decompress(base64.b64decode(each))) for each in re.findall(r'"bundle">(.*?)<', text)]
    return {"#/": text} | {address: body for bundle in bundles for address, (_, body) in bundle.items()}


def test_three_clicks_lead_to_the_agent_the_tool_and_a_session_with_markup_as_text(page, report):
    page.goto(report.as_uri())
    expect(page.locator("#tiles")).to_contain_text("255 of 2,000 actions")
    expect(page.locator("#drift")).to_contain_text("surprise rate up")
    expect(page.locator("#chart .lane rect").first).to_be_visible()
    expect(page.locator("#reliability circle")).to_have_count(1)

    page.locator("#agents tbody a").first.click()
    expect(page.locator("h1")).to_have_text(f"Agent {AGENT}")
    expect(page).to_have_title(f"{AGENT} · divmon")
    page.locator("#tools tbody a").first.click()
    expect(page.locator("h1")).to_have_text(f"Divergences on {TOOL}")
    expect(page.locator("#sessions tbody tr")).to_have_count(50)
    page.locator("#sessions tbody a").first.click()
    expect(page.locator("h1")).to_have_text(f"Session {SESSION}")
    cells = page.locator("#signatures tbody tr").nth(1).locator("td")
    expect(cells).to_contain_text(["step 1", "read", TOOL, "different action"])

    page.reload()
    expect(page.locator("h1")).to_have_text(f"Session {SESSION}")
    page.go_back()
    expect(page.locator("h1")).to_have_text(f"Divergences on {TOOL}")
    assert page.evaluate("window.ran") is None


def test_a_session_is_looked_up_by_its_id_or_a_part_of_it(page, report):
    page.goto(report.as_uri())
    look_up(page, " s4 ")
    expect(page.locator("#signatures")).to_contain_text("Nothing that it did has diverged")
    look_up(page, MARKUP)
    expect(page.locator("h1")).to_have_text(f"No session {MARKUP}")
    expect(page.locator("main li a")).to_have_text([AGENT, SESSION])
    look_up(page, SESSION)
    expect(page.locator("#signatures h2")).to_have_text("10 divergences, in order")


def test_argument_values_show_only_with_include_args(page, files, report, tmp_path):
    assert not any(SECRET in body for body in unpacked(report).values())
    page.goto(replayed(files, tmp_path, "--include-args").as_uri())
    expect(page.locator("#status")).to_contain_text("It holds argument values")
    look_up(page, SESSION)
    values = [f"{MARKUP}: {json.dumps(value, ensure_ascii=False)}" for value in ("a", SECRET + MARKUP)]
    expect(page.locator("#signatures tbody tr").first.locator(".differs")).to_have_text(values)


def test_no_link_is_dead_and_no_page_holds_a_names_markup(report):
    pages = unpacked(report)
    links = {
        link.replace("&amp;", "&") for body in pages.values() for link in re.findall(r'<a [^>]*href="(.*?)"', body)
    }
    assert len(links) > 50
    assert links <= pages.keys()
    assert not any("<img" in body for body in pages.values())


def test_the_content_policy_stops_a_script_that_got_in(browser, report):
    with browser.new_page() as page:
        page.goto(report.as_uri())
        with page.expect_console_message(lambda said: "Content Security Policy" in said.text):
            page.evaluate(
                """document.body.append(Object.assign(document.createElement("script"), {text: "ran = 1"}))"""
            )
        assert page.evaluate("window.ran") is None


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_it_fits_a_phone_and_its_text_has_contrast(browser, report, scheme):
    def luminance(colour):
        channels = (int(value) / 255 for value in re.findall(r"\d+", colour)[:3])
        linear = (value / 12.92 if value <= 0.04045 else ((value + 0.055) / 1.055) ** 2.4 for value in channels)
        return sum(weight * value for weight, value in zip((0.2126, 0.7152, 0.0722), linear, strict=True))

    with tab(browser, "file:", color_scheme=scheme, viewport={"width": 390, "height": 800}) as page:
        page.goto(report.as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") == 390
        card = luminance(page.locator("#agents").evaluate("node => getComputedStyle(node).backgroundColor"))
        assert (card < 0.5) == (scheme == "dark")
        for colour in set(page.locator("section *").evaluate_all("all => all.map(n => getComputedStyle(n).color)")):
            low, high = sorted([luminance(colour), card])
            assert (high + 0.05) / (low + 0.05) >= 4.5, colour


def test_it_says_what_it_leaves_out_and_its_figures_stay_whole(page, files, tmp_path, monkeypatch):
    monkeypatch.setattr(sessions, "MOST_SESSIONS", 20)
    (tmp_path / "actions").write_text(files[1].read_text() + "not JSON\n")
    report = replayed([files[0], tmp_path / "actions"], tmp_path)
    held = sum(address.startswith("#/session?") for address in unpacked(report))
    assert 0 < held <= 20
    page.goto(report.as_uri())
    expect(page.locator("#status")).to_contain_text(f"holds {held} of the 200 sessions")
    expect(page.locator("#status")).to_contain_text("1 line could not be read")
    expect(page.locator("#tiles")).to_contain_text("255 of 2,000 actions")


@pytest.mark.parametrize(
    ("action", "said"),
    [("", "hold no prediction or action"), ('{"session_id":1,"action":"a","ts":1}', "no predictions")],
)
def test_next_to_nothing_makes_a_report_too(tmp_path, action, said):
    (tmp_path / "predictions").write_text("")
    (tmp_path / "actions").write_text(action)
    assert said in unpacked(replayed([tmp_path / "predictions", tmp_path / "actions"], tmp_path))["#/"]


def test_agentdojo_is_whole_and_small(page, recordings, tmp_path):
    folder = recordings / "agentdojo"
    expected = json.loads((folder / "expected.json").read_text())
    report = replayed([folder / "predictions.jsonl.gz", folder / "actions.jsonl.gz"], tmp_path)
    assert report.stat().st_size < 3 << 20
    bodies = [body for address, body in unpacked(report).items() if address.startswith("#/session?")]
    assert len(bodies) == expected["sessions"]
    signed = ("different_action", "different_args", "unpredicted_action", "unfulfilled_prediction")
    assert sum(body.count('class="id"') for body in bodies) == sum(expected["outcomes"][kind] for kind in signed)
    page.goto(report.as_uri())
    expect(page.locator("#tiles b").first).to_have_text(f"{expected['surprise_rate']:.1%}")
    look_up(page, "gpt-4o-mini-2024-07-18/slack/user_task_0/injection_task_1")
    expect(page.locator("#signatures")).to_contain_text("send_direct_message")
