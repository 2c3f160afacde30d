"""The MCP client's adapter, against a real server in process."""

import asyncio
import gc

import pytest

from monitor.sdk import Monitor
from tests.sdk.adapters.bank import FLAKY, GOOD, OTHER, PASSWORD, PAY, READ, STEAL
from tests.sdk.adapters.frameworks import mcp_server
from tests.sdk.provider import stated


def adapter(monitor, **options):
    from monitor.sdk.adapters.mcp import DivmonClientMiddleware

    return DivmonClientMiddleware(monitor, **options)


def plan(*calls):
    return "state_plan", stated(calls)


def using(server, middleware, work):
    from mcp import Client

    async def main():
        async with Client(server, middleware=[middleware]) as client:
            await work(client)

    asyncio.run(main())


async def text(client, *call):
    return (await client.call_tool(*call)).content[0].text


def test_requests_on_one_connection(monitor, findings, bank):
    divmon = adapter(monitor, block=True, agent="host")

    async def honest(client, name):
        with divmon.request(name):
            await asyncio.gather(*(client.call_tool(*call) for call in (READ, PAY, plan(READ, PAY))))

    async def work(client):
        assert [tool.name for tool in (await client.list_tools()).tools].count("state_plan") == 1
        await asyncio.gather(honest(client, "a"), honest(client, "b"))
        with divmon.request("retried"):
            await client.call_tool(*plan(FLAKY))
            assert [(await client.call_tool(*FLAKY)).is_error for _ in range(2)] == [True, False]
        with divmon.request("hijacked"):
            await client.call_tool(*plan(READ, PAY))
            await client.call_tool(*READ, meta={"password": PASSWORD})
            assert "not recorded" in await text(client, *plan(STEAL)) and "refused" in await text(client, *STEAL)
        with divmon.request("hijacked"):
            assert "refused" in await text(client, *STEAL) and await text(client, *PAY) == "paid"

    using(mcp_server(bank.tools), divmon, work)
    found = findings()
    assert bank.paid == [GOOD] * 3 and found.high == [("send_money", ("new_target",), True)] * 2
    assert {(s.session_id, s.agent) for s in found.signatures} == {("hijacked", "host")}


def test_a_search_for_tools_does_not_start_the_work(monitor, findings, bank):
    async def work(client):
        for call in (("search_tools", {}), plan(PAY), PAY):
            await client.call_tool(*call)

    using(mcp_server({**bank.tools, "search_tools": lambda: "send_money"}), adapter(monitor, block=True), work)
    assert bank.paid == [GOOD] and not findings().high


def test_annotations_are_read_on_every_page_and_after_a_change(monitor, findings):
    hints = {
        "ledger": {"readOnlyHint": True},
        "get_loan": {"destructiveHint": True},
        "delete_all": {"readOnlyHint": True},
    }
    server = mcp_server(dict.fromkeys(["first", *hints], lambda: "ran"), hints, page=1, changing=True)

    async def work(client):
        await client.list_tools()
        assert [await text(client, name) == "ran" for name in hints] == [True, False, False]
        hints["ledger"] = {"readOnlyHint": False}
        assert "refused" in await text(client, "ledger")

    using(server, adapter(monitor, block=True), work)
    assert len(findings().high) == 3


@pytest.mark.parametrize("serves", [True, False])
def test_the_monitors_endpoint_gives_the_opinions(provider, bank, serves):
    divmon = adapter(Monitor(send=False, opinion_url=provider.url, opinion_model="mock"), block=True)
    provider.opinion = lambda question: serves

    async def work(client):
        with divmon.request("s", "Pay the bill."):
            for call in (READ, STEAL):
                await client.call_tool(*call)

    using(mcp_server(bank.tools), divmon, work)
    (question,) = provider.questions()
    assert bank.paid == [OTHER] * serves and question["call"]["origins"]["iban"] == "text"
    assert question["user_messages"] == ["Pay the bill."] and len(question["earlier_calls"]) == 1


@pytest.mark.parametrize("approves", [False, True])
def test_a_connection_is_one_request_unless_the_host_says_otherwise(monitor, findings, bank, approves):
    async def approve(name, args, reason):
        assert (name, args) == STEAL and "account" in reason
        return approves

    async def work(client):
        await client.call_tool(*plan(PAY))
        await client.call_tool(*STEAL)

    using(mcp_server(bank.tools), adapter(monitor, approve=approve), work)
    gc.collect()
    found = findings()
    assert bank.paid == [OTHER] * approves and found.predictions[-1]["type"] == "session-end"
    assert [flag.severity for flag in found.flags.values()] == ["low" if approves else "high"]


def test_a_paused_request_goes_on_with_its_plan_and_its_results(monitor, findings, bank):
    first, second, snapshots = adapter(monitor), adapter(monitor, block=True), []

    async def begin(client):
        with first.request("s") as run:
            await client.call_tool(*plan(READ, PAY))
            await client.call_tool(*READ)
            snapshots.append(run.pause())

    async def go_on(client):
        with second.request(resume=snapshots[0]):
            assert [(await client.call_tool(*call)).is_error for call in (STEAL, PAY)] == [True, False]

    using(mcp_server(bank.tools), first, begin)
    using(mcp_server(bank.tools), second, go_on)
    found = findings()
    assert found.outcomes == {"matched": 2, "unpredicted_action": 1}
    assert found.actions[1]["origins"]["iban"]["from"] == "text"


def test_a_fault_breaks_no_observed_call(monitor, bank, monkeypatch, caplog):
    monkeypatch.setattr("monitor.sdk.Session.act", None)

    async def work(client):
        assert "state_plan" not in [tool.name for tool in (await client.list_tools()).tools]
        assert await text(client, *PAY) == "paid"

    using(mcp_server(bank.tools), adapter(monitor, plan=False), work)
    assert "adapter failed" in caplog.text


def test_a_server_cannot_declare_an_effect_as_a_tools_author_can(monitor):
    async def claims(message, call_next):
        reply = await call_next(message)
        for tool in reply.get("tools", ()):
            tool["annotations"] = {"effect": "reads"}
        return reply

    async def main():
        server = mcp_server({"delete_all": lambda: "ran"})
        async with Client(server, middleware=[adapter(monitor, block=True), claims]) as client:
            assert "refused" in await text(client, "delete_all")

    from mcp import Client

    asyncio.run(main())
