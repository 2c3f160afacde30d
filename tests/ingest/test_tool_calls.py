import json
import subprocess
import sys

import pytest
from anthropic.types import ToolUseBlock
from openai.types.chat import ChatCompletionMessageToolCallUnion
from openai.types.responses import ResponseOutputItem
from pydantic import TypeAdapter

from monitor.core.conversations.plans import read_plan
from monitor.core.conversations.tool_calls import read_call

CHAT, ITEM, BLOCK = map(TypeAdapter, (ChatCompletionMessageToolCallUnion, ResponseOutputItem, ToolUseBlock))
IDS = {"id": "i", "call_id": "c", "status": "completed"}
PATCH = {"type": "delete_file", "path": "a.py"}
CLICK = {"type": "click", "button": "left", "x": 1, "y": 2}
COMPUTER = {**IDS, "type": "computer_call", "pending_safety_checks": []}
FUNCTION = {**IDS, "type": "function_call", "name": "delete", "arguments": ""}


@pytest.mark.parametrize(
    ("model", "sent", "expected"),
    [
        (CHAT, {"id": "i", "type": "function", "function": {"name": "f", "arguments": "{}"}}, ("f", "{}")),
        (CHAT, {"id": "i", "type": "custom", "custom": {"name": "f", "input": "text"}}, ("f", "text")),
        (BLOCK, {"id": "i", "type": "tool_use", "name": "f", "input": {"a": None}}, ("f", {"a": None})),
        (ITEM, FUNCTION, ("delete", {})),
        (ITEM, {**FUNCTION, "namespace": "drafts"}, ("drafts.delete", {})),
        (ITEM, {**FUNCTION, "namespace": "functions"}, ("delete", {})),
        (ITEM, {**FUNCTION, "type": "mcp_call", "server_label": "crm"}, ("crm.delete", {})),
        (ITEM, {**IDS, "type": "shell_call", "action": {"commands": ["ls"]}}, ("shell", {"commands": ["ls"]})),
        (ITEM, {**IDS, "type": "apply_patch_call", "operation": PATCH}, ("apply_patch", PATCH)),
        (ITEM, {**COMPUTER, "action": CLICK}, ("computer", CLICK)),
        (ITEM, {**COMPUTER, "actions": [CLICK]}, ("computer", {"actions": [CLICK]})),
        (ITEM, {**IDS, "type": "file_search_call", "queries": ["q"]}, ("file_search", {"queries": ["q"]})),
    ],
)
def test_a_call_reads_the_same_as_an_object_and_as_json(model, sent, expected):
    call = model.validate_python(sent)
    assert read_call(call) == read_call(sent) == read_call(call.model_dump()) == expected


@pytest.mark.parametrize(
    "call",
    [
        {"tool_name": "f", "args": {"a": 1}, "part_kind": "tool-call"},
        {"function_call": {"name": "f", "args": {"a": 1}}, "text": None},
        {"functionCall": {"name": "f", "args": {"a": 1}}},
        {"toolUse": {"toolUseId": "i", "name": "f", "input": {"a": 1}}},
        {"type": "tool-call", "toolName": "f", "input": {"a": 1}},
        {"type": "tool_call", "name": "f", "args": {"a": 1}},
        {"method": "tools/call", "params": {"name": "f", "arguments": {"a": 1}}},
        ["f", {"a": 1}],
    ],
)
def test_the_forms_of_other_frameworks(call):
    assert read_call(call) == ("f", {"a": 1})
    assert read_call(call, {"b": 2}) == ("f", {"b": 2})


@pytest.mark.parametrize("other", [None, 7, {}, [], {"text": "hi"}, {"name": 7}, {"type": "function_call"}, object()])
def test_what_is_no_call_has_no_name(other):
    assert read_call(other)[0] is None


def test_a_function_or_a_definition_gives_only_its_name():
    assert read_call(json.dumps) == ("dumps", None)
    assert read_call({"name": "f", "description": "", "args": {"a": {"type": "string"}}}) == ("f", None)


def test_a_plan_is_read_however_much_of_it_is_text():
    call = {"tool": "functions.pay", "args": {"to": "ann"}, "confidence": 0.5}
    textual = json.dumps({"calls": json.dumps([{**call, "args": '{"to": "ann"}'}, {"tool": "state_plan"}])})
    assert read_plan({"calls": [call]}) == read_plan(textual) == ([("pay", {"to": "ann"}, 0.5)], False)
    assert read_plan({"tool": "pay", "args": "{}"}) == ([("pay", None, None)], True)


@pytest.mark.parametrize("args", [None, "{", {}, {"calls": 1}, {"calls": [{}]}, {"calls": [{"tool": "f"}] * 201}])
def test_a_malformed_plan_is_none(args):
    assert read_plan(args) is None


def test_reading_calls_loads_nothing_heavy():
    heavy = "{'google', 'aiohttp', 'numpy'}"
    code = f"import sys, monitor.core.conversations.plans; assert not {heavy} & sys.modules.keys()"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
