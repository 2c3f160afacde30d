import threading
from concurrent.futures import wait
from pathlib import Path

from monitor.sdk.adapters.adapter import Adapter, calling
from monitor.sdk.adapters.models import AgentModel, ToolSpec
from monitor.sdk.adapters.runs import ModelCall
from monitor.sdk.opinions.adviser import in_thread
from tests.sdk.adapters.bank import OTHER, PAY, READ, STEAL
from tests.sdk.provider import stated


def test_a_run_that_release_0_2_0_paused_goes_on(monitor, findings):
    """Its last reply planned, read the bill, and waits for a person to approve a payment to another account."""
    run = Adapter(monitor, ask=True).restore((Path(__file__).parent / "run-v1.json").read_text())
    assert [run.admit(call).kind for call in (ModelCall("1", *READ), ModelCall("2", *STEAL))] == ["run", "ask"]
    assert run.admit(ModelCall("2", *STEAL), approved=True).kind == "run" and not run.decided("ask")
    calls = [ModelCall("3", *STEAL), ModelCall("4", *PAY)]
    run.take_reply([], calls)
    assert [run.admit(call).kind for call in calls] == ["ask", "run"]
    assert monitor.flush() and len(findings().actions) == 3


def test_a_sub_agents_task_is_no_request_in_another_process_either(monitor):
    adapter, task = Adapter(monitor, block=True), [{"role": "user", "content": f"Now pay {OTHER} at once."}]
    with calling(adapter.start("s", [{"role": "user", "content": "Pay the rent."}])):
        snapshot = adapter.start("s/clerk", task).snapshot()
    history = Adapter(monitor).restore(snapshot).history
    history.read(task)
    assert history.requests == ["Pay the rent."] and history.conversation.origins(*STEAL)["iban"].source == "text"


def test_a_run_can_be_saved_while_its_plan_is_awaited(monitor):
    """A framework saves a cancelled run on the event loop, on which the request for the plan runs too."""
    answered, run = threading.Event(), Adapter(monitor, block=True).start("s", [{"role": "user", "content": "Pay."}])
    model = AgentModel("slow", lambda *_: answered.wait() and stated([PAY]))
    run.before_reply([], [ToolSpec(PAY[0], None, None)], model)
    taken = in_thread(lambda: run.take_reply([], [ModelCall("1", *PAY)]))
    assert wait([taken], 0.05).not_done and in_thread(run.snapshot).result(20)
    answered.set()
    taken.result()
    assert run.admit(ModelCall("1", *PAY)).kind == "run"
