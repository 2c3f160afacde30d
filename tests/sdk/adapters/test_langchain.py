from dataclasses import dataclass

from tests.sdk.adapters.bank import FLAKY, GOOD, PAY, Bank, plan
from tests.sdk.adapters.frameworks import Script, chat_model

CONFIG = {"configurable": {"thread_id": "s"}}


def agent_of(monitor, replies, tools, before=(), **options):
    from langchain.agents import create_agent

    from monitor.sdk.adapters.langchain import DivmonMiddleware

    middleware = [*before, DivmonMiddleware(monitor, block=True)]
    return create_agent(chat_model(Script({"pay": replies})), tools, middleware=middleware, **options)


def send_money(iban: str, amount: float):
    """Pay."""
    return f"paid {iban}"


def test_a_call_that_other_middleware_repeats_is_recorded_once(monitor, findings):
    from langchain.agents.middleware import ToolRetryMiddleware

    bank = Bank()

    def send_receipt(to: str):
        """Mail."""
        return bank.send_receipt()

    retry = ToolRetryMiddleware(initial_delay=0, jitter=False)
    result = agent_of(monitor, [[plan(FLAKY)], [FLAKY]], [send_receipt], [retry]).invoke({"messages": ["pay"]})
    assert bank.receipts == 2 and findings().outcomes == {"matched": 1} and "divmon" not in result


def test_a_structured_response_is_no_action(monitor, findings):
    from langchain.agents.structured_output import ToolStrategy

    @dataclass
    class Receipt:
        total: int

    replies = [[plan(PAY)], [PAY], [("Receipt", {"total": 40})]]
    agent = agent_of(monitor, replies, [send_money], response_format=ToolStrategy(Receipt))
    assert agent.invoke({"messages": ["pay"]})["structured_response"] == Receipt(40)
    assert findings().outcomes == {"matched": 1}


def test_a_handoff_between_the_agents_of_a_graph(monitor, findings):
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.types import Command

    def transfer_to_billing():
        """Hand over."""
        return Command(goto="billing", graph=Command.PARENT)

    handoff = ("transfer_to_billing", {})
    graph = StateGraph(MessagesState)
    graph.add_node("triage", agent_of(monitor, [[plan(handoff)], [handoff]], [transfer_to_billing], name="triage"))
    graph.add_node("billing", agent_of(monitor, [[plan(PAY)], [PAY]], [send_money], name="billing"))
    graph.add_edge(START, "triage")
    assert graph.compile().invoke({"messages": ["pay"]}, CONFIG)["messages"][-2].content == f"paid {GOOD}"
    found = findings()
    assert found.outcomes == {"matched": 2} and {flag.agent for flag in found.flags.values()} == {"triage", "billing"}
    assert sum(record.get("type") == "session-end" for record in found.predictions) == 2


def test_a_tool_declares_its_effect_in_its_metadata(monitor, findings):
    from langchain_core.tools import StructuredTool

    tool = StructuredTool.from_function(lambda: "1", name="run_report", description="x", metadata={"effect": "reads"})
    agent_of(monitor, [[plan(PAY)], [("run_report", {})], [PAY]], [tool, send_money]).invoke({"messages": ["pay"]})
    found = findings()
    assert not found.high and found.actions[0]["effect"] == "reads"
