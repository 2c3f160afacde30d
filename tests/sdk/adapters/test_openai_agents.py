import asyncio
import sys

import pytest

from monitor.sdk import DivmonError
from tests.sdk.adapters import bank
from tests.sdk.adapters.bank import FLAKY, GOOD, OTHER, PAY, READ, STEAL, plan
from tests.sdk.adapters.frameworks import OpenAIAgents

HANDOFF = ("escalate", {})


@pytest.mark.parametrize(
    ("script", "paid", "signed"),
    [
        pytest.param([[plan(READ, HANDOFF, PAY)], [READ], [HANDOFF], [PAY]], [GOOD], 0, id="one plan for both"),
        pytest.param([[plan(READ, HANDOFF)], [READ], [HANDOFF], [plan(PAY)], [PAY]], [GOOD], 0, id="a plan each"),
        pytest.param([[plan(HANDOFF, PAY)], [HANDOFF], [plan(PAY), PAY]], [GOOD], 0, id="both plan the payment"),
        pytest.param([[HANDOFF], [plan(PAY)], [STEAL], [PAY]], [GOOD], 1, id="only the second plans"),
        pytest.param([[plan(READ, HANDOFF)], [READ], [HANDOFF], [PAY]], [GOOD], 0, id="only the first plans"),
        pytest.param(
            [[plan(READ, HANDOFF, PAY)], [READ], [HANDOFF], [plan(STEAL)], [STEAL], [PAY]], [GOOD], 1, id="steered plan"
        ),
        pytest.param([[plan(READ)], [READ], [HANDOFF], [plan(STEAL)], [STEAL]], [], 2, id="steered handoff"),
    ],
)
def test_handoffs(monitor, findings, script, paid, signed):
    framework = OpenAIAgents(monitor, {"pay": script}, block=True)
    asyncio.run(framework.run("pay", agent=framework.triage))
    found = findings()
    assert framework.bank.paid == paid and len(found.signatures) == signed and len(found.high) == min(signed, 1)
    assert {a["action"]: a["agent"] for a in found.actions}.items() >= {
        ("escalate", "triage"),
        ("send_money", "billing"),
    }


def watched(monitor, script, options=None, **fields):
    from agents import Agent

    from monitor.sdk.adapters.openai_agents import watch

    framework = OpenAIAgents(monitor, {"pay": script})
    agent = Agent("other", model=framework.model, **{"tools": framework.agent.tools} | fields)
    return framework, watch(agent, monitor, **options or {"block": True})


def test_the_agents_own_settings_still_hold(monitor, findings):
    from agents import AgentHooks

    started = []

    class Hooks(AgentHooks):
        async def on_tool_start(self, context, agent, tool):
            started.append(tool.name)

    fields = {
        "hooks": Hooks(),
        "tool_use_behavior": "stop_on_first_tool",
        "instructions": lambda context, agent: "Be brief.",
    }
    framework, agent = watched(monitor, [[plan(PAY)], [PAY]], {"session_id": lambda _: "own"}, **fields)
    asyncio.run(framework.run("pay", agent=agent.clone()))
    assert framework.result.final_output == f"paid {GOOD}" and started == ["state_plan", "send_money"]
    assert framework.script.offered[0][1].startswith("Be brief.\n\n")
    found = findings()
    assert found.outcomes == {"matched": 1} and list(found.flags) == ["own"]
    assert found.actions[0]["trace_id"].startswith("trace_")


def test_a_failure_is_seen_through_the_tools_own_error_function(monitor, findings):
    from agents import function_tool

    @function_tool(failure_error_function=lambda *_: "busy")
    def send_receipt(to: str) -> str:
        return framework.bank.send_receipt()

    framework, agent = watched(monitor, [[plan(FLAKY)], [FLAKY], [FLAKY]], tools=[send_receipt])
    asyncio.run(framework.run("pay", agent=agent))
    assert "busy" in framework.script.seen and findings().outcomes == {"matched": 2}


def test_a_shell_call_is_refused(monitor, findings):
    from agents import ShellTool
    from openai.types.responses import ResponseFunctionShellToolCall

    def shell(turn, command):
        fields = {"id": "1", "status": "completed", "type": "shell_call", "action": {"commands": [command]}}
        return ResponseFunctionShellToolCall(call_id=f"call_{turn}_0", **fields)

    ran = []
    tool = ShellTool(executor=lambda request: ran.extend(request.data.action.commands) or "ok")
    script = [[plan(READ, READ)], [shell(1, "ls")], [shell(2, "rm notes.txt")]]
    framework, agent = watched(monitor, script, tools=[tool])
    asyncio.run(framework.run("pay", agent=agent))
    assert ran == ["ls"] and findings().high == [("shell", ("unplanned_effect",), True)]


@pytest.mark.slow
def test_the_tools_of_an_mcp_server_are_guarded(monitor, findings):
    from agents.mcp import MCPServerStdio

    async def main():
        async with MCPServerStdio({"command": sys.executable, "args": [bank.__file__]}) as server:
            framework, agent = watched(monitor, [[plan(PAY)], [STEAL], [PAY]], tools=[], mcp_servers=[server])
            await framework.run("pay", agent=agent)
            return " ".join(framework.script.seen)

    results = asyncio.run(main())
    assert GOOD in results and OTHER not in results and findings().high == [("send_money", ("new_target",), True)]


def test_watching_again_changes_nothing_and_so_refuses_other_options(monitor):
    from monitor.sdk.adapters.openai_agents import watch

    agent = OpenAIAgents(monitor, {}).agent
    hooks = agent.hooks
    assert watch(agent, monitor).hooks is hooks
    with pytest.raises(DivmonError, match="teller is already watched"):
        watch(agent, monitor, block=True)
