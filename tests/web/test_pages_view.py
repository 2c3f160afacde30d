"""What the pages keep, rank and draw."""

import random
import re

import msgspec
import pytest

from monitor.kafka.progress import ShardProgress, WorkerProgress
from monitor.stats.rates.summary import Point
from monitor.stats.rates.totals import OTHER, Totals
from monitor.web.server.health import Health
from monitor.web.views import charts, episodes, sessions
from monitor.web.views.fleet import FleetView
from monitor.web.views.site import Site
from monitor.web.views.snapshot import Snapshot
from monitor.wording import percent
from tests.web.pages import START, drift, flag, signature, tally


@pytest.fixture
def view():
    return FleetView(Totals())


def html(view, path, **query):
    return str(Site(Snapshot(view), "live", str).page(path, query).body)


def test_a_busy_agent_does_not_crowd_out_a_quiet_one_nor_mild_sessions_severe_ones(view, monkeypatch):
    monkeypatch.setattr(sessions, "MOST_SESSIONS", 100)
    view.add(signatures=[signature("quiet", agent="other"), signature("severe", severity="high")])
    for number in range(5000):
        view.add(signatures=[signature(f"mild-{number}")], flags=[flag(f"clean-{number}")])
        assert len(view.sessions) <= 100
    assert all(map(view.sessions.get, ["quiet", "severe", "mild-4999", "clean-4999"]))
    assert view.sessions.left_out == {"low", "none"}


def test_a_session_that_comes_back_after_it_was_let_go_says_so(view, monkeypatch):
    monkeypatch.setattr(sessions, "MOST_SESSIONS", 10)
    view.add(flags=[flag("was-clean"), *(flag(f"c{number}") for number in range(5))])
    view.add(signatures=[signature(f"s{number}") for number in range(30)])
    assert view.sessions.may_have_let_go("was-clean")
    view.add(signatures=[signature("s0", 1), signature("was-clean")])
    assert "Earlier signatures" not in html(view, "session", id="was-clean")
    assert "Earlier signatures" in html(view, "session", id="s0")
    assert "Earlier signatures" not in html(view, "session", id="s29")


def test_five_thousand_sessions_are_all_kept(view):
    view.add(signatures=[signature(f"s{number}", step) for number in range(5000) for step in range(10)])
    assert sum(len(session.signatures) for session in view.sessions) == 50_000


def test_an_endless_session_keeps_its_start_its_end_and_what_was_severe(view):
    view.add(signatures=[signature("s", step, severity="high" if step == 3333 else "low") for step in range(10_000)])
    session = view.sessions.get("s")
    steps = [int(each.signature.step) for each in session.signatures]
    assert len(steps) <= sessions.MOST_SIGNATURES
    assert steps == sorted(steps)
    assert {0, 3333, 9999} <= set(steps)
    assert f"{10_000 - len(steps):,} from the middle" in html(view, "session", id="s")


def test_large_arguments_are_cut_and_count_toward_the_bound(view, monkeypatch):
    monkeypatch.setattr(sessions, "MOST_BYTES", 1 << 20)
    args = {f"name{number}": "x" * 5000 for number in range(100)}
    large = {"predicted_args": args, "observed_args": {**args, "name99": 1}, "differing_args": ("name99",)}
    view.add(signatures=[signature(f"s{number}", **large) for number in range(100)])
    assert 0 < sum(len(msgspec.json.encode(each.signatures)) for each in view.sessions) < 1 << 20
    page = html(view, "session", id="s99")
    assert all(text in page for text in ["name99: 1<", "(5,002 characters)", "60 more arguments"])


def test_open_episodes_outlast_closed_ones(view, monkeypatch):
    monkeypatch.setattr(episodes, "MOST_EPISODES", 20)
    view.add(drifts=[drift("open", ts=START)])
    view.add(drifts=[drift(str(number), state) for number in range(100) for state in ("started", "ended")])
    assert [each.first.id for each in view.episodes if each.end is None] == ["open"]
    assert len(list(view.episodes)) + view.episodes.left_out == 101


def test_an_episode_whose_start_has_expired_is_still_shown(view):
    view.add(drifts=[drift("e", "ended")])
    assert "Ended 2026-01-01 00:01:00" in html(view, "agent", name="steward")


def test_agents_rank_by_surprise_and_those_with_few_actions_come_last(view):
    for agent, matched, diverged in [("calm", 990, 10), ("new", 0, 2), ("wild", 50, 50)]:
        view.totals.add(tally(matched, diverged, agent))
    assert [each.agent for each in Snapshot(view).ranking] == ["wild", "calm", "new"]


def test_sessions_are_listed_by_agent_and_tool_with_the_severe_first(view):
    view.add(signatures=[signature("many", step) for step in range(5)])
    view.add(signatures=[signature("severe", severity="high"), signature("handed", 0, tool="read")])
    view.add(signatures=[signature("handed", 1, agent="other")], flags=[flag("clean")])
    snapshot = Snapshot(view)

    def listed(*where):
        return [(row.session.id, len(row.signatures)) for row in snapshot.rows_of(*where)]

    assert listed(None) == [("severe", 1), ("many", 5), ("handed", 2)]
    assert listed("steward", "send_money") == [("severe", 1), ("many", 5)]
    assert listed("other") == listed("steward", "read") == [("handed", 1)]


def test_a_tool_that_the_totals_have_no_name_for_is_still_reached(view):
    view.totals.add(tally(10, 5, tool=OTHER))
    view.add(signatures=[signature("s", tool="new_tool")])
    page = html(view, "agent", name="steward")
    assert "(other tools)" in page
    assert "sessions?agent=steward&amp;tool=new_tool" in page


def test_a_window_holds_what_arrived_in_it_and_every_open_episode(view):
    old = [drift("open"), drift("over"), drift("over", "ended")]
    view.add(signatures=[signature("old"), signature("both")], drifts=old, at=START)
    view.add(signatures=[signature("both", 1)], at=START + 1000)
    snapshot = Snapshot(view, 300, START + 1010)
    assert [(row.session.id, len(row.signatures)) for row in snapshot.rows] == [("both", 1)]
    assert [each.first.id for each in snapshot.episodes["steward"]] == ["open"]


def test_signatures_stand_in_order_of_time_whenever_they_were_signed(view):
    view.add(signatures=[signature("s", step) for step in (2, 0, 1)])
    assert re.findall(r"step (\d)", html(view, "session", id="s")) == ["0", "1", "2"]


def test_the_pages_of_a_list_hold_each_session_once(view):
    view.add(signatures=[signature(f"s{number}") for number in range(250)])
    pages = [re.findall(r"session\?id=(\w+)", html(view, "sessions", page=page)) for page in "123"]
    assert sorted(name for page in pages for name in page) == sorted(f"s{number}" for number in range(250))
    for odd in ("0", "-1", "x", "²", "9" * 5000):
        assert html(view, "sessions", page=odd) == html(view, "sessions")


def test_a_name_cannot_hide_or_reorder_text(view):
    view.add(signatures=[signature("s", tool="safe\u202e\x1bexe")])
    assert r"safe\u202e\x1bexe" in html(view, "session", id="s")


@pytest.mark.parametrize("seed", range(20))
def test_the_steps_of_a_chart_hold_every_outcome_once(seed):
    rng = random.Random(seed)
    timelines = []
    for width in rng.choices([1, 2, 8, 64], k=4):
        counts = {START + index * width: rng.randint(1, 300) for index in sorted(rng.sample(range(120), 60))}
        timelines.append([Point(ts, width, count, rng.randint(0, count) / count) for ts, count in counts.items()])
    points = [point for timeline in timelines for point in timeline]
    chart = charts.chart(charts.combined(timelines), None, {})
    assert sum(step.judged for step in chart.steps) == sum(point.count for point in points)
    assert sum(step.surprises for step in chart.steps) == round(sum(p.count * p.surprise_rate for p in points))
    assert all(0 <= float(number) <= 100 for number in re.findall(r"-?[\d.]+", chart.path))


def test_a_silence_breaks_the_line_and_an_episode_lies_where_it_happened(view):
    view.add(drifts=[drift("e", since=START + 20), drift("e", "ended", ts=START + 70)])
    points = [Point(START + ts, 10, 500, 0.1) for ts in (0, 10, 80, 90)]
    chart = charts.chart(points, None, {"steward": list(view.episodes)})
    assert chart.path.count("M") == 2
    assert [band[:2] for band in chart.lanes[0][1]] == [(20, 50)]


def test_one_wrong_clock_does_not_flatten_the_fleets_chart(view):
    view.totals.add(tally(500, 50))
    view.totals.add(tally(3, agent="next-year", ts=START + 3e7))
    assert Snapshot(view).timeline[-1].ts < START + 600


def test_a_rate_near_an_end_is_not_shown_as_that_end():
    rates = [None, 0, 1e-5, 0.355, 0.99999, 1, -1e-5]
    assert list(map(percent, rates)) == ["n/a", "0%", "<0.1%", "35.5%", ">99.9%", "100%", "0.0%"]


def test_health_tells_up_from_behind_from_down_whatever_the_brokers_clock():
    health = Health(0)

    def after(now, lags):
        shards = {shard: ShardProgress(*[START + now - lag] * 4) for shard, lag in lags.items()}
        health.hear(msgspec.json.encode(WorkerProgress(2, shards, {}, {}, {}, False)), START + now, now)
        return health.condition(now)

    assert not health.condition(1).warning
    assert health.condition(5).headline == "The monitor is down."
    assert after(6, {0: 0.5, 1: 2}) == ("The monitor is up, 2 seconds behind its input", "", False)
    assert after(7, {1: 300}).headline == "The monitor is 5 minutes behind."
    assert "1 of its 2 shards" in after(20, {0: 0.5}).detail
    assert "for 40 seconds" in health.condition(60).detail
    assert not after(61, {0: 0.5, 1: 0.5}).warning
