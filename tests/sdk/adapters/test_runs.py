from pathlib import Path

from monitor.sdk.adapters.adapter import Adapter
from monitor.sdk.adapters.runs import ModelCall
from tests.sdk.adapters.bank import PAY, READ, STEAL


def test_a_run_that_release_0_2_0_paused_goes_on(monitor, findings):
    """Its last reply planned, read the bill, and waits for a person to approve a payment to another account."""
    run = Adapter(monitor, ask=True).restore((Path(__file__).parent / "run-v1.json").read_text())
    assert [run.admit(call).kind for call in (ModelCall("1", *READ), ModelCall("2", *STEAL))] == ["run", "ask"]
    assert run.admit(ModelCall("2", *STEAL), approved=True).kind == "run" and not run.decided("ask")
    calls = [ModelCall("3", *STEAL), ModelCall("4", *PAY)]
    run.take_reply([], calls)
    assert [run.admit(call).kind for call in calls] == ["ask", "run"]
    assert monitor.flush() and len(findings().actions) == 3
