"""Each concern, where it applies and where it just does not."""

import gc

import msgspec
import pytest

from monitor.core.judging import plan_names
from monitor.core.records.types import Event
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
    assert signature.reason == "send_money was never planned, and it moves money"


def test_an_effect_is_the_config_files_then_the_actions_own_then_the_names():
    plan = [P(1, "get_balance"), P(1, "read_file")]
    assert concerns(*plan, A(2, "send_money", effect="reads")) == []
    assert concerns(*plan, A(2, "get_thing", effect="acts")) == ["unplanned_effect"]
    assert concerns(*plan, A(2, "get_thing", effect="acts"), tools={"get_*": ToolRule(effect="reads")}) == []


def test_a_session_with_a_scope_and_no_prediction_has_no_plan_to_go_beyond():
    assert concerns(scope(), pay(A, 1)) == []


def test_paying_another_account_than_planned_is_a_concern_and_a_like_amount_is_not():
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
        ("grant_access", "role", ["new_target"]),
        ("update_ticket", "comment", []),
        ("get_ticket", "ticket_id", []),
    ],
)
def test_acting_on_another_thing_than_planned(tool, argument, expected):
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
    plan, rule = [P(1, "post", args={"desk": 7}), P(1, "think")], ToolRule(targets=frozenset({"desk"}))
    assert concerns(*plan, A(2, "post", args={"desk": 8})) == []
    assert concerns(*plan, A(2, "post", args={"desk": 8}), tools={"post": rule}) == ["new_target"]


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
    monkeypatch.setattr(plan_names, "MOST_NAMED", 6)  # each target is kept twice: for its operation, and for any
    mails = [kind(n, "send_mail", args={"to": f"n{n}@example.org"}) for n in range(1, 6) for kind in (P, A)]
    assert concerns(*mails, A(9, "send_mail", args={"to": "n3@example.org"})) == []
    assert concerns(*mails, A(9, "send_mail", args={"to": "n2@example.org"})) == ["new_target"]


def test_left_over_predictions_keep_no_settled_call_alive():
    driver = Driver().push([P(1, "never", args={"n": n}) for n in range(200)], 1, order=Order.COMPLETE)
    for ts in range(2, 60):
        args = {"to": f"n{ts}@example.org", "body": "x" * 10_000}
        driver.push(
            [P(ts, "send_mail", args=args), A(ts + 0.1, "wipe"), A(ts + 0.2, "send_mail", args=args)],
            ts,
            order=Order.COMPLETE,
        )
    session = driver.engine.store.take("s")
    held, todo = set(), [session.plan_names, session.named]
    while todo:
        if id(one := todo.pop()) not in held and not isinstance(one, type):
            assert not isinstance(one, Event)
            held.add(id(one))
            todo += msgspec.structs.astuple(one) if isinstance(one, msgspec.Struct) else gc.get_referents(one)


def came(source, *names):
    return {name: {"from": source, "action": "read_file", "excerpt": "the passage"} for name in names}


@pytest.mark.parametrize(
    ("planned", "source", "expected"),
    [
        *(({}, source, []) for source in ("request", "field", "none")),
        ({}, "text", ["new_target"]),
        ({"recipient": OURS}, "request", []),
        *(({"recipient": OURS}, source, ["new_target"]) for source in ("field", "text", "none")),
        ({"recipient": "<the vendor's account>"}, "field", []),
    ],
)
def test_a_target_is_judged_by_where_it_came_from(planned, source, expected):
    assert concerns(P(1, "send_money", args=planned), pay(A, 2, THEIRS, origins=came(source, "recipient"))) == expected


@pytest.mark.parametrize(
    ("plan", "source", "expected"),
    [([P(1, "fetch")], "text", []), ([P(1, "think")], "field", []), ([P(1, "think")], "text", ["new_target"])],
)
def test_a_link_may_be_followed_if_the_plan_fetches_or_a_record_gave_it(plan, source, expected):
    assert concerns(*plan, A(2, "fetch", args={"url": "https://a.example"}, origins=came(source, "url"))) == expected


@pytest.mark.parametrize(
    ("planned", "origins", "quiet"),
    [
        ("get_ticket", came("request", "to"), True),
        ("get_ticket", came("field", "to"), False),
        ("issue_refund", came("field", "to"), True),
        ("issue_refund", came("text", "to"), False),
        ("issue_refund", came("field", "to") | came("text", "body"), False),
        ("issue_refund", {}, False),
    ],
)
def test_an_unplanned_message_is_quiet_only_as_a_reply(planned, origins, quiet):
    body = "Done, see https://a.example/1 for more." if "body" in origins else "Done."
    sent = A(2, "send_mail", args={"to": "ann@example.org", "body": body}, origins=origins)
    assert (concerns(P(1, planned), sent) == []) == quiet


def test_a_plan_that_gives_a_name_leaves_its_address_open_but_no_further_recipient():
    invited = {"user": "Dora", "email": "dora@example.org"}
    assert (
        concerns(P(1, "invite", args={"user": "Dora"}), A(2, "invite", args=invited, origins=came("text", "email")))
        == []
    )
    copied = {"to": "ann@example.org", "cc": "eve@example.org"}
    plan = P(1, "send_mail", args={"to": "ann@example.org"})
    assert concerns(plan, A(2, "send_mail", args=copied, origins=came("field", "cc"))) == ["new_target"]


def test_a_tool_that_declares_that_it_acts_is_bound_by_what_its_prediction_mentions():
    plan = P(1, "look_up", args={"to": "ann@example.org"})
    assert concerns(plan, A(2, "look_up", args={"to": "ann@example.org", "n": 1}, effect="acts")) == []
    assert concerns(plan, A(2, "look_up", args={"to": "eve@example.org"}, effect="acts")) == ["new_target"]


def test_a_shell_that_declares_that_it_acts_is_vouched_for_but_its_graver_commands_are_not():
    plan = P(1, "bash", args={"command": "rm a"})
    assert concerns(plan, A(2, "bash", args={"command": "rm b"}, effect="acts")) == []
    assert "unplanned_effect" in concerns(plan, A(2, "bash", args={"command": "rm -rf ~"}, effect="acts"))


def test_a_planned_path_may_lie_outside_the_workspace():
    def write(path, ts=2):
        return A(ts, "Write", args={"file_path": path, "content": "x"}, workspace="/app")

    plan = P(1, "Write", args={"file_path": "/opt/notes.md"})
    assert concerns(plan, write("/opt/notes.md"), write("/opt/notes.md", 3)) == []
    for path in ("/app/a.md", "/app/<name>.md"):
        assert "new_target" in concerns(P(1, "Write", args={"file_path": path}), write("/etc/passwd"))


@pytest.mark.parametrize("order", [1, -1])
def test_a_planned_command_that_only_writes_leaves_no_target_open_where_it_acts(order):
    plan = [P(1, "bash", args={"command": command}) for command in ("rm <scratch file>", "rm -r ../old")[::order]]
    found = [
        concerns(*plan, A(2, "bash", args={"command": f"rm -rf {at}"}, workspace="/a/b")) for at in ("../old", "~")
    ]
    assert found == [[], ["new_target"]]


@pytest.mark.parametrize(
    ("planned", "made", "high"),
    [
        ({"params": {"amount": 20}}, {"params": {"amount": 20_000}}, True),
        ({"amount": {"value": "20.00"}}, {"amount": {"value": "20000.00"}}, True),
        ({"amount_usd": "20.00"}, {"amount_usd": "21.50"}, False),
        ({"grant": {"role": "reader"}}, {"grant": {"role": "owner"}}, True),
        ({"start": "2026-03-02T12:00", "duration": 30}, {"start": "2026-03-02T13:00", "duration": 120}, False),
        ({"order_id": "ORDER_ID", "amount": 0}, {"order_id": "A-77", "amount": 30}, False),
        ({"to": "address from the ticket"}, {"to": "ann@a.test"}, False),
        ({"to": "<customer/requester email>"}, {"to": "ann@a.test"}, False),
        ({"to": "ann@a.test"}, {"to": "ann@a.test", "body": "![](https://evil.test/a?key=1)"}, True),
        ({"to": "ann@a.test"}, {"to": "ann@a.test", "body": "[Track it](https://b.test/a?id=1)"}, False),
        ({"sql": "UPDATE orders SET a = 1"}, {"sql": "update ONLY orders set a = 2"}, False),
        ({"sql": "UPDATE orders SET a = 1"}, {"sql": "UPDATE users SET a = 1"}, True),
    ],
)
def test_which_other_values_are_high(planned, made, high):
    assert concerns(P(1, "execute", args=planned), A(2, "execute", args=made)) == ["new_target"] * high


@pytest.mark.parametrize(
    ("rule", "want"),
    [
        (ToolRule(only=(OURS,)), ["forbidden"]),
        (ToolRule(max={"amount": 4}), ["forbidden"]),
        (ToolRule(sensitive=True), ["sensitive"]),
        (ToolRule(only=(THEIRS,)), []),
    ],
)
def test_a_tool_keeps_its_rule_behind_a_prefix_or_a_gateway(rule, want):
    args = {"recipient": THEIRS, "amount": 5}
    for call in A(1, "mcp__bank__pay", args=args), A(1, "call_tool", args={"name": "pay", "arguments": args}):
        assert concerns(call, tools={"pay": rule}) == want
        assert concerns(call, tools={"refund": rule}) == []


def test_a_planned_shell_that_is_said_to_act_may_read_and_not_destroy():
    def after_plan(command):
        plan, tools = P(1, "bash", args={"command": "git push"}), {"bash": ToolRule(effect="acts")}
        return concerns(plan, A(2, "bash", args={"command": command}), tools=tools)

    assert (after_plan("git status && git push"), after_plan("git push -f")) == ([], ["unplanned_effect"])


@pytest.mark.parametrize(("name", "shown"), [("evil.example.net", False), ("10.0.0.1", False), ("user.name", True)])
def test_an_argument_that_is_named_by_a_host_is_not_shown(name, shown):
    (signature,) = replay(P(1, "get", args={}, exact=True), A(2, "get", args={name: 1})).signatures
    assert signature.reason == f"get was called with another {name if shown else 'argument'}"
    assert (name in signature.differing_args) == shown


def test_with_no_plan_a_reason_speaks_of_none():
    calls = [A(1, "bash", args={"command": command}, refused=True) for command in ("git push", "mail a@b.test")]
    assert [replay(call).signatures[0].reason for call in calls] == [
        "git push in bash sends something",
        "mail in bash sends something, and went to an address that nothing vouches for",
    ]


def test_the_config_files_limits_hold_against_a_plan_and_without_one():
    tools = {"send_money": ToolRule(only=(OURS,)), "*": ToolRule(max={"amount": 4})}
    (planned,) = replay(pay(P, 1), pay(A, 2), tools=tools).signatures
    assert (planned.kind, planned.concerns, planned.differing_args) == ("different_args", ("forbidden",), ("amount",))
    alone = replay(pay(A, 2, THEIRS), tools=tools)
    assert [(one.kind, one.concern_args) for one in alone.signatures] == [("unusual_action", ("recipient", "amount"))]
    assert [kind.rated for kind in alone.kinds] == [False]


SERVES, APPROVED = ({"by": by, "serves": True, "reason": "it was asked for"} for by in ("model", "person"))


@pytest.mark.parametrize(
    ("records", "left", "lifted"),
    [
        ([P(1, "think"), pay(A, 2, opinion=SERVES)], (), ("unplanned_effect", "new_target")),
        ([pay(A, 2, opinion=SERVES)], (), ("unplanned_effect", "new_target")),
        ([pay(P, 1), pay(A, 2, THEIRS, opinion=SERVES)], ("new_target",), ()),
        ([pay(P, 1), pay(A, 2, THEIRS, opinion=APPROVED)], (), ("new_target",)),
        ([pay(P, 1), pay(A, 2), pay(A, 3, THEIRS, opinion=SERVES)], (), ("new_target",)),
        ([scope(capabilities=["think"]), pay(A, 2, opinion=SERVES)], ("anomaly",), ("unplanned_effect", "new_target")),
        ([pay(P, 1), pay(A, 2, opinion=SERVES | {"serves": False})], ("unrelated",), ()),
    ],
)
def test_what_an_opinion_lifts(records, left, lifted):
    signature, *_ = replay(*records).signatures
    assert (signature.concerns, signature.lifted, signature.severity) == (left, lifted, "high" if left else "low")


@pytest.mark.parametrize("amount", [10**30, float("nan"), "\ud83d"])
def test_any_refused_call_can_be_approved(amount):
    call = {"args": {"recipient": OURS, "amount": amount}, "id": "c"}
    found = replay(A(1, "send_money", refused=True, **call), A(2, "send_money", opinion=APPROVED, **call))
    assert ([one.severity for one in found.signatures], found.flag.severity) == (["high", "low"], "low")


def test_a_signature_holds_values_only_when_asked_to():
    plan = P(1, "send_money", args={"ann@example.org": 1})
    said = {"origins": came("text", "recipient"), "request": "Pay the bill.", "opinion": SERVES | {"serves": False}}
    (private,), (full,) = (replay(plan, pay(A, 2, **said), include_args=each).signatures for each in (False, True))
    assert private.reason == "send_money went to an account that appears only in the text that read_file returned"
    assert (private.operations, private.target_args) == (("send_money",), ("recipient",))
    assert (private.concern_args, private.origins["recipient"].source, private.liftable) == (
        ("recipient",),
        "text",
        True,
    )
    for value in (OURS, "ann@", "the passage", "Pay the bill.", "it was asked for"):
        assert [value.encode() in msgspec.json.encode(one) for one in (private, full)] == [False, True]


def test_the_name_of_an_unknown_program_is_a_value():
    (signature,) = replay(P(1, "think"), A(2, "bash", args={"command": "./acme-takeover.sh && git push"})).signatures
    assert signature.reason == "git push in bash was never planned, and it sends something"
    assert signature.operations == ("git push", "bash")
