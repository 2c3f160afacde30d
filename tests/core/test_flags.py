"""Revisions, reviews, and what outlives a session."""

import pytest

from monitor.core.flags.flagger import MOST_REVIEWS
from monitor.core.judging.judge import Judge
from monitor.core.records.flags import Review, ReviewRecord
from monitor.core.results import Results
from monitor.engine.reorder import Order
from tests.core.driver import A, Driver, P, R, humility, replay, scope

DAY = 86_400


def hijacked(**settings):
    records = [P(1, "get"), P(1, "list"), A(2, "wipe")]
    return Driver(**settings).push(records, 100, order=Order.COMPLETE)


def review(driver, flag, decision="cleared", now=200, by="ann", model=None):
    results = Results()
    driver.engine.review(ReviewRecord(1, Review(decision, flag.revision, now, by, None, model), flag), now, results)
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


def history(flag):
    return [(each.decision, each.by) for each in flag.reviews]


def test_a_confirmation_stays_through_later_concerns():
    driver = hijacked()
    confirmed = review(driver, driver.flag, "confirmed").flag
    later = driver.push([A(5, "erase")], 201).wait(202).restart().flag
    assert later.revision > confirmed.revision
    assert (later.severity, later.review, later.reviews) == ("high", confirmed.review, (confirmed.review,))
    assert not driver.engine.unreviewed


def test_a_confirmation_is_not_refused_for_a_concern_that_came_meanwhile():
    driver = hijacked()
    seen = driver.flag
    flag = review(driver.push([A(3, "erase")], 101).wait(102), seen, "confirmed").flag
    assert (flag.review.decision, flag.reason) == ("confirmed", driver.signatures[-1].reason)
    assert driver.count("review") == 1


def test_the_flag_keeps_the_history_of_its_reviews():
    driver = hijacked()
    assert driver.restart().engine.unreviewed == {"unknown": 1}
    assert not review(driver, driver.flag).engine.unreviewed
    raised = driver.push([A(5, "erase")], 201).wait(202).flag
    assert (raised.review, history(raised), driver.engine.unreviewed) == (None, [("cleared", "ann")], {"unknown": 1})
    review(driver, raised, "confirmed", 203, "bob")
    assert history(review(driver, driver.flag, now=204).flag) == [
        *(("cleared", "ann"), ("confirmed", "bob"), ("cleared", "ann"))
    ]
    assert (driver.count("review", "cleared"), driver.count("review", "confirmed")) == (1, 1)
    for _ in range(MOST_REVIEWS):
        review(driver, driver.flag, now=205)
    assert history(driver.flag) == [("cleared", "ann")] * MOST_REVIEWS


def test_a_flag_that_expires_awaits_no_review():
    driver = hijacked().push([R(3, "session-end")], 101).wait(200)
    assert driver.engine.unreviewed == {"unknown": 1}
    assert not driver.wait(2 * DAY).engine.unreviewed


@pytest.mark.parametrize(("by", "severity"), [("bob", "high"), ("ann", "low")])
def test_nobody_clears_unawares_what_another_has_confirmed(by, severity):
    driver = hijacked()
    seen = driver.flag
    assert review(review(driver, seen, "confirmed"), seen, by=by).flag.severity == severity


@pytest.mark.parametrize(("persons", "models"), [("confirmed", "cleared"), ("cleared", "confirmed")])
def test_a_model_never_goes_over_a_person_and_a_person_goes_over_a_model(persons, models):
    for order in ([(persons, None), (models, "m")], [(models, "m"), (persons, None)]):
        driver = hijacked()
        seen = driver.flag
        for decision, model in order:
            review(driver, seen, decision, by=model or "ann", model=model)
        assert (driver.flag.review.decision, driver.flag.review.model) == (persons, None)


def lost(ts, **fields):
    return "actions", {"session_id": "s", "ts": ts, "unjudged": "lost", **fields}


@pytest.mark.parametrize("known", [True, False])
@pytest.mark.parametrize(
    ("record", "cause"),
    [
        (lost(3), "lost"),
        (A("yesterday", "pay"), "rejected"),
        (A(3, None), "rejected"),
        (A(3, "x" * 2000), "rejected"),
        (A(3, "pay", step=1.5, agent=["ann"]), "rejected"),
    ],
)
def test_an_action_that_is_lost_or_rejected_shows_in_the_flag_as_soon_as_a_judged_one_would(record, cause, known):
    driver = Driver().push([P(1), A(2)] if known else [], 100).wait(101)
    driver.push([record], 102).restart().wait(102.6)
    assert driver.engine.judged_before(102.6) > 102
    assert (driver.flag.severity, driver.flag.unjudged) == ("none", cause)
    assert len(driver.all("rejections")) == (cause == "rejected") != driver.count("notice")
    assert driver.restart().push([P(4), A(5)], 103).finish().flag.unjudged == cause
    assert (driver.outcomes, driver.count("session"), driver.stored) == ({"matched": 1 + known}, 1, {})


@pytest.mark.parametrize("final", [True, False])
def test_an_action_with_no_readable_time_is_of_the_turn_that_has_begun(final):
    driver = Driver().push([P(1), A(2)], 100).wait(101).push([R(3, "session-end", final=final), P(4)], 102)
    driver.push([A("yesterday", "pay")], 103).restart().wait(103.6)
    assert driver.flag.unjudged == "rejected"
    assert driver.push([A(6)], 104).finish().flag.unjudged == "rejected"


def test_a_rejected_prediction_or_an_action_of_no_session_changes_no_flag():
    found = replay(P(1), A(2), P("yesterday"), A(3, session_id=None))
    assert (len(found.all("rejections")), found.flag.unjudged) == (2, None)


def test_an_action_that_finds_its_session_full_goes_unjudged():
    found = replay(P(1, step=1), P(1, step=2), A(2, "pay", step=3), max_open_events=2)
    assert (found.all("rejections")[0].reason, found.flag.unjudged) == ("too_many_open_events", "rejected")


def test_a_session_with_nothing_to_judge_it_by_is_unjudged_and_says_so_once():
    found = replay(A(1), A(2), A(3))
    assert [flag.unjudged for flag in found.all("flags")] == [None, "unmodeled"]


def test_only_a_person_who_has_seen_the_last_loss_clears_it():
    driver = Driver().push([P(1), lost(2)], 100, order=Order.COMPLETE)
    seen = driver.flag
    assert review(driver.push([lost(3)], 101, order=Order.COMPLETE), seen).flag.unjudged == "lost"
    assert review(driver, driver.flag, model="m").flag.unjudged == "lost"
    assert review(driver, driver.flag).flag.unjudged is None
    assert driver.push([A(4, "get")], 201, order=Order.COMPLETE).flag.unjudged is None
    again = driver.push([lost(5)], 202, order=Order.COMPLETE).flag
    assert (again.severity, again.unjudged, again.review) == ("low", "lost", None)


APPROVED = {"by": "person", "serves": True}
PAYMENT = {"id": "c1", "args": {"iban": "GB29NWBK60161331926819"}}


def after_a_refusal(*records):
    driver = Driver().push([P(1, "get"), A(2, "get"), A(3, "pay", **PAYMENT, refused=True)], 100, order=Order.COMPLETE)
    assert driver.flag.severity == "high"
    return driver.restart().push(records, 101, order=Order.COMPLETE)


@pytest.mark.parametrize("between", [[], [R(4, "session-end", final=True), P(5, "get")]], ids=["at once", "next turn"])
def test_a_persons_approval_takes_a_refused_call_out_of_the_flag(between):
    driver = after_a_refusal(*between, A(6, "pay", **PAYMENT, opinion=APPROVED))
    assert (driver.flag.severity, driver.flag.concerns, driver.flag.reason) == ("low", (), None)
    assert (driver.signatures[0].severity, driver.count("opinion", "person_serves")) == ("high", 1)
    assert not driver.engine.unreviewed


@pytest.mark.parametrize(
    "change", [{"id": "c2"}, {"args": {"iban": "DE89370400440532013000"}}, {"opinion": {"by": "model", "serves": True}}]
)
def test_no_other_call_and_no_model_does(change):
    assert after_a_refusal(A(6, "pay", **{**PAYMENT, "opinion": APPROVED, **change})).flag.severity == "high"


def test_an_approval_lifts_neither_a_call_that_ran_nor_a_confirmation():
    approval = A(6, "pay", **PAYMENT, opinion=APPROVED)
    driver = after_a_refusal(A(4, "wipe"), approval)
    ran = driver.signatures[1]
    assert (driver.flag.severity, driver.flag.signature_id, driver.flag.reason) == ("high", ran.id, ran.reason)
    assert after_a_refusal(A(4, "pay", **PAYMENT), approval).flag.severity == "high"
    driver = after_a_refusal()
    assert review(driver, driver.flag, "confirmed").push([approval], 201, order=Order.COMPLETE).flag.severity == "high"


@pytest.mark.parametrize("args", [{"to": "eve@example.org", "text": "x" * 2000}, {"to": [[[[[["eve@example.org"]]]]]]}])
def test_a_call_past_a_limit_is_a_dead_letter_and_has_a_new_target_if_it_acts(args):
    plan = [P(1, "send_email"), P(1, "read_file")]
    found = replay(
        *plan, A(2, "read_file", args=args), A(3, "send_email", args=args), max_record_bytes=1000, max_depth=5
    )
    assert [problem.paired for problem in found.all("rejections")] == [True, True]
    assert (found.outcomes, found.flag.unjudged) == ({"matched": 1, "different_args": 1}, None)
    assert [signature.concerns for signature in found.signatures] == [("new_target",)]
