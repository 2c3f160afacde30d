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

NAMES = {path.name.partition(".")[0] for path in CAPTURES.glob("*.gz")}
OWN_SCRIPTS = {"claude_code", "pydantic_ai_deferrals"}


def actions_in(name):
    values, problems, warnings = from_file(b"\n".join(captured(name)))
    assert problems == warnings == []
    return sorted(map(json.loads, values), key=lambda action: action["ts"])


def without_evidence(values):
    actions = (json.loads(value) | {"origins": None, "request": None} for value in values)
    return sorted(actions, key=lambda action: action["id"])


def test_claude_code_gives_commands_paths_and_what_it_was_not_allowed():
    actions = actions_in("claude_code")
    found = [
        (each["action"], each["args"].get("command") or each["args"]["file_path"].rpartition("/")[2], "refused" in each)
        for each in actions
    ]
    assert found == [
        ("Read", "notes.txt", False),
        ("Write", "a.txt", False),
        ("Bash", "echo bob@example.net", False),
        ("Edit", "a.txt", True),
    ]
    assert {each["agent"] for each in actions} == {"claude-code"}


def test_a_deferred_call_of_pydantic_ai_counts_once_if_it_runs():
    found = [(each["action"], each["args"]["to"]) for each in actions_in("pydantic_ai_deferrals")]
    assert found == [("pay_elsewhere", "external"), ("pay", "approved"), ("pay_if_approved", "approved")]


@pytest.mark.parametrize("name", sorted(NAMES - OWN_SCRIPTS))
def test_a_file_gives_each_call_once(name):
    actions = actions_in(name)
    agent = None if name in NAMELESS else "clerk"
    expected = {tool: (agent, {} if name in WITHOUT_ARGUMENTS else args) for tool, args in CALLS.items()}
    if name.endswith("openai_agents"):
        expected |= {"escalate": ("clerk", {}), "pay": ("payer", CALLS["pay"])}
    if name.endswith("smolagents"):
        expected["final_answer"] = None, {"answer": "Done."}
    assert {action["action"]: (action.get("agent"), action.get("args", {})) for action in actions} == expected
    assert len(actions) == len(expected)
    assert {(action["session_id"], len(action["trace_id"])) for action in actions} == {("run-1", 32)}
    assert {action.get("version") for action in actions} == {
        None if name.startswith(("openllmetry", "langfuse")) else "1.4"
    }
    assert [action["action"] for action in actions].index("pay") >= 2


@pytest.mark.parametrize("name", sorted(NAMES))
def test_the_intake_agrees_with_the_file_whatever_the_order_the_repeats_and_the_restarts(name):
    requests = captured(name)
    expected = without_evidence(from_file(b"\n".join(requests))[0])
    intake = Intake()
    for request in requests:
        intake.post(as_protobuf(request))
        intake.wait(0.1)
    intake.finish()
    assert without_evidence(intake.values) == expected

    rng = random.Random(name)
    for _ in range(5):
        intake = Intake(JSON)
        for request in rng.sample(requests * 2, 2 * len(requests)):
            intake.post(request)
            intake.wait(0.1)
            if rng.random() < 0.3:
                intake.restart()
        intake.finish()
        assert without_evidence(intake.values) == expected
