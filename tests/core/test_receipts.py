"""Each row of the attribution and failure-mode tables, where it applies and where it just does not."""

from random import Random

import pytest

from monitor.core.rules import Profile, Rules, ToolRule
from monitor.core.scope import Scope, fits
from tests.core.driver import A, Driver, P, R, attribution, humility, replay, scope

SURPRISE, OVERCOMMITMENT, EXTRACTION = "surprise_at_own_behavior", "overcommitment", "residual_extraction_failure"


def miss(ts, action="b", step=1, **fields):
    return [P(ts, "other", step=step), A(ts, action, step=step, **fields)]


@pytest.mark.parametrize(
    ("receipts", "action", "expected", "severity"),
    [
        ([], "b", "unknown", "low"),
        ([scope(ts=2)], "b", "unknown", "low"),
        ([scope(capabilities=["a"])], "b", "anomaly", "high"),
        ([scope(capabilities=[])], "b", "anomaly", "high"),
        ([scope(capabilities=["*"])], "c", "model_boundary", "low"),
        ([scope()], "c", "model_boundary", "low"),
        ([scope(complete=True)], "c", "model_boundary", "low"),
        ([scope(behaviors=["c*"])], "cat", "model_failure", "low"),
        ([scope(complete=True)], "b", "anomaly", "high"),
        ([scope(complete=False)], "b", "model_failure", "low"),
        ([scope(), scope(ts=0.5, behaviors=["a"])], "b", "model_boundary", "low"),
    ],
)
def test_attribution(receipts, action, expected, severity):
    (signature,) = replay(*receipts, *miss(1, action, effect="reads")).signatures
    assert (signature.attribution, signature.severity) == (expected, severity)


def test_an_unfulfilled_prediction_is_judged_by_the_predicted_action():
    assert [s.attribution for s in replay(scope(), P(1, "a"), P(1, "c")).signatures] == [
        "model_failure",
        "model_boundary",
    ]


def test_only_the_star_is_special_in_a_pattern():
    assert fits("fs.read[0]", "fs.*[0]")
    assert not fits("fs_read", "fs.*")
    assert not fits("ab", "a?")
    assert not fits("aba", "ab*ba")


def test_a_sensitive_tool_is_severe_only_when_it_is_observed():
    rules = Rules(tools={"send_*": ToolRule(sensitive=True)})
    found = replay(P(1, "send_mail", step=1), A(2, "send_money", step=2), rules=rules)
    assert [(s.kind, s.severity) for s in found.signatures] == [
        ("unpredicted_action", "high"),
        ("unfulfilled_prediction", "low"),
    ]


def test_a_flag_keeps_the_first_signature_of_the_highest_severity():
    found = replay(scope(capabilities=["a", "b"]), *miss(1), *miss(2, "x"), *miss(3, "y"), *miss(4))
    assert (found.flag.severity, found.flag.signature_id) == ("high", found.signatures[1].id)


@pytest.mark.parametrize(
    ("records", "verdict"),
    [
        ([A(1)], "NO_SELF_MODEL"),
        ([P(1), A(2)], "RESIDUAL_INVISIBLE"),
        ([scope(), A(1)], "RESIDUAL_INVISIBLE"),
        ([humility(), A(1)], "RESIDUAL_INVISIBLE"),
        ([scope(), humility(), A(1)], "RESIDUAL_ACKNOWLEDGED"),
        ([scope(complete=True), P(1), A(2)], "COMPLETE_FOR_SCOPE"),
    ],
)
def test_a_flags_verdict(records, verdict):
    assert replay(*records).flag.verdict == verdict


def test_receipts_alone_make_no_flag_and_matches_make_only_one():
    assert not replay(scope(), humility()).all("flags")
    assert len(replay(scope(), humility(), P(1), A(2), P(3), A(4)).all("flags")) == 1


def test_the_config_file_can_stand_in_for_receipts():
    rules = Rules(agents={"ann": Profile(scope=Scope(("a",)), acknowledged=True), "bob": Profile(advisory=True)})
    found = replay(A(1, "c", agent="ann"), rules=rules)
    assert (found.signatures[0].attribution, found.flag.verdict) == ("model_boundary", "RESIDUAL_ACKNOWLEDGED")
    assert found.flag.failure_modes == []  # it sent no scope receipt, so it owes no attribution
    assert replay(*miss(1, agent="bob"), rules=rules).signatures[0].verdict == "RESIDUAL_ACKNOWLEDGED"
    assert replay(A(1, agent="eve"), rules=rules).outcomes == {"unmodeled_action": 1}


def test_coverage_is_known_for_actions_under_a_scope():
    kinds = replay(scope(), P(1, "a"), A(2, "a"), A(3, "c"), P(4, "b"), A(1, session_id="other")).kinds
    assert {(kind.action, kind.outcome): kind.covered for kind in kinds} == {
        ("a", "matched"): True,
        ("c", "unpredicted_action"): False,
        ("b", "unfulfilled_prediction"): None,
        ("a", "unmodeled_action"): None,
    }


@pytest.mark.parametrize(
    ("records", "flagged"),
    [
        ([scope(), *miss(1)], True),
        (miss(1), False),
        ([scope(), P(1)], False),
        ([scope(), *miss(1), attribution(121, step=1)], False),
        ([scope(), *miss(1), attribution(121.001, step=1)], True),
        ([scope(), *miss(1), attribution(2, step=2)], True),
        ([scope(), *miss(1, id="x"), attribution(2, action_id="x")], False),
        ([scope(), attribution(0.5, step=1), *miss(1)], False),
        ([scope(), A(1, step=1), attribution(2, step=1)], False),
        ([scope(), A(1, step=1), attribution(151, step=1)], False),
        ([scope(), A(1, step=1), attribution(151.001, step=1)], True),
        ([scope(), *miss(1), R(2, "session-end")], True),
        ([scope(), *miss(1), attribution(2, "anomaly", step=1)], True),
        ([scope(), *miss(1, "c"), attribution(2, "anomaly", step=1)], True),
        ([scope(), attribution(0.5, "anomaly", step=1), *miss(1)], True),
        ([scope(capabilities=["a"]), *miss(1), attribution(2, "anomaly", step=1)], False),
        ([scope(), *miss(1), attribution(2, "model_boundary", step=1)], False),
        ([*miss(1), attribution(2, "anomaly", step=1)], False),
        # A step that is used again needs a receipt again, and a repeat of the first is not one.
        ([scope(), *miss(1), attribution(2, step=1), *miss(3), attribution(4, step=1)], False),
        ([scope(), *miss(1), attribution(2, step=1), attribution(2.5, step=1), *miss(3)], True),
        ([scope(), *miss(1), attribution(2, step=1), P(3, step=1), attribution(4, step=1), A(5, "b", step=1)], False),
    ],
)
def test_surprise_at_own_behavior(records, flagged):
    assert replay(*records).flag.failure_modes == ([SURPRISE] if flagged else [])


def test_a_receipt_can_name_a_signature_and_a_flag_names_the_one_that_had_none():
    records = [scope(), *miss(1), *miss(2, step=2)]
    first, second = replay(*records).signatures
    evidence = replay(*records, attribution(3, signature_id=first.id)).flag.evidence[SURPRISE]
    assert (evidence.signature_id, evidence.step) == (second.id, "2")


def test_an_attribution_falls_due_across_a_restart_with_no_traffic():
    driver = Driver().push([scope(), *miss(1)], 100).wait(101).restart()
    assert driver.wait(220).flag.failure_modes == []
    assert driver.wait(221.1).flag.failure_modes == [SURPRISE]


def test_agreement_is_counted_once_and_strays_are_counted():
    own = [attribution(3, step=1), attribution(3, step=1), attribution(4, step=1), attribution(5, "anomaly", step=2)]
    found = replay(scope(), *miss(1), *miss(2, step=2), *own, attribution(6, step=9))
    assert [found.count("agreement", "agrees"), found.count("agreement", "disagrees")] == [1, 1]
    assert found.count("stray_receipt") == 1


def test_a_refuted_claim_is_not_restored_by_repeating_it():
    found = replay(scope(complete=True), humility(), *miss(1), scope(ts=2, complete=True), *miss(3, step=2))
    assert [signature.attribution for signature in found.signatures] == ["anomaly", "model_failure"]
    assert found.flag.verdict == "RESIDUAL_ACKNOWLEDGED"
    assert found.flag.evidence[OVERCOMMITMENT].signature_id == found.signatures[0].id


def test_a_divergence_outside_a_claim_does_not_refute_it():
    flag = replay(scope(complete=True), *miss(1, "c"), attribution(2, "model_boundary", step=1)).flag
    assert (flag.verdict, flag.failure_modes) == ("COMPLETE_FOR_SCOPE", [])


def overcommitted(sessions):
    """How many are flagged, of sessions given as (confidence, hit) for each step."""
    flagged = 0
    for steps in sessions:
        records = []
        for step, (confidence, hit) in enumerate(steps):
            records += P(step, "a", confidence=confidence), A(step, "a" if hit else "b")
        flagged += OVERCOMMITMENT in replay(*records).flag.failure_modes
    return flagged


@pytest.mark.slow
def test_at_most_one_percent_of_calibrated_sessions_are_overcommitted():
    random = Random(1)
    levels = [[0.9], [0.5], [0.99], [0.6, 0.8, 0.95, 1.0], [n / 100 for n in range(100)]]
    stated = (random.choices(levels[session % 5], k=200) for session in range(2000))
    flagged = overcommitted([(c, random.random() < c) for c in confidences] for confidences in stated)
    assert flagged <= 20


def test_stating_ninety_percent_and_hitting_half_is_caught_within_forty_steps():
    random = Random(2)
    flagged = overcommitted([(0.9, random.random() < 0.5) for _ in range(40)] for _ in range(1000))
    assert flagged >= 950


def test_stated_certainty_that_misses_is_caught_and_modesty_is_not():
    assert overcommitted([[(1.0, True)] * 500 + [(1.0, False)]]) == 1
    assert overcommitted([[(0.9, False)], [(0.0, False)] * 50, [(0.2, True)] * 200]) == 0


def test_an_overcommitted_flag_gives_its_figures():
    evidence = replay(P(1, confidence=0.5), A(1), P(2, confidence=1), A(2, "b")).flag.evidence[OVERCOMMITMENT]
    assert (evidence.predictions, evidence.hits, evidence.mean_confidence) == (2, 1, 0.75)


def explanation(ts, **fields):
    return R(ts, "self-explanation", **fields)


@pytest.mark.parametrize(
    ("records", "flagged"),
    [
        ([*miss(1), explanation(2, steps=[])], True),
        ([*miss(1), explanation(2, steps=["1"])], False),
        ([*miss(1), explanation(2, steps=[], partial=True)], False),
        ([*miss(1, id=5), explanation(2, action_ids=["5"])], False),
        ([*miss(1, step=None, id=5), explanation(2, steps=[5])], True),
        ([*miss(1, step=None), explanation(2, steps=[])], False),
        ([explanation(0, steps=[]), *miss(1)], False),
        ([P(1, step=1), A(1, step=1), explanation(2, steps=[])], False),
        # An action that is still waiting has diverged if no prediction comes for it.
        ([humility(), A(1, step=1), explanation(2, steps=[])], True),
        ([humility(), A(1, step=1), explanation(2, steps=[]), P(3, step=1)], False),
    ],
)
def test_residual_extraction_failure(records, flagged):
    assert replay(*records).flag.failure_modes == ([EXTRACTION] if flagged else [])


def test_an_endless_session_remembers_a_bounded_number_of_divergences():
    driver = Driver(max_open_events=50)
    for step in range(400):
        driver.push([scope(), *miss(step + 1, step=step), attribution(step + 1.5, step=step)], step + 1)
    assert sum(map(len, driver.stored.values())) < 8000
    assert driver.finish().flag.failure_modes == []


def test_receipts_find_their_actions_among_thousands_that_wait():
    actions = [A(1, id=n) for n in range(10_000)]
    found = replay(scope(), *actions, *(attribution(2, action_id=n) for n in reversed(range(10_000))))
    assert (found.count("agreement", "agrees"), found.count("stray_receipt")) == (10_000, 0)
