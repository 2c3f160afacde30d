import numpy as np
import pytest

from benchmarks.drift.versions import Layout, compared
from monitor.stats.rates.versions import VersionSums, find_regressions
from tests.stats.rows import stepped, tally


def comparisons(*tallies, tolerance=0):
    sums = VersionSums()
    for rows in tallies:
        sums.add(rows, [])
    found = [sums.compare(agent, *releases) for agent, releases in sums.releases().items()]
    find_regressions(found, tolerance)
    return found


def two(diverged, **columns):
    """The first half is of one version, and the second of another."""
    return tally(diverged, version=np.repeat(["v1", "v2"], len(diverged) // 2), **columns)


def test_a_rise_from_10_to_15_percent_is_found_and_equal_versions_seldom_fail():
    random = np.random.default_rng(0)
    assert sum("surprise_rate" in compared(Layout(20, 0.1), 0.1, 0.15, random).regressions for _ in range(50)) >= 49
    assert sum(bool(compared(Layout(20, 0.3), 0.1, 0.1, random).regressions) for _ in range(300)) <= 15


def test_a_few_long_sessions_that_fail_are_no_regression():
    diverged = stepped(0, (10_000, 0.1), (9400, 0.1), (600, 1.0))
    (as_sessions,), (as_rows,) = (comparisons(two(diverged, session=np.arange(20_000) // size)) for size in (200, 1))
    assert as_sessions.measures["surprise_rate"].new > 0.15
    assert (as_sessions.regressions, as_rows.regressions) == ([], ["surprise_rate"])


def test_an_improvement_or_a_tolerated_rise_is_no_regression():
    (better,) = comparisons(two(stepped(0, (5000, 0.3), (5000, 0.1))))
    (worse,) = comparisons(two(stepped(0, (5000, 0.1), (5000, 0.15))), tolerance=0.06)
    for found in better, worse:
        assert (found.measures["surprise_rate"].clear, found.regressions) == (True, [])


def test_calibration_alone_can_regress():
    (found,) = comparisons(two(stepped(0, (10_000, 0.3)), confidence=np.repeat([0.7, 1], 5000)))
    gap = found.measures["calibration_gap"]
    assert (found.regressions, gap.clear) == (["brier"], True)
    assert (gap.old, gap.new) == (pytest.approx(0, abs=0.02), pytest.approx(0.3, abs=0.02))


def test_the_tool_that_got_worse_stands_first():
    tool = np.tile(["list", "read", "send", "send"], 2500)
    tool[5000::4] = "find"
    (found,) = comparisons(
        two(stepped(0, (10_000, np.where((tool == "read") & (np.arange(10_000) >= 5000), 0.5, 0.05))), tool=tool)
    )
    tools = {one.tool: one for one in found.tools}
    assert (found.tools[0].tool, found.tools[0].surprise_rate.clear, tools["read"].share.clear) == ("read", True, False)
    assert (tools["find"].share.old, tools["find"].share.new, tools["find"].surprise_rate.old) == (0, 0.25, None)


def test_what_was_not_judged_has_no_rate():
    (unmodeled,), (alone,) = (
        comparisons(two(["unmodeled_action"] * 200)),
        comparisons(two([False] * 10 + [True] * 10, session=0)),
    )
    assert {(one.old, one.new) for one in unmodeled.measures.values()} == {(None, None)}
    assert (unmodeled.conclusive, alone.conclusive, alone.regressions) == (False, False, [])


def test_batching_changes_nothing():
    random = np.random.default_rng(0)
    rows = two(stepped(0, (3000, 0.2)), agent=random.choice(["a", "b"], 3000), tool=random.choice(["x", "y"], 3000))
    assert comparisons(*map(rows.take, np.array_split(random.permutation(3000), 9))) == comparisons(rows)
