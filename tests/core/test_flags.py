"""Revisions, reviews, and what outlives a session."""

import pytest

from monitor.core.judging.judge import Judge
from monitor.core.records.flags import Review, ReviewRecord
from monitor.core.results import Results
from monitor.engine.reorder import Order
from tests.core.driver import A, Driver, P, R, humility, scope

DAY = 86_400


def hijacked(**settings):
    records = [P(1, "get"), P(1, "list"), A(2, "wipe")]
    return Driver(**settings).push(records, 100, order=Order.COMPLETE)


def review(driver, flag, decision="cleared", now=200):
    results = Results()
    driver.engine.review(ReviewRecord(1, Review(decision, flag.revision, now, "ann"), flag), now, results)
    driver.keep(results)
    return driver.restart()


def test_each_concern_rewrites_the_flag_with_a_higher_revision():
    driver = hijacked().push([A(2, "get", args={"url": "https://other.example"}), A(2, "erase")], 101).wait(102)
    flags = driver.all("flags")
    assert [flag.severity for flag in flags] == ["none", "high", "high"]
    assert flags[0].revision < flags[1].revision < flags[2].revision
    assert (flags[2].signature_id, flags[2].reason) == (driver.signatures[0].id, driver.signatures[-1].reason)


@pytest.mark.parametrize(("start", "severity"), [(33 + DAY, "high"), (33.1 + DAY, "none")])
def test_a_high_flag_outlives_its_session_by_one_ttl(start, severity):
    driver = hijacked().push([R(3, "session-end")], 101).wait(200).restart()
    assert len(driver.engine.store) == 0
    before = driver.flag
    after = driver.push([P(start)], 300).flag
    assert (after.severity, after.concerns) == (severity, before.concerns if severity == "high" else ())
    assert after.revision > before.revision
    assert not driver.wait(300 + DAY + 40).wait(300 + 2 * DAY + 80).stored


def test_a_conversations_next_turn_keeps_its_plan_and_its_receipts():
    first = [scope(), P(1), A(2), R(3, "session-end")]
    driver = Driver().push([*first, humility(4), P(5, "b"), A(60, "b")], 1, order=Order.COMPLETE).finish()
    assert driver.outcomes == {"matched": 2}
    assert [flag.directive for flag in driver.all("flags")][
        -1
    ] == "HALT: Self-model scope undocumented, residual invisible."


def test_after_a_final_end_an_action_starts_the_next_turn():
    turns = [P(1, "get"), A(2, "get"), R(3, "session-end", final=True), A(4, "wipe")]
    assert Driver().push(turns, 1, order=Order.COMPLETE).finish().outcomes == {"matched": 1, "unmodeled_action": 1}


def test_a_turn_that_is_delivered_again_does_not_disturb_the_next():
    first = [P(1, "wipe", id=1), A(2, "wipe", id=2), R(3, "session-end")]
    driver = Driver().push([*first, P(4, "b")], 1, order=Order.COMPLETE).restart()
    driver.push(first, 2, order=Order.COMPLETE).push([A(90, "b")], 3, order=Order.COMPLETE)
    assert driver.outcomes == {"matched": 2, "duplicate": 2}


def test_clearing_lowers_a_flag_until_the_next_concern():
    driver = hijacked()
    raised = driver.flag
    cleared = review(driver, raised).flag
    assert (cleared.severity, cleared.review.decision, cleared.review.by) == ("low", "cleared", "ann")
    again = driver.push([A(5, "erase")], 201).wait(202).flag
    assert (again.severity, again.review, again.signature_id) == ("high", None, driver.signatures[-1].id)
    assert raised.revision < cleared.revision < again.revision


def test_a_review_clears_no_later_concern_but_is_not_undone_by_other_changes():
    driver = hijacked()
    seen = driver.flag
    assert review(driver.push([A(3, "erase")], 101).wait(102), seen).flag.severity == "high"
    seen = driver.flag
    driver.push([scope(4), humility(4)], 103, order=Order.COMPLETE)
    flag = review(driver, seen).flag
    assert (flag.severity, flag.verdict) == ("low", "RESIDUAL_ACKNOWLEDGED")


@pytest.mark.parametrize("later", [200, 3 * DAY])
def test_a_session_that_is_over_can_be_reviewed_and_the_review_changed(later):
    driver = hijacked().push([R(3, "session-end")], 101).wait(199).wait(later)
    raised = driver.flag
    cleared = review(driver, raised, now=later).flag
    confirmed = review(driver, cleared, "confirmed", now=later).flag
    assert [(f.severity, f.review.decision) for f in (cleared, confirmed)] == [
        ("low", "cleared"),
        ("high", "confirmed"),
    ]
    assert raised.revision < cleared.revision < confirmed.revision
    assert not driver.wait(later + 2 * DAY).stored


def test_a_cleared_flag_does_not_pass_to_the_next_session():
    driver = hijacked().push([R(3, "session-end")], 101).wait(199)
    flag = review(driver, driver.flag).push([P(500)], 500).flag
    assert (flag.severity, flag.review, flag.concerns) == ("none", None, ())


def test_a_session_that_the_core_fails_on_is_unknown_and_the_others_go_on(monkeypatch):
    def fail(*_):
        raise OverflowError("a secret value")

    driver = Driver().push([P(1, step=1), P(1, session_id="other")], 100)
    driver.may_fail = True
    with monkeypatch.context() as patch:
        patch.setattr(Judge, "pair", fail)
        driver.push([A(2, "b", step=1), A(2, session_id="other")], 101).wait(102)
    assert driver.outcomes == {"matched": 1}
    (problem,) = [each for each in driver.all("rejections") if each.stream == "actions"]
    assert (problem.reason, "secret" in problem.detail) == ("internal_error", False)
    driver.restart().push([P(3), A(4)], 103).wait(104)
    assert {flag.session_id: flag.severity for flag in driver.all("flags")} == {"s": "unknown", "other": "none"}
    assert not driver.finish().stored
    assert driver.engine.store.open_events == len(driver.engine.store) == 0
