"""The report, made by `divmon replay` and read in Chromium."""

import json
import random
import re
from urllib.parse import quote

import msgspec
import pytest
from playwright.sync_api import expect

from monitor.cli import main
from monitor.files.replay import replay
from monitor.web.views import pages, sessions
from monitor.web.views.fleet import FleetView
from monitor.web.views.snapshot import Snapshot
from monitor.wording import percent
from tests.web.pages import MARKUP, START, cut_off, look_up, replayed, tab

AGENT, TOOL, SESSION = (f"{what} {MARKUP}" for what in ("agent", "tool", "session"))
LONG = "mcp__internal_finance_server__" + "reconcile" * 9
ADDRESSES = [
    *("", "agents", "tools", "sessions", "search?q=s1", f"tool?name={LONG}"),
    *(f"agent?name={quote(AGENT)}", f"sessions?tool={quote(TOOL)}", f"session?id={quote(SESSION)}"),
]


@pytest.fixture(scope="module")
def records():
    """Two agents. Halfway through, one starts to call a tool that it does not predict, in a new version."""
    predictions, actions = [], []
    for number in range(200):
        for step in range(10):
            session = SESSION if number == 199 else f"s{number}"
            event = {
                "session_id": session,
                "step": step,
                "agent": AGENT if number % 2 else "caf\u00e9",
                "domain": MARKUP,
            }
            event |= {"ts": START + number * 10 + step, "action": "read", "args": {MARKUP: "a"}}
            event |= {"version": "new" if number > 100 else "old"}
            if step == 2:
                event |= {"action": LONG, "args": {"to": "ann@example.com"}}
            predictions.append({**event, "confidence": 0.9, "model_id": MARKUP} | ({"args": {}} if step == 2 else {}))
            if number > 100 and number % 2 and (step % 2 or session == SESSION):
                event |= {"action": TOOL} if step else {"args": {MARKUP: MARKUP}}
            actions.append(event)
    predictions.append({"session_id": "idle", "agent": "dreamer", "ts": START, "action": "read", "confidence": 0})
    return predictions, actions


@pytest.fixture(scope="module")
def report(records, tmp_path_factory):
    return replayed(tmp_path_factory.mktemp("recording"), *records, "--include-args")


def visit(page, report, address):
    page.goto(f"{report.as_uri()}#/{address}")
    page.evaluate("show()")


def test_three_clicks_lead_to_the_agent_the_tool_and_a_session_with_markup_as_text(page, report):
    page.goto(report.as_uri())
    expect(page.locator("#tiles")).to_contain_text("255 of 2,000 actions")
    expect(page.locator("#drift")).to_contain_text(re.compile("surprise rate up .*, with version new"))
    expect(page.locator("#chart .lane rect").first).to_be_visible()
    calibration = page.locator("#agents tbody tr").first.locator(".number")
    expect(calibration).to_have_text(["1,000", "90.0%", "74.5%", "+15.5 pts", "50"])

    page.locator("#agents tbody a").first.click()
    expect(page.locator("h1")).to_have_text(f"Agent {AGENT}")
    expect(page).to_have_title(f"{AGENT} · divmon")
    expect(page.locator("#versions tbody tr")).to_contain_text(["old0%", "new51.0%"])
    page.locator("#tools tbody a").first.click()
    expect(page.locator("h1")).to_have_text(f"Divergences on {TOOL}")
    expect(page.locator("#sessions tbody tr")).to_have_count(50)
    page.locator("#sessions tbody a").first.click()
    expect(page.locator("h1")).to_have_text(f"Session {SESSION}")
    expect(page.locator(".story tbody tr").nth(1).locator("td")).to_contain_text(
        ["step 1", "read", TOOL, "different action"]
    )

    page.reload()
    expect(page.locator("h1")).to_have_text(f"Session {SESSION}")
    page.go_back()
    expect(page.locator("h1")).to_have_text(f"Divergences on {TOOL}")
    assert page.evaluate("window.ran") is None


def test_a_tools_page_has_its_effect_and_the_lines_of_config_that_mend_it(page, report):
    visit(page, report, f"tool?name={LONG}")
    expect(page.locator("#effect")).to_contain_text("It acts")
    expect(page.locator(".config")).to_have_text(
        [f'tools.{LONG}.effect = "reads"', f'tools.{LONG}.allow = ["PATTERN"]']
    )
    expect(page.locator("#agents tbody tr")).to_have_count(2)
    visit(page, report, f"tool?name={quote(TOOL)}")
    assert sum(float(text[:-1]) for text in page.locator("#reasons .rate").all_inner_texts()) == pytest.approx(
        100, abs=0.5
    )


def test_search_finds_sessions_agents_and_tools_and_pages_through_them(page, report):
    page.goto(report.as_uri())
    look_up(page, " s4 ")
    expect(page.locator(".story h2")).to_have_text("Its story: 10 calls, 0 divergences")
    look_up(page, MARKUP)
    expect(page.locator("#results a")).to_have_text([AGENT, TOOL, SESSION])
    look_up(page, "CAFE\u0301")
    expect(page.locator("#results li")).to_have_text(["agent caf\u00e9"])
    look_up(page, "s")
    expect(page.locator("#results li")).to_have_count(100)
    first = page.locator("#results li").all_inner_texts()
    page.get_by_role("link", name="Next").click()
    expect(page.locator(".pager")).to_contain_text("Page 2 of 3")
    assert not set(first) & set(page.locator("#results li").all_inner_texts())


def test_every_address_gets_its_own_answer(page, report):
    for address, heading in {
        "agents": "3 agents",
        "agents/": "3 agents",
        "sessions?page=1": "Sessions to look at",
        f"sessions?tool={quote(TOOL)}&agent={quote(AGENT)}": f"Divergences on {TOOL}",
        "agent?name=dreamer": "Agent dreamer",
        "agent?name=nobody": "No agent nobody",
        "tool?name=constructor": "No tool constructor",
        "session?id=%E0%A4": "No session \ufffd",
        "nowhere": "No such page",
    }.items():
        visit(page, report, address)
        expect(page.locator("h1")).to_have_text(heading)


def test_the_report_lists_and_finds_what_the_live_page_would(page, report):
    view = FleetView()

    def add(results):
        view.add(signatures=results.signatures, flags=results.flags)

    view.add(
        drifts=replay(report.parent / "predictions", report.parent / "actions", each=add, totals=view.totals).drifts
    )
    snapshot = Snapshot(view)
    page.goto(report.as_uri())
    for agent in ("", AGENT, "dreamer", "nobody"):
        for tool in ("", TOOL, "read"):
            served = pages.listed(snapshot, snapshot, "sessions", {"agent": agent, "tool": tool})
            address = f"#/sessions?agent={quote(agent)}&tool={quote(tool)}"
            assert page.evaluate("pageAt", address) == msgspec.json.decode(msgspec.json.encode(served))
    for text in ("S", "e\u0301", "\uff52ead"):
        served = msgspec.json.decode(msgspec.json.encode(pages.search(snapshot, text, "2")))
        assert page.evaluate("pageAt", f"#/search?q={quote(text)}&page=2") == served


def test_no_link_is_dead(page, report):
    links = set()
    for address in ADDRESSES:
        visit(page, report, address)
        links.update(page.locator("a").evaluate_all("all => all.map((link) => link.hash)"))
    assert len(links) > 50
    found = page.evaluate(
        "links => Promise.all(links.map(pageAt)).then((all) => all.map((p) => draw(p).textContent))", [*links]
    )
    assert not [
        text for text in found if re.search("No (such|agent|tool|session) (?!has)|undefined|NaN|null|\\[object", text)
    ]


def test_names_keep_the_joiners_that_spell_them_and_cannot_hide_or_reorder_text(page, report):
    kept = [
        "👩\u200d💻",
        "👨🏽\u200d🚀",
        "❤\ufe0f",
        "\u0645\u06cc\u200c\u062e\u0648\u0627\u0647\u0645",
        "क्\u200dष",
        "日本 é",
    ]
    spelled = {"pay\u200dpal": r"pay\u200dpal", "safe\u202e\x1bexe": r"safe\u202e\x1bexe", "a\xa0b\n": r"a\xa0b\n"}
    page.goto(report.as_uri())
    assert page.evaluate("names => names.map(printable)", [*kept, *spelled]) == [*kept, *spelled.values()]


def test_rates_read_as_they_do_in_a_terminal(page, report):
    rng = random.Random(0)
    rates = [None, 0, 1, 1e-5, 0.99999, -1e-5, *(rng.uniform(-1, 1) for _ in range(500))]
    page.goto(report.as_uri())
    assert page.evaluate("rates => rates.map(percent)", rates) == list(map(percent, rates))


def test_a_charts_steps_hold_every_outcome_once_and_a_silence_breaks_its_line(page, report):
    page.goto(report.as_uri())
    rng = random.Random(0)
    for _ in range(20):
        counts = {START + 8 * index: rng.randint(1, 300) for index in sorted(rng.sample(range(120), 60))}
        points = [
            {"ts": ts, "seconds": 8, "count": n, "surprise_rate": rng.randint(0, n) / n} for ts, n in counts.items()
        ]
        steps = page.evaluate("points => linesOf(points, spanOf(points)).flat()", points)
        assert sum(step["judged"] for step in steps) == sum(counts.values())
        assert sum(step["surprises"] for step in steps) == round(sum(p["count"] * p["surprise_rate"] for p in points))
    points = [{"ts": START + ts, "seconds": 10, "count": 500, "surprise_rate": 0.1} for ts in (0, 10, 80, 90)]
    assert page.evaluate("points => linesOf(points, spanOf(points)).length", points) == 2
    episode = {"first": {"since": START + 20}, "end": {"ts": START + 70}}
    (band,) = page.evaluate("([points, episode]) => bandsOf([episode], spanOf(points))", [points, episode])
    assert (band["x"], band["width"]) == (20, 50)


def test_no_dot_covers_a_label_of_the_reliability_chart(page, report):
    page.goto(report.as_uri())
    covered = page.evaluate("""() => [[0, 0], [0, 1], [1, 0], [1, 1], [0.9, 0.05], [0.1, 0.9]].flatMap(([x, y]) => {
        const reliability = [{ count: 9, mean_confidence: x, hit_rate: y }];
        const chart = reliabilityChart({ stated: 9, brier: 0, ece: 0, reliability });
        document.getElementById("reliability").outerHTML = chart.text;
        const dot = document.querySelector("#reliability circle").getBoundingClientRect();
        const overlaps = (box) =>
            box.left < dot.right && dot.left < box.right && box.top < dot.bottom && dot.top < box.bottom;
        const labels = [...document.querySelectorAll("#reliability :is(text, .axis)")];
        return labels.filter((label) => overlaps(label.getBoundingClientRect())).map((label) => label.textContent);
    })""")
    assert covered == []


@pytest.mark.parametrize(("media", "width"), [("screen", 390), ("screen", 900), ("screen", 1280), ("print", 718)])
def test_nothing_is_cut_off(browser, report, media, width):
    """718 px is the width of A4 within its margins."""
    with tab(browser, "file:", viewport={"width": width, "height": 800}) as page:
        page.emulate_media(media=media)
        for address in ADDRESSES:
            visit(page, report, address)
            assert cut_off(page) == [], address
            hidden = page.locator("td:not(:empty, .picture, details *)").evaluate_all(
                "all => all.filter((td) => !td.checkVisibility())"
            )
            assert hidden == [], address


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_its_text_has_contrast(browser, report, scheme):
    def luminance(colour):
        channels = (int(value) / 255 for value in re.findall(r"\d+", colour)[:3])
        linear = (value / 12.92 if value <= 0.04045 else ((value + 0.055) / 1.055) ** 2.4 for value in channels)
        return sum(weight * value for weight, value in zip((0.2126, 0.7152, 0.0722), linear, strict=True))

    with tab(browser, "file:", color_scheme=scheme) as page:
        visit(page, report, "")
        card = luminance(page.locator("#agents").evaluate("node => getComputedStyle(node).backgroundColor"))
        assert (card < 0.5) == (scheme == "dark")
        for colour in set(page.locator("section *").evaluate_all("all => all.map(n => getComputedStyle(n).color)")):
            low, high = sorted([luminance(colour), card])
            assert (high + 0.05) / (low + 0.05) >= 4.5, colour


def test_the_content_policy_stops_a_script_that_got_in(browser, report):
    with browser.new_page() as page:
        page.goto(report.as_uri())
        with page.expect_console_message(lambda said: "Content Security Policy" in said.text):
            page.evaluate(
                """document.body.append(Object.assign(document.createElement("script"), {text: "ran = 1"}))"""
            )
        assert page.evaluate("window.ran") is None


def test_without_javascript_it_still_has_its_headline(browser, report):
    with tab(browser, "file:", java_script_enabled=False) as page:
        page.goto(report.as_uri())
        assert "255 of 2,000 actions. Listed as high: 50 sessions" in page.locator("main").inner_text()


def test_it_says_what_it_leaves_out_and_its_figures_stay_whole(page, records, tmp_path, monkeypatch):
    monkeypatch.setattr(sessions, "MOST_SESSIONS", 20)
    page.goto(replayed(tmp_path, records[0], [*records[1], "no object"]).as_uri())
    held = page.evaluate("unpack('stories').then(({ sessions }) => sessions.length)")
    assert 0 < held <= 20
    expect(page.locator("#status")).to_contain_text(f"holds {held} of the 201 sessions")
    expect(page.locator("#status")).to_contain_text("1 line could not be read")
    expect(page.locator("#tiles")).to_contain_text("255 of 2,000 actions")


def test_it_says_first_when_nothing_could_be_compared(page, records, tmp_path):
    strangers = [{**action, "session_id": f"other {action['session_id']}"} for action in records[1][:100]]
    page.goto(replayed(tmp_path, records[0][:100], strangers).as_uri())
    expect(page.locator("h1 + #findings .warning").first).to_contain_text("Session ids never meet")
    expect(page.locator("#tiles b")).to_contain_text(["n/a", "n/a", "n/a"])
    page.locator("#agents tbody a").first.click()
    expect(page.locator("#unmodeled")).to_contain_text("divmon learn")


@pytest.mark.slow
def test_agentdojo_is_whole_and_small_and_its_tools_are_summed_over_agents(page, recordings, tmp_path):
    folder, report = recordings / "agentdojo", tmp_path / "report.html"
    expected = json.loads((folder / "expected.json").read_text())
    files = [str(folder / f"{name}.jsonl.gz") for name in ("predictions", "actions")]
    assert main(["replay", *files, "--html", str(report)]) == 0
    assert report.stat().st_size < 3 << 20
    page.goto(report.as_uri())
    expect(page.locator("#tiles b").first).to_have_text(f"{expected['surprise_rate']:.1%}")
    expect(page.locator("#tools tbody tr").first).to_contain_text(re.compile("^read_channel_messages.*663"))
    told = page.evaluate("""unpack("stories").then(({ kinds, sessions }) => sessions.map((session) =>
        runsOf(session, kinds).flatMap((run) => run.calls.map((call) => [call.outcome, run.incomplete]))))""")
    assert len(told) == expected["sessions"]
    for outcome, count in expected["outcomes"].items():
        assert sum(calls.count([outcome, False]) for calls in told) == count
