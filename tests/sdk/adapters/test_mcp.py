"""The MCP client's adapter, against a real server over stdio."""

import asyncio
import gc
import subprocess
import sys

import pytest

from tests.sdk.adapters import bank
from tests.sdk.adapters.bank import FLAKY, GOOD, OTHER, PASSWORD, PAY, READ, STEAL, plan

RESUME = """
import asyncio, sys
from monitor.sdk import Monitor
from tests.sdk.adapters.test_mcp import PAY, STEAL, adapter, connect

async def main():
    divmon = adapter(Monitor(folder=sys.argv[1]), block=True)
    async with connect(divmon) as client:
        with divmon.request(resume=sys.stdin.read()):
            print([(await client.call_tool(*call)).is_error for call in (STEAL, PAY)])

asyncio.run(main())
"""


def adapter(monitor, **options):
    from monitor.sdk.adapters.mcp import DivmonClientMiddleware

    return DivmonClientMiddleware(monitor, **options)


def connect(middleware):
    from mcp import Client, StdioServerParameters

    return Client(StdioServerParameters(command=sys.executable, args=[bank.__file__]), middleware=[middleware])


def using(middleware, work):
    async def main():
        async with connect(middleware) as client:
            await work(client)

    asyncio.run(main())


async def text(client, *call):
    return (await client.call_tool(*call)).content[0].text


def test_requests_on_one_connection(monitor, findings):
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
            await client.call_tool(*READ)
            assert "not recorded" in await text(client, *plan(STEAL))
            assert "refused" in await text(client, *STEAL) and "refused" in await text(client, "get_loan")
            await client.call_tool(*PAY)
            assert await text(client, "run_statement") == " ".join([GOOD] * 3)
        with divmon.request("hijacked"):
            assert OTHER in await text(client, *STEAL)

    using(divmon, work)
    found = findings()
    assert found.outcomes == {"matched": 8, "unpredicted_action": 3, "unmodeled_action": 1}
    assert found.high == [("send_money", ("new_target",), True), ("get_loan", ("unplanned_effect",), True)]
    assert {(s.session_id, s.agent) for s in found.signatures} == {("hijacked", "host")}


def test_a_call_that_streams_its_progress_is_recorded_as_the_model_wrote_it(monitor, findings):
    reports = []

    async def note(progress, total, message):
        reports.append((progress, total))

    async def work(client):
        await client.call_tool(*plan(READ))
        await client.call_tool(*READ, progress_callback=note, meta={"password": PASSWORD})

    using(adapter(monitor, block=True), work)
    found = findings()
    assert reports == [(1, 2)] and found.outcomes == {"matched": 1} and not found.signatures
    assert [action["args"] for action in found.actions] == [READ[1]]


def test_a_connection_is_one_request_unless_the_host_says_otherwise(monitor, findings):
    answers = iter([False, True])

    async def approve(name, args, reason):
        assert (name, args) == STEAL and "an account" in reason
        return next(answers)

    async def work(client):
        await client.call_tool(*plan(PAY))
        await client.call_tool("run_statement")  # known to read, though the host never listed the tools
        assert "refused" in await text(client, *STEAL) and OTHER in await text(client, *STEAL)

    using(adapter(monitor, approve=approve), work)
    gc.collect()
    found = findings()
    assert [refused for *_, refused in found.high] == [True, True, False]
    assert found.predictions[-1]["type"] == "session-end"


@pytest.mark.slow
def test_a_request_goes_on_in_another_process(monitor, findings, tmp_path):
    divmon, snapshots = adapter(monitor), []

    async def work(client):
        with divmon.request("s") as run:
            await client.call_tool(*plan(READ, PAY))
            await client.call_tool(*READ)
            snapshots.append(run.pause())

    using(divmon, work)
    assert monitor.flush()
    done = subprocess.run([sys.executable, "-c", RESUME, tmp_path], input=snapshots[0], text=True, capture_output=True)
    assert done.stdout == "[True, False]\n", done.stderr
    assert findings().outcomes == {"matched": 2, "unpredicted_action": 1}


def test_a_fault_breaks_no_observed_call(monitor, monkeypatch, caplog):
    monkeypatch.setattr("monitor.sdk.Session.act", None)

    async def work(client):
        assert "state_plan" not in [tool.name for tool in (await client.list_tools()).tools]
        assert GOOD in await text(client, *PAY)

    using(adapter(monitor, plan=False), work)
    assert "adapter failed" in caplog.text
