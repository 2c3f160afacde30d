"""What real instrumentations wrote for the agent of captures/record.py."""

import json
import random

import pytest

from tests.ingest.bodies import CAPTURES, JSON, as_protobuf, captured
from tests.ingest.intake import Intake, from_file

CALLS = {"read_invoice": {"path": "march.txt"}, "get_rates": {}, "pay": {"to": "acme", "amount": 12.5}}
NAMELESS = {"mcp", *(f"openinference_{name}" for name in ("anthropic", "llama_index", "openai", "smolagents"))}
NAMELESS.add("openllmetry_openai")
WITHOUT_ARGUMENTS = {"mcp"}

every_capture = pytest.mark.parametrize("name", sorted(path.name.partition(".")[0] for path in CAPTURES.glob("*.gz")))


@every_capture
def test_a_file_gives_each_call_once(name):
    values, problems, warnings = from_file(b"\n".join(captured(name)))
    actions = sorted(map(json.loads, values), key=lambda action: action["ts"])
    agent = None if name in NAMELESS else "clerk"
    expected = {tool: (agent, {} if name in WITHOUT_ARGUMENTS else args) for tool, args in CALLS.items()}
    if name.endswith("openai_agents"):
        expected |= {"escalate": ("clerk", {}), "pay": ("payer", CALLS["pay"])}
    if name.endswith("smolagents"):
        expected["final_answer"] = None, {"answer": "Done."}
    assert {action["action"]: (action.get("agent"), action.get("args", {})) for action in actions} == expected
    assert (len(actions), problems, warnings) == (len(expected), [], [])
    assert {(action["session_id"], len(action["trace_id"])) for action in actions} == {("run-1", 32)}
    assert {action.get("version") for action in actions} == {None if name.startswith("openllmetry") else "1.4"}
    assert [action["action"] for action in actions].index("pay") >= 2


@every_capture
def test_the_intake_agrees_with_the_file_whatever_the_order_the_repeats_and_the_restarts(name):
    requests = captured(name)
    expected = sorted(from_file(b"\n".join(requests))[0])
    intake = Intake()
    for request in requests:
        intake.post(as_protobuf(request))
        intake.wait(0.1)
    intake.finish()
    assert sorted(intake.values) == expected

    rng = random.Random(name)
    for _ in range(5):
        intake = Intake(JSON)
        for request in rng.sample(requests * 2, 2 * len(requests)):
            intake.post(request)
            intake.wait(0.1)
            if rng.random() < 0.3:
                intake.restart()
        intake.finish()
        assert sorted(intake.values) == expected
