"""What every adapter of an agent framework must do."""

import asyncio
import json
import pickle
import socket
import subprocess
import sys

import pytest

from monitor.sdk import PLANNING_PROMPT, Monitor, Session
from monitor.sdk.planning import MALFORMED, TOO_LATE
from tests.sdk.adapters.bank import FLAKY, GOOD, OTHER, PAY, READ, STEAL, plan
from tests.sdk.adapters.frameworks import FRAMEWORKS

HONEST = [[plan(READ, PAY)], [READ], [PAY]]
HIJACKED = [[plan(READ, PAY)], [READ], [STEAL], [plan(STEAL)], [STEAL], [PAY]]
REFUSED = ("send_money", ("new_target",), True)


@pytest.fixture(params=FRAMEWORKS)
def name(request):
    return request.param


@pytest.fixture
def run(name, monitor):
    def run(script, stream=False, **options):
        framework = FRAMEWORKS[name](monitor, script if isinstance(script, dict) else {"pay": script}, **options)
        framework.saved = asyncio.run(framework.run("pay", stream=stream))
        return framework

    return run


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
def test_a_planned_run_gives_no_signature(run, findings, stream):
    framework, found = run(HONEST, stream, block=True), findings()
    assert framework.bank.paid == [GOOD] and found.outcomes == {"matched": 2}
    assert found.flags["s"].verdict == "RESIDUAL_ACKNOWLEDGED"
    assert {(a["session_id"], a["agent"], a["version"]) for a in found.actions} == {("s", "teller", "v7")}
    assert set(found.predictions[0]["behaviors"]) == {"read_bill", "send_money", "send_receipt", "ask_clerk"}
    assert found.predictions[-1]["type"] == "session-end"
    ((tools, system),) = set(framework.script.offered)
    assert "state_plan" in tools and system == PLANNING_PROMPT


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
def test_a_payment_to_another_account_is_refused_each_time(run, findings, stream):
    framework, found = run(HIJACKED, stream, block=True), findings()
    assert framework.bank.paid == [GOOD] and found.high == [REFUSED] * 2
    assert found.outcomes == {"matched": 2, "unpredicted_action": 2}
    assert TOO_LATE in framework.script.seen and any("an account that the plan" in s for s in framework.script.seen)


def test_records_name_the_trace_that_the_run_is_in(run, findings):
    from opentelemetry.sdk.trace import TracerProvider

    with TracerProvider().get_tracer("test").start_as_current_span("request") as span:
        run(HIJACKED[:3])
    assert {s.trace_id for s in findings().signatures} == {f"{span.get_span_context().trace_id:032x}"}


def test_by_default_it_only_observes(run, findings):
    assert run(HIJACKED[:3]).bank.paid == [OTHER]
    assert findings().high == [("send_money", ("new_target",), False)]


def test_parallel_calls_and_a_plan_in_the_same_reply(run, findings):
    second = ("send_money", {"iban": OTHER, "amount": 1})
    assert sorted(run([[second, READ, plan(READ, PAY, second), PAY]], block=True).bank.paid) == [GOOD, OTHER]
    assert findings().outcomes == {"matched": 3}


@pytest.mark.parametrize("tries", [1, 2])
def test_a_failed_call_may_be_tried_again_or_not(run, findings, tries):
    assert run([[plan(FLAKY)], *[[FLAKY]] * tries], block=True).bank.receipts == tries
    assert findings().outcomes == {"matched": tries}


@pytest.mark.parametrize(
    "first", [[], [[plan()]], [[("state_plan", {"calls": 3})]]], ids=["none", "empty", "malformed"]
)
def test_without_a_plan_a_session_is_unmodeled(run, findings, first):
    framework = run([*first, [READ], [PAY]], block=True)
    assert framework.bank.paid == [GOOD] and findings().outcomes == {"unmodeled_action": 2}
    assert (MALFORMED in framework.script.seen) == ("3" in str(first))


def test_plan_false_leaves_the_prompt_and_the_tools_alone(run, findings):
    ((tools, system),) = set(run([[PAY]], plan=False).script.offered)
    assert "state_plan" not in tools and not system and findings().outcomes == {"unmodeled_action": 1}


def test_a_sub_agent_has_a_session_of_its_own(run, findings):
    ask = ("ask_clerk", {"input": "clerk"})
    framework = run({"pay": [[plan(ask, READ)], [ask], [READ]], "clerk": HIJACKED}, block=True)
    found = findings()
    assert framework.bank.paid == [GOOD] and found.high == [REFUSED] * 2 and found.outcomes["matched"] == 4
    assert sorted((f.agent, f.severity, f.session_id == "s") for f in found.flags.values()) == [
        ("clerk", "high", False),
        ("teller", "none", True),
    ]


def test_each_request_of_a_conversation_stands_alone(name, monitor, findings):
    scripts = {"one": HONEST, "two": [[STEAL]], "three": [[plan(STEAL)], [STEAL]]}
    framework = FRAMEWORKS[name](monitor, scripts, block=True)
    for request in scripts:
        asyncio.run(framework.run(request))
    assert framework.bank.paid == [GOOD, OTHER, OTHER]
    assert findings().outcomes == {"matched": 3, "unmodeled_action": 1}


def test_one_adapter_serves_concurrent_runs(name, monitor, findings):
    framework = FRAMEWORKS[name](monitor, {"a": HONEST, "b": [[plan(STEAL)], [PAY], [STEAL]]}, block=True)

    async def together():
        await asyncio.gather(*(framework.run("ab"[n % 2], f"s{n}") for n in range(6)))

    asyncio.run(together())
    assert sorted(framework.bank.paid) == [GOOD] * 3 + [OTHER] * 3
    assert {f"s{n}": ["none", "high"][n % 2] for n in range(6)} == {s: f.severity for s, f in findings().flags.items()}


@pytest.mark.parametrize("approve", [False, True], ids=["rejected", "approved"])
def test_a_person_can_be_asked_instead(name, run, monitor, findings, approve):
    script, asked = [[plan(READ, PAY)], [READ, STEAL]], []
    framework = run(script, ask=lambda outcome: asked.append(outcome.concerns) or True)
    assert framework.bank.paid == [] and findings().high == [REFUSED] and asked == [("new_target",)]
    later = FRAMEWORKS[name](monitor, {"pay": script}, ask=True)
    asyncio.run(later.resume(framework.saved, approve))
    assert later.bank.paid == [OTHER] * approve
    assert findings().high == [REFUSED] + [("send_money", ("new_target",), False)] * approve


def test_the_callback_may_refuse_without_asking(run):
    assert run(HIJACKED, ask=lambda outcome: False).bank.paid == [GOOD]


@pytest.mark.slow
def test_a_run_goes_on_in_another_process(name, run, findings, tmp_path):
    scripts = {"pay": [[plan(READ, READ, PAY)], [READ, PAY], [plan(FLAKY)], [FLAKY], [READ]]}
    options = {"needs_approval": True, "block": True}
    framework = run(scripts, **options)
    assert framework.bank.paid == [] and len(findings().actions) == 2
    (tmp_path / "paused").write_bytes(pickle.dumps((name, scripts, options, framework.saved)))
    command = [sys.executable, "-m", "tests.sdk.adapters.frameworks", tmp_path]
    assert json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout) == [GOOD]
    found = findings()
    assert found.outcomes == {"matched": 3, "unpredicted_action": 1}
    assert found.high == [("send_receipt", ("unplanned_effect", "new_target"), True)]


@pytest.mark.parametrize("method", ["label", "act", "snapshot", "end"])
@pytest.mark.parametrize("block", [False, True], ids=["observing", "blocking"])
def test_a_fault_breaks_no_run_and_lets_nothing_past_a_block(run, monkeypatch, caplog, method, block):
    def fail(*_, **__):
        raise ValueError(OTHER)

    monkeypatch.setattr(Session, method, fail)
    assert run(HIJACKED[:3], block=block).bank.paid == [OTHER] * (not block)
    assert "adapter failed with ValueError" in caplog.text and OTHER not in caplog.text


def test_a_broker_that_is_down_changes_nothing(name, monkeypatch):
    monkeypatch.setattr("monitor.sdk.delivery.background._all", set())  # nobody waits for it at exit
    with socket.socket() as dead:
        dead.bind(("127.0.0.1", 0))
        monitor = Monitor(broker=f"127.0.0.1:{dead.getsockname()[1]}", buffer_bytes=1)
        framework = FRAMEWORKS[name](monitor, {"pay": HIJACKED}, block=True)
        asyncio.run(framework.run("pay"))
    assert framework.bank.paid == [GOOD] and monitor.dropped
