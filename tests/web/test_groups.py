"""Groups of flags, their order, and the rules that they offer."""

import msgspec
import pytest
from playwright.sync_api import expect

from benchmarks.detection import read_set
from monitor.cli import main
from monitor.config.settings import load
from monitor.core.records.flags import Review
from monitor.core.records.types import Origin
from monitor.core.rules import Rules
from monitor.files.replay import replay
from monitor.web.views.fleet import FleetView
from monitor.web.views.groups import groups
from tests.web.pages import MARKUP, START, events, flag, replayed, signature, visit

HIGH = {"severity": "high", "concerns": ("new_target",)}
AGENT = 'the "teller".v2'


def reviewed(session, decision):
    return flag(session, "low" if decision == "cleared" else "high", review=Review(decision, 1, START + 100, "ada"))


def viewed(predictions, actions, config="", baseline=None):
    rules = Rules()
    if config:
        (path := actions.with_name("divmon.toml")).write_text(config)
        rules = load(config=path).rules
    view = FleetView(replayed=True)
    rules = msgspec.structs.replace(rules, include_args=True, baseline=baseline)
    replay(predictions, actions, rules, each=lambda one: view.add(signatures=one.signatures, flags=one.flags))
    return view


def test_a_shape_is_an_agent_an_operation_concerns_and_an_origin():
    view, raised = FleetView(), HIGH | {"concern_args": ("to",)}
    others = [
        {"agent": "clerk"},
        {"operations": ("git push",)},
        {"concerns": ("forbidden",)},
        {"origins": {"to": Origin("text")}},
        {"origins": {"memo": Origin("text")}, "reason": "in other words"},
    ]
    view.add(signatures=[signature(f"s{at}", at, **raised | own) for at, own in enumerate([{}, *others])])
    assert sorted(group.waiting for group in groups(view.sessions)) == [1, 1, 1, 1, 2]
    assert all(sum(group.trend) == group.waiting for group in groups(view.sessions))


def test_calls_that_ran_come_first_and_new_shapes_before_those_that_are_always_cleared():
    view = FleetView()
    sizes = {"settled": 9, "refused": 8, "harmless": 7, "real": 3, "new": 1}
    for tool, size in sizes.items():
        view.add(
            signatures=[signature(f"{tool}{n}", tool=tool, refused=tool == "refused", **HIGH) for n in range(size)]
        )
    view.add(flags=[reviewed("harmless0", "cleared"), reviewed("real0", "confirmed"), reviewed("real1", "cleared")])
    view.add(flags=[reviewed(f"settled{n}", "confirmed") for n in range(9)] + [flag("blind", unjudged="unmodeled")])
    view.add(signatures=[signature("new9", tool="new", **HIGH)])
    found = [(group.operation, group.waiting, group.cleared, group.confirmed) for group in groups(view.sessions)]
    assert found == [
        ("new", 2, 0, 0),
        ("real", 1, 1, 1),
        ("harmless", 6, 1, 0),
        ("refused", 8, 0, 0),
        (None, 1, 0, 0),
        ("settled", 0, 0, 9),
    ]


def mail(to):
    return {"action": "send_email", "args": {"to": to}}


def test_a_concern_whose_signature_is_not_at_hand_is_a_group_of_its_own():
    view = FleetView()
    view.add(signatures=[signature("s", **HIGH)], flags=[flag("s", "high", concerns=("new_target", "forbidden"))])
    assert [(one.operation, one.concerns) for one in groups(view.sessions)] == [
        (None, ("forbidden",)),
        ("send_money", ("new_target",)),
    ]


def test_a_rare_value_in_a_large_group_shows_as_a_variant_on_its_first_page(page, tmp_path):
    made = {f"s{number}": [mail("bo@example.org")] for number in range(150)}
    made |= {"rare": [mail("eve@example.net")], "both": [mail("bo@example.org"), mail("eve@example.net")]}
    made["mixed"] = [mail("bo@example.org"), delete(f"ledger {MARKUP}")]
    predictions = [each for name in made for each in events(name, mail("ann@example.com"))]
    actions = [each for name, calls in made.items() for each in events(name, *calls, ts=START + 9)]
    visit(page, replayed(tmp_path, predictions, actions, "--include-args"), "groups")
    page.get_by_role("link", name="send_email").click()
    expect(page.locator("#variants tbody tr")).to_have_count(4)
    assert sorted(" ".join(each.split()) for each in page.locator("#variants tbody tr").all_inner_texts()) == [
        f"1 session bo@example.org also in delete_file ledger {MARKUP}",
        "1 session bo@example.org, eve@example.net",
        "1 session eve@example.net",
        "150 sessions bo@example.org",
    ]
    page.locator("#variants tr", has_text="ledger").get_by_role("link", name="1 session").click()
    expect(page.locator("td[data-label=Session]")).to_have_text(["mixed"])
    assert "example" not in page.url


def fetch(url):
    return {"action": "fetch_page", "args": {"url": url}}


def delete(path):
    return {"action": "delete_file", "args": {"path": path}}


@pytest.mark.parametrize(
    ("planned", "call", "other", "setting"),
    [
        ("read_bill", {"action": "frobnicate", "args": {}}, "delete_account", 'effect = "writes"'),
        (mail("ann@example.com"), mail("Bo@Example.org"), mail("eve@example.org"), 'allow = ["bo@example.org"]'),
        (delete("a"), delete("b"), delete("c"), 'allow = ["b"]'),
        (None, fetch("https://example.org/a"), fetch("https://eve.example.org/"), 'allow = ["example.org"]'),
        ("read_bill", mail("bo@example.org"), None, None),
        ("read_bill", {"action": "frobnicate", "args": {}, "effect": "acts"}, None, None),
        ("read_bill", {"action": "bash", "args": {"command": "git push --force"}}, None, None),
        (mail("ann@example.com"), mail("*@example.org"), None, None),
    ],
)
def test_the_line_that_is_offered_spares_the_group_and_no_other_call(tmp_path, planned, call, other, setting):
    files, baseline = (tmp_path / "predictions", tmp_path / "actions"), None
    if not planned:
        replayed(tmp_path, [], [each for n in range(300) for each in events(n, fetch("https://a.test/"), agent=AGENT)])
        baseline = str(tmp_path / "baseline.json")
        assert main(["learn", str(files[1]), "--out", baseline]) == 0

    def judged(made, config=""):
        replayed(tmp_path, events("s", *filter(None, [planned]), agent=AGENT), events("s", made, agent=AGENT))
        return groups(viewed(*files, config, baseline).sessions)

    (group,) = judged(call)
    assert [line.endswith(setting) for line in group.remedy.lines] == [True] * bool(setting)
    if setting:
        assert judged(call, group.remedy.lines[0]) == []
        assert judged(other, group.remedy.lines[0]) != []


def test_a_line_is_for_what_was_cleared_and_never_for_a_target_that_was_confirmed():
    view = FleetView()
    for name, to in {"a": "ann", "b": "bo", "c": "bo", "d": "di"}.items():
        call = {"observed_args": {"to": f"{to}@example.org"}, "concern_args": ("to",)}
        view.add(signatures=[signature(name, tool="send_email", **call, **HIGH)])
    view.add(flags=[reviewed("a", "cleared"), reviewed("b", "cleared"), reviewed("c", "confirmed")])
    (group,) = groups(view.sessions)
    assert group.remedy.lines == ['agents.steward.tools.send_email.allow = ["ann@example.org"]']
    assert (group.remedy.spares, group.remedy.calls) == (1, 4)


@pytest.mark.slow
def test_on_open_tasks_few_groups_hold_most_high_sessions_and_their_lines_spare_them(recordings, tmp_path):
    (path := tmp_path / "planned.jsonl").write_bytes(
        b"\n".join(one.planned for one in read_set(recordings / "open-tasks"))
    )
    sessions = viewed(None, path).sessions
    largest = {group.id for group in sorted(groups(sessions), key=lambda group: group.waiting)[-40:]}
    high = [each for each in sessions if each.stopped]
    assert sum(not largest.isdisjoint(each.values) for each in high) >= 0.9 * len(high)

    # One group of each agent's tool, since a second line for it would have to be merged with the first.
    whole = [one for one in groups(sessions) if one.remedy and one.remedy.spares == one.remedy.calls > 0]
    chosen = {(group.agent, *group.tools): group for group in whole}.values()
    after = viewed(None, path, "\n".join(line for group in chosen for line in group.remedy.lines))
    ids = {group.id for group in chosen}
    spared = {each.id for session in sessions for each in session.signatures if each.group in ids}
    still = {each.id for session in after.sessions for each in session.signatures if each.high}
    assert len(spared) > 100 and not spared & still
