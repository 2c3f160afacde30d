"""What a learned baseline says of sessions, in replay and in the SDK."""

from random import Random

import pytest
from msgspec.structs import replace

from monitor.config.baselines import write_file
from monitor.core.judging.baseline import Baselines
from monitor.core.records.signatures import Usual
from monitor.core.rules import Rules, ToolRule
from monitor.files.replay import replay
from monitor.sdk import Monitor
from tests.baseline.histories import ACCOUNTS, NEW_ACCOUNT, learned_from, payment, payments, records, saved, signatures
from tests.sdk.records import replayed, written

KEY = "0123456789abcdef"


@pytest.fixture(scope="module")
def baseline(tmp_path_factory):
    return learned_from(tmp_path_factory.mktemp("history"), records(payments(900))).baseline


@pytest.fixture
def judged(tmp_path, baseline):
    def judged(calls, **options):
        return [(one.severity, one.reason) for one in signatures(tmp_path, [baseline], records([calls]), **options)]

    return judged


def test_a_new_customer_is_usual_and_a_new_account_is_high(tmp_path, baseline):
    (found,) = signatures(tmp_path, [baseline], records([*payments(10), payment(NEW_ACCOUNT)]))
    assert (found.session_id, found.kind, found.concerns) == ("s10", "unusual_action", ("unusual_effect",))
    assert found.reason == "pay_invoice went to an account that none of the 900 past sessions that called it had"
    assert found.usual == {"iban": Usual(900, 2)}
    assert (found.model_id, found.verdict) == (baseline.id, "NO_SELF_MODEL")


def test_a_known_account_may_be_spelled_otherwise(judged):
    assert judged(payment("de89 3704 0044 0532 0130 00")) == []


def test_a_new_tool_is_high_only_if_it_acts(judged):
    assert judged([*payment(), ("delete_invoice", {})]) == [
        ("high", "delete_invoice destroys something, and none of the agent's 900 past sessions used it")
    ]
    assert [severity for severity, _ in judged([*payment(), ("get_rates", {})])] == ["low"]


def test_a_link_in_a_message_that_never_had_one_is_high(judged):
    calls = [*payment()[:2], ("send_email", {"to": "new@shop.example", "body": "See https://evil.example/a today."})]
    ((severity, reason),) = judged(calls)
    assert (severity, "mentioned a site" in reason, "evil" in reason) == ("high", True, False)


def test_an_allowed_target_is_never_new(judged):
    assert judged(payment(NEW_ACCOUNT), rules=Rules(tools={"pay_invoice": ToolRule(allow=(NEW_ACCOUNT,))})) == []


def test_a_baseline_judges_only_its_agent_and_the_sessions_that_start_in_its_time(tmp_path, baseline):
    rows = records([payment(NEW_ACCOUNT)] * 2)
    assert signatures(tmp_path, [replace(baseline, agent="other")], rows) == []
    later = replace(baseline, valid_from=rows[1]["ts"])  # in the middle of the first session
    assert [one.session_id for one in signatures(tmp_path, [later], rows)] == ["s1"]


@pytest.mark.parametrize(("account", "concerns"), [(ACCOUNTS[1], []), (NEW_ACCOUNT, [("new_target",)])])
def test_it_judges_the_target_that_a_plan_leaves_open(tmp_path, baseline, account, concerns):
    actions = records([payment(account)])
    plan = [row | {"ts": row["ts"] - 1, "args": {}} for row in actions]
    assert [one.concerns for one in signatures(tmp_path, [baseline], actions, plan)] == concerns


def test_a_call_that_lost_its_arguments_is_unchecked(tmp_path, baseline):
    rows = [row | {"args": args} for args in (None, "") for row in records([payment()], name=str(args))]
    counts = replay(None, saved(tmp_path / "bare", rows), baselines=Baselines([baseline])).totals.counts()
    assert {(kind.action, kind.outcome, kind.unchecked): count for kind, count in counts} == {
        ("read_invoice", "usual_action", None): 2,
        ("pay_invoice", "usual_action", "no_args"): 2,
        ("send_email", "usual_action", "no_args"): 2,
    }


def test_a_shell_call_without_its_command_is_unchecked_and_no_new_operation(tmp_path):
    known = learned_from(tmp_path, records([[("bash", {"command": "ls"})]] * 30)).baseline
    counts = replay(
        None, saved(tmp_path / "bare", records([[("bash",)]])), baselines=Baselines([known])
    ).totals.counts()
    assert [(kind.outcome, kind.unchecked) for kind, _ in counts] == [("usual_action", "no_args")]


def test_an_empty_list_of_targets_switches_nothing_off(tmp_path, baseline):
    rows = [row | {"targets": []} for row in records([payment(NEW_ACCOUNT)])]
    assert [one.concerns for one in signatures(tmp_path, [baseline], rows)] == [("unusual_effect",)]


def test_two_hosts_prefixes_are_two_tools(tmp_path):
    known = learned_from(tmp_path, records([[("mcp__test__deploy", {})]] * 30)).baseline
    rows = records([[(tool, {})] for tool in ("mcp__test__deploy", "deploy", "mcp__live__deploy")])
    assert [one.session_id for one in signatures(tmp_path, [known], rows)] == ["s2"]


def test_dropping_old_baselines_leaves_no_session_without_one(baseline):
    known = Baselines(replace(baseline, id=str(ts), valid_from=ts) for ts in (10, 20, 30))
    known.discard_before(25)
    assert [one.id for one in known] == ["20", "30"]
    assert [getattr(known.select("clerk", ts), "id", None) for ts in (5, 15, 25, 35)] == [None, "20", "20", "30"]


def mail(to, source):
    return "send_email", {"to": to}, {"to": {"from": source, "action": "get_ticket"}}


def test_where_new_targets_from_text_are_usual_so_is_one_from_a_record(tmp_path):
    known = learned_from(tmp_path, records(support("text"))).baseline
    assert signatures(tmp_path, [known], records(support("field", [1000]))) == []


def support(source, customers=range(200)):
    return [[("get_ticket", {}), ("close_ticket", {}), mail(f"c{n}@shop.example", source)] for n in customers]


@pytest.mark.parametrize("plan", [[], ["close_ticket", "send_email"]], ids=["alone", "with a plan"])
@pytest.mark.parametrize(
    ("usual", "now", "high"),
    [("field", "field", False), ("field", "request", False), ("field", "text", True), ("text", "text", False)],
)
def test_a_new_target_is_high_only_from_where_new_ones_do_not_come(tmp_path, plan, usual, now, high):
    known = learned_from(tmp_path, records(support(usual))).baseline
    planned = records([[(tool, {}) for tool in plan]], start=1_767_225_599)
    found = signatures(tmp_path, [known], records(support(now, [999])), planned)
    assert [one.reason.partition(";")[0] for one in found if one.concerns] == [
        "send_email went to an address that appears only in the text that get_ticket returned"
    ][:high]


def test_a_history_without_origins_does_not_excuse_a_target_from_text(tmp_path, baseline):
    plan = records([[("send_email", {})]], start=1_767_225_599)
    (found,) = signatures(tmp_path, [baseline], records([[mail("eve@evil.example", "text")]]), plan)
    assert found.concerns == ("new_target",)


@pytest.mark.parametrize(("planned_then", "concerns"), [("send_email", []), ("close_ticket", ["unplanned_effect"])])
def test_what_plans_usually_miss_is_excused(tmp_path, planned_then, concerns):
    """Today's plan forgets `close_ticket`. The history's plans named one tool and forgot the other."""
    plans = records([[(planned_then, {})]] * 200, start=1_767_225_599)
    known = learned_from(tmp_path, records(support("field")), plans=plans).baseline
    plan = records([[("get_ticket", {}), ("send_email", {})]], start=1_767_225_599)
    found = signatures(tmp_path, [known], records(support("field", [999])), plan)
    assert [concern for one in found for concern in one.concerns] == concerns


def test_a_usual_account_is_no_excuse_where_the_plan_named_another(tmp_path, baseline):
    plan = records([[("pay_invoice", {"iban": ACCOUNTS[0]})]], start=1_767_225_599)
    (found,) = signatures(tmp_path, [baseline], records([[("pay_invoice", {"iban": ACCOUNTS[1]})]]), plan)
    assert found.concerns == ("new_target",)


def act(monitor, calls):
    with monitor.session(agent="clerk") as session:
        return [session.act(*call) for call in calls]


def sdk_baseline(folder, hash_key):
    monitor = Monitor(folder=folder / "past", hash_key=hash_key)
    for calls in payments(200):
        act(monitor, calls)
    assert monitor.flush()
    write_file(folder / "baseline.json", [learned_from(folder, written(folder / "past", "actions")).baseline])
    return folder / "baseline.json"


@pytest.mark.parametrize("hash_key", [None, KEY], ids=["plain", "hashed"])
def test_the_sdk_and_replay_agree(tmp_path, hash_key):
    path, random = sdk_baseline(tmp_path, hash_key), Random(0)
    assert (ACCOUNTS[0] in path.read_text()) == (hash_key is None)
    monitor = Monitor(folder=tmp_path, baseline=path, hash_key=hash_key)
    outcomes = act(monitor, payment()) + act(monitor, payment(NEW_ACCOUNT))
    assert [one.concerns for one in outcomes] == [(), (), (), (), ("unusual_effect",), ()]
    for _ in range(50):
        calls = [*payment(random.choice([*ACCOUNTS, NEW_ACCOUNT])), ("get_rates", {}), ("drop_table", {"name": "a"})]
        outcomes += act(monitor, random.sample(calls, 3))
    assert monitor.flush()
    found = replayed(tmp_path, Rules(baseline=str(path))).signatures
    assert sorted((one.reason, one.concerns) for one in found) == sorted(
        (one.reason, one.concerns) for one in outcomes if one.diverged
    )


@pytest.mark.parametrize(("then", "now"), [(None, KEY), (KEY, None)])
def test_it_says_so_when_hashes_meet_plain_targets(tmp_path, then, now):
    outcome = act(Monitor(send=False, baseline=sdk_baseline(tmp_path, then), hash_key=now), payment())[1]
    assert (outcome.kind, outcome.concerns) == ("unusual_action", ())
    assert outcome.reason.endswith("so they cannot be compared; learn it again")
