import numpy as np
import pytest

from benchmarks.drift.streams import Change, Shape, simulate
from tests.stats.rows import START, drifts, stepped, story, tally


@pytest.mark.parametrize(
    ("stretches", "expected"),
    [
        ([(5000, 0.1), (3000, 0.4), (5000, 0.1)], ["up", "returned"]),
        ([(5000, 0.4), (3000, 0.1), (5000, 0.4)], ["down", "returned"]),
        ([(5000, 0.1), (120, 0.7), (2000, 0.1)], ["up", "returned"]),
        ([(5000, 0.1), (30_000, 0.3)], ["up", "new_baseline"]),
        ([(5000, 0.1), (20_000, 0.3), (2000, 0.1)], ["up", "new_baseline", "down"]),
        ([(5000, 0.1), (3000, 0.3), (3000, 0.6), (3000, 0.1)], ["up", "superseded", "up", "returned"]),
        ([(5000, 0.1), (600, 0.3), (3000, 0.7), (3000, 0.1)], ["up", "returned"]),
        ([(5000, 0.05), (3000, 0.9), (3000, 0.5), (3000, 0.05)], ["up", "superseded", "up", "returned"]),
        ([(5000, 0.3), (3000, 0.6), (3000, 0.02)], ["up", "returned", "down"]),
        ([(100, 0.05), (300, 0.8)], ["up"]),
        ([(150, 0.0), (300, 1.0)], ["up"]),
        ([(50, 0.0), (49, 1.0)], []),
        ([(3000, 0.0)], []),
        ([(3000, 1.0)], []),
    ],
)
def test_episodes(stretches, expected):
    records = drifts(tally(stepped(3, *stretches)))
    assert story(records) == expected
    for start, end in zip(records[::2], records[1::2], strict=False):
        assert (start.state, end.state, start.id, start.since) == ("started", "ended", end.id, end.since)
        assert start.since <= start.ts <= end.ts


def test_a_start_says_when_and_how_much():
    (start,) = drifts(tally(stepped(0, (4000, 0.05), (1000, 0.6))))
    assert (start.agent, start.domain, start.signal) == ("a", None, "surprise_rate")
    assert abs(start.since - START - 4000) <= 30
    assert start.ts - START - 4000 < 150
    assert (start.baseline, start.current) == (pytest.approx(0.05, abs=0.02), pytest.approx(0.6, abs=0.15))


@pytest.mark.parametrize("per_second", [10 / 3600, 10_000])
def test_slow_and_fast_agents(per_second):
    rows = tally(stepped(0, (3000, 0.1), (500, 0.5)), time=START + np.arange(3500) / per_second)
    assert story(drifts(rows))[:1] == ["up"]


def test_the_default_budget_is_stricter_for_a_busy_agent():
    diverged = stepped(0, (20_000, 0.1), (2000, 0.3))
    delays = [
        drifts(tally(diverged, time=START + np.arange(22_000) / per_second), **rules)[0].predictions
        for per_second, rules in [(0.01, {}), (10_000, {"false_alarm_budget": 100_000}), (10_000, {})]
    ]
    assert delays[0] == delays[1] < delays[2]


def test_each_signal_alone():
    for change, signals in [
        (Change(5000, confidence=-0.1), {"confidence", "calibration_gap"}),
        (Change(5000, unfulfilled=0.2), {"calibration_gap"}),
        (Change(5000, 0.25, confidence=-0.15), {"surprise_rate", "confidence"}),
    ]:
        stream = simulate(Shape(0.1, confidence="piled"), 8000, 0, change)
        assert {record.signal for record in drifts(stream.tally())} == signals


def test_rows_that_take_no_part():
    quiet = tally(stepped(0, (3000, 0.1)), confidence=0.9)
    for outcome, takes_part in [("unfulfilled_prediction", False), ("unmodeled_action", True), ("duplicate", True)]:
        later = tally([outcome] * 2000, time=START + 5000, confidence=0.9, drifts=takes_part)
        assert drifts(quiet.concat([quiet, later])) == []


def lagging(times, share, outcome, wait=30):
    """Rows at these times, of which a share settle `wait` later."""
    random = np.random.default_rng(2)
    late = random.random(len(times)) < share
    outcomes = np.where(late, outcome, np.where(random.random(len(times)) < 0.05, "different_args", "matched"))
    confidence = np.where(outcomes == "unpredicted_action", -1, 0.9)
    return tally(
        outcomes,
        time=START + times + wait * late,
        wait=wait * late,
        confidence=confidence,
        session=np.arange(len(times)) // 3,
    )


@pytest.mark.parametrize("outcome", ["unpredicted_action", "unfulfilled_prediction"])
@pytest.mark.parametrize(("per_second", "share"), [(10, 0.05), (150, 0.03), (150, 0.3), (1200, 0.1)])
def test_traffic_that_starts_and_stops_is_no_change(per_second, share, outcome):
    spell = np.arange(70 * per_second) / per_second
    times = np.concatenate([spell + 1000 * number for number in range(max(30_000 // len(spell), 1))])
    assert drifts(lagging(times, share, outcome)) == []


@pytest.mark.parametrize("share", [0.2, 1.0])
def test_a_rise_in_unpredicted_actions_is_found(share):
    times = np.arange(15_000) / 50
    start = drifts(lagging(times, np.where(times < 200, 0.02, share), "unpredicted_action"), "surprise_rate")[0]
    assert start.direction == "up"
    assert 230 <= start.ts - START < 240


def test_unpredicted_actions_that_did_not_wait_are_found_as_soon_as_other_surprises():
    """Traffic has just begun, when a rise in late outcomes would be put down to their lag."""
    times = np.arange(4000) / 100
    share = np.where(times < 31, 0.02, 0.3)
    prompt, paired = (
        drifts(lagging(times, share, name, 0), "surprise_rate") for name in ("unpredicted_action", "different_args")
    )
    assert story(prompt) == ["up"]
    assert prompt == paired


def test_format_1_does_not_say_how_long_an_action_waited_so_each_counts_as_late():
    rows = lagging(np.arange(10_000) / 150, 0.3, "unpredicted_action")
    rows.stamps = rows.times
    assert drifts(rows)
    rows.starts[:] = np.nan
    assert drifts(rows) == []


@pytest.mark.parametrize("seed", range(5))
def test_a_change_of_work_under_a_baseline_is_one_episode_until_it_is_learned(seed):
    """Two sessions in five take up new work, in which most calls are unusual. Then a new baseline knows it."""
    random, index = np.random.default_rng(seed), np.arange(12_000)
    session = index // 160 * 20 + random.integers(0, 20, len(index))
    new_work = (random.random(session.max() + 1) < 0.4)[session] & (index >= 4000)
    learned = index >= 9600
    unusual = random.random(len(index)) < np.where(new_work & ~learned, 0.7, 0.02)
    rows = tally(
        np.where(unusual, "unusual_action", "usual_action"),
        session=session,
        tool=np.where(new_work, "file_claim", "read_ticket"),
        model_id=np.where(learned, "baseline-2", "baseline-1"),
    )
    start, end = drifts(rows)
    assert (start.signal, story([start, end])) == ("surprise_rate", ["up", "returned"])
    assert abs(start.since - START - 4000) < 100
    assert start.explanation.tools[0].name == "file_claim"
    assert 9600 <= end.ts - START < 10_500


def test_confidence_that_stops_or_starts_being_stated_is_no_change():
    confidence = np.repeat([-1, 0.9, -1, 0.9], 2000)
    assert drifts(tally(stepped(0, (8000, 0.1)), confidence=confidence)) == []


def test_a_change_below_the_floor_is_no_episode_and_creep_is():
    def surprise(*changes):
        return story(drifts(simulate(Shape(0.1), 400_000, 0, *changes).tally(), "surprise_rate"))

    assert surprise(Change(100_000, 0.107)) == []
    assert surprise(Change(20_000, 0.17, ramp=380_000))[:1] == ["up"]


@pytest.mark.parametrize("steps", [20, 200, 3000])
def test_one_session_that_fails_entirely_is_no_episode_and_hides_none(steps):
    diverged = stepped(0, (10_000, 0.02), (steps, 1.0), (5000, 0.02), (1500, 0.2))
    session = np.arange(len(diverged)) // 20
    session[10_000 : 10_000 + steps] = -1
    (start,) = drifts(tally(diverged, session=session))
    assert start.direction == "up"
    assert abs(start.since - START - 15_000 - steps) < 200
    assert start.baseline < start.current


def test_an_agent_with_one_endless_session():
    assert story(drifts(tally(stepped(0, (3000, 0.1), (2000, 0.4), (2000, 0.1)), session=0))) == ["up", "returned"]


@pytest.mark.parametrize(
    "shape",
    [Shape(0.005), Shape(0.4, 0.3), Shape(0.02, 0.3, 200), Shape(0.02, failing=0.005), Shape(0.02, giant=0.3)],
    ids=str,
)
def test_steady_streams_keep_the_budget(shape):
    records = drifts(simulate(shape, 500_000, 11).tally(), false_alarm_budget=100_000)
    assert sum(record.state == "started" for record in records) <= 5
