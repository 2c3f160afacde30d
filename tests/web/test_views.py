"""What the pages keep and rank."""

import random

import msgspec
import pytest

from monitor.checks.health import Health
from monitor.core.records.flags import Review
from monitor.errors import DivmonError
from monitor.kafka.progress import ShardProgress, WorkerProgress
from monitor.kafka.reader import KafkaRecord
from monitor.stats.rates.totals import OTHER
from monitor.web.document import check_trace_url
from monitor.web.views import calls, fleet, sessions, snapshot
from monitor.web.views.fleet import FleetView
from monitor.web.views.groups import groups
from monitor.web.views.signatures import HeldSignature
from tests.web.pages import START, drift, flag, signature, tally

HIGH = {"severity": "high", "concerns": ("unplanned_effect",)}


@pytest.fixture
def view():
    return FleetView()


def reviewed(session, decision):
    return flag(session, "low" if decision == "cleared" else "high", review=Review(decision, 1, START + 100, "ada"))


def test_a_busy_agent_does_not_crowd_out_a_quiet_one_nor_mild_sessions_high_ones(view, monkeypatch):
    monkeypatch.setattr(sessions, "MOST_SESSIONS", 100)
    view.add(signatures=[signature("quiet", agent="other"), signature("high", **HIGH)])
    view.add(flags=[reviewed("cleared", "cleared")])
    for number in range(5000):
        view.add(signatures=[signature(f"mild-{number}")], flags=[flag(f"clean-{number}")])
        assert len(view.sessions) <= 100
    assert all(map(view.sessions.get, ["quiet", "high", "cleared", "mild-4999", "clean-4999"]))
    assert view.sessions.left_out.total() + len(view.sessions) == 10_003 and not snapshot.left_out(view)["high"]


def test_a_session_that_comes_back_after_it_was_let_go_is_partial(view, monkeypatch):
    monkeypatch.setattr(sessions, "MOST_SESSIONS", 10)
    view.add(flags=[flag("was-clean"), *(flag(f"c{number}") for number in range(5))])
    view.add(signatures=[signature(f"s{number}") for number in range(30)])
    assert view.sessions.lacks("was-clean")
    view.add(signatures=[signature("s0", 1), signature("was-clean")])
    assert [view.sessions.get(each).partial for each in ("was-clean", "s0", "s29")] == [False, True, False]


def test_a_session_that_was_let_go_is_counted_once_in_its_group_when_it_comes_back(view, monkeypatch):
    monkeypatch.setattr(sessions, "MOST_SESSIONS", 10)
    names = [f"s{number}" for number in range(50)]
    view.add(signatures=[signature(name, **HIGH) for name in names])
    view.add(signatures=[signature(name, 1) for name in names])
    assert [(group.waiting, group.cleared) for group in groups(view.sessions)] == [(50, 0)]
    view.add(flags=[reviewed(name, "cleared") for name in names[:45]])
    assert [(group.waiting, group.cleared) for group in groups(view.sessions)] == [(5, 45)]
    assert sum(count for _, count in snapshot.left_out(view)["high"]) + sum(each.stopped for each in view.sessions) == 5


@pytest.mark.parametrize("flags_first", [False, True])
def test_groups_count_alike_whichever_topic_is_read_first(view, monkeypatch, flags_first):
    monkeypatch.setattr(sessions, "MOST_SESSIONS", 20)
    names = [f"s{number}" for number in range(50)]
    standings = [flag(name, ts=START - 1) for name in names]
    standings += [flag(name, "high", concerns=HIGH["concerns"]) for name in names]
    standings += [reviewed(name, "cleared") for name in names[:10]]

    def read_flags():
        for each in standings:
            with view.sessions.changing(each.session_id) as session:
                session.set_flag(each, START, KafkaRecord("flags", 0, 0, START, None, None, []))

    steps = [lambda: view.add(signatures=[signature(name, **HIGH) for name in names]), read_flags]
    for step in reversed(steps) if flags_first else steps:
        step()
    assert [(one.operation, one.waiting, one.cleared) for one in groups(view.sessions)] == [("send_money", 40, 10)]
    assert all(session.complete and session.flag for session in view.sessions)


def test_what_a_search_found_joins_what_is_held_with_each_signature_once(view):
    found = sessions.HeldSession("s")
    for step in range(3):
        found.sign(signature("s", step), START)
    found.set_flag(flag("s", "low", revision=1), START)
    view.add(signatures=[signature("s", 1)], flags=[flag("s", "high", revision=2)])
    with view.sessions.changing("s") as session:
        session.complete_with(found)
    view.add(signatures=[signature("s", 2), signature("s", 3)])
    assert ([each.step for each in session.signatures], session.signed, session.severity) == ([*"0123"], 4, "high")


def test_five_thousand_sessions_are_all_kept(view):
    view.add(signatures=[signature(f"s{number}", step) for number in range(5000) for step in range(10)])
    assert sum(len(session.signatures) for session in view.sessions) == 50_000


def test_an_endless_session_keeps_its_start_its_end_and_what_was_high(view):
    view.add(signatures=[signature("s", step, severity="high" if step == 3333 else "low") for step in range(10_000)])
    steps = [int(each.step) for each in view.sessions.get("s").signatures]
    assert len(steps) <= sessions.MOST_SIGNATURES
    assert steps == sorted(steps)
    assert {0, 3333, 9999} <= set(steps)


def test_large_arguments_are_cut_and_count_toward_the_bound(view, monkeypatch):
    monkeypatch.setattr(sessions, "MOST_BYTES", 1 << 20)
    args = {f"name{number}": "x" * 5000 for number in range(100)}
    large = {"predicted_args": args, "observed_args": {**args, "name99": 1}, "differing_args": ("name99",)}
    view.add(signatures=[signature(f"s{number}", **large) for number in range(100)])
    assert 0 < sum(len(msgspec.json.encode(each.signatures)) for each in view.sessions) < 1 << 20
    (held,) = view.sessions.get("s99").signatures
    assert (held.arguments[0].name, held.arguments[0].observed, held.more_arguments) == ("name99", ("", "1", ""), 60)


def contrast(predicted, observed):
    sides = {"predicted_args": {"a": predicted}, "observed_args": {"a": observed}, "differing_args": ("a",)}
    (argument,) = HeldSignature.of(signature("s", **sides)).arguments
    return argument.predicted, argument.observed


@pytest.mark.parametrize(
    ("predicted", "observed", "parts"),
    [
        ("x" * 5000 + "ann" + "y" * 5000, "x" * 5000 + "bob" + "y" * 5000, ("ann", "bob")),
        ("a b", "a  b", ("", "␣")),
        ("a b", "a\tb", (" ", "\\t")),
        ("caf\u00e9", "cafe\u0301", ("\\xe9", "e\\u0301")),
        ({"k": 1, "to": "ann"}, {"to": "bob", "k": 1}, ("ann", "bob")),
    ],
    ids=["far in", "a space", "a tab", "an accent", "key order"],
)
def test_the_part_of_a_value_that_differs_is_picked_out(predicted, observed, parts):
    assert tuple(side[1] for side in contrast(predicted, observed)) == parts


def test_two_values_that_differ_never_look_the_same_and_stay_short():
    rng = random.Random(1)
    for _ in range(300):
        first = "".join(rng.choices("ab \n", k=rng.choice([0, 3, 3000])))
        second = list(first)
        for _ in range(rng.randint(1, 3)):
            second.insert(rng.randint(0, len(second)), rng.choice("ab \n"))
        predicted, observed = contrast(first, "".join(second))
        assert predicted[1] != observed[1]
        assert len("".join(observed)) < 600


def rows_of(view, session):
    _, (found,) = view.calls.of([session])
    return sum(len(run.codes) for run in found.runs), found.lost


def test_calls_stay_bounded_and_a_story_is_whole_or_says_that_it_is_not(view, monkeypatch):
    monkeypatch.setattr(calls, "MOST_ROWS", 2000)
    monkeypatch.setattr(calls, "_MOST_PARTS", 20)
    view.add(flags=[flag("high", "high")])
    view.calls.add(tally(30, session="high"))
    for number in range(300):
        view.calls.add(tally(20, session=f"s{number}", ts=START + number, tool=f"tool-{number}"))
    view.calls.add(tally(1, session="s0", ts=START + 1000))
    found = [rows_of(view, f"s{number}") for number in range(1, 300)]
    assert set(found) == {(0, True), (20, False)}
    assert sum(rows for rows, _ in found) < 2000
    assert [rows_of(view, each) for each in ("high", "s299", "s0")] == [(30, False), (20, False), (1, True)]


@pytest.mark.parametrize(("replayed", "kept"), [(False, "latest"), (True, "held")])
def test_high_sessions_leave_room_for_running_ones_and_a_report_keeps_the_calls_it_can_show(
    monkeypatch, replayed, kept
):
    monkeypatch.setattr(calls, "MOST_ROWS", 1000)
    view = FleetView(replayed)
    view.add(flags=[flag("held"), *(flag(f"s{number}", "high") for number in range(0 if replayed else 100))])
    view.calls.add(tally(20, session="held"))
    view.calls.add(tally(20, session="latest", ts=START + 1000))
    for number in range(100):
        view.calls.add(tally(20, session=f"s{number}", ts=START + 100 + number))
    assert rows_of(view, kept) == (20, False)
    assert rows_of(view, "s0") == (0, True)


def test_an_endless_session_keeps_its_latest_calls_and_crowds_out_no_other(view, monkeypatch):
    monkeypatch.setattr(calls, "MOST_ROWS", 2000)
    monkeypatch.setattr(calls, "MOST_SESSION_ROWS", 100)
    view.calls.add(tally(5, session="short"))
    for batch in range(11):
        view.calls.add(tally(500, session="endless", ts=START + 500 * batch))
    assert [rows_of(view, each) for each in ("short", "endless")] == [(5, False), (100, True)]
    assert view.calls.of(["endless"])[1][0].runs[0].stamps[-1] == START + 5499


def test_open_episodes_outlast_closed_ones(view, monkeypatch):
    monkeypatch.setattr(fleet, "MOST_EPISODES", 20)
    view.add(drifts=[drift("open", ts=START)])
    view.add(drifts=[drift(str(number), state) for number in range(100) for state in ("started", "ended")])
    assert [each.first.id for each in view.episodes if each.alarming] == ["open"]
    assert len(list(view.episodes)) + view.episodes.left_out == 101


def test_a_session_is_high_until_its_flag_has_followed_its_signatures(view):
    record = KafkaRecord("flags", 0, 0, START, None, None, [])
    with view.sessions.changing("s") as session:
        session.set_flag(flag("s"), START, record)
    view.add(signatures=[signature("s", 1, **HIGH)])
    assert view.sessions.get("s").stopped
    session.set_flag(flag("s", ts=START + 200_000), START, record)
    assert not view.sessions.get("s").stopped


def test_a_tool_that_the_totals_have_no_name_for_is_still_reached(view):
    view.totals.add(tally(10, 5, tool=OTHER))
    view.add(signatures=[signature("s", tool="new_tool")])
    assert [tool.name for tool in snapshot.fleet(view)["tools"]] == [OTHER, "new_tool"]


def test_a_window_holds_every_open_episode(view):
    view.add(drifts=[drift("open"), drift("over"), drift("over", "ended")], at=START)
    (agent,) = snapshot.fleet(view, 300, START + 1010)["agents"]
    assert [each.first.id for each in agent.episodes] == ["open"]


def test_rows_that_follow_the_cursor_stay_equal_to_what_is_held(view, monkeypatch):
    monkeypatch.setattr(sessions, "MOST_SESSIONS", 40)
    rng, cursor, known, sizes = random.Random(2), "", {}, []
    for step in range(300):
        view.add(signatures=[signature(f"s{rng.randrange(60)}", step)], flags=[flag(f"s{rng.randrange(60)}", "low")])
        changed = view.sessions.changed_since(cursor)
        if changed is None:
            known, changed = {}, list(view.sessions)
        known |= {each.id: snapshot.SessionRow.of(each) for each in changed}
        cursor, sizes = view.sessions.cursor, [*sizes, len(changed)]
        assert known == {each.id: snapshot.SessionRow.of(each) for each in view.sessions}
    assert sorted(sizes)[200] <= 2 < max(sizes)


def test_the_fleets_timeline_holds_every_outcome_but_those_of_a_wrong_clock(view):
    view.totals.add(tally(500, 50))
    view.totals.add(tally(40, 7, agent="brief"))
    view.totals.add(tally(3, agent="next-year", ts=START + 3e7))
    points = snapshot.fleet(view)["timeline"]
    assert points[-1].ts < START + 600
    assert sum(point.count for point in points) == 597
    assert round(sum(point.count * point.surprise_rate for point in points)) == 57


@pytest.mark.parametrize("url", ["https://jaeger.example.com/trace/", "jaeger.example.com/{trace_id}", "{trace_id}"])
def test_a_trace_url_must_be_a_web_address_with_a_place_for_the_id(url):
    with pytest.raises(DivmonError, match="--trace-url must"):
        check_trace_url(url)


def test_health_tells_up_from_behind_from_down_whatever_the_brokers_clock():
    health = Health(0)

    def after(now, lags):
        shards = {shard: ShardProgress(*[START + now - lag] * 4) for shard, lag in lags.items()}
        health.hear(WorkerProgress(2, shards, {}, {}, {}, False), START + now, now)
        return health.condition(now)

    assert not health.condition(1).warning
    assert health.condition(5).headline == "The monitor is down."
    assert after(6, {0: 0.5, 1: 2}) == ("The monitor is up, 2 seconds behind its input", "", False, False)
    assert after(7, {1: 300}).headline == "The monitor is 5 minutes behind."
    assert "1 of its 2 shards" in after(20, {0: 0.5}).detail
    assert "for 40 seconds" in health.condition(60).detail
    assert not after(61, {0: 0.5, 1: 0.5}).warning
