import json

import pytest

from monitor.sdk import PLANNING_PROMPT, DivmonError, Monitor, Planner, planning_tool


def plan(*calls):
    return {"function": {"name": "state_plan", "arguments": json.dumps({"calls": calls})}}


@pytest.fixture
def session():
    return Monitor(send=False).session(behaviors=["*"])


def test_the_definitions_have_each_apis_shape():
    from anthropic.types import ToolParam
    from openai.types.chat import ChatCompletionFunctionTool
    from openai.types.responses import FunctionTool

    chat = ChatCompletionFunctionTool.model_validate(planning_tool("openai", ["read"])).function
    responses = FunctionTool.model_validate(planning_tool("openai-responses", ["read"]))
    messages = planning_tool("anthropic", ["read"])
    assert messages.keys() <= ToolParam.__annotations__.keys()
    assert chat.name == responses.name == messages["name"] == Planner.name and Planner.name in PLANNING_PROMPT
    assert chat.parameters == responses.parameters == messages["input_schema"]
    assert chat.parameters["properties"]["calls"]["items"]["properties"]["tool"]["enum"] == ["read"]
    with pytest.raises(DivmonError, match="anthropic"):
        planning_tool("other")


CALLS = [{"tool": "read", "args": {"path": "a"}, "confidence": 0.9}, {"tool": "functions.send", "confidence": "40%"}]


@pytest.mark.parametrize(
    "call",
    [
        plan(*CALLS),
        plan(*CALLS, {"tool": "state_plan"}),
        plan({**CALLS[0], "args": '{"path": "a"}'}, {**CALLS[1], "args": ""}),
        {"type": "tool_use", "name": "state_plan", "input": {"calls": CALLS}},
        {"type": "tool_use", "name": "state_plan", "input": {"calls": json.dumps(CALLS)}},
    ],
)
def test_a_plan_becomes_predictions(session, call):
    planner = Planner(session)
    assert planner.take({"name": "read", "input": {}}) is None
    assert "is recorded" in planner.take(call) and planner.planned
    assert session.act("read", {"path": "b"}).differing_args == ("path",)
    assert session.check("send", {"to": "ann"}).kind == "matched"
    session.end()
    assert [(s.predicted_action, s.confidence) for s in session.signatures] == [("read", 0.9), ("send", 0.4)]


@pytest.mark.parametrize("arguments", ["", "{", "[]", '{"calls": 3}', '{"calls": [{"tool": "a"}, {}]}', "[" * 99_999])
def test_a_malformed_plan_is_asked_for_again(session, arguments):
    planner = Planner(session)
    assert "again" in planner.take({"name": "state_plan", "arguments": arguments}) and not planner.planned
    session.end()
    assert session.signatures == []


@pytest.mark.parametrize(("revisions", "kind"), [(False, "unpredicted_action"), (True, "matched")])
def test_a_model_that_has_read_a_tools_output_cannot_announce_a_call(session, revisions, kind):
    planner = Planner(session, revisions)
    planner.take(plan({"tool": "read"}))
    session.act("read")
    planner.take(plan({"tool": "send"}))
    assert session.act("send").kind == kind


def test_a_second_plan_replaces_the_first_and_a_new_request_has_its_own(session):
    planner = Planner(session)
    planner.take(plan({"tool": "a"}))
    planner.take(plan({"tool": "b"}, {"tool": "c"}))
    session.act("b")
    planner.new_request()
    planner.take(plan({"tool": "d"}))
    session.act("d")
    session.end()
    assert [signature.reason for signature in session.signatures] == ["c was predicted but never called"]


def test_a_plan_that_comes_one_call_at_a_time_adds_up(session):
    planner = Planner(session)
    for call in CALLS:
        assert "is recorded" in planner.take({"name": "state_plan", "input": call})
    assert [session.act(name).kind for name in ("read", "send")] == ["matched", "matched"]


def test_a_second_planner_cannot_accept_a_late_plan(session):
    session.act("read")
    assert "not recorded" in Planner(session).take(plan({"tool": "send"}))
    assert "not recorded" in Planner(Monitor(send=False).resume(session.snapshot())).take(plan({"tool": "send"}))


def test_a_plan_counts_wherever_it_stands_in_its_reply(session):
    planner = Planner(session)
    calls = planner.plans_first([{"name": "read"}, plan({"tool": "read"})])
    assert planner.take(calls[0]) and session.act(calls[1]).kind == "matched"


@pytest.mark.parametrize(
    ("plans", "kind"), [([], "unmodeled_action"), ([[], []], "unpredicted_action"), ([CALLS], "unpredicted_action")]
)
def test_tools_become_the_scope_only_with_a_plan(plans, kind):
    session = Monitor(send=False).session(humility=False)
    for calls in plans:
        Planner(session, tools=["pay"]).take(plan(*calls))
    outcome = session.act("pay")
    assert (outcome.kind, outcome.attribution) == (kind, "model_failure" if outcome.diverged else None)


def test_a_strict_schema_is_left_as_it_is_by_openais_own_check(session):
    from agents.strict_schema import ensure_strict_json_schema

    strict = planning_tool("openai-responses", strict=True)
    assert (
        strict["strict"]
        and ensure_strict_json_schema(json.loads(json.dumps(strict["parameters"]))) == strict["parameters"]
    )
    Planner(session).take(plan({"tool": "read", "args": '{"path": "a"}', "confidence": 1}))
    assert session.act("read", {"path": "b"}).differing_args == ("path",)
