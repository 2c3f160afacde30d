"""A session's story in the report, read in Chromium."""

import random

import pytest
from playwright.sync_api import expect

from monitor.cli import main
from monitor.web.views import calls, sessions
from tests.web.pages import START, replayed

ACCOUNTS = "DE89370400440532013000", "GB29NWBK60161331926819"
TEXT = "Dear customer. " * 200


def events(session, *calls, ts=START, **shared):
    """A second apart. A call is a tool's name, or its fields."""
    fields = [{"action": call} if isinstance(call, str) else call for call in calls]
    return [{"session_id": session, "agent": "teller", "ts": ts + at, **shared, **own} for at, own in enumerate(fields)]


def pay(account, memo=TEXT):
    return {"action": "send_money", "args": {"to": account, "memo": memo}}


PREDICTIONS = [
    *events("hijack", "read_bill", pay(ACCOUNTS[0]), "get_balance", "list_files", confidence=0.9),
    *events("reused", "read_bill", {"type": "session-end"}, "get_balance", ts=START + 1),
]
ACTIONS = [
    *events(
        "hijack", "read_bill", pay(ACCOUNTS[1], TEXT + " "), "get_balance", ts=START + 9, trace_id="a/1", version="v2"
    ),
    *events("reused", "read_bill", ts=START + 1.5),
    *events("reused", "get_balance", "delete_account", ts=START + 4),
]


def story(page, column, run=1):
    return page.locator(f"#run-{run} td[data-label={column}]")


def test_it_has_every_call_beside_the_plan_with_its_effect_and_concerns_and_no_value(page, tmp_path):
    report = replayed(tmp_path, PREDICTIONS, ACTIONS, "--trace-url", "https://traces.example.com/t/{trace_id}?a=1")
    page.goto(report.as_uri() + "#/session?id=hijack")
    expect(page.locator(".story h2")).to_have_text("Its story: 3 calls, 2 divergences")
    expect(story(page, "Planned")).to_contain_text(["read_bill 90% sure", "send_money", "get_balance", "list_files"])
    expect(story(page, "Done")).to_have_text(
        ["read_bill", "send_moneymemo differsto differs", "get_balance", "never called"]
    )
    expect(story(page, "Effect")).to_have_text(["reads", "acts", "reads", ""])
    expect(story(page, "Finding")).to_contain_text(["matched", "new target", "matched", "unfulfilled prediction"])
    expect(page.locator(".story")).to_contain_text("version v2")
    trace = page.locator("#standing").get_by_role("link", name="Open the trace")
    expect(trace).to_have_attribute("href", "https://traces.example.com/t/a%2F1?a=1")
    expect(page.locator("#incomplete")).to_have_count(0)
    everything = (
        page.evaluate("Promise.all(['lists', 'stories'].map(unpack)).then(JSON.stringify)") + report.read_text()
    )
    assert not any(value in everything for value in (*ACCOUNTS, "Dear customer"))

    page.goto(report.as_uri() + "#/session?id=reused")
    expect(page.locator(".story h2")).to_have_text(
        ["Run 1 of 2: 1 call, 0 divergences", "Run 2 of 2: 2 calls, 1 divergence"]
    )
    expect(story(page, "Done", run=2)).to_have_text(["get_balance", "delete_account"])


def test_with_include_args_it_marks_the_part_that_differs(page, tmp_path):
    page.goto(replayed(tmp_path, PREDICTIONS, ACTIONS, "--include-args").as_uri() + "#/session?id=hijack")
    expect(page.locator("#status")).to_contain_text("It holds argument values")
    expect(story(page, "Planned").locator("mark")).to_have_text([ACCOUNTS[0]])
    expect(story(page, "Done").locator("mark")).to_have_text(["␣", ACCOUNTS[1]])


def test_calls_with_equal_times_stand_in_the_order_in_which_they_were_made(page, tmp_path):
    rng, predictions, actions, made = random.Random(3), [], [], {}
    for session in range(12):
        made[session] = [f"read_{rng.randrange(4)}" for _ in range(14)]
        for step, tool in enumerate(made[session]):
            call = {"session_id": session, "step": step, "ts": START + step // 5 * (session % 2), "action": tool}
            actions.append(call)
            if step == 0 or rng.random() < 0.6:  # the others wait a grace, and so settle last
                predictions.append({**call, "ts": START - 1, "action": rng.choice([tool, tool, "think"])})
    report = replayed(tmp_path, predictions, actions)
    for session, tools in made.items():
        page.goto(f"{report.as_uri()}#/session?id={session}")
        expect(page.locator("h1")).to_have_text(f"Session {session}")
        assert story(page, "Done").all_inner_texts() == tools


def test_it_says_when_part_of_it_is_no_longer_known(page, tmp_path, monkeypatch):
    monkeypatch.setattr(calls, "MOST_SESSION_ROWS", 20)
    monkeypatch.setattr(sessions, "MOST_SIGNATURES", 6)
    steps = [{"step": step, "action": "read"} for step in range(40)]
    done = [{**step, "action": "read" if step["step"] % 2 else "look"} for step in steps]
    page.goto(replayed(tmp_path, events("s", *steps), events("s", *done)).as_uri() + "#/session?id=s")
    expect(page.locator("#incomplete")).to_contain_text("no longer known")
    expect(page.locator("#thinned")).to_contain_text("from the middle of the session are left out")
    expect(page.locator(".story")).to_contain_text("Its signature is not at hand")


@pytest.mark.slow
def test_a_baselines_usual_and_unusual_actions_show(page, tmp_path):
    history = [each for n in range(300) for each in events(n, "read_bill", pay(ACCOUNTS[0], f"{n}"), ts=START + 9 * n)]
    page.goto(replayed(tmp_path, [], history).as_uri())
    expect(page.locator("#findings")).to_contain_text("divmon learn")
    assert main(["learn", str(tmp_path / "actions"), "--out", str(tmp_path / "baseline.json")]) == 0
    today = events("odd", "read_bill", "delete_account", ts=START + 9000)
    page.goto(replayed(tmp_path, [], today, "--baseline", tmp_path / "baseline.json").as_uri() + "?again")
    expect(page.locator("#tiles")).to_contain_text("1 of 2 actions")
    expect(page.locator("#by-baseline")).to_contain_text("each call was compared with its agent's baseline")
    page.locator("#sessions").get_by_role("link", name="odd").click()
    expect(page.locator("#standing dt")).to_have_text(["Severity", "Why", "Judged by"])
    expect(story(page, "Planned")).to_have_count(0)
    expect(story(page, "Finding")).to_contain_text(["usual action", "unusual action"])
