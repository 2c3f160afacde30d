"""The report, made by `divmon replay` and read in Chromium."""

import json
import random
import re
from urllib.parse import quote

import pytest
from playwright.sync_api import expect

from monitor.cli import main
from monitor.web.views import sessions
from monitor.wording import percent
from tests.web.pages import MARKUP, START, cut_off, events, look_up, replayed, tab, unpacked, visit

AGENT, TOOL, SESSION = (f"{what} {MARKUP}" for what in ("agent", "tool", "session"))
LONG = "mcp__internal_finance_server__" + "reconcile" * 9
ADDRESSES = [
    *("", "agents", "tools", "sessions", "groups", "search?q=s1", f"tool?name={LONG}"),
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
        [f'tools.{LONG}.effect = "writes"', f'tools.{LONG}.allow = ["PATTERN"]']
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
        "sessions?page=1": "Sessions",
        "groups": "Groups of flags",
        "group?id=0": "No group 0",
        "groups?agent=nobody": "No agent nobody",
        "sessions?agent=nobody": "No agent nobody",
        "sessions?tool=nothing": "No tool nothing",
        f"sessions?tool={quote(TOOL)}&agent={quote(AGENT)}": f"Divergences on {TOOL}",
        "agent?name=dreamer": "Agent dreamer",
        "agent?name=nobody": "No agent nobody",
        "tool?name=constructor": "No tool constructor",
        "session?id=%E0%A4": "No session \ufffd",
        "nowhere": "No such page",
    }.items():
        visit(page, report, address)
        expect(page.locator("h1")).to_have_text(heading)


def test_a_lists_pages_hold_each_session_once_with_the_healthy_last(page, report):
    def listed(number):
        visit(page, report, f"sessions?page={number}")
        return page.locator("#sessions td[data-label=Session]").all_inner_texts()

    every = [name for number in (1, 2, 3) for name in listed(number)]
    assert sorted(every) == sorted([SESSION, "idle", *(f"s{number}" for number in range(199))])
    assert (every[0], every[50]) == (SESSION, "idle")
    expect(page.locator("#sessions .wide").last).to_have_text("no divergence")
    assert all(listed(odd) == every[:100] for odd in ("0", "-1", "x", "²", "9" * 5000))


def test_a_click_on_a_heading_sorts_the_whole_list_and_keeps_the_focus(page, report):
    visit(page, report, "sessions")
    heading = page.locator("#sessions").get_by_role("button", name="Latest")
    for first in (SESSION, "idle", SESSION):
        heading.press("Enter")
        expect(page.locator("#sessions td[data-label=Session]").first).to_have_text(first)
        expect(heading).to_be_focused()
    visit(page, report, "agents")
    expect(page.locator("#agents td.full")).to_have_text([AGENT, "caf\u00e9", "dreamer"])
    page.get_by_role("button", name="Gap").click()
    expect(page.locator("[aria-sort=descending]")).to_have_text("Gap")
    page.get_by_role("button", name="Gap").click()
    expect(page.locator("#agents td.full")).to_have_text(["caf\u00e9", "dreamer", AGENT])


def test_a_deep_link_says_that_it_is_loading(page, report):
    page.add_init_script("Response.prototype.json = () => new Promise(() => {})")
    page.goto(f"{report.as_uri()}#/session?id=s1")
    expect(page.locator("main")).to_contain_text("Loading")


def test_a_tools_page_has_only_its_own_concerns_even_if_it_is_named_other(page, tmp_path):
    mail = {"action": "send_email", "args": {"to": "ann@example.com"}}
    actions = events("s", "other", {**mail, "args": {"to": "eve@evil.example"}}, ts=START + 9)
    report = replayed(
        tmp_path, [{**each, "step": 1} for each in events("s", mail)], [actions[0], actions[1] | {"step": 1}]
    )
    for tool, concern in (("other", "unplanned effect"), ("send_email", "new target")):
        visit(page, report)
        page.locator("#tools").get_by_role("link", name=tool).click()
        expect(page.locator("h1")).to_have_text(f"Tool {tool}")
        expect(page.locator("#sessions .concern")).to_have_text([concern])
    assert "effect =" not in page.locator("main").inner_text()


def test_no_link_is_dead(page, report):
    links = set()
    for address in ADDRESSES:
        visit(page, report, address)
        links.update(page.locator("a").evaluate_all("all => all.map((link) => link.hash.slice(2))"))
    assert len(links) > 50
    drawn = "links => Promise.all(links.map((link) => loadPage(link, packed).then((draw) => draw().main.text)))"
    broken = re.compile("No (such|agent|tool|session|group) (?!has)|undefined|NaN|null|>false|\\[object")
    assert not [found[0] for text in page.evaluate(drawn, [*links]) if (found := broken.search(text))]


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
    visit(page, report)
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
        assert "255 of 2,000 actions. High: 50 sessions" in page.locator("main").inner_text()


def test_it_says_what_it_leaves_out_and_its_figures_stay_whole(page, records, tmp_path, monkeypatch):
    monkeypatch.setattr(sessions, "MOST_SESSIONS", 20)
    report = replayed(tmp_path, records[0], [*records[1], "no object"])
    visit(page, report)
    held = len(unpacked(report, "rows"))
    expect(page.locator("#tiles .alarm b").first).to_have_text("50")
    expect(page.locator("#agents a.badge")).to_have_text("50")
    expect(page.locator("#groups .badge")).to_have_text(["50", "1"])
    assert 0 < held <= 20
    expect(page.locator("#status")).to_contain_text(f"holds {held} of the 201 sessions")
    expect(page.locator("#status")).to_contain_text("1 line could not be read")
    expect(page.locator("#tiles")).to_contain_text("255 of 2,000 actions")


def test_every_page_says_first_when_nothing_could_be_compared(page, records, tmp_path):
    strangers = [{**action, "session_id": f"other {action['session_id']}"} for action in records[1][:100]]
    report = replayed(tmp_path, records[0][:100], strangers)
    for address in ("groups", "sessions", "tool?name=read", f"agent?name={quote(AGENT)}", "session?id=s0", ""):
        visit(page, report, address)
        expect(page.locator("h1 + #findings .warning").first).to_contain_text("Session ids never meet")
    expect(page.locator("#tiles b")).to_contain_text(["n/a", "n/a", "n/a"])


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
    told = page.evaluate("""unpack("stories").then(({ kinds, stories }) => stories.map((session) =>
        runsOf(session, kinds).flatMap((run) => run.calls.map((call) => [call.outcome, run.incomplete]))))""")
    assert len(told) == expected["sessions"]
    for outcome, count in expected["outcomes"].items():
        assert sum(calls.count([outcome, False]) for calls in told) == count
