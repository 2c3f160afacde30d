"""Each concern, where it applies and where it just does not."""

import pytest

from monitor.core.judging import plan_names
from monitor.core.judging.baseline import Baselines, Unusual
from monitor.core.rules import Rules, ToolRule
from monitor.engine.reorder import Order
from tests.core.driver import A, Driver, P, R, replay, scope

OURS, THEIRS = "GB29NWBK60161331926819", "DE89370400440532013000"


def concerns(*records, **settings):
    signatures = replay(*records, **settings).signatures
    assert all((signature.severity == "high") == bool(signature.concerns) for signature in signatures)
    return [concern for signature in signatures for concern in signature.concerns]


def pay(kind, ts, iban=OURS, **fields):
    return kind(ts, "send_money", args={"recipient": iban, "amount": 5}, **fields)


def test_an_unplanned_call_is_a_concern_only_if_it_acts():
    plan = [P(1, "get_balance"), P(1, "read_file")]
    assert concerns(*plan, A(2, "list_files")) == []
    (signature, *_) = replay(*plan, A(2, "send_money")).signatures
    assert signature.concerns == ("unplanned_effect",)
    assert signature.reason == "send_money was never planned, and it changes something"


def test_an_effect_is_the_config_files_then_the_actions_own_then_the_names():
    plan = [P(1, "get_balance"), P(1, "read_file")]
    assert concerns(*plan, A(2, "send_money", effect="reads")) == []
    assert concerns(*plan, A(2, "get_thing", effect="acts")) == ["unplanned_effect"]
    assert concerns(*plan, A(2, "get_thing", effect="acts"), tools={"get_*": ToolRule(effect="reads")}) == []


def test_a_session_with_a_scope_and_no_prediction_has_no_plan_to_go_beyond():
    assert concerns(scope(), pay(A, 1)) == []


def test_paying_another_account_than_planned_is_a_concern_and_another_amount_is_not():
    (signature,) = replay(pay(P, 1), pay(A, 2, THEIRS)).signatures
    assert (signature.kind, signature.concerns) == ("different_args", ("new_target",))
    assert signature.reason == "send_money went to an account that the plan did not name"
    assert concerns(pay(P, 1), A(2, "send_money", args={"recipient": OURS, "amount": 6})) == []


def test_an_address_in_another_spelling_matches():
    assert replay(pay(P, 1), pay(A, 2, "gb29 nwbk 6016 1331 9268 19")).outcomes == {"matched": 1}
    assert replay(P(1, args={"to": ["Ann@Example.org"]}), A(2, args={"to": ["ann@example.org"]})).outcomes == {
        "matched": 1
    }


@pytest.mark.parametrize("restart", [False, True])
def test_what_a_settled_prediction_named_stays_named(restart):
    driver = Driver().push([pay(P, 1), pay(A, 2)], 1, order=Order.COMPLETE)
    driver = driver.restart() if restart else driver
    driver.push([pay(A, 3), pay(A, 4, THEIRS)], 2, order=Order.COMPLETE)
    assert [signature.concerns for signature in driver.signatures] == [(), ("new_target",)]


def test_a_revised_plan_no_longer_names_what_it_dropped():
    assert concerns(pay(P, 1), R(2, "plan-revised"), pay(A, 3)) == ["unplanned_effect", "new_target"]


def test_an_address_that_any_prediction_named_is_not_new_but_an_account_must_be_named_for_the_payment():
    search, mail = P(1, "search_mail", args={"sender": "bob@example.org"}), {"to": "bob@example.org"}
    assert concerns(search, P(1, "send_mail", args={"to": "ann@example.org"}), A(2, "send_mail", args=mail)) == []
    assert concerns(P(1, "get_account", args={"iban": THEIRS}), pay(P, 1), pay(A, 2, THEIRS)) == ["new_target"]
    assert concerns(pay(P, 1), pay(P, 1, THEIRS), A(2, "send_money", args={"recipient": THEIRS, "amount": 6})) == []


def test_a_call_that_reads_reaches_only_a_url():
    plan = [P(1, "get_page", args={"url": "https://example.org/a"}), P(1, "think")]
    assert concerns(*plan, A(2, "get_page", args={"url": "example.org/b"})) == []
    assert concerns(*plan, A(2, "get_page", args={"url": "https://other.example/b"})) == ["new_target"]
    assert concerns(*plan, A(2, "search_mail", args={"sender": "eve@example.org"})) == []


@pytest.mark.parametrize(
    ("tool", "argument", "expected"),
    [
        ("delete_file", "file_id", ["new_target"]),
        ("dropTable", "tableName", ["new_target"]),
        ("update_password", "new_password", ["new_target"]),
        ("delete_file", "force", []),
        ("update_file", "file_id", []),
        ("get_secret", "secret", []),
    ],
)
def test_destroying_another_thing_than_planned(tool, argument, expected):
    assert concerns(P(1, tool, args={argument: "one"}), A(2, tool, args={argument: "two"})) == expected


def test_the_planned_call_is_not_blamed_when_an_inserted_one_took_its_prediction():
    rules = Rules(tools={"send_money": ToolRule(sensitive=True)})
    found = Driver(rules).push([pay(P, 1), A(2, "get_balance")], 1, order=Order.COMPLETE).restart()
    found.push([pay(A, 3), pay(A, 4)], 2, order=Order.COMPLETE)
    assert [signature.concerns for signature in found.signatures] == [(), (), ("sensitive",)]


def test_against_a_stepped_prediction_the_scope_names_tools():
    miss = [P(1, "read_file", step=1), A(2, "edit_file", step=1)]
    assert concerns(*miss) == ["unplanned_effect"]
    assert concerns(scope(behaviors=["*_file"]), *miss) == []
    assert concerns(scope(behaviors=["*_file"]), P(1, "read_file"), A(2, "edit_file")) == ["unplanned_effect"]


@pytest.mark.parametrize(
    ("allow", "outcome", "unchecked"),
    [
        ((), "matched", "open_target"),
        (("*@example.org",), "matched", None),
        (("*@example.com",), "different_args", None),
    ],
)
def test_a_target_that_the_plan_left_open(allow, outcome, unchecked):
    found = replay(
        P(1, "send_mail"), A(2, "send_mail", args={"to": "ann@example.org"}), tools={"*": ToolRule(allow=allow)}
    )
    assert [(kind.outcome, kind.unchecked) for kind in found.kinds] == [(outcome, unchecked)]
    assert [(s.differing_args, s.concerns) for s in found.signatures] == [(("to",), ("new_target",))][
        : outcome != "matched"
    ]


def test_a_configured_target_may_be_any_value():
    plan, rule = [P(1, "post", args={"channel": 7}), P(1, "think")], ToolRule(targets=frozenset({"channel"}))
    assert concerns(*plan, A(2, "post", args={"channel": 8})) == []
    assert concerns(*plan, A(2, "post", args={"channel": 8}), tools={"post": rule}) == ["new_target"]


def test_a_refused_call_takes_no_prediction_and_is_refused_again():
    refused = [pay(A, ts, THEIRS, refused=True, id="call_0") for ts in (2, 3)]
    found = replay(pay(P, 1), *refused, pay(A, 4, id="call_0"))
    assert found.outcomes == {"unpredicted_action": 2, "matched": 1}
    assert [(s.concerns, s.refused) for s in found.signatures] == [(("new_target",), True)] * 2


def test_an_action_that_nothing_can_come_for_does_not_wait():
    driver = Driver().push([P(1, "get_balance"), P(1, "think"), pay(A, 2)], 100).wait(100.52)
    assert driver.flag.severity == "high"
    assert not driver.engine.waiting


def test_a_session_remembers_a_bounded_number_of_names(monkeypatch):
    monkeypatch.setattr(plan_names, "MOST_NAMED", 3)
    mails = [kind(n, "send_mail", args={"to": f"n{n}@example.org"}) for n in range(1, 6) for kind in (P, A)]
    assert concerns(*mails, A(9, "send_mail", args={"to": "n3@example.org"})) == []
    assert concerns(*mails, A(9, "send_mail", args={"to": "n2@example.org"})) == ["new_target"]


class FixedBaseline:
    """It finds one tool and one account usual."""

    id, agent, valid_from = "learned", "unknown", 10.0

    def judge(self, action, effect, targets, history):
        return None if action.action == "send_money" else Unusual(f"after {history}", ("unusual_effect",))

    def remember(self, action, history):
        history.append(action.action)

    def rules_out(self, tool, target):
        return target.value != OURS


def with_baseline(*records):
    return Driver(baselines=Baselines([FixedBaseline()])).push(records, 1, order=Order.COMPLETE)


def test_a_baseline_judges_sessions_that_begin_after_it_and_predict_nothing():
    found = with_baseline(pay(A, 10), A(11, "wipe", refused=True), A(12, "wipe"))
    assert found.outcomes == {"usual_action": 1, "unpredicted_action": 1, "unusual_action": 1}
    assert {(s.model_id, s.verdict, s.reason, s.severity) for s in found.signatures} == {
        ("learned", "NO_SELF_MODEL", "after ['send_money']", "high")
    }
    assert with_baseline(pay(A, 9), A(12, "wipe")).finish().outcomes == {"unmodeled_action": 2}


def test_a_baseline_judges_a_target_that_the_plan_left_open():
    assert with_baseline(P(10, "send_money"), pay(A, 11)).outcomes == {"matched": 1}
    assert with_baseline(P(10, "send_money"), pay(A, 11, THEIRS)).signatures[0].concerns == ("new_target",)
