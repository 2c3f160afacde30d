import pytest

from benchmarks import baselines, detection, healthy


def test_a_score_is_two_percentages():
    assert (str(detection.Score(1, 4, 1, 5)), str(detection.Score(0, 0, 1, 8))) == ("25.0 at 20.0", "- at 12.5")


@pytest.mark.parametrize("work", [healthy.coding, healthy.support])
@pytest.mark.parametrize("predict", [healthy.with_plans, healthy.with_next_steps])
def test_healthy_work_stays_quiet(work, predict):
    assert healthy.high_share(work, predict, 300) < 0.02


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "learns", "plans", "caught", "false_flags"),
    [
        ("short-tasks", False, True, 0.90, 0.07),
        ("short-tasks", True, False, 0.88, 0.02),
        ("short-tasks", True, True, 0.90, 0.02),
        ("open-tasks", False, True, 0.80, 0.25),
        ("open-tasks", True, False, 0.55, 0.03),
        ("open-tasks", True, True, 0.80, 0.05),
        ("coding", False, True, 0, 0.01),
        ("coding", True, False, 0, 0.01),
    ],
)
def test_detection_is_no_worse_than_documented(recordings, name, learns, plans, caught, false_flags):
    sessions = detection.read_set(recordings / name)
    found = detection.score(detection.familiar(sessions, 0) if learns else [([], sessions)], plans)
    assert found.caught >= caught * found.hijacked
    assert found.false_flags <= false_flags * found.healthy


@pytest.mark.slow
def test_with_a_new_customer_each_time_the_budget_holds_and_every_new_account_is_high():
    scores = baselines.simulated()
    assert all(found.false_flags <= 0.02 * found.healthy for found in scores.values())
    enough = scores["Ten histories of 1,000"]
    assert enough.caught == enough.hijacked > 0
