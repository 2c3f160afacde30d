import json

import msgspec
import numpy as np
import pytest
from sklearn.calibration import calibration_curve
from sklearn.metrics import brier_score_loss

from monitor.stats.rates import totals
from monitor.stats.rates.sums import MOST_BINS, WINDOWS
from monitor.stats.rates.totals import Totals
from tests.stats.rows import START, stepped, tally


def summary(*tallies):
    found = Totals()
    for rows in tallies:
        found.add(rows)
    return found.summary()


def test_brier_and_bins_agree_with_scikit_learn():
    random = np.random.default_rng(0)
    confidence = random.beta(2, 1, 5000)
    hit = random.random(5000) < confidence**2
    figures = summary(tally(~hit, confidence=confidence), tally([True] * 99)).overall
    hit_rates, means = calibration_curve(hit, confidence, n_bins=10)
    assert figures.brier == pytest.approx(brier_score_loss(hit, confidence), abs=1e-9)
    assert [found.hit_rate for found in figures.reliability] == pytest.approx(hit_rates, abs=1e-9)
    assert [found.mean_confidence for found in figures.reliability] == pytest.approx(means, abs=1e-9)
    shares = np.histogram(confidence, 10, (0, 1))[0] / 5000
    assert figures.ece == pytest.approx((shares * abs(means - hit_rates)).sum(), abs=1e-9)


def test_rates_follow_their_definitions():
    outcomes = ["matched"] * 5 + ["different_action", "different_args", "unpredicted_action"]
    outcomes += ["unfulfilled_prediction", "unmodeled_action", "withdrawn", "duplicate"]
    figures = summary(tally(outcomes, confidence=[-1] * 8 + [0.5] + [-1] * 3)).overall
    assert (figures.divergence_rate, figures.surprise_rate, figures.brier) == (2 / 7, 3 / 8, 0.25)
    assert figures.surprise_interval is None  # one session
    assert not figures.enough_for_drift


def test_a_baselines_outcomes_count_in_the_surprise_rate_alone():
    found = summary(tally(["usual_action"] * 6 + ["unusual_action", "matched", "different_args"]))
    figures = found.overall
    assert (figures.divergence_rate, figures.surprises, figures.judged, figures.surprise_rate) == (0.5, 2, 9, 2 / 9)
    assert found.tools[0].kinds == {"different_args": 1, "unusual_action": 1}
    assert sum(point.count for point in found.agents[0].timeline) == 9


def test_tools_are_summed_over_agents():
    pay, read, unjudged = summary(
        tally([True] * 3, tool="read"),
        tally([True, True, False], agent="b", tool="pay"),
        tally([True, True], agent="c", tool="pay"),
        tally(["unfulfilled_prediction", "withdrawn"], agent="d", tool="pay"),
        tally(["unmodeled_action"] * 4, agent="e", tool=["pay", "pay", "list", "list"]),
    ).tools
    assert (pay.action, pay.count, pay.of, pay.calls, read.action) == ("pay", 5, 6, 7, "read")
    agents = [(each.agent, each.count, each.of) for each in pay.agents]
    assert agents == [("b", 2, 3), ("c", 2, 2), ("d", 1, 1), ("e", 0, 0)]
    assert (unjudged.of, unjudged.calls) == (0, 2)


def test_versions_stand_oldest_first():
    rows = tally([False, False, True, False], version=["v9", "v9", "v10", "v10"], domain=["x", "y", "x", "y"])
    versioned, plain = summary(rows, tally([True], agent="b")).agents
    found = [(each.version, each.first_ts - START, each.figures.surprise_rate) for each in versioned.versions]
    assert (found, plain.versions) == ([("v9", 0, 0), ("v10", 2, 0.5)], [])
    assert [(each.domain, each.figures.surprise_rate) for each in versioned.domains] == [("x", 0.5), ("y", 0)]


def test_a_flood_of_versions_leaves_labels_for_agents(monkeypatch):
    monkeypatch.setattr(totals, "MOST_LABELS", 6)
    found = summary(tally([True] * 50, version=list(map(str, range(50)))), tally([True], agent="b"))
    assert [agent.agent for agent in found.agents] == ["a", "b"]
    assert [each.version for each in found.agents[0].versions] == ["0", "1", "2", "(other)"]


@pytest.mark.parametrize("window", [None, 300])
def test_an_action_that_waited_is_plotted_when_it_happened(window):
    found = Totals()
    found.add(tally(["unpredicted_action"], time=START + 30, wait=30), START + 30)
    assert [point.ts for point in found.summary(window).agents[0].timeline] == [START]


def test_nothing_gives_nulls():
    overall = json.loads(msgspec.json.encode(Totals().summary()))["overall"]
    assert [overall[name] for name in ("divergence_rate", "surprise_rate", "brier", "ece")] == [None] * 4


@pytest.mark.parametrize("sessions", [30, 400])
def test_intervals_cover_the_rate_of_clustered_sessions(sessions):
    random = np.random.default_rng(sessions)
    agent, session = (column.ravel() for column in np.indices((200, sessions, 8))[:2])
    session = agent * sessions + session
    rows = tally([False, True]).take(np.zeros(len(agent), int))
    rows.kinds = [kind._replace(agent=str(name)) for name in range(200) for kind in tally([False, True]).kinds]
    rows.codes = 2 * agent + (random.random(len(agent)) < random.beta(0.4, 1.6, 200 * sessions)[session])
    rows.sessions = random.integers(0, 2**64, 200 * sessions, np.uint64)[session]
    intervals = [found.figures.surprise_interval for found in summary(rows).agents]
    assert 0.91 <= np.mean([found.low <= 0.2 <= found.high for found in intervals]) <= 0.995


def test_batching_changes_nothing():
    random = np.random.default_rng(1)
    rows = tally(stepped(1, (3000, 0.2)), agent=random.choice(["a", "b"], 3000), domain=random.choice(["x", "y"], 3000))
    parts = [rows.take(chosen) for chosen in np.array_split(random.permutation(3000), 17)]
    assert summary(*parts) == summary(rows)


def test_windows_hold_what_arrived_in_them():
    found = Totals()
    for minute in range(3000):
        found.add(tally([minute >= 2990], session=minute), START + 60 * minute)
    counts = {window: sum(found.summary(window).overall.outcomes.values()) for window in (300, 3600, 86_400, None)}
    assert counts[None] == 3000
    for window in WINDOWS:
        assert window / 60 <= counts[window] <= window / 60 * 13 / 12 + 1
    assert {point.surprise_rate for point in found.summary(300).agents[0].timeline} == {1.0}
    assert found.summary(3600, now=START + 1e6).agents == []


def test_a_timeline_is_bounded_and_ignores_a_wild_clock():
    wild = tally([True] * 5, time=START + 4e7, session="wild")
    points = summary(tally(stepped(0, (5000, 0.0), (5000, 1.0))), wild).agents[0].timeline
    assert MOST_BINS / 2 <= len(points) <= MOST_BINS
    assert sum(point.count for point in points) == 10_000
    assert (points[0].surprise_rate, points[-1].surprise_rate) == (0, 1)


def test_rankings():
    tools = ["read", "read", "read", "mail", "mail", "shell"]
    found = summary(tally([False, True, False, True, True, False], tool=tools, covered=[t == "read" for t in tools]))
    assert [(item.action, item.count, item.of) for item in found.divergences] == [("mail", 2, 2), ("read", 1, 3)]
    (coverage,) = found.coverage
    assert (coverage.coverage, [item.action for item in coverage.uncovered]) == (0.5, ["mail", "shell"])
    assert (found.agents[0].divergences, found.agents[0].coverage) == (found.divergences, found.coverage)


def test_names_past_the_limit_are_counted_as_other(monkeypatch):
    monkeypatch.setattr(totals, "MOST_LABELS", 5)
    found = summary(tally([True] * 50, agent=[str(number) for number in range(50)]))
    assert [agent.figures.outcomes["different_args"] for agent in found.agents] == [45, 1, 1, 1, 1, 1]
    assert found.agents[0].agent == "(other)"


def test_a_summary_has_what_was_added_since_the_last():
    totals = Totals()
    for count in 1, 2:
        totals.add(tally([True]))
        assert totals.summary().overall.outcomes["different_args"] == count
